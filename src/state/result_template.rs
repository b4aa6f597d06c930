//! [`ResultTemplate`], the parts of an input [`Message`] that a window result or an alarm inherits.

use serde::{Deserialize, Serialize};

use crate::codec::{pack, unpack};
use crate::message::{Arena, BodyCase, Delivery, Envelope, Format, Identity, Message, StageTime, Value};

/// A message's topic, `$meta`, envelope and subject, encoded with [`pack`] as one list. Stored in the journal.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ResultTemplate(#[serde(with = "serde_bytes")] Box<[u8]>);

impl ResultTemplate {
    /// Copies the inherited parts of `message`. `subject` has the body fields that identify the message's key.
    pub fn from_message(message: &Message, subject: Value) -> Self {
        let Message { delivery, envelope, .. } = *message;
        let parts = [
            Value::Str(delivery.topic),
            Value::Map(delivery.meta),
            Value::Bool(message.format == Format::Protobuf),
            envelope.body_case.map_or(Value::Null, |body_case| Value::Int(body_case.0.into())),
            envelope.header,
            envelope.identity.0,
            envelope.tags,
            Value::Map(envelope.extra_fields),
            subject,
        ];
        let mut bytes = Vec::with_capacity(512);
        pack(Value::List(&parts), &mut bytes);
        ResultTemplate(bytes.into())
    }

    /// Returns a message that is received at `stage_time` and has the subject as its body.
    pub fn to_message<'a>(&'a self, arena: &'a Arena, stage_time: StageTime) -> Message<'a> {
        let parts = unpack(arena, &self.0).items();
        let [topic, meta, is_protobuf, body_case, header, identity, tags, extra_fields, subject] =
            std::array::from_fn(|index| parts.get(index).copied().unwrap_or_default());
        let delivery = arena.alloc(Delivery {
            topic: topic.as_str().unwrap_or_default(),
            meta: meta.fields(),
            recv_ms: stage_time.epoch_ms,
            ..Delivery::default()
        });
        let format = if is_protobuf == Value::Bool(true) { Format::Protobuf } else { Format::JsonEnvelope };
        let envelope = Envelope {
            header,
            identity: Identity(identity),
            tags,
            extra_fields: extra_fields.fields(),
            body_case: body_case.as_i64().map(|field_number| BodyCase(field_number as u32)),
        };
        Message { envelope, stage_time, ..Message::from_body(arena, delivery, format, subject) }
    }
}
