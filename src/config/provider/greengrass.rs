//! The `GG_CONFIG` ([`DeploymentSource`]) and `SHADOW` ([`ShadowSource`]) config sources, which use Greengrass IPC.

use std::io;
use std::time::Duration;

use anyhow::Context;
use base64::Engine;
use serde_json::{Value as Json, json};
use tokio::sync::Notify;

use crate::client::greengrass::Nucleus;
use crate::config::ConfigFile;
use crate::message::BASE64;

const SHADOW_KEY: &str = "ComponentConfig";
const RESUBSCRIBE_DELAY: Duration = Duration::from_secs(1);

/// Reads the config from one key of a component's deployed configuration.
pub struct DeploymentSource {
    pub nucleus: Nucleus,
    /// The component name. `None` selects this component.
    pub component: Option<String>,
    pub key: String,
}

impl DeploymentSource {
    fn build_request(&self) -> Json {
        let mut request = json!({"keyPath": [self.key]});
        if let Some(name) = &self.component {
            request["componentName"] = json!(name);
        }
        request
    }

    pub(super) async fn fetch_config(&self) -> anyhow::Result<ConfigFile> {
        let response = call_nucleus(&self.nucleus, "GetConfiguration", self.build_request()).await;
        let value = &response.with_context(|| format!("cannot get the configuration {:?}", self.key))?["value"];
        // If the value is not an object, the nucleus returns it as `{<key>: <value>}`.
        let text = value[&self.key].as_str().map_or_else(|| format!("{value:#}"), str::to_owned);
        Ok(ConfigFile { name: self.key.clone(), text })
    }

    pub(super) async fn watch_changes(&self, change_signal: &Notify) {
        watch_subscription(&self.nucleus, "SubscribeToConfigurationUpdate", self.build_request(), change_signal).await;
    }
}

/// Reads the config from a string in a named device shadow.
pub struct ShadowSource {
    pub nucleus: Nucleus,
    pub thing_name: String,
    pub name: String,
}

impl ShadowSource {
    pub(super) async fn fetch_config(&self) -> anyhow::Result<ConfigFile> {
        let request = json!({"thingName": self.thing_name, "shadowName": self.name});
        let response = call_nucleus(&self.nucleus, "GetThingShadow", request).await;
        let response = response.with_context(|| format!("cannot get the shadow {:?}", self.name))?;
        let shadow: Json = serde_json::from_slice(&BASE64.decode(response["payload"].as_str().unwrap_or_default())?)?;
        let text = ["desired", "reported"].iter().find_map(|section| shadow["state"][section][SHADOW_KEY].as_str());
        let text =
            text.with_context(|| format!("the shadow {:?} has no string state.desired.{SHADOW_KEY}", self.name))?;
        Ok(ConfigFile { name: format!("shadow {}", self.name), text: text.into() })
    }

    /// Writes `config` to the reported state of the shadow.
    pub(super) async fn report_config(&self, config: &ConfigFile) -> anyhow::Result<()> {
        let payload = BASE64.encode(json!({"state": {"reported": {SHADOW_KEY: config.text}}}).to_string());
        let request = json!({"thingName": self.thing_name, "shadowName": self.name, "payload": payload});
        call_nucleus(&self.nucleus, "UpdateThingShadow", request)
            .await
            .context("cannot report the config to its shadow")?;
        Ok(())
    }

    pub(super) async fn watch_changes(&self, change_signal: &Notify) {
        let topic = format!("$aws/things/{}/shadow/name/{}/update/delta", self.thing_name, self.name);
        watch_subscription(&self.nucleus, "SubscribeToTopic", json!({"topic": topic}), change_signal).await;
    }
}

async fn call_nucleus(nucleus: &Nucleus, operation: &str, request: Json) -> io::Result<Json> {
    nucleus.connect().await?.call_operation(operation, request).await
}

/// Maintains a subscription and notifies `change_signal` of each event. It also notifies after each new subscription,
/// because events may have been missed. Never returns.
async fn watch_subscription(nucleus: &Nucleus, operation: &str, request: Json, change_signal: &Notify) {
    let mut last_error = String::new();
    loop {
        let subscription = async {
            let mut connection = nucleus.connect().await?;
            connection.call_operation(operation, request.clone()).await?;
            loop {
                change_signal.notify_one();
                if connection.receive_frame().await?.is_last() {
                    return io::Result::Ok(());
                }
            }
        };
        if let Err(error) = subscription.await
            && error.to_string() != last_error
        {
            tracing::warn!("cannot subscribe to config changes: {error}; retrying");
            last_error = error.to_string();
        }
        tokio::time::sleep(RESUBSCRIBE_DELAY).await;
    }
}
