//! Parses Sparkplug B [`Topic`]s and [`Payload`]s. A [`Metric`] may omit the name and data type that its node's birth
//! declared, so the `decode` stage stores the births and supplies them.
//!
//! Field numbers are those of `sparkplug_b.proto` in the Sparkplug specification.

mod payload;
mod topic;
mod value;

pub use payload::{Metric, Payload, encode_rebirth_request};
pub use topic::{MessageKind, NAMESPACE, Topic};

use super::protobuf::wire::{WireReader, WireValue};
use crate::message::decode_utf8;

/// The maximum length of a name. It bounds memory use, because a name is repeated for each member of a template and
/// each row of a data set.
pub const MAX_NAME_BYTES: usize = 1024;

/// The reason that a payload or a metric cannot be decoded.
pub type SparkplugError = &'static str;
/// The error for an alias that is not in the stored birth. A rebirth can resolve it.
pub const UNKNOWN_ALIAS: SparkplugError = "no birth declared its alias";
/// The error for a data type that is in neither the metric nor the stored birth. A rebirth can resolve it.
pub const UNKNOWN_TYPE: SparkplugError = "no birth declared its data type";

/// Calls `visit` with the number and the content of each field of the protobuf message `bytes`.
#[inline]
fn for_each_field<'a>(
    bytes: &'a [u8],
    mut visit: impl FnMut(u32, WireValue<'a>) -> Result<(), SparkplugError>,
) -> Result<(), SparkplugError> {
    let mut reader = WireReader(bytes);
    while let Some((field, wire)) = reader.read_field().map_err(|_| "the data is truncated or is not protobuf")? {
        visit(field, wire)?;
    }
    Ok(())
}

fn decode_name(bytes: &[u8]) -> Result<&str, SparkplugError> {
    decode_utf8(bytes).filter(|name| name.len() <= MAX_NAME_BYTES).ok_or("a name is not UTF-8 or exceeds 1,024 bytes")
}
