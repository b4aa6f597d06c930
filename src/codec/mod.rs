//! Converts between payload bytes and [`Message`]s. [`decode`] detects a payload's [`Format`], and [`encode`] writes a
//! message in the same format. [`Encoding`] selects another format for a route's output.
//!
//! `edgex`, `enos`, `sparkplug` and `umh` are the formats of external systems, which are used only if a route names
//! them. `capture` is the file format of recorded and rejected messages.

pub mod budget;
pub mod capture;
mod compression;
mod convert;
pub mod edgex;
mod encoded_identity;
mod encoding;
pub mod enos;
mod external_format;
mod json;
mod json_decoding;
mod json_envelope;
mod json_lines;
mod non_finite;
mod protobuf;
mod reading;
mod signal_update;
pub mod sparkplug;
pub mod umh;
mod varint;

pub use encoded_identity::EncodedIdentity;
pub use encoding::{Encoding, allow_bare_names};
pub use external_format::{EncodedPayload, EncodingContext};
pub use json_decoding::JsonDecoding;
pub use json_envelope::to_json_view;
pub use json_lines::split_json_lines;
pub use protobuf::{get_body_case_name, pack, pack_text, to_sink_json, unpack};
pub use reading::{Reading, get_signal_id};
pub use signal_update::SignalUpdateBuilder;
pub use varint::{VarintError, read_varint, write_varint};

use crate::message::{Arena, Delivery, Format, MAX_DEPTH, Message, Value};

/// The nesting limit for stored data. Stages can nest a value beyond [`MAX_DEPTH`], and it must remain decodable.
const MAX_STORED_DEPTH: usize = 4 * MAX_DEPTH;

const CHARSET_HINT: &str = "for another character set, set decode.json.charset";

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("not valid JSON: {0}")]
    Json(Box<str>),
    #[error("not a valid protobuf envelope: {0}")]
    Envelope(&'static str),
    #[error("nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("the payload has more than 1,000,000 values; send it as several messages")]
    TooManyValues,
}

impl From<std::str::Utf8Error> for DecodeError {
    fn from(error: std::str::Utf8Error) -> Self {
        DecodeError::Json(format!("{error}; {CHARSET_HINT}").into())
    }
}

/// Decodes a received payload as the first format that fits: a protobuf envelope, JSON, text or bytes.
///
/// # Errors
///
/// Fails if the payload starts like an envelope or a JSON container but is not valid as one.
pub fn decode<'a>(arena: &'a Arena, delivery: &'a Delivery<'a>) -> Result<Message<'a>, DecodeError> {
    let payload = delivery.payload;
    let mut message =
        Message { is_verbatim: true, ..Message::from_body(arena, delivery, Format::Protobuf, Value::Null) };
    let Err(envelope_error) = protobuf::decode(&mut message, MAX_DEPTH) else { return Ok(message) };

    let text = str::from_utf8(payload);
    match text.map(|text| json::parse(arena, text, MAX_DEPTH)) {
        Ok(Ok(value)) => json_envelope::populate_message(&mut message, value),
        _ if protobuf::has_envelope_prefix(payload) => return Err(envelope_error),
        // A JSON object in UTF-16 without a byte order mark would otherwise be read as text or bytes.
        _ if matches!(payload, [b'{', 0, b'"', 0, ..] | [0, b'{', 0, b'"', ..]) => {
            return Err(DecodeError::Json(format!("the payload is UTF-16; {CHARSET_HINT}").into()));
        }
        Ok(Err(json_error)) if json::starts_with_container(payload) => return Err(json_error),
        Ok(Err(_)) => {
            message.format = Format::Text;
            message.body = Value::Str(trim_terminator(text.unwrap_or_default()));
        }
        Err(utf8_error) if json::starts_with_object(payload) => return Err(utf8_error.into()),
        Err(_) => {
            message.format = Format::Bytes;
            message.body = Value::Bytes(payload);
        }
    }
    Ok(message)
}

/// Removes the line ending or the NUL with which a device terminates a text payload.
fn trim_terminator(text: &str) -> &str {
    text.trim_end_matches(['\0', '\r', '\n'])
}

/// Decodes a stored payload that [`encode`] wrote in `format`.
pub fn decode_as<'a>(format: Format, arena: &'a Arena, delivery: &'a Delivery<'a>) -> Result<Message<'a>, DecodeError> {
    let payload = delivery.payload;
    let mut message =
        Message { is_verbatim: true, ..Message::from_body(arena, delivery, format, Value::Bytes(payload)) };
    match format {
        Format::Protobuf => protobuf::decode(&mut message, MAX_STORED_DEPTH)?,
        Format::JsonEnvelope => json_envelope::populate_message(&mut message, parse_stored_json(arena, payload)?),
        Format::Json => message.body = parse_stored_json(arena, payload)?,
        Format::Text => message.body = Value::Str(trim_terminator(str::from_utf8(payload)?)),
        Format::Bytes => {}
    }
    Ok(message)
}

/// Parses a JSON document from a file, which may be nested deeper than a received payload.
pub fn parse_stored_json<'a>(arena: &'a Arena, bytes: &'a [u8]) -> Result<Value<'a>, DecodeError> {
    json::parse(arena, str::from_utf8(bytes)?, MAX_STORED_DEPTH)
}

/// Appends the payload of `message` to `out` and returns its format. This differs from `message.format` if the
/// message has no envelope and a stage changed the type of its body.
pub fn encode(message: &Message, out: &mut Vec<u8>) -> Format {
    let (format, bytes) = match (message.format, message.body) {
        (format, _) if message.is_verbatim => (format, message.delivery.payload),
        (Format::Protobuf, _) => {
            protobuf::encode(message, out);
            return Format::Protobuf;
        }
        (Format::JsonEnvelope, _) => {
            to_json_view(message).write_json(out);
            return Format::JsonEnvelope;
        }
        (Format::Text | Format::Bytes, Value::Str(text)) => (Format::Text, text.as_bytes()),
        (_, Value::Bytes(bytes)) => (Format::Bytes, bytes),
        (_, body) => {
            body.write_json(out);
            return Format::Json;
        }
    };
    out.extend_from_slice(bytes);
    format
}

/// Returns the format and the payload of `message`. An unmodified message returns its received payload without
/// copying; any other is encoded into `scratch`.
#[inline]
pub fn get_or_encode_payload<'a>(message: &Message<'a>, scratch: &'a mut Vec<u8>) -> (Format, &'a [u8]) {
    if message.is_verbatim {
        return (message.format, message.delivery.payload);
    }
    scratch.clear();
    (encode(message, scratch), scratch)
}

#[cfg(test)]
mod tests;
