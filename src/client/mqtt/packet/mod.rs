//! Parses and encodes the packets of MQTT 5.0 and 3.1.1 for the [`Session`](super::Session).
//!
//! This file has the fixed header and the data types that all packets share. `publish` has the two packet types of
//! the per-message path, and `control` has the others.

mod control;
mod publish;
mod version;

pub use self::control::{
    ConnectResult, SessionParameters, SubscribeOptions, parse_connack, parse_disconnect_reason, write_connect,
    write_subscribe, write_unsubscribe,
};
pub use self::publish::{ReceivedPublish, estimate_publish_size, has_packet_id, write_puback, write_publish};
pub use self::version::Version;
use crate::codec::{VarintError, read_varint};
use crate::message::decode_utf8;

// Packet types, which are the high four bits of a packet's first byte.
pub const CONNACK: u8 = 2;
pub const PUBLISH: u8 = 3;
pub const PUBACK: u8 = 4;
pub const SUBACK: u8 = 9;
pub const PINGRESP: u8 = 13;
pub const DISCONNECT: u8 = 14;

pub const PING_PACKET: [u8; 2] = [0xc0, 0];
pub const DISCONNECT_PACKET: [u8; 2] = [0xe0, 0];

/// The maximum number of unacknowledged QoS 1 messages in each direction. It is less than half of the 65,535 packet
/// ids, so the ids in flight never collide with those that are still tracked for redelivery.
pub const RECEIVE_MAXIMUM: u16 = 30_000;
const MAX_VARINT_BYTES: u32 = 4;

#[derive(Debug, PartialEq)]
pub struct MalformedPacket;

/// The start of every packet (MQTT 5.0, section 2.1.1).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FixedHeader {
    pub packet_type: u8,
    pub flags: u8,
    /// The size of the fixed header itself.
    pub header_bytes: usize,
    /// The size of the rest of the packet, which the specification calls the Remaining Length.
    pub body_bytes: usize,
}

impl FixedHeader {
    /// Parses the header at the start of `input`. Returns `None` if `input` ends before the header does.
    #[inline]
    pub fn parse(input: &[u8]) -> Result<Option<Self>, MalformedPacket> {
        let Some((first_byte, mut rest)) = input.split_first() else { return Ok(None) };
        match read_varint::<MAX_VARINT_BYTES>(&mut rest) {
            Ok(body_bytes) => Ok(Some(FixedHeader {
                packet_type: first_byte >> 4,
                flags: first_byte & 0xf,
                header_bytes: input.len() - rest.len(),
                body_bytes: body_bytes as usize,
            })),
            Err(VarintError::Truncated) => Ok(None),
            Err(VarintError::TooLong) => Err(MalformedPacket),
        }
    }

    pub fn packet_bytes(self) -> usize {
        self.header_bytes + self.body_bytes
    }
}

#[inline]
fn read_variable_byte_integer(input: &mut &[u8]) -> Option<usize> {
    read_varint::<MAX_VARINT_BYTES>(input).ok().map(|number| number as usize)
}

#[inline]
pub fn read_u16(input: &mut &[u8]) -> Option<u16> {
    Some(u16::from_be_bytes(input.split_off(..2)?.try_into().ok()?))
}

#[inline]
fn read_binary_data<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = read_u16(input)?;
    input.split_off(..usize::from(length))
}

#[inline]
fn read_string<'a>(input: &mut &'a [u8]) -> Option<&'a str> {
    decode_utf8(read_binary_data(input)?)
}
