//! [`OwnedMessage`], a copy of a [`Message`] that a stage emits later, and [`MessageDelta`], a change to that copy.
//! Both are stored in the journal.

use serde::{Deserialize, Serialize};

use super::patch::BytePatch;
use crate::codec::{self, pack, unpack};
use crate::message::{Arena, Delivery, Format, Message, StageTime, Value};

/// A reusable buffer for at most one encoded message.
#[derive(Default, Serialize, Deserialize)]
pub struct OwnedMessage {
    /// The format of `payload`, or `None` if the buffer contains no message.
    format: Option<Format>,
    topic: String,
    #[serde(with = "serde_bytes")]
    meta: Vec<u8>,
    #[serde(with = "serde_bytes")]
    payload: Vec<u8>,
    recv_ms: i64,
    ts_ms: i64,
}

/// The difference between two consecutive contents of an [`OwnedMessage`] that have the same topic and `$meta`.
#[derive(Default, Serialize, Deserialize)]
pub struct MessageDelta {
    format: Option<Format>,
    payload: BytePatch,
    recv_offset_ms: i64,
    ts_offset_ms: i64,
    #[serde(skip)]
    scratch: Vec<u8>,
}

impl OwnedMessage {
    /// Replaces the contents with `message`, reusing the allocations, and records the difference in `delta`.
    /// Returns `false` if the topic or `$meta` changed, which `delta` cannot represent.
    #[inline]
    pub fn copy_from(&mut self, message: &Message, delta: &mut MessageDelta) -> bool {
        let delivery = message.delivery;
        let scratch = &mut delta.scratch;
        scratch.clear();
        if !delivery.meta.is_empty() {
            pack(Value::Map(delivery.meta), scratch);
        }
        let is_delta_complete = self.topic == delivery.topic && self.meta.iter().eq(&*scratch);
        if !is_delta_complete {
            delivery.topic.clone_into(&mut self.topic);
            scratch.clone_into(&mut self.meta);
        }
        let (format, payload) = codec::get_or_encode_payload(message, scratch);
        delta.payload.record_difference(&mut self.payload, payload);
        delta.format = Some(format);
        delta.recv_offset_ms = delivery.recv_ms - self.recv_ms;
        delta.ts_offset_ms = message.ts_ms - self.ts_ms;
        self.format = Some(format);
        self.recv_ms = delivery.recv_ms;
        self.ts_ms = message.ts_ms;
        is_delta_complete
    }

    /// Repeats the change that [`Self::copy_from`] recorded in `delta`.
    pub fn apply_delta(&mut self, delta: &MessageDelta) {
        self.format = delta.format;
        self.recv_ms += delta.recv_offset_ms;
        self.ts_ms += delta.ts_offset_ms;
        delta.payload.apply(&mut self.payload);
    }

    /// Decodes the buffered message, if there is one, and marks the buffer as empty.
    /// A payload that fails to decode is returned as bytes.
    pub fn take<'a>(&'a mut self, arena: &'a Arena, stage_time: StageTime) -> Option<Message<'a>> {
        let format = self.format.take()?;
        let meta = unpack(arena, &self.meta).fields();
        let delivery =
            Delivery { topic: &self.topic, payload: &self.payload, recv_ms: self.recv_ms, meta, retained: false };
        let delivery = &*arena.alloc(delivery);
        let message = codec::decode_as(format, arena, delivery)
            .unwrap_or_else(|_| Message::from_body(arena, delivery, Format::Bytes, Value::Bytes(delivery.payload)));
        Some(Message { stage_time, ts_ms: self.ts_ms, ..message })
    }

    /// Marks the buffer as empty. Its bytes remain, as the base of the next [`MessageDelta`].
    pub fn clear(&mut self) {
        self.format = None;
    }
}
