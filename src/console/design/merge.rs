//! Merges a draft into the unredacted config, and restores the secrets that the page received as `***`.
//!
//! A secret is bound to its endpoint. If a change could redirect the endpoint, the secret must be entered again.
//! Values that access the host, such as environment variables, files and keys, can be added only in the config file.

use serde_json::{Value as Json, json};

use super::matching::{is_equivalent, match_items};
use super::sections::{EDITABLE_SECTIONS, find_read_only_change, get_section, replace_sections, scope_diagnostics};
use crate::config_types::{Diagnostics, REDACTED};

/// The keys of an endpoint that are known not to affect the address that it connects to.
const NON_ADDRESS_KEYS: [&str; 9] =
    ["topic", "table", "streamName", "rows", "payloadFormat", "keepOrder", "qos", "buffer", "maxPublishesPerSec"];
/// An endpoint key that contains one of these words names a file, a program, or a recipient of the host's credentials.
const HOST_ACCESS_KEYWORDS: [&str; 8] =
    ["path", "location", "certfile", "keyfile", "cafile", "kerberos", "providers", "endpointurl"];

/// A value of the base config, as the file contains it and as the page received it.
#[derive(Clone, Copy)]
struct BaseValue<'a> {
    unredacted: &'a Json,
    redacted: &'a Json,
}

/// The position of a value relative to the endpoints: sinks, connections, and objects with a `host` or `url`.
#[derive(Clone, Copy, PartialEq)]
enum EndpointScope {
    Outside,
    /// The `connections` map, in which every member is an endpoint.
    Connections,
    UnchangedEndpoint,
    /// An endpoint that is new, or whose address may have changed.
    ChangedEndpoint,
}

/// Returns `unredacted` with the editable sections of `draft`, and reports forbidden changes to `diagnostics`.
pub fn merge_draft(unredacted: &Json, redacted: &Json, draft: &Json, diagnostics: &Diagnostics) -> Json {
    if !draft.is_object() {
        diagnostics.report_error("the config must be an object");
    }
    if let Some(key) = find_read_only_change(redacted, draft) {
        diagnostics.at_key(key.as_str()).report_error("has a change that can be made only in the config file");
    }
    let mut restored = replace_sections(&json!({}), draft);
    for section in EDITABLE_SECTIONS {
        let Some(value) = section.iter().try_fold(&mut restored, |parent, key| parent.get_mut(key)) else { continue };
        let base = get_section(unredacted, section)
            .zip(get_section(redacted, section))
            .map(|(unredacted, redacted)| BaseValue { unredacted, redacted });
        let scope = if section == ["connections"] { EndpointScope::Connections } else { EndpointScope::Outside };
        *value = restore_secrets(value, base, scope, &scope_diagnostics(diagnostics, section));
    }
    replace_sections(unredacted, &restored)
}

/// Returns `draft` with each unchanged value replaced by its unredacted original, except in a changed endpoint.
fn restore_secrets(draft: &Json, base: Option<BaseValue>, scope: EndpointScope, diagnostics: &Diagnostics) -> Json {
    let unchanged_base = base.filter(|base| is_equivalent(base.redacted, draft));
    if let Some(base) = unchanged_base
        && scope != EndpointScope::ChangedEndpoint
    {
        return base.unredacted.clone();
    }
    let is_indirect = ["$env", "$file"].iter().any(|key| draft.get(key).is_some());
    let is_redacted = draft.as_str().is_some_and(|text| text.contains(REDACTED));
    if is_indirect || is_redacted {
        diagnostics.report_error(if unchanged_base.is_some() {
            "enter this secret again, because its endpoint has changed"
        } else if is_redacted {
            "contains ***, the placeholder for redacted text; enter that text again"
        } else {
            "$env and $file can be added only in the config file"
        });
        return draft.clone();
    }
    match draft {
        Json::Array(items) => {
            let base_items = base.and_then(|base| base.redacted.as_array()).map_or_default(Vec::as_slice);
            let mut restored = Vec::new();
            for (index, base_index) in match_items(base_items, items).into_iter().enumerate() {
                let base_item = base.zip(base_index).and_then(|(base, base_index)| base.get_child(base_index));
                restored.push(restore_secrets(&items[index], base_item, scope, &diagnostics.at_key(index)));
            }
            Json::Array(restored)
        }
        Json::Object(members) => {
            let mut restored = serde_json::Map::new();
            for (key, value) in members {
                let base_member = base.and_then(|base| base.get_child(key));
                let scope = scope.enter_member(key, value, base_member);
                let diagnostics = diagnostics.at_key(key.as_str());
                if scope == EndpointScope::ChangedEndpoint {
                    check_host_access(key, value, &diagnostics);
                }
                restored.insert(key.clone(), restore_secrets(value, base_member, scope, &diagnostics));
            }
            Json::Object(restored)
        }
        _ => draft.clone(),
    }
}

