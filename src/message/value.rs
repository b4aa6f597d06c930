//! [`Value`] is the data model of message bodies and envelopes: JSON plus bytes, borrowed from a payload or an arena.

use std::sync::LazyLock;

use base64::Engine;
use bumpalo::collections::CollectIn;
use serde::{Serialize, Serializer};

use super::{Arena, Number, is_same_text};

/// The maximum nesting depth of a payload or a script's result.
pub const MAX_DEPTH: usize = 64;

/// JSON has no bytes type, so bytes are encoded as an object with this single key.
const BYTES_MARKER: &str = "_edgecommonsBinary";

/// The standard padded base64 engine, with SIMD where it is available.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub static BASE64: LazyLock<base64::engine::simd::Simd> =
    LazyLock::new(|| base64::engine::simd::Simd::standard(base64::engine::general_purpose::PAD));
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub static BASE64: LazyLock<base64::engine::GeneralPurpose> = LazyLock::new(|| base64::prelude::BASE64_STANDARD);

/// Decodes base64 `text` into `arena`.
#[inline]
pub fn decode_base64(text: impl AsRef<[u8]>, arena: &Arena) -> Result<&[u8], base64::DecodeSliceError> {
    let buffer = arena.alloc_slice_fill_copy(base64::decoded_len_estimate(text.as_ref().len()), 0);
    let length = BASE64.decode_slice(text, buffer)?;
    Ok(&buffer[..length])
}

/// A key and its value in a [`Value::Map`].
pub type Field<'a> = (&'a str, Value<'a>);

/// A JSON-like value, borrowed from a payload or an arena.
#[derive(Clone, Copy, Debug, Default)]
pub enum Value<'a> {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    /// The number is always greater than `i64::MAX`.
    Uint(u64),
    /// The number is always finite.
    Float(f64),
    Str(&'a str),
    Bytes(&'a [u8]),
    List(&'a [Value<'a>]),
    /// If a key occurs more than once, lookups return its last value.
    Map(&'a [Field<'a>]),
}

type ArenaVec<'a, T> = bumpalo::collections::Vec<'a, T>;

impl<'a> Value<'a> {
    pub fn from_u64(number: u64) -> Self {
        i64::try_from(number).map_or(Value::Uint(number), Value::Int)
    }

    /// Returns null if `number` is NaN or infinite.
    pub fn from_f64(number: f64) -> Self {
        if number.is_finite() { Value::Float(number) } else { Value::Null }
    }

    pub fn from_items(arena: &'a Arena, items: impl IntoIterator<Item = Value<'a>>) -> Self {
        Value::List(items.into_iter().collect_in::<ArenaVec<_>>(arena).into_bump_slice())
    }

    pub fn from_fields(arena: &'a Arena, fields: impl IntoIterator<Item = Field<'a>>) -> Self {
        Value::Map(fields.into_iter().collect_in::<ArenaVec<_>>(arena).into_bump_slice())
    }

    /// Converts an object from JSON or a script: to bytes if `fields` is a valid bytes marker, and otherwise to a map.
    pub fn from_json_object(arena: &'a Arena, fields: &'a [Field<'a>]) -> Self {
        let decode_marker = |marker: Value| {
            let bytes = decode_base64(marker.get("data")?.as_str()?, arena).ok()?;
            let is_valid =
                marker.get("encoding")?.as_str()? == "base64" && marker.get("length")?.as_i64()? == bytes.len() as i64;
            is_valid.then_some(Value::Bytes(bytes))
        };
        match fields {
            [(BYTES_MARKER, marker)] => decode_marker(*marker).unwrap_or(Value::Map(fields)),
            _ => Value::Map(fields),
        }
    }

    /// Returns the object that represents `bytes` in JSON and in scripts.
    pub fn new_bytes_marker(arena: &'a Arena, bytes: &[u8]) -> Self {
        let fields = [
            ("encoding", Value::Str("base64")),
            ("length", Value::from_u64(bytes.len() as u64)),
            ("data", Value::Str(arena.alloc_str(&BASE64.encode(bytes)))),
        ];
        Value::from_fields(arena, [(BYTES_MARKER, Value::from_fields(arena, fields))])
    }

    pub fn from_json(arena: &'a Arena, json: &'a serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Value::Null,
            Json::Bool(boolean) => Value::Bool(*boolean),
            Json::Number(number) => (number.as_i64().map(Value::Int))
                .or(number.as_u64().map(Value::Uint))
                .or(number.as_f64().map(Value::from_f64))
                .unwrap_or_default(),
            Json::String(text) => Value::Str(text),
            Json::Array(items) => Value::from_items(arena, items.iter().map(|item| Value::from_json(arena, item))),
            Json::Object(fields) => {
                let fields = fields.iter().map(|(key, value)| (key.as_str(), Value::from_json(arena, value)));
                Value::from_json_object(arena, Value::from_fields(arena, fields).fields())
            }
        }
    }

