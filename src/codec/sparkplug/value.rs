//! Converts a [`RawValue`] to a [`Value`] according to its Sparkplug data type, including arrays, data sets and
//! property sets.

use bumpalo::collections::{CollectIn, Vec as ArenaVec};

use super::{SparkplugError, UNKNOWN_TYPE, decode_name, for_each_field};
use crate::codec::convert::widen_f32;
use crate::codec::protobuf::wire::{WireReader, WireValue};
use crate::message::{Arena, Value, decode_utf8};

// The values of the `DataType` enum.
const UNSPECIFIED: u32 = 0;
const INT8: u32 = 1;
const INT16: u32 = 2;
const INT32: u32 = 3;
const INT64: u32 = 4;
const UINT8: u32 = 5;
const UINT16: u32 = 6;
const UINT32: u32 = 7;
const UINT64: u32 = 8;
const FLOAT: u32 = 9;
const DOUBLE: u32 = 10;
pub const BOOLEAN: u32 = 11;
const DATE_TIME: u32 = 13;
/// The array types from `INT8_ARRAY` to `DOUBLE_ARRAY` have the same order as their element types.
const INT8_ARRAY: u32 = 22;
const DOUBLE_ARRAY: u32 = 31;
const BOOLEAN_ARRAY: u32 = 32;
const STRING_ARRAY: u32 = 33;
const DATE_TIME_ARRAY: u32 = 34;

/// The maximum number of elements in an array, and of cells in a data set. A decoded one is up to 200 times larger.
const MAX_ELEMENTS: usize = 1_000_000;
/// The maximum total length of a data set's column names, counted once per cell, because every row repeats them.
const MAX_DATA_SET_KEY_BYTES: usize = 16 << 20;
/// The arena size at which no further container is decoded. It bounds the sum over all metrics of one payload.
const MAX_ARENA_BYTES: usize = 128 << 20;

/// An encoded value, before its data type is applied.
#[derive(Clone, Copy, Default)]
pub enum RawValue<'a> {
    #[default]
    Null,
    Integer(u64),
    Float(f32),
    Double(f64),
    Bool(bool),
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    DataSet(&'a [u8]),
    Template(&'a [u8]),
}

impl<'a> RawValue<'a> {
    /// Converts one of the six consecutive scalar fields (int, long, float, double, Boolean, string) that metrics,
    /// properties, parameters and data set cells share. `offset` is the field's position among them.
    #[inline]
    pub fn from_scalar_field(offset: u32, wire: WireValue<'a>) -> Result<Self, SparkplugError> {
        Ok(match (offset, wire) {
            (0 | 1, WireValue::Varint(number)) => RawValue::Integer(number),
            (2, WireValue::Fixed32(bits)) => RawValue::Float(f32::from_bits(bits)),
            (3, WireValue::Fixed64(bits)) => RawValue::Double(f64::from_bits(bits)),
            (4, WireValue::Varint(flag)) => RawValue::Bool(flag != 0),
            (5, WireValue::Bytes(text)) => RawValue::Text(text),
            _ => return Err("a value's field has the wrong wire type"),
        })
    }

    #[inline]
    pub fn decode_as(self, arena: &'a Arena, datatype: u32) -> Result<Value<'a>, SparkplugError> {
        Ok(match self {
            RawValue::Null => Value::Null,
            RawValue::Integer(bits) => decode_integer(bits, datatype)?,
            RawValue::Float(number) => widen_f32(number),
            RawValue::Double(number) => Value::from_f64(number),
            RawValue::Bool(flag) => Value::Bool(flag),
            RawValue::Text(bytes) => decode_text(bytes)?,
            RawValue::Bytes(bytes) => decode_array(arena, bytes, datatype)?,
            RawValue::DataSet(data_set) => decode_data_set(arena, data_set)?,
            RawValue::Template(_) => return Err("a template has members, not a value"),
        })
    }
}

/// Truncates `bits` to the width of `datatype`. Nodes send a signed number in two's complement of that width or more.
fn decode_integer(bits: u64, datatype: u32) -> Result<Value<'static>, SparkplugError> {
    Ok(Value::Int(match datatype {
        INT8 => (bits as i8).into(),
        INT16 => (bits as i16).into(),
        INT32 => (bits as i32).into(),
        INT64 | DATE_TIME => bits as i64,
        UINT8 => (bits as u8).into(),
        UINT16 => (bits as u16).into(),
        UINT32 => (bits as u32).into(),
        UINT64 => return Ok(Value::from_u64(bits)),
        UNSPECIFIED => return Err(UNKNOWN_TYPE),
        _ => return Err("the value is an integer, but the data type is not"),
    }))
}

fn decode_text(bytes: &[u8]) -> Result<Value<'_>, SparkplugError> {
    decode_utf8(bytes).map(Value::Str).ok_or("the string value is not UTF-8")
}

