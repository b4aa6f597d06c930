//! [`ConfigDocument`] is the deserialized config, before validation. The config types of routes, streams and brokers
//! are defined in the `route`, `sink` and `client` modules.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::connections::ConnectionConfig;
use super::console::ConsoleConfig;
use super::logging::LoggingConfig;
use super::messaging::MessagingConfig;
use super::monitoring::{HealthConfig, HeartbeatConfig, MetricEmissionConfig};
use super::umh_sections::{DataContract, DataModel, StreamProcessor};
use crate::config_types::{Diagnostics, format_unknown_name, is_token, sanitize_token};
use crate::message::ProcessorIdentity;
use crate::route::{RouteConfig, RouteDefaults};
use crate::sink::StreamConfig;

const DEFAULT_LEVEL: &str = "device";

/// A telemetry-processor config.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConfigDocument {
    /// The routes and their shared settings. A config needs this section or `streamprocessors`.
    #[serde(default)]
    pub component: ComponentConfig,
    #[serde(default)]
    pub messaging: MessagingConfig,
    /// Additional brokers and databases by name, for a route's `source` or the target `connection:<name>`.
    #[serde(default)]
    pub connections: BTreeMap<String, ConnectionConfig>,
    /// The buffers and their sinks.
    #[serde(default)]
    pub streaming: StreamingConfig,
    /// UMH payload shapes: a list, or an object by name. Each has a `jsonschema` or `fields`.
    pub payloadshapes: Option<serde_json::Value>,
    /// UMH data models.
    #[serde(default)]
    pub datamodels: Vec<DataModel>,
    /// UMH data contracts.
    #[serde(default)]
    pub datacontracts: Vec<DataContract>,
    /// UMH stream processors.
    #[serde(default)]
    pub streamprocessors: Vec<StreamProcessor>,
    #[serde(default)]
    pub logging: LoggingConfig,
    #[serde(default)]
    pub heartbeat: HeartbeatConfig,
    #[serde(default)]
    pub metric_emission: MetricEmissionConfig,
    #[serde(default)]
    pub health: HealthConfig,
    /// The web console. It is disabled if this section is absent.
    pub console: Option<ConsoleConfig>,
    #[serde(default)]
    hierarchy: HierarchyConfig,
    /// The value of each hierarchy level except the last. Each level is also a template variable.
    #[serde(default)]
    identity: BTreeMap<String, String>,
    #[serde(default)]
    topic: TopicConfig,
    /// The tags added to the processor's own messages. Each tag is also a template variable.
    #[serde(default)]
    tags: BTreeMap<String, String>,
    /// Accepted and ignored. Write a secret as `{"$env": …}` or `{"$file": …}`.
    pub credentials: Option<serde_json::Value>,
    /// Accepted and ignored.
    pub parameters: Option<serde_json::Value>,
}

/// The routes and their shared settings.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[schemars(rename = "Component")]
pub struct ComponentConfig {
    /// The processor's name in topics and identities. The default is `TelemetryProcessor`.
    token: Option<String>,
    #[serde(default)]
    pub global: GlobalConfig,
    /// The routes.
    #[serde(default)]
    pub instances: Vec<RouteConfig>,
}

/// Settings that apply to the whole processor.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(rename = "Global")]
pub struct GlobalConfig {
    pub defaults: RouteDefaults,
    /// The directory for the journal, rejected messages and buffers. The default is `state/{ThingName}`, or `/data/state` on Kubernetes.
    pub state_dir: Option<String>,
    /// The maximum time in seconds for delivering pending output at shutdown. The default is 10.
    pub shutdown_secs: Option<u32>,
    /// The memory budget for keyed state and route queues, in bytes. The default is half of the cgroup's or the machine's memory.
    pub max_memory_bytes: Option<u64>,
}

/// The buffers and their sinks.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Streaming")]
pub struct StreamingConfig {
    /// The streams. A route writes to one with the target `stream:<name>`.
    pub streams: Vec<StreamConfig>,
}

/// The plant hierarchy that contains the gateway.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[schemars(rename = "Hierarchy")]
struct HierarchyConfig {
    /// The level names, outermost first. The value of the last level is the thing name. The default is `["device"]`.
    levels: Option<Vec<String>>,
}

/// The format of the processor's own topics.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(rename = "Topic")]
struct TopicConfig {
    /// Whether to insert the value of the first hierarchy level before the thing name.
    include_root: bool,
}

fn is_valid_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
}

impl ConfigDocument {
    /// Validates `hierarchy`, `identity`, `tags` and `component.token`, and builds the processor's identity from them.
    pub fn resolve_identity(&self, thing_name: &str, diagnostics: &Diagnostics) -> ProcessorIdentity {
        let hierarchy = self.resolve_hierarchy(thing_name, diagnostics);
        for key in self.tags.keys().filter(|key| !is_valid_name(key)) {
            let message = "a tag name may contain only letters, digits, _ and -";
            diagnostics.at_key("tags").at_key(key.as_str()).report_error(message);
        }
        let token = self.component.token.clone().unwrap_or(ProcessorIdentity::NAME.into());
        if !is_token(&token) {
            let message = r#"must be a single topic level, such as "telemetry-processor""#;
            diagnostics.at_key("component").at_key("token").report_error(message);
        }
        ProcessorIdentity::new(hierarchy, token, self.tags.clone().into_iter().collect(), self.topic.include_root)
    }

    /// Returns the name and value of each hierarchy level. The value of the last level is `thing_name`.
    fn resolve_hierarchy(&self, thing_name: &str, diagnostics: &Diagnostics) -> Vec<(String, String)> {
        let levels = self.hierarchy.validate_levels(&diagnostics.at_key("hierarchy").at_key("levels"));
        let (&device_level, outer_levels) = levels.split_last().unwrap_or((&DEFAULT_LEVEL, &[]));
        let at_identity = diagnostics.at_key("identity");
        for key in self.identity.keys().filter(|key| !outer_levels.contains(&key.as_str())) {
            let message = if key == device_level {
                "the last level is the thing name; set it with --thing".into()
            } else {
                format_unknown_name("level", key, outer_levels)
            };
            at_identity.at_key(key.as_str()).report_error(message);
        }
        let mut hierarchy = Vec::new();
        for &level in outer_levels {
            let value = self.identity.get(level).filter(|value| !value.is_empty());
            if value.is_none() {
                at_identity.report_error(format!("\"identity\" needs a value for the level {level:?}"));
            }
            hierarchy.push((level.to_owned(), sanitize_token(value.map_or("_", String::as_str))));
        }
        hierarchy.push((device_level.to_owned(), sanitize_token(thing_name)));
        hierarchy
    }
}

impl HierarchyConfig {
    /// Returns the level names, and reports those that are invalid or duplicated.
    fn validate_levels(&self, diagnostics: &Diagnostics) -> Vec<&str> {
        let Some(levels) = &self.levels else { return vec![DEFAULT_LEVEL] };
        if levels.is_empty() {
            diagnostics.report_error("needs at least one level");
        }
        for (index, level) in levels.iter().enumerate() {
            if !is_valid_name(level) || levels[..index].contains(level) {
                let message = format!("the level {level:?} must be unique and contain only letters, digits, _ and -");
                diagnostics.at_key(index).report_error(message);
            }
        }
        levels.iter().map(String::as_str).collect()
    }
}
