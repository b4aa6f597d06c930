//! [`KafkaSource`], which reads Kafka as a member of a consumer group. Each partition has its own
//! stage state and clock, and a [`PartitionCursor`].
//!
//! The offsets are saved in every commit, so a gateway that keeps its partitions processes each record
//! exactly once across a crash. The group's offsets are updated after the commit, and are read only for
//! a partition that another member has processed meanwhile.

mod cursor;

use std::collections::HashMap;
use std::sync::mpsc as blocking;
use std::task::{Context, Poll, ready};
use std::thread::JoinHandle;
use std::time::Duration;

use futures_util::FutureExt;

use self::cursor::PartitionCursor;
use super::{
    CommitPriority, PartitionEvent, RouteRequirements, Source, SourceHandler, SourceSpec, SourceStatus,
    format_state_name,
};
use crate::client::kafka::{
    Consumer, ConsumerEvent, ConsumerOptions, OffsetCommit, Partition, Record, ReplayPlan, join_group,
};
use crate::client::{CloseFuture, ConnectionHealth};
use crate::message::{Arena, Delivery, Value, reset_arena};
use crate::observability::Events;
use crate::route::ClockReading;
use crate::state::append_postcard;
use crate::storage::{RecoveredState, StateSet};

/// A record whose timestamp is further in the future than this does not advance its partition's clock.
const MAX_FUTURE_MS: i64 = 60_000;
const JOIN_RETRY_INTERVAL_MS: i64 = 5000;
const THREAD_POLL_INTERVAL: Duration = Duration::from_millis(2);

pub struct KafkaSource {
    name: String,
    options: ConsumerOptions,
    lookback_ms: i64,
    consumer: Option<Consumer>,
    /// The reason why the last consumer could not be started.
    start_error: Option<String>,
    next_join_ms: i64,
    /// The threads of consumers that are leaving the group.
    leaving_threads: Vec<JoinHandle<()>>,
    /// The next event, and how many bytes of its records have been processed.
    next_event: Option<(ConsumerEvent, usize)>,
    /// The position in this list is the partition index. The list is part of the journal's format.
    partitions: Vec<(Partition, PartitionCursor)>,
    /// The last offset that was sent to the group for each partition.
    group_offsets: HashMap<Partition, OffsetCommit>,
    is_dirty: bool,
    is_stopping: bool,
    /// Rebalances that wait for the next commit. Dropping a sender lets its rebalance continue.
    waiting_rebalances: Vec<blocking::Sender<()>>,
    pending_checkpoint: PendingCheckpoint,
    arena: Arena,
    events: Events,
}

/// What is released when the commit in progress completes.
#[derive(Default)]
struct PendingCheckpoint {
    offsets: Vec<(Partition, OffsetCommit)>,
    rebalances: Vec<blocking::Sender<()>>,
}

impl KafkaSource {
    pub fn new(
        name: &str,
        options: ConsumerOptions,
        requirements: &RouteRequirements,
        recovered: &mut RecoveredState,
        events: Events,
    ) -> anyhow::Result<Self> {
        let saved = recovered.remove(&format_cursors_name(name, &options)).and_then(|mut saves| saves.pop());
        Ok(KafkaSource {
            name: name.into(),
            options,
            lookback_ms: requirements.lookback_ms,
            consumer: None,
            start_error: None,
            next_join_ms: 0,
            leaving_threads: Vec::new(),
            next_event: None,
            partitions: saved.map_or(Ok(Vec::new()), |saved| postcard::from_bytes(&saved))?,
            group_offsets: HashMap::new(),
            is_dirty: false,
            is_stopping: false,
            waiting_rebalances: Vec::new(),
            pending_checkpoint: PendingCheckpoint::default(),
            arena: Arena::new(),
            events,
        })
    }

