//! [`Record`], the unit that routes pass to brokers and buffers.

use serde::{Deserialize, Serialize};

use crate::codec::{self, DecodeError};
use crate::message::{Arena, Delivery, Format, Message};

/// An encoded output message. Buffers store it with postcard, so the field order is part of their format.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Record<'a> {
    pub format: Format,
    pub retain: bool,
    pub ts_ms: i64,
    pub recv_ms: i64,
    /// The topic to publish on or, in a stream, the input's topic.
    pub topic: &'a str,
    /// The partition key. It is empty unless the target is a stream or Kafka.
    pub key: &'a str,
    /// The delivery's metadata as a packed map, or an empty slice.
    #[serde(with = "serde_bytes")]
    pub meta: &'a [u8],
    #[serde(with = "serde_bytes")]
    pub payload: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn to_delivery(&self, arena: &'a Arena) -> Delivery<'a> {
        let meta = codec::unpack(arena, self.meta).fields();
        Delivery { topic: self.topic, payload: self.payload, recv_ms: self.recv_ms, meta, retained: false }
    }

    pub fn decode_message(&self, arena: &'a Arena) -> Result<Message<'a>, DecodeError> {
        codec::decode_as(self.format, arena, arena.alloc(self.to_delivery(arena)))
    }
}
