//! [`NodeDeserializer`] implements serde's `Deserializer` for a [`ConfigNode`].
//!
//! The generic functions are instantiated once for each config type. They are short and `#[cold]`, which discourages
//! inlining, to limit the code size.

use std::cell::RefCell;
use std::collections::HashSet;

use serde::de::{self, DeserializeSeed, Error as _, IntoDeserializer, Unexpected, Visitor};
use serde::forward_to_deserialize_any;
use serde_json::Value as Json;

use super::error::DeserializeError;
use crate::config::tree::{ConfigNode, NodeContent, ScalarType};
use crate::config_types::format_unknown_name;

type Result<T, E = DeserializeError> = std::result::Result<T, E>;

/// The member indexes from the root to a node, as a linked list on the call stack.
enum IndexPath<'a> {
    Root,
    Member(&'a IndexPath<'a>, usize),
}

impl IndexPath<'_> {
    fn to_indexes(&self) -> Vec<usize> {
        let IndexPath::Member(parent, index) = self else { return Vec::new() };
        let mut indexes = parent.to_indexes();
        indexes.push(*index);
        indexes
    }
}

#[derive(Clone, Copy)]
pub struct NodeDeserializer<'a> {
    node: &'a ConfigNode,
    path: &'a IndexPath<'a>,
    /// The errors for unknown and duplicate keys, which do not abort deserialization.
    key_errors: &'a RefCell<Vec<DeserializeError>>,
    /// Whether the node's `type` key has already selected an enum variant.
    is_tag_consumed: bool,
}

impl<'a> NodeDeserializer<'a> {
    pub fn new(root: &'a ConfigNode, key_errors: &'a RefCell<Vec<DeserializeError>>) -> Self {
        NodeDeserializer { node: root, path: &IndexPath::Root, key_errors, is_tag_consumed: false }
    }

    /// Assigns this node's path to `error`, unless a descendant has assigned its own.
    #[cold]
    fn locate_error(self, mut error: DeserializeError) -> DeserializeError {
        if error.indexes.is_some() {
            return error;
        }
        let indexes = self.path.to_indexes();
        // A missing key has probably been removed as invalid, or is misspelled. Both errors are already reported.
        if error.is_missing_key && (self.node.is_pruned || self.has_key_error(&indexes)) {
            error.is_follow_on = true;
        }
        error.indexes = Some(indexes);
        error
    }

    /// Returns whether the map at `indexes` has an unknown or duplicate key.
    fn has_key_error(self, indexes: &[usize]) -> bool {
        let key_errors = self.key_errors.borrow();
        key_errors.iter().any(|error| error.indexes().split_last().is_some_and(|(_, parent)| parent == indexes))
    }

    #[cold]
    fn deserialize_member<T>(self, index: usize, deserialize: impl FnOnce(NodeDeserializer) -> Result<T>) -> Result<T> {
        let member = NodeDeserializer {
            node: &self.node.members()[index],
            path: &IndexPath::Member(self.path, index),
            is_tag_consumed: false,
            ..self
        };
        deserialize(member).map_err(|error| member.locate_error(error))
    }

    fn is_null(self) -> bool {
        matches!(self.node.content, NodeContent::Scalar(Json::Null))
    }

    /// Returns the value of a scalar or a reference, or `None` for a list or map. A reference is converted to
    /// `expected_type`.
    fn read_scalar(self, expected_type: Option<ScalarType>) -> Result<Option<Json>> {
        match &self.node.content {
            NodeContent::Scalar(scalar) => Ok(Some(scalar.clone())),
            _ if self.node.is_reference() => {
                self.node.resolve_scalar(expected_type).map(Some).map_err(DeserializeError::custom)
            }
            _ => Ok(None),
        }
    }

    #[cold]
    fn visit_node<'de, V: Visitor<'de>>(self, expected_type: Option<ScalarType>, visitor: V) -> Result<V::Value> {
        match (self.read_scalar(expected_type)?, &self.node.content) {
            (Some(scalar), _) => visit_scalar(&scalar, visitor),
            (None, NodeContent::List(_)) => self.visit_list(visitor),
            (None, _) => self.visit_object(None, visitor),
        }
    }