    /// Starts a consumer. That fails only for an invalid setting or an unreadable file that a setting names.
    fn start_consumer(&mut self, now_ms: i64) {
        self.next_join_ms = now_ms + JOIN_RETRY_INTERVAL_MS;
        let next_offsets =
            self.partitions.iter().filter_map(|(partition, cursor)| Some((partition.clone(), cursor.next_offset?)));
        match join_group(&self.name, &self.options, next_offsets.collect(), self.events.clone()) {
            Ok(consumer) => self.consumer = Some(consumer),
            Err(error) => {
                self.start_error = Some(error.to_string());
                self.events.emit("broker-unavailable", &[("connection", &self.name)], error);
            }
        }
    }

    /// Leaves the group. The next consumer reads the unprocessed records again.
    fn stop_consumer(&mut self) {
        self.next_event = None;
        self.next_join_ms = 0;
        self.leaving_threads.retain(|thread| !thread.is_finished());
        self.leaving_threads.extend(self.consumer.take().map(Consumer::close));
    }

    fn take_event(&mut self) -> Option<(ConsumerEvent, usize)> {
        self.next_event.take().or_else(|| Some((self.consumer.as_mut()?.events.try_recv().ok()?, 0)))
    }

    fn find_partition_index(&self, partition: &Partition) -> Option<usize> {
        self.partitions.iter().position(|(known, _)| known == partition)
    }

    /// With a `replay_plan`, another member has advanced the partition, so its state is rebuilt from the records.
    fn assign_partition(
        &mut self,
        partition: Partition,
        replay_plan: Option<ReplayPlan>,
        handler: &mut dyn SourceHandler,
    ) {
        let known_index = self.find_partition_index(&partition);
        let index = known_index.unwrap_or(self.partitions.len());
        if replay_plan.is_some() || known_index.is_none() {
            handler.handle_partition_event(index, PartitionEvent::Opened { label: format_label(&partition) });
            self.group_offsets.remove(&partition);
            let cursor = PartitionCursor::from_replay_plan(replay_plan.unwrap_or_default());
            match known_index {
                Some(index) => self.partitions[index].1 = cursor,
                None => self.partitions.push((partition, cursor)),
            }
        }
        let cursor = &self.partitions[index].1;
        handler.handle_partition_event(
            index,
            PartitionEvent::ClockAdvanced { epoch_ms: cursor.clock_ms, is_replay: false },
        );
        handler.handle_partition_event(index, PartitionEvent::Assigned(!cursor.is_replaying()));
    }

    fn revoke_partitions(&mut self, partitions: &[Partition], handler: &mut dyn SourceHandler) {
        for partition in partitions {
            if let Some(index) = self.find_partition_index(partition) {
                handler.handle_partition_event(index, PartitionEvent::Assigned(false));
            }
            // Another member may commit this partition's offset next.
            self.group_offsets.remove(partition);
        }
    }

