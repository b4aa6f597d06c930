//! Compares JSON values, and matches the items of an edited list to those of the original list.

use std::collections::{HashMap, VecDeque};

use serde_json::Value as Json;

/// Returns the key under which the item at an index matches other items, or `None` if the rule does not apply.
type MatchKeyFn = fn(usize, &Json) -> Option<String>;

/// The rules for matching items, in order of precedence.
const MATCH_RULES: [MatchKeyFn; 5] = [
    // The same name and version.
    |_, item| get_item_identity(item),
    // The same content.
    |_, item| Some(item.to_string()),
    // A renamed item: the same values after the first member, which is the name.
    |_, item| {
        get_item_identity(item)?;
        Some(Json::from_iter(item.as_object()?.values().skip(1).cloned()).to_string())
    },
    // A stage of the same kind.
    |_, item| item.as_object()?.keys().next().filter(|_| get_item_identity(item).is_none()).cloned(),
    // A scalar or array at the same index.
    |index, item| (!item.is_object()).then(|| index.to_string()),
];

/// Returns whether two values are equal when numbers are compared as `f64`, the only number type in the browser.
pub fn is_equivalent(a: &Json, b: &Json) -> bool {
    match (a, b) {
        (Json::Number(a), Json::Number(b)) => a.as_f64() == b.as_f64(),
        (Json::Array(a), Json::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_equivalent(a, b)),
        (Json::Object(a), Json::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| is_equivalent(a, b)))
        }
        _ => a == b,
    }
}

/// Returns, for each item of `new`, the index of the corresponding item of `old`. No index occurs twice.
pub fn match_items(old: &[Json], new: &[Json]) -> Vec<Option<usize>> {
    let mut old_indexes = vec![None; new.len()];
    let mut is_matched = vec![false; old.len()];
    for get_key in MATCH_RULES {
        let mut candidates = HashMap::<_, VecDeque<_>>::new();
        for (index, item) in old.iter().enumerate() {
            if !is_matched[index]
                && let Some(key) = get_key(index, item)
            {
                candidates.entry(key).or_default().push_back(index);
            }
        }
        for (index, item) in new.iter().enumerate() {
            if old_indexes[index].is_none()
                && let Some(key) = get_key(index, item)
                && let Some(old_index) = candidates.get_mut(&key).and_then(VecDeque::pop_front)
            {
                old_indexes[index] = Some(old_index);
                is_matched[old_index] = true;
            }
        }
    }
    old_indexes
}

/// Returns the `id` of a route, or the `name` of any other item.
pub fn get_item_name(item: &Json) -> Option<&Json> {
    item.get("id").or(item.get("name"))
}

fn get_item_identity(item: &Json) -> Option<String> {
    Some(format!("{} {}", get_item_name(item)?, item["version"]))
}
