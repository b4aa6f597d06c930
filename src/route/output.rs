//! [`RouteOutput`]: encodes the messages at the end of a pipeline as [`Record`]s for its target.

use super::destination::ResolvedTarget;
use super::record::Record;
use super::source_state::{LOCAL_SOURCE_INDEX, SourceState};
use super::template::{TopicTemplate, check_output_topic};
use crate::codec::{self, EncodedIdentity, EncodedPayload, Encoding};
use crate::message::topic;
use crate::message::{Format, Message, Path, Value};
use crate::stage::Target;

/// A compiled `target` with its `publish` settings.
pub struct RouteOutput {
    pub target: Target,
    pub resolved_target: ResolvedTarget,
    /// Processing an input again would produce a different record at this output.
    pub is_nondeterministic: bool,
    pub topic: Option<TopicTemplate>,
    pub retain: bool,
    pub encoding: Encoding,
    pub partition_key: Path,
    /// `publish.partitionKey` is set, so it overrides the key that the encoding provides.
    pub has_explicit_key: bool,
    /// Replaces the identity of local output, so that the processor can recognize its own messages.
    pub encoded_identity: EncodedIdentity,
    /// The processor's `topic.includeRoot`, which determines the level of a topic's class.
    pub includes_root: bool,
    /// The sources that connect to the same broker as the target, and could receive this output.
    pub loopback_sources: Vec<String>,
    /// For a Kafka target, the index of the route that owns this output. Other routes may consume
    /// what it writes, so only a match with this route is a loop.
    pub kafka_route: Option<usize>,
    /// The output publishes a decoder's requests, which are harmless if they are received again.
    pub is_for_requests: bool,
}

/// Reusable buffers for encoding records, and the echo flag that loop detection needs.
#[derive(Default)]
pub struct EncodeBuffers {
    /// The local broker delivers the processor's own publishes back to it.
    pub local_echoes: bool,
    payload: Vec<u8>,
    payload_with_identity: Vec<u8>,
    meta: Vec<u8>,
    topic: String,
    matching_routes: Vec<usize>,
}

impl RouteOutput {
    /// Encodes `message`, calls `send_record` for each resulting record and returns their number.
    #[inline]
    pub fn encode_records(
        &self,
        message: &Message,
        buffers: &mut EncodeBuffers,
        sources: &[SourceState],
        mut send_record: impl FnMut(&Record),
    ) -> Result<usize, String> {
        if !self.encoding.is_external_format() {
            send_record(&self.encode_record(message, None, buffers, sources)?);
            return Ok(1);
        }
        // The payloads that could be encoded are sent even if another part of the message failed.
        let (payloads, result) = self.encoding.encode_payloads(message);
        for payload in payloads.iter() {
            send_record(&self.encode_record(message, Some(payload), buffers, sources)?);
        }
        result.map(|()| payloads.len())
    }

    /// Builds one record, from `external` for an external format and otherwise from `message`.
    fn encode_record<'a>(
        &'a self,
        message: &Message<'a>,
        external: Option<&EncodedPayload<'a>>,
        buffers: &'a mut EncodeBuffers,
        sources: &[SourceState],
    ) -> Result<Record<'a>, String> {
        let delivery = message.delivery;
        let converted;
        let output = if let Some(external) = external {
            converted = Message::from_body(message.arena, delivery, Format::Json, external.body);
            &converted
        } else if let Encoding::Auto = self.encoding {
            message
        } else {
            converted = self.encoding.convert_message(message)?;
            &converted
        };
        let (format, payload) = codec::get_or_encode_payload(output, &mut buffers.payload);
        let topic = external.and_then(|external| external.topic).unwrap_or(delivery.topic);
        let mut record = Record {
            format,
            retain: self.retain,
            ts_ms: message.ts_ms,
            recv_ms: delivery.recv_ms,
            topic,
            key: "",
            meta: &[],
            payload,
        };

        let is_stream = matches!(self.target, Target::Stream(_));
        if is_stream || self.kafka_route.is_some() {
            let encoding_key = external.filter(|_| !self.has_explicit_key).and_then(|external| external.key);
            let key = encoding_key
                .map(Value::Str)
                .or_else(|| self.partition_key.find_first(message).and_then(Value::non_null));
            // A Kafka input's key is the first metadata field. On a Kafka target it is the default key, not a header.
            let (input_key, meta) = match delivery.meta {
                [("key", key), headers @ ..] if !is_stream => (Some(*key), headers),
                meta => (None, meta),
            };
            record.key = key.or(input_key).map_or(topic, |key| key.to_text(message.arena));
            if !meta.is_empty() {
                buffers.meta.clear();
                codec::pack(Value::Map(meta), &mut buffers.meta);
                record.meta = &buffers.meta;
            }
        }
        if is_stream {
            return Ok(record);
        }

        match &self.topic {
            Some(template) => record.topic = template.render_topic(message, self.includes_root, &mut buffers.topic)?,
            None => check_output_topic(topic, self.includes_root)?,
        }
        if self.kafka_route.is_some() {
            topic::check_kafka_name(record.topic)?;
        }
        if self.target == Target::Local && output.has_envelope() {
            buffers.payload_with_identity.clear();
            self.encoded_identity.replace_in_payload(format, payload, &mut buffers.payload_with_identity);
            record.payload = &buffers.payload_with_identity;
        } else if !self.is_for_requests {
            self.check_loopback(record.topic, buffers.local_echoes, sources, &mut buffers.matching_routes)?;
        }
        Ok(record)
    }

    /// Fails if a route would receive the output on `topic` as input. This is needed for records
    /// without the processor's identity, which the router could not recognize and ignore.
    #[inline]
    fn check_loopback(
        &self,
        topic: &str,
        local_echoes: bool,
        sources: &[SourceState],
        matching_routes: &mut Vec<usize>,
    ) -> Result<(), String> {
        for (index, source) in sources.iter().enumerate() {
            let is_same_connection = index == LOCAL_SOURCE_INDEX && self.target == Target::Local;
            let receives_output =
                if is_same_connection { local_echoes } else { self.loopback_sources.contains(&source.name) };
            if !receives_output {
                continue;
            }
            source.filters.find_matches(topic, matching_routes);
            if matching_routes.iter().any(|&route| self.kafka_route.is_none_or(|own_route| own_route == route)) {
                return Err(format!(
                    "output on {topic:?} would come back as input; publish it where no route subscribes"
                ));
            }
        }
        Ok(())
    }
}
