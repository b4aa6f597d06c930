//! [`Consumer`], a member of a Kafka consumer group. `source::kafka` builds the Kafka source on it.

#[cfg(feature = "streaming-kafka")]
mod consumer;
#[cfg(feature = "streaming-kafka")]
mod headers;
#[cfg(feature = "streaming-kafka")]
mod health;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc as blocking;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

#[cfg(feature = "streaming-kafka")]
pub use self::consumer::join_group;
use crate::client::ConnectionHealth;
use crate::config_types::Secret;

/// The resolved settings of a consumer.
#[derive(Clone, PartialEq)]
pub struct ConsumerOptions {
    /// The librdkafka configuration properties.
    pub settings: Vec<(String, Secret)>,
    pub group: String,
    pub topics: BTreeSet<String>,
    /// True if a route on this source has keyed state.
    pub has_state: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Partition {
    pub topic: String,
    pub number: i32,
}

#[derive(Serialize, Deserialize)]
pub struct Record<'a> {
    pub offset: i64,
    pub epoch_ms: Option<i64>,
    #[serde(borrow)]
    pub headers: Vec<(&'a serde_bytes::Bytes, &'a serde_bytes::Bytes)>,
    pub key: Option<&'a serde_bytes::Bytes>,
    pub payload: &'a serde_bytes::Bytes,
}

/// The consumer group's entry for a partition: the start offset, and a [`ReplayPlan`] as its metadata.
#[derive(Clone, PartialEq)]
pub struct OffsetCommit {
    pub offset: i64,
    pub replay: ReplayPlan,
}

/// The data for rebuilding open windows. Other gateways read it as JSON, so a format change needs a new `version`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ReplayPlan {
    pub version: u8,
    /// Pairs of an offset and the stage clock immediately before its record. The outputs of all records before the
    /// last offset are durable.
    pub clock: Vec<(i64, i64)>,
}

impl ReplayPlan {
    pub const VERSION: u8 = 1;
}

pub enum ConsumerEvent {
    /// The partition was assigned. If there is a [`ReplayPlan`], the local state of the partition is invalid.
    Assigned(Partition, Option<ReplayPlan>),
    /// Concatenated [`Record`]s, serialized with postcard.
    Records(Partition, Vec<u8>),
    /// The partition has been idle for this many additional milliseconds.
    Idle(Partition, i64),
    /// The partitions were revoked. Drop the sender after passing their final offsets to [`Consumer::commit`].
    Revoked(Vec<Partition>, blocking::Sender<()>),
}

/// The handle of a consumer thread. Dropping it makes the thread leave the group.
pub struct Consumer {
    pub events: mpsc::Receiver<ConsumerEvent>,
    pub health: Arc<Mutex<ConnectionHealth>>,
    commit_sender: blocking::Sender<(Partition, OffsetCommit)>,
    thread: JoinHandle<()>,
}

impl Consumer {
    pub fn commit(&self, partition: Partition, commit: OffsetCommit) {
        self.commit_sender.send((partition, commit)).ok();
    }

    /// Starts leaving the group, and returns the thread, which exits after it has left.
    pub fn close(self) -> JoinHandle<()> {
        self.thread
    }
}

#[cfg(not(feature = "streaming-kafka"))]
pub fn join_group(
    _: &str,
    _: &ConsumerOptions,
    _: std::collections::HashMap<Partition, i64>,
    _: crate::observability::Events,
) -> anyhow::Result<Consumer> {
    anyhow::bail!(crate::config_types::format_missing_feature("Kafka client", "streaming-kafka"))
}
