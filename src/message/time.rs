//! [`StageTime`], conversions between payload timestamps and Unix milliseconds, and the system clocks.

use std::sync::LazyLock;
use std::time::Instant;

use jiff::Timestamp;

use super::{Arena, Number, Value};

/// The Unix milliseconds of the years 2000 to 2100. A time whose unit is inferred must be in this range.
const PLAUSIBLE_MS: std::ops::Range<i64> = 946_684_800_000..4_133_980_800_000;

/// A point in time on the clock that stages use instead of the system clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StageTime {
    /// Unix time in milliseconds. Windows are aligned to it.
    pub epoch_ms: i64,
    /// Elapsed milliseconds, which a wall clock adjustment does not affect.
    pub monotonic_ms: i64,
    /// The message is from a backlog and has no usable timestamp, so it may have been sent after `epoch_ms`.
    pub is_estimated: bool,
}

/// Formats `epoch_ms` as an RFC 3339 string in UTC. Returns null if the year is out of range.
pub fn format_rfc3339(arena: &Arena, epoch_ms: i64) -> Value<'_> {
    Timestamp::from_millisecond(epoch_ms)
        .map_or(Value::Null, |time| Value::Str(bumpalo::format!(in arena, "{}", time).into_bump_str()))
}

/// Parses an RFC 3339 timestamp into Unix milliseconds.
pub fn parse_rfc3339(text: &str) -> Option<i64> {
    text.parse().ok().map(Timestamp::as_millisecond)
}

/// The unit of a Unix time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UnixUnit {
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
}

/// Converts an RFC 3339 string or a Unix time to Unix milliseconds. `is_in_ms` gives the unit of a Unix time; otherwise
/// it is inferred as in [`convert_unix_time`].
#[inline]
pub fn to_epoch_ms(value: Value, is_in_ms: bool) -> Option<i64> {
    if let Some(ms) = value.as_str().and_then(parse_rfc3339) {
        return Some(ms);
    }
    convert_unix_time(value.to_number()?, is_in_ms.then_some(UnixUnit::Milliseconds))
}

/// Converts a Unix time to milliseconds. If `unit` is `None`, it is inferred from the magnitude, and a result outside
/// the years 2000 to 2100 is rejected: such a number is more likely an uptime or a packed date.
#[inline]
pub fn convert_unix_time(number: Number, unit: Option<UnixUnit>) -> Option<i64> {
    let infer_unit = || match number.to_f64() {
        ..1e11 => UnixUnit::Seconds,
        ..1e14 => UnixUnit::Milliseconds,
        ..1e17 => UnixUnit::Microseconds,
        _ => UnixUnit::Nanoseconds,
    };
    let (multiplier, divisor) = match unit.unwrap_or_else(infer_unit) {
        UnixUnit::Seconds => (1000, 1),
        UnixUnit::Milliseconds => (1, 1),
        UnixUnit::Microseconds => (1, 1000),
        UnixUnit::Nanoseconds => (1, 1_000_000),
    };
    let ms = match number {
        Number::Int(number) => i64::try_from(number).ok()?.checked_mul(multiplier)?.div_euclid(divisor),
        // A fraction of a second is rarely exact in binary, so it is first rounded to microseconds.
        Number::Float(number) => {
            ((number * (1000 * multiplier) as f64 / divisor as f64).round() as i64).div_euclid(1000)
        }
    };
    let is_valid = if unit.is_some() { Timestamp::from_millisecond(ms).is_ok() } else { PLAUSIBLE_MS.contains(&ms) };
    is_valid.then_some(ms)
}

/// Returns the system time in Unix milliseconds. Stages must use [`StageTime`] instead.
pub fn read_wall_clock_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

/// Returns the milliseconds elapsed on the monotonic clock since the first call.
pub fn read_monotonic_ms() -> i64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_millis() as i64
}
