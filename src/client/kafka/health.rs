//! [`HealthMonitor`], which determines whether a consumer can reach its cluster and read its topics.
//!
//! librdkafka reports failures but not recoveries. After each failure, the monitor therefore requests the topics'
//! metadata until that succeeds.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use crate::client::ConnectionHealth;

const METADATA_TIMEOUT: Duration = Duration::from_secs(1);

pub struct HealthMonitor {
    topics: BTreeSet<String>,
    pub health: Arc<Mutex<ConnectionHealth>>,
    needs_probe: AtomicBool,
    /// The cluster denies access to the consumer group, which no metadata request reveals.
    is_group_denied: AtomicBool,
}

impl HealthMonitor {
    pub fn new(topics: BTreeSet<String>) -> Self {
        HealthMonitor { topics, health: Arc::default(), needs_probe: true.into(), is_group_denied: false.into() }
    }

    pub fn record_error(&self, message: String) {
        self.health.lock().last_error = Some(message);
        self.needs_probe.store(true, Relaxed);
    }

    pub fn classify_error(&self, error: &KafkaError) {
        match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::AllBrokersDown) => self.health.lock().is_connected = false,
            Some(RDKafkaErrorCode::GroupAuthorizationFailed) => self.is_group_denied.store(true, Relaxed),
            _ => {}
        }
        self.needs_probe.store(true, Relaxed);
    }

    /// Records a rebalance, which proves that the cluster is reachable and has admitted the consumer to its group.
    pub fn record_assignment(&self) {
        self.health.lock().is_connected = true;
        self.is_group_denied.store(false, Relaxed);
        self.needs_probe.store(true, Relaxed);
    }

    /// Requests the topics' metadata, unless the last request found no problem and no error has occurred since.
    pub fn probe_cluster<C: ConsumerContext>(&self, consumer: &BaseConsumer<C>) {
        if !self.needs_probe.load(Relaxed) {
            return;
        }
        let mut rejected_filters = BTreeSet::new();
        // A name that starts with `^` is a pattern, which has no metadata of its own.
        for topic in self.topics.iter().filter(|topic| !topic.starts_with('^')) {
            let metadata = match consumer.fetch_metadata(Some(topic), METADATA_TIMEOUT) {
                Ok(metadata) => metadata,
                Err(error) => {
                    let mut health = self.health.lock();
                    health.is_connected = false;
                    health.last_error.get_or_insert(error.to_string());
                    return;
                }
            };
            if self.is_group_denied.load(Relaxed) || metadata.topics().iter().any(|topic| topic.error().is_some()) {
                rejected_filters.insert(topic.clone());
            }
        }
        self.needs_probe.store(!rejected_filters.is_empty(), Relaxed);
        *self.health.lock() = ConnectionHealth { is_connected: true, last_error: None, rejected_filters };
    }
}
