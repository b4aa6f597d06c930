//! The [`Transport`] for Greengrass IPC: local publish/subscribe, and publishing to AWS IoT Core.

use std::borrow::Cow;
use std::io;

use base64::Engine;
use hashbrown::HashMap;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::transport::{ReceivedMessage, SubscriptionId, Transport, TransportEvent};
use crate::client::greengrass::{Connection, Frame, Nucleus, Service};
use crate::client::{FailureKind, Publish};
use crate::message::BASE64;
use crate::message::topic::Filter;

/// AWS IoT Core's limit on the size of a packet.
const MAX_IOT_CORE_PACKET_BYTES: usize = 128 << 10;
/// The size of a PUBLISH packet without its topic and payload, at most.
const PACKET_OVERHEAD_BYTES: usize = 10;
/// Publishing waits while this many bytes have not been written to the nucleus.
const MAX_UNWRITTEN_BYTES: usize = 256 << 10;

pub struct GreengrassTransport {
    connection: Connection,
    service: Service,
    /// The open operations, by stream id.
    operations: HashMap<i32, IpcOperation>,
}

enum IpcOperation {
    Publish { sequence_number: u64 },
    Subscription { id: SubscriptionId, filter: Filter, is_confirmed: bool },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SubscriptionResponse<'a> {
    #[serde(borrow)]
    binary_message: Option<IpcMessage<'a, Base64Text<'a>>>,
    json_message: Option<IpcMessage<'a, &'a RawValue>>,
}

#[derive(Deserialize)]
struct Base64Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
struct IpcMessage<'a, T> {
    message: Option<T>,
    /// A nucleus before version 2.6 omits it. It has no wildcards either, so the filter is the topic.
    #[serde(borrow)]
    context: Option<MessageContext<'a>>,
}

#[derive(Deserialize)]
struct MessageContext<'a> {
    #[serde(borrow)]
    topic: Cow<'a, str>,
}

impl GreengrassTransport {
    pub async fn connect(nucleus: &Nucleus, service: Service) -> io::Result<Self> {
        Ok(GreengrassTransport { connection: nucleus.connect().await?, service, operations: HashMap::new() })
    }

    /// Queues the request for `publish`, and returns its stream id.
    fn open_publish_stream(&mut self, publish: &Publish) -> io::Result<i32> {
        let topic = &publish.topic;
        let payload = BASE64.encode(&publish.payload);
        match self.service {
            Service::PubSub => {
                let request = json!({"topic": topic, "publishMessage": {"binaryMessage": {"message": payload}}});
                self.connection.open_stream("PublishToTopic", &request)
            }
            Service::IotCore => {
                let qos = if publish.at_least_once { "1" } else { "0" };
                let request = json!({"topicName": topic, "qos": qos, "payload": payload, "retain": publish.retain});
                self.connection.open_stream("PublishToIoTCore", &request)
            }
        }
    }

    /// Transfers bytes in both directions once, and handles every complete frame. It is safe to cancel.
    async fn transfer_frames(&mut self, events: &mut Vec<TransportEvent>) -> io::Result<()> {
        self.connection.transfer_bytes().await?;
        while let Some(frame) = self.connection.parse_frame()? {
            events.extend(self.handle_frame(&frame)?);
        }
        Ok(())
    }

    fn handle_frame(&mut self, frame: &Frame) -> io::Result<Option<TransportEvent>> {
        let error = frame.parse_error();
        let event = match self.operations.get_mut(&frame.stream_id) {
            None => return Ok(None),
            Some(&mut IpcOperation::Publish { sequence_number }) => {
                self.operations.remove(&frame.stream_id);
                let failure = error.map(|(code, message)| classify_publish_error(&code, &message));
                TransportEvent::Published { sequence_number, failure }
            }
            Some(IpcOperation::Subscription { id, is_confirmed: is_confirmed @ false, .. }) => {
                *is_confirmed = true;
                let id = *id;
                if error.is_some() {
                    self.operations.remove(&frame.stream_id);
                }
                TransportEvent::Subscribed { id, error: error.map(|(code, _)| code) }
            }
            Some(IpcOperation::Subscription { filter, .. }) if error.is_some() || frame.is_last() => {
                return Err(io::Error::other(format!("the nucleus ended the subscription to {}", filter.as_str())));
            }
            Some(IpcOperation::Subscription { id, filter, .. }) => match parse_message(&frame.payload, filter) {
                Ok(message) => TransportEvent::Message { subscription_id: Some(*id), message },
                Err(error) => {
                    tracing::warn!("the nucleus sent an unreadable message for {}: {error}", filter.as_str());
                    return Ok(None);
                }
            },
        };
        Ok(Some(event))
    }
}

