//! Converts between CBOR and [`Value`]. EdgeX device services use CBOR for events with binary readings.

use bumpalo::collections::Vec as ArenaVec;
use minicbor::data::Type;
use minicbor::decode::{Decoder, Error};
use minicbor::encode::{self, Encoder, Write};

use crate::codec::DecodeError;
use crate::codec::budget::MAX_VALUES;
use crate::codec::convert::widen_f32;
use crate::message::{Arena, MAX_DEPTH, Number, Value};

/// Returns whether `bytes` start with a CBOR map header. No JSON document starts with such a byte.
pub fn starts_with_map(bytes: &[u8]) -> bool {
    matches!(bytes, [0xa0..=0xbf, ..])
}

pub fn parse<'a>(arena: &'a Arena, bytes: &'a [u8]) -> Result<Value<'a>, String> {
    // Every value takes at least one byte, so only a long payload needs counting. A map's keys are tokens too.
    if bytes.len() > MAX_VALUES && Decoder::new(bytes).tokens().take_while(Result::is_ok).nth(2 * MAX_VALUES).is_some()
    {
        return Err(DecodeError::TooManyValues.to_string());
    }
    read_value(&mut Decoder::new(bytes), arena, MAX_DEPTH).map_err(|error| format!("not valid CBOR: {error}"))
}

fn read_value<'a>(decoder: &mut Decoder<'a>, arena: &'a Arena, depth: usize) -> Result<Value<'a>, Error> {
    let child_depth = || depth.checked_sub(1).ok_or_else(|| Error::message("the value is nested too deeply"));
    Ok(match decoder.datatype()? {
        Type::Null | Type::Undefined => decoder.skip().map(|()| Value::Null)?,
        Type::Bool => Value::Bool(decoder.bool()?),
        Type::F16 | Type::F32 => widen_f32(decoder.f32()?),
        Type::F64 => Value::from_f64(decoder.f64()?),
        Type::String => Value::Str(decoder.str()?),
        Type::Bytes => Value::Bytes(decoder.bytes()?),
        Type::StringIndef => Value::Str(arena.alloc_str(&decoder.str_iter()?.collect::<Result<String, _>>()?)),
        Type::BytesIndef => {
            Value::Bytes(arena.alloc_slice_copy(&decoder.bytes_iter()?.collect::<Result<Vec<_>, _>>()?.concat()))
        }
        Type::Tag => decoder.tag().and_then(|_| read_value(decoder, arena, child_depth()?))?,
        Type::Array | Type::ArrayIndef => {
            let length = decoder.array()?;
            let mut items = ArenaVec::new_in(arena);
            while has_next_item(decoder, length, items.len())? {
                items.push(read_value(decoder, arena, child_depth()?)?);
            }
            Value::List(items.into_bump_slice())
        }
        Type::Map | Type::MapIndef => {
            let length = decoder.map()?;
            let mut fields = ArenaVec::with_capacity_in(8, arena);
            while has_next_item(decoder, length, fields.len())? {
                let key = match decoder.datatype()? {
                    Type::String => decoder.str()?,
                    _ => read_value(decoder, arena, 0)?.to_text(arena),
                };
                fields.push((key, read_value(decoder, arena, child_depth()?)?));
            }
            Value::Map(fields.into_bump_slice())
        }
        _ => Number::Int(decoder.int()?.into()).to_value(),
    })
}

/// Returns whether a container has another item. If `length` is indefinite, this consumes the final break marker.
fn has_next_item(decoder: &mut Decoder, length: Option<u64>, item_count: usize) -> Result<bool, Error> {
    match length {
        Some(length) => Ok((item_count as u64) < length),
        None if decoder.datatype()? == Type::Break => decoder.skip().map(|()| false),
        None => Ok(true),
    }
}

pub fn encode(value: Value) -> Vec<u8> {
    let mut encoder = Encoder::new(Vec::new());
    write_value(value, &mut encoder).expect("writing to a Vec cannot fail");
    encoder.into_writer()
}

fn write_value<W: Write>(value: Value, encoder: &mut Encoder<W>) -> Result<(), encode::Error<W::Error>> {
    match value {
        Value::Null => encoder.null()?.ok(),
        Value::Bool(flag) => encoder.bool(flag)?.ok(),
        Value::Int(number) => encoder.i64(number)?.ok(),
        Value::Uint(number) => encoder.u64(number)?.ok(),
        Value::Float(number) => encoder.f64(number)?.ok(),
        Value::Str(text) => encoder.str(text)?.ok(),
        Value::Bytes(bytes) => encoder.bytes(bytes)?.ok(),
        Value::List(items) => {
            encoder.array(items.len() as u64)?;
            items.iter().try_for_each(|item| write_value(*item, encoder))
        }
        Value::Map(fields) => {
            encoder.map(fields.len() as u64)?;
            fields.iter().try_for_each(|(key, value)| write_value(*value, encoder.str(key)?))
        }
    }
}
