//! [`Message`] is the format-independent input and output of every stage. Its parts are [`Value`]s, which a [`Path`]
//! selects. [`crate::codec`] converts between messages and payload bytes.
//!
//! A message borrows from the received bytes and from an [`Arena`] that is reset after the message is processed.
//! Copying a message is therefore cheap, but a stage must make an owned copy of anything that it stores.

mod arena;
mod coercion;
mod header;
mod identity;
mod number;
mod path;
mod text;
pub mod time;
mod time_reader;
pub mod topic;
mod value;

pub use arena::{Arena, reset_arena};
pub use coercion::{NumberError, is_non_finite_name};
pub use header::{derive_uuid, new_header, new_uuid};
pub use identity::{Identity, ProcessorIdentity};
pub use number::Number;
pub use path::{FieldIndex, Path};
pub use text::{decode_utf8, is_same_text};
pub use time::StageTime;
pub use time_reader::{NamedTimeZone, TimeFormat, TimePath, TimeReader};
pub use value::{BASE64, Field, MAX_DEPTH, Value, decode_base64};

/// A payload as received from a source, before it is decoded.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delivery<'a> {
    pub topic: &'a str,
    pub payload: &'a [u8],
    /// The receive time, in Unix milliseconds.
    pub recv_ms: i64,
    /// The fields of `$meta`, such as MQTT 5 user properties.
    pub meta: &'a [Field<'a>],
    /// The broker sent this stored message in response to a subscription, so it may be old.
    pub retained: bool,
}

impl<'a> Delivery<'a> {
    /// Returns the body that `onError` receives for this delivery: `{error, topic, raw}`.
    pub fn to_error_body(&self, error: &'a str, arena: &'a Arena) -> Value<'a> {
        let fields = [("error", Value::Str(error)), ("topic", Value::Str(self.topic))];
        Value::from_fields(arena, fields.into_iter().chain(self.to_raw_fields(arena)))
    }

    /// Returns the payload as the field `raw`. A payload that is not UTF-8 is base64-encoded, and adds `rawEncoding`.
    pub fn to_raw_fields(&self, arena: &'a Arena) -> impl Iterator<Item = Field<'a>> + use<'a> {
        let text = str::from_utf8(self.payload).ok();
        let raw = text.unwrap_or_else(|| Value::Bytes(self.payload).to_text(arena));
        let encoding = text.is_none().then_some(("rawEncoding", Value::Str("base64")));
        [("raw", Value::Str(raw))].into_iter().chain(encoding)
    }
}

/// The wire format of a payload. Stored in buffers with postcard, so add variants only at the end.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Format {
    Protobuf,
    JsonEnvelope,
    Json,
    Text,
    Bytes,
}

/// The field number of the member of the protobuf envelope's `body` oneof that contains the body.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BodyCase(pub u32);

impl BodyCase {
    pub const SIGNAL_UPDATE: Self = Self(20);
    pub const STATE: Self = Self(21);
    pub const CONFIG: Self = Self(22);
    pub const METRIC: Self = Self(23);
    pub const EVENT: Self = Self(24);
    pub const COMMAND: Self = Self(25);
    pub const STRUCTURED: Self = Self(30);
    pub const OPAQUE: Self = Self(31);
}

/// The fields of a message other than its body. They are all null or empty if the payload has no envelope.
#[derive(Clone, Copy, Debug, Default)]
pub struct Envelope<'a> {
    pub header: Value<'a>,
    pub identity: Identity<'a>,
    pub tags: Value<'a>,
    /// Any other top-level fields, such as `content_type` and `schema`.
    pub extra_fields: &'a [Field<'a>],
    /// If `None`, the protobuf encoder infers the case from the header's `name`.
    pub body_case: Option<BodyCase>,
}

/// A decoded message, with the delivery that it originates from.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub arena: &'a Arena,
    pub delivery: &'a Delivery<'a>,
    pub format: Format,
    pub envelope: Envelope<'a>,
    pub body: Value<'a>,
    /// No stage has modified the message, so `delivery.payload` is still its encoding.
    pub is_verbatim: bool,
    /// The time on the stage clock at which the message is processed.
    pub stage_time: StageTime,
    /// The timestamp of the message's record in a stream: the receive time, or the start of its time window.
    pub ts_ms: i64,
}

impl<'a> Message<'a> {
    /// Returns a message with no envelope, whose times are the receive time of `delivery`.
    pub fn from_body(arena: &'a Arena, delivery: &'a Delivery<'a>, format: Format, body: Value<'a>) -> Self {
        let stage_time = StageTime { epoch_ms: delivery.recv_ms, ..StageTime::default() };
        let envelope = Envelope::default();
        Message { arena, delivery, format, envelope, body, is_verbatim: false, stage_time, ts_ms: delivery.recv_ms }
    }

    pub fn with_body(&self, body: Value<'a>) -> Self {
        Message { body, is_verbatim: false, ..*self }
    }

    /// Returns a copy whose `body.samples` is replaced by `samples`.
    pub fn with_samples(&self, samples: impl IntoIterator<Item = Value<'a>>) -> Self {
        self.with_body(self.body.with_fields(self.arena, [("samples", Value::from_items(self.arena, samples))]))
    }