/// Reports an error if a member of a changed endpoint could access the host's files or credentials.
fn check_host_access(key: &str, value: &Json, diagnostics: &Diagnostics) {
    if value.is_null() {
        return;
    }
    let normalized_key = key.to_lowercase().replace(['_', '-', '.'], "");
    if HOST_ACCESS_KEYWORDS.iter().any(|keyword| normalized_key.contains(keyword)) {
        diagnostics.report_error("an endpoint with this key can be added or changed only in the config file");
    } else if key == "file" && !value.as_str().is_some_and(|name| name.ends_with(".jsonl")) {
        diagnostics.report_error("must end in .jsonl, so that the console cannot append to other files");
    }
}

impl<'a> BaseValue<'a> {
    fn get_child(self, index: impl serde_json::value::Index) -> Option<BaseValue<'a>> {
        Some(BaseValue { unredacted: self.unredacted.get(&index)?, redacted: self.redacted.get(&index)? })
    }
}

impl EndpointScope {
    /// Returns the scope of the member `key`, which has `value` in the draft and `base` in the base config.
    fn enter_member(self, key: &str, value: &Json, base: Option<BaseValue>) -> Self {
        let is_endpoint =
            key == "sink" || ["host", "url"].iter().any(|key| value.get(key).is_some_and(Json::is_string));
        let has_same_address = |base: BaseValue| {
            value.is_object() && is_equivalent(&extract_address(base.redacted), &extract_address(value))
        };
        match self {
            Self::UnchangedEndpoint | Self::ChangedEndpoint if NON_ADDRESS_KEYS.contains(&key) => {
                Self::UnchangedEndpoint
            }
            Self::UnchangedEndpoint | Self::ChangedEndpoint => self,
            Self::Outside if !is_endpoint => self,
            _ if base.is_some_and(has_same_address) => Self::UnchangedEndpoint,
            _ => Self::ChangedEndpoint,
        }
    }
}

