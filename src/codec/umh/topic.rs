//! Parses UMH topics. Their separator is `.` in a Kafka key and `/` in an MQTT topic.

use bumpalo::collections::Vec as ArenaVec;

use crate::codec::signal_update::HierarchyLevel;
use crate::message::{Arena, Delivery, Value, decode_utf8};

/// The single Kafka topic that carries the whole namespace.
pub const KAFKA_TOPIC: &str = "umh.messages";
/// The names of the first location levels, which avoid formatting a name for each message.
const LEVEL_NAMES: [&str; 5] = ["level0", "level1", "level2", "level3", "level4"];

/// Returns the UMH topic of `delivery`: the record's key on Kafka, and the delivery's topic otherwise.
pub fn get_topic<'a>(delivery: &Delivery<'a>) -> &'a str {
    let key = Value::Map(delivery.meta).get_text("key");
    if key.starts_with("umh.v1.") { key } else { delivery.topic }
}

/// Splits `topic` into its location levels and the dotted remainder, which starts with the contract.
pub fn parse_topic<'a>(
    arena: &'a Arena,
    topic: &'a str,
) -> Result<(ArenaVec<'a, HierarchyLevel<'a>>, &'a str), &'static str> {
    let dotted = replace_separator(arena, topic, b'/', b'.');
    let mut rest = dotted.strip_prefix("umh.v1.").ok_or("the topic does not start with umh.v1")?;
    if !rest.as_bytes().split(|byte| *byte == b'.').all(is_segment) {
        return Err("each level must have one or more of A-Z a-z 0-9 _ -");
    }
    let mut levels = ArenaVec::with_capacity_in(LEVEL_NAMES.len(), arena);
    loop {
        let end = rest.bytes().position(|byte| byte == b'.').ok_or("the topic needs a _contract and then a name")?;
        let segment = &rest[..end];
        let index = levels.len();
        if is_contract(segment) {
            return if levels.is_empty() {
                Err("the topic has no location before its contract")
            } else {
                Ok((levels, rest))
            };
        }
        let format_name = || bumpalo::format!(in arena, "level{}", index).into_bump_str();
        levels.push((LEVEL_NAMES.get(index).copied().unwrap_or_else(format_name), segment));
        rest = &rest[end + 1..];
    }
}

/// Returns a copy of `topic` with the ASCII character `from` replaced by `to`.
pub fn replace_separator<'a>(arena: &'a Arena, topic: &str, from: u8, to: u8) -> &'a str {
    let bytes = arena.alloc_slice_copy(topic.as_bytes());
    for byte in bytes.iter_mut() {
        *byte = if *byte == from { to } else { *byte };
    }
    decode_utf8(bytes).expect("only ASCII was replaced")
}

/// Returns whether `text` is a valid topic level.
pub fn is_segment(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}

/// Returns whether `segment` names a data contract, such as `_raw`.
pub fn is_contract(segment: &str) -> bool {
    segment.len() > 1 && segment.starts_with('_')
}
