//! [`SignalUpdateBuilder`] converts the [`Reading`]s of an external format's payload to signal update messages.

use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::reading::Reading;
use crate::message::{BodyCase, Delivery, Envelope, Field, Format, Identity, Message, Value, derive_uuid, time};

/// The name and the value of one level of an identity's hierarchy.
pub type HierarchyLevel<'a> = (&'a str, &'a str);

/// Builds the signal updates for one received payload.
pub struct SignalUpdateBuilder<'a> {
    /// The delivery, identity and times that all updates share.
    template: Message<'a>,
    device: Value<'a>,
    /// A hash chain that starts at the payload and yields each `uuid`, so reprocessing produces the same `uuid`s.
    digest: u128,
    /// The previous timestamp and its RFC 3339 form. Most readings of a payload have the same timestamp.
    formatted_time: Option<(i64, Value<'a>)>,
}

impl<'a> SignalUpdateBuilder<'a> {
    /// The updates' identity has the hierarchy `levels`, from the top down, and `format` as its component.
    pub fn new(received: &Message<'a>, format: &'a str, levels: &[HierarchyLevel<'a>]) -> Self {
        let arena = received.arena;
        let mut path = bumpalo::collections::String::with_capacity_in(64, arena);
        let hierarchy = arena.alloc_slice_fill_iter(levels.iter().map(|&(level, value)| {
            if !path.is_empty() {
                path.push('/');
            }
            path.push_str(value);
            Value::Map(arena.alloc([("level", Value::Str(level)), ("value", Value::Str(value))]))
        }));
        let path = path.into_bump_str();
        let identity =
            [("hier", Value::List(hierarchy)), ("path", Value::Str(path)), ("component", Value::Str(format))];
        let identity = Identity(Value::Map(arena.alloc(identity)));
        let envelope = Envelope { identity, body_case: Some(BodyCase::SIGNAL_UPDATE), ..Envelope::default() };
        let device = [("adapter", Value::Str(format)), ("instance", Value::Str(identity.device()))];
        SignalUpdateBuilder {
            template: Message { format: Format::JsonEnvelope, envelope, is_verbatim: false, ..*received },
            device: Value::Map(arena.alloc(device)),
            digest: xxh3_128_with_seed(received.delivery.payload, xxh3_64(path.as_bytes())),
            formatted_time: None,
        }
    }

    /// Mixes `salt` into the `uuid`s, to distinguish sets of updates that are built from identical payloads.
    pub fn with_uuid_salt(self, salt: u64) -> Self {
        SignalUpdateBuilder { digest: self.digest ^ u128::from(salt), ..self }
    }

    /// Detaches the updates from a payload with several readings, so that a failed update is dead-lettered on its own.
    pub fn without_payload(self) -> Self {
        SignalUpdateBuilder { template: self.template.without_payload(), ..self }
    }

    /// Sets the `$meta` of subsequent updates.
    pub fn set_meta(&mut self, meta: &'a [Field<'a>]) {
        self.template.delivery = self.template.arena.alloc(Delivery { meta, ..*self.template.delivery });
    }

    /// Returns a signal update with `reading` as its only sample.
    pub fn build_update(&mut self, reading: Reading<'a>) -> Message<'a> {
        let Reading { name, value, timestamp_ms, quality, quality_raw, extra_fields } = reading;
        let arena = self.template.arena;
        let source_ts = match self.formatted_time {
            Some((cached_ms, text)) if cached_ms == timestamp_ms => text,
            _ => time::format_rfc3339(arena, timestamp_ms),
        };
        self.formatted_time = Some((timestamp_ms, source_ts));
        let sample = arena.alloc([
            ("value", value),
            ("quality", Value::Str(quality)),
            ("sourceTs", source_ts),
            ("sourceTsMs", Value::Int(timestamp_ms)),
            ("qualityRaw", quality_raw),
        ]);
        let field_count = if quality_raw.non_null().is_some() { sample.len() } else { sample.len() - 1 };
        let sample = Value::Map(&sample[..field_count]);
        let sample =
            if extra_fields.is_empty() { sample } else { sample.with_fields(arena, extra_fields.iter().copied()) };
        let body = [
            ("signal", Value::Map(arena.alloc([("id", Value::Str(name))]))),
            ("samples", Value::List(arena.alloc([sample]))),
            ("device", self.device),
        ];

        self.digest = xxh3_128_with_seed(&self.digest.to_le_bytes(), xxh3_64(name.as_bytes()));
        let header = [
            ("name", Value::Str("Telemetry")),
            ("version", Value::Str("1.0")),
            ("timestamp_ms", Value::Int(timestamp_ms)),
            ("uuid", derive_uuid(self.digest, arena)),
        ];
        let envelope = Envelope { header: Value::Map(arena.alloc(header)), ..self.template.envelope };
        Message { envelope, body: Value::Map(arena.alloc(body)), ..self.template }
    }
}
