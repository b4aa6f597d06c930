//! [`OwnedValue`], a copy of a [`Value`] that outlives the message's arena.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::codec::{pack, unpack};
use crate::message::{Arena, Number, Value};

/// A value that owns its data. Stored in the journal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum OwnedValue {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(CompactString),
    /// A value of any other type, encoded with [`pack`].
    Packed(#[serde(with = "serde_bytes")] Box<[u8]>),
}

impl OwnedValue {
    #[inline]
    pub fn new(value: Value) -> Self {
        match value {
            Value::Null => OwnedValue::Null,
            Value::Bool(flag) => OwnedValue::Bool(flag),
            Value::Int(number) => OwnedValue::Int(number),
            Value::Float(number) => OwnedValue::Float(number),
            Value::Str(text) => OwnedValue::Str(text.into()),
            other => OwnedValue::Packed(pack_to_vec(other).into()),
        }
    }

    #[inline]
    pub fn to_value<'a>(&'a self, arena: &'a Arena) -> Value<'a> {
        match self {
            OwnedValue::Null => Value::Null,
            OwnedValue::Bool(flag) => Value::Bool(*flag),
            OwnedValue::Int(number) => Value::Int(*number),
            OwnedValue::Float(number) => Value::Float(*number),
            OwnedValue::Str(text) => Value::Str(text),
            OwnedValue::Packed(bytes) => unpack(arena, bytes),
        }
    }

    /// Converts a number or a numeric string to a [`Number`], as [`Value::to_number`] does.
    #[inline]
    pub fn to_number(&self) -> Option<Number> {
        match self {
            OwnedValue::Int(number) => Some(Number::Int((*number).into())),
            OwnedValue::Float(number) => Some(Number::Float(*number)),
            other => other.to_value(&Arena::new()).to_number(),
        }
    }

    /// Like [`Self::to_number`], but also converts a Boolean, as [`Value::coerce_number`] does.
    #[inline]
    pub fn coerce_number(&self) -> Option<Number> {
        self.to_number().or_else(|| self.to_value(&Arena::new()).coerce_number().ok())
    }
}

fn pack_to_vec(value: Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    pack(value, &mut bytes);
    bytes
}
