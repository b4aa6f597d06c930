//! [`Path`] selects values in a [`Message`]. `parse` compiles a path, `segment` evaluates its steps, `write` modifies
//! a message at a path, and [`FieldIndex`] evaluates many paths on one message.

mod elements;
mod field_index;
mod parse;
mod segment;
mod write;

pub use self::field_index::FieldIndex;
use self::segment::{PathSegment, add_aliases, visit_matches};
use super::{Message, Value};

/// A compiled path such as `body.samples[].value` or `$topic[2]`.
#[derive(Clone, Debug)]
pub struct Path {
    text: Box<str>,
    root: PathRoot,
    segments: Vec<PathSegment>,
}

/// The part of a message that a path starts at.
#[derive(Clone, Copy, Debug, PartialEq)]
enum PathRoot {
    Body,
    Header,
    Tags,
    Identity,
    Device,
    SourcePath,
    Component,
    Instance,
    Topic,
    TopicLevel(usize),
    RecvMs,
    Meta,
}

impl Path {
    /// Parses a path literal from the source code. Panics if `text` is invalid.
    pub fn from_static(text: &'static str) -> Path {
        text.parse().expect("the path literal is valid")
    }

    /// Returns the path from a sample to `field` or any of its aliases, for use with [`Self::find_first_from`].
    pub fn from_sample_field(field: &str) -> Path {
        let mut segments =
            vec![PathSegment::Key("samples".into()), PathSegment::Spread, PathSegment::Key(field.into())];
        add_aliases(&mut segments);
        Path { text: field.into(), root: PathRoot::Body, segments: segments.split_off(2) }
    }

    /// Returns whether any value at the path satisfies `predicate`. Evaluation stops at the first that does.
    #[inline]
    pub fn has_match<'a>(&self, message: &Message<'a>, mut predicate: impl FnMut(Value<'a>) -> bool) -> bool {
        self.resolve_root(message).is_some_and(|root| visit_matches(&self.segments, root, message, &mut predicate))
    }

    /// Calls `visit` with each value at the path.
    #[inline]
    pub fn for_each<'a>(&self, message: &Message<'a>, mut visit: impl FnMut(Value<'a>)) {
        self.has_match(message, |value| {
            visit(value);
            false
        });
    }