    #[cold]
    fn visit_list<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(self.access_items())
    }

    #[cold]
    fn visit_object<'de, V: Visitor<'de>>(self, known_keys: Option<&[&str]>, visitor: V) -> Result<V::Value> {
        visitor.visit_map(self.access_entries(known_keys))
    }

    #[cold]
    fn access_items(self) -> MemberAccess<'a> {
        MemberAccess::new(self, (0..self.node.members().len()).collect())
    }

    /// Returns an accessor for the entries of a map. Unknown and duplicate keys are added to `key_errors` and skipped.
    /// If `known_keys` is `None`, any key is valid.
    #[cold]
    fn access_entries(self, known_keys: Option<&[&str]>) -> MemberAccess<'a> {
        let mut seen_keys = HashSet::new();
        let mut valid_indexes = Vec::new();
        for (index, key) in self.node.members().iter().map(ConfigNode::key).enumerate() {
            let is_duplicate = !seen_keys.insert(key);
            if is_duplicate {
                self.report_key_error(index, format!("the key {key:?} is given twice"));
            } else if self.is_tag_consumed && key == "type" {
                continue;
            } else if let Some(known_keys) = known_keys
                && !known_keys.contains(&key)
            {
                self.report_key_error(index, format_unknown_name("key", key, known_keys));
            } else {
                valid_indexes.push(index);
            }
        }
        MemberAccess::new(self, valid_indexes)
    }

    fn report_key_error(self, member_index: usize, message: String) {
        let indexes = Some(IndexPath::Member(self.path, member_index).to_indexes());
        self.key_errors.borrow_mut().push(DeserializeError { indexes, ..DeserializeError::custom(message) });
    }

    /// Determines which of `variants` this node selects. Error messages refer to the enum as `enum_name`.
    #[cold]
    fn select_variant(self, enum_name: &str, variants: &[&str]) -> Result<SelectedVariant<'a>> {
        let build_structure_error = |message: &str| DeserializeError {
            is_follow_on: self.node.is_pruned,
            ..DeserializeError::custom(format!("{message}: {}", variants.join(", ")))
        };
        let validate_name = |name: &str| {
            if variants.contains(&name) {
                Ok(name.to_owned())
            } else {
                Err(DeserializeError::custom(format_unknown_name(enum_name, name, variants)))
            }
        };
        let read_name = |node: NodeDeserializer| validate_name(&<String as de::Deserialize>::deserialize(node)?);

        let is_map = matches!(self.node.content, NodeContent::Map(_)) && !self.node.is_reference();
        let (name, content) = if !is_map {
            (read_name(self)?, VariantContent::Absent)
        } else if enum_name.ends_with(" type") {
            let tag_index = self.node.find_member_index(&"type".into());
            let tag_index = tag_index.ok_or_else(|| build_structure_error("needs a \"type\""))?;
            (self.deserialize_member(tag_index, read_name)?, VariantContent::Inline)
        } else if self.node.members().len() == 1 {
            (self.deserialize_member(0, |member| validate_name(member.node.key()))?, VariantContent::Nested)
        } else {
            return Err(build_structure_error(&format!("a {enum_name} has exactly one key")));
        };
        Ok(SelectedVariant { deserializer: self, name, content })
    }
}

#[cold]
fn visit_scalar<'de, V: Visitor<'de>>(scalar: &Json, visitor: V) -> Result<V::Value> {
    match scalar {
        Json::String(text) => visitor.visit_str(text),
        Json::Bool(boolean) => visitor.visit_bool(*boolean),
        Json::Number(number) => match (number.as_u64(), number.as_i64()) {
            (Some(unsigned), _) => visitor.visit_u64(unsigned),
            (_, Some(signed)) => visitor.visit_i64(signed),
            _ => visitor.visit_f64(number.as_f64().unwrap_or_default()),
        },
        _ => visitor.visit_unit(),
    }
}

