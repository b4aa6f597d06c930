//! Reads the parts of the UMH sections that have user-defined keys, and are therefore stored as untyped JSON.

use serde_json::Value as Json;

use crate::config_types::{Diagnostics, format_unknown_name};

/// Returns the key, value and collector of each member of `json`. Reports an error if `json` is not an object.
pub fn list_members<'a>(json: &'a Json, diagnostics: &Diagnostics) -> Vec<(&'a str, &'a Json, Diagnostics)> {
    let Some(object) = json.as_object() else {
        diagnostics.report_error("expected an object");
        return Vec::new();
    };
    object.iter().map(|(key, value)| (key.as_str(), value, diagnostics.at_key(key.as_str()))).collect()
}

/// Reports an error for each key of `json` that is not in `known_keys`.
pub fn validate_keys(json: &Json, known_keys: &[&str], diagnostics: &Diagnostics) {
    for (key, _, diagnostics) in list_members(json, diagnostics) {
        if !known_keys.contains(&key) {
            diagnostics.report_error(format_unknown_name("key", key, known_keys));
        }
    }
}

/// Returns `json` as a string. Numbers and Booleans are converted, because YAML strings are often unquoted.
pub fn read_string(json: &Json, diagnostics: &Diagnostics) -> Option<String> {
    match json {
        Json::String(text) => Some(text.clone()),
        Json::Number(_) | Json::Bool(_) => Some(json.to_string()),
        _ => diagnostics.reject("expected a string"),
    }
}