/// Returns the members of `endpoint` that may affect its address.
fn extract_address(endpoint: &Json) -> Json {
    let mut members = endpoint.as_object().cloned().unwrap_or_default();
    members.retain(|key, _| !NON_ADDRESS_KEYS.contains(&key.as_str()));
    Json::Object(members)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::console::design::base_config::redact_config;

    fn build_config() -> Json {
        let properties = json!({"sasl.password": "hunter2", "sasl.username": {"$env": "USER"}});
        json!({
            "messaging": {"local": {"host": "here", "credentials": {"password": "sesame"}}, "requestTimeoutSeconds": 5.0},
            "component": {"instances": [{"id": "a", "pipeline": [{"script": "let token = 7; token"}], "maxKeys": u64::MAX}]},
            "streaming": {"streams": [
                {"name": "k", "sink": {"type": "kafka", "bootstrapServers": "one", "topic": "t", "properties": properties}},
            ]},
            "connections": {"db": {"type": "postgres", "url": "postgres://me:sesame@db/plant"}},
        })
    }

    /// Applies `change` to a draft, and returns the merged config and the last path segment of each error.
    fn merge_edited_draft(change: impl FnOnce(&mut Json)) -> (Json, Vec<String>) {
        let redacted = redact_config(&build_config()).ok().unwrap();
        let diagnostics = Diagnostics::default();
        let mut draft = redacted.clone();
        draft["messaging"]["requestTimeoutSeconds"] = 5.into();
        draft["component"]["instances"][0]["maxKeys"] = (u64::MAX as f64).into();
        change(&mut draft);
        let merged = merge_draft(&build_config(), &redacted, &draft, &diagnostics);
        (
            merged,
            diagnostics.take_all().iter().map(|error| json!(error.path.last()).to_string().replace('"', "")).collect(),
        )
    }

    #[test]
    fn restores_redacted_values() {
        let change = |config: &mut Json| {
            config["streaming"]["streams"][0]["sink"]["topic"] = "other".into();
            config["streaming"]["streams"].as_array_mut().unwrap().insert(0, json!({"name": "first"}));
            config["component"]["instances"][0]["pipeline"].as_array_mut().unwrap().insert(0, json!({"sample": {}}));
        };
        let mut expected = build_config();
        change(&mut expected);
        assert_eq!(merge_edited_draft(change), (expected, Vec::new()));
    }

    #[test]
    fn creates_a_section_under_a_null_parent() {
        let empty = json!({"streaming": null});
        let draft = json!({"streaming": {"streams": [{"name": "s"}]}});
        let diagnostics = Diagnostics::default();
        assert_eq!((merge_draft(&empty, &empty, &draft, &diagnostics), diagnostics.take_all().len()), (draft, 0));
    }

    #[test]
    fn rejects_a_redacted_secret_when_the_address_changes() {
        let sink = "/streaming/streams/0/sink";
        for (pointer, key) in [(sink.into(), "bootstrapServers"), (format!("{sink}/properties"), "bootstrap.servers")] {
            let (merged, error_keys) =
                merge_edited_draft(|draft| draft.pointer_mut(&pointer).unwrap()[key] = "two".into());
            assert_eq!(error_keys, ["sasl.password", "sasl.username"]);
            assert!(!merged.to_string().contains("hunter2"));
        }
        assert_eq!(
            merge_edited_draft(|draft| draft["connections"]["db"]["url"] = "postgres://***@two/plant".into()).1,
            ["url"]
        );
        assert_eq!(
            merge_edited_draft(|draft| draft["connections"]["copy"] = draft["connections"]["db"].clone()).1,
            ["url"]
        );
        assert_eq!(merge_edited_draft(|draft| draft["messaging"]["local"]["host"] = "two".into()).1, ["messaging"]);
        let with_new_password =
            merge_edited_draft(|draft| draft["connections"]["db"]["url"] = "postgres://me:new@two/plant".into());
        assert_eq!(with_new_password.1, [""; 0]);
    }

    #[test]
    fn rejects_new_access_to_the_host() {
        let merge_sink = |sink: Json| merge_edited_draft(|draft| draft["streaming"]["streams"][0]["sink"] = sink).1;
        assert_eq!(merge_sink(json!({"properties": {"plugin.library.paths": "x.so"}})), ["plugin.library.paths"]);
        assert_eq!(merge_sink(json!({"type": "kinesis", "endpointUrl": "http://127.0.0.1:1"})), ["endpointUrl"]);
        assert_eq!(merge_sink(json!({"type": "file", "file": ".profile"})), ["file"]);
        assert_eq!(
            merge_sink(json!({"type": "file", "file": "a.jsonl", "rows": {"columns": [{"path": "n"}]}})),
            [""; 0]
        );
        let add_file_reference =
            |draft: &mut Json| draft["component"]["instances"][0]["description"] = json!({"$file": "x"});
        assert_eq!(merge_edited_draft(add_file_reference).1, ["description"]);
    }
}
