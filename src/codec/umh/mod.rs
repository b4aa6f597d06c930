//! The timeseries format of the United Manufacturing Hub (UMH): `{value, timestamp_ms}` on the topic
//! `umh.v1.{location}.{_contract}.{name}`. This module decodes it, `topic` parses its topics, and [`UmhEncoding`]
//! encodes it.

mod topic;
mod write;

pub use topic::{KAFKA_TOPIC, get_topic, is_contract, is_segment, parse_topic};
pub use write::UmhEncoding;

use super::convert::to_unix_ms;
use super::{Reading, SignalUpdateBuilder, json};
use crate::message::{Arena, Message, Value};

const MAX_PAYLOAD_BYTES: usize = 1 << 20;

/// Converts a timeseries message to a signal update.
pub fn decode<'a>(received: &Message<'a>) -> Result<Message<'a>, String> {
    let topic = get_topic(received.delivery);
    let (levels, name) =
        parse_topic(received.arena, topic).map_err(|error| format!("{topic:?} is not a UMH topic: {error}"))?;
    let (value, timestamp_ms) = parse_payload(received).map_err(|error| format!("not a UMH timeseries: {error}"))?;
    Ok(SignalUpdateBuilder::new(received, "umh", &levels).build_update(Reading::new(name, value, timestamp_ms)))
}

/// Returns the payload's `timestamp_ms`, if the payload is valid.
pub fn read_sent_ms(received: &Message) -> Option<i64> {
    parse_payload(received).ok().map(|(_, timestamp_ms)| timestamp_ms)
}

fn parse_payload<'a>(received: &Message<'a>) -> Result<(Value<'a>, i64), String> {
    let bytes = received.delivery.payload;
    parse_timeseries(json::parse_bytes(received.arena, bytes)?, bytes.len())
}

/// Returns the timeseries payload `{value, timestamp_ms}`.
pub fn build_body<'a>(value: Value<'a>, timestamp_ms: i64, arena: &'a Arena) -> Value<'a> {
    Value::Map(arena.alloc([("value", value), ("timestamp_ms", Value::Int(timestamp_ms))]))
}

/// Validates a parsed `payload` whose encoded size is `size_bytes`. Returns its value and its timestamp.
pub fn parse_timeseries(payload: Value, size_bytes: usize) -> Result<(Value, i64), String> {
    if size_bytes > MAX_PAYLOAD_BYTES {
        return Err("the payload exceeds 1 MiB".into());
    }
    let value = payload.get("value").filter(|value| is_scalar(*value));
    let value = value.ok_or(r#"the payload needs a "value" that is a number, a string, true or false"#)?;
    let timestamp_ms = payload.get("timestamp_ms").and_then(to_unix_ms);
    let timestamp_ms = timestamp_ms.ok_or(r#"the payload needs a "timestamp_ms" in Unix milliseconds"#)?;
    match payload.fields().iter().find(|(key, _)| !matches!(*key, "value" | "timestamp_ms")) {
        Some((key, _)) => {
            Err(format!(r#"the payload has the key {key:?}; only "value" and "timestamp_ms" are allowed"#))
        }
        None => Ok((value, timestamp_ms)),
    }
}

fn is_scalar(value: Value) -> bool {
    matches!(value, Value::Bool(_) | Value::Str(_)) || value.as_number().is_some()
}
