//! Types that all config sections share: durations, secrets and templates. [`Diagnostics`] collects the errors and
//! warnings of validation.

mod diagnostics;
mod diff;
mod duration;
mod redact;
mod secret;
mod template;
mod text_file;
mod wording;

pub use diagnostics::{Diagnostic, Diagnostics, PathSegment, Severity, SourceExcerpt};
pub use diff::diff_lines;
pub use duration::ConfigDuration;
pub use redact::{REDACTED, is_secret_key, redact_secrets};
pub use secret::Secret;
pub use template::{TemplateVariables, is_token, sanitize_token};
pub use text_file::{decode_to_utf8, read_text_file, read_text_file_with_limit};
pub use wording::{format_count, format_missing_feature, format_unknown_name};

/// Implements `Deserialize` and `JsonSchema` for a type that is parsed from a config string with `FromStr`.
///
/// The optional second argument names the schema definition. It defaults to the name of the type.
macro_rules! from_text {
    ($type:ty) => {
        $crate::config_types::from_text!($type, stringify!($type));
    };
    ($type:ty, $schema_name:expr) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                $schema_name.into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string"})
            }
        }
    };
}
pub(crate) use from_text;
