//! The Amazon Kinesis Data Streams sink. `queue` groups records into requests, and `sink` sends them.

mod config;
#[cfg(feature = "streaming-kinesis")]
mod queue;
#[cfg(feature = "streaming-kinesis")]
mod sink;

pub use config::KinesisConfig;
