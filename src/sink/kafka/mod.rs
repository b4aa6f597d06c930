//! The Apache Kafka sink. `producer` wraps librdkafka, `client_config` builds its settings, and `sink` delivers a
//! buffer's records through it.

#[cfg(feature = "streaming-kafka")]
mod client_config;
mod config;
#[cfg(feature = "streaming-kafka")]
mod producer;
mod properties;
#[cfg(feature = "streaming-kafka")]
mod sink;

pub use config::{KafkaConfig, build_connection_sink, validate_connection};
pub use properties::Properties;
