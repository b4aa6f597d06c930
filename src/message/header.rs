//! Creates the header and the UUIDs of a new [`Envelope`](super::Envelope).

use super::{Arena, Value};

/// Returns a header with a random `uuid`. If `correlation_id` is `None`, it is also a random UUID.
pub fn new_header<'a>(
    arena: &'a Arena,
    name: &'a str,
    version: &'a str,
    now_ms: i64,
    correlation_id: Option<Value<'a>>,
) -> Value<'a> {
    let fields = [
        ("name", Value::Str(name)),
        ("version", Value::Str(version)),
        ("timestamp_ms", Value::Int(now_ms)),
        ("uuid", new_uuid(arena)),
        ("correlation_id", correlation_id.unwrap_or_else(|| new_uuid(arena))),
    ];
    Value::from_fields(arena, fields)
}

/// Returns a random version 4 UUID as a string.
pub fn new_uuid(arena: &Arena) -> Value<'_> {
    format_uuid(uuid::Uuid::new_v4(), arena)
}

/// Returns a version 4 UUID whose random bits are taken from `hash`, so equal hashes produce equal UUIDs.
pub fn derive_uuid(hash: u128, arena: &Arena) -> Value<'_> {
    format_uuid(uuid::Builder::from_random_bytes(hash.to_le_bytes()).into_uuid(), arena)
}

/// Returns `uuid` as a lowercase, hyphenated string.
fn format_uuid(uuid: uuid::Uuid, arena: &Arena) -> Value<'_> {
    Value::Str(uuid.hyphenated().encode_lower(arena.alloc([0; 36])))
}
