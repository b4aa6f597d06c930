//! Clients for the systems that messages are received from and published to.
//!
//! [`mqtt`] is the MQTT client, [`pubsub`] covers Greengrass IPC, Redis and ZeroMQ, and [`kafka`] is
//! the Kafka consumer. The `source` module builds its sources on them. [`BrokerClient`] and
//! [`PassiveSubscriber`] are auxiliary connections that work over either MQTT or [`pubsub`].

pub mod backoff;
mod broker_client;
mod config;
mod connection;
mod connection_monitor;
pub mod greengrass;
pub mod kafka;
pub mod mqtt;
mod options;
mod outbox;
mod passive_subscriber;
pub mod pubsub;
pub mod tls;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

pub use self::broker_client::{BrokerClient, ClientEvent, IncomingRequest};
pub use self::config::BrokerConfig;
pub use self::options::ConnectionOptions;
pub use self::outbox::Outbox;
pub use self::passive_subscriber::PassiveSubscriber;
use crate::message::Delivery;

/// The default of `maxPacketBytes`.
const DEFAULT_MAX_PACKET_BYTES: usize = 16 << 20;

/// Completes when a connection has been closed gracefully, or when the attempt has timed out.
pub type CloseFuture = BoxFuture<'static, ()>;

/// A connection that publishes messages.
///
/// It sends the publishes in its [`Outbox`] in order, over as many reconnections as necessary, and
/// completes each one when the peer has confirmed or rejected it.
pub trait Publisher {
    fn outbox(&self) -> &Outbox;

    fn outbox_mut(&mut self) -> &mut Outbox;
}

/// A message to send. Unconfirmed publishes are stored in the journal, so the field order is part of its format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Publish {
    pub topic: String,
    #[serde(with = "serde_bytes")]
    pub payload: Vec<u8>,
    pub at_least_once: bool,
    pub retain: bool,
    /// Identifies the producer, such as a route, so that a failure can be attributed to it.
    pub sender_index: u32,
    /// The MQTT 5 correlation data of a response.
    #[serde(skip)]
    pub correlation_data: Option<Vec<u8>>,
}

impl Publish {
    /// Returns the approximate memory use.
    pub fn size_bytes(&self) -> usize {
        self.topic.len() + self.payload.len() + size_of::<Self>()
    }
}

/// A publish that the peer rejected.
#[derive(Clone, Debug)]
pub struct PublishFailure {
    pub publish: Publish,
    pub kind: FailureKind,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    /// A retry would fail in the same way.
    Permanent,
    /// The peer denies access, either to this topic or to this client.
    Unauthorized,
    /// A retry may succeed.
    Transient,
}

/// A message or a change of state on a subscribed connection.
pub enum ReceiveEvent<'a> {
    Message(&'a Delivery<'a>),
    /// A message that could not be read, with the reason. A message over `maxPacketBytes` has no payload.
    Unreadable(&'a Delivery<'a>, &'a str),
    /// A connection was established. `echoes` is true if it also receives its own publishes.
    Connected {
        echoes: bool,
    },
    /// The peer has delivered its whole backlog.
    Drained,
}

/// Returns the reason given for a message of `size_bytes` that exceeds `maxPacketBytes`.
fn describe_oversize_message(size_bytes: usize) -> String {
    format!("skipped: {size_bytes} bytes is over maxPacketBytes")
}

/// Builds a single-threaded runtime for an asynchronous client. Its tasks run on the thread that blocks on it.
pub fn build_runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// The state of a subscribing connection, for status reports.
#[derive(Clone, Default)]
pub struct ConnectionHealth {
    pub is_connected: bool,
    /// The reason for the current outage.
    pub last_error: Option<String>,
    /// The filters, or Kafka topics, whose latest subscription request the peer rejected.
    pub rejected_filters: std::collections::BTreeSet<String>,
}
