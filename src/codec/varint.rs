//! Unsigned LEB128 integers: seven bits a byte, least significant group first, with the high bit set on every byte
//! but the last. Protobuf, Avro and MQTT (as its Variable Byte Integer) all use this encoding.

use bytes::BufMut;

/// The reason that [`read_varint`] failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VarintError {
    /// The input ends before the varint's last byte.
    Truncated,
    /// The varint has more than `MAX_BYTES` bytes.
    TooLong,
}

/// Reads a varint of at most `MAX_BYTES` bytes from the start of `input`, and advances `input` past it.
///
/// `MAX_BYTES` is 10 for protobuf and 4 for MQTT. Bits beyond the 64th are discarded.
#[inline(always)]
pub fn read_varint<const MAX_BYTES: u32>(input: &mut &[u8]) -> Result<u64, VarintError> {
    const { assert!(MAX_BYTES <= 10, "a 64-bit varint has at most 10 bytes") };
    let mut number = 0;
    for index in 0..MAX_BYTES {
        let byte = *input.split_off_first().ok_or(VarintError::Truncated)?;
        number |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(VarintError::TooLong)
}

/// Appends `number` to `out` as a varint.
#[inline]
pub fn write_varint(out: &mut impl BufMut, mut number: u64) {
    while number >= 0x80 {
        out.put_u8(number as u8 | 0x80);
        number >>= 7;
    }
    out.put_u8(number as u8);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_prost_at_every_length_boundary() {
        for number in (0..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit]).chain([u64::MAX]) {
            let mut expected = Vec::new();
            prost::encoding::encode_varint(number, &mut expected);
            let mut encoded = Vec::new();
            write_varint(&mut encoded, number);
            assert_eq!(encoded, expected);

            encoded.push(42);
            let mut input = &encoded[..];
            assert_eq!(read_varint::<10>(&mut input), Ok(number));
            assert_eq!(input, [42]);
        }
    }

    #[test]
    fn distinguishes_truncated_from_too_long() {
        assert_eq!(read_varint::<4>(&mut &[][..]), Err(VarintError::Truncated));
        assert_eq!(read_varint::<4>(&mut &[0xff, 0xff, 0xff][..]), Err(VarintError::Truncated));
        assert_eq!(read_varint::<4>(&mut &[0xff, 0xff, 0xff, 0x7f][..]), Ok(268_435_455));
        assert_eq!(read_varint::<4>(&mut &[0xff, 0xff, 0xff, 0xff][..]), Err(VarintError::TooLong));
    }
}
