//! The `heartbeat`, `metricEmission` and `health` sections.

use std::num::{NonZeroU16, NonZeroU32};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config_types::from_text;

const DEFAULT_INTERVAL_SECS: NonZeroU32 = NonZeroU32::new(5).unwrap();

/// The broker to publish to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "destination", rename_all = "camelCase")]
pub enum BrokerDestination {
    /// The local broker. `ipc` is an alias.
    #[default]
    #[serde(alias = "ipc")]
    Local,
    /// The northbound broker, bypassing its buffer.
    Northbound,
}

/// The periodic `state` message and `sys` metric.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(rename = "Heartbeat")]
pub struct HeartbeatConfig {
    /// Whether to send the `state` message and the `sys` metric.
    pub enabled: bool,
    /// The interval between heartbeats, in seconds.
    pub interval_secs: NonZeroU32,
    /// The broker that `state` is published to. The default is `local`.
    pub destination: BrokerDestination,
    /// The values that the `sys` metric contains.
    pub measures: ProcessMetricsConfig,
}

impl Default for HeartbeatConfig {
    fn default() -> Self {
        HeartbeatConfig {
            enabled: true,
            interval_secs: DEFAULT_INTERVAL_SECS,
            destination: BrokerDestination::Local,
            measures: ProcessMetricsConfig::default(),
        }
    }
}

/// Selects the process metrics to report.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Measures")]
pub struct ProcessMetricsConfig {
    /// Reports `cpu_usage`, in percent of one core.
    pub cpu: bool,
    /// Reports `memory_usage`, the resident memory in megabytes.
    pub memory: bool,
    /// Reports `disk_total`, `disk_used` and `disk_free` for the file system of `stateDir`, in gigabytes.
    pub disk: bool,
    /// Reports `threads`, the number of threads.
    pub threads: bool,
    /// Reports `files`, the number of open regular files.
    pub files: bool,
    /// Reports `fds`, the number of open file descriptors.
    pub fds: bool,
}

impl Default for ProcessMetricsConfig {
    fn default() -> Self {
        ProcessMetricsConfig { cpu: true, memory: true, disk: false, threads: false, files: false, fds: false }
    }
}

/// The destination and format of metrics.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(rename = "MetricEmission")]
pub struct MetricEmissionConfig {
    /// The destination of metrics. The default is `log`, or `prometheus` on Kubernetes.
    pub target: Option<MetricTarget>,
    /// The CloudWatch namespace.
    pub namespace: String,
    /// Adds a copy of each metric with `coreName` set to `ALL`.
    pub large_fleet_workaround: bool,
    /// The settings of the selected target.
    pub target_config: MetricTargetConfig,
}

impl Default for MetricEmissionConfig {
    fn default() -> Self {
        MetricEmissionConfig {
            target: None,
            namespace: "edgecommons".into(),
            large_fleet_workaround: false,
            target_config: MetricTargetConfig::default(),
        }
    }
}

/// A destination for metrics.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "metric target", rename_all = "lowercase")]
pub enum MetricTarget {
    /// A file of CloudWatch embedded-metric lines.
    Log,
    /// The `metric/…` topics.
    Messaging,
    /// An HTTP endpoint to scrape.
    Prometheus,
    /// The CloudWatch API. Requires the `cloudwatch` feature.
    CloudWatch,
    /// The Greengrass CloudWatch metrics component, on its local topic.
    CloudWatchComponent,
    /// Metrics are not emitted.
    None,
}

/// The settings of all metric targets. Each target ignores the settings of the others.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(rename = "TargetConfig")]
pub struct MetricTargetConfig {
    /// `log`: the template for the file path. The default is `logs/{ComponentFullName}.metric.log`, under `/greengrass/v2` in Greengrass.
    pub log_file_name: Option<String>,
    /// `log`: the size at which the file is rotated. The default is `10MB`.
    pub max_file_size: FileSize,
    /// `messaging`: the broker to publish to. The default is `local`.
    pub destination: BrokerDestination,
    /// `prometheus`: the TCP port to listen on, on all interfaces.
    pub port: NonZeroU16,
    /// `prometheus`: the URL path of the endpoint.
    pub path: String,
    /// `cloudwatch`: the interval between requests, in seconds.
    pub interval_secs: NonZeroU32,
    /// `cloudwatch`: `path` is the template for the directory that stores unsent values across a restart; the default is `stateDir`. With `type: memory` they are not stored. Other keys are accepted and ignored.
    pub buffer: Option<serde_json::Value>,
}

impl Default for MetricTargetConfig {
    fn default() -> Self {
        MetricTargetConfig {
            log_file_name: None,
            max_file_size: FileSize::default(),
            destination: BrokerDestination::Local,
            port: const { NonZeroU16::new(9090).unwrap() },
            path: "/metrics".into(),
            interval_secs: DEFAULT_INTERVAL_SECS,
            buffer: None,
        }
    }
}

/// The HTTP endpoints for health probes.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(rename = "Health")]
pub struct HealthConfig {
    /// Whether to serve the endpoints. The default is true on Kubernetes or with `--health`, and otherwise false.
    pub enabled: Option<bool>,
    /// The TCP port to listen on, on all interfaces.
    pub port: NonZeroU16,
    /// The path that always returns status 200.
    pub liveness_path: String,
    /// The path that returns status 200 while the local broker is connected and subscribed, and otherwise 503.
    pub readiness_path: String,
    /// The path that returns the same status as `readinessPath`.
    pub startup_path: String,
}

impl Default for HealthConfig {
    fn default() -> Self {
        HealthConfig {
            enabled: None,
            port: const { NonZeroU16::new(8081).unwrap() },
            liveness_path: "/livez".into(),
            readiness_path: "/readyz".into(),
            startup_path: "/startupz".into(),
        }
    }
}

/// A size in bytes, written as `512KB`, `10MB` or `1GB`. The units are powers of 1024.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FileSize(pub u64);

impl Default for FileSize {
    fn default() -> Self {
        FileSize(10 << 20)
    }
}

impl FromStr for FileSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let normalized = text.trim().to_uppercase().replace("IB", "B");
        let bytes = [("KB", 10), ("MB", 20), ("GB", 30), ("B", 0), ("", 0)].into_iter().find_map(|(unit, shift)| {
            Some(normalized.strip_suffix(unit)?.trim_end().parse::<f64>().ok()? * f64::from(1 << shift))
        });
        match bytes {
            Some(bytes) if bytes >= 1.0 => Ok(FileSize(bytes as u64)),
            _ => Err(format!("{text:?} is not a size; write it like 512KB or 10MB")),
        }
    }
}

from_text!(FileSize);
