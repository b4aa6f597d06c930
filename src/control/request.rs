//! Decodes a message on a command topic, executes its [`Command`], and encodes the reply.

use serde_json::{Value as Json, json};

use super::command::Command;
use super::context::ControlContext;
use super::envelope_builder::EnvelopeBuilder;
use super::protocol::{CommandFailure, CommandName, CommandTopic, parse_command_topic};
use crate::client::{IncomingRequest, Publish};
use crate::codec;
use crate::message::{Arena, BodyCase, Delivery, Format, ProcessorIdentity, topic};

/// The decoded payload of a request.
struct RequestPayload {
    /// The arguments, or the decoding error.
    arguments: Result<Json, String>,
    reply_format: Format,
    reply_to: Option<String>,
    correlation_id: Option<String>,
}

/// Executes `request`, and returns the reply if the request names a valid reply topic.
pub async fn handle_request(context: &ControlContext, request: IncomingRequest) -> Option<Publish> {
    let identity = &context.get_active_config().settings.identity;
    let CommandTopic { route_id, command_name } = parse_command_topic(identity, &request.topic)?;
    // The CONFIG_COMPONENT provider handles `set-config`, which has no reply.
    if command_name == "set-config" {
        return None;
    }
    let RequestPayload { arguments, reply_format, reply_to, correlation_id } =
        decode_payload(command_name, &request.payload)?;
    let result = async {
        let name = command_name.parse()?;
        Command::parse(name, route_id, arguments.map_err(CommandFailure::bad_arguments)?)?.execute(context).await
    };
    let body = match result.await {
        Ok(result) => json!({"ok": true, "result": result}),
        Err(failure) => json!({"ok": false, "error": failure}),
    };
    let topic = reply_to.or(request.response_topic)?;
    if !is_valid_reply_topic(identity, &topic) {
        tracing::debug!("cannot reply to {command_name:?} on {topic:?}");
        return None;
    }
    // Routes ignore envelopes with the processor's identity, so the messages in a tap reply are not processed again.
    let needs_envelope = command_name == CommandName::Tap.as_str() && reply_format == Format::Json;
    let builder =
        EnvelopeBuilder { identity, format: if needs_envelope { Format::JsonEnvelope } else { reply_format } };
    let payload = builder.encode_payload(command_name, BodyCase::COMMAND, correlation_id.as_deref(), &body);
    Some(Publish {
        topic,
        payload,
        at_least_once: true,
        correlation_data: request.correlation_data,
        ..Publish::default()
    })
}

/// Returns `None` if the payload is an envelope whose header names a command other than `command_name`.
fn decode_payload(command_name: &str, payload: &[u8]) -> Option<RequestPayload> {
    let empty =
        RequestPayload { arguments: Ok(Json::Null), reply_format: Format::Json, reply_to: None, correlation_id: None };
    if payload.trim_ascii().is_empty() {
        return Some(empty);
    }
    let arena = Arena::new();
    let delivery = Delivery { payload, ..Delivery::default() };
    let message = match codec::decode(&arena, &delivery) {
        Ok(message) => message,
        Err(error) => return Some(RequestPayload { arguments: Err(error.to_string()), ..empty }),
    };
    if message.has_envelope() && message.envelope.header.get_text("name") != command_name {
        return None;
    }
    let header = if message.has_envelope() { message.envelope.header } else { message.body };
    let get_header = |key| Some(header.get_text(key).to_owned()).filter(|text| !text.is_empty());
    Some(RequestPayload {
        arguments: Ok(json!(message.body)),
        reply_format: if message.has_envelope() { message.format } else { Format::Json },
        reply_to: get_header("reply_to"),
        correlation_id: get_header("correlation_id"),
    })
}

fn is_valid_reply_topic(identity: &ProcessorIdentity, topic: &str) -> bool {
    // A reply on one of the processor's command topics would be received as another request.
    parse_command_topic(identity, topic).is_none()
        && topic::check_publishable(topic).is_ok()
        && topic::find_reserved_class(topic, identity.includes_root).is_none()
}
