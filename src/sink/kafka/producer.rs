//! [`Producer`], the wrapper of librdkafka through which the Kafka sink sends records.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext};

use crate::message::{Field, Value};

#[derive(Debug, thiserror::Error)]
pub enum ProduceError {
    /// This record, or another in its batch, is invalid or too large, so a retry cannot succeed.
    #[error("{0}")]
    Permanent(RDKafkaErrorCode),
    #[error("the producer's queue is full")]
    QueueFull,
    /// The producer discarded this record because another one failed.
    #[error("the producer has stopped")]
    Purged,
    #[error(transparent)]
    Other(KafkaError),
}

impl From<KafkaError> for ProduceError {
    fn from(error: KafkaError) -> Self {
        use RDKafkaErrorCode::*;
        match error.rdkafka_error_code() {
            Some(code @ (MessageSizeTooLarge | MessageBatchTooLarge | InvalidRecord)) => ProduceError::Permanent(code),
            Some(QueueFull) => ProduceError::QueueFull,
            Some(PurgeQueue | PurgeInflight | Fatal) => ProduceError::Purged,
            _ => ProduceError::Other(error),
        }
    }
}

/// The result for the record that was passed to [`Producer::send`] with `record_index`.
pub struct DeliveryReport {
    pub record_index: usize,
    pub result: Result<(), ProduceError>,
}

pub struct OutgoingRecord<'a> {
    pub topic: &'a str,
    pub key: &'a str,
    pub payload: &'a [u8],
    /// Each value is a string or bytes.
    pub headers: &'a [Field<'a>],
    pub epoch_ms: i64,
}

/// A producer that preserves the order of each key's records.
///
/// After one record fails permanently, it sends no later record and must be replaced. Dropping it discards its queue.
pub struct Producer {
    client: ThreadedProducer<CallbackContext>,
    reports: Receiver<DeliveryReport>,
}

impl Producer {
    pub fn new(client_config: &ClientConfig) -> anyhow::Result<Self> {
        let (sender, reports) = channel();
        match client_config.create_with_context(CallbackContext { reports: sender, last_error: Mutex::default() }) {
            // The full error message includes the property's value, which may be a secret.
            Err(KafkaError::ClientConfig(_, reason, ..)) => anyhow::bail!(reason),
            client => Ok(Producer { client: client?, reports }),
        }
    }

    /// Queues `record`. If this succeeds, a [`DeliveryReport`] with `record_index` follows.
    pub fn send(&self, record_index: usize, record: OutgoingRecord) -> Result<(), ProduceError> {
        let mut message = BaseRecord::with_opaque_to(record.topic, record_index)
            .key(record.key)
            .payload(record.payload)
            .timestamp(record.epoch_ms);
        if !record.headers.is_empty() {
            message.headers = Some(build_headers(record.headers));
        }
        self.client.send(message).map_err(|(error, _)| error.into())
    }

    pub fn receive_report(&self, timeout: Duration) -> Option<DeliveryReport> {
        self.reports.recv_timeout(timeout).ok()
    }

    /// Returns and clears the most recent client error, such as a refused connection.
    pub fn take_last_error(&self) -> Option<String> {
        self.client.context().last_error.lock().take()
    }
}

fn build_headers(fields: &[Field]) -> OwnedHeaders {
    let mut headers = OwnedHeaders::new_with_capacity(fields.len());
    for &(key, value) in fields {
        let value = if let Value::Bytes(bytes) = value { Some(bytes) } else { value.as_str().map(str::as_bytes) };
        headers = headers.insert(Header { key, value });
    }
    headers
}

/// Receives librdkafka's callbacks on its polling thread.
struct CallbackContext {
    reports: Sender<DeliveryReport>,
    last_error: Mutex<Option<String>>,
}

impl ClientContext for CallbackContext {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("{facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // `AllBrokersDown` follows each connection error, and would replace its more specific reason.
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.last_error.lock() = Some(reason.into());
        }
    }
}

impl ProducerContext for CallbackContext {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult, record_index: usize) {
        let result = match result {
            Ok(_) => Ok(()),
            Err((error, _)) => Err(error.clone().into()),
        };
        self.reports.send(DeliveryReport { record_index, result }).ok();
    }
}