impl Transport for GreengrassTransport {
    async fn subscribe(&mut self, id: SubscriptionId, filter: Filter, _: &mut Vec<TransportEvent>) -> io::Result<()> {
        let request = json!({"topic": filter.as_str(), "receiveMode": "RECEIVE_MESSAGES_FROM_OTHERS"});
        let stream_id = self.connection.open_stream("SubscribeToTopic", &request)?;
        self.operations.insert(stream_id, IpcOperation::Subscription { id, filter, is_confirmed: false });
        Ok(())
    }

    async fn unsubscribe(&mut self, removed_id: SubscriptionId) -> io::Result<()> {
        let is_removed =
            |operation: &IpcOperation| matches!(operation, IpcOperation::Subscription { id, .. } if *id == removed_id);
        for (stream_id, _) in self.operations.extract_if(|_, operation| is_removed(operation)) {
            self.connection.terminate_stream(stream_id)?;
        }
        Ok(())
    }

    async fn publish(&mut self, batch: Vec<(u64, Publish)>, events: &mut Vec<TransportEvent>) -> io::Result<()> {
        for (sequence_number, publish) in batch {
            let packet_bytes = publish.topic.len() + publish.payload.len() + PACKET_OVERHEAD_BYTES;
            if self.service == Service::IotCore && packet_bytes > MAX_IOT_CORE_PACKET_BYTES {
                let reason = format!("AWS IoT Core accepts no packet over {MAX_IOT_CORE_PACKET_BYTES} bytes");
                events.push(TransportEvent::Published {
                    sequence_number,
                    failure: Some((FailureKind::Permanent, reason)),
                });
                continue;
            }
            while self.connection.unwritten_bytes() >= MAX_UNWRITTEN_BYTES {
                self.transfer_frames(events).await?;
            }
            let stream_id = self.open_publish_stream(&publish)?;
            self.operations.insert(stream_id, IpcOperation::Publish { sequence_number });
        }
        Ok(())
    }

    async fn receive(&mut self, events: &mut Vec<TransportEvent>) -> io::Result<()> {
        self.transfer_frames(events).await
    }

    async fn flush(&mut self) -> io::Result<()> {
        self.connection.flush().await
    }
}

fn classify_publish_error(code: &str, message: &str) -> (FailureKind, String) {
    let (kind, summary) = match code {
        "UnauthorizedError" => (FailureKind::Unauthorized, "not authorized"),
        "InvalidArgumentsError" => (FailureKind::Permanent, "invalid topic or payload"),
        _ => (FailureKind::Transient, "service error"),
    };
    (kind, format!("the nucleus rejected the publish: {summary} ({code}: {message})"))
}

fn parse_message(frame_payload: &[u8], filter: &Filter) -> anyhow::Result<ReceivedMessage> {
    let (payload, context) = match serde_json::from_str(str::from_utf8(frame_payload)?)? {
        SubscriptionResponse { binary_message: Some(IpcMessage { message, context }), .. } => {
            (BASE64.decode(message.as_ref().map_or("", |text| &text.0))?, context)
        }
        SubscriptionResponse { json_message: Some(IpcMessage { message, context }), .. } => {
            (message.map_or("null", RawValue::get).into(), context)
        }
        _ => anyhow::bail!("it has neither a binaryMessage nor a jsonMessage"),
    };
    let topic = context.map_or_else(|| filter.as_str().into(), |context| context.topic.into_owned());
    Ok(ReceivedMessage { topic, payload: payload.into(), error: None })
}
