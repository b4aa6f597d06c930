//! Converts a path in the config tree to a [`LocatedDiagnostic`].

use super::ConfigNode;
use crate::config::report::LocatedDiagnostic;
use crate::config_types::{Diagnostic, PathSegment};

impl ConfigNode {
    /// Creates an error at the descendant of this root that the member `indexes` select.
    pub(crate) fn locate_error(&self, indexes: &[usize], message: String) -> LocatedDiagnostic {
        let mut node = self;
        let mut path = Vec::new();
        // `key_path` is relative to `owner`, which is the enclosing route, stream or test case, if there is one.
        let mut owner = String::new();
        let mut key_path = String::new();
        for &index in indexes {
            node = &node.members()[index];
            path.push(node.segment.clone());
            if let Some(label) = format_owner_label(&key_path, node) {
                owner = label;
                key_path.clear();
                continue;
            }
            match &node.segment {
                PathSegment::Index(index) => key_path += &format!("[{index}]"),
                PathSegment::Key(key) if key_path.is_empty() => key_path += key,
                PathSegment::Key(key) => key_path += &format!(".{key}"),
            }
        }
        let separator = if owner.is_empty() || key_path.is_empty() { "" } else { ", " };
        let subject = format!("{owner}{separator}{key_path}");
        LocatedDiagnostic { path, subject, ..LocatedDiagnostic::at_location(node.location.clone(), message) }
    }

    /// Locates `diagnostic` at the deepest descendant of this root that exists on its path.
    ///
    /// Returns `None` if an invalid member was removed from that node: the diagnostic is then a consequence of an error
    /// that is already reported.
    pub(crate) fn locate_diagnostic(&self, diagnostic: Diagnostic) -> Option<LocatedDiagnostic> {
        let mut node = self;
        let mut indexes = Vec::new();
        for segment in &diagnostic.path {
            let Some(index) = node.find_member_index(segment) else { break };
            indexes.push(index);
            node = &node.members()[index];
        }
        if node.is_pruned {
            return None;
        }
        Some(LocatedDiagnostic {
            severity: diagnostic.severity,
            excerpt: diagnostic.excerpt.map(Box::new),
            ..self.locate_error(&indexes, diagnostic.message)
        })
    }
}

/// Returns a label such as `route "a"` if `item` is a named member of the list at `list_path`.
fn format_owner_label(list_path: &str, item: &ConfigNode) -> Option<String> {
    let (kind, name_key) = match list_path {
        "component.instances" => ("route", "id"),
        "streaming.streams" => ("stream", "name"),
        "cases" => ("case", "name"),
        _ => return None,
    };
    Some(format!("{kind} {:?}", item.get(name_key)?.as_str()?))
}
