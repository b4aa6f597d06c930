//! Encodes a [`Message`] as a protobuf envelope. A body that does not match its typed message is encoded as
//! `structured`, so that no data is lost.

use super::schema::{self, FieldPresence, FieldSpec, FieldType, MAX_OPAQUE_BYTES, RecordSchema, any};
use super::wire::{write_bytes, write_double, write_nested, write_uint};
use crate::message::{BodyCase, Field, Identity, Message, Value, time};

/// The error for a value that its typed message cannot represent without loss.
struct SchemaMismatch;

/// Appends the envelope of `message` to `out`.
pub fn encode(message: &Message, out: &mut Vec<u8>) {
    let envelope = &message.envelope;
    write_known_fields(out, schema::HEADER_FIELD, schema::HEADER, envelope.header);
    encode_identity(envelope.identity, out);
    write_map_entries(out, schema::TAGS_FIELD, envelope.tags.fields());
    for spec in schema::EXTRA_ENVELOPE_FIELDS {
        if let Some(value) = Value::Map(envelope.extra_fields).get(spec.name) {
            write_or_roll_back(out, |out| write_field(out, spec, value));
        }
    }
    write_body(message, out);
}

/// Appends the envelope's `identity` field to `out`, unless `identity` is null.
pub fn encode_identity(identity: Identity, out: &mut Vec<u8>) {
    if identity.is_present() {
        write_known_fields(out, schema::IDENTITY_FIELD, schema::IDENTITY, identity.0);
    }
}

/// Appends `text` as an `EcValue`, exactly as [`pack`] does for a string.
#[inline]
pub fn pack_text(text: &str, out: &mut Vec<u8>) {
    write_bytes(out, any::STRING, text.as_bytes());
}

/// Appends `value` as an `EcValue`. The encoding is lossless, so stages also use it to store values.
pub fn pack(value: Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => write_uint(out, any::NULL, 0),
        Value::Bool(flag) => write_uint(out, any::BOOL, flag.into()),
        Value::Int(number) => write_uint(out, any::INT, number as u64),
        Value::Uint(number) => write_uint(out, any::UINT, number),
        Value::Float(number) => write_double(out, any::DOUBLE, number),
        Value::Str(text) => pack_text(text, out),
        Value::Bytes(bytes) => write_bytes(out, any::BYTES, bytes),
        Value::List(items) => write_nested(out, any::LIST, |out| {
            for item in items {
                write_value(out, 1, *item);
            }
        }),
        Value::Map(fields) => write_nested(out, any::MAP, |out| write_map_entries(out, 1, fields)),
    }
}

fn write_body(message: &Message, out: &mut Vec<u8>) {
    let case = message.envelope.body_case.unwrap_or_else(|| infer_body_case(message.envelope.header.get_text("name")));

    match (message.body, schema::get_body_schema(case)) {
        (Value::Null, _) => {}
        (Value::Bytes(bytes), _) if bytes.len() <= MAX_OPAQUE_BYTES => {
            if Value::Map(message.envelope.extra_fields).get("content_type").is_none() {
                write_bytes(out, schema::EXTRA_ENVELOPE_FIELDS[0].number, b"application/octet-stream");
            }
            write_bytes(out, BodyCase::OPAQUE.0, bytes);
        }
        (Value::Map(_), Some(schema)) => {
            let record = if case == BodyCase::COMMAND { to_command_body(message) } else { message.body };
            let is_written =
                write_or_roll_back(out, |out| write_nested(out, case.0, |out| write_record(out, schema, record)));
            if !is_written {
                write_value(out, BodyCase::STRUCTURED.0, message.body);
            }
        }
        (body, _) => write_value(out, BodyCase::STRUCTURED.0, body),
    }
}

/// Returns the body case for a message whose `header.name` is `name`.
pub fn infer_body_case(name: &str) -> BodyCase {
    match (name, name.to_ascii_lowercase().as_str()) {
        ("SouthboundSignalUpdate" | "Telemetry", _) => BodyCase::SIGNAL_UPDATE,
        (_, "state") => BodyCase::STATE,
        ("Config" | "Configuration", _) | (_, "cfg") => BodyCase::CONFIG,
        ("Metric" | "metric", _) => BodyCase::METRIC,
        ("Event", _) | (_, "evt") => BodyCase::EVENT,
        _ => BodyCase::STRUCTURED,
    }
}

/// Returns the body as a `CommandMessage` record, and wraps it as the `payload` if it is an unwrapped request.
pub fn to_command_body<'a>(message: &Message<'a>) -> Value<'a> {
    let body = message.body;
    let verb = ("verb", body.get("verb").unwrap_or(Value::Str(message.envelope.header.get_text("name"))));
    if ["payload", "ok", "result", "error"].iter().any(|key| body.get(key).is_some()) {
        body.with_fields(message.arena, [verb])
    } else {
        Value::from_fields(message.arena, [verb, ("payload", body)])
    }
}

