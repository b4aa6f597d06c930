//! [`DeserializeError`] describes serde's errors in the terms of JSON and YAML instead of Rust types.

use serde::de::{self, Unexpected};

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct DeserializeError {
    pub message: String,
    /// The member indexes from the root to the invalid node. The innermost deserializer that sees the error sets them.
    pub indexes: Option<Vec<usize>>,
    pub is_missing_key: bool,
    /// Whether this error is a consequence of one that is already reported. Such an error is not reported.
    pub is_follow_on: bool,
}

impl DeserializeError {
    pub fn indexes(&self) -> &[usize] {
        self.indexes.as_deref().unwrap_or_default()
    }
}

impl de::Error for DeserializeError {
    #[cold]
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        DeserializeError { message: message.to_string(), indexes: None, is_missing_key: false, is_follow_on: false }
    }

    /// Names the type of `actual` but not its value, which may be a secret.
    #[cold]
    fn invalid_type(actual: Unexpected, expected: &dyn de::Expected) -> Self {
        let expected = describe_expected_type(expected);
        let hint = match actual {
            Unexpected::Str(text) if text.parse::<f64>().is_ok() || text.parse::<bool>().is_ok() => {
                "; remove its quotes"
            }
            Unexpected::Map if expected == "a string" => "; in YAML, quote text that starts with {",
            Unexpected::Unit if expected == "a string" => "; in YAML, quote text that starts with #",
            _ => "",
        };
        let actual = match actual {
            Unexpected::Str(_) => "a string",
            Unexpected::Bool(_) => "true or false",
            Unexpected::Float(_) => "a fraction",
            Unexpected::Signed(_) | Unexpected::Unsigned(_) => "a number",
            Unexpected::Seq => "a list",
            Unexpected::Map => "an object",
            _ => "null",
        };
        Self::custom(format!("expected {expected}, found {actual}{hint}"))
    }

    #[cold]
    fn invalid_value(actual: Unexpected, expected: &dyn de::Expected) -> Self {
        Self::custom(format!("expected {}, found {actual}", describe_expected_type(expected)))
    }

    #[cold]
    fn missing_field(key: &'static str) -> Self {
        DeserializeError { is_missing_key: true, ..Self::custom(format!("needs the key {key:?}")) }
    }
}

/// Translates serde's name for a Rust type to a description of the valid config values.
fn describe_expected_type(expected: &dyn de::Expected) -> String {
    let expected = expected.to_string();
    let description = match expected.as_str() {
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" => "a whole number from 0 to 4294967295",
        "u64" | "usize" => "a whole number from 0",
        "i32" | "i64" => "a whole number",
        "f64" => "a number",
        "a boolean" => "true or false",
        "a sequence" => "a list",
        "path string" => "a string",
        other if other.starts_with("a nonzero") => "a whole number from 1",
        other if other.starts_with("struct ") || other == "a map" => "an object",
        other => other,
    };
    description.into()
}