/// Decodes a packed little-endian array. Returns `bytes` unchanged if `datatype` is not an array type.
fn decode_array<'a>(arena: &'a Arena, bytes: &'a [u8], datatype: u32) -> Result<Value<'a>, SparkplugError> {
    const LENGTH_MISMATCH: SparkplugError = "the value's length does not match its array type";
    let element_type = match datatype {
        INT8_ARRAY..=DOUBLE_ARRAY => datatype - INT8_ARRAY + INT8,
        DATE_TIME_ARRAY => INT64,
        BOOLEAN_ARRAY => {
            let (count, bits) = bytes.split_first_chunk().ok_or(LENGTH_MISMATCH)?;
            let count = u32::from_le_bytes(*count);
            check_array_length(arena, count as usize)?;
            let bits = bits.get(..count.div_ceil(8) as usize).ok_or(LENGTH_MISMATCH)?;
            let get_bit = |index: usize| Value::Bool(bits[index / 8] & (0x80 >> (index % 8)) != 0);
            return Ok(Value::from_items(arena, (0..count as usize).map(get_bit)));
        }
        STRING_ARRAY => {
            let strings = bytes.split_inclusive(|byte| *byte == 0);
            check_array_length(arena, strings.clone().count())?;
            return collect_list(arena, strings.map(|string| decode_text(string.trim_suffix(&[0]))));
        }
        UNSPECIFIED => return Err(UNKNOWN_TYPE),
        _ => return Ok(Value::Bytes(bytes)),
    };
    let width = match element_type {
        INT8 | UINT8 => 1,
        INT16 | UINT16 => 2,
        INT32 | UINT32 | FLOAT => 4,
        _ => 8,
    };
    check_array_length(arena, bytes.len() / width)?;
    let decode_element =
        |bytes: &[u8]| match (element_type, bytes.iter().rfold(0, |bits, byte| bits << 8 | u64::from(*byte))) {
            _ if bytes.len() < width => Err(LENGTH_MISMATCH),
            (FLOAT, bits) => Ok(widen_f32(f32::from_bits(bits as u32))),
            (DOUBLE, bits) => Ok(Value::from_f64(f64::from_bits(bits))),
            (_, bits) => decode_integer(bits, element_type),
        };
    collect_list(arena, bytes.chunks(width).map(decode_element))
}

fn check_array_length(arena: &Arena, length: usize) -> Result<(), SparkplugError> {
    if length > MAX_ELEMENTS {
        return Err("an array cannot have over 1,000,000 elements");
    }
    check_arena_size(arena)
}

fn check_arena_size(arena: &Arena) -> Result<(), SparkplugError> {
    if arena.allocated_bytes() > MAX_ARENA_BYTES {
        return Err("the payload's values need more than 128 MiB of memory; send them in several payloads");
    }
    Ok(())
}

/// Checks the size of a data set with `row_count` full rows, before any row is decoded.
fn check_data_set_size(columns: &[&str], row_count: usize) -> Result<(), SparkplugError> {
    if row_count.saturating_mul(columns.len()) > MAX_ELEMENTS {
        return Err("a data set cannot have over 1,000,000 cells");
    }
    let key_bytes_per_row: usize = columns.iter().map(|name| name.len()).sum();
    if row_count.saturating_mul(key_bytes_per_row) > MAX_DATA_SET_KEY_BYTES {
        return Err("a data set's column names, repeated in every row, cannot exceed 16 MiB");
    }
    Ok(())
}

