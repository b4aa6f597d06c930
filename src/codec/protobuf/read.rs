//! [`EnvelopeDecoder`] decodes a protobuf envelope into [`Value`]s that borrow from the payload.

use std::cell::Cell;

use bumpalo::collections::Vec as ArenaVec;

use super::schema::{self, FieldPresence, FieldSpec, FieldType, MAX_OPAQUE_BYTES, RecordSchema, any};
use super::wire::{WireError, WireReader, WireValue};
use crate::codec::budget::get_max_values;
use crate::codec::{DecodeError, MAX_STORED_DEPTH};
use crate::message::{Arena, BodyCase, Envelope, Field, Identity, Message, Value, topic};

/// A record reserves memory for all fields of its schema, so it counts as several values.
const VALUES_PER_RECORD: usize = 4;

/// Sets the envelope and the body of `message` from its payload, which may be nested at most `depth` levels deep.
/// On failure, `message` is unchanged.
pub fn decode(message: &mut Message, depth: usize) -> Result<(), DecodeError> {
    let decoder = EnvelopeDecoder::new(message.arena, depth);
    let (envelope, body) = decoder.decode_envelope(message.delivery.payload, depth)?;
    check_envelope(&envelope).map_err(DecodeError::Envelope)?;
    if envelope.body_case == Some(BodyCase::OPAQUE)
        && matches!(body, Value::Bytes(bytes) if bytes.len() > MAX_OPAQUE_BYTES)
    {
        return Err(DecodeError::Envelope("the opaque body exceeds 65,536 bytes"));
    }
    message.envelope = envelope;
    message.body = body;
    Ok(())
}

/// Decodes a value that [`pack`](super::pack) encoded. Returns null if `packed` is invalid.
pub fn unpack<'a>(arena: &'a Arena, packed: &'a [u8]) -> Value<'a> {
    EnvelopeDecoder::new(arena, MAX_STORED_DEPTH).decode_value(packed, MAX_STORED_DEPTH).unwrap_or_default()
}

/// Checks the header and identity fields that an EdgeCommons consumer requires.
pub fn check_envelope(envelope: &Envelope) -> Result<(), &'static str> {
    let Envelope { header, identity, .. } = *envelope;
    let is_incomplete = |level: &Value| level.get_text("level").is_empty() || level.get_text("value").is_empty();
    if header.get_text("name").is_empty() || header.get_text("version").is_empty() {
        Err("header.name or header.version is empty")
    } else if !identity.is_present() {
        Ok(())
    } else if identity.hierarchy().is_empty()
        || identity.hierarchy().iter().any(is_incomplete)
        || identity.component().is_empty()
    {
        Err("identity.hier or identity.component is empty or incomplete")
    } else if topic::is_class(identity.instance()) {
        Err("identity.instance is a reserved message class name")
    } else {
        Ok(())
    }
}

impl From<WireError> for DecodeError {
    fn from(error: WireError) -> Self {
        match error {
            WireError::Truncated => DecodeError::Envelope("the payload is truncated"),
            WireError::MalformedField => DecodeError::Envelope("a field is malformed"),
            WireError::InvalidUtf8 => DecodeError::Envelope("a string is not UTF-8"),
            WireError::TooDeep => DecodeError::TooDeep,
            WireError::TooManyValues => DecodeError::TooManyValues,
        }
    }
}

#[inline(always)]
fn decode_text(bytes: &[u8]) -> Result<&str, WireError> {
    crate::message::decode_utf8(bytes).ok_or(WireError::InvalidUtf8)
}

/// Decodes into an arena. The `depth` parameter of its methods is the number of nesting levels that remain.
struct EnvelopeDecoder<'a> {
    arena: &'a Arena,
    remaining_values: Cell<usize>,
}

impl<'a> EnvelopeDecoder<'a> {
    fn new(arena: &'a Arena, max_depth: usize) -> Self {
        EnvelopeDecoder { arena, remaining_values: Cell::new(get_max_values(max_depth)) }
    }

    #[inline(always)]
    fn count_values(&self, count: usize) -> Result<(), WireError> {
        self.remaining_values.set(self.remaining_values.get().checked_sub(count).ok_or(WireError::TooManyValues)?);
        Ok(())
    }

