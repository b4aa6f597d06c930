//! String operations that are optimized for the short ASCII keys and values in telemetry.

/// Returns `a == b`. For strings of up to 16 bytes, it compares two overlapping words inline, which is faster than
/// calling `memcmp`.
#[inline(always)]
pub fn is_same_text(a: &str, b: &str) -> bool {
    fn get_prefix_and_suffix<const N: usize>(bytes: &[u8]) -> Option<([u8; N], [u8; N])> {
        Some((*bytes.first_chunk()?, *bytes.last_chunk()?))
    }
    let a = a.as_bytes();
    let b = b.as_bytes();
    a.len() == b.len()
        && match a.len() {
            0..2 => a.first() == b.first(),
            2..4 => get_prefix_and_suffix::<2>(a) == get_prefix_and_suffix(b),
            4..8 => get_prefix_and_suffix::<4>(a) == get_prefix_and_suffix(b),
            8..=16 => get_prefix_and_suffix::<8>(a) == get_prefix_and_suffix(b),
            _ => a == b,
        }
}

/// Returns `bytes` as a string if they are valid UTF-8. For short ASCII strings, this is several times faster than
/// `str::from_utf8`.
#[inline(always)]
pub fn decode_utf8(bytes: &[u8]) -> Option<&str> {
    match ascii::AsciiStr::from_ascii(bytes) {
        Ok(text) => Some(text.as_str()),
        Err(_) => str::from_utf8(bytes).ok(),
    }
}
