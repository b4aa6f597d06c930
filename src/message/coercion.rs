//! The conversions of a [`Value`] to a number and to a Boolean that stages, formats and sinks share.
//! [`TimeReader`](super::TimeReader) is the conversion to a time.

use super::{Number, Value};

/// The reason that a value has no numeric form.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NumberError {
    /// The value is null, a blank string, or the name of a non-finite float, such as `"NaN"`.
    Missing,
    /// The value is a string that starts like a number but is not one, such as `"3.9bar"` or `"1,200"`.
    Malformed,
    /// The value is any other string, such as `"offline"`, or is bytes, a list or a map.
    NotNumeric,
}

impl Value<'_> {
    /// Converts a number, a numeric string or a Boolean (as 0 or 1) to a number, for arithmetic and numeric columns.
    /// Equality tests use [`Self::to_number`] instead, under which `true` differs from 1.
    #[inline]
    pub fn coerce_number(self) -> Result<Number, NumberError> {
        match self {
            Value::Bool(boolean) => Ok(Number::Int(boolean.into())),
            _ => self.to_number().map_or_else(|| self.coerce_non_numeric(), Ok),
        }
    }

    #[cold]
    fn coerce_non_numeric(self) -> Result<Number, NumberError> {
        let text = match self {
            Value::Null => return Err(NumberError::Missing),
            Value::Str(text) => text.trim(),
            _ => return Err(NumberError::NotNumeric),
        };
        if let Some(boolean) = parse_boolean(text) {
            Ok(Number::Int(boolean.into()))
        } else if text.is_empty() || is_non_finite_name(text) {
            Err(NumberError::Missing)
        } else if text.trim_start_matches(['+', '-', '.', ',']).starts_with(|first: char| first.is_ascii_digit()) {
            Err(NumberError::Malformed)
        } else {
            Err(NumberError::NotNumeric)
        }
    }

    /// Converts a Boolean, the number 0 or 1, or a string with one of these (in any case) to a Boolean.
    #[inline]
    pub fn coerce_bool(self) -> Option<bool> {
        if let Value::Bool(boolean) = self {
            return Some(boolean);
        }
        let number = self.coerce_number().ok()?;
        [false, true].into_iter().find(|&boolean| number == Number::Int(boolean.into()))
    }
}

fn parse_boolean(text: &str) -> Option<bool> {
    [("false", false), ("true", true)]
        .into_iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(text))
        .map(|(_, boolean)| boolean)
}

/// Returns whether `text` is `nan`, `inf` or `infinity`, in any case and with an optional sign.
pub fn is_non_finite_name(text: &str) -> bool {
    let name = text.strip_prefix(['+', '-']).unwrap_or(text);
    ["nan", "inf", "infinity"].iter().any(|known| known.eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coerces_numeric_strings_and_booleans() {
        for (text, expected) in
            [(" 7 ", 7.0), ("41,5", 41.5), ("-0,125", -0.125), ("1234,567", 1234.567), ("TRUE", 1.0)]
        {
            assert_eq!(Value::Str(text).coerce_number(), Ok(Number::Float(expected)), "{text}");
        }
        assert_eq!(Value::Bool(false).coerce_number(), Ok(Number::Int(0)));
        assert_eq!(Value::Bool(true).to_number(), None);
    }

    #[test]
    fn classifies_values_that_are_not_numbers() {
        for (texts, expected) in [
            (&["", " ", "nan", "-INF"][..], NumberError::Missing),
            (
                &["3.9bar", "11.5 °C", "1,200", "-12,500", "1,2,3", "1.234,5", "1,", "-.5x", "1e999"],
                NumberError::Malformed,
            ),
            (&["offline", "-", "info"], NumberError::NotNumeric),
        ] {
            for text in texts {
                assert_eq!(Value::Str(text).coerce_number(), Err(expected), "{text}");
            }
        }
        assert_eq!(Value::Null.coerce_number(), Err(NumberError::Missing));
        assert_eq!(Value::List(&[]).coerce_number(), Err(NumberError::NotNumeric));
    }

    #[test]
    fn coerces_only_zero_and_one_to_booleans() {
        let values =
            [Value::Int(0), Value::Float(1.0), Value::Str("1"), Value::Str("False"), Value::Int(2), Value::Null];
        assert_eq!(values.map(Value::coerce_bool), [Some(false), Some(true), Some(true), Some(false), None, None]);
    }
}
