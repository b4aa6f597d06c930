//! [`Encoding`] is the `publish.encode` setting. It converts a message to the format that its target receives.

use super::edgex::EdgexEncoding;
use super::enos::EnosEncoding;
use super::external_format::{EncodedPayload, EncodingContext};
use super::protobuf;
use super::umh::UmhEncoding;
use crate::config_types::Diagnostics;
use crate::message::{Envelope, Format, Message, Value, new_header};

/// The payload format that is sent to a target.
#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename = "encoding", rename_all = "camelCase")]
#[schemars(transform = allow_bare_names)]
pub enum Encoding {
    /// The format in which the message was received.
    #[default]
    Auto,
    /// JSON, including the envelope if the message has one.
    Json,
    /// A protobuf envelope. A message without an envelope gets a new header.
    Protobuf,
    /// Only the body, as JSON.
    Body,
    /// Only the body: a string without quotes, bytes unchanged, and any other value as JSON.
    Text,
    /// Events for the EdgeX message bus.
    Edgex(Box<EdgexEncoding>),
    /// United Manufacturing Hub timeseries, each on its own topic.
    Umh(UmhEncoding),
    /// EnOS records, one for each reading.
    Enos(EnosEncoding),
}

/// Extends the JSON Schema of a format enum so that a variant with options also accepts its name as a plain string.
pub fn allow_bare_names(schema: &mut schemars::Schema) {
    let Some(serde_json::Value::Array(formats)) = schema.get_mut("oneOf") else { return };
    let string_forms = formats.iter().filter_map(|format| {
        let name = format.get("required")?.get(0)?;
        Some(serde_json::json!({"type": "string", "const": name, "description": format["description"]}))
    });
    formats.extend(string_forms.collect::<Vec<_>>());
}

impl Encoding {
    /// Validates the options, and returns a copy whose unset options are derived from `context`.
    pub fn resolve_defaults(&self, context: &EncodingContext, diagnostics: &Diagnostics) -> Self {
        let mut resolved = self.clone();
        match &mut resolved {
            Encoding::Edgex(options) => options.resolve_defaults(context, &diagnostics.at_key("edgex")),
            Encoding::Umh(options) => options.resolve_defaults(context, &diagnostics.at_key("umh")),
            _ => {}
        }
        resolved
    }

    /// Returns whether encoding a message again produces the same payload. That is false if it generates random ids.
    pub fn is_repeatable(&self) -> bool {
        !matches!(self, Encoding::Protobuf | Encoding::Edgex(_))
    }

    /// Returns whether this is an external format, which has its own topics and uses [`Self::encode_payloads`].
    #[inline]
    pub fn is_external_format(&self) -> bool {
        matches!(self, Encoding::Edgex(_) | Encoding::Umh(_) | Encoding::Enos(_))
    }

    /// Encodes `message` in an external format. Returns the payloads, and an error if any part of it was omitted.
    pub fn encode_payloads<'a>(&'a self, message: &Message<'a>) -> (&'a [EncodedPayload<'a>], Result<(), String>) {
        let mut payloads = bumpalo::collections::Vec::new_in(message.arena);
        let result = match self {
            Encoding::Auto | Encoding::Json | Encoding::Protobuf | Encoding::Body | Encoding::Text => Ok(()),
            Encoding::Edgex(options) => options.encode_payloads(message, &mut payloads),
            Encoding::Umh(options) => options.encode_payloads(message, &mut payloads),
            Encoding::Enos(options) => options.encode_payloads(message, &mut payloads),
        };
        (payloads.into_bump_slice(), result)
    }

    /// Returns `message` with its format changed to this encoding, for [`super::encode`] to serialize.
    pub fn convert_message<'a>(&self, message: &Message<'a>) -> Result<Message<'a>, String> {
        let Message { arena, envelope, .. } = *message;
        let modified = Message { is_verbatim: false, ..*message };
        Ok(match (self, message.format) {
            (Encoding::Json, Format::JsonEnvelope) | (Encoding::Protobuf, Format::Protobuf) => *message,
            (Encoding::Json, Format::Protobuf) => Message { format: Format::JsonEnvelope, ..modified },
            // A JSON payload is also serialized again, because the received text may contain a BOM or a NaN.
            (Encoding::Json | Encoding::Body, _) => {
                let body = if let Value::Bytes(bytes) = message.body {
                    Value::new_bytes_marker(arena, bytes)
                } else {
                    message.body
                };
                Message { format: Format::Json, envelope: Envelope::default(), body, ..modified }
            }
            (Encoding::Text, _) => Message { format: Format::Text, envelope: Envelope::default(), ..modified },
            (Encoding::Protobuf, _) => {
                let header = match envelope.header {
                    Value::Null => new_header(arena, "Telemetry", "1.0", message.delivery.recv_ms, None),
                    header if header.get_text("version").is_empty() => {
                        header.with_fields(arena, [("version", Value::Str("1.0"))])
                    }
                    header => header,
                };
                let envelope = Envelope { header, ..envelope };
                protobuf::check_envelope(&envelope)
                    .map_err(|error| format!("cannot be encoded as a protobuf envelope: {error}"))?;
                Message { format: Format::Protobuf, envelope, ..modified }
            }
            _ => *message,
        })
    }
}