    #[inline]
    pub fn find_first<'a>(&self, message: &Message<'a>) -> Option<Value<'a>> {
        self.find_first_from(self.resolve_root(message)?, message)
    }

    /// Returns the first value at a relative path from [`Self::strip_prefix`], evaluated on the element `start`.
    #[inline]
    pub fn find_first_from<'a>(&self, start: Value<'a>, message: &Message<'a>) -> Option<Value<'a>> {
        // Most paths that are relative to a sample have a single key.
        if let [segment] = &self.segments[..] {
            return segment.find_first_in(start, message);
        }
        let mut first = None;
        visit_matches(&self.segments, start, message, &mut |value| {
            first = Some(value);
            true
        });
        first
    }

    /// Returns the value at the path or, if the path contains `[]` or `*`, a list of all matching values.
    pub fn find_all<'a>(&self, message: &Message<'a>) -> Option<Value<'a>> {
        self.find_all_from(self.resolve_root(message)?, message)
    }

    /// Evaluates a relative path on the element `start`, as [`Self::find_all`] does on a message.
    #[inline]
    pub fn find_all_from<'a>(&self, start: Value<'a>, message: &Message<'a>) -> Option<Value<'a>> {
        if !self.has_wildcard() {
            return self.find_first_from(start, message);
        }
        let mut values = bumpalo::collections::Vec::new_in(message.arena);
        visit_matches(&self.segments, start, message, &mut |value| {
            values.push(value);
            false
        });
        Some(Value::List(values.into_bump_slice()))
    }

    /// Fails if the path selects a field of the body and the payload is compressed or UTF-16. A stage calls this after
    /// the path has matched nothing, so that a missing `decode` setting is an error instead of a missing field.
    #[inline]
    pub fn check_payload_is_decoded(&self, message: &Message) -> Result<(), String> {
        let selects_body_field = self.root == PathRoot::Body && !self.segments.is_empty();
        if selects_body_field { message.check_payload_is_decoded() } else { Ok(()) }
    }

    /// Returns whether the path ends in `Ms` or `_ms`, which marks a time in milliseconds.
    pub fn has_millisecond_suffix(&self) -> bool {
        self.text.ends_with("Ms") || self.text.ends_with("_ms")
    }

    /// Returns whether the path contains `[]` or `*`, and so can select several values.
    #[inline]
    pub fn has_wildcard(&self) -> bool {
        self.segments.iter().any(PathSegment::is_wildcard)
    }

    /// Returns this path up to and including its last `[]` or `*`, or `None` if it has none.
    pub fn to_elements_path(&self) -> Option<Path> {
        let last = self.segments.iter().rposition(PathSegment::is_wildcard)?;
        Some(Path { segments: self.segments[..=last].to_vec(), ..self.clone() })
    }

    pub fn last_key(&self) -> Option<&str> {
        self.segments.last()?.resolve_key(Value::Null)
    }

    /// Returns a short name for the value: the key of a top-level body field, or else the path without `body.`.
    pub fn display_name(&self) -> String {
        let key = self.body_key().filter(|_| self.segments.len() == 1);
        key.unwrap_or_else(|| self.text.trim_prefix("body.")).into()
    }

    /// Appends `[]`, unless the path already ends with `[]` or `*`.
    pub fn into_spread(mut self) -> Path {
        if !self.segments.last().is_some_and(PathSegment::is_wildcard) {
            self.segments.push(PathSegment::Spread);
        }
        self
    }

    /// Returns this path relative to `prefix`, or `None` if it does not start with `prefix`.
    pub fn strip_prefix(&self, prefix: &Path) -> Option<Path> {
        let segments = self.segments.strip_prefix(&prefix.segments[..]).filter(|_| self.root == prefix.root)?;
        Some(Path { segments: segments.to_vec(), ..self.clone() })
    }

    /// Returns whether both paths select the same values, even if their texts differ, as `a.b` and `body.a.b` do.
    pub fn selects_same_values(&self, other: &Path) -> bool {
        self.root == other.root && self.segments == other.segments
    }

    /// Returns the top-level body key that the path starts with, or `None` if its root is not the body.
    pub fn body_key(&self) -> Option<&str> {
        match (self.root, self.segments.first()?) {
            (PathRoot::Body, PathSegment::Key(key) | PathSegment::SnakeCaseKey(key, _)) => Some(key),
            _ => None,
        }
    }

    #[inline]
    fn resolve_root<'a>(&self, message: &Message<'a>) -> Option<Value<'a>> {
        let Message { arena, delivery, envelope, .. } = message;
        let non_empty = |text: &'a str| (!text.is_empty()).then_some(Value::Str(text));
        match self.root {
            PathRoot::Body => Some(message.body),
            PathRoot::Header => message.full_header().non_null(),
            PathRoot::Tags => envelope.tags.non_null(),
            PathRoot::Identity => envelope.identity.to_expanded_value(arena).non_null(),
            PathRoot::Device => non_empty(envelope.identity.device()),
            PathRoot::SourcePath => non_empty(envelope.identity.path(arena)),
            PathRoot::Component => non_empty(envelope.identity.component()),
            PathRoot::Instance => non_empty(envelope.identity.instance()),
            PathRoot::Topic => Some(Value::Str(delivery.topic)),
            PathRoot::TopicLevel(level) => delivery.topic.split('/').nth(level).map(Value::Str),
            PathRoot::RecvMs => Some(Value::Int(delivery.recv_ms)),
            PathRoot::Meta => Some(Value::Map(delivery.meta)),
        }
    }
}

crate::config_types::from_text!(Path);

