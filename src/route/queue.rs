//! [`QueuedMessage`], the element type of a route's queue under `onOverflow: drop`.

use crate::codec::{self, DecodeError};
use crate::message::{Arena, Delivery, Format, Message, Value};
use crate::stage::Decoding;
use crate::state::memory_budget::{MemoryPool, MemoryReservation};

/// An owned copy of a message that is waiting for its route.
pub struct QueuedMessage {
    topic: String,
    payload: Vec<u8>,
    meta: Vec<u8>,
    recv_ms: i64,
    /// Set if the message came from an upstream route, in which case `payload` is its encoded form.
    forwarded: Option<ForwardedFields>,
    memory: MemoryReservation,
}

/// The fields of a forwarded message that its payload does not contain.
#[derive(Clone, Copy)]
struct ForwardedFields {
    format: Format,
    ts_ms: i64,
    is_verbatim: bool,
}

impl QueuedMessage {
    pub fn from_delivery(delivery: &Delivery) -> Self {
        let mut meta = Vec::new();
        codec::pack(Value::Map(delivery.meta), &mut meta);
        let Delivery { topic, payload, recv_ms, .. } = *delivery;
        // The queue's vector can have twice the capacity that it needs.
        let size_bytes = 2 * size_of::<Self>() + topic.len() + payload.len() + meta.capacity();
        let memory = MemoryReservation::new(MemoryPool::Queues, size_bytes);
        QueuedMessage { topic: topic.into(), payload: payload.into(), meta, recv_ms, forwarded: None, memory }
    }

    pub fn from_message(message: &Message) -> Self {
        let mut queued = QueuedMessage::from_delivery(&Delivery { payload: &[], ..*message.delivery });
        let format = codec::encode(message, &mut queued.payload);
        queued.memory.resize(queued.memory.size_bytes() + queued.payload.capacity());
        queued.forwarded = Some(ForwardedFields { format, ts_ms: message.ts_ms, is_verbatim: message.is_verbatim });
        queued
    }

    pub fn to_delivery<'a>(&'a self, arena: &'a Arena) -> Delivery<'a> {
        let meta = codec::unpack(arena, &self.meta).fields();
        Delivery { topic: &self.topic, payload: &self.payload, recv_ms: self.recv_ms, meta, retained: false }
    }

    pub fn decode_message<'a>(
        &self,
        decoding: &Decoding,
        arena: &'a Arena,
        delivery: &'a Delivery,
    ) -> Result<Message<'a>, DecodeError> {
        match self.forwarded {
            Some(ForwardedFields { format, ts_ms, is_verbatim }) => {
                Ok(Message { ts_ms, is_verbatim, ..codec::decode_as(format, arena, delivery)? })
            }
            None => decoding.decode_delivery(arena, delivery),
        }
    }
}
