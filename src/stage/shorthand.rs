//! [`Shorthand`], a setting that is written either as a scalar or as an object that implements [`FullForm`].

use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// A setting with a short form, which is a string or a number, and a full form, which is an object.
#[derive(Clone, Debug, PartialEq, schemars::JsonSchema)]
#[schemars(untagged, inline)]
pub enum Shorthand<Short, Full> {
    Short(Short),
    Full(Full),
}

/// Describes the object form of a [`Shorthand`], so that the config deserializer can report precise errors.
pub trait FullForm {
    /// The object's valid keys.
    const KEYS: &[&str];
    /// A description of both forms, for the error about a value of the wrong type.
    const EXPECTED: &str;
}

impl<Short: Clone, Full: Clone + From<Short>> Shorthand<Short, Full> {
    /// Returns the full form, converting a short form to it.
    pub fn to_full(&self) -> Full {
        match self.clone() {
            Shorthand::Short(short) => short.into(),
            Shorthand::Full(full) => full,
        }
    }
}

impl<'de, Short: Deserialize<'de>, Full: Deserialize<'de> + FullForm> Deserialize<'de> for Shorthand<Short, Full> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_struct("Shorthand", Full::KEYS, ShorthandVisitor(PhantomData))
    }
}

struct ShorthandVisitor<T>(PhantomData<T>);

impl<'de, Short: Deserialize<'de>, Full: Deserialize<'de> + FullForm> Visitor<'de>
    for ShorthandVisitor<Shorthand<Short, Full>>
{
    type Value = Shorthand<Short, Full>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(Full::EXPECTED)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        Short::deserialize(StrDeserializer::new(text)).map(Shorthand::Short)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Self::Value, E> {
        Short::deserialize(serde::de::value::U64Deserializer::new(number)).map(Shorthand::Short)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Self::Value, E> {
        Short::deserialize(serde::de::value::F64Deserializer::new(number)).map(Shorthand::Short)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        Full::deserialize(MapAccessDeserializer::new(map)).map(Shorthand::Full)
    }
}
