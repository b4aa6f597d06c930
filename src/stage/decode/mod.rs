//! [`Decoding`] is a route's `decode` setting. Every format except `auto` is decoded by a stage that runs before the
//! route's pipeline. The parsers are in [`crate::codec`].

mod sparkplug;

use schemars::JsonSchema;
use serde::Deserialize;

use self::sparkplug::SparkplugDecoding;
use super::{Resubmission, Stage, StageContext, StageError, StageFactory, StageOutput, StageProperties};
use crate::codec::edgex::{self, EdgexDecoding};
use crate::codec::{self, DecodeError, JsonDecoding, enos, umh};
use crate::message::topic::Filter;
use crate::message::{Arena, Delivery, Format, Message, Value};

/// The payload format of a route's input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "format", rename_all = "camelCase")]
#[schemars(transform = codec::allow_bare_names)]
pub enum Decoding {
    /// Detects whether each payload is an envelope, JSON, text or bytes.
    #[default]
    Auto,
    /// Decodes JSON that may be compressed or in another character set.
    Json(JsonDecoding),
    /// Decodes Sparkplug B into one signal update per metric.
    Sparkplug(SparkplugDecoding),
    /// Decodes each EdgeX event into a flat record.
    Edgex(EdgexDecoding),
    /// Decodes each United Manufacturing Hub timeseries message into a signal update.
    Umh(NoOptions),
    /// Decodes EnOS records into one signal update per measurement point.
    Enos(NoOptions),
}

/// This format has no options.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub struct NoOptions {}

impl Decoding {
    #[inline]
    pub fn is_auto(&self) -> bool {
        matches!(self, Decoding::Auto)
    }

    /// Returns the route's input message for `delivery`. For formats other than `auto`, the body is the raw payload,
    /// which the decoding stage parses later.
    #[inline]
    pub fn decode_delivery<'a>(
        &self,
        arena: &'a Arena,
        delivery: &'a Delivery<'a>,
    ) -> Result<Message<'a>, DecodeError> {
        if self.is_auto() {
            return codec::decode(arena, delivery);
        }
        let message = Message::from_body(arena, delivery, Format::Bytes, Value::Bytes(delivery.payload));
        Ok(Message { is_verbatim: true, ..message })
    }

    /// Returns the sender's timestamp in `received`, in Unix milliseconds. This may parse the payload a second time,
    /// so it is called only for backlog messages.
    pub fn read_sent_ms(&self, received: &Message) -> Option<i64> {
        match self {
            Decoding::Auto => received.sent_ms(),
            Decoding::Json(options) => options.read_sent_ms(received),
            Decoding::Sparkplug(_) => sparkplug::read_sent_ms(received),
            Decoding::Edgex(_) => edgex::read_sent_ms(received),
            Decoding::Umh(_) => umh::read_sent_ms(received),
            Decoding::Enos(_) => enos::read_sent_ms(received),
        }
    }

    /// Returns whether the decoder stores state per sender, and therefore needs every message from each sender.
    pub fn tracks_senders(&self) -> bool {
        matches!(self, Decoding::Sparkplug(_))
    }

    /// Returns whether the decoder publishes requests to senders.
    pub fn sends_requests(&self) -> bool {
        matches!(self, Decoding::Sparkplug(options) if options.rebirth)
    }

    /// Returns the filter to subscribe to in order to decode the messages that `configured` matches.
    pub fn widen_filter(&self, configured: &Filter) -> Filter {
        if self.tracks_senders() { sparkplug::widen_to_nodes(configured) } else { configured.clone() }
    }

    /// Returns the properties of the decoding stage.
    pub fn properties(&self) -> StageProperties<'static> {
        StageProperties {
            is_stateful: self.tracks_senders(),
            can_multiply: true,
            resubmission: Resubmission::VerbatimOnly,
            ..StageProperties::new("decode")
        }
    }

    /// Compiles the decoding stage of a route that subscribes to `filters`. Returns `None` for `auto`, which has none.
    pub fn compile(&self, context: &StageContext, filters: &[Filter]) -> Option<StageFactory> {
        match *self {
            Decoding::Auto => None,
            Decoding::Sparkplug(options) => Some(options.compile(context, filters)),
            stateless => Some(StageFactory::new(move || stateless)),
        }
    }
}

/// The stateless formats use their config as their stage.
impl Stage for Decoding {
    fn push(&mut self, message: &Message, next: &mut dyn StageOutput) -> Result<(), StageError> {
        // A message that an upstream route created or modified is already decoded.
        if !message.is_verbatim {
            next.emit(message);
            return Ok(());
        }
        match self {
            Decoding::Json(options) => options.decode(message, |decoded, result| match result {
                Ok(()) => next.emit(decoded),
                Err(error) => next.report_failure(decoded, &error),
            })?,
            Decoding::Edgex(options) => {
                let record = options.decode(message, |reading, error| {
                    let failed = Message { format: Format::Json, ..message.without_payload().with_body(reading) };
                    next.report_failure(&failed, error);
                })?;
                next.emit(&record);
            }
            Decoding::Umh(_) => next.emit(&umh::decode(message)?),
            Decoding::Enos(_) => enos::decode(message, |update| next.emit(update))?,
            Decoding::Auto | Decoding::Sparkplug(_) => next.emit(message),
        }
        Ok(())
    }
}
