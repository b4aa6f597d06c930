//! [`EdgexDecoding`] converts an event to a flat record with one field per reading, and stores the remaining fields
//! of the event and its readings in `$meta`.

use bumpalo::collections::Vec as ArenaVec;
use hashbrown::HashMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::value::ValueType;
use super::{MessageType, cbor, get_field, get_nonzero_field};
use crate::codec::json;
use crate::message::{Arena, Delivery, Field, Format, Message, Value, decode_base64};

/// The options of the EdgeX decoder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EdgexDecoding {
    /// The only message type to accept; by default both are accepted.
    message_type: Option<MessageType>,
}

impl EdgexDecoding {
    /// Decodes the event in `received`, and calls `on_invalid_reading` with each skipped reading and its error.
    /// Fails if the event has no valid reading.
    pub fn decode<'a>(
        &self,
        received: &Message<'a>,
        mut on_invalid_reading: impl FnMut(Value<'a>, &str),
    ) -> Result<Message<'a>, String> {
        let arena = received.arena;
        let ParsedEnvelope { event, message_type, correlation_id } = parse_envelope(received)?;
        match (self.message_type, message_type) {
            (Some(MessageType::Event), MessageType::Request) => {
                return Err("the payload is a request, but messageType is event".into());
            }
            (Some(MessageType::Request), MessageType::Event) => {
                return Err("the payload is an event, but messageType is request".into());
            }
            _ => {}
        }
        let readings = get_field(event, "readings").unwrap_or_default().items();
        let is_single_reading = readings.len() == 1;
        let defaults = ReadingDefaults::new(event, is_single_reading);
        let mut record = ArenaVec::with_capacity_in(readings.len(), arena);
        let mut meta = ArenaVec::with_capacity_in(received.delivery.meta.len() + readings.len() + 7, arena);
        meta.extend_from_slice_copy(received.delivery.meta);
        // The index in `record` of each resource name. A later reading replaces an earlier one with the same name.
        let mut field_indexes = HashMap::with_capacity(if is_single_reading { 0 } else { readings.len() });
        let mut invalid_readings = Vec::new();
        for &reading in readings {
            match defaults.parse_reading(reading, arena) {
                Ok(((name, value), metadata)) => {
                    let index = if is_single_reading { 0 } else { *field_indexes.entry(name).or_insert(record.len()) };
                    if index == record.len() {
                        record.push((name, value));
                        meta.push((name, metadata));
                    } else {
                        record[index].1 = value;
                        meta[received.delivery.meta.len() + index].1 = metadata;
                    }
                }
                Err(error) => invalid_readings.push((reading, error)),
            }
        }
        if record.is_empty() {
            return Err(invalid_readings
                .pop()
                .map_or("not an EdgeX event: it has no readings".into(), |(_, error)| error));
        }
        for (reading, error) in &invalid_readings {
            on_invalid_reading(*reading, error);
        }

        // The event's fields are appended last, so that a resource named `id` or `origin` does not shadow them.
        let metadata_keys = ["id", "deviceName", "profileName", "sourceName", "origin", "tags"];
        meta.extend(metadata_keys.into_iter().filter_map(|key| Some((key, get_field(event, key)?))));
        meta.extend(correlation_id.map(|id| ("correlationid", id)));
        let delivery = arena.alloc(Delivery { meta: meta.into_bump_slice(), ..*received.delivery });
        Ok(Message { delivery, format: Format::Json, ..received.with_body(Value::Map(record.into_bump_slice())) })
    }
}

/// Returns the event's `origin`, converted from nanoseconds to Unix milliseconds.
pub fn read_sent_ms(received: &Message) -> Option<i64> {
    Some(get_nonzero_field(parse_envelope(received).ok()?.event, "origin")?.as_i64()? / 1_000_000)
}

struct ParsedEnvelope<'a> {
    event: Value<'a>,
    message_type: MessageType,
    correlation_id: Option<Value<'a>>,
}

/// Extracts the event from a JSON or CBOR envelope. It also accepts an event without an envelope, which is what an
/// application service exports.
fn parse_envelope<'a>(received: &Message<'a>) -> Result<ParsedEnvelope<'a>, String> {
    let arena = received.arena;
    let parse =
        |bytes| if cbor::starts_with_map(bytes) { cbor::parse(arena, bytes) } else { json::parse_bytes(arena, bytes) };
    let envelope = parse(received.delivery.payload)?;
    let payload = match get_field(envelope, "payload") {
        Some(Value::Str(text)) => decode_base64(text, arena).map_or(Value::Str(text), Value::Bytes),
        payload => payload.unwrap_or(envelope),
    };
    let content = match (get_nonzero_field(envelope, "errorCode"), payload) {
        (Some(_), Value::Bytes(text)) => {
            return Err(format!("EdgeX reports an error: {}", String::from_utf8_lossy(text)));
        }
        (Some(_), _) => return Err(format!("EdgeX reports an error: {}", payload.to_text(arena))),
        (_, Value::Bytes(bytes)) => parse(bytes).map_err(|error| format!("the EdgeX envelope's payload is {error}"))?,
        (_, Value::Str(_)) => return Err("the EdgeX envelope's payload is not base64".into()),
        _ => payload,
    };
    let (event, message_type) =
        get_field(content, "event").map_or((content, MessageType::Event), |event| (event, MessageType::Request));
    Ok(ParsedEnvelope { event, message_type, correlation_id: get_nonzero_field(envelope, "correlationID") })
}

/// The event's fields that apply to a reading that leaves them unset.
struct ReadingDefaults<'a> {
    name: Option<Value<'a>>,
    inherited: [(&'static str, Option<Value<'a>>); 3],
}

impl<'a> ReadingDefaults<'a> {
    fn new(event: Value<'a>, is_single_reading: bool) -> Self {
        let inherited = ["origin", "deviceName", "profileName"].map(|key| (key, get_nonzero_field(event, key)));
        // `sourceName` is the default name only for a single reading. Among several, it could overwrite another.
        ReadingDefaults { name: get_nonzero_field(event, "sourceName").filter(|_| is_single_reading), inherited }
    }

    /// Returns the record's field for `reading`, and the reading's metadata.
    fn parse_reading(&self, reading: Value<'a>, arena: &'a Arena) -> Result<(Field<'a>, Value<'a>), String> {
        let name = get_nonzero_field(reading, "resourceName").or(self.name).and_then(Value::as_str);
        let name = name.ok_or("a reading has no resourceName")?;
        let type_name = get_field(reading, "valueType").and_then(Value::as_str).unwrap_or_default();
        let value_type = ValueType::from_name(type_name);
        let value = match get_field(reading, value_type.value_key()) {
            None => Value::Null,
            Some(raw_value) => (value_type.convert_value(raw_value, arena)).ok_or_else(|| {
                format!("the reading {name:?} is not a valid {type_name}: {:.80}", raw_value.to_string())
            })?,
        };
        let mut metadata = ArenaVec::with_capacity_in(6, arena);
        metadata.extend(
            self.inherited
                .iter()
                .filter_map(|&(key, default)| Some((key, get_nonzero_field(reading, key).or(default)?))),
        );
        let metadata_keys = ["id", "valueType", "mediaType", "units", "tags"];
        metadata.extend(metadata_keys.into_iter().filter_map(|key| Some((key, get_nonzero_field(reading, key)?))));
        Ok(((name, value), Value::Map(metadata.into_bump_slice())))
    }
}