    /// Returns the value at `key`, or `None` if the key is missing or this is not a map.
    #[inline]
    pub fn get(self, key: &str) -> Option<Value<'a>> {
        self.fields().iter().rfind(|(name, _)| is_same_text(name, key)).map(|&(_, value)| value)
    }

    /// Returns the string at `key`, or `""` if it is missing or is not a string.
    #[inline]
    pub fn get_text(self, key: &str) -> &'a str {
        self.get(key).and_then(Value::as_str).unwrap_or_default()
    }

    /// Returns the fields of a map, or an empty slice for any other value.
    #[inline]
    pub fn fields(self) -> &'a [Field<'a>] {
        if let Value::Map(fields) = self { fields } else { &[] }
    }

    /// Returns the items of a list, or an empty slice for any other value.
    #[inline]
    pub fn items(self) -> &'a [Value<'a>] {
        if let Value::List(items) = self { items } else { &[] }
    }

    #[inline]
    pub fn as_str(self) -> Option<&'a str> {
        if let Value::Str(text) = self { Some(text) } else { None }
    }

    pub fn as_i64(self) -> Option<i64> {
        if let Value::Int(number) = self { Some(number) } else { None }
    }

    #[inline]
    pub fn as_number(self) -> Option<Number> {
        match self {
            Value::Int(number) => Some(Number::Int(number.into())),
            Value::Uint(number) => Some(Number::Int(number.into())),
            Value::Float(number) => Some(Number::Float(number)),
            _ => None,
        }
    }

    /// Returns the value as a number, parsing it if it is a string.
    #[inline]
    pub fn to_number(self) -> Option<Number> {
        self.as_number().or_else(|| Number::parse(self.as_str()?))
    }

    #[inline]
    pub fn non_null(self) -> Option<Self> {
        if let Value::Null = self { None } else { Some(self) }
    }

    /// Returns a string unchanged, bytes as base64, and any other value as JSON.
    pub fn to_text(self, arena: &'a Arena) -> &'a str {
        match self {
            Value::Str(text) => text,
            Value::Bytes(bytes) => arena.alloc_str(&BASE64.encode(bytes)),
            other => other.to_json(arena),
        }
    }

    pub fn to_json(self, arena: &'a Arena) -> &'a str {
        arena.alloc_str(&self.to_string())
    }

    pub fn write_json(self, out: &mut Vec<u8>) {
        serde_json::to_writer(out, &self).expect("keys are strings and writing to a Vec cannot fail");
    }

    /// Returns a copy of this map in which each of `changes` replaces the field with its key, or is appended.
    pub fn with_fields(self, arena: &'a Arena, changes: impl IntoIterator<Item = Field<'a>>) -> Self {
        let changes = changes.into_iter();
        let mut fields = ArenaVec::with_capacity_in(self.fields().len() + changes.size_hint().0, arena);
        fields.extend_from_slice_copy(self.fields());
        for (key, value) in changes {
            match fields.iter_mut().rfind(|(name, _)| is_same_text(name, key)) {
                Some(field) => field.1 = value,
                None => fields.push((key, value)),
            }
        }
        Value::Map(fields.into_bump_slice())
    }
}

impl Number {
    /// Converts the number to a value. An integer that exceeds 64 bits becomes a float.
    pub fn to_value(self) -> Value<'static> {
        match self {
            Number::Int(number) => (i64::try_from(number).map(Value::Int))
                .or(u64::try_from(number).map(Value::Uint))
                .unwrap_or(Value::Float(number as f64)),
            Number::Float(number) => Value::from_f64(number),
        }
    }
}

/// JSON equality: the order of keys does not matter, and `1` differs from `1.0`.
impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        fn to_sorted_map<'a>(fields: &[Field<'a>]) -> std::collections::BTreeMap<&'a str, Value<'a>> {
            fields.iter().copied().collect()
        }
        match (self, other) {
            (Value::Null, Value::Null) => true,
            (Value::Bool(a), Value::Bool(b)) => a == b,
            (Value::Int(a), Value::Int(b)) => a == b,
            (Value::Uint(a), Value::Uint(b)) => a == b,
            (Value::Float(a), Value::Float(b)) => a == b,
            (Value::Str(a), Value::Str(b)) => a == b,
            (Value::Bytes(a), Value::Bytes(b)) => a == b,
            (Value::List(a), Value::List(b)) => a == b,
            (Value::Map(a), Value::Map(b)) => to_sorted_map(a) == to_sorted_map(b),
            _ => false,
        }
    }
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Value::Null => serializer.serialize_unit(),
            Value::Bool(boolean) => serializer.serialize_bool(boolean),
            Value::Int(number) => serializer.serialize_i64(number),
            Value::Uint(number) => serializer.serialize_u64(number),
            Value::Float(number) => serializer.serialize_f64(number),
            Value::Str(text) => serializer.serialize_str(text),
            Value::Bytes(bytes) => Value::new_bytes_marker(&Arena::new(), bytes).serialize(serializer),
            Value::List(items) => serializer.collect_seq(items),
            Value::Map(fields) => serializer.collect_map(fields.iter().map(|(key, value)| (key, value))),
        }
    }
}

/// Formats the value as compact JSON.
impl std::fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| std::fmt::Error)?)
    }
}
