//! Clients for publish/subscribe systems that have no sessions and no redelivery: Greengrass IPC,
//! Redis and ZeroMQ.
//!
//! Each system implements `Transport`. [`PubSubConnection`] runs a transport in a task and adds what
//! they have in common: reconnection, a bounded receive queue, an outbox, and the removal of the
//! duplicates that overlapping filters cause.

// A build without any transport never constructs most of the transport's types.
#![cfg_attr(
    not(all(feature = "greengrass", feature = "redis", feature = "zeromq")),
    allow(dead_code, unused_variables)
)]

mod connection;
#[cfg(feature = "greengrass")]
mod greengrass;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "redis")]
mod redis_queue;
mod subscription_set;
mod transport;
#[cfg(feature = "zeromq")]
mod zeromq;

use std::fmt;
use std::io;
use std::num::NonZeroU32;

pub use self::connection::{PubSubConnection, PubSubEvent};
pub use self::transport::ReceivedMessage;
use self::transport::TransportChannels;
use super::DEFAULT_MAX_PACKET_BYTES;
use super::greengrass::{Nucleus, Service};
use crate::config_types::Secret;

#[derive(Clone, Debug, PartialEq)]
pub struct PubSubOptions {
    pub address: PubSubAddress,
    /// A larger received message is reported as an error.
    pub max_message_bytes: usize,
    pub publishes_at_least_once: bool,
    pub max_publishes_per_sec: Option<NonZeroU32>,
}

impl PubSubOptions {
    pub fn new(address: PubSubAddress) -> Self {
        PubSubOptions {
            address,
            max_message_bytes: DEFAULT_MAX_PACKET_BYTES,
            publishes_at_least_once: true,
            max_publishes_per_sec: None,
        }
    }
}

/// Selects the transport, and holds everything that it needs to connect.
#[derive(Clone, Debug, PartialEq)]
pub enum PubSubAddress {
    Greengrass(Nucleus, Service),
    Redis(RedisAddress),
    /// A SUB socket that connects to the address.
    ZeroMqSubscriber {
        host: String,
        port: u16,
    },
    /// A publishing socket that binds the address.
    ZeroMqPublisher {
        host: String,
        port: u16,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct RedisAddress {
    pub host: String,
    pub port: u16,
    pub uses_tls: bool,
    pub username: Option<String>,
    pub password: Option<Secret>,
}

impl PubSubAddress {
    /// Returns the maximum number of unconfirmed publishes.
    fn max_in_flight(&self) -> usize {
        // The nucleus has a small queue for IoT Core, and rejects publishes when it is full.
        if matches!(self, Self::Greengrass(..)) { 100 } else { 255 }
    }

    /// Connects, then serves `channels` until they are closed or the connection fails.
    async fn run_transport(&self, channels: &mut TransportChannels) -> io::Result<()> {
        match self {
            #[cfg(feature = "greengrass")]
            Self::Greengrass(nucleus, service) => {
                channels.serve(greengrass::GreengrassTransport::connect(nucleus, *service)).await
            }
            #[cfg(feature = "redis")]
            Self::Redis(address) => channels.serve(redis::RedisTransport::connect(address)).await,
            #[cfg(feature = "zeromq")]
            Self::ZeroMqSubscriber { host, port } => {
                channels.serve(zeromq::ZeroMqSubscriber::connect(host, *port)).await
            }
            #[cfg(feature = "zeromq")]
            Self::ZeroMqPublisher { host, port } => channels.serve(zeromq::ZeroMqPublisher::bind(host, *port)).await,
            // Config validation rejects a transport that this build does not include.
            #[cfg(not(all(feature = "greengrass", feature = "redis", feature = "zeromq")))]
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

impl fmt::Display for PubSubAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Greengrass(_, Service::PubSub) => formatter.write_str("Greengrass publish/subscribe"),
            Self::Greengrass(_, Service::IotCore) => formatter.write_str("IoT Core through Greengrass"),
            Self::Redis(RedisAddress { host, port, .. })
            | Self::ZeroMqSubscriber { host, port }
            | Self::ZeroMqPublisher { host, port } => write!(formatter, "{host}:{port}"),
        }
    }
}
