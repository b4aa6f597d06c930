//! The result of the `describe` command, from which an EdgeCommons console builds its panels.

use serde_json::{Value as Json, json};

use super::protocol::CommandName;
use crate::message::{Arena, ProcessorIdentity};

pub fn describe_component(identity: &ProcessorIdentity) -> Json {
    let mut names = CommandName::ALL;
    names.sort_unstable_by_key(|name| name.as_str());
    let commands = names.map(|name| json!({"verb": name.as_str(), "builtIn": name.is_built_in(), "scope": "both"}));
    let panels = json!({
        "schemaVersion": "edgecommons.panels.v2",
        "provider": identity.token(),
        "renderer": "descriptor",
        "defaultView": "overview",
        "views": [
            {
                "id": "overview", "title": "Overview", "order": 10, "scope": "component",
                "widgets": [{"kind": "commandSummary", "actions": ["flush", "pause", "resume"]}],
                "verbs": ["get-stats", "flush", "pause", "resume"],
            },
            {
                "id": "routes", "title": "Routes", "order": 20, "scope": "component",
                "widgets": [{"kind": "table", "source": "get-stats", "path": "routes"}],
                "verbs": ["get-stats"],
            },
        ],
    });
    let mut canonical = json!({"commands": commands, "panels": panels});
    canonical.sort_all_objects();
    let digest = ring::digest::digest(&ring::digest::SHA256, canonical.to_string().as_bytes());
    let digest: String = digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    json!({
        "schemaVersion": "edgecommons.component.describe.v1",
        "component": identity.to_identity(&Arena::new(), "").0,
        "digest": format!("sha256:{digest}"),
        "commands": commands,
        "panels": panels,
    })
}
