//! Inserts placeholder values into the config sections that an offline run does not use, so that a
//! config validates on a machine without the gateway's secrets.

use serde_json::json;

use crate::config::{ConfigFile, ConfigNode, NodeContent};

/// The sections that no route reads.
const NON_ROUTE_SECTIONS: [&str; 8] =
    ["messaging", "console", "logging", "heartbeat", "metricEmission", "health", "credentials", "parameters"];
/// The keys other than `url` that a sink or a connection requires.
const REQUIRED_KEYS: [&str; 8] =
    ["host", "endpoint", "clientId", "bootstrapServers", "topic", "table", "streamName", "dir"];

/// Returns whether `root` contains `messaging.<name>`.
pub fn has_broker(root: &ConfigNode, name: &str) -> bool {
    root.get("messaging").is_some_and(|brokers| brokers.get(name).is_some())
}

/// Adds the brokers that a messaging file would provide, and clears the credentials and TLS settings
/// of the configured ones.
pub fn add_placeholder_brokers(root: &mut ConfigNode) {
    let secret_keys = ["username", "password", "caPath", "certPath", "keyPath", "certPem", "keyPem"];
    let credentials = serde_json::Value::from_iter(secret_keys.map(|key| (key, ())));
    let create_broker =
        |host| json!({"host": host, "port": 1, "clientId": "-", "tls": false, "credentials": credentials});
    let mut brokers = json!({"local": create_broker("local.invalid")});
    if !has_broker(root, "local") || has_broker(root, "northbound") {
        brokers["northbound"] = create_broker("northbound.invalid");
    }
    merge_json(root, json!({"messaging": brokers}));
}

fn merge_json(node: &mut ConfigNode, json: serde_json::Value) {
    node.merge(ConfigFile::from_json("placeholders", &json).parse().expect("serialized JSON can be parsed"));
}

/// Removes or replaces the `$env` and `$file` references that cannot be resolved, in the sections that
/// an offline run does not use. If `uses_sinks` is true, streams, connections and `stateDir` are in use.
pub fn replace_unset_values(root: &mut ConfigNode, uses_sinks: bool) {
    let sink_sections = if uses_sinks { &[][..] } else { &["streaming", "connections"] };
    for key in NON_ROUTE_SECTIONS.iter().chain(sink_sections) {
        if let Some(section) = root.get_mut(key) {
            replace_unset_members(section);
        }
    }
    if !uses_sinks && let Some(global) = root.get_mut("component").and_then(|component| component.get_mut("global")) {
        global.retain(|member| member.key() != "stateDir" || !is_unset(member));
    }
}

fn is_unset(node: &ConfigNode) -> bool {
    node.resolve_reference().is_some_and(|value| value.is_err())
}

/// Removes each unresolved reference that is optional, and replaces each required one by a placeholder.
/// All other values are still validated.
fn replace_unset_members(node: &mut ConfigNode) {
    let kind = node.get("type").and_then(ConfigNode::as_str).unwrap_or_default().to_owned();
    if kind == "mqtt" {
        // Without TLS, the connection's certificate files are not read.
        merge_json(node, json!({"tls": false}));
    }
    node.retain(|member| {
        if !is_unset(member) {
            replace_unset_members(member);
            return true;
        }
        let placeholder = match (kind.as_str(), member.key()) {
            // Routes depend on these keys, so the error must be reported.
            (_, "name" | "type") => return true,
            ("postgres", "url") => json!("postgres://unset.invalid"),
            ("mqtt", "port") => json!(1),
            (kind, key) if kind != "zeromq" && REQUIRED_KEYS.contains(&key) => json!("unset.invalid"),
            _ => return false,
        };
        member.content = NodeContent::Scalar(placeholder);
        true
    });
}
