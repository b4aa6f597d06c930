//! [`SourceDriver`], which holds the engine's state for one [`Source`] of any kind: its pending
//! acknowledgements, its backpressure state and its estimates of the peer's behaviour.

use super::ack_queue::{AckBarrier, AckQueue};
use super::commit_coordinator::CommitTiming;
use super::in_flight_limit::InFlightLimitEstimator;
use super::ingestion::{BatchHandler, BatchSummary, IngestContext, is_blocked_by_spool};
use super::read_coalescing::ReadCoalescer;
use crate::observability::Events;
use crate::source::Source;
use crate::storage::StateSet;

/// A source counts as lagging once its queue has been non-empty for this long.
const LAG_THRESHOLD_MS: i64 = 20;
/// After a pause this long, a source with a full queue is read again, although that discards messages.
/// Keep-alive responses and publish confirmations arrive behind the messages, and must not wait indefinitely.
const MAX_UNREAD_PAUSE_MS: i64 = 1000;

pub struct SourceDriver {
    pub name: String,
    /// The source's index in the router.
    pub source_index: usize,
    pub source: Box<dyn Source>,
    pub acknowledgements: AckQueue,
    pub read_coalescer: ReadCoalescer,
    in_flight_limit: InFlightLimitEstimator,
    /// The sequence number of the last delivery that a started commit covers.
    checkpoint_sequence_number: u64,
    /// When backpressure began to delay queued messages.
    paused_since_ms: Option<i64>,
    /// When the source's queue last became non-empty.
    busy_since_ms: Option<i64>,
}

impl SourceDriver {
    pub fn new(name: String, source_index: usize, source: Box<dyn Source>) -> Self {
        SourceDriver {
            name,
            source_index,
            source,
            acknowledgements: AckQueue::default(),
            read_coalescer: ReadCoalescer::default(),
            in_flight_limit: InFlightLimitEstimator::default(),
            checkpoint_sequence_number: 0,
            paused_since_ms: None,
            busy_since_ms: None,
        }
    }

    pub fn is_paused(&self) -> bool {
        self.paused_since_ms.is_some()
    }

    /// Returns whether to read from the connection. While it is not read, TCP flow control slows the peer.
    pub fn should_read(&self, now_ms: i64) -> bool {
        let status = self.source.get_status(now_ms);
        !status.has_queued_events
            || self
                .paused_since_ms
                .is_some_and(|since_ms| !status.is_queue_full || now_ms - since_ms >= MAX_UNREAD_PAUSE_MS)
    }

    /// Runs one batch of the source's events through the router. Returns whether the time slice ended.
    pub fn ingest_batch(&mut self, context: &mut IngestContext) -> bool {
        let now = context.now;
        let now_ms = now.monotonic_ms;
        let source_index = self.source_index;
        let before = self.source.get_status(now_ms);
        context.outputs.backpressure.select_source(context.router.blocking_destinations(source_index));
        if is_blocked_by_spool(source_index, context.router, context.outputs) {
            context.outputs.backpressure.block_source();
        }
        if self.is_paused() && !context.outputs.backpressure.is_blocked() {
            self.paused_since_ms = None;
            if before.is_connected {
                context.router.clock_mut(source_index).resume();
            }
        }

        let is_lagging = now_ms - *self.busy_since_ms.get_or_insert(now_ms) >= LAG_THRESHOLD_MS;
        let mut handler = BatchHandler { context, source_index, is_lagging, summary: BatchSummary::default() };
        self.source.poll_batch(now, &mut handler);
        let summary = handler.summary;

        let after = self.source.get_status(now_ms);
        let is_blocked = context.outputs.backpressure.is_blocked();
        if is_blocked || !after.has_queued_events {
            self.busy_since_ms = None;
        }
        if is_blocked && after.has_queued_events {
            self.paused_since_ms.get_or_insert(now_ms);
            context.router.clock_mut(source_index).stop();
        }
        let delivery_count = after.last_sequence_number - before.last_sequence_number;
        if delivery_count > 0 {
            self.in_flight_limit.record_input(after.unacknowledged_count, now_ms);
        }
        if summary.has_connected {
            self.read_coalescer = ReadCoalescer::default();
        }
        if summary.message_count > 0 {
            // Duplicates from overlapping filters are not processed, but they count against the broker's limit.
            let message_count = delivery_count.max(summary.message_count);
            self.read_coalescer.record_input(message_count, summary.size_bytes, after.unacknowledged_count, now_ms);
        }
        summary.has_yielded
    }

    /// Makes the new deliveries wait for `required`, and acknowledges the deliveries that `durable` satisfies.
    pub fn release_acknowledgements(&mut self, required: AckBarrier, durable: AckBarrier, now_ms: i64) {
        let status = self.source.get_status(now_ms);
        if status.unacknowledged_count > 0 {
            self.acknowledgements.push_group(status.last_sequence_number, required);
        }
        if let Some(sequence_number) = self.acknowledgements.release_groups(durable) {
            self.source.acknowledge_through(sequence_number);
        }
    }

    /// Queues the source's pending output, and returns the time by which to call it again.
    pub fn poll_output(&mut self, now_ms: i64, events: &Events) -> Option<i64> {
        let lost_count = self.source.take_lost_message_count();
        if lost_count > 0 {
            let message = format_args!("{lost_count} QoS 0 messages were lost because the receive queue was full");
            events.emit("intake-blocked", &[], message);
        }
        let is_reading = self.should_read(now_ms);
        self.source.poll_output(now_ms, is_reading)
    }

    /// Returns the time by which the source needs the next commit, if it has such a deadline.
    pub fn compute_commit_deadline_ms(&self, now_ms: i64) -> Option<i64> {
        let status = self.source.get_status(now_ms);
        let uncommitted_count =
            (status.last_sequence_number - self.checkpoint_sequence_number).min(status.unacknowledged_count);
        self.in_flight_limit.compute_commit_deadline_ms(uncommitted_count, status.unacknowledged_count, now_ms)
    }

    /// Adds the source's state to the commit that is starting. Returns whether the journal must be synced.
    pub fn write_checkpoint(
        &mut self,
        is_snapshot: bool,
        timing: CommitTiming,
        states: &mut StateSet,
        events: &Events,
    ) -> bool {
        let status = self.source.get_status(timing.started_ms);
        if let Some(limit) = self.in_flight_limit.record_commit_start(status.unacknowledged_count, timing) {
            let message = format_args!(
                "the broker allows only {limit} messages in flight, which limits the rate; \
                 raise its limit (Mosquitto: max_inflight_messages) or use MQTT 5"
            );
            events.emit("broker-window", &[], message);
        }
        self.checkpoint_sequence_number = status.last_sequence_number;
        self.source.write_checkpoint(is_snapshot, states)
    }
}
