//! The config sections that a draft may change.

use serde_json::{Value as Json, json};

use super::matching::is_equivalent;
use crate::config_types::Diagnostics;

/// The key path of each editable section. All other settings, including the brokers and the console itself, can be
/// changed only in the config file.
pub const EDITABLE_SECTIONS: [&[&str]; 7] = [
    &["component", "instances"],
    &["streaming", "streams"],
    &["connections"],
    &["payloadshapes"],
    &["datamodels"],
    &["datacontracts"],
    &["streamprocessors"],
];

pub fn get_section<'a>(config: &'a Json, section: &[&str]) -> Option<&'a Json> {
    section.iter().try_fold(config, |parent, key| parent.get(key))
}

/// Returns a collector that reports to `diagnostics` at the key path `section`.
pub fn scope_diagnostics(diagnostics: &Diagnostics, section: &[&str]) -> Diagnostics {
    section.iter().fold(diagnostics.clone(), |parent, key| parent.at_key(*key))
}

/// Returns a copy of `config` with the editable sections of `source`. A section that `source` lacks is removed.
pub fn replace_sections(config: &Json, source: &Json) -> Json {
    let mut config = config.clone();
    for section in EDITABLE_SECTIONS {
        set_section(&mut config, section, get_section(source, section));
    }
    config
}

fn set_section(parent: &mut Json, section: &[&str], value: Option<&Json>) {
    if parent.is_null() && value.is_some() {
        *parent = json!({});
    }
    let Some(members) = parent.as_object_mut() else { return };
    match (section, value) {
        ([key], Some(value)) => {
            members.insert(key.to_string(), value.clone());
        }
        ([key], None) => {
            members.shift_remove(*key);
        }
        ([key, remaining_keys @ ..], _) if value.is_some() || members.contains_key(*key) => {
            set_section(members.entry(*key).or_insert(json!({})), remaining_keys, value);
        }
        _ => {}
    }
}

/// Returns the first top-level key of `draft` whose value differs from `base` outside the editable sections.
pub fn find_read_only_change(base: &Json, draft: &Json) -> Option<String> {
    let expected = replace_sections(base, draft);
    let is_changed = |key: &str, value: &Json| *value != json!({}) && !is_equivalent(&expected[key], value);
    draft.as_object()?.iter().find(|(key, value)| is_changed(key, value)).map(|(key, _)| key.clone())
}
