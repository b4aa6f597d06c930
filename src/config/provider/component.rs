//! The `CONFIG_COMPONENT` config source. [`ConfigComponentClient`] requests a bundle of config layers from another
//! component on the local broker, and merges them.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};
use tokio::sync::{Mutex, Notify, mpsc, watch};

use crate::client::Publish;
use crate::client::{BrokerClient, ClientEvent, ConnectionOptions};
use crate::codec;
use crate::config::ConfigFile;
use crate::config_types::sanitize_token;
use crate::message::{Arena, Delivery, Envelope, Format, Message, ProcessorIdentity, Value, new_header, time};
use crate::observability::Events;

const MAX_ATTEMPTS: u32 = 3;
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
/// Shorter than [`FETCH_TIMEOUT`], because the sender of `reload-config` is waiting for the reply.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(5);

pub struct ConfigComponentClient {
    client: BrokerClient,
    request_topic: String,
    reply_topic: String,
    client_events: Mutex<mpsc::Receiver<ClientEvent>>,
    /// The body of the last reply or pushed update.
    latest_bundle: watch::Sender<Option<Json>>,
}

impl ConfigComponentClient {
    /// Starts a client for the broker `local`. Must be called within a Tokio runtime.
    pub fn connect(local: &ConnectionOptions, thing_name: &str) -> Self {
        let device = sanitize_token(thing_name);
        let reply_topic = format!("edgecommons/reply-{}", uuid::Uuid::new_v4());
        let filters = vec![reply_topic.clone(), format!("ecv1/{device}/{}/cmd/set-config", ProcessorIdentity::NAME)];
        let broker = local.with_mqtt_options(|mqtt| mqtt.client_id += "-cfg");
        let (client, client_events, _) = BrokerClient::spawn("config", broker, filters, Events::default());
        let request_topic = format!("ecv1/{device}/config/cmd/get-configuration");
        ConfigComponentClient {
            client,
            request_topic,
            reply_topic,
            client_events: Mutex::new(client_events),
            latest_bundle: watch::Sender::new(None),
        }
    }

    /// Merges the latest bundle into a config. If no bundle has arrived yet, waits for the first one.
    pub(super) async fn fetch_config(&self) -> anyhow::Result<ConfigFile> {
        let mut latest = self.latest_bundle.subscribe();
        if latest.borrow().is_none() {
            let unused_signal = Notify::new();
            tokio::select! {
                _ = latest.changed() => {}
                () = self.watch_changes(&unused_signal) => {}
                () = self.retry_request() => return Err(self.build_timeout_error()),
            }
        }
        let merged = merge_layers(latest.borrow().clone().unwrap_or_default())?;
        Ok(ConfigFile::from_json("the config component's bundle", &merged))
    }

    /// Repeats the request after each [`FETCH_TIMEOUT`], and returns after [`MAX_ATTEMPTS`] timeouts.
    /// [`Self::watch_changes`] sends the first request when the client connects.
    async fn retry_request(&self) {
        for attempt in 1..=MAX_ATTEMPTS {
            if attempt > 1 {
                self.send_request();
            }
            tokio::time::sleep(FETCH_TIMEOUT).await;
            tracing::warn!("no reply on {} (attempt {attempt} of {MAX_ATTEMPTS})", self.request_topic);
        }
    }

    /// Requests the bundle again and waits for the reply. Requires that [`Self::watch_changes`] is running.
    pub(super) async fn refresh_config(&self) -> anyhow::Result<()> {
        let mut latest = self.latest_bundle.subscribe();
        self.send_request();
        let result = tokio::time::timeout(REFRESH_TIMEOUT, latest.changed()).await;
        result.map(drop).map_err(|_| self.build_timeout_error())
    }

    fn build_timeout_error(&self) -> anyhow::Error {
        anyhow!("the config component did not reply on {}", self.request_topic)
    }

    /// Stores each bundle that arrives, and notifies `change_signal`.
    pub(super) async fn watch_changes(&self, change_signal: &Notify) {
        let mut client_events = self.client_events.lock().await;
        while let Some(event) = client_events.recv().await {
            let ClientEvent::IncomingRequest(message) = event else {
                // The client has connected, and may have missed a pushed update while it was disconnected.
                self.send_request();
                continue;
            };
            let arena = Arena::new();
            let delivery = Delivery { payload: &message.payload, ..Delivery::default() };
            match codec::decode(&arena, &delivery) {
                Ok(message) => {
                    self.latest_bundle.send_replace(Some(json!(message.body)));
                    change_signal.notify_one();
                }
                Err(error) => tracing::warn!("ignored a config on {}: {error}", message.topic),
            }
        }
    }

