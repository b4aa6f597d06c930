//! A [`PathSegment`] is one step of a [`Path`](super::Path). Segments also resolve the aliases of field names.

use crate::message::{Arena, BodyCase, Message, Value, time};

#[derive(Clone, Debug, PartialEq)]
pub enum PathSegment {
    Key(Box<str>),
    /// A snake_case key and its camelCase alias, which applies only in a typed protobuf body.
    SnakeCaseKey(Box<str>, Box<str>),
    /// An index into [`SAMPLE_FIELDS`].
    SampleField(usize),
    Index(usize),
    /// `[]`, which selects every element of an array.
    Spread,
    /// `*`, which selects the value of every key of an object.
    AnyKey,
}

/// The camelCase and snake_case names of the sample fields that have both. Each RFC 3339 timestamp has an even index,
/// and its form in milliseconds has the next one.
const SAMPLE_FIELDS: [[&str; 2]; 5] = [
    ["sourceTs", "source_ts"],
    ["sourceTsMs", "source_ts_ms"],
    ["serverTs", "server_ts"],
    ["serverTsMs", "server_ts_ms"],
    ["qualityRaw", "quality_raw"],
];

/// Calls `predicate` with each value that `segments` select in `value`, until it returns true. Returns whether it did.
pub fn visit_matches<'a>(
    segments: &[PathSegment],
    mut value: Value<'a>,
    message: &Message<'a>,
    predicate: &mut impl FnMut(Value<'a>) -> bool,
) -> bool {
    for (position, segment) in segments.iter().enumerate() {
        if segment.is_wildcard() {
            let mut visit_child = |child| visit_matches(&segments[position + 1..], child, message, predicate);
            return match segment {
                PathSegment::Spread => value.items().iter().any(|&item| visit_child(item)),
                _ => value.fields().iter().any(|&(_, child)| visit_child(child)),
            };
        }
        let Some(next) = segment.find_first_in(value, message) else { return false };
        value = next;
    }
    predicate(value)
}

impl PathSegment {
    #[inline]
    pub fn is_wildcard(&self) -> bool {
        matches!(self, PathSegment::Spread | PathSegment::AnyKey)
    }

    #[inline(always)]
    pub fn find_first_in<'a>(&self, value: Value<'a>, message: &Message<'a>) -> Option<Value<'a>> {
        match self {
            PathSegment::Key(key) => value.get(key),
            PathSegment::SnakeCaseKey(key, camel_case) => get_snake_or_camel_case(value, key, camel_case, message),
            PathSegment::SampleField(field) => get_sample_field(value, *field, message.arena),
            PathSegment::Index(index) => value.items().get(*index).copied(),
            PathSegment::Spread => value.items().first().copied(),
            PathSegment::AnyKey => value.fields().first().map(|&(_, child)| child),
        }
    }

    /// Returns the key in `object` that the segment refers to, or the key to create if `object` has no alias of it.
    pub fn resolve_key(&self, object: Value) -> Option<&str> {
        let [camel_case, snake_case] = match self {
            PathSegment::Key(key) => return Some(key),
            PathSegment::SnakeCaseKey(key, _) => return Some(key),
            PathSegment::SampleField(field) => SAMPLE_FIELDS[*field],
            PathSegment::Index(_) | PathSegment::Spread | PathSegment::AnyKey => return None,
        };
        Some(if object.get(camel_case).is_none() && object.get(snake_case).is_some() { snake_case } else { camel_case })
    }
}

#[inline(never)]
fn get_snake_or_camel_case<'a>(
    value: Value<'a>,
    snake_case: &str,
    camel_case: &str,
    message: &Message,
) -> Option<Value<'a>> {
    value.get(snake_case).or_else(|| value.get(camel_case).filter(|_| has_field_aliases(message)))
}

/// Returns whether the body is a typed protobuf message, whose fields have camelCase and snake_case names.
pub fn has_field_aliases(message: &Message) -> bool {
    message.envelope.body_case.is_some_and(|case| case != BodyCase::STRUCTURED)
}

/// Returns `SAMPLE_FIELDS[field]` under either name. A missing timestamp is converted from its other form.
fn get_sample_field<'a>(sample: Value<'a>, field: usize, arena: &'a Arena) -> Option<Value<'a>> {
    let get_field = |field: usize| SAMPLE_FIELDS.get(field)?.iter().find_map(|name| sample.get(name));
    get_field(field).or_else(|| match (field % 2, get_field(field ^ 1)?) {
        (0, Value::Int(ms)) => Some(time::format_rfc3339(arena, ms)),
        (1, Value::Str(text)) => time::parse_rfc3339(text).map(Value::Int),
        _ => None,
    })
}

/// Replaces each key that has an alias by a segment that matches both names.
pub fn add_aliases(segments: &mut [PathSegment]) {
    if let [PathSegment::Key(samples), PathSegment::Spread | PathSegment::Index(_), segment, ..] = segments
        && &**samples == "samples"
        && let PathSegment::Key(key) = segment
        && let Some(field) = SAMPLE_FIELDS.iter().position(|names| names.contains(&&**key))
    {
        *segment = PathSegment::SampleField(field);
    }
    for segment in segments {
        if let PathSegment::Key(key) = segment
            && key.contains('_')
        {
            *segment =
                PathSegment::SnakeCaseKey(key.clone(), heck::ToLowerCamelCase::to_lower_camel_case(&**key).into());
        }
    }
}
