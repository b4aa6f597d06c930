//! Deserializes config types from a [`ConfigNode`] tree, and continues after errors so that all are reported at once.
//!
//! The rules differ from serde's defaults:
//! - An unknown or duplicate key is an error.
//! - `5.0` is accepted as an integer.
//! - Null is accepted as an empty list or object. YAML produces null when all members are commented out.
//! - A string, number or Boolean may be written as `{"$env": …}` or `{"$file": …}`.
//! - If the serde name of an enum ends in ` type`, a `type` key selects its variant.

mod error;
mod node;

use std::cell::RefCell;

use serde::de::DeserializeOwned;

use self::node::NodeDeserializer;
use super::report::LocatedDiagnostic;
use super::tree::{ConfigFile, ConfigNode};
use crate::config_types::Diagnostics;

/// The maximum number of deserialization attempts. Each invalid value causes one more attempt.
const MAX_PASSES: usize = 200;

/// Deserializes `root` and appends its errors to `diagnostics`.
///
/// Serde stops at the first invalid value, so that value is removed from `root` and deserialization restarts. Returns
/// `None` if no pass succeeds.
pub fn deserialize_tree<T: DeserializeOwned>(
    root: &mut ConfigNode,
    diagnostics: &mut Vec<LocatedDiagnostic>,
) -> Option<T> {
    for _ in 0..MAX_PASSES {
        let key_errors = RefCell::default();
        let result = T::deserialize(NodeDeserializer::new(root, &key_errors));
        let mut errors = key_errors.into_inner();
        let value = match result {
            Ok(value) => Some(value),
            Err(error) => {
                errors.push(error);
                None
            }
        };
        for error in errors.iter().filter(|error| !error.is_follow_on) {
            diagnostics.push(root.locate_error(error.indexes(), error.message.clone()));
        }
        // Nodes are removed in descending order, so that the remaining indexes stay valid.
        errors.sort_by(|a, b| b.indexes().cmp(a.indexes()));
        errors.dedup_by(|a, b| a.indexes() == b.indexes());
        for error in &errors {
            if !remove_node(root, error.indexes()) {
                return value;
            }
        }
        if value.is_some() {
            return value;
        }
    }
    None
}

/// Removes the descendant of `node` that `indexes` select. Returns false if `indexes` selects `node` itself.
fn remove_node(node: &mut ConfigNode, indexes: &[usize]) -> bool {
    match (indexes, node.members_mut()) {
        ([index], Some(members)) => {
            members.remove(*index);
            node.is_pruned = true;
            true
        }
        ([index, rest @ ..], Some(members)) => remove_node(&mut members[*index], rest),
        _ => false,
    }
}

impl ConfigFile {
    /// Deserializes a file other than the main config, such as test cases, with the same rules. `validate` reports the
    /// errors that deserialization cannot detect.
    ///
    /// # Errors
    ///
    /// Returns all diagnostics, sorted by location, if there is at least one.
    pub fn deserialize_and_validate<T: DeserializeOwned>(
        self,
        validate: impl FnOnce(&T, &Diagnostics),
    ) -> Result<T, Vec<LocatedDiagnostic>> {
        let mut root = self.parse().map_err(|error| [error])?;
        let mut located = Vec::new();
        let value = deserialize_tree(&mut root, &mut located);
        if let Some(value) = &value {
            let diagnostics = Diagnostics::default();
            validate(value, &diagnostics);
            located.extend(diagnostics.take_all().into_iter().filter_map(|entry| root.locate_diagnostic(entry)));
        }
        located.sort_by_cached_key(LocatedDiagnostic::sort_key);
        value.filter(|_| located.is_empty()).ok_or(located)
    }
}
