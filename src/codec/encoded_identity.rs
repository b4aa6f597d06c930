//! [`EncodedIdentity`] replaces the identity in an encoded envelope without decoding the envelope.

use super::{json_envelope, protobuf};
use crate::message::{Format, Identity};

/// An identity that is encoded in advance in both envelope formats.
#[derive(Clone, Debug, Default)]
pub struct EncodedIdentity {
    protobuf: Vec<u8>,
    json: Vec<u8>,
}

impl EncodedIdentity {
    pub fn new(identity: Identity) -> Self {
        let mut encoded = EncodedIdentity::default();
        protobuf::encode_identity(identity, &mut encoded.protobuf);
        identity.0.write_json(&mut encoded.json);
        encoded
    }

    /// Appends `payload` to `out` with its identity replaced or inserted. All other bytes are unchanged.
    pub fn replace_in_payload(&self, format: Format, payload: &[u8], out: &mut Vec<u8>) {
        match format {
            Format::Protobuf => protobuf::replace_identity(payload, &self.protobuf, out),
            Format::JsonEnvelope => json_envelope::replace_identity(payload, &self.json, out),
            Format::Json | Format::Text | Format::Bytes => out.extend_from_slice(payload),
        }
    }
}
