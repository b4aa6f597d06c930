//! The JSON form of an envelope that EdgeCommons consumers expect on Kinesis and Kafka. Unlike [`to_json_view`], it
//! has typed fields in snake_case and bytes as plain base64, and never unwraps a command.

use super::schema::{self, FieldType, RecordSchema};
use super::write::{infer_body_case, to_command_body};
use crate::codec::to_json_view;
use crate::message::{Arena, BodyCase, Field, Message, Value};

/// Returns the sink JSON of `message`, with `extra_field` added at the top level. `message` must have an envelope.
pub fn to_sink_json<'a>(message: &Message<'a>, extra_field: Field<'a>) -> Value<'a> {
    let arena = message.arena;
    let identity = message.envelope.identity;
    let case = get_body_case(message);
    let convert_field = |&(name, value): &Field<'a>| match (name, case.and_then(schema::get_body_schema)) {
        ("body", Some(schema)) if case == Some(BodyCase::COMMAND) => {
            (name, convert_typed_record(arena, schema, to_command_body(message)))
        }
        ("body", Some(schema)) => (name, convert_typed_record(arena, schema, value)),
        ("identity", _) if identity.is_present() => {
            let derived_fields =
                [("path", Value::Str(identity.path(arena))), ("instance", Value::Str(identity.instance()))];
            (name, value.with_fields(arena, derived_fields))
        }
        _ => (name, encode_bytes_as_base64(arena, value)),
    };
    let fields =
        to_json_view(message).fields().iter().filter(|(name, _)| *name != "body_case" && *name != extra_field.0);
    Value::from_fields(
        arena,
        fields.map(convert_field).chain([("body_case", Value::Str(get_body_case_name(message))), extra_field]),
    )
}

/// Returns the name of the `body` oneof member that contains the body, or `""` if the message has no body.
pub fn get_body_case_name(message: &Message) -> &'static str {
    get_body_case(message).map_or_default(|case| match case {
        BodyCase::SIGNAL_UPDATE => "southbound_signal_update",
        BodyCase::STATE => "state_update",
        BodyCase::CONFIG => "config_update",
        BodyCase::METRIC => "metric_update",
        BodyCase::EVENT => "event",
        BodyCase::COMMAND => "command",
        BodyCase::OPAQUE => "opaque",
        _ => "structured",
    })
}

/// Returns the decoded body case or, for a JSON envelope, the case that the protobuf encoder would infer.
fn get_body_case(message: &Message) -> Option<BodyCase> {
    message.envelope.body_case.or_else(|| match message.body {
        Value::Null => None,
        Value::Bytes(_) => Some(BodyCase::OPAQUE),
        Value::Map(_) => Some(infer_body_case(message.envelope.header.get_text("name"))),
        _ => Some(BodyCase::STRUCTURED),
    })
}

/// Renames the fields that `schema` defines to snake_case and encodes bytes as base64, recursively.
fn convert_typed_record<'a>(arena: &'a Arena, schema: RecordSchema, record: Value<'a>) -> Value<'a> {
    let Value::Map(fields) = record else { return encode_bytes_as_base64(arena, record) };
    let convert_field = |&(name, value): &Field<'a>| {
        let spec = schema.iter().find(|spec| spec.name == name);
        let value = match (spec.map(|spec| spec.kind), value) {
            (Some(FieldType::Record(inner)), _) => convert_typed_record(arena, inner, value),
            (Some(FieldType::Records(inner)), Value::List(items)) => {
                Value::from_items(arena, items.iter().map(|item| convert_typed_record(arena, inner, *item)))
            }
            _ => encode_bytes_as_base64(arena, value),
        };
        (spec.map(|spec| spec.alias).filter(|alias| !alias.is_empty()).unwrap_or(name), value)
    };
    Value::Map(arena.alloc_slice_fill_iter(fields.iter().map(convert_field)))
}

fn encode_bytes_as_base64<'a>(arena: &'a Arena, value: Value<'a>) -> Value<'a> {
    match value {
        Value::Bytes(_) => Value::Str(value.to_text(arena)),
        Value::List(items) => Value::from_items(arena, items.iter().map(|item| encode_bytes_as_base64(arena, *item))),
        Value::Map(fields) => {
            Value::from_fields(arena, fields.iter().map(|&(name, value)| (name, encode_bytes_as_base64(arena, value))))
        }
        scalar => scalar,
    }
}
