//! [`Column`], which writers read, and [`ColumnType`], which users configure.

use std::ops::Range;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::message::{Arena, Number, NumberError, Value};

/// One column of a row layout.
#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub cell_type: CellType,
}

/// The type of a column's non-null values.
#[derive(Clone, Copy, PartialEq)]
pub enum CellType {
    Text,
    Long,
    Double,
    Bool,
    Bytes,
    /// `Text`, `Long`, `Double` or `Bool`. Only Avro and Postgres use it.
    Union,
    /// Any value, as the only cell of its row. Only JSON Lines uses it.
    Line,
}

/// A column's type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "column type", rename_all = "camelCase")]
pub enum ColumnType {
    /// Any value, converted to text.
    #[default]
    String,
    /// A number or numeric string, truncated to a 64-bit integer. A Boolean is 0 or 1.
    Long,
    /// A number or numeric string. A Boolean is 0 or 1.
    Double,
    /// True, false, 1 or 0, or one of these as a string.
    Bool,
    /// Any value, serialized as JSON.
    Json,
    /// An unconverted number, string or Boolean, for a data model's field that has no type.
    #[serde(skip)]
    Any,
}

impl ColumnType {
    pub(super) fn to_cell_type(self) -> CellType {
        match self {
            ColumnType::String | ColumnType::Json => CellType::Text,
            ColumnType::Long => CellType::Long,
            ColumnType::Double => CellType::Double,
            ColumnType::Bool => CellType::Bool,
            ColumnType::Any => CellType::Union,
        }
    }

    /// Converts `value` to this type. Returns null if the value is missing, and `None` if it cannot be converted.
    #[inline]
    pub(super) fn cast_value<'a>(self, value: Option<Value<'a>>, arena: &'a Arena) -> Option<Value<'a>> {
        let value = value.unwrap_or_default();
        match (self, value) {
            (_, Value::Null) => Some(Value::Null),
            (ColumnType::String, _) => Some(Value::Str(value.to_text(arena))),
            (ColumnType::Json, _) => Some(Value::Str(value.to_json(arena))),
            (ColumnType::Long, Value::Int(_))
            | (ColumnType::Double, Value::Float(_))
            | (ColumnType::Bool, Value::Bool(_))
            | (ColumnType::Any, _) => Some(value),
            (ColumnType::Long | ColumnType::Double | ColumnType::Bool, _) => self.coerce_value(value),
        }
    }

    /// Converts a `value` of another type to `Long`, `Double` or `Bool`.
    fn coerce_value(self, value: Value) -> Option<Value<'static>> {
        const LONG_RANGE: Range<f64> = i64::MIN as f64..i64::MAX as f64;
        match (self, value.coerce_number()) {
            (_, Err(NumberError::Missing)) => Some(Value::Null),
            (_, Err(_)) => None,
            (ColumnType::Bool, _) => value.coerce_bool().map(Value::Bool),
            (ColumnType::Long, Ok(Number::Int(number))) => i64::try_from(number).ok().map(Value::Int),
            (ColumnType::Long, Ok(Number::Float(number))) => {
                LONG_RANGE.contains(&number).then_some(Value::Int(number as i64))
            }
            (_, Ok(number)) => Some(Value::Float(number.to_f64())),
        }
    }

    /// Returns the values that a `Long`, `Double` or `Bool` column accepts, for an error message.
    pub(super) fn describe_values(self) -> &'static str {
        match self {
            ColumnType::Long => "a number in the range of a 64-bit integer",
            ColumnType::Bool => "true, false, 1 or 0",
            _ => "a number",
        }
    }
}