    fn decode_envelope(&self, payload: &'a [u8], depth: usize) -> Result<(Envelope<'a>, Value<'a>), WireError> {
        let mut envelope = Envelope::default();
        let mut body = Value::Null;
        let mut tags = ArenaVec::new_in(self.arena);
        let mut has_extra_fields = false;
        let mut reader = WireReader(payload);
        while let Some((number, wire)) = reader.read_field()? {
            let WireValue::Bytes(bytes) = wire else { continue };
            match number {
                schema::HEADER_FIELD => envelope.header = self.decode_record(schema::HEADER, bytes, depth)?,
                schema::IDENTITY_FIELD => {
                    envelope.identity = Identity(self.decode_record(schema::IDENTITY, bytes, depth)?)
                }
                schema::TAGS_FIELD => tags.push(self.decode_map_entry(bytes, FieldType::Any, depth)?),
                _ => match self.decode_body(BodyCase(number), bytes, depth)? {
                    Some(value) => {
                        envelope.body_case = Some(BodyCase(number));
                        body = value;
                    }
                    None => has_extra_fields = true,
                },
            }
        }
        if !tags.is_empty() {
            envelope.tags = Value::Map(tags.into_bump_slice());
        }
        if has_extra_fields {
            envelope.extra_fields = self.decode_record(schema::EXTRA_ENVELOPE_FIELDS, payload, depth)?.fields();
        }
        Ok((envelope, body))
    }

