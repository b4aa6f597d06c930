//! [`ConsumerThread`], which polls librdkafka and sends batches of records to the owner of the [`Consumer`].
//!
//! Every record that the thread sends is processed, so a reassigned partition continues after its last sent record.
//! It starts at the group's [`OffsetCommit`] only if another member has advanced further in the meantime.

use std::collections::{HashMap, HashSet};
use std::sync::mpsc as blocking;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Message};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};
use tokio::sync::mpsc;

use super::headers::read_headers;
use super::health::HealthMonitor;
use super::{Consumer, ConsumerEvent, ConsumerOptions, OffsetCommit, Partition, Record, ReplayPlan};
use crate::observability::Events;
use crate::state::append_postcard;

const BATCH_BYTES: usize = 128 << 10;
const POLL_TIMEOUT: Duration = Duration::from_millis(100);
const MAINTENANCE_INTERVAL: Duration = Duration::from_millis(500);
/// A partition is idle once it has been read to its end offset and has had no record for this duration.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// The maximum time that a rebalance waits for the final commit. After it, the next owner repeats some records.
const REVOKE_TIMEOUT: Duration = Duration::from_secs(2);

/// Starts a consumer thread. `next_offsets` has the next offset of each partition whose state was recovered.
pub fn join_group(
    name: &str,
    options: &ConsumerOptions,
    next_offsets: HashMap<Partition, i64>,
    events: Events,
) -> anyhow::Result<Consumer> {
    let (sender, receiver) = mpsc::channel(8);
    let (commit_sender, commit_receiver) = blocking::channel();
    let mut settings = ClientConfig::new();
    // The default prefetches 64 MiB, and then pauses fetching for one second.
    settings.set("queued.max.messages.kbytes", "4096").set("fetch.queue.backoff.ms", "5");
    settings.set("auto.offset.reset", "earliest").set("fetch.max.bytes", "4194304");
    settings.extend(options.settings.iter().map(|(name, value)| (name.clone(), value.expose().to_owned())));
    settings.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");

    let state = ConsumerState {
        next_offsets,
        idle_deadlines: HashMap::new(),
        batch: None,
        commit_receiver,
        latest_commits: HashMap::new(),
    };
    let monitor = HealthMonitor::new(options.topics.clone());
    let health = monitor.health.clone();
    let context = ConsumerThread { name: name.into(), monitor, sender, state: state.into(), events };
    let consumer: BaseConsumer<ConsumerThread> = match settings.create_with_context(context) {
        // The full error text contains the setting's value, which may be a secret.
        Err(KafkaError::ClientConfig(_, reason, ..)) => anyhow::bail!(reason),
        consumer => consumer?,
    };
    consumer.subscribe(&options.topics.iter().map(String::as_str).collect::<Vec<_>>())?;
    let reports_idle_partitions = options.has_state;
    let thread = std::thread::Builder::new().name(format!("kafka {name}"));
    let thread = thread.spawn(move || consumer.context().run_poll_loop(&consumer, reports_idle_partitions))?;
    Ok(Consumer { events: receiver, health, commit_sender, thread })
}

struct ConsumerThread {
    name: String,
    sender: mpsc::Sender<ConsumerEvent>,
    state: Mutex<ConsumerState>,
    monitor: HealthMonitor,
    events: Events,
}

struct ConsumerState {
    /// For each partition, the offset after the last record that was sent to the owner.
    next_offsets: HashMap<Partition, i64>,
    /// For each assigned partition, the instant after which further time without a record counts as idle time.
    idle_deadlines: HashMap<Partition, Instant>,
    batch: Option<RecordBatch>,
    commit_receiver: blocking::Receiver<(Partition, OffsetCommit)>,
    latest_commits: HashMap<Partition, OffsetCommit>,
}

struct RecordBatch {
    partition: Partition,
    records: Vec<u8>,
    next_offset: i64,
}

fn list_partitions(list: &TopicPartitionList) -> Vec<Partition> {
    list.elements().iter().map(|entry| Partition { topic: entry.topic().into(), number: entry.partition() }).collect()
}

