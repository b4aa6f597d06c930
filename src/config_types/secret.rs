//! [`Secret`] wraps a credential so that it cannot be printed by accident.

use std::fmt;

use super::redact::REDACTED;

/// A password or key. It does not implement `Display`, and its `Debug` output is redacted.
#[derive(Clone, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[schemars(description = "A password or key.", extend("writeOnly" = true))]
pub struct Secret(String);

impl Secret {
    /// Returns the plaintext value.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Secret(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(REDACTED)
    }
}
