//! [`Number`] is the numeric form of a [`Value`](super::Value), for comparison and arithmetic.

use std::cmp::Ordering;

/// An integer or a float. Comparisons between the two are exact. Stored in the journal with postcard.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub enum Number {
    Int(i128),
    Float(f64),
}

impl Number {
    /// Parses a 64-bit integer or a finite float, ignoring surrounding whitespace. A float may have a decimal comma,
    /// unless that could be a thousands separator.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let int = text.parse::<i64>().map(i128::from).or_else(|_| text.parse::<u64>().map(i128::from));
        match int {
            Ok(int) => Some(Number::Int(int)),
            Err(_) => {
                let float = text.parse().ok().or_else(|| parse_decimal_comma(text))?;
                float.is_finite().then_some(Number::Float(float))
            }
        }
    }

    #[inline]
    pub fn to_f64(self) -> f64 {
        match self {
            // Converting an `i64` takes one instruction, whereas an `i128` needs a library call.
            Number::Int(number) => i64::try_from(number).map_or_else(|_| number as f64, |small| small as f64),
            Number::Float(number) => number,
        }
    }

    /// Returns a total order for sorting. Numbers in messages are finite, so any two are comparable.
    pub fn compare(&self, other: &Self) -> Ordering {
        self.partial_cmp(other).unwrap_or(Ordering::Equal)
    }
}

/// Parses a number such as `41,5`. Returns `None` for `1,200`, whose comma may separate thousands.
#[cold]
fn parse_decimal_comma(text: &str) -> Option<f64> {
    let (signed_integer, fraction) = text.split_once(',')?;
    let integer = signed_integer.strip_prefix(['+', '-']).unwrap_or(signed_integer);
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let may_be_grouped = fraction.len() == 3 && integer.len() <= 3 && integer != "0";
    if !is_digits(integer) || !is_digits(fraction) || may_be_grouped {
        return None;
    }
    text.replace(',', ".").parse().ok()
}

/// The sum of two integers is exact.
impl std::ops::Add for Number {
    type Output = Number;

    fn add(self, other: Number) -> Number {
        match (self, other) {
            (Number::Int(a), Number::Int(b)) => Number::Int(a.saturating_add(b)),
            (a, b) => Number::Float(a.to_f64() + b.to_f64()),
        }
    }
}

/// The difference of two integers is exact.
impl std::ops::Sub for Number {
    type Output = Number;

    #[inline]
    fn sub(self, other: Number) -> Number {
        match (self, other) {
            (Number::Int(a), Number::Int(b)) => Number::Int(a.saturating_sub(b)),
            (a, b) => Number::Float(a.to_f64() - b.to_f64()),
        }
    }
}

impl PartialOrd for Number {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (*self, *other) {
            (Number::Float(a), Number::Float(b)) => a.partial_cmp(&b),
            (Number::Int(a), Number::Int(b)) => Some(a.cmp(&b)),
            (Number::Int(a), Number::Float(b)) => compare_int_to_float(a, b),
            (Number::Float(a), Number::Int(b)) => compare_int_to_float(b, a).map(Ordering::reverse),
        }
    }
}

/// Compares exactly. Rounding `int` to a float is monotonic, so only equality is inconclusive. In that case `float`
/// has no fraction, and the two are compared as integers.
#[inline]
fn compare_int_to_float(int: i128, float: f64) -> Option<Ordering> {
    Some(Number::Int(int).to_f64().partial_cmp(&float)?.then_with(|| int.cmp(&(float as i128))))
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

#[cfg(test)]
mod tests {
    use super::Number::{self, Float, Int};

    #[test]
    fn compares_exactly_beyond_53_bits() {
        let boundary = 1 << 53;
        assert!(Int(boundary) == Float(boundary as f64));
        assert!(Int(boundary + 1) > Float(boundary as f64));
        assert!(Float(u64::MAX as f64) > Int(u64::MAX.into()));
        assert!(Float(-0.5) < Int(0) && Float(1e300) > Int(i64::MAX.into()));
    }

    #[test]
    fn parses_only_finite_numbers() {
        std::assert_matches!(Number::parse(" 18446744073709551615"), Some(Int(n)) if n == u64::MAX.into());
        assert_eq!(Number::parse("2.5e1"), Some(Int(25)));
        assert_eq!(["NaN", "inf", "", "1,500"].map(Number::parse), [None; 4]);
    }
}