/// Calls `write`, and removes the bytes that it appended if it fails. Returns whether it succeeded.
fn write_or_roll_back(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Result<(), SchemaMismatch>) -> bool {
    let start = out.len();
    let is_written = write(out).is_ok();
    if !is_written {
        out.truncate(start);
    }
    is_written
}

/// Writes the fields of `record` that match `schema` and skips the others. This is for the header and the identity,
/// which have no `structured` fallback.
fn write_known_fields(out: &mut Vec<u8>, number: u32, schema: RecordSchema, record: Value) {
    write_nested(out, number, |out| {
        for spec in schema {
            if let Some(value) = find_field_value(schema, spec, record) {
                write_or_roll_back(out, |out| write_field(out, spec, value));
            }
        }
    });
}

/// Writes every field of `record`. Keys that `schema` does not define go into its `extra` map.
fn write_record(out: &mut Vec<u8>, schema: RecordSchema, record: Value) -> Result<(), SchemaMismatch> {
    let Value::Map(fields) = record else { return Err(SchemaMismatch) };
    let (specs, extra) = match schema {
        [specs @ .., extra @ FieldSpec { kind: FieldType::Extra, .. }] => (specs, Some(extra.number)),
        specs => (specs, None),
    };
    for spec in specs {
        match find_field_value(specs, spec, record) {
            Some(value) => write_field(out, spec, value)?,
            None if spec.presence == FieldPresence::Always => return Err(SchemaMismatch),
            None => {}
        }
    }
    let matches_key = |spec: &FieldSpec, key: &str| {
        spec.name == key || (spec.alias == key && !key.is_empty() && record.get(spec.name).is_none())
    };
    for field in fields.iter().filter(|(key, _)| !specs.iter().any(|spec| matches_key(spec, key))) {
        write_map_entries(out, extra.ok_or(SchemaMismatch)?, std::slice::from_ref(field));
    }
    Ok(())
}

/// Returns the value for `spec` in `record`: by name, by alias, or derived from its RFC 3339 field.
fn find_field_value<'a>(specs: &[FieldSpec], spec: &FieldSpec, record: Value<'a>) -> Option<Value<'a>> {
    let explicit_value =
        record.get(spec.name).or_else(|| record.get(Some(spec.alias).filter(|alias| !alias.is_empty())?));
    explicit_value.or_else(|| {
        let FieldType::TimeOf(source) = spec.kind else { return None };
        let text = match specs.iter().find(|spec| spec.name == source) {
            Some(source) => find_field_value(specs, source, record),
            None => record.get(source),
        };
        time::parse_rfc3339(text?.as_str()?).filter(|ms| *ms > 0).map(Value::Int)
    })
}

fn write_field(out: &mut Vec<u8>, spec: &FieldSpec, value: Value) -> Result<(), SchemaMismatch> {
    let number = spec.number;
    match (spec.kind, value) {
        (FieldType::Text, Value::Str(text)) => write_bytes(out, number, text.as_bytes()),
        (FieldType::Uint | FieldType::TimeOf(_), Value::Int(integer @ 0..)) => write_uint(out, number, integer as u64),
        (FieldType::Uint | FieldType::TimeOf(_), Value::Uint(integer)) => write_uint(out, number, integer),
        (FieldType::Bool, Value::Bool(flag)) => write_uint(out, number, flag.into()),
        (FieldType::Double, Value::Float(float)) => write_double(out, number, float),
        (FieldType::Double, Value::Int(integer)) if integer.unsigned_abs() <= 1 << 53 => {
            write_double(out, number, integer as f64)
        }
        (FieldType::Any, value) => write_value(out, number, value),
        (FieldType::AnyMap, Value::Map(fields)) => write_map_entries(out, number, fields),
        (FieldType::TextMap, Value::Map(fields)) => {
            for (key, value) in fields {
                let text = value.as_str().ok_or(SchemaMismatch)?;
                write_nested(out, number, |out| {
                    write_bytes(out, 1, key.as_bytes());
                    write_bytes(out, 2, text.as_bytes());
                });
            }
        }
        (FieldType::Record(inner), record) => write_nested(out, number, |out| write_record(out, inner, record))?,
        (FieldType::Records(inner), Value::List(records)) => {
            for record in records {
                write_nested(out, number, |out| write_record(out, inner, *record))?;
            }
        }
        _ => return Err(SchemaMismatch),
    }
    Ok(())
}

fn write_value(out: &mut Vec<u8>, number: u32, value: Value) {
    write_nested(out, number, |out| pack(value, out));
}

fn write_map_entries(out: &mut Vec<u8>, number: u32, fields: &[Field]) {
    for (key, value) in fields {
        write_nested(out, number, |out| {
            write_bytes(out, 1, key.as_bytes());
            write_value(out, 2, *value);
        });
    }
}