impl ConsumerThread {
    fn run_poll_loop(&self, consumer: &BaseConsumer<Self>, reports_idle_partitions: bool) {
        let mut last_maintenance = Instant::now();
        let mut has_batch = false;
        while !self.sender.is_closed() {
            let polled = consumer.poll(if has_batch { Duration::ZERO } else { POLL_TIMEOUT });
            let state = &mut self.state.lock();
            match polled {
                Some(Ok(message)) => self.append_record(state, &message),
                Some(Err(error)) => self.handle_error(&error, &error),
                None => self.send_batch(state),
            }
            has_batch = state.batch.is_some();
            if !has_batch && last_maintenance.elapsed() >= MAINTENANCE_INTERVAL {
                self.commit_offsets(consumer, state, CommitMode::Async);
                if reports_idle_partitions && let Err(error) = self.report_idle_partitions(consumer, state) {
                    tracing::debug!("cannot check for idle partitions: {error}");
                }
                self.monitor.probe_cluster(consumer);
                last_maintenance = Instant::now();
            }
        }
    }

    fn append_record(&self, state: &mut ConsumerState, message: &BorrowedMessage) {
        let is_other_partition = |batch: &RecordBatch| {
            (batch.partition.number, &*batch.partition.topic) != (message.partition(), message.topic())
        };
        if state.batch.as_ref().is_some_and(is_other_partition) {
            self.send_batch(state);
        }
        let batch = state.batch.get_or_insert_with(|| {
            let partition = Partition { topic: message.topic().into(), number: message.partition() };
            RecordBatch { partition, records: Vec::new(), next_offset: 0 }
        });
        let record = Record {
            offset: message.offset(),
            epoch_ms: message.timestamp().to_millis(),
            headers: read_headers(message).map(|(name, value)| (name.into(), value.into())).collect(),
            key: message.key().map(Into::into),
            payload: message.payload().unwrap_or_default().into(),
        };
        append_postcard(&record, &mut batch.records);
        batch.next_offset = record.offset + 1;
        if batch.records.len() >= BATCH_BYTES {
            self.send_batch(state);
        }
    }

    fn send_batch(&self, state: &mut ConsumerState) {
        let Some(RecordBatch { partition, records, next_offset }) = state.batch.take() else { return };
        state.next_offsets.insert(partition.clone(), next_offset);
        self.sender.blocking_send(ConsumerEvent::Records(partition.clone(), records)).ok();
        if let Some(deadline) = state.idle_deadlines.get_mut(&partition) {
            *deadline = Instant::now() + IDLE_TIMEOUT;
        }
    }

    /// Reports the idle partitions. An outage or a slow fetch also yields no records, so the end offset is checked.
    fn report_idle_partitions(&self, consumer: &BaseConsumer<Self>, state: &mut ConsumerState) -> KafkaResult<()> {
        let now = Instant::now();
        let positions = consumer.position()?;
        let mut idle_candidates: Vec<_> =
            state.idle_deadlines.iter_mut().filter(|(_, deadline)| **deadline < now).collect();
        idle_candidates.sort_by_key(|(_, deadline)| **deadline);
        for (partition, deadline) in idle_candidates.into_iter().take_while(|_| now.elapsed() < POLL_TIMEOUT) {
            let idle_ms = (now - *deadline).as_millis() as i64;
            *deadline = now;
            let (_, end_offset) =
                consumer.fetch_watermarks(&partition.topic, partition.number, Duration::from_secs(1))?;
            // Unlike `next_offsets`, the position also advances past transaction markers, which are not records.
            let position =
                positions.find_partition(&partition.topic, partition.number).and_then(|entry| entry.offset().to_raw());
            if position.max(state.next_offsets.get(partition).copied()) >= Some(end_offset) {
                self.sender.blocking_send(ConsumerEvent::Idle(partition.clone(), idle_ms)).ok();
            }
        }
        Ok(())
    }

    fn commit_offsets(&self, consumer: &BaseConsumer<Self>, state: &mut ConsumerState, mode: CommitMode) {
        let mut updated_partitions = HashSet::new();
        for (partition, commit) in
            state.commit_receiver.try_iter().filter(|(partition, _)| state.idle_deadlines.contains_key(partition))
        {
            state.latest_commits.insert(partition.clone(), commit);
            updated_partitions.insert(partition);
        }
        // An asynchronous commit may have failed without an error report, so the final commit includes all partitions.
        let is_final_commit = matches!(mode, CommitMode::Sync);
        let mut list = TopicPartitionList::new();
        for (partition, commit) in state
            .latest_commits
            .iter()
            .filter(|(partition, _)| is_final_commit || updated_partitions.contains(partition))
        {
            let mut entry = list.add_partition(&partition.topic, partition.number);
            entry.set_metadata(serde_json::json!(commit.replay).to_string());
            entry.set_offset(Offset::Offset(commit.offset)).ok();
        }
        if list.count() > 0
            && let Err(error) = consumer.commit(&list, mode)
        {
            tracing::debug!("cannot commit the offsets: {error}");
        }
    }

