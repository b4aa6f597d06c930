//! The JSON form of an [`Envelope`](crate::message::Envelope): `{header, identity, tags, body}`.

use std::ops::Range;
use std::sync::LazyLock;

use jiter::Jiter;
use memchr::memmem::Finder;

use super::json::skip_leading_padding;
use crate::message::{Format, Identity, Message, Value};

/// Returns `message` as a JSON envelope, or its body if it has no envelope.
pub fn to_json_view<'a>(message: &Message<'a>) -> Value<'a> {
    if !message.has_envelope() {
        return message.body;
    }
    let envelope = &message.envelope;
    let parts = [("header", message.full_header()), ("identity", envelope.identity.0), ("tags", envelope.tags)];
    let parts = parts.into_iter().filter(|(_, part)| part.non_null().is_some());
    Value::from_fields(
        message.arena,
        parts.chain(envelope.extra_fields.iter().copied()).chain([("body", message.body)]),
    )
}

/// Sets the contents of `message` from parsed JSON. `value` is an envelope if it has a `header.name` and a `body`;
/// otherwise all of it is the body.
pub fn populate_message<'a>(message: &mut Message<'a>, value: Value<'a>) {
    let header = value.get("header").filter(|header| header.get("name").and_then(Value::as_str).is_some());
    let (Some(header), Some(body)) = (header, value.get("body")) else {
        message.format = Format::Json;
        message.body = value;
        return;
    };
    let extra_fields =
        value.fields().iter().filter(|(key, _)| !matches!(*key, "header" | "identity" | "tags" | "body"));
    message.format = Format::JsonEnvelope;
    message.body = body;
    message.envelope.header = header;
    message.envelope.identity = Identity(value.get("identity").unwrap_or_default());
    message.envelope.tags = value.get("tags").unwrap_or_default();
    message.envelope.extra_fields = Value::from_fields(message.arena, extra_fields.copied()).fields();
}

/// Appends `payload` to `out` with the JSON text `identity` as its identity. `payload` must be a valid JSON envelope.
pub fn replace_identity(payload: &[u8], identity: &[u8], out: &mut Vec<u8>) {
    let start = payload.len() - skip_leading_padding(payload).len();
    let (replaced, prefix, suffix) = match find_identity_span(&payload[start..]) {
        Some(span) => (start + span.start..start + span.end, "", ""),
        None => (start + 1..start + 1, "\"identity\":", ","),
    };
    for part in [&payload[..replaced.start], prefix.as_bytes(), identity, suffix.as_bytes(), &payload[replaced.end..]] {
        out.extend_from_slice(part);
    }
}

/// Returns the byte range of the last `identity` value in `object`. Decoders use the last of duplicate keys, so
/// replacing an earlier one would stop the processor from recognizing its own output.
fn find_identity_span(object: &[u8]) -> Option<Range<usize>> {
    static KEY_FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new("identity"));
    // A backslash may start an escape sequence within the key.
    let may_contain_key = |rest: &[u8]| KEY_FINDER.find(rest).is_some() || memchr::memchr(b'\\', rest).is_some();
    let mut jiter = Jiter::new(object).with_allow_inf_nan();
    let mut span = None;
    let mut next_key = jiter.next_object().ok()?;
    while let Some(key) = next_key {
        let is_identity = key == "identity";
        let peek = jiter.peek().ok()?;
        let start = jiter.current_index();
        jiter.known_skip(peek).ok()?;
        if is_identity {
            span = Some(start..jiter.current_index());
            if !may_contain_key(&object[jiter.current_index()..]) {
                break;
            }
        }
        next_key = jiter.next_key().ok()?;
    }
    span
}
