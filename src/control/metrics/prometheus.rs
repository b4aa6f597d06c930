//! The Prometheus endpoint. [`ExpositionWriter`] formats a [`MetricsSnapshot`] in the text exposition format 0.0.4.

use std::fmt::Write;

use hyper::StatusCode;

use super::{get_backlog_age_ms, process};
use crate::config::monitoring::MetricTargetConfig;
use crate::control::context::ControlContext;
use crate::control::http;
use crate::control::problems::{HealthReport, ProblemKind};
use crate::engine::{MetricsSnapshot, RouteMetrics, SourceReport};
use crate::route::StageStats;
use crate::sink::SinkHandle;

/// A metric's name, its help text, and a function that reads its value. A name that ends in `_total` is a counter.
type MetricFamily<T> = (&'static str, &'static str, fn(&T) -> f64);

const SOURCE_FAMILIES: &[MetricFamily<SourceReport>] = &[
    ("connected", "1 while the source is connected.", |source| source.connected.into()),
    ("refused_subscriptions", "Subscriptions that were refused.", |source| source.refused_subscriptions.len() as f64),
];

const ROUTE_FAMILIES: [MetricFamily<RouteMetrics>; 11] = [
    ("in_total", "Messages that matched the route.", |route| route.stats.received as f64),
    ("out_total", "Messages sent to a target.", |route| route.stats.out as f64),
    ("filtered_total", "Messages that a stage filtered out.", |route| route.stats.filtered as f64),
    ("skipped_total", "Messages that arrived while the route was paused.", |route| route.stats.skipped as f64),
    ("dropped_total", "Messages dropped under onOverflow: drop.", |route| route.stats.dropped as f64),
    ("errors_total", "Messages that failed.", |route| route.stats.errors as f64),
    ("stream_appends_total", "Records appended to a stream.", |route| route.stats.stream_appends as f64),
    ("publish_failures_total", "Publishes that were rejected or had no broker.", |route| {
        route.stats.publish_failures as f64
    }),
    ("queue_depth", "Messages in the route's queue or input spool.", |route| route.queue_depth as f64),
    ("spooling", "1 while the route reads from its input spool.", |route| route.is_spooling.into()),
    ("paused", "1 while the route is paused.", |route| route.paused.into()),
];

const STAGE_FAMILIES: [MetricFamily<StageStats>; 5] = [
    ("in_total", "Messages that reached the stage.", |stage| stage.received as f64),
    ("out_total", "Messages that left the stage.", |stage| stage.out as f64),
    ("filtered_total", "Messages that the stage filtered out.", |stage| stage.filtered as f64),
    ("unusable_total", "Values that the stage could not convert to a number.", |stage| stage.unusable as f64),
    ("errors_total", "Messages that failed in the stage.", |stage| stage.errors as f64),
];

const STREAM_FAMILIES: [MetricFamily<SinkHandle>; 10] = [
    ("backlog_records", "Buffered records that are not yet delivered.", |sink| sink.buffer.backlog_count() as f64),
    ("backlog_age_seconds", "The age of the oldest undelivered record.", |sink| get_backlog_age_ms(sink) as f64 / 1e3),
    ("buffer_bytes", "The buffer's size.", |sink| sink.buffer.size_bytes() as f64),
    ("buffer_limit_bytes", "The size that the buffer can reach.", |sink| sink.buffer.capacity_bytes() as f64),
    ("exported_total", "Records delivered.", |sink| sink.buffer.stats.exported.get() as f64),
    ("dropped_total", "Records discarded or lost to corruption.", |sink| sink.buffer.stats.dropped.get() as f64),
    ("failed_total", "Records that the sink rejected.", |sink| sink.buffer.stats.failed.get() as f64),
    ("retries_total", "Deliveries that failed and were retried.", |sink| sink.buffer.stats.retries.get() as f64),
    ("failing", "1 while the sink is failing.", |sink| sink.buffer.stats.last_error.lock().is_some().into()),
    ("paused", "1 while the sink is paused.", |sink| sink.is_paused().into()),
];

pub async fn serve_prometheus(context: &ControlContext, config: &MetricTargetConfig) {
    let handle_scrape = async |path: &str| {
        if path != config.path {
            return http::not_found();
        }
        match context.daemon.get_metrics().await {
            Some(snapshot) => (StatusCode::OK, format_metrics(&snapshot, context)),
            None => (StatusCode::SERVICE_UNAVAILABLE, "stopping".into()),
        }
    };
    http::serve_plain_text("prometheus", config.port.get(), &context.events, handle_scrape).await;
}

