//! Computes the line diff between the editable sections of two configs.

use std::collections::HashSet;

use serde_json::{Value as Json, json};

use super::matching::{get_item_name, is_equivalent, match_items};
use super::rewrite::format_as_yaml;
use super::sections::{EDITABLE_SECTIONS, get_section};
use crate::config_types::diff_lines;

const CONTEXT_LINE_COUNT: u32 = 6;

/// Returns `{part, name, lines}` for each item that was removed, added or changed. Each line starts with `+`, `-`
/// or a space.
pub fn diff_sections(old_config: &Json, new_config: &Json) -> Vec<Json> {
    let mut changes = Vec::new();
    for section in EDITABLE_SECTIONS {
        let old_items = list_items(old_config, section);
        let new_items = list_items(new_config, section);
        let old_indexes = match_items(&old_items, &new_items);
        let matched_indexes: HashSet<_> = old_indexes.iter().flatten().collect();
        for (index, old_item) in old_items.iter().enumerate() {
            if !matched_indexes.contains(&index) {
                changes.extend(diff_items(section, old_item, &Json::Null));
            }
        }
        for (old_index, new_item) in old_indexes.iter().zip(&new_items) {
            let old_item = old_index.map_or(&Json::Null, |index| &old_items[index]);
            changes.extend(diff_items(section, old_item, new_item));
        }
    }
    changes
}

/// Returns the items of a section. Each entry of a map becomes `{name, settings}`.
fn list_items(config: &Json, section: &[&str]) -> Vec<Json> {
    match get_section(config, section) {
        Some(Json::Array(items)) => items.clone(),
        Some(Json::Object(entries)) => {
            entries.iter().map(|(name, item)| json!({"name": name, "settings": item})).collect()
        }
        _ => Vec::new(),
    }
}

/// Returns the change from `old` to `new`, if they differ. `Json::Null` represents an absent item.
fn diff_items(section: &[&str], old: &Json, new: &Json) -> Option<Json> {
    if is_equivalent(old, new) {
        return None;
    }
    let name = get_item_name(new).or(get_item_name(old));
    let lines = diff_lines(&format_as_yaml(old), &format_as_yaml(new), CONTEXT_LINE_COUNT);
    Some(json!({"part": section.last(), "name": name, "lines": lines}))
}
