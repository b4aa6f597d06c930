//! [`MessagingConfig`] is the `messaging` section, which configures the local and northbound brokers.

use schemars::JsonSchema;
use serde::Deserialize;

use super::host::HostEnvironment;
use crate::client::greengrass::Service;
use crate::client::{BrokerConfig, ConnectionOptions};
use crate::config_types::{Diagnostics, TemplateVariables};
use crate::storage::buffer::BufferConfig;

/// The local and northbound brokers. The file passed to `--transport MQTT` is merged into this section, and takes precedence.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(rename = "Messaging")]
pub struct MessagingConfig {
    /// The broker that routes subscribe to by default, and that carries commands, the heartbeat and events. It may be omitted if no route uses it.
    local: Option<BrokerConfig>,
    /// The broker of the `northbound` target. Over Greengrass IPC it is IoT Core, and only `buffer` and `qos` apply.
    northbound: Option<BrokerConfig>,
    /// The format of the processor's own messages, except replies to commands. The default is `protobuf`.
    pub format: WireFormat,
    /// Accepted and ignored.
    pub request_timeout_seconds: Option<f64>,
}

/// The encoding of an envelope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "format", rename_all = "camelCase")]
pub enum WireFormat {
    /// The EdgeCommons protobuf envelope.
    #[default]
    Protobuf,
    /// The same envelope as JSON.
    Json,
}

impl MessagingConfig {
    /// The error for a config that needs the local broker and has none.
    pub const MISSING_LOCAL_BROKER: &str =
        r#"there is no local broker; give "messaging.local" here or in the file after --transport MQTT"#;

    /// Returns `None` if there is no local broker.
    pub fn resolve_local(
        &self,
        host: &HostEnvironment,
        templates: &TemplateVariables,
        diagnostics: &Diagnostics,
    ) -> Option<ConnectionOptions> {
        let diagnostics = diagnostics.at_key("local");
        if self.local.as_ref().is_some_and(|local| local.buffer.is_some()) {
            diagnostics.at_key("buffer").report_error("only the northbound broker has a buffer");
        }
        let mut options = resolve_broker(self.local.as_ref(), Service::PubSub, host, templates, &diagnostics)?;
        if let ConnectionOptions::Mqtt(mqtt_options) = &mut options {
            mqtt_options.is_local = true;
        }
        Some(options)
    }

    /// Returns `None` if there is no northbound broker.
    pub fn resolve_northbound(
        &self,
        host: &HostEnvironment,
        templates: &TemplateVariables,
        diagnostics: &Diagnostics,
    ) -> Option<(ConnectionOptions, BufferConfig)> {
        let diagnostics = diagnostics.at_key("northbound");
        let buffer = self.northbound.as_ref().and_then(|config| config.buffer.clone()).unwrap_or_default();
        buffer.validate(&diagnostics.at_key("buffer"));
        Some((resolve_broker(self.northbound.as_ref(), Service::IotCore, host, templates, &diagnostics)?, buffer))
    }
}

/// Over Greengrass IPC, `service` replaces the broker, and `config` is optional.
fn resolve_broker(
    config: Option<&BrokerConfig>,
    service: Service,
    host: &HostEnvironment,
    templates: &TemplateVariables,
    diagnostics: &Diagnostics,
) -> Option<ConnectionOptions> {
    Some(match &host.nucleus {
        Some(nucleus) => {
            ConnectionOptions::PubSub(config.cloned().unwrap_or_default().resolve_greengrass_options(nucleus, service))
        }
        None => config?.resolve_options(templates, diagnostics).into(),
    })
}