/// Defines integer methods that also accept a float whose fractional part is zero.
macro_rules! deserialize_integers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            match self.read_scalar(Some(ScalarType::Number))? {
                Some(Json::Number(number))
                    if number.is_f64() && let Some(float) = number.as_f64() && float.fract() == 0.0 =>
                {
                    visitor.visit_i64(float as i64)
                }
                Some(scalar) => visit_scalar(&scalar, visitor),
                None => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'de> de::Deserializer<'de> for NodeDeserializer<'_> {
    type Error = DeserializeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.visit_node(None, visitor)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.visit_node(Some(ScalarType::Boolean), visitor)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.visit_node(Some(ScalarType::Number), visitor)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_string(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, keys: &'static [&str], visitor: V) -> Result<V::Value> {
        let result = match self.node.content {
            NodeContent::Map(_) if !self.node.is_reference() => self.visit_object(Some(keys), visitor),
            _ if self.is_null() => self.visit_object(Some(keys), visitor),
            // Serde would assign the items of a list to the fields in order.
            NodeContent::List(_) => Err(DeserializeError::invalid_type(Unexpected::Seq, &visitor)),
            _ => self.deserialize_any(visitor),
        };
        result.map_err(|error| self.locate_error(error))
    }

    #[cold]
    fn deserialize_enum<V: Visitor<'de>>(self, name: &str, variants: &'static [&str], visitor: V) -> Result<V::Value> {
        visitor.visit_enum(self.select_variant(name, variants)?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match &self.node.source_text {
            Some(source_text) if !self.is_null() => visitor.visit_str(source_text),
            _ => self.visit_node(Some(ScalarType::String), visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.is_null() { self.visit_list(visitor) } else { self.deserialize_any(visitor) }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.is_null() { self.visit_object(None, visitor) } else { self.deserialize_any(visitor) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    deserialize_integers! {
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_i32 deserialize_i64
    }

    forward_to_deserialize_any! {
        i8 i16 f32 char bytes byte_buf unit unit_struct tuple tuple_struct identifier
    }
}

/// Iterates over the members of a list or map for a serde visitor.
struct MemberAccess<'a> {
    parent: NodeDeserializer<'a>,
    remaining_indexes: std::vec::IntoIter<usize>,
    /// The index of the map entry whose key was deserialized last.
    current_index: usize,
}

impl<'a> MemberAccess<'a> {
    fn new(parent: NodeDeserializer<'a>, indexes: Vec<usize>) -> Self {
        MemberAccess { parent, remaining_indexes: indexes.into_iter(), current_index: 0 }
    }
}

impl<'de> de::SeqAccess<'de> for MemberAccess<'_> {
    type Error = DeserializeError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(index) = self.remaining_indexes.next() else { return Ok(None) };
        self.parent.deserialize_member(index, |item| seed.deserialize(item)).map(Some)
    }
}

impl<'de> de::MapAccess<'de> for MemberAccess<'_> {
    type Error = DeserializeError;

    #[cold]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(index) = self.remaining_indexes.next() else { return Ok(None) };
        self.current_index = index;
        self.parent
            .deserialize_member(index, |member| seed.deserialize(member.node.key().into_deserializer()))
            .map(Some)
    }

    #[cold]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        self.parent.deserialize_member(self.current_index, |member| seed.deserialize(member))
    }
}

/// The enum variant that a node selects.
struct SelectedVariant<'a> {
    deserializer: NodeDeserializer<'a>,
    name: String,
    content: VariantContent,
}

/// The position of a variant's settings relative to its name.
enum VariantContent {
    /// The node is only the name: `"sparkplug"`.
    Absent,
    /// The settings are the value of the name: `{"sample": {"everyMs": 5}}`.
    Nested,
    /// The settings are siblings of the `type` key: `{"type": "file", "dir": "out"}`.
    Inline,
}

impl<'de> de::EnumAccess<'de> for SelectedVariant<'_> {
    type Error = DeserializeError;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        let variant = seed.deserialize(de::value::StrDeserializer::<DeserializeError>::new(&self.name))?;
        Ok((variant, self))
    }
}

impl<'de> de::VariantAccess<'de> for SelectedVariant<'_> {
    type Error = DeserializeError;

    fn unit_variant(self) -> Result<()> {
        match self.content {
            VariantContent::Absent => Ok(()),
            _ => Err(DeserializeError::invalid_type(Unexpected::Map, &"a string")),
        }
    }

    #[cold]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        match self.content {
            VariantContent::Nested => self.deserializer.deserialize_member(0, |content| seed.deserialize(content)),
            VariantContent::Inline => seed.deserialize(NodeDeserializer { is_tag_consumed: true, ..self.deserializer }),
            // An empty map gives every setting its default.
            VariantContent::Absent => seed.deserialize(de::value::MapDeserializer::new(std::iter::empty::<((), ())>())),
        }
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        Err(DeserializeError::invalid_type(Unexpected::TupleVariant, &visitor))
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &[&str], visitor: V) -> Result<V::Value> {
        Err(DeserializeError::invalid_type(Unexpected::StructVariant, &visitor))
    }
}