fn format_metrics(snapshot: &MetricsSnapshot, context: &ControlContext) -> String {
    let health = HealthReport::new(context, snapshot);
    let MetricsSnapshot { sources, routes, streams, unacknowledged, commits } = snapshot;
    let labeled_sources: Vec<_> =
        sources.iter().map(|source| (format_labels(&[("source", &source.name)]), source)).collect();
    let mut labeled_routes = Vec::new();
    let mut labeled_stages = Vec::new();
    for route in routes {
        labeled_routes.push((format_labels(&[("route", &route.id)]), route));
        for stage in &route.stages {
            let labels = format_labels(&[("route", &route.id), ("stage", &stage.place), ("kind", stage.name)]);
            labeled_stages.push((labels, stage));
        }
    }
    let labeled_streams: Vec<_> =
        streams.iter().map(|sink| (format_labels(&[("stream", sink.buffer.name())]), &**sink)).collect();

    let mut writer = ExpositionWriter::default();
    writer.write_families("source", SOURCE_FAMILIES, &labeled_sources);
    writer.write_families("route", &ROUTE_FAMILIES, &labeled_routes);
    writer.write_families("stage", &STAGE_FAMILIES, &labeled_stages);
    writer.write_families("stream", &STREAM_FAMILIES, &labeled_streams);
    let mut unusable_counts = Vec::new();
    for sink in streams {
        for (column, count) in sink.buffer.stats.unusable.get_all() {
            unusable_counts.push((format_labels(&[("stream", sink.buffer.name()), ("column", &column)]), count));
        }
    }
    writer.write_counter("stream_unusable_total", "Values that a typed column wrote as null.", &unusable_counts);
    let evicted_counts = context.daemon.evicted_dead_letters.get_all();
    let evicted_counts: Vec<_> =
        evicted_counts.iter().map(|(name, count)| (format_labels(&[("name", name)]), *count)).collect();
    writer.write_counter("rejected_evicted_total", "Messages deleted from a full rejected file.", &evicted_counts);
    let commit_samples = [("_sum", commits.total.as_secs_f64()), ("_count", commits.count as f64)];
    writer.write_family("telemetry_processor_commit_seconds", "summary", "The duration of commits.", commit_samples);
    let is_reload_failing = health.has_problem(ProblemKind::ReloadFailed);
    for (name, help, value) in [
        (
            "telemetry_processor_ready",
            "1 while every source is connected and subscribed.",
            Some(health.is_ready.into()),
        ),
        ("telemetry_processor_reload_failed", "1 after a refused reload.", Some(is_reload_failing.into())),
        ("telemetry_processor_unacknowledged", "Messages received and not yet durable.", Some(*unacknowledged as f64)),
        ("process_cpu_seconds_total", "CPU time used.", Some(process::read_cpu_seconds())),
        ("process_resident_memory_bytes", "Resident memory.", process::read_resident_bytes()),
        ("process_open_fds", "Open file descriptors.", process::count_file_descriptors()),
    ] {
        writer.write_family(name, get_metric_type(name), help, value.map(|value| ("", value)));
    }
    writer.text
}

fn get_metric_type(name: &str) -> &'static str {
    if name.ends_with("_total") { "counter" } else { "gauge" }
}

fn format_labels(labels: &[(&str, &str)]) -> String {
    let escape = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let labels: Vec<_> = labels.iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value))).collect();
    format!("{{{}}}", labels.join(","))
}

#[derive(Default)]
struct ExpositionWriter {
    text: String,
}

impl ExpositionWriter {
    /// Writes each of `families` with one sample for each of `components`, which are paired with their labels.
    fn write_families<T>(&mut self, subsystem: &str, families: &[MetricFamily<T>], components: &[(String, &T)]) {
        for (name, help, read_value) in families {
            let samples = components.iter().map(|(labels, component)| (labels.as_str(), read_value(component)));
            self.write_family(&format!("telemetry_processor_{subsystem}_{name}"), get_metric_type(name), help, samples);
        }
    }

    /// Writes the counter `name` with one sample for each of `counts`, which are paired with their labels.
    fn write_counter(&mut self, name: &str, help: &str, counts: &[(String, u64)]) {
        let samples = counts.iter().map(|(labels, count)| (labels.as_str(), *count as f64));
        self.write_family(&format!("telemetry_processor_{name}"), "counter", help, samples);
    }

    /// Writes one family. Each of `samples` is the text after `name`, such as the labels, and a value.
    fn write_family<'a>(
        &mut self,
        name: &str,
        metric_type: &str,
        help: &str,
        samples: impl IntoIterator<Item = (&'a str, f64)>,
    ) {
        writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {metric_type}").ok();
        for (suffix, value) in samples {
            writeln!(self.text, "{name}{suffix} {value}").ok();
        }
    }
}
