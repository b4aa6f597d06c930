//! The MQTT 5 and 3.1.1 client.
//!
//! [`Session`] is the protocol state machine: it takes bytes and a time, and returns bytes and a deadline.
//! [`Socket`] transfers those bytes and reconnects. [`MqttConsumer`] adds the subscription and redelivery
//! tracking with which a persistent session delivers each message exactly once.

mod consumer;
mod filter_merge;
mod options;
pub mod packet;
mod publishing;
mod redelivery;
mod session;
mod socket;
mod subscriptions;

pub use consumer::MqttConsumer;
pub use filter_merge::merge_overlapping_filters;
pub use options::MqttOptions;
pub use packet::Version;
pub use session::{DisconnectReason, Session, SessionEvent};
pub use socket::Socket;
