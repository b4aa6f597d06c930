//! [`MetricEmitter`] samples the process at each heartbeat, and the routes and streams every 30 seconds.

use std::collections::HashMap;

use super::get_backlog_age_ms;
use super::metric::{Metric, MetricValues};
use super::process::ProcessSampler;
use crate::config::monitoring::{HeartbeatConfig, MetricEmissionConfig};
use crate::control::context::{ControlContext, create_interval};
use crate::control::problems::HealthReport;
use crate::engine::MetricsSnapshot;
use crate::message::time::read_wall_clock_ms;
use crate::sink::SinkHandle;

const PIPELINE_INTERVAL_SECS: u32 = 30;
const STANDARD_RESOLUTION_SECS: i32 = 60;
const PIPELINE_COUNTER_NAMES: [&str; 5] =
    ["messagesIn", "messagesOut", "messagesDropped", "streamAppends", "publishFailures"];

/// The counters of each route, by route id, in the order of [`PIPELINE_COUNTER_NAMES`].
type RouteCounters = HashMap<String, [u64; 5]>;

pub struct MetricEmitter<'a> {
    pub context: &'a ControlContext,
    pub config: &'a MetricEmissionConfig,
    pub heartbeat: &'a HeartbeatConfig,
}

impl MetricEmitter<'_> {
    /// Passes each metric to `emit` until the daemon stops.
    pub async fn emit_periodically(&self, mut emit: impl AsyncFnMut(Metric)) {
        let heartbeat_secs = self.heartbeat.interval_secs.get();
        let process_resolution_secs = if heartbeat_secs < 60 { 1 } else { STANDARD_RESOLUTION_SECS };
        let mut process_ticks = create_interval(heartbeat_secs);
        let mut pipeline_ticks = create_interval(PIPELINE_INTERVAL_SECS);
        let mut sampler = ProcessSampler::default();
        let mut previous_counters =
            self.context.daemon.get_metrics().await.as_ref().map_or_default(read_route_counters);
        pipeline_ticks.reset();
        loop {
            let mut metrics = Vec::new();
            tokio::select! {
                _ = process_ticks.tick(), if self.heartbeat.enabled => {
                    let state_dir = &self.context.get_active_config().settings.state_dir;
                    let values = sampler.sample_values(self.heartbeat.measures, state_dir);
                    metrics.extend(self.build_metrics("sys", process_resolution_secs, values));
                }
                _ = pipeline_ticks.tick() => {
                    let Some(snapshot) = self.context.daemon.get_metrics().await else { return };
                    let counters = read_route_counters(&snapshot);
                    let values = sum_increases(&previous_counters, &counters);
                    previous_counters = counters;
                    metrics.extend(self.build_metrics("pipeline", STANDARD_RESOLUTION_SECS, values));
                    let problem_count = HealthReport::new(self.context, &snapshot).problems.len();
                    let values = vec![("problems", problem_count as f64, "Count")];
                    metrics.extend(self.build_metrics("health", STANDARD_RESOLUTION_SECS, values));
                    for sink in &snapshot.streams {
                        let name = format!("stream:{}", sink.buffer.name());
                        metrics.extend(self.build_metrics(&name, STANDARD_RESOLUTION_SECS, collect_stream_values(sink)));
                    }
                }
            }
            for metric in metrics {
                emit(metric).await;
            }
        }
    }

    /// Returns a metric for this thing and, with `largeFleetWorkaround`, a copy for the core name `ALL`.
    fn build_metrics(&self, name: &str, resolution_secs: i32, values: MetricValues) -> Vec<Metric> {
        if values.is_empty() {
            return Vec::new();
        }
        let build_metric = |core_name: &str| Metric {
            namespace: self.config.namespace.clone(),
            name: name.into(),
            core_name: core_name.into(),
            timestamp_ms: read_wall_clock_ms(),
            resolution_secs,
            values: values.clone(),
        };
        let mut metrics = vec![build_metric(self.context.get_active_config().settings.identity.thing_name())];
        if self.config.large_fleet_workaround {
            metrics.push(build_metric("ALL"));
        }
        metrics
    }
}

fn read_route_counters(snapshot: &MetricsSnapshot) -> RouteCounters {
    let mut counters = RouteCounters::new();
    for route in &snapshot.routes {
        let stats = &route.stats;
        let counts = [stats.received, stats.out, stats.dropped, stats.stream_appends, stats.publish_failures];
        counters.insert(route.id.clone(), counts);
    }
    counters
}

/// Returns the increase of each counter from `previous` to `current`, summed over the routes.
fn sum_increases(previous: &RouteCounters, current: &RouteCounters) -> MetricValues {
    let mut values = PIPELINE_COUNTER_NAMES.map(|name| (name, 0.0, "Count"));
    for (route_id, counts) in current {
        let previous_counts = previous.get(route_id).copied().unwrap_or_default();
        for (index, (_, total, _)) in values.iter_mut().enumerate() {
            *total += counts[index].saturating_sub(previous_counts[index]) as f64;
        }
    }
    values.into()
}

fn collect_stream_values(sink: &SinkHandle) -> MetricValues {
    let buffer = &sink.buffer;
    vec![
        ("backlog", buffer.backlog_count() as f64, "Count"),
        ("droppedTotal", buffer.stats.dropped.get() as f64, "Count"),
        ("exportedTotal", buffer.stats.exported.get() as f64, "Count"),
        ("retriesTotal", buffer.stats.retries.get() as f64, "Count"),
        ("failedTotal", buffer.stats.failed.get() as f64, "Count"),
        ("diskBytes", buffer.size_bytes() as f64, "Bytes"),
        ("oldestUnackedAgeMs", get_backlog_age_ms(sink) as f64, "Milliseconds"),
    ]
}
