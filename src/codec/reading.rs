//! [`Reading`] is the unit of data that the external formats share. Their encoders extract readings from a message,
//! and their decoders pass readings to a [`SignalUpdateBuilder`](super::SignalUpdateBuilder).

use bumpalo::collections::{CollectIn, Vec as ArenaVec};

use crate::message::{Field, Message, Value, time};

/// The keys of a sample's timestamp, in order of precedence.
const TIMESTAMP_KEYS: [&str; 6] = ["sourceTsMs", "sourceTs", "source_ts_ms", "source_ts", "serverTsMs", "serverTs"];

/// One timestamped value of a signal.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub name: &'a str,
    pub value: Value<'a>,
    pub timestamp_ms: i64,
    pub quality: &'a str,
    /// The source system's native quality code, or null.
    pub quality_raw: Value<'a>,
    /// Additional fields for the reading's sample.
    pub extra_fields: &'a [Field<'a>],
}

impl<'a> Reading<'a> {
    /// Returns a reading whose quality is `BAD` if `value` is null, and `GOOD` otherwise.
    pub fn new(name: &'a str, value: Value<'a>, timestamp_ms: i64) -> Self {
        let quality = if value.non_null().is_some() { "GOOD" } else { "BAD" };
        Reading { name, value, timestamp_ms, quality, quality_raw: Value::Null, extra_fields: &[] }
    }

    /// Returns whether the reading has a value and is not `BAD`. Formats without a quality field omit other readings.
    pub fn is_usable(&self) -> bool {
        self.quality != "BAD" && self.value.non_null().is_some()
    }

    /// Returns one reading per sample of a signal update, or one per field of any other object body.
    pub fn extract_all(message: &Message<'a>) -> Result<ArenaVec<'a, Self>, String> {
        let Message { arena, body, .. } = *message;
        let sent_ms = message.sent_ms().unwrap_or(message.ts_ms);
        match (get_signal_id(message), body) {
            (Some(name), _) => {
                Ok(message.samples().iter().map(|&sample| Self::from_sample(name, sample, sent_ms)).collect_in(arena))
            }
            (_, Value::Map(fields)) => {
                Ok(fields.iter().map(|&(name, value)| Self::new(name, value, sent_ms)).collect_in(arena))
            }
            _ => Err("the body is neither a signal update nor an object of readings".into()),
        }
    }

    /// Converts a sample object or a plain value. `sent_ms` applies if the sample has no timestamp.
    fn from_sample(name: &'a str, sample: Value<'a>, sent_ms: i64) -> Self {
        let Value::Map(_) = sample else { return Self::new(name, sample, sent_ms) };
        let get_timestamp_ms =
            |key| sample.get(key).and_then(|ts| ts.as_i64().or_else(|| time::parse_rfc3339(ts.as_str()?)));
        let timestamp_ms = TIMESTAMP_KEYS.into_iter().find_map(get_timestamp_ms).unwrap_or(sent_ms);
        let reading = Self::new(name, sample.get("value").unwrap_or_default(), timestamp_ms);
        Reading {
            quality: sample.get("quality").and_then(Value::as_str).unwrap_or(reading.quality),
            quality_raw: sample.get("qualityRaw").unwrap_or_default(),
            ..reading
        }
    }
}

/// Returns `body.signal.id` if `message` is a signal update, and `None` otherwise.
pub fn get_signal_id<'a>(message: &Message<'a>) -> Option<&'a str> {
    let id = message.body.get("signal")?.get("id")?;
    matches!(message.body.get("samples")?, Value::List(_)).then(|| id.to_text(message.arena))
}
