//! The limits on what one delivery may expand to: [`MAX_VALUES`] when it is decoded, and
//! [`MAX_OUTPUT_BYTES`] when stages multiply it. A message beyond either is one error.

use super::MAX_STORED_DEPTH;
use crate::message::{Message, Value};

/// The maximum number of values in a received payload. A decoded value takes 24 bytes or more, so a
/// 16 MB payload of one-digit numbers would otherwise need hundreds of megabytes.
pub const MAX_VALUES: usize = 1_000_000;
/// The maximum size of the messages that a route makes from one delivery.
pub const MAX_OUTPUT_BYTES: usize = 64 << 20;
/// The approximate memory that an output message takes in addition to its content.
pub const MESSAGE_OVERHEAD_BYTES: usize = 128;
/// The approximate encoded size of a number, or of the punctuation around any other value.
const SCALAR_BYTES: usize = 8;

/// Returns the value limit for data whose nesting limit is `max_depth`. Stored data has none, because
/// it was accepted once and must remain decodable.
pub fn get_max_values(max_depth: usize) -> usize {
    if max_depth == MAX_STORED_DEPTH { usize::MAX } else { MAX_VALUES }
}

/// Fails if `message_count` messages that each repeat the topic, metadata, envelope and body of
/// `template` would exceed [`MAX_OUTPUT_BYTES`]. A stage calls it before it emits the first one.
pub fn check_output_size(template: &Message, message_count: usize) -> Result<(), String> {
    let Message { envelope, delivery, body, .. } = *template;
    let parts = [body, envelope.header, envelope.identity.0, envelope.tags, Value::Map(envelope.extra_fields)];
    let content_bytes: usize = parts.into_iter().chain([Value::Map(delivery.meta)]).map(estimate_encoded_bytes).sum();
    let message_bytes = MESSAGE_OVERHEAD_BYTES + delivery.topic.len() + content_bytes;
    if message_bytes.saturating_mul(message_count) > MAX_OUTPUT_BYTES {
        return Err(format!(
            "it would become {message_count} messages of about {message_bytes} bytes each, which exceeds the limit of \
             64 MiB for one input"
        ));
    }
    Ok(())
}

fn estimate_encoded_bytes(value: Value) -> usize {
    let content_bytes = match value {
        Value::Str(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::List(items) => items.iter().map(|item| estimate_encoded_bytes(*item)).sum(),
        Value::Map(fields) => fields.iter().map(|(key, value)| key.len() + estimate_encoded_bytes(*value)).sum(),
        _ => 0,
    };
    SCALAR_BYTES + content_bytes
}