    /// Processes serialized records from the start of `records`, and returns the unprocessed rest.
    fn process_records<'a>(
        &mut self,
        partition: &Partition,
        mut records: &'a [u8],
        wall_ms: i64,
        handler: &mut dyn SourceHandler,
    ) -> &'a [u8] {
        let Some(index) = self.find_partition_index(partition) else { return &[] };
        let cursor = &mut self.partitions[index].1;
        loop {
            let record: Record;
            (record, records) = postcard::take_from_bytes(records).expect("the consumer thread serialized the record");
            replay_clock(record.offset, cursor, index, handler);
            let epoch_ms = record.epoch_ms.unwrap_or(wall_ms);
            let plausible_ms = if epoch_ms > wall_ms + MAX_FUTURE_MS { cursor.clock_ms } else { epoch_ms };
            cursor.advance_to_record(record.offset, plausible_ms, self.lookback_ms);

            let is_replay = cursor.is_replaying();
            handler
                .handle_partition_event(index, PartitionEvent::ClockAdvanced { epoch_ms: cursor.clock_ms, is_replay });
            let delivery = &build_delivery(&record, &partition.topic, epoch_ms, &self.arena);
            handler.handle_partition_event(index, PartitionEvent::Record { delivery, is_replay });
            reset_arena(&mut self.arena);
            replay_clock(record.offset + 1, cursor, index, handler);
            if records.is_empty() || !handler.accepts_messages() || handler.should_yield() {
                break;
            }
        }
        handler.handle_partition_event(index, PartitionEvent::Assigned(!cursor.is_replaying()));
        self.is_dirty = true;
        records
    }

    /// Advances the clock of a partition that was read to its end, so that its last window closes.
    fn advance_idle_partition(
        &mut self,
        partition: &Partition,
        idle_ms: i64,
        wall_ms: i64,
        handler: &mut dyn SourceHandler,
    ) {
        let Some(index) = self.find_partition_index(partition) else { return };
        let cursor = &mut self.partitions[index].1;
        replay_clock(i64::MAX, cursor, index, handler);
        if cursor.clock_ms > 0 {
            cursor.clock_ms = (cursor.clock_ms + idle_ms).min(wall_ms).max(cursor.clock_ms);
            handler.handle_partition_event(
                index,
                PartitionEvent::ClockAdvanced { epoch_ms: cursor.clock_ms, is_replay: false },
            );
        }
        handler.handle_partition_event(index, PartitionEvent::Assigned(true));
        let group_offset = self.group_offsets.get(partition).map(|commit| commit.offset);
        self.is_dirty |=
            cursor.compute_offset_commit(self.lookback_ms).is_some_and(|commit| Some(commit.offset) != group_offset);
    }
}

impl Source for KafkaSource {
    fn get_status(&self, _now_ms: i64) -> SourceStatus {
        let commit_priority = if !self.waiting_rebalances.is_empty() {
            CommitPriority::Urgent
        } else if self.is_dirty {
            CommitPriority::Acknowledgements
        } else {
            CommitPriority::None
        };
        SourceStatus {
            // librdkafka reconnects by itself and the partitions' clocks follow their records, so the engine need not
            // react to an outage. `get_health` reports it.
            is_connected: true,
            is_subscribed: true,
            has_queued_events: self.next_event.is_some() && !self.is_stopping,
            // The channel from the consumer thread holds only a few batches.
            needs_immediate_reads: true,
            commit_priority,
            ..SourceStatus::default()
        }
    }

    fn get_health(&self) -> ConnectionHealth {
        match &self.consumer {
            Some(consumer) => consumer.health.lock().clone(),
            None => ConnectionHealth { last_error: self.start_error.clone(), ..ConnectionHealth::default() },
        }
    }

    fn poll_batch(&mut self, now: ClockReading, handler: &mut dyn SourceHandler) {
        while let Some((event, processed_bytes)) = self.take_event() {
            match event {
                ConsumerEvent::Records(..) | ConsumerEvent::Idle(..)
                    if self.is_stopping || !handler.accepts_messages() =>
                {
                    self.next_event = Some((event, processed_bytes));
                    return;
                }
                ConsumerEvent::Records(partition, records) => {
                    let remaining = self.process_records(&partition, &records[processed_bytes..], now.wall_ms, handler);
                    if !remaining.is_empty() {
                        let processed_bytes = records.len() - remaining.len();
                        self.next_event = Some((ConsumerEvent::Records(partition, records), processed_bytes));
                    }
                }
                ConsumerEvent::Idle(partition, idle_ms) => {
                    self.advance_idle_partition(&partition, idle_ms, now.wall_ms, handler)
                }
                ConsumerEvent::Assigned(partition, replay_plan) => {
                    self.assign_partition(partition, replay_plan, handler)
                }
                ConsumerEvent::Revoked(partitions, rebalance) => {
                    self.revoke_partitions(&partitions, handler);
                    self.waiting_rebalances.push(rebalance);
                }
            }
            if handler.should_yield() {
                return;
            }
        }
    }

