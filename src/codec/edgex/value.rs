//! [`ValueType`] is a reading's `valueType`. It parses and formats the strings in which EdgeX sends most values.

use std::ops::RangeInclusive;

use bumpalo::collections::{CollectIn, Vec as ArenaVec};

use crate::codec::json;
use crate::message::{Arena, Field, Number, Value, decode_base64};

/// The type of a scalar value, or of each element of an array.
#[derive(Clone, PartialEq)]
enum ElementType {
    Bool,
    String,
    Integer(RangeInclusive<i128>),
    Float32,
    Float64,
    Binary,
    Object,
}

pub struct ValueType {
    element: ElementType,
    is_array: bool,
}

const fn define_signed(bits: u32) -> ElementType {
    ElementType::Integer(-(1 << (bits - 1))..=(1 << (bits - 1)) - 1)
}

const fn define_unsigned(bits: u32) -> ElementType {
    ElementType::Integer(0..=(1 << bits) - 1)
}

static ELEMENT_TYPES: [(&str, ElementType); 14] = [
    ("Float64", ElementType::Float64),
    ("Float32", ElementType::Float32),
    ("Int64", define_signed(64)),
    ("Int32", define_signed(32)),
    ("Int16", define_signed(16)),
    ("Int8", define_signed(8)),
    ("Uint64", define_unsigned(64)),
    ("Uint32", define_unsigned(32)),
    ("Uint16", define_unsigned(16)),
    ("Uint8", define_unsigned(8)),
    ("Bool", ElementType::Bool),
    ("String", ElementType::String),
    ("Binary", ElementType::Binary),
    ("Object", ElementType::Object),
];

impl ValueType {
    /// Parses a type name, ignoring case. An unknown name is treated as `String`.
    pub fn from_name(name: &str) -> Self {
        let is_array = name.len() > 5 && name.as_bytes()[name.len() - 5..].eq_ignore_ascii_case(b"Array");
        let element = &name.as_bytes()[..name.len() - if is_array { 5 } else { 0 }];
        match ELEMENT_TYPES.iter().find(|(known, _)| known.as_bytes().eq_ignore_ascii_case(element)) {
            Some((_, element)) => ValueType { element: element.clone(), is_array },
            None => ValueType { element: ElementType::String, is_array: false },
        }
    }

    /// Returns the name of a type that can represent `value`. `ObjectArray` is used only if `has_object_arrays` is set.
    pub fn infer_name(value: Value, has_object_arrays: bool) -> &'static str {
        let all_items = |predicate: fn(&Value) -> bool| value.items().iter().all(predicate);
        match value {
            Value::Bool(_) => "Bool",
            Value::Str(_) => "String",
            Value::Int(_) => "Int64",
            Value::Uint(_) => "Uint64",
            Value::Float(_) => "Float64",
            Value::Bytes(_) => "Binary",
            Value::Map(_) | Value::Null => "Object",
            _ if all_items(|item| matches!(item, Value::Str(_))) => "StringArray",
            _ if all_items(|item| matches!(item, Value::Bool(_))) => "BoolArray",
            _ if all_items(|item| matches!(item, Value::Int(_))) => "Int64Array",
            _ if all_items(|item| matches!(item, Value::Int(0..) | Value::Uint(_))) => "Uint64Array",
            _ if all_items(|item| item.as_number().is_some()) => "Float64Array",
            _ if all_items(|item| matches!(item, Value::Map(_))) && has_object_arrays => "ObjectArray",
            _ => "Object",
        }
    }

    pub fn is_binary(&self) -> bool {
        self.element == ElementType::Binary
    }

    /// Returns the key under which a reading of this type stores its value.
    pub fn value_key(&self) -> &'static str {
        match self.element {
            ElementType::Binary => "binaryValue",
            ElementType::Object => "objectValue",
            _ => "value",
        }
    }

    /// Converts `value`, which may be a string, to this type. Returns `None` if it is not valid for the type.
    pub fn convert_value<'a>(&self, value: Value<'a>, arena: &'a Arena) -> Option<Value<'a>> {
        self.map_elements(value, arena, |item| self.element.convert_value(item, arena))
    }

    /// Returns the key and the formatted `value` for a reading of this type. An integer type truncates a fraction.
    pub fn format_field<'a>(&self, value: Value<'a>, has_short_floats: bool, arena: &'a Arena) -> Option<Field<'a>> {
        let converted = self.map_elements(value, arena, |item| match (&self.element, item) {
            (ElementType::Integer(_), Value::Float(number)) => {
                self.element.convert_value(Value::Float(number.trunc()), arena)
            }
            _ => self.element.convert_value(item, arena),
        })?;
        let format_element = |item: &Value| self.element.format_value(*item, has_short_floats, arena);
        let text = match (&self.element, converted) {
            (ElementType::Binary | ElementType::Object, _) => return Some((self.value_key(), converted)),
            (_, Value::List(items)) => {
                format!("[{}]", items.iter().map(format_element).collect::<Option<Vec<_>>>()?.join(", "))
            }
            _ => format_element(&converted)?,
        };
        Some((self.value_key(), Value::Str(arena.alloc_str(&text))))
    }

    /// Applies `convert` to each element of `value` if this is an array type, and otherwise to `value` itself.
    fn map_elements<'a>(
        &self,
        value: Value<'a>,
        arena: &'a Arena,
        convert: impl Fn(Value<'a>) -> Option<Value<'a>>,
    ) -> Option<Value<'a>> {
        if !self.is_array {
            return convert(value);
        }
        let items = match value {
            Value::List(_) => value,
            Value::Str(text) => parse_array_text(text, self.element == ElementType::String, arena)?,
            _ => return None,
        };
        let items = items.items().iter().copied().map(convert).collect_in::<Option<ArenaVec<_>>>(arena)?;
        Some(Value::List(items.into_bump_slice()))
    }
}

