//! The [`Source`] trait, which every input implements: MQTT brokers (the local one included), Kafka,
//! Redis, ZeroMQ and Greengrass IPC.
//!
//! A source turns a connection from the `client` module into batches of events for a
//! [`SourceHandler`]. The engine provides the handler, and tells the source when its messages are
//! durable. To add a source, write a module that implements the trait and add a [`SourceSpec`] variant.

mod kafka;
mod mqtt;
mod pubsub;

use std::any::Any;
use std::task::{Context, Poll};

pub use self::mqtt::MqttSource;
use crate::client::kafka::ConsumerOptions;
use crate::client::mqtt::MqttOptions;
use crate::client::pubsub::PubSubOptions;
use crate::client::{CloseFuture, ConnectionHealth, ConnectionOptions, Publisher, ReceiveEvent};
use crate::message::Delivery;
use crate::message::topic::Filter;
use crate::observability::Events;
use crate::route::{ClockReading, LOCAL_SOURCE_NAME};
use crate::storage::{RecoveredState, StateSet};

/// The validated settings of one source.
#[derive(Clone)]
pub enum SourceSpec {
    Mqtt(Box<MqttOptions>),
    PubSub(PubSubOptions),
    Kafka(ConsumerOptions),
}

impl SourceSpec {
    /// Creates the source from its saved state, which it removes from `recovered`. It does not connect yet.
    ///
    /// # Errors
    /// Fails if the saved state cannot be decoded.
    pub fn open(
        self,
        name: &str,
        requirements: &RouteRequirements,
        recovered: &mut RecoveredState,
        events: Events,
    ) -> anyhow::Result<Box<dyn Source>> {
        Ok(match self {
            Self::Mqtt(options) => Box::new(MqttSource::new(name, *options, requirements, recovered, events)?),
            Self::PubSub(options) => Box::new(pubsub::PubSubSource::new(name, options, requirements, events)),
            Self::Kafka(options) => Box::new(kafka::KafkaSource::new(name, options, requirements, recovered, events)?),
        })
    }

    /// Returns whether the source cannot work without a writable state directory.
    pub fn needs_disk(&self) -> bool {
        matches!(self, Self::Kafka(_))
    }
}

impl From<ConnectionOptions> for SourceSpec {
    fn from(options: ConnectionOptions) -> Self {
        match options {
            ConnectionOptions::Mqtt(options) => Self::Mqtt(options),
            ConnectionOptions::PubSub(options) => Self::PubSub(options),
        }
    }
}

/// What the routes that read a source require of it.
#[derive(Default)]
pub struct RouteRequirements {
    /// Each topic filter, with whether its route accepts retained messages.
    pub filters: Vec<(Filter, bool)>,
    /// The maximum age of an input that the routes' windows still contain.
    pub lookback_ms: i64,
}

/// An input of messages.
///
/// Only [`Self::poll_transfer`] and [`Self::close`] perform I/O, and only the daemon drives them. The other
/// methods work on buffered data, so the engine can run in a simulation. Times in milliseconds are monotonic.
///
/// A source that needs acknowledgements numbers its deliveries from 1 (see [`SourceStatus::last_sequence_number`]).
/// A source that tracks its own offsets saves them in [`Self::write_checkpoint`] instead.
pub trait Source: Any {
    fn get_status(&self, now_ms: i64) -> SourceStatus;

    /// Returns what operators are shown. Unlike [`Self::get_status`], it is called only on request and may allocate.
    fn get_health(&self) -> ConnectionHealth;

    /// Passes buffered events to `handler` until there are no more, or until the handler stops accepting
    /// messages or asks to yield.
    fn poll_batch(&mut self, now: ClockReading, handler: &mut dyn SourceHandler);

    /// Acknowledges the deliveries up to and including `sequence_number`, whose results are durable.
    fn acknowledge_through(&mut self, _sequence_number: u64) {}

    /// Queues the keep-alives and publishes that are due, and returns the time by which to call it again.
    /// While `is_reading` is false, a silent peer does not cause a timeout.
    fn poll_output(&mut self, _now_ms: i64, _is_reading: bool) -> Option<i64> {
        None
    }

    /// Returns the number of messages that were discarded since the last call and will not be redelivered.
    fn take_lost_message_count(&mut self) -> u64 {
        0
    }

    /// Adds the source's state to a commit: all of it if `is_snapshot` is true, otherwise at least what changed.
    /// Returns whether the journal must be synced before that commit counts as complete.
    fn write_checkpoint(&mut self, _is_snapshot: bool, _states: &mut StateSet) -> bool {
        false
    }