    fn write_checkpoint(&mut self, _is_snapshot: bool, states: &mut StateSet) -> bool {
        for (partition, cursor) in &mut self.partitions {
            if let Some(commit) = cursor.compute_offset_commit(self.lookback_ms)
                && self.group_offsets.get(partition) != Some(&commit)
            {
                self.group_offsets.insert(partition.clone(), commit.clone());
                self.pending_checkpoint.offsets.push((partition.clone(), commit));
            }
        }
        self.pending_checkpoint.rebalances.append(&mut self.waiting_rebalances);
        append_postcard(&self.partitions, states.add(format_cursors_name(&self.name, &self.options)));
        // The group's offsets must never be ahead of the saved stage state.
        std::mem::take(&mut self.is_dirty) && self.options.has_state
    }

    fn handle_commit(&mut self) {
        let checkpoint = std::mem::take(&mut self.pending_checkpoint);
        if let Some(consumer) = &self.consumer {
            for (partition, commit) in checkpoint.offsets {
                consumer.commit(partition, commit);
            }
        }
        drop(checkpoint.rebalances);
    }

    fn list_partitions(&self) -> Vec<String> {
        self.partitions.iter().map(|(partition, _)| format_label(partition)).collect()
    }

    fn reconfigure(&mut self, spec: &SourceSpec, requirements: &RouteRequirements) -> bool {
        let SourceSpec::Kafka(options) = spec else { return false };
        if options.group != self.options.group {
            return false;
        }
        if *options != self.options {
            self.options = options.clone();
            self.stop_consumer();
        }
        self.lookback_ms = requirements.lookback_ms;
        true
    }

    fn begin_stop(&mut self, _now_ms: i64) {
        self.is_stopping = true;
    }

    fn poll_transfer(&mut self, context: &mut Context, now_ms: i64, _should_read: bool) -> Poll<()> {
        if self.consumer.is_none() && now_ms >= self.next_join_ms {
            self.start_consumer(now_ms);
        }
        if self.next_event.is_none()
            && let Some(consumer) = &mut self.consumer
            && let Some(event) = ready!(consumer.events.poll_recv(context))
        {
            self.next_event = Some((event, 0));
            return Poll::Ready(());
        }
        Poll::Pending
    }

    fn close(&mut self) -> CloseFuture {
        self.stop_consumer();
        let threads = std::mem::take(&mut self.leaving_threads);
        let closing = async move {
            while !threads.iter().all(JoinHandle::is_finished) {
                tokio::time::sleep(THREAD_POLL_INTERVAL).await;
            }
        };
        closing.boxed()
    }
}

/// Returns the journal's name for the cursors. It includes the group, because offsets are valid only within one.
fn format_cursors_name(source_name: &str, options: &ConsumerOptions) -> String {
    format_state_name(source_name, &format!("kafka/{}", options.group))
}

fn format_label(partition: &Partition) -> String {
    format!("{}/{}", partition.topic, partition.number)
}

/// Applies the replay plan's clock readings up to `offset`. The windows that this closes were emitted before.
#[inline]
fn replay_clock(offset: i64, cursor: &mut PartitionCursor, partition_index: usize, handler: &mut dyn SourceHandler) {
    if cursor.replay_through(offset) {
        let event = PartitionEvent::ClockAdvanced { epoch_ms: cursor.clock_ms, is_replay: true };
        handler.handle_partition_event(partition_index, event);
    }
}

/// The record's key becomes `$meta.key`, and its headers become the other fields of `$meta`.
fn build_delivery<'a>(record: &Record<'a>, topic: &'a str, recv_ms: i64, arena: &'a Arena) -> Delivery<'a> {
    let to_value = |bytes: &'a serde_bytes::Bytes| str::from_utf8(bytes).map_or(Value::Bytes(bytes), Value::Str);
    let headers = record.headers.iter().map(|&(name, value)| (to_value(name).to_text(arena), to_value(value)));
    let headers = headers.filter(|(name, _)| *name != "key");
    let meta =
        Value::from_fields(arena, record.key.map(|key| ("key", to_value(key))).into_iter().chain(headers)).fields();
    Delivery { topic, payload: record.payload, recv_ms, meta, retained: false }
}