    fn send_request(&self) {
        let arena = &Arena::new();
        let delivery = Delivery::default();
        let mut payload = Vec::new();
        let header = new_header(arena, "GetConfiguration", "1.0", time::read_wall_clock_ms(), None)
            .with_fields(arena, [("reply_to", Value::Str(&self.reply_topic))]);
        let body = Value::from_fields(arena, [("component", Value::Str(ProcessorIdentity::NAME))]);
        let envelope = Envelope { header, ..Envelope::default() };
        codec::encode(
            &Message { envelope, ..Message::from_body(arena, &delivery, Format::Protobuf, body) },
            &mut payload,
        );
        self.client.try_publish(Publish {
            topic: self.request_topic.clone(),
            payload,
            at_least_once: true,
            ..Publish::default()
        });
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LineageBundle {
    lineage_version: f64,
    catalog_version: Json,
    component: String,
    layers: Vec<ConfigLayer>,
}

#[derive(Deserialize)]
struct ConfigLayer {
    id: String,
    kind: String,
    config: Map<String, Json>,
    scope: Option<Map<String, Json>>,
    component: Option<String>,
}

/// Merges the layers of the bundle `body` in order.
fn merge_layers(body: Json) -> anyhow::Result<Json> {
    ensure!(body["ok"] != false, "the config component rejected the request: {}", body["error"]);
    let bundle = parse_bundle(body).context("LINEAGE_BUNDLE_INVALID")?;
    let mut merged = json!({});
    let mut scope = Map::new();
    let mut identity = Map::new();
    for layer in bundle.layers {
        // A layer may add scope and identity keys, but may not change the value that an earlier layer set.
        for (error_code, accumulated, entries) in [
            ("LINEAGE_SCOPE_CONFLICT", &mut scope, layer.scope.as_ref()),
            ("LINEAGE_IDENTITY_CONFLICT", &mut identity, layer.config.get("identity").and_then(Json::as_object)),
        ] {
            for (key, value) in entries.into_iter().flatten() {
                let first_value = accumulated.entry(key).or_insert(value.clone());
                ensure!(first_value == value, "{error_code}: the layer {:?} changes {key:?}", layer.id);
            }
        }
        merge_json(&mut merged, layer.config.into());
    }
    Ok(merged)
}

fn parse_bundle(body: Json) -> anyhow::Result<LineageBundle> {
    // The error from serde is discarded, because it would contain the invalid value, which may be a secret.
    let message =
        "the bundle needs lineageVersion, catalogVersion, component and layers, each with an id, kind and config";
    let bundle: LineageBundle = serde_json::from_value(body).map_err(|_| anyhow!(message))?;
    ensure!(bundle.lineage_version == 1.0, "lineageVersion must be 1");
    ensure!(!bundle.catalog_version.is_null() && bundle.catalog_version != "", "catalogVersion is empty");
    ensure!(
        bundle.component == ProcessorIdentity::NAME,
        "the bundle is for the component {:?}, not {:?}",
        bundle.component,
        ProcessorIdentity::NAME
    );
    let (last, scopes) = bundle.layers.split_last().context("the bundle has no layers")?;
    let is_for_this_component = last.kind == "component" && last.component.as_deref() == Some(ProcessorIdentity::NAME);
    ensure!(
        is_for_this_component,
        "the last layer must have the kind \"component\" and the component {:?}",
        ProcessorIdentity::NAME
    );
    for ConfigLayer { id, kind, scope, .. } in scopes {
        let is_scope = kind == "scope" && scope.as_ref().is_some_and(|scope| scope.values().all(Json::is_string));
        ensure!(is_scope, "the layer {id:?} must be of the kind \"scope\", with a scope of strings");
    }
    ensure!(bundle.layers.iter().all(|layer| !layer.id.is_empty()), "a layer's id is empty");
    Ok(bundle)
}

/// Merges `overlay` into `base`. Two objects are merged recursively by key; otherwise `overlay` replaces `base`.
fn merge_json(base: &mut Json, overlay: Json) {
    match (base, overlay) {
        (Json::Object(base), Json::Object(overlay)) => {
            for (key, value) in overlay {
                merge_json(base.entry(key).or_insert(Json::Null), value);
            }
        }
        (base, overlay) => *base = overlay,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_bundle(scopes: &[(Json, Json)], config: Json) -> Json {
        let scope =
            |(scope, config): &(Json, Json)| json!({"id": "s", "kind": "scope", "scope": scope, "config": config});
        let last = json!({"id": "c", "kind": "component", "component": "TelemetryProcessor", "config": config});
        let layers: Vec<_> = scopes.iter().map(scope).chain([last]).collect();
        json!({"lineageVersion": 1, "catalogVersion": "7", "component": "TelemetryProcessor", "layers": layers})
    }

    #[test]
    fn merges_objects_and_replaces_other_values() {
        let site = (json!({"site": "a"}), json!({"tags": {"a": "1", "b": "1"}, "list": [1, 2], "gone": {"x": 1}}));
        let merged =
            merge_layers(build_bundle(&[site], json!({"tags": {"b": "2"}, "list": [3], "gone": null}))).unwrap();
        assert_eq!(merged, json!({"tags": {"a": "1", "b": "2"}, "list": [3], "gone": null}));
    }

    #[test]
    fn reports_an_error_code_for_each_violation() {
        let get_error_code = |body| merge_layers(body).unwrap_err().to_string().split(':').next().unwrap().to_owned();
        let site = |name: &str| (json!({"site": name}), json!({"identity": {"site": name}}));
        assert_eq!(get_error_code(build_bundle(&[site("a"), site("b")], json!({}))), "LINEAGE_SCOPE_CONFLICT");
        assert_eq!(get_error_code(build_bundle(&[site("a")], site("b").1)), "LINEAGE_IDENTITY_CONFLICT");
        assert_eq!(
            get_error_code(build_bundle(&[(json!({"site": 1}), json!({}))], json!({}))),
            "LINEAGE_BUNDLE_INVALID"
        );
        assert_eq!(get_error_code(json!({"layers": []})), "LINEAGE_BUNDLE_INVALID");
        assert_eq!(
            get_error_code(json!({"ok": false, "error": {"code": "NO_CONFIG"}})),
            "the config component rejected the request"
        );
    }
}