/// Parses the string form of an array, which is either JSON or a bracketed list of unquoted elements.
fn parse_array_text<'a>(text: &'a str, has_string_elements: bool, arena: &'a Arena) -> Option<Value<'a>> {
    let elements_text = text.trim().strip_circumfix('[', ']')?.trim();
    let may_be_json = !has_string_elements || elements_text.is_empty() || elements_text.starts_with('"');
    let parsed = may_be_json.then(|| json::parse(arena, text, 2).ok()).flatten();
    Some(
        parsed
            .unwrap_or_else(|| Value::from_items(arena, elements_text.split(',').map(|item| Value::Str(item.trim())))),
    )
}

impl ElementType {
    fn convert_value<'a>(&self, value: Value<'a>, arena: &'a Arena) -> Option<Value<'a>> {
        match (self, value) {
            (ElementType::Bool, Value::Bool(_)) | (ElementType::Binary, Value::Bytes(_)) | (ElementType::Object, _) => {
                Some(value)
            }
            (ElementType::Bool, Value::Str("true" | "True" | "TRUE" | "1") | Value::Int(1)) => Some(Value::Bool(true)),
            (ElementType::Bool, Value::Str("false" | "False" | "FALSE" | "0") | Value::Int(0)) => {
                Some(Value::Bool(false))
            }
            (ElementType::String, _) => Some(Value::Str(value.to_text(arena))),
            (ElementType::Binary, Value::Str(text)) => decode_base64(text, arena).ok().map(Value::Bytes),
            (ElementType::Float32 | ElementType::Float64, Value::Str(text)) => {
                text.trim().parse().ok().map(Value::from_f64)
            }
            (ElementType::Float32 | ElementType::Float64, _) => Some(Value::from_f64(value.as_number()?.to_f64())),
            (ElementType::Integer(range), _) => {
                let integer = match value.to_number()? {
                    Number::Int(number) => number,
                    Number::Float(number) => (number.fract() == 0.0).then_some(number as i128)?,
                };
                range.contains(&integer).then(|| Number::Int(integer).to_value())
            }
            _ => None,
        }
    }

    /// Formats one element. A float is formatted like Go's `%e`, with at least two exponent digits. It has six decimal
    /// places, or the fewest that round-trip if `has_short_floats` is set.
    fn format_value(&self, value: Value, has_short_floats: bool, arena: &Arena) -> Option<String> {
        let text = match (self, value) {
            (_, Value::Null) => return None,
            (ElementType::Float32, Value::Float(number)) if has_short_floats => format!("{:e}", number as f32),
            (ElementType::Float32, Value::Float(number)) => format!("{:.6e}", number as f32),
            (_, Value::Float(number)) if has_short_floats => format!("{number:e}"),
            (_, Value::Float(number)) => format!("{number:.6e}"),
            _ => return Some(value.to_text(arena).into()),
        };
        let (digits, exponent) = text.split_once('e')?;
        Some(format!("{digits}e{:+03}", exponent.parse::<i32>().ok()?))
    }
}
