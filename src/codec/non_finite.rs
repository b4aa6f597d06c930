//! Normalizes the names that `printf` and other formatters give to non-finite floats in otherwise valid JSON.

use crate::message::{Arena, decode_utf8, is_non_finite_name};

/// Returns a copy of `text` in which each `nan`, `inf` or `infinity` outside a string, in any case and with any sign, is
/// replaced by `NaN`, which the parser accepts. The replacement is padded, so that error positions stay valid.
/// Returns `None` if there is nothing to replace.
#[cold]
pub fn normalize_non_finite<'a>(arena: &'a Arena, text: &str) -> Option<&'a str> {
    let bytes = text.as_bytes();
    let is_token_byte = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.');
    let mut normalized: Option<&mut [u8]> = None;
    let mut is_in_string = false;
    let mut start = 0;
    while let Some(byte) = bytes.get(start) {
        let length = match byte {
            b'"' => {
                is_in_string = !is_in_string;
                1
            }
            b'\\' if is_in_string => 2,
            _ if is_in_string => 1,
            _ => bytes[start..].iter().take_while(is_token_byte).count().max(1),
        };
        let range = start..start + length;
        if text.get(range.clone()).is_some_and(|token| token != "NaN" && is_non_finite_name(token)) {
            let token = &mut normalized.get_or_insert_with(|| arena.alloc_slice_copy(bytes))[range];
            token.fill(b' ');
            token[..3].copy_from_slice(b"NaN");
        }
        start += length;
    }
    decode_utf8(normalized?)
}
