//! The two [`Transport`]s for ZeroMQ publish/subscribe. As in EdgeX, a message is a topic frame followed by a
//! payload frame.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::net::TcpStream;
use zeromq::{Socket, SocketRecv, SocketSend, SubSocket, XPubSocket, ZmqError, ZmqMessage};

use super::transport::{ReceivedMessage, SubscriptionId, Transport, TransportEvent, confirm_batch};
use crate::client::Publish;
use crate::message::topic::Filter;

/// The delay between the first subscriber and the first publish. Subscribers that were waiting for the port to open
/// reconnect within about this interval.
const SUBSCRIBER_GRACE_PERIOD: Duration = Duration::from_millis(300);

/// A SUB socket. After the first connection, the library reconnects by itself.
pub struct ZeroMqSubscriber {
    socket: SubSocket,
    filters: BTreeMap<Filter, SubscriptionId>,
}

impl ZeroMqSubscriber {
    pub async fn connect(host: &str, port: u16) -> io::Result<Self> {
        // The library retries a closed port without reporting an error, so the port is probed first.
        TcpStream::connect((host, port)).await?;
        let mut socket = SubSocket::new();
        socket.connect(&format_endpoint(host, port)).await.map_err(to_io_error)?;
        // A single-frame message has no topic that a prefix could match, so all messages are requested.
        socket.subscribe("").await.map_err(to_io_error)?;
        Ok(ZeroMqSubscriber { socket, filters: BTreeMap::new() })
    }

    /// Returns the topic of a single-frame message, which is derived from the first filter in alphabetical order.
    fn build_default_topic(&self) -> String {
        let first_filter = self.filters.keys().next().map_or_default(Filter::as_str);
        first_filter.trim_end_matches("/#").replace(['+', '#'], "_")
    }
}

impl Transport for ZeroMqSubscriber {
    async fn subscribe(
        &mut self,
        id: SubscriptionId,
        filter: Filter,
        events: &mut Vec<TransportEvent>,
    ) -> io::Result<()> {
        self.filters.insert(filter, id);
        events.push(TransportEvent::Subscribed { id, error: None });
        Ok(())
    }

    async fn unsubscribe(&mut self, removed_id: SubscriptionId) -> io::Result<()> {
        self.filters.retain(|_, id| *id != removed_id);
        Ok(())
    }

    async fn receive(&mut self, events: &mut Vec<TransportEvent>) -> io::Result<()> {
        // Messages stay in the socket until the filters that determine the default topic are known.
        if self.filters.is_empty() {
            return std::future::pending().await;
        }
        let frames = self.socket.recv().await.map_err(to_io_error)?.into_vec();
        let (topic, payload) = match &frames[..] {
            [] => return Ok(()),
            [payload] => (self.build_default_topic(), payload.clone()),
            [topic, payload, ..] => (String::from_utf8_lossy(topic).into(), payload.clone()),
        };
        let error = (frames.len() > 2)
            .then(|| format!("a ZeroMQ message has {} frames; expected a topic and a payload", frames.len()));
        events.push(TransportEvent::Message {
            subscription_id: None,
            message: ReceivedMessage { topic, payload, error },
        });
        Ok(())
    }
}

/// An XPUB socket. Unlike a PUB socket, it reports subscriptions, and it waits for a slow subscriber instead of
/// dropping messages.
pub struct ZeroMqPublisher {
    socket: XPubSocket,
    has_subscriber: bool,
}

impl ZeroMqPublisher {
    pub async fn bind(host: &str, port: u16) -> io::Result<Self> {
        let mut socket = XPubSocket::new();
        socket.bind(&format_endpoint(host, port)).await.map_err(to_io_error)?;
        Ok(ZeroMqPublisher { socket, has_subscriber: false })
    }
}

impl Transport for ZeroMqPublisher {
    async fn publish(&mut self, batch: Vec<(u64, Publish)>, events: &mut Vec<TransportEvent>) -> io::Result<()> {
        if !self.has_subscriber {
            while !self.has_subscriber {
                self.receive(events).await?;
            }
            tokio::time::sleep(SUBSCRIBER_GRACE_PERIOD).await;
        }
        // A subscription takes effect only after it has been read from the socket.
        while let Some(Ok(_)) = self.socket.recv().now_or_never() {}
        for (_, publish) in &batch {
            let mut message = ZmqMessage::from(publish.topic.clone());
            message.push_back(publish.payload.clone().into());
            self.socket.send(message).await.map_err(to_io_error)?;
        }
        confirm_batch(&batch, events);
        Ok(())
    }

    async fn receive(&mut self, _: &mut Vec<TransportEvent>) -> io::Result<()> {
        // An error concerns one subscriber, which the library has already disconnected.
        self.has_subscriber |= self.socket.recv().await.is_ok();
        Ok(())
    }
}

fn to_io_error(error: ZmqError) -> io::Error {
    io::Error::other(format!("ZeroMQ: {error}"))
}

fn format_endpoint(host: &str, port: u16) -> String {
    if host.contains(':') { format!("tcp://[{host}]:{port}") } else { format!("tcp://{host}:{port}") }
}