    /// Reports that the last checkpoint is durable.
    fn handle_commit(&mut self) {}

    /// Returns the labels of the partitions that were restored, in the order of their indexes.
    fn list_partitions(&self) -> Vec<String> {
        Vec::new()
    }

    /// Applies the settings of a reload. Returns false, and changes nothing, if `spec` needs a new source.
    fn reconfigure(&mut self, spec: &SourceSpec, requirements: &RouteRequirements) -> bool;

    /// Sends the filter changes of [`Self::reconfigure`] to the peer. It is called once they are committed.
    fn resubscribe(&mut self, _now_ms: i64) {}

    /// Cancels all subscriptions, because a reload has removed the source.
    fn unsubscribe_all(&mut self, _now_ms: i64) {}

    /// Begins a shutdown. The source may still deliver the messages that it has been sent.
    fn begin_stop(&mut self, _now_ms: i64) {}

    fn as_publisher(&self) -> Option<&dyn Publisher> {
        None
    }

    fn as_publisher_mut(&mut self) -> Option<&mut dyn Publisher> {
        None
    }

    /// Connects, writes and, if `should_read` is true, reads. It is ready when the source's state has changed.
    fn poll_transfer(&mut self, context: &mut Context, now_ms: i64, should_read: bool) -> Poll<()>;

    /// Restarts a pending reconnect without its delay, because the peer is known to be available.
    fn skip_retry_delay(&mut self) {}

    fn close(&mut self) -> CloseFuture;
}

#[derive(Clone, Copy, Default)]
pub struct SourceStatus {
    pub is_connected: bool,
    /// The peer has responded to every subscription request.
    pub is_subscribed: bool,
    /// [`Source::poll_batch`] has events to deliver.
    pub has_queued_events: bool,
    /// Further reading would soon discard messages.
    pub is_queue_full: bool,
    /// The sequence number of the last delivery that needs an acknowledgement.
    pub last_sequence_number: u64,
    pub unacknowledged_count: u64,
    /// After [`Source::begin_stop`], the peer may still be sending messages that only this process will get.
    pub expects_more_input: bool,
    /// The peer has yet to confirm an acknowledgement or a publish.
    pub awaits_confirmation: bool,
    /// The source may receive the messages that are published through it.
    pub receives_own_publishes: bool,
    /// The source's throughput suffers if the event loop sleeps to let input accumulate.
    pub needs_immediate_reads: bool,
    /// How soon the source's state needs a checkpoint.
    pub commit_priority: CommitPriority,
}

/// How soon a commit is needed, from least to most urgent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum CommitPriority {
    #[default]
    None,
    /// The journal is outdated, but nothing waits for it.
    Low,
    /// Acknowledgements wait for the commit.
    Acknowledgements,
    /// Results, such as closed windows, are published only after the commit.
    Results,
    Urgent,
}

/// Receives the events of one [`Source::poll_batch`] call.
pub trait SourceHandler {
    /// Returns false under backpressure. The source must then keep its messages queued.
    fn accepts_messages(&self) -> bool;

    /// Returns true once the batch has used up its time slice. The source calls it after each event.
    fn should_yield(&mut self) -> bool;

    /// Returns true after the final flush of a shutdown. The source then discards its input without
    /// acknowledging it, so that the peer redelivers it after the restart.
    fn is_closed(&self) -> bool;

    /// Returns whether the routes are replaying a backlog, and wait for [`ReceiveEvent::Drained`].
    fn is_catching_up(&mut self) -> bool;

    fn handle_event(&mut self, event: ReceiveEvent);

    fn handle_partition_event(&mut self, partition_index: usize, event: PartitionEvent);
}

/// An event of a partitioned source. Each partition has its own stage state and clock.
///
/// `is_replay` marks input that was processed before and only rebuilds state, so its output is discarded.
pub enum PartitionEvent<'a> {
    /// The partition starts with empty state. Its index is either an existing one or the next unused one.
    Opened {
        label: String,
    },
    /// Whether this process is responsible for flushing the partition's windows.
    Assigned(bool),
    ClockAdvanced {
        epoch_ms: i64,
        is_replay: bool,
    },
    Record {
        delivery: &'a Delivery<'a>,
        is_replay: bool,
    },
}

/// Returns the journal's name for the state `key` of the source `source_name`.
pub fn format_state_name(source_name: &str, key: &str) -> String {
    if source_name == LOCAL_SOURCE_NAME { key.into() } else { format!("source/{source_name}/{key}") }
}
