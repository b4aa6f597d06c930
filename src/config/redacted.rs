//! Converts a config tree to JSON with its secrets redacted, for the `get-configuration` reply and the `cfg` message.

use serde_json::{Map, Value as Json};

use super::tree::{ConfigNode, NodeContent};
use crate::config_types::{REDACTED, is_secret_key, redact_secrets};

/// Returns `root` as JSON with its secrets redacted. References and templates are not resolved.
pub fn redact_config(root: &ConfigNode) -> Json {
    redact_node(root, &mut Vec::new())
}

/// Redacts `node`, whose object keys from the root are `key_path`.
fn redact_node<'a>(node: &'a ConfigNode, key_path: &mut Vec<&'a str>) -> Json {
    if is_secret_path(key_path) {
        return REDACTED.into();
    }
    match &node.content {
        NodeContent::Scalar(Json::String(text)) => redact_secrets(text).into(),
        NodeContent::Scalar(scalar) => scalar.clone(),
        NodeContent::List(items) => items.iter().map(|item| redact_node(item, key_path)).collect(),
        NodeContent::Map(members) => {
            let mut object = Map::new();
            for member in members {
                key_path.push(member.key());
                object.insert(member.key().into(), redact_node(member, key_path));
                key_path.pop();
            }
            object.into()
        }
    }
}

fn is_secret_path(key_path: &[&str]) -> bool {
    match key_path {
        // This token is the processor's name in topics, not a credential.
        [] | ["component", "token"] => false,
        ["messaging", .., key] if key.eq_ignore_ascii_case("credentials") => true,
        [.., key] => is_secret_key(key),
    }
}
