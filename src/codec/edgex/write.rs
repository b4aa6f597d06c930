//! Builds the readings, events and envelopes of [`EdgexEncoding`] from [`ReadingRow`]s.

use base64::Engine;
use bumpalo::collections::Vec as ArenaVec;

use super::encoding::{ContentType, EdgexEncoding, NameSource};
use super::rows::ReadingRow;
use super::value::ValueType;
use super::{EventMetadata, MessageType, cbor, get_nonzero_field};
use crate::codec::EncodedPayload;
use crate::codec::convert::to_topic_level;
use crate::message::{Arena, BASE64, Field, Message, Value, new_uuid};

/// The device and profile names of an event, which are the defaults for its readings.
struct EventNames<'a> {
    device: Value<'a>,
    profile: Value<'a>,
}

impl EdgexEncoding {
    /// Appends the events for `message` to `out`. A reading that does not match its preserved `valueType` is skipped
    /// and returned as an error after the others are encoded.
    pub fn encode_payloads<'a>(
        &'a self,
        message: &Message<'a>,
        out: &mut ArenaVec<EncodedPayload<'a>>,
    ) -> Result<(), String> {
        let mut rows = self.extract_rows(message)?;
        let has_only_bad_samples = rows.is_empty() && !message.samples().is_empty();
        rows.retain(|row| !row.fields.is_empty());
        if rows.is_empty() && !self.omit_if_empty && !has_only_bad_samples {
            return Err("an EdgeX event needs a reading, and there is none; omitIfEmpty skips such messages".into());
        }
        let mut metadata_cache = MetadataCache::default();
        let mut reading_result = Ok(());
        for rows in rows.chunks(if self.send_single { 1 } else { usize::MAX }) {
            out.extend(self.build_event(rows, &mut metadata_cache, message, &mut reading_result)?);
        }
        reading_result
    }

    fn api_version(&self) -> Value<'static> {
        Value::Str(if self.version() == 2 { "v2" } else { "v3" })
    }

    /// Returns the event for `rows`, or `None` if all readings are skipped. The error of a skipped reading is stored
    /// in `reading_result`.
    fn build_event<'a>(
        &'a self,
        rows: &[ReadingRow<'a>],
        metadata_cache: &mut MetadataCache<'a>,
        message: &Message<'a>,
        reading_result: &mut Result<(), String>,
    ) -> Result<Option<EncodedPayload<'a>>, String> {
        let arena = message.arena;
        let metadata = metadata_cache.get_or_parse(&rows[0], arena).event;
        let resolve_name =
            |key, configured: &'a Option<NameSource>, default| match (get_nonzero_field(metadata, key), configured) {
                (Some(preserved), _) => Ok(Value::Str(preserved.to_text(arena))),
                (_, Some(NameSource::Literal(name))) => Ok(Value::Str(name)),
                (_, Some(NameSource::Path(path))) => (path.find_first(message).and_then(Value::non_null))
                    .map(|value| Value::Str(value.to_text(arena)))
                    .ok_or_else(|| format!("{key} needs \"{path}\", which is missing from this message")),
                (_, None) => Ok(Value::Str(default)),
            };
        let device = resolve_name("deviceName", &self.device_name, "ekuiper")?;
        let profile = resolve_name("profileName", &self.profile_name, "ekuiperProfile")?;
        let source = resolve_name("sourceName", &self.source_name, "application")?;

        let mut readings = ArenaVec::new_in(arena);
        for row in rows {
            let metadata = metadata_cache.get_or_parse(row, arena);
            for &field in &row.fields {
                let (_, reading_metadata) = metadata.find_reading(field.0).unwrap_or_default();
                match self.build_reading(
                    field,
                    reading_metadata,
                    row.timestamp_ms,
                    &EventNames { device, profile },
                    arena,
                ) {
                    Ok(reading) => readings.push(reading),
                    Err(error) => *reading_result = Err(error),
                }
            }
        }
        if readings.is_empty() {
            return Ok(None);
        }
        let event = [
            ("apiVersion", self.api_version()),
            ("id", get_nonzero_field(metadata, "id").unwrap_or_else(|| new_uuid(arena))),
            ("deviceName", device),
            ("profileName", profile),
            ("sourceName", source),
            ("origin", get_origin(metadata, message.stage_time.epoch_ms)),
            ("readings", Value::List(readings.into_bump_slice())),
        ];
        let event = Value::from_fields(
            arena,
            event.into_iter().chain(get_nonzero_field(metadata, "tags").map(|tags| ("tags", tags))),
        );
        let topic = self.topic_prefix.as_ref().map(|prefix| {
            let [profile, device, source] =
                [profile, device, source].map(|name| to_topic_level(arena, name.to_text(arena)));
            bumpalo::format!(in arena, "{}/{}/{}/{}", prefix.trim_end_matches('/'), profile, device, source)
                .into_bump_str()
        });
        let body = self.build_envelope(
            event,
            get_nonzero_field(metadata, "correlationid").unwrap_or_else(|| new_uuid(arena)),
            arena,
        );
        Ok(Some(EncodedPayload { topic: topic.or(self.topic.as_deref()), key: device.as_str(), body }))
    }

    /// Returns the EdgeX reading for one field. `metadata` describes the input reading with the same name, or is null.
    fn build_reading<'a>(
        &self,
        (name, value): Field<'a>,
        metadata: Value<'a>,
        timestamp_ms: i64,
        names: &EventNames<'a>,
        arena: &'a Arena,
    ) -> Result<Value<'a>, String> {
        let is_v4 = self.version() == 4;
        let type_name = get_nonzero_field(metadata, "valueType")
            .and_then(Value::as_str)
            .filter(|name| is_v4 || *name != "ObjectArray");
        let type_name = type_name.unwrap_or_else(|| ValueType::infer_name(value, is_v4));
        let value_type = ValueType::from_name(type_name);
        let format_mismatch =
            || format!("the reading {name:?} was skipped: {:.80} is not a valid {type_name}", value.to_string());
        let value_field = match value_type.format_field(value, is_v4, arena).ok_or_else(format_mismatch)? {
            (key, bytes @ Value::Bytes(_)) if self.content_type == ContentType::Json => {
                (key, Value::Str(bytes.to_text(arena)))
            }
            value_field => value_field,
        };
        let fields = [
            ("id", get_nonzero_field(metadata, "id").unwrap_or_else(|| new_uuid(arena))),
            ("origin", get_origin(metadata, timestamp_ms)),
            ("deviceName", get_nonzero_field(metadata, "deviceName").unwrap_or(names.device)),
            ("resourceName", Value::Str(name)),
            ("profileName", get_nonzero_field(metadata, "profileName").unwrap_or(names.profile)),
            ("valueType", Value::Str(type_name)),
            value_field,
        ];
        let media_type = get_nonzero_field(metadata, "mediaType").unwrap_or(Value::Str("application/text"));
        let preserved = ["units", "tags"].into_iter().filter_map(|key| Some((key, get_nonzero_field(metadata, key)?)));
        Ok(Value::from_fields(
            arena,
            fields.into_iter().chain(value_type.is_binary().then_some(("mediaType", media_type))).chain(preserved),
        ))
    }

    /// Wraps `event` in a message bus envelope. Version 2 capitalizes the keys, and version 4 embeds JSON unencoded.
    fn build_envelope<'a>(&self, event: Value<'a>, correlation_id: Value<'a>, arena: &'a Arena) -> Value<'a> {
        let content = match self.message_type {
            MessageType::Event => event,
            MessageType::Request => Value::from_fields(
                arena,
                [("apiVersion", self.api_version()), ("requestId", new_uuid(arena)), ("event", event)],
            ),
        };
        let encode_base64 = |bytes: &[u8]| Value::Str(arena.alloc_str(&BASE64.encode(bytes)));
        let (payload, content_type) = match self.content_type {
            ContentType::Cbor => (encode_base64(&cbor::encode(content)), "application/cbor"),
            ContentType::Json if self.version() == 4 => (content, "application/json"),
            ContentType::Json => (encode_base64(content.to_string().as_bytes()), "application/json"),
        };
        let fields = [
            (["ApiVersion", "apiVersion"], self.api_version()),
            (["ReceivedTopic", "receivedTopic"], Value::Str("")),
            (["CorrelationID", "correlationID"], correlation_id),
            (["RequestID", "requestID"], Value::Str("")),
            (["ErrorCode", "errorCode"], Value::Int(0)),
            (["Payload", "payload"], payload),
            (["ContentType", "contentType"], Value::Str(content_type)),
            (["QueryParams", "queryParams"], Value::Map(&[])),
        ];
        Value::from_fields(arena, fields.map(|(keys, value)| (keys[usize::from(self.version() > 2)], value)))
    }
}

/// Caches the most recently parsed metadata, because the rows of a message usually share it.
#[derive(Default)]
struct MetadataCache<'a> {
    fields: &'a [Field<'a>],
    metadata: EventMetadata<'a>,
}

impl<'a> MetadataCache<'a> {
    fn get_or_parse(&mut self, row: &ReadingRow<'a>, arena: &'a Arena) -> &EventMetadata<'a> {
        let fields = row.metadata.fields();
        if !std::ptr::eq(fields, self.fields) {
            *self = MetadataCache { fields, metadata: EventMetadata::new(fields, arena) };
        }
        &self.metadata
    }
}

/// Returns the `origin` in `metadata`, or else `default_ms` converted to nanoseconds.
fn get_origin<'a>(metadata: Value<'a>, default_ms: i64) -> Value<'a> {
    get_nonzero_field(metadata, "origin").unwrap_or(Value::Int(default_ms.saturating_mul(1_000_000)))
}
