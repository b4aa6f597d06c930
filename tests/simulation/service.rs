//! [`RemoteService`], a sink for a simulated service such as Kinesis, which can reject part of a batch.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use parking_lot::Mutex;
use telemetry_processor::route::Record;
use telemetry_processor::sink::{Sink, SinkContext};

use crate::disk::SimulatedDisk;

/// The offset and payload of each record that the service has accepted, in order.
pub type DeliveredRecords = Arc<Mutex<Vec<(u64, Vec<u8>)>>>;

pub struct RemoteService {
    delivered: DeliveredRecords,
    /// Records fail at the disk's current failure rate.
    failure_source: SimulatedDisk,
    batch: Vec<(u64, Vec<u8>)>,
    count_at_start: usize,
}

impl RemoteService {
    pub fn new(delivered: DeliveredRecords, failure_source: SimulatedDisk) -> Self {
        let count_at_start = delivered.lock().len();
        RemoteService { delivered, failure_source, batch: Vec::new(), count_at_start }
    }
}

impl Sink for RemoteService {
    fn recover(&mut self, _: &mut SinkContext) -> anyhow::Result<()> {
        self.batch.clear();
        Ok(())
    }

    fn add_record(&mut self, offset: u64, record: &Record, _: &mut SinkContext) -> anyhow::Result<bool> {
        let is_repeated = self.delivered.lock()[self.count_at_start..].iter().any(|(other, _)| *other == offset);
        assert!(!is_repeated, "only a restart may repeat offset {offset}");
        self.batch.push((offset, record.payload.into()));
        Ok(true)
    }

    fn is_full(&self) -> bool {
        self.batch.len() >= 5
    }

    fn linger(&self) -> Option<Duration> {
        Some(Duration::from_millis(100))
    }

    fn deliver(&mut self, context: &mut SinkContext) -> anyhow::Result<()> {
        if self.failure_source.lock_state().is_service_down {
            bail!("connection refused");
        }
        let (delivered, failed): (Vec<_>, _) =
            self.batch.drain(..).partition(|_| self.failure_source.lock_state().inject_failure().is_ok());
        let offsets = delivered.iter().map(|(offset, _)| *offset).collect();
        self.delivered.lock().extend(delivered);
        if !failed.is_empty() {
            context.record_partial_delivery(offsets);
            bail!("throttled");
        }
        Ok(())
    }
}