    /// Returns a new message with `name`, `body` and a new `uuid`. It inherits this message's envelope, or gets a JSON
    /// envelope if there is none.
    pub fn derive_message(&self, name: &'a str, body: Value<'a>) -> Self {
        self.with_name(name).with_header([("uuid", new_uuid(self.arena))]).with_body(body)
    }

    /// Returns a copy whose `header.name` is `name`. A message without an envelope gets a JSON envelope.
    pub fn with_name(&self, name: &'a str) -> Self {
        let mut message = Message { format: self.envelope_format(), ..*self };
        if self.envelope.header.non_null().is_none() {
            message.envelope.header = new_header(self.arena, name, "1.0", self.stage_time.epoch_ms, None);
        }
        message.with_header([("name", Value::Str(name))])
    }

    /// Returns a copy whose header timestamp is `sent_ms`.
    pub fn with_sent_time(&self, sent_ms: i64) -> Self {
        let has_text_timestamp = self.envelope.header.get("timestamp").is_some();
        let text_timestamp = has_text_timestamp.then(|| ("timestamp", time::format_rfc3339(self.arena, sent_ms)));
        self.with_header(text_timestamp.into_iter().chain([("timestamp_ms", Value::Int(sent_ms))]))
    }

    /// Returns part number `index` of a message that is split into several. The part's `uuid` is derived from this
    /// message's `uuid` and `index`, so it is the same when the input is processed again.
    pub fn derive_part(&self, index: usize, body: Value<'a>) -> Self {
        let parent_uuid = self.envelope.header.get_text("uuid");
        if parent_uuid.is_empty() {
            return self.with_body(body);
        }
        let hash = xxhash_rust::xxh3::xxh3_128_with_seed(parent_uuid.as_bytes(), index as u64);
        self.with_header([("uuid", derive_uuid(hash, self.arena))]).with_body(body)
    }

    /// Returns a copy that is detached from the received payload. If the copy fails, its own encoding is written to
    /// the dead-letter file instead of the whole input.
    pub fn without_payload(&self) -> Self {
        Message { delivery: self.arena.alloc(Delivery { payload: &[], ..*self.delivery }), is_verbatim: false, ..*self }
    }

    fn with_header(&self, changes: impl IntoIterator<Item = Field<'a>>) -> Self {
        let envelope = Envelope { header: self.envelope.header.with_fields(self.arena, changes), ..self.envelope };
        Message { envelope, is_verbatim: false, ..*self }
    }

    /// Returns the latest time on the stage clock at which the message can have been sent. Idle timeouts start here.
    #[inline]
    pub fn latest_activity_ms(&self) -> i64 {
        if self.stage_time.is_estimated {
            self.stage_time.epoch_ms.max(self.delivery.recv_ms)
        } else {
            self.stage_time.epoch_ms
        }
    }

    pub fn has_envelope(&self) -> bool {
        matches!(self.format, Format::Protobuf | Format::JsonEnvelope)
    }

    /// Fails, naming the `decode` setting that is missing, if the payload is compressed or UTF-16.
    #[inline]
    pub fn check_payload_is_decoded(&self) -> Result<(), String> {
        let Value::Bytes(bytes) = self.body else { return Ok(()) };
        let (option, value) = match bytes {
            _ if self.has_envelope() => return Ok(()),
            [0x1f, 0x8b, ..] => ("compression", "gzip"),
            [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] => ("compression", "zlib"),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => ("compression", "zstd"),
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => ("charset", "utf-16"),
            _ => return Ok(()),
        };
        Err(format!("cannot read the fields of a {value} payload; set decode: {{json: {{{option}: {value}}}}}"))
    }

    /// Returns the format of an enveloped message that is derived from this one.
    pub fn envelope_format(&self) -> Format {
        if self.format == Format::Protobuf { Format::Protobuf } else { Format::JsonEnvelope }
    }

    /// Returns the sender's timestamp from the header, in Unix milliseconds.
    pub fn sent_ms(&self) -> Option<i64> {
        let header = self.envelope.header;
        let timestamp_ms = header.get("timestamp_ms").and_then(Value::as_i64);
        timestamp_ms.or_else(|| time::parse_rfc3339(header.get("timestamp")?.as_str()?))
    }

    /// Returns the header with both `timestamp` and `timestamp_ms`. The missing one is derived here on demand, to keep
    /// decoding fast.
    pub fn full_header(&self) -> Value<'a> {
        let header = self.envelope.header;
        let derived_field = match (header.get("timestamp"), header.get("timestamp_ms"), self.sent_ms()) {
            (None, _, Some(ms)) => ("timestamp", time::format_rfc3339(self.arena, ms)),
            (_, None, Some(ms)) => ("timestamp_ms", Value::Int(ms)),
            _ => return header,
        };
        header.with_fields(self.arena, [derived_field])
    }

    /// Returns the elements of `body.samples`, or an empty slice if it is not a list.
    pub fn samples(&self) -> &'a [Value<'a>] {
        self.body.get("samples").map_or_default(Value::items)
    }

    /// Returns the levels of the topic as a list of strings.
    pub fn topic_levels(&self) -> Value<'a> {
        Value::from_items(self.arena, self.delivery.topic.split('/').map(Value::Str))
    }
}