    fn revoke_partitions(&self, consumer: &BaseConsumer<Self>, revoked: Vec<Partition>) {
        let state = &mut self.state.lock();
        let (completion_sender, completion_receiver) = blocking::channel();
        self.send_batch(state);
        if self.sender.blocking_send(ConsumerEvent::Revoked(revoked.clone(), completion_sender)).is_ok() {
            completion_receiver.recv_timeout(REVOKE_TIMEOUT).ok();
        }
        self.commit_offsets(consumer, state, CommitMode::Sync);
        for partition in &revoked {
            state.idle_deadlines.remove(partition);
            state.latest_commits.remove(partition);
        }
    }

    /// Sets the start offset of each partition in `list`, and reports the assignments.
    fn assign_partitions(&self, consumer: &BaseConsumer<Self>, list: &TopicPartitionList) {
        let committed = loop {
            match consumer.committed_offsets(list.clone(), Duration::from_secs(2)) {
                Ok(committed) if committed.elements().iter().all(|entry| entry.error().is_ok()) => break committed,
                _ if self.sender.is_closed() => return,
                Ok(_) => self.report_error("cannot read the consumer group's committed offsets"),
                Err(error) => self.report_error(error),
            }
            std::thread::sleep(POLL_TIMEOUT);
        };
        let state = &mut self.state.lock();
        for ((mut entry, group_entry), partition) in
            list.elements().into_iter().zip(committed.elements()).zip(list_partitions(list))
        {
            let local_offset = state.next_offsets.get(&partition).copied();
            let group_offset = group_entry.offset().to_raw().filter(|offset| *offset >= 0);
            let replay = serde_json::from_str(group_entry.metadata())
                .ok()
                .filter(|replay: &ReplayPlan| replay.version == ReplayPlan::VERSION);
            // An offset without a replay plan was set by an operator, so it takes precedence over the local offset.
            let durable_offset = replay.as_ref().and_then(|replay| replay.clock.last()).map(|(offset, _)| *offset);
            let continues_locally = local_offset.is_some()
                && (group_offset.is_none() || (durable_offset.is_some() && local_offset >= durable_offset));
            let start_offset = if continues_locally { local_offset } else { group_offset };
            match start_offset {
                Some(offset) => {
                    entry.set_offset(Offset::Offset(offset)).ok();
                    state.next_offsets.insert(partition.clone(), offset);
                }
                None => _ = state.next_offsets.remove(&partition),
            }
            state.idle_deadlines.insert(partition.clone(), Instant::now() + IDLE_TIMEOUT);
            self.sender
                .blocking_send(ConsumerEvent::Assigned(
                    partition,
                    (!continues_locally).then(|| replay.unwrap_or_default()),
                ))
                .ok();
        }
        tracing::info!("{}: reading {} Kafka partitions", self.name, state.idle_deadlines.len());
    }

    fn handle_error(&self, error: &KafkaError, reason: impl std::fmt::Display) {
        self.monitor.classify_error(error);
        // This error only summarizes those of the individual brokers.
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            self.report_error(reason);
        }
    }

    fn report_error(&self, error: impl std::fmt::Display) {
        self.monitor.record_error(error.to_string());
        self.events.emit("broker-unavailable", &[("connection", &self.name)], format_args!("{error}; retrying"));
    }
}

impl ClientContext for ConsumerThread {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("{facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.handle_error(&error, reason);
    }
}

impl ConsumerContext for ConsumerThread {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance) {
        if let Rebalance::Assign(_) = rebalance {
            self.monitor.record_assignment();
        }
        match rebalance {
            Rebalance::Assign(list) if list.count() > 0 => self.assign_partitions(consumer, list),
            Rebalance::Assign(_) => {}
            Rebalance::Revoke(list) => self.revoke_partitions(consumer, list_partitions(list)),
            Rebalance::Error(error) => self.report_error(error),
        }
    }
}
