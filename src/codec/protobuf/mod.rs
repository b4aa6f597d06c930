//! The EdgeCommons protobuf envelope. `read` and `write` both interpret the field tables in `schema`, using the
//! primitives in `wire`. `sink_json` converts an envelope to the JSON that stream consumers expect.

mod read;
mod schema;
mod sink_json;
pub(super) mod wire;
mod write;

pub use read::{check_envelope, decode, unpack};
pub use sink_json::{get_body_case_name, to_sink_json};
pub use write::{encode, encode_identity, pack, pack_text};

use self::wire::{WireReader, WireValue};

/// Returns whether `payload` starts like an envelope. This distinguishes a corrupt or truncated envelope from other
/// data that starts with a newline.
pub fn has_envelope_prefix(payload: &[u8]) -> bool {
    // The header is field 1 of the envelope, and its name is field 1 of the header. The key of both is 0x0a (`\n`).
    let [b'\n', rest @ ..] = payload else { return false };
    let is_printable = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    let header = rest.iter().position(|byte| *byte < 0x80).map_or_default(|end| &rest[end + 1..]);
    header.first().is_none_or(|byte| *byte == b'\n') && !rest.iter().all(is_printable)
}

/// Appends `payload` to `out`, without its identity and with the encoded field `identity` after its first field.
/// `payload` must be a valid envelope.
pub fn replace_identity(payload: &[u8], identity: &[u8], out: &mut Vec<u8>) {
    out.reserve(payload.len() + identity.len());
    let mut reader = WireReader(payload);
    let mut unwritten_identity = identity;
    let mut field_start = reader.0;
    while let Ok(Some((field_number, wire))) = reader.read_field() {
        if !matches!((field_number, wire), (schema::IDENTITY_FIELD, WireValue::Bytes(_))) {
            out.extend_from_slice(&field_start[..field_start.len() - reader.0.len()]);
        }
        out.extend_from_slice(std::mem::take(&mut unwritten_identity));
        field_start = reader.0;
    }
}
