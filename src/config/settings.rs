//! [`ProcessSettings`] resolves the sections of a [`ConfigDocument`] that the control plane uses.

use std::path::PathBuf;

use serde_json::Value as Json;

use super::console::ConsoleConfig;
use super::document::ConfigDocument;
use super::host::{HostEnvironment, Platform};
use super::logging::LoggingConfig;
use super::messaging::{MessagingConfig, WireFormat};
use super::monitoring::{BrokerDestination, HealthConfig, HeartbeatConfig, MetricEmissionConfig, MetricTarget};
use crate::client::ConnectionOptions;
use crate::config_types::{Diagnostics, format_missing_feature};
use crate::message::ProcessorIdentity;

/// The settings of the process, as opposed to its routes and streams. Platform defaults are applied, and templates are
/// expanded.
#[derive(Clone)]
pub struct ProcessSettings {
    pub identity: ProcessorIdentity,
    pub local_broker: Option<ConnectionOptions>,
    pub format: WireFormat,
    pub logging: LoggingConfig,
    pub heartbeat: HeartbeatConfig,
    pub metrics: MetricEmissionConfig,
    pub health: HealthConfig,
    pub console: Option<ConsoleConfig>,
    pub state_dir: PathBuf,
    /// The scripts and lookup tables that the routes reference.
    pub referenced_files: Vec<PathBuf>,
    /// The config with its secrets redacted.
    pub redacted_config: Json,
    /// The UMH data models, contracts and stream processors, for display in the console.
    pub umh_summary: Json,
}

impl ProcessSettings {
    pub(crate) fn new(
        document: &ConfigDocument,
        host: &HostEnvironment,
        identity: &ProcessorIdentity,
        local_broker: Option<ConnectionOptions>,
        state_dir: PathBuf,
    ) -> Self {
        let templates = identity.build_templates();
        let is_kubernetes = host.platform == Platform::Kubernetes;

        let mut logging = document.logging.clone();
        if is_kubernetes {
            logging.rust_format.get_or_insert("json".into());
        }
        logging.file = logging.file.filter(|file| file.enabled);
        if let Some(file) = &mut logging.file {
            let path = file.file_path.as_deref().unwrap_or("logs/{ComponentFullName}.log");
            file.file_path = Some(templates.expand(path));
        }

        let mut metrics = document.metric_emission.clone();
        metrics.target.get_or_insert(if is_kubernetes { MetricTarget::Prometheus } else { MetricTarget::Log });
        metrics.namespace = templates.expand(&metrics.namespace);
        let log_directory = if host.platform == Platform::Greengrass { "/greengrass/v2/logs" } else { "logs" };
        let default_path = format!("{log_directory}/{{ComponentFullName}}.metric.log");
        let path = metrics.target_config.log_file_name.as_ref().unwrap_or(&default_path);
        metrics.target_config.log_file_name = Some(templates.expand(path));

        ProcessSettings {
            identity: identity.clone(),
            local_broker,
            format: document.messaging.format,
            logging,
            heartbeat: document.heartbeat.clone(),
            metrics,
            health: HealthConfig {
                enabled: document.health.enabled.or(Some(host.enables_health)),
                ..document.health.clone()
            },
            console: document.console.clone(),
            state_dir,
            referenced_files: Vec::new(),
            redacted_config: Json::Null,
            umh_summary: Json::Null,
        }
    }

    /// Returns whether the config sends logs or metrics to the local broker. The heartbeat does not count, because
    /// it is enabled by default.
    fn publishes_locally(&self) -> bool {
        let publishes_metrics = match self.metrics.target {
            Some(MetricTarget::Messaging) => self.metrics.target_config.destination == BrokerDestination::Local,
            target => target == Some(MetricTarget::CloudWatchComponent),
        };
        publishes_metrics
            || (self.logging.publish.enabled && self.logging.publish.destination == BrokerDestination::Local)
    }

    pub(crate) fn validate(&self, has_northbound: bool, diagnostics: &Diagnostics) {
        let ProcessSettings { logging: LoggingConfig { publish, .. }, heartbeat, metrics, health, .. } = self;
        let target_config = &metrics.target_config;
        let at_publish = diagnostics.at_key("logging").at_key("publish");
        let at_metrics = diagnostics.at_key("metricEmission");
        let at_target_config = at_metrics.at_key("targetConfig");
        let at_health = diagnostics.at_key("health");
        publish.redaction.validate(&at_publish.at_key("redaction"));
        if let Some(console) = &self.console {
            console.validate(&diagnostics.at_key("console"));
        }

        for (at_section, is_enabled, destination) in [
            (&at_publish, publish.enabled, publish.destination),
            (&diagnostics.at_key("heartbeat"), heartbeat.enabled, heartbeat.destination),
            (&at_target_config, metrics.target == Some(MetricTarget::Messaging), target_config.destination),
        ] {
            if is_enabled && destination == BrokerDestination::Northbound && !has_northbound {
                let message = r#"there is no northbound broker; add "northbound" to "messaging""#;
                at_section.at_key("destination").report_error(message);
            }
        }
        if self.publishes_locally() && self.local_broker.is_none() {
            diagnostics.at_key("messaging").report_error(MessagingConfig::MISSING_LOCAL_BROKER);
        }
        for (at_path, path) in [
            (at_target_config.at_key("path"), &target_config.path),
            (at_health.at_key("livenessPath"), &health.liveness_path),
            (at_health.at_key("readinessPath"), &health.readiness_path),
            (at_health.at_key("startupPath"), &health.startup_path),
        ] {
            if !path.starts_with('/') {
                at_path.report_error(format!("a path must start with a slash: \"/{path}\""));
            }
        }
        match metrics.target {
            Some(MetricTarget::Prometheus) if health.enabled == Some(true) && health.port == target_config.port => {
                let message = format!("port {} is also health.port; the two ports must differ", health.port);
                at_target_config.at_key("port").report_error(message);
            }
            Some(MetricTarget::CloudWatch) if !cfg!(feature = "cloudwatch") => {
                at_metrics.at_key("target").report_error(format_missing_feature("CloudWatch client", "cloudwatch"));
            }
            _ => {}
        }
    }
}