    /// Returns `None` if `case` is not the field number of a body.
    fn decode_body(&self, case: BodyCase, bytes: &'a [u8], depth: usize) -> Result<Option<Value<'a>>, WireError> {
        let body = match (case, schema::get_body_schema(case)) {
            (BodyCase::STRUCTURED, _) => self.decode_value(bytes, depth)?,
            (BodyCase::OPAQUE, _) => Value::Bytes(bytes),
            (_, Some(schema)) => self.decode_record(schema, bytes, depth)?,
            (_, None) => return Ok(None),
        };
        // A command request is unwrapped to its `payload`.
        let is_request =
            case == BodyCase::COMMAND && body.fields().iter().all(|(key, _)| matches!(*key, "verb" | "payload"));
        Ok(Some(if is_request { body.get("payload").unwrap_or(body) } else { body }))
    }

    fn decode_record(&self, schema: RecordSchema, bytes: &'a [u8], depth: usize) -> Result<Value<'a>, WireError> {
        self.count_values(VALUES_PER_RECORD)?;
        let mut fields = ArenaVec::with_capacity_in(schema.len(), self.arena);
        // Each schema has at most one repeated field, one map field and one `Extra` field.
        let mut list = ArenaVec::new_in(self.arena);
        let mut map = ArenaVec::new_in(self.arena);
        let mut extra = ArenaVec::<Field>::new_in(self.arena);
        // Bit n is set once field number n has been read.
        let mut seen_fields = 0;
        let mut reader = WireReader(bytes);
        while let Some((number, wire)) = reader.read_field()? {
            // Most schemas number their fields consecutively from 1.
            let indexed_spec = schema.get(number as usize - 1).filter(|spec| spec.number == number);
            let Some(spec) = indexed_spec.or_else(|| schema.iter().rfind(|spec| spec.number == number)) else {
                continue;
            };
            seen_fields |= 1_u64.unbounded_shl(number);
            let includes_default = spec.presence != FieldPresence::Implicit;
            match (spec.kind, wire) {
                (FieldType::Text, WireValue::Bytes(bytes)) if includes_default || !bytes.is_empty() => {
                    fields.push((spec.name, Value::Str(decode_text(bytes)?)));
                }
                (FieldType::Uint | FieldType::TimeOf(_), WireValue::Varint(number))
                    if includes_default || number != 0 =>
                {
                    fields.push((spec.name, Value::from_u64(number)));
                }
                (FieldType::Bool, WireValue::Varint(flag)) if includes_default || flag != 0 => {
                    fields.push((spec.name, Value::Bool(flag != 0)))
                }
                (FieldType::Text, WireValue::Bytes(_))
                | (FieldType::Uint | FieldType::TimeOf(_) | FieldType::Bool, WireValue::Varint(_)) => {}
                (FieldType::Double, WireValue::Fixed64(bits)) => {
                    fields.push((spec.name, Value::from_f64(f64::from_bits(bits))))
                }
                (FieldType::Any, WireValue::Bytes(bytes)) => fields.push((spec.name, self.decode_value(bytes, depth)?)),
                (FieldType::Record(inner), WireValue::Bytes(bytes)) => {
                    fields.push((spec.name, self.decode_record(inner, bytes, depth)?))
                }
                (FieldType::Records(inner), WireValue::Bytes(bytes)) => {
                    if list.is_empty() {
                        list = ArenaVec::with_capacity_in(4, self.arena);
                    }
                    list.push(self.decode_record(inner, bytes, depth)?)
                }
                (FieldType::TextMap, WireValue::Bytes(bytes)) => {
                    map.push(self.decode_map_entry(bytes, FieldType::Text, depth)?)
                }
                (FieldType::AnyMap, WireValue::Bytes(bytes)) => {
                    map.push(self.decode_map_entry(bytes, FieldType::Any, depth)?)
                }
                (FieldType::Extra, WireValue::Bytes(bytes)) => {
                    extra.push(self.decode_map_entry(bytes, FieldType::Any, depth)?)
                }
                _ => return Err(WireError::MalformedField),
            }
        }
        let list = list.into_bump_slice();
        let map = map.into_bump_slice();
        let has_collections = !list.is_empty() || !map.is_empty();
        for spec in schema.iter().filter(|spec| has_collections || spec.presence == FieldPresence::Always) {
            match spec.kind {
                FieldType::Records(_) if !list.is_empty() => fields.push((spec.name, Value::List(list))),
                FieldType::TextMap | FieldType::AnyMap if !map.is_empty() => fields.push((spec.name, Value::Map(map))),
                _ if spec.presence == FieldPresence::Always && seen_fields >> spec.number & 1 == 0 => {
                    fields.push((spec.name, get_default_value(spec)));
                }
                _ => {}
            }
        }
        if !extra.is_empty() {
            // An extra entry overrides the typed field with the same name.
            let is_typed_field = |name: &str| schema.iter().any(|spec| spec.name == name);
            if extra.iter().any(|(name, _)| is_typed_field(name)) {
                fields.retain(|(name, _)| Value::Map(&extra).get(name).is_none());
            }
            fields.extend_from_slice_copy(&extra);
        }
        Ok(Value::Map(fields.into_bump_slice()))
    }

    /// Decodes one entry of a protobuf map whose values have the type `value_type`.
    #[inline(always)]
    fn decode_map_entry(&self, bytes: &'a [u8], value_type: FieldType, depth: usize) -> Result<Field<'a>, WireError> {
        let mut key: &[u8] = &[];
        let mut value: &[u8] = &[];
        let mut reader = WireReader(bytes);
        while let Some(field) = reader.read_field()? {
            match field {
                (1, WireValue::Bytes(bytes)) => key = bytes,
                (2, WireValue::Bytes(bytes)) => value = bytes,
                (1 | 2, _) => return Err(WireError::MalformedField),
                _ => {}
            }
        }
        let value = if let FieldType::Text = value_type {
            self.count_values(1)?;
            Value::Str(decode_text(value)?)
        } else {
            self.decode_value(value, depth)?
        };
        Ok((decode_text(key)?, value))
    }

    /// Decodes an `EcValue`.
    #[inline(always)]
    fn decode_value(&self, bytes: &'a [u8], depth: usize) -> Result<Value<'a>, WireError> {
        self.count_values(1)?;
        let mut value = Value::Null;
        let mut reader = WireReader(bytes);
        while let Some(field) = reader.read_field()? {
            value = match field {
                (any::NULL, WireValue::Varint(_)) => Value::Null,
                (any::BOOL, WireValue::Varint(flag)) => Value::Bool(flag != 0),
                (any::INT, WireValue::Varint(number)) => Value::Int(number as i64),
                (any::UINT, WireValue::Varint(number)) => Value::from_u64(number),
                (any::DOUBLE, WireValue::Fixed64(bits)) => Value::from_f64(f64::from_bits(bits)),
                (any::STRING, WireValue::Bytes(bytes)) => Value::Str(decode_text(bytes)?),
                (any::BYTES, WireValue::Bytes(bytes)) => Value::Bytes(bytes),
                (any::LIST, WireValue::Bytes(bytes)) => {
                    Value::List(self.decode_repeated(bytes, depth, Self::decode_value)?)
                }
                (any::MAP, WireValue::Bytes(bytes)) => {
                    Value::Map(self.decode_repeated(bytes, depth, |decoder, bytes, depth| {
                        decoder.decode_map_entry(bytes, FieldType::Any, depth)
                    })?)
                }
                (any::NULL..=any::MAP, _) => return Err(WireError::MalformedField),
                _ => value,
            };
        }
        Ok(value)
    }

    /// Decodes each member of an `EcList` or an `EcMap` with `decode_member`.
    #[inline(never)]
    fn decode_repeated<T>(
        &self,
        bytes: &'a [u8],
        depth: usize,
        decode_member: impl Fn(&Self, &'a [u8], usize) -> Result<T, WireError>,
    ) -> Result<&'a [T], WireError> {
        let depth = depth.checked_sub(1).ok_or(WireError::TooDeep)?;
        let mut members = ArenaVec::with_capacity_in(4, self.arena);
        let mut reader = WireReader(bytes);
        while let Some(field) = reader.read_field()? {
            match field {
                (1, WireValue::Bytes(bytes)) => members.push(decode_member(self, bytes, depth)?),
                (1, _) => return Err(WireError::MalformedField),
                _ => {}
            }
        }
        Ok(members.into_bump_slice())
    }
}

fn get_default_value(spec: &FieldSpec) -> Value<'static> {
    match spec.kind {
        FieldType::Text => Value::Str(""),
        FieldType::Bool => Value::Bool(false),
        FieldType::Double => Value::Float(0.0),
        _ => Value::List(&[]),
    }
}
