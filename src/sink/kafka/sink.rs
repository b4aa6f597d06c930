//! [`KafkaSink`], which delivers a buffer's records through a [`Producer`], at least once and in order per key.

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rdkafka::ClientConfig;

use super::producer::{DeliveryReport, OutgoingRecord, ProduceError, Producer};
use crate::message::{Arena, reset_arena};
use crate::route::Record;
use crate::sink::{BatchConfig, BatchLimiter, PayloadFormat, Sink, SinkContext};
use crate::state::append_postcard;

/// librdkafka retries internally, so the sink reports an outage when no delivery report arrives for this long.
const OUTAGE_REPORT_DELAY: Duration = Duration::from_secs(3);
/// A delivery fails when no delivery report arrives for this long.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(120);

/// The topic and payload format that a stream uses for all its records.
pub struct FixedTopic {
    pub name: String,
    pub payload_format: PayloadFormat,
}

/// Queues each record in the producer when it is added. A delivery waits for the records' delivery reports.
pub struct KafkaSink {
    client_config: ClientConfig,
    /// If `None`, each record's payload is sent unchanged to the record's own topic.
    fixed_topic: Option<FixedTopic>,
    /// Created on first use, and dropped after a failure.
    producer: Option<Producer>,
    limiter: BatchLimiter,
    /// The buffer offset of each queued record, by record index.
    sent_offsets: Vec<u64>,
    /// The first queued record in postcard. It is rejected if it fails permanently as the only record of a delivery.
    first_record: Vec<u8>,
    arena: Arena,
    payload: Vec<u8>,
}

impl KafkaSink {
    pub fn new(client_config: ClientConfig, fixed_topic: Option<FixedTopic>, limits: BatchConfig) -> Self {
        KafkaSink {
            client_config,
            fixed_topic,
            producer: None,
            limiter: BatchLimiter::new(limits),
            sent_offsets: Vec::new(),
            first_record: Vec::new(),
            arena: Arena::new(),
            payload: Vec::new(),
        }
    }

    /// Waits for the report of every queued record, and adds the offsets that Kafka stored to `delivered_offsets`.
    fn wait_for_all_reports(
        &self,
        producer: &Producer,
        delivered_offsets: &mut Vec<u64>,
        context: &SinkContext,
    ) -> anyhow::Result<()> {
        let mut first_error = None;
        let mut client_error = None;
        for _ in &self.sent_offsets {
            let report = self.wait_for_report(producer, &mut client_error, context)?;
            match report.result {
                Ok(()) => delivered_offsets.push(self.sent_offsets[report.record_index]),
                // `Purged` is only the consequence of another error, so any other error replaces it.
                Err(error) if matches!(first_error, None | Some(ProduceError::Purged)) => first_error = Some(error),
                Err(_) => {}
            }
        }
        match (first_error, producer.take_last_error().or(client_error)) {
            (None, _) => Ok(()),
            (Some(ProduceError::Purged), Some(client_error)) => bail!(client_error),
            (Some(error), _) => Err(error.into()),
        }
    }

    /// Waits for the next delivery report, and stores the producer's most recent error in `client_error`.
    fn wait_for_report(
        &self,
        producer: &Producer,
        client_error: &mut Option<String>,
        context: &SinkContext,
    ) -> anyhow::Result<DeliveryReport> {
        // The clock is read only after a timeout, because most reports are already in the channel.
        let mut stalled_since = None;
        loop {
            if let Some(report) = producer.receive_report(Duration::from_millis(100)) {
                return Ok(report);
            }
            if let Some(error) = producer.take_last_error() {
                *client_error = Some(error);
            }
            let stall_duration = stalled_since.get_or_insert_with(Instant::now).elapsed();
            let is_outage = stall_duration >= OUTAGE_REPORT_DELAY;
            let reason = client_error.as_deref().unwrap_or("no delivery report; check that the topic exists");
            // A stop does not wait until its deadline for a cluster that is known to be unavailable.
            let must_abort_stop = is_outage && client_error.is_some() && context.handle.stop_deadline_ms().is_some();
            if stall_duration >= DELIVERY_TIMEOUT || must_abort_stop || context.is_past_stop_deadline() {
                bail!("{reason}");
            }
            if is_outage {
                context.report_outage(format!("{}: {reason}", self.describe_destination()));
            }
        }
    }

    fn describe_destination(&self) -> String {
        self.fixed_topic.as_ref().map_or("Kafka".into(), |topic| format!("Kafka topic {}", topic.name))
    }
}

impl Sink for KafkaSink {
    fn recover(&mut self, _: &mut SinkContext) -> anyhow::Result<()> {
        self.producer = None;
        self.sent_offsets.clear();
        self.limiter.clear();
        Ok(())
    }

    fn add_record(&mut self, offset: u64, record: &Record, context: &mut SinkContext) -> anyhow::Result<bool> {
        let producer = match &self.producer {
            Some(producer) => producer,
            None => self.producer.insert(Producer::new(&self.client_config)?),
        };
        reset_arena(&mut self.arena);
        self.payload.clear();
        let (topic, payload, headers) = match &self.fixed_topic {
            Some(topic) => match topic.payload_format.encode(record, &self.arena, &mut self.payload) {
                Ok(headers) => (topic.name.as_str(), self.payload.as_slice(), headers),
                Err(error) => {
                    context.reject_record(record, &error);
                    return Ok(true);
                }
            },
            None => (record.topic, record.payload, record.to_delivery(&self.arena).meta),
        };
        // Brokers reject future timestamps, which buffered records can have after the clock is set back.
        let epoch_ms = record.ts_ms.min(context.now.wall_ms).max(0);
        let outgoing = OutgoingRecord { topic, key: record.key, payload, headers, epoch_ms };
        match producer.send(self.sent_offsets.len(), outgoing) {
            Ok(()) => {
                if self.sent_offsets.is_empty() {
                    self.first_record.clear();
                    append_postcard(record, &mut self.first_record);
                }
                self.sent_offsets.push(offset);
                self.limiter.add_record(payload.len());
            }
            Err(error @ ProduceError::Permanent(_)) => {
                context.reject_record(record, &format!("{error}; see message.max.bytes"));
            }
            Err(_) if !self.sent_offsets.is_empty() => return Ok(false),
            Err(error) => return Err(error).context(self.describe_destination()),
        }
        Ok(true)
    }

    fn deliver(&mut self, context: &mut SinkContext) -> anyhow::Result<()> {
        let Some(producer) = &self.producer else { return Ok(()) };
        let mut delivered_offsets = Vec::new();
        let result = self.wait_for_all_reports(producer, &mut delivered_offsets, context);
        let is_single_record = self.sent_offsets.len() == 1;
        self.sent_offsets.clear();
        self.limiter.finish_delivery(result.is_ok());
        let Err(error) = result else { return Ok(()) };
        self.producer = None;
        if let Some(ProduceError::Permanent(_)) = error.downcast_ref() {
            if is_single_record {
                context.reject_record(&postcard::from_bytes(&self.first_record)?, &error.to_string());
                return Ok(());
            }
            // Kafka rejects a whole batch without identifying the invalid record, so retry with a single record.
            self.limiter.limit_to_one_record();
        }
        context.record_partial_delivery(delivered_offsets);
        Err(error.context(self.describe_destination()))
    }

    fn batch_limiter(&self) -> Option<&BatchLimiter> {
        Some(&self.limiter)
    }
}
