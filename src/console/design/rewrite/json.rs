//! Edits JSON text through its concrete syntax tree, which preserves comments and formatting.

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstRootNode};
use serde_json::{Map, Value as Json};

use crate::console::design::matching::match_items;

/// Returns `text`, whose value is `old`, edited to have the value `new`.
pub fn patch_text(text: &str, old: &Json, new: &Json) -> Option<String> {
    let root = CstRootNode::parse(text, &ParseOptions::default()).ok()?;
    patch_node(&root.value()?, old, new)?;
    Some(root.to_string())
}

/// Edits `node` in place. Returns `None` if the caller must replace the whole node.
fn patch_node(node: &CstNode, old: &Json, new: &Json) -> Option<()> {
    match (old, new) {
        _ if old == new => Some(()),
        (Json::Object(old), Json::Object(new)) => patch_object(&node.as_object()?, old, new),
        (Json::Array(old), Json::Array(new)) => {
            patch_array(&node.as_array()?, old, new);
            Some(())
        }
        _ => None,
    }
}

fn patch_object(object: &CstObject, old: &Map<String, Json>, new: &Map<String, Json>) -> Option<()> {
    for key in old.keys().filter(|key| !new.contains_key(*key)) {
        object.get(key)?.remove();
    }
    for (key, new_value) in new {
        let Some((member, old_value)) = object.get(key).zip(old.get(key)) else {
            object.append(key, to_cst_value(new_value));
            continue;
        };
        if patch_node(&member.value()?, old_value, new_value).is_none() {
            member.set_value(to_cst_value(new_value));
        }
    }
    Some(())
}

/// Patches the matched items, removes the other old items, reorders the rest, and then inserts the new items.
fn patch_array(array: &CstArray, old: &[Json], new: &[Json]) {
    let nodes = array.elements();
    let mut new_indexes = vec![None; old.len()];
    let mut added_items = Vec::new();
    for (new_index, (item, old_index)) in new.iter().zip(match_items(old, new)).enumerate() {
        if let Some(old_index) = old_index
            && let Some(node) = nodes.get(old_index)
            && patch_node(node, &old[old_index], item).is_some()
        {
            new_indexes[old_index] = Some(new_index);
        } else {
            added_items.push((new_index, item));
        }
    }
    let mut sort_keys = Vec::new();
    for (node, new_index) in nodes.into_iter().zip(new_indexes) {
        match new_index {
            Some(new_index) => sort_keys.push(new_index),
            None => node.remove(),
        }
    }
    if !sort_keys.is_sorted() {
        array.sort_elements().by_key(|node| node.element_index().and_then(|index| sort_keys.get(index)).copied());
    }
    for (index, item) in added_items {
        array.insert(index, to_cst_value(item));
    }
}

fn to_cst_value(value: &Json) -> CstInputValue {
    match value {
        Json::Null => CstInputValue::Null,
        Json::Bool(flag) => CstInputValue::Bool(*flag),
        Json::Number(number) => CstInputValue::Number(number.to_string()),
        Json::String(text) => CstInputValue::String(text.clone()),
        Json::Array(items) => CstInputValue::Array(items.iter().map(to_cst_value).collect()),
        Json::Object(members) => {
            CstInputValue::Object(members.iter().map(|(key, member)| (key.clone(), to_cst_value(member))).collect())
        }
    }
}
