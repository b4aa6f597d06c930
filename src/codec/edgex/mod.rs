//! EdgeX Foundry events (versions 2 to 4) in the envelope of the EdgeX message bus. [`EdgexDecoding`] converts an
//! event to a flat record, and [`EdgexEncoding`] converts a message to events.

mod cbor;
mod encoding;
mod metadata;
mod read;
mod rows;
mod template;
mod value;
mod write;

use schemars::JsonSchema;
use serde::Deserialize;

pub use encoding::EdgexEncoding;
pub use metadata::EventMetadata;
pub use read::{EdgexDecoding, read_sent_ms};

use crate::message::{Value, is_same_text};

/// The type of an EdgeX envelope's payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "kind of message", rename_all = "camelCase")]
enum MessageType {
    /// An event without a request, as sent by application services.
    #[default]
    Event,
    /// An event in an `AddEventRequest`, as sent by device services and core data.
    Request,
}

/// Returns the non-null value at `key`, ignoring case as Go's JSON decoder does. EdgeX versions differ in key case.
#[inline(always)]
fn get_field<'a>(object: Value<'a>, key: &str) -> Option<Value<'a>> {
    let matches_key =
        |name: &str| name.len() == key.len() && (is_same_text(name, key) || name.eq_ignore_ascii_case(key));
    object.fields().iter().rfind(|(name, _)| matches_key(name)).and_then(|(_, value)| value.non_null())
}

/// Returns the value at `key`, unless it is `""` or 0, which Go writes for an unset field.
#[inline(always)]
fn get_nonzero_field<'a>(object: Value<'a>, key: &str) -> Option<Value<'a>> {
    get_field(object, key).filter(|value| !matches!(value, Value::Str("") | Value::Int(0)))
}
