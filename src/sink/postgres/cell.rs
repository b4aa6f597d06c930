//! Encodes values in the binary format of PostgreSQL's `COPY`, for the rows of a destination table.

use tokio_postgres::types::Type;

use crate::message::{Arena, Number, Value, time};

pub const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const TRAILER: &[u8] = &(-1_i16).to_be_bytes();

/// PostgreSQL's epoch, 2000-01-01 UTC, in Unix milliseconds.
const EPOCH_MS: i64 = 946_684_800_000;

/// The column types that can be written.
pub const SUPPORTED_TYPES: [Type; 13] = [
    Type::BOOL,
    Type::INT2,
    Type::INT4,
    Type::INT8,
    Type::FLOAT4,
    Type::FLOAT8,
    Type::TEXT,
    Type::VARCHAR,
    Type::BPCHAR,
    Type::JSON,
    Type::JSONB,
    Type::TIMESTAMP,
    Type::TIMESTAMPTZ,
];

/// Returns the type of a new column for `value`, or `None` if `value` is null.
pub fn infer_type(value: Value) -> Option<Type> {
    match value {
        Value::Null => None,
        Value::Bool(_) => Some(Type::BOOL),
        Value::Int(_) | Value::Uint(_) | Value::Float(_) => Some(Type::FLOAT8),
        _ => Some(Type::TEXT),
    }
}

/// Returns whether an existing column of `server_type` can store values of `declared_type`.
pub fn is_compatible(declared_type: &Type, server_type: &Type) -> bool {
    let is_number = matches!(*declared_type, Type::INT8 | Type::FLOAT8);
    match *server_type {
        Type::BOOL => *declared_type == Type::BOOL,
        Type::INT2 | Type::INT4 | Type::INT8 | Type::FLOAT4 | Type::FLOAT8 => is_number,
        Type::TIMESTAMP | Type::TIMESTAMPTZ => is_number || *declared_type == Type::TEXT,
        _ => true,
    }
}

/// Appends `value` as a field of `column_type`. Returns `None` if that type cannot represent the value.
pub fn write_value(value: Value, column_type: &Type, arena: &Arena, out: &mut Vec<u8>) -> Option<()> {
    let to_float = || value.coerce_number().ok().map(Number::to_f64);
    let to_integer = || match value.coerce_number().ok()? {
        Number::Int(number) => i64::try_from(number).ok(),
        Number::Float(number) => (number.fract() == 0.0 && number.abs() < 9e18).then_some(number as i64),
    };
    match (column_type, value) {
        (_, Value::Null) => out.extend((-1_i32).to_be_bytes()),
        (&Type::BOOL, _) => write_field(&[&[value.coerce_bool()?.into()]], out)?,
        (&Type::INT2, _) => write_field(&[&i16::try_from(to_integer()?).ok()?.to_be_bytes()], out)?,
        (&Type::INT4, _) => write_field(&[&i32::try_from(to_integer()?).ok()?.to_be_bytes()], out)?,
        (&Type::INT8, _) => write_field(&[&to_integer()?.to_be_bytes()], out)?,
        (&Type::FLOAT4, _) => write_field(&[&Some(to_float()? as f32).filter(|n| n.is_finite())?.to_be_bytes()], out)?,
        (&Type::FLOAT8, _) => write_field(&[&to_float()?.to_be_bytes()], out)?,
        (&Type::TIMESTAMP | &Type::TIMESTAMPTZ, _) => write_timestamp(time::to_epoch_ms(value, false)?, out)?,
        (&Type::JSONB, _) => write_field(&[&[1], value.to_text(arena).as_bytes()], out)?,
        _ => write_field(&[value.to_text(arena).as_bytes()], out)?,
    }
    Some(())
}

/// Appends `epoch_ms` as microseconds since PostgreSQL's epoch. Returns `None` on overflow.
pub fn write_timestamp(epoch_ms: i64, out: &mut Vec<u8>) -> Option<()> {
    write_field(&[&epoch_ms.checked_sub(EPOCH_MS)?.checked_mul(1000)?.to_be_bytes()], out)
}

/// Appends the concatenation of `parts` with a length prefix. Returns `None` if the length exceeds `i32::MAX`.
#[inline]
fn write_field(parts: &[&[u8]], out: &mut Vec<u8>) -> Option<()> {
    out.extend(i32::try_from(parts.iter().map(|part| part.len()).sum::<usize>()).ok()?.to_be_bytes());
    for part in parts {
        out.extend_from_slice(part);
    }
    Some(())
}
