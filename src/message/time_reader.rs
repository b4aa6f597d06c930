//! [`TimeReader`] converts the value at a configured [`TimePath`] to Unix milliseconds, using the path's
//! [`TimeFormat`] and the route's [`NamedTimeZone`].

use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::tz::{AmbiguousOffset, TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::time::{UnixUnit, convert_unix_time, to_epoch_ms};
use super::{Message, Path, Value};

/// The path of a time, and the format of its values.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct TimePath {
    /// The path of the time.
    pub path: Path,
    /// A Unix time's unit (`s`, `ms`, `us` or `ns`), or a strptime format such as `%d.%m.%Y %H:%M:%S`; by default
    /// RFC 3339, or Unix time whose unit is inferred from its size.
    pub format: Option<TimeFormat>,
}

impl From<Path> for TimePath {
    fn from(path: Path) -> Self {
        TimePath { path, format: None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum TimeFormat {
    Unix(UnixUnit),
    Strptime(String),
}

impl FromStr for TimeFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text {
            "s" => TimeFormat::Unix(UnixUnit::Seconds),
            "ms" => TimeFormat::Unix(UnixUnit::Milliseconds),
            "us" => TimeFormat::Unix(UnixUnit::Microseconds),
            "ns" => TimeFormat::Unix(UnixUnit::Nanoseconds),
            _ => {
                check_strptime_format(text).map_err(|error| {
                    format!(
                        "{text:?} is neither s, ms, us or ns, nor a strptime format with a full date, such as \
                         \"%d.%m.%Y %H:%M:%S\": {error}"
                    )
                })?;
                TimeFormat::Strptime(text.into())
            }
        })
    }
}

crate::config_types::from_text!(TimeFormat);

/// Checks that a time written in `format` can be parsed again.
fn check_strptime_format(format: &str) -> Result<(), jiff::Error> {
    let example = Timestamp::from_second(1_767_225_600)?.to_zoned_datetime(TimeZone::UTC);
    let fields = strtime::parse(format, strtime::format(format, &example)?)?;
    if fields.timestamp().is_none() {
        fields.to_datetime()?;
    }
    Ok(())
}

/// A time zone from the IANA database. It compares and serializes as its name.
#[derive(Clone, Debug)]
pub struct NamedTimeZone {
    name: String,
    pub zone: TimeZone,
}

impl FromStr for NamedTimeZone {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match TimeZone::get(name) {
            Ok(zone) => Ok(NamedTimeZone { name: name.into(), zone }),
            Err(_) => {
                Err(format!("unknown time zone {name:?}; expected an IANA name such as \"Europe/Berlin\" or \"UTC\""))
            }
        }
    }
}

crate::config_types::from_text!(NamedTimeZone, "TimeZone");

impl Serialize for NamedTimeZone {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.name)
    }
}

impl PartialEq for NamedTimeZone {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// Reads the time at one path.
#[derive(Clone, Debug)]
pub struct TimeReader {
    pub path: Path,
    format: Option<TimeFormat>,
    /// The zone of times that have no offset.
    zone: Option<TimeZone>,
    /// The path ends in `Ms` or `_ms`, so without a `format` its numbers are milliseconds.
    is_in_ms: bool,
}

impl TimeReader {
    pub fn new(config: TimePath, zone: Option<&NamedTimeZone>) -> Self {
        let is_in_ms = config.path.has_millisecond_suffix();
        TimeReader { path: config.path, format: config.format, zone: zone.map(|named| named.zone.clone()), is_in_ms }
    }

    /// Returns the first time at the path in `message`, in Unix milliseconds.
    #[inline]
    pub fn read_time(&self, message: &Message) -> Result<i64, String> {
        self.parse_time(self.path.find_first(message), message.delivery.recv_ms)
    }

    /// Converts `value`, which was read at the path, to Unix milliseconds. A local time that occurs twice because
    /// daylight saving time ends is resolved to the occurrence that is closer to `recv_ms`.
    #[inline]
    pub fn parse_time(&self, value: Option<Value>, recv_ms: i64) -> Result<i64, String> {
        let value = value.and_then(Value::non_null).ok_or_else(|| format!("there is no time at \"{}\"", self.path))?;
        let result = match &self.format {
            None => to_epoch_ms(value, self.is_in_ms).map_or_else(|| self.parse_local_time(value, recv_ms), Ok),
            Some(TimeFormat::Unix(unit)) => (value.to_number())
                .and_then(|number| convert_unix_time(number, Some(*unit)))
                .ok_or_else(|| format!("expected Unix time in {}", format!("{unit:?}").to_lowercase())),
            Some(TimeFormat::Strptime(format)) => self.parse_with_format(value, format, recv_ms),
        };
        result.map_err(|reason| format!("{:.40} at \"{}\" is not a time; {reason}", value.to_string(), self.path))
    }

