//! [`MetricBuffer`] sends metrics to the CloudWatch API, and buffers them while it is unreachable.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;

use aws_sdk_cloudwatch::Client;
use aws_sdk_cloudwatch::error::ProvideErrorMetadata;
use aws_sdk_cloudwatch::primitives::DateTime;
use aws_sdk_cloudwatch::types::{Dimension, MetricDatum};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::metric::Metric;
use crate::config::ProcessSettings;
use crate::control::context::create_interval;
use crate::message::time::read_wall_clock_ms;
use crate::observability::Events;
use crate::sink::aws;
use crate::storage::Disk;
use crate::storage::disk::{RealDisk, parent_directory};

const MAX_PENDING_VALUES: usize = 20_000;
/// The limit of the PutMetricData operation.
const MAX_VALUES_PER_REQUEST: usize = 1000;
/// CloudWatch rejects a whole request if one of its values is two weeks old.
const MAX_AGE_MS: i64 = 13 * 86_400_000;

/// One value of a metric. It is stored as JSON, so the field names must not change.
#[derive(Serialize, Deserialize)]
struct PendingValue {
    name: String,
    value: f64,
    unit: String,
    dimensions: [(String, String); 3],
    at_ms: i64,
    resolution: i32,
}

/// The values that have not been sent yet. At a shutdown or reload they are saved to `file_path`, from which the
/// next buffer loads them.
pub struct MetricBuffer {
    pending_values: RefCell<VecDeque<PendingValue>>,
    file_path: Option<PathBuf>,
}

impl MetricBuffer {
    /// Creates a buffer with the previously saved values. `config` is the value of `targetConfig.buffer`.
    pub fn open(config: Option<&Json>, ProcessSettings { identity, state_dir, .. }: &ProcessSettings) -> Self {
        let get_text = |key| config?.get(key)?.as_str();
        let directory =
            get_text("path").map_or(state_dir.clone(), |path| identity.build_templates().expand(path).into());
        let file_path = (get_text("type") != Some("memory")).then(|| directory.join("cloudwatch.json"));
        let mut values = VecDeque::new();
        if let Some(path) = &file_path
            && let Ok(bytes) = std::fs::read(path)
        {
            match serde_json::from_slice(&bytes) {
                Ok(saved_values) => values = saved_values,
                Err(error) => tracing::warn!("cannot parse {}, so its metrics are lost: {error}", path.display()),
            }
        }
        MetricBuffer { pending_values: RefCell::new(values), file_path }
    }

    pub fn add_metric(&self, metric: &Metric) {
        let Metric { timestamp_ms: at_ms, resolution_secs: resolution, .. } = *metric;
        self.pending_values.borrow_mut().extend(metric.values.iter().map(|&(name, value, unit)| {
            let dimensions = metric.get_dimensions().map(|(name, value)| (name.into(), value.into()));
            PendingValue { name: name.into(), value, unit: unit.into(), dimensions, at_ms, resolution }
        }));
    }

    pub async fn send_periodically(&self, namespace: &str, interval_secs: u32, events: &Events) {
        let client = Client::new(&aws::load_config(None, None).await);
        let mut ticks = create_interval(interval_secs);
        loop {
            ticks.tick().await;
            while let batch = self.prepare_next_batch()
                && let count @ 1.. = batch.len()
            {
                let request = client.put_metric_data().namespace(namespace).set_metric_data(Some(batch));
                if let Err(error) = request.send().await {
                    // An invalid batch is discarded, because retrying it would block all later values.
                    let is_invalid = error.code().is_some_and(|code| code.starts_with("InvalidParameter"));
                    let error = anyhow::Error::from(error);
                    events.emit("metrics-unavailable", &[], format_args!("CloudWatch: {error:#}"));
                    if !is_invalid {
                        break;
                    }
                }
                self.pending_values.borrow_mut().drain(..count);
                // The saved file is now stale. After a crash, its values would be sent a second time.
                if let Some(path) = &self.file_path {
                    RealDisk.remove(path).ok();
                }
            }
        }
    }

    /// Discards the values beyond [`MAX_AGE_MS`] and [`MAX_PENDING_VALUES`], and returns the oldest remaining ones.
    fn prepare_next_batch(&self) -> Vec<MetricDatum> {
        let mut values = self.pending_values.borrow_mut();
        let cutoff_ms = read_wall_clock_ms() - MAX_AGE_MS;
        values.retain(|value| value.at_ms > cutoff_ms);
        let excess_count = values.len().saturating_sub(MAX_PENDING_VALUES);
        values.drain(..excess_count);
        values.iter().take(MAX_VALUES_PER_REQUEST).map(PendingValue::to_datum).collect()
    }
}

impl Drop for MetricBuffer {
    fn drop(&mut self) {
        let Some(path) = self.file_path.as_ref().filter(|_| !self.pending_values.borrow().is_empty()) else { return };
        let save_values = || -> io::Result<_> {
            RealDisk.create_dir(parent_directory(path))?;
            RealDisk.replace(path, &serde_json::to_vec(&self.pending_values)?)
        };
        if let Err(error) = save_values() {
            tracing::warn!(
                "cannot save the unsent CloudWatch metrics to {}, so they are lost: {error}",
                path.display()
            );
        }
    }
}

impl PendingValue {
    fn to_datum(&self) -> MetricDatum {
        let to_dimension = |(name, value): &(String, String)| Dimension::builder().name(name).value(value).build();
        MetricDatum::builder()
            .metric_name(&self.name)
            .value(self.value)
            .unit(self.unit.as_str().into())
            .set_dimensions(Some(self.dimensions.iter().map(to_dimension).collect()))
            .timestamp(DateTime::from_millis(self.at_ms))
            .storage_resolution(self.resolution)
            .build()
    }
}
