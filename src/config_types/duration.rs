//! [`ConfigDuration`] parses the durations in configs and test cases.

use std::str::FromStr;

/// A duration written as a number and a unit, such as `500ms`, `10s` or `1.5h`, rounded to milliseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConfigDuration {
    pub ms: i64,
}

/// Each unit suffix and its length in milliseconds.
const UNITS: [(&str, f64); 5] = [("ms", 1.0), ("s", 1e3), ("m", 6e4), ("h", 3.6e6), ("d", 8.64e7)];
/// Ten years of 366 days.
const MAX_DURATION_MS: f64 = 3660.0 * 8.64e7;

impl FromStr for ConfigDuration {
    type Err = String;

    // The duration parser of `jiff` does not accept fractional days (`1.5d`), fractions without a leading digit (`.5s`)
    // or exponents (`1e3ms`).
    fn from_str(text: &str) -> Result<Self, String> {
        let ms = UNITS.iter().find_map(|(suffix, unit_ms)| {
            let count: f64 = text.trim().strip_suffix(suffix)?.trim_end().parse().ok()?;
            Some((count * unit_ms).round())
        });
        match ms {
            Some(ms) if (0.0..=MAX_DURATION_MS).contains(&ms) => Ok(ConfigDuration { ms: ms as i64 }),
            Some(_) => Err(format!("the duration {text:?} is not between zero and ten years")),
            None => Err(format!("{text:?} is not a duration; write it like 500ms, 10s, 5m, 1h or 1d")),
        }
    }
}

super::from_text!(ConfigDuration, "Span");

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_ms(text: &str) -> i64 {
        text.parse::<ConfigDuration>().unwrap().ms
    }

    #[test]
    fn parses_every_unit() {
        let ms = ["500ms", "10s", "5m", "1.5h", " 1 d "].map(parse_ms);
        assert_eq!(ms, [500, 10_000, 300_000, 5_400_000, 86_400_000]);
    }

    #[test]
    fn parses_any_floating_point_count() {
        assert_eq!(["1.5d", ".5s", "1e3ms", "1.6ms"].map(parse_ms), [129_600_000, 500, 1000, 2]);
    }

    #[test]
    fn rejects_invalid_durations() {
        for text in ["", "10", "s", "-1s", "NaNs", "infs", "1e30h", "5 minutes"] {
            assert!(text.parse::<ConfigDuration>().is_err(), "{text}");
        }
    }
}