/// Equality includes the text, because output names and state fingerprints are derived from it.
impl PartialEq for Path {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text && self.selects_same_values(other)
    }
}

impl std::fmt::Display for Path {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::message::{Arena, Delivery, Format, Identity};

    #[track_caller]
    fn assert_selects(path: &str, expected: serde_json::Value) {
        let arena = Arena::new();
        let body = json!({
            "a.b": 1, "body": 2, "grid": [[1, 2], [3]], "phases": {"a": {"v": 230}, "b": {"v": 231}, "*": {"v": 0}},
            "samples": [{"value": 5, "source_ts": "2027-01-01T00:00:00.5Z"}, {"value": 6, "sourceTsMs": 1000}],
        });
        let identity = json!({"hier": [{"level": "site", "value": "s"}, {"level": "device", "value": "d"}]});
        let meta = [("unit", Value::Str("C"))];
        let delivery = Delivery { topic: "plant/line1/x", recv_ms: 7, meta: &meta, ..Delivery::default() };
        let mut message = Message::from_body(&arena, &delivery, Format::Json, Value::from_json(&arena, &body));
        message.envelope.identity = Identity(Value::from_json(&arena, &identity));
        let mut values = Vec::new();
        path.parse::<Path>().unwrap().for_each(&message, |value| values.push(value));
        assert_eq!(json!(values), expected, "{path}");
    }

    #[test]
    fn selects_body_values() {
        assert_selects("body.samples[].value", json!([5, 6]));
        assert_selects("samples[1].value", json!([6]));
        assert_selects("grid[][]", json!([1, 2, 3]));
        assert_selects(r#"body["a.b"]"#, json!([1]));
        assert_selects(r#"["body"]"#, json!([2]));
        assert_selects("samples[9].value", json!([]));
    }

    #[test]
    fn asterisk_selects_every_key_of_an_object() {
        assert_selects("phases.*.v", json!([230, 231, 0]));
        assert_selects("*.b.v", json!([231]));
        assert_selects(r#"phases["*"].v"#, json!([0]));
        assert_selects("grid.*", json!([]));
        assert_selects("$meta.*", json!(["C"]));
    }

    #[test]
    fn asterisk_removes_every_key_but_cannot_be_assigned() {
        let arena = Arena::new();
        let delivery = Delivery::default();
        let body = json!({"a": {"raw": 1, "v": 2}, "b": {"raw": 3}, "c": 4});
        let mut message = Message::from_body(&arena, &delivery, Format::Json, Value::from_json(&arena, &body));
        Path::from_static("*.raw").remove_values(&mut message);
        assert_eq!(json!(message.body), json!({"a": {"v": 2}, "b": {}, "c": 4}));
        assert!(Path::from_static("*.raw").into_assignable().is_err());
    }

    #[test]
    fn resolves_every_alias_of_sample_timestamps() {
        assert_selects("samples[].sourceTs", json!(["2027-01-01T00:00:00.5Z", "1970-01-01T00:00:01Z"]));
        assert_selects("samples[].source_ts_ms", json!([1_798_761_600_500_i64, 1000]));
        assert_selects("samples[].serverTs", json!([]));
    }

    #[test]
    fn selects_identity_and_delivery_values() {
        assert_selects("identity.device", json!(["d"]));
        assert_selects("identity.path", json!(["s/d"]));
        assert_selects("identity.hier[].level", json!(["site", "device"]));
        assert_selects("identity.instance", json!([]));
        assert_selects("header.name", json!([]));
        assert_selects("$topic[1]", json!(["line1"]));
        assert_selects("$recvMs", json!([7]));
        assert_selects("$meta.unit", json!(["C"]));
    }

    #[test]
    fn rejects_malformed_paths() {
        for text in ["", "a..b", "a.", ".a", "a[", "a]", "a[x]", "a[]b", r#"a["b]"#, "$topc", "identity.devise"] {
            assert!(text.parse::<Path>().is_err(), "{text:?}");
        }
    }
}
