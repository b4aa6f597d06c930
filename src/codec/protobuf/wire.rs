//! The protobuf wire format: [`WireReader`] reads fields from borrowed bytes, and the `write_*` functions append them.
//! A field's key is its number shifted left by 3 bits, plus its wire type.

use crate::codec::varint::{VarintError, read_varint, write_varint};

/// A decoding error. It needs no allocation, because every received payload is first tried as an envelope.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WireError {
    Truncated,
    MalformedField,
    InvalidUtf8,
    TooDeep,
    TooManyValues,
}

/// The content of one field, by wire type.
#[derive(Clone, Copy)]
pub enum WireValue<'a> {
    Varint(u64),
    Fixed64(u64),
    Bytes(&'a [u8]),
    Fixed32(u32),
}

/// A cursor over the fields of one protobuf message. It contains the unread bytes.
pub struct WireReader<'a>(pub &'a [u8]);

impl<'a> WireReader<'a> {
    /// Returns the number and the content of the next field, or `None` at the end of the message.
    #[inline(always)]
    pub fn read_field(&mut self) -> Result<Option<(u32, WireValue<'a>)>, WireError> {
        match *self.0 {
            [] => Ok(None),
            // The fast path: most fields are length-delimited, with a one-byte key and a one-byte length.
            [key @ 8..0x80, length @ ..0x80, ref rest @ ..] if key & 7 == 2 => {
                let (bytes, rest) = rest.split_at_checked(length.into()).ok_or(WireError::Truncated)?;
                self.0 = rest;
                Ok(Some((u32::from(key >> 3), WireValue::Bytes(bytes))))
            }
            _ => self.read_general_field().map(Some),
        }
    }

    #[inline(always)]
    fn read_general_field(&mut self) -> Result<(u32, WireValue<'a>), WireError> {
        let key = u32::try_from(self.read_varint()?).ok().filter(|key| *key >= 8).ok_or(WireError::MalformedField)?;
        let wire = match key & 7 {
            2 => {
                let length = usize::try_from(self.read_varint()?).map_err(|_| WireError::Truncated)?;
                WireValue::Bytes(self.0.split_off(..length).ok_or(WireError::Truncated)?)
            }
            0 => WireValue::Varint(self.read_varint()?),
            1 => WireValue::Fixed64(u64::from_le_bytes(self.read_fixed()?)),
            5 => WireValue::Fixed32(u32::from_le_bytes(self.read_fixed()?)),
            _ => return Err(WireError::MalformedField),
        };
        Ok((key >> 3, wire))
    }

    #[inline(always)]
    pub fn read_varint(&mut self) -> Result<u64, WireError> {
        read_varint::<10>(&mut self.0).map_err(|error| match error {
            VarintError::Truncated => WireError::Truncated,
            VarintError::TooLong => WireError::MalformedField,
        })
    }

    fn read_fixed<const N: usize>(&mut self) -> Result<[u8; N], WireError> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(WireError::Truncated)?;
        self.0 = rest;
        Ok(*bytes)
    }
}

#[inline]
pub fn write_uint(out: &mut Vec<u8>, field: u32, number: u64) {
    write_varint(out, u64::from(field) << 3);
    write_varint(out, number);
}

#[inline]
pub fn write_double(out: &mut Vec<u8>, field: u32, number: f64) {
    write_varint(out, u64::from(field) << 3 | 1);
    out.extend_from_slice(&number.to_le_bytes());
}

#[inline]
pub fn write_bytes(out: &mut Vec<u8>, field: u32, bytes: &[u8]) {
    write_varint(out, u64::from(field) << 3 | 2);
    write_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Writes the bytes that `write_content` appends as one length-delimited field. One byte is reserved for the length,
/// which is usually enough; otherwise the content is shifted.
#[inline]
pub fn write_nested<T>(out: &mut Vec<u8>, field: u32, write_content: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    write_varint(out, u64::from(field) << 3 | 2);
    out.push(0);
    let start = out.len();
    let result = write_content(out);
    let end = out.len();
    let length = end - start;
    out[start - 1] = length as u8;
    if length >= 0x80 {
        out[start - 1] |= 0x80;
        write_varint(out, length as u64 >> 7);
        let extra_length_bytes = out.len() - end;
        out[start..].rotate_right(extra_length_bytes);
    }
    result
}