/// Decodes a data set as a list with one object per row.
fn decode_data_set<'a>(arena: &'a Arena, data_set: &'a [u8]) -> Result<Value<'a>, SparkplugError> {
    let mut columns = Vec::new();
    let mut types = Vec::new();
    let mut rows = Vec::new();
    for_each_field(data_set, |field, wire| {
        if columns.len().max(rows.len()) > MAX_ELEMENTS {
            return Err("a data set cannot have over 1,000,000 rows or columns");
        }
        match (field, wire) {
            (2, WireValue::Bytes(column)) => columns.push(decode_name(column)?),
            (3, WireValue::Varint(datatype)) => types.push(datatype as u32),
            (3, WireValue::Bytes(packed)) => {
                let mut packed = WireReader(packed);
                types.extend(std::iter::from_fn(|| packed.read_varint().ok()).map(|datatype| datatype as u32));
            }
            (4, WireValue::Bytes(row)) => rows.push(row),
            _ => {}
        }
        Ok(())
    })?;
    check_data_set_size(&columns, rows.len())?;
    let decode_row = |row| {
        check_arena_size(arena)?;
        let mut cells = ArenaVec::new_in(arena);
        let mut remaining_columns = columns.iter().zip(&types);
        for_each_nested(row, 1, |cell| {
            let (column, datatype) =
                remaining_columns.next().ok_or("a row has more cells than its data set has columns")?;
            let mut raw_value = RawValue::Null;
            for_each_field(cell, |field, wire| {
                raw_value = RawValue::from_scalar_field(field - 1, wire)?;
                Ok(())
            })?;
            cells.push((*column, raw_value.decode_as(arena, *datatype)?));
            Ok(())
        })?;
        Ok(Value::Map(cells.into_bump_slice()))
    };
    collect_list(arena, rows.into_iter().map(decode_row))
}

/// Decodes a `PropertySet`, whose keys and values are parallel lists, as an object of at most `depth` levels.
pub fn decode_property_set<'a>(arena: &'a Arena, set: &'a [u8], depth: usize) -> Result<Value<'a>, SparkplugError> {
    let depth = depth.checked_sub(1).ok_or("the properties are nested too deeply")?;
    let mut fields = ArenaVec::new_in(arena);
    for_each_nested(set, 1, |key| {
        check_arena_size(arena)?;
        fields.push((decode_name(key)?, Value::Null));
        Ok(())
    })?;
    let mut remaining_fields = fields.iter_mut();
    for_each_nested(set, 2, |value| {
        remaining_fields.next().ok_or("a property has no name")?.1 = decode_property(arena, value, depth)?;
        Ok(())
    })?;
    Ok(Value::Map(fields.into_bump_slice()))
}

fn decode_property<'a>(arena: &'a Arena, bytes: &'a [u8], depth: usize) -> Result<Value<'a>, SparkplugError> {
    let mut datatype = INT32;
    let mut raw_value = RawValue::Null;
    // A null or a nested property set takes precedence over a scalar.
    let mut nested = None;
    for_each_field(bytes, |field, wire| {
        match (field, wire) {
            (1, WireValue::Varint(declared)) => datatype = declared as u32,
            (2, WireValue::Varint(1)) => nested = Some(Value::Null),
            (3..=8, _) => raw_value = RawValue::from_scalar_field(field - 3, wire)?,
            (9, WireValue::Bytes(set)) => nested = Some(decode_property_set(arena, set, depth)?),
            (10, WireValue::Bytes(list)) => {
                let mut sets = ArenaVec::new_in(arena);
                for_each_nested(list, 1, |set| {
                    check_arena_size(arena)?;
                    sets.push(decode_property_set(arena, set, depth)?);
                    Ok(())
                })?;
                nested = Some(Value::List(sets.into_bump_slice()));
            }
            _ => {}
        }
        Ok(())
    })?;
    nested.map_or_else(|| raw_value.decode_as(arena, datatype), Ok)
}

/// Calls `visit` with the content of each length-delimited field in `bytes` that has `field_number`.
fn for_each_nested<'a>(
    bytes: &'a [u8],
    field_number: u32,
    mut visit: impl FnMut(&'a [u8]) -> Result<(), SparkplugError>,
) -> Result<(), SparkplugError> {
    for_each_field(bytes, |field, wire| match wire {
        WireValue::Bytes(nested) if field == field_number => visit(nested),
        _ => Ok(()),
    })
}

fn collect_list<'a>(
    arena: &'a Arena,
    items: impl Iterator<Item = Result<Value<'a>, SparkplugError>>,
) -> Result<Value<'a>, SparkplugError> {
    items.collect_in::<Result<ArenaVec<_>, _>>(arena).map(|items| Value::List(items.into_bump_slice()))
}
