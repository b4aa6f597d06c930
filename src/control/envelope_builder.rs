//! [`EnvelopeBuilder`] encodes the status messages, log records, metrics and replies that the processor publishes.

use serde_json::Value as Json;

use crate::client::Publish;
use crate::codec;
use crate::config::{ProcessSettings, WireFormat};
use crate::message::{
    Arena, BodyCase, Delivery, Envelope, Format, Message, ProcessorIdentity, Value, new_header, time,
};

/// Builds envelopes that carry the processor's identity.
#[derive(Clone, Copy)]
pub struct EnvelopeBuilder<'a> {
    pub identity: &'a ProcessorIdentity,
    pub format: Format,
}

impl<'a> EnvelopeBuilder<'a> {
    pub fn new(settings: &'a ProcessSettings) -> Self {
        let format = if settings.format == WireFormat::Json { Format::JsonEnvelope } else { Format::Protobuf };
        EnvelopeBuilder { identity: &settings.identity, format }
    }

    pub fn build_state_message(self, body: &Json) -> Publish {
        self.build_message("state", "state", BodyCase::STATE, body)
    }

    /// Builds a QoS 1 message for the topic `channel` under the processor's topic prefix.
    pub fn build_message(self, channel: &str, name: &str, case: BodyCase, body: &Json) -> Publish {
        let topic = format!("{}/{channel}", self.identity.topic_prefix());
        let payload = self.encode_payload(name, case, None, body);
        Publish { topic, payload, at_least_once: true, ..Publish::default() }
    }

    pub fn encode_payload(self, name: &str, case: BodyCase, correlation_id: Option<&str>, body: &Json) -> Vec<u8> {
        let arena = &Arena::new();
        let delivery = Delivery::default();
        let envelope = Envelope {
            header: new_header(arena, name, "1.0", time::read_wall_clock_ms(), correlation_id.map(Value::Str)),
            identity: self.identity.to_identity(arena, ""),
            tags: Value::from_fields(
                arena,
                self.identity.tags.iter().map(|(name, value)| (name.as_str(), Value::Str(value))),
            ),
            extra_fields: &[],
            body_case: Some(case),
        };
        let message = Message::from_body(arena, &delivery, self.format, Value::from_json(arena, body));
        let mut payload = Vec::new();
        codec::encode(&Message { envelope, ..message }, &mut payload);
        payload
    }
}