    /// Parses an ISO 8601 time without an offset. For any other value, returns the reason that it is invalid.
    #[cold]
    fn parse_local_time(&self, value: Value, recv_ms: i64) -> Result<i64, String> {
        if value.to_number().is_some() {
            return Err(
                "as Unix time it is outside the years 2000 to 2100; use {path, format} to set its format".into()
            );
        }
        // jiff would ignore a zone in brackets.
        let text = value.as_str().filter(|text| !text.contains('['));
        match text.and_then(|text| text.trim().parse().ok()) {
            Some(local_time) => self.resolve_local_time(local_time, recv_ms),
            None => Err("expected RFC 3339 or Unix time; use {path, format} for another format".into()),
        }
    }

    fn parse_with_format(&self, value: Value, format: &str, recv_ms: i64) -> Result<i64, String> {
        let format_error = |error: jiff::Error| format!("it does not match the format {format:?}: {error}");
        // A packed date such as 20260101000000 may be a JSON number.
        let fields = match value {
            Value::Str(text) => strtime::parse(format, text.trim()),
            _ => strtime::parse(format, value.to_string()),
        };
        let fields = fields.map_err(format_error)?;
        if fields.iana_time_zone().is_some() {
            Ok(fields.to_zoned_datetime().map_err(format_error)?.timestamp().as_millisecond())
        } else if fields.offset().is_some() || fields.timestamp().is_some() {
            Ok(fields.to_timestamp().map_err(format_error)?.as_millisecond())
        } else {
            self.resolve_local_time(fields.to_datetime().map_err(format_error)?, recv_ms)
        }
    }

    fn resolve_local_time(&self, local_time: DateTime, recv_ms: i64) -> Result<i64, String> {
        let zone =
            self.zone.as_ref().ok_or(r#"it has no offset, so set "timeZone" on the route or in global.defaults"#)?;
        let to_ms = |time: Result<Timestamp, jiff::Error>| {
            time.map(Timestamp::as_millisecond).map_err(|error| error.to_string())
        };
        let candidates = zone.to_ambiguous_timestamp(local_time);
        let AmbiguousOffset::Fold { .. } = candidates.offset() else { return to_ms(candidates.compatible()) };
        let earlier_ms = to_ms(candidates.earlier())?;
        let later_ms = to_ms(candidates.later())?;
        Ok(if earlier_ms.abs_diff(recv_ms) <= later_ms.abs_diff(recv_ms) { earlier_ms } else { later_ms })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::time::parse_rfc3339;

    const NEW_YEAR_MS: i64 = 1_767_225_600_000;

    fn create_reader(path: &str, format: Option<&str>, zone: Option<&str>) -> TimeReader {
        let config = TimePath { path: path.parse().unwrap(), format: format.map(|format| format.parse().unwrap()) };
        TimeReader::new(config, zone.map(|zone| zone.parse().unwrap()).as_ref())
    }

    #[test]
    fn parses_every_format() {
        for (format, value) in [
            (None, Value::Str("2026-01-01T00:00:00Z")),
            (None, Value::Str("2026-01-01T01:00:00")),
            (None, Value::Str("2026-01-01 01:00:00.000")),
            (None, Value::Str("1767225600")),
            (None, Value::Int(NEW_YEAR_MS * 1_000_000)),
            (Some("us"), Value::Int(NEW_YEAR_MS * 1000)),
            (Some("%d.%m.%Y %H:%M"), Value::Str("01.01.2026 01:00")),
            (Some("%Y%m%d%H%M%S"), Value::Int(20_260_101_010_000)),
            (Some("%m/%d/%Y %H:%M %z"), Value::Str("12/31/2025 19:00 -0500")),
        ] {
            let reader = create_reader("t", format, Some("Europe/Berlin"));
            assert_eq!(reader.parse_time(Some(value), 0), Ok(NEW_YEAR_MS), "{value}");
        }
    }

    #[test]
    fn checks_plausibility_only_if_the_unit_is_inferred() {
        for number in [742, -1_767_225_600, 20_260_101_000_000] {
            let error = create_reader("t", None, None).parse_time(Some(Value::Int(number)), 0).unwrap_err();
            assert!(error.contains("2000 to 2100"), "{error}");
        }
        assert_eq!(create_reader("t", Some("s"), None).parse_time(Some(Value::Int(742)), 0), Ok(742_000));
        assert_eq!(create_reader("t_ms", None, None).parse_time(Some(Value::Int(742)), 0), Ok(742));
    }

    #[test]
    fn names_time_zone_key_for_time_without_offset() {
        let error = create_reader("t", None, None).parse_time(Some(Value::Str("2026-01-01 01:00:00")), 0).unwrap_err();
        assert!(error.contains("timeZone"), "{error}");
    }

    #[test]
    fn resolves_repeated_local_hour_by_receive_time() {
        let reader = create_reader("t", None, Some("Europe/Berlin"));
        for utc in ["2026-10-25T00:30:00Z", "2026-10-25T01:30:00Z"] {
            let expected_ms = parse_rfc3339(utc).unwrap();
            assert_eq!(reader.parse_time(Some(Value::Str("2026-10-25T02:30:00")), expected_ms + 900), Ok(expected_ms));
        }
    }

    #[test]
    fn rejects_formats_without_a_date() {
        for format in ["", "seconds", "%H:%M:%S", "yyyy-MM-dd", "%Y-%m-%d %"] {
            assert!(format.parse::<TimeFormat>().is_err(), "{format:?}");
        }
    }
}
