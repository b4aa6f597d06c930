//! [`JsonDecoding`] is `decode: json`. It decompresses and transcodes a payload before parsing it.

use std::str::FromStr;

use super::compression::Compression;
use super::json_lines::split_json_lines;
use super::{json, json_envelope};
use crate::message::{Envelope, Format, Message, Value};

/// The options of the JSON decoder.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize, schemars::JsonSchema)]
pub struct JsonDecoding {
    /// The compression of every payload; by default none. A payload may expand to 16 MiB.
    compression: Option<Compression>,
    /// The character set, as a WHATWG label such as `latin1`, `shift_jis` or `utf-16le`; by default `utf-8`.
    charset: Option<Charset>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Charset(&'static encoding_rs::Encoding);

impl FromStr for Charset {
    type Err = String;

    fn from_str(label: &str) -> Result<Self, String> {
        let encoding = encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        encoding.map(Charset).ok_or_else(|| {
            format!("unknown charset {label:?}; expected a WHATWG label such as latin1, shift_jis or utf-16le")
        })
    }
}

crate::config_types::from_text!(Charset);

impl JsonDecoding {
    /// Calls `on_message` with the message in `received`, or with each message of newline-delimited JSON. An invalid
    /// line is passed as a bytes message together with its error.
    ///
    /// # Errors
    ///
    /// Fails if the payload cannot be decompressed or transcoded, or is neither JSON nor newline-delimited JSON.
    pub fn decode(
        &self,
        received: &Message,
        mut on_message: impl FnMut(&Message, Result<(), String>),
    ) -> Result<(), String> {
        let bytes = self.expand_payload(received)?;
        let error = match parse_message(received, bytes) {
            Ok(message) => {
                on_message(&message, Ok(()));
                return Ok(());
            }
            Err(error) => error,
        };
        let lines = split_json_lines(bytes).map_err(|error| error.to_string())?.ok_or(error)?;
        // A line that fails later is dead-lettered on its own, not with the whole payload.
        let template = received.without_payload();
        for line in lines {
            match parse_message(&template, line) {
                Ok(message) => on_message(&message, Ok(())),
                Err(error) => on_message(&template.with_body(Value::Bytes(line)), Err(error)),
            }
        }
        Ok(())
    }

    /// Returns the header timestamp of the payload, if it is a single JSON envelope.
    pub fn read_sent_ms(&self, received: &Message) -> Option<i64> {
        parse_message(received, self.expand_payload(received).ok()?).ok()?.sent_ms()
    }

    /// Returns the payload after decompression and conversion to UTF-8.
    fn expand_payload<'a>(&self, received: &Message<'a>) -> Result<&'a [u8], String> {
        let mut bytes = received.delivery.payload;
        if let Some(compression) = self.compression {
            let expanded = compression.decompress(bytes).map_err(|error| {
                format!("cannot decompress the payload as {}: {error}", format!("{compression:?}").to_lowercase())
            })?;
            bytes = received.arena.alloc_slice_copy(&expanded);
        }
        if let Some(Charset(encoding)) = self.charset {
            // A byte order mark overrides the configured charset.
            let (text, encoding, has_errors) = encoding.decode(bytes);
            if has_errors {
                return Err(format!("the payload is not valid {}; check decode.json.charset", encoding.name()));
            }
            bytes = received.arena.alloc_slice_copy(text.as_bytes());
        }
        Ok(bytes)
    }
}

/// Returns the message in the JSON document `bytes`, with the delivery and the times of `template`.
fn parse_message<'a>(template: &Message<'a>, bytes: &'a [u8]) -> Result<Message<'a>, String> {
    let value = json::parse_bytes(template.arena, bytes)?;
    let mut message = Message { format: Format::Json, envelope: Envelope::default(), is_verbatim: false, ..*template };
    json_envelope::populate_message(&mut message, value);
    Ok(message)
}
