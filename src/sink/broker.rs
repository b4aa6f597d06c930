//! [`BrokerSink`], the sink of the northbound broker and of each connection that has a [`BrokerClient`].

use std::num::NonZeroU32;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use anyhow::bail;

use super::Sink;
use super::batch::BatchConfig;
use super::context::SinkContext;
use crate::client::{BrokerClient, ConnectionOptions, FailureKind, Publish, PublishFailure};
use crate::message::Format;
use crate::message::time::read_monotonic_ms;
use crate::route::Record;
use crate::storage::Buffer;
use crate::storage::buffer::BufferType;

/// The time after the stop deadline during which a batch from a memory buffer may still be started.
const MEMORY_STOP_GRACE_MS: i64 = 1000;
/// The same for a disk buffer, whose records remain for the next start.
const DISK_STOP_GRACE_MS: i64 = 50;

/// Publishes a buffer's records to a broker, at least once and in order.
pub struct BrokerSink {
    connection: SinkConnection,
    limits: BatchConfig,
    max_publishes_per_sec: Option<NonZeroU32>,
    /// The earliest time at which `max_publishes_per_sec` allows the next batch.
    next_batch_at: Instant,
    batch: Vec<Publish>,
    batch_bytes: usize,
}

enum SinkConnection {
    /// The client is started when the sink is first used.
    Unstarted(ConnectionOptions),
    Started(BrokerClient),
}

impl BrokerSink {
    pub fn new(client: BrokerClient, max_publishes_per_sec: Option<NonZeroU32>) -> Self {
        Self::with_connection(SinkConnection::Started(client), max_publishes_per_sec)
    }

    /// Returns a sink that opens its own connection on first use, and closes it when dropped.
    pub fn with_own_connection(options: ConnectionOptions) -> Self {
        let max_publishes_per_sec = options.max_publishes_per_sec();
        Self::with_connection(SinkConnection::Unstarted(options), max_publishes_per_sec)
    }

    fn with_connection(connection: SinkConnection, max_publishes_per_sec: Option<NonZeroU32>) -> Self {
        BrokerSink {
            connection,
            limits: BatchConfig::default(),
            max_publishes_per_sec,
            next_batch_at: Instant::now(),
            batch: Vec::new(),
            batch_bytes: 0,
        }
    }

    fn get_or_spawn_client(&mut self, buffer: &Buffer) -> std::io::Result<BrokerClient> {
        let options = match &self.connection {
            SinkConnection::Started(client) => return Ok(client.clone()),
            SinkConnection::Unstarted(options) => options.clone(),
        };
        let runtime = crate::client::build_runtime()?;
        let (client, _, task) = {
            let _runtime_guard = runtime.enter();
            BrokerClient::spawn(buffer.name(), options, Vec::new(), buffer.events.clone())
        };
        std::thread::Builder::new().name(buffer.name().into()).spawn(move || runtime.block_on(task))?;
        self.connection = SinkConnection::Started(client.clone());
        Ok(client)
    }

    /// Publishes the batch, waits for its acknowledgements, and returns the publishes that the broker rejected.
    fn send_batch(&mut self, context: &SinkContext) -> anyhow::Result<Vec<PublishFailure>> {
        if let Some(max_rate) = self.max_publishes_per_sec {
            std::thread::sleep(self.next_batch_at.saturating_duration_since(Instant::now()));
            // The 10% margin keeps every one-second interval within the limit, regardless of where it starts.
            self.next_batch_at =
                Instant::now() + Duration::from_millis(1100) * self.batch.len() as u32 / max_rate.get();
        }
        let grace_ms = match context.buffer().config().buffer_type {
            BufferType::Memory => MEMORY_STOP_GRACE_MS,
            BufferType::Disk => DISK_STOP_GRACE_MS,
        };
        if context.handle.stop_deadline_ms().is_some_and(|deadline_ms| read_monotonic_ms() >= deadline_ms + grace_ms) {
            bail!("the stop deadline passed before the remaining records were sent");
        }
        let client = self.get_or_spawn_client(context.buffer())?;
        let result_receiver = client.publish_batch(std::mem::take(&mut self.batch));
        loop {
            match result_receiver.recv_timeout(Duration::from_millis(100)) {
                Err(RecvTimeoutError::Timeout) => {}
                result => return Ok(result?),
            }
            let outage = client.last_error();
            if context
                .handle
                .stop_deadline_ms()
                .is_some_and(|deadline_ms| outage.is_some() || read_monotonic_ms() >= deadline_ms)
            {
                bail!(outage.unwrap_or_else(|| "the broker did not acknowledge before the stop deadline".into()));
            }
            if let Some(outage) = outage {
                context.report_outage(outage);
            }
        }
    }
}

impl Sink for BrokerSink {
    fn recover(&mut self, context: &mut SinkContext) -> anyhow::Result<()> {
        self.get_or_spawn_client(context.buffer())?;
        self.batch.clear();
        self.batch_bytes = 0;
        Ok(())
    }

    fn add_record(&mut self, _: u64, record: &Record, _: &mut SinkContext) -> anyhow::Result<bool> {
        self.batch_bytes += record.payload.len();
        self.batch.push(build_publish(record, true, 0));
        Ok(true)
    }

    /// With a rate limit, a batch contains the publishes of at most 50 ms.
    fn is_full(&self) -> bool {
        self.limits.is_limit_reached(self.batch.len(), self.batch_bytes)
            || self.max_publishes_per_sec.is_some_and(|max_rate| self.batch.len() >= max_rate.get() as usize / 20)
    }

    fn linger(&self) -> Option<Duration> {
        Some(Duration::ZERO)
    }

    fn deliver(&mut self, context: &mut SinkContext) -> anyhow::Result<()> {
        let publish_count = self.batch.len();
        self.batch_bytes = 0;
        let failures = self.send_batch(context)?;
        // An authorization failure is specific to its topic only if the broker accepted another publish.
        let has_accepted_any = failures.len() < publish_count;
        let is_retryable = |failure: &&PublishFailure| {
            failure.kind == FailureKind::Transient || (failure.kind == FailureKind::Unauthorized && !has_accepted_any)
        };
        if let Some(failure) = failures.iter().find(is_retryable) {
            bail!("publishing to {}: {}", failure.publish.topic, failure.reason);
        }
        for PublishFailure { publish: Publish { topic, payload, retain, .. }, reason, .. } in &failures {
            let now_ms = context.now.wall_ms;
            let record = Record {
                format: Format::Bytes,
                retain: *retain,
                ts_ms: now_ms,
                recv_ms: now_ms,
                topic,
                key: "",
                meta: &[],
                payload,
            };
            context.reject_record(&record, reason);
        }
        Ok(())
    }
}

pub fn build_publish(record: &Record, at_least_once: bool, sender_index: u32) -> Publish {
    Publish {
        topic: record.topic.into(),
        payload: record.payload.into(),
        at_least_once,
        retain: record.retain,
        sender_index,
        correlation_data: None,
    }
}
