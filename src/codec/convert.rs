//! Scalar conversions that the external formats share.

use crate::config_types::sanitize_token;
use crate::message::{Arena, Value, decode_utf8};

/// Converts an integer, a float or a numeric string to Unix milliseconds. Returns `None` if it is out of range.
pub fn to_unix_ms(value: Value) -> Option<i64> {
    let ms = value.as_i64().or_else(|| Some(value.to_number()?.to_f64() as i64))?;
    jiff::Timestamp::from_millisecond(ms).is_ok().then_some(ms)
}

/// Returns the `f64` with the same shortest decimal form as `number`: 23.4 instead of 23.399999618530273.
pub fn widen_f32(number: f32) -> Value<'static> {
    let mut buffer = std::io::Cursor::new([0; 24]);
    if serde_json::to_writer(&mut buffer, &number).is_err() {
        return Value::Null;
    }
    let digits = &buffer.get_ref()[..buffer.position() as usize];
    decode_utf8(digits).and_then(|text| text.parse().ok()).map_or(Value::Null, Value::from_f64)
}

/// Returns `name` as a single topic level, with separators and wildcards replaced.
pub fn to_topic_level<'a>(arena: &'a Arena, name: &'a str) -> &'a str {
    if name.bytes().all(|byte| byte.is_ascii_alphanumeric()) { name } else { arena.alloc_str(&sanitize_token(name)) }
}
