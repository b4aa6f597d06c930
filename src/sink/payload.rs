//! [`PayloadFormat`], which encodes a record for the Kinesis and Kafka sinks.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::codec::{self, Encoding};
use crate::message::{Arena, Field, Format, Message, Value};
use crate::route::Record;

const WIRE_KIND: &str = "edgecommons-protobuf-v1";

/// How envelopes are serialized. A payload without an envelope is sent unchanged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "payload format", rename_all = "camelCase")]
pub enum PayloadFormat {
    /// JSON, with typed fields in snake_case.
    #[default]
    Json,
    /// The protobuf envelope.
    Protobuf,
}

impl PayloadFormat {
    /// Appends the payload for `record` to `out`, and returns its metadata as string fields.
    pub fn encode<'a>(
        self,
        record: &Record<'a>,
        arena: &'a Arena,
        out: &mut Vec<u8>,
    ) -> Result<&'a [Field<'a>], String> {
        if !matches!(record.format, Format::Protobuf | Format::JsonEnvelope) {
            out.extend_from_slice(record.payload);
            return Ok(&[]);
        }
        let mut message = record.decode_message(arena).map_err(|error| error.to_string())?;
        if self == PayloadFormat::Protobuf {
            message = Encoding::Protobuf.convert_message(&message)?;
        }
        let metadata = self.build_metadata(&message);
        match self {
            PayloadFormat::Json => codec::to_sink_json(&message, ("sink_metadata", metadata)).write_json(out),
            PayloadFormat::Protobuf => _ = codec::encode(&message, out),
        }
        Ok(metadata.fields())
    }

    fn build_metadata<'a>(self, message: &Message<'a>) -> Value<'a> {
        let envelope = &message.envelope;
        let is_json = self == PayloadFormat::Json;
        let source = Some(envelope.identity).filter(|identity| identity.is_present());
        let entries = [
            ("content-type", Value::Map(envelope.extra_fields).get("content_type").and_then(Value::as_str)),
            ("edgecommons.wireKind", Some(WIRE_KIND)),
            ("edgecommons.originalWireKind", is_json.then_some(WIRE_KIND)),
            ("edgecommons.sink.payloadFormat", Some(if is_json { "json" } else { "protobuf" })),
            ("edgecommons.header.name", Some(envelope.header.get_text("name"))),
            ("edgecommons.header.version", Some(envelope.header.get_text("version"))),
            ("edgecommons.bodyCase", Some(codec::get_body_case_name(message))),
            ("edgecommons.identity.path", source.map(|source| source.path(message.arena))),
            ("edgecommons.identity.component", source.map(|source| source.component())),
            ("edgecommons.identity.instance", source.map(|source| source.instance())),
            ("edgecommons.tags.present", Some(if envelope.tags.fields().is_empty() { "false" } else { "true" })),
        ];
        Value::from_fields(
            message.arena,
            entries.into_iter().filter_map(|(name, text)| Some((name, Value::Str(text?)))),
        )
    }
}
