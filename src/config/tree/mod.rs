//! Parses a [`ConfigFile`] into a tree of [`ConfigNode`]s, each of which records its location in the file. The
//! `deserializer` module converts the tree to config types.

mod budget;
mod json;
mod locate;
mod reference;
mod yaml;

use std::path::Path;

use serde_json::Value as Json;

pub(super) use self::reference::ScalarType;
use super::location::{SourceFile, SourceLocation};
use super::report::LocatedDiagnostic;
use crate::config_types::{PathSegment, read_text_file};

const MAX_ROUTES: usize = 10_000;

/// The unparsed text of a config.
#[derive(Clone, Debug, PartialEq)]
pub struct ConfigFile {
    /// The path or other origin, as shown in diagnostics. Its extension selects the parser.
    pub name: String,
    pub text: String,
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<ConfigFile, LocatedDiagnostic> {
        let text = read_text_file(path).map_err(LocatedDiagnostic::without_location)?;
        Ok(ConfigFile { name: path.display().to_string(), text })
    }

    pub fn from_json(name: &str, json: &Json) -> ConfigFile {
        ConfigFile { name: name.into(), text: format!("{json:#}") }
    }

    /// Returns whether the name ends in `.yaml` or `.yml`. Any other file is parsed as JSON.
    pub fn is_yaml(&self) -> bool {
        [".yaml", ".yml"].iter().any(|extension| self.name.to_lowercase().ends_with(extension))
    }

    /// Parses the text and returns the root of its tree.
    pub fn parse(mut self) -> Result<ConfigNode, LocatedDiagnostic> {
        let bom_length = self.text.len() - self.text.trim_start_matches('\u{feff}').len();
        self.text.drain(..bom_length);
        let parse_file = if self.is_yaml() { yaml::parse_yaml } else { json::parse_json };
        let file = SourceFile::new(self.name, self.text);
        let Some(mut root) = parse_file(&file)? else {
            return Err(LocatedDiagnostic::at_location(SourceLocation::new(&file, 0), "the file is empty".into()));
        };
        // Only editors use `$schema`.
        root.retain(|member| member.key() != "$schema");
        let routes = root.get("component").and_then(|component| component.get("instances"));
        if let Some(excess_route) = routes.and_then(|routes| routes.members().get(MAX_ROUTES)) {
            let message = "a config cannot have over 10,000 routes";
            return Err(LocatedDiagnostic::at_location(excess_route.location.clone(), message.into()));
        }
        Ok(root)
    }
}

/// A value in a config file.
#[derive(Clone, Debug)]
pub struct ConfigNode {
    /// The location of the node's key or, if it has no key, of its value.
    pub location: SourceLocation,
    /// The node's key or index in its parent at parse time. Removing a sibling does not change it.
    pub segment: PathSegment,
    pub content: NodeContent,
    /// The original text of a YAML scalar that is not a string. A string setting uses it, so that `version: 1.10` is
    /// read as `"1.10"`.
    pub source_text: Option<Box<str>>,
    /// Whether an invalid member was removed. Further diagnostics about this node are suppressed, because they would be
    /// consequences of the removal.
    pub is_pruned: bool,
}

#[derive(Clone, Debug)]
pub enum NodeContent {
    Scalar(Json),
    List(Vec<ConfigNode>),
    Map(Vec<ConfigNode>),
}

impl ConfigNode {
    fn new(location: SourceLocation, segment: PathSegment, content: NodeContent) -> Self {
        ConfigNode { location, segment, content, source_text: None, is_pruned: false }
    }

    pub fn to_json(&self) -> Json {
        match &self.content {
            NodeContent::Scalar(scalar) => scalar.clone(),
            NodeContent::List(items) => items.iter().map(ConfigNode::to_json).collect(),
            NodeContent::Map(members) => members.iter().map(|member| (member.key(), member.to_json())).collect(),
        }
    }

    /// Returns the node's key, or an empty string for a list item or the root.
    pub fn key(&self) -> &str {
        if let PathSegment::Key(key) = &self.segment { key } else { "" }
    }

    /// Returns the children of a list or map, or an empty slice for a scalar.
    pub fn members(&self) -> &[ConfigNode] {
        if let NodeContent::List(members) | NodeContent::Map(members) = &self.content { members } else { &[] }
    }

    pub fn members_mut(&mut self) -> Option<&mut Vec<ConfigNode>> {
        match &mut self.content {
            NodeContent::List(members) | NodeContent::Map(members) => Some(members),
            NodeContent::Scalar(_) => None,
        }
    }

    /// Returns the index in [`Self::members`] of the child that `segment` selects.
    pub fn find_member_index(&self, segment: &PathSegment) -> Option<usize> {
        match (&self.content, segment) {
            (NodeContent::List(items), PathSegment::Index(index)) => (*index < items.len()).then_some(*index),
            (NodeContent::Map(members), PathSegment::Key(_)) => {
                members.iter().position(|member| member.segment == *segment)
            }
            _ => None,
        }
    }

    pub fn get(&self, key: &str) -> Option<&ConfigNode> {
        self.members().iter().find(|member| member.key() == key)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut ConfigNode> {
        self.members_mut()?.iter_mut().find(|member| member.key() == key)
    }

    /// Removes the members for which `predicate` returns false.
    pub fn retain(&mut self, predicate: impl FnMut(&mut ConfigNode) -> bool) {
        if let Some(members) = self.members_mut() {
            members.retain_mut(predicate);
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let NodeContent::Scalar(scalar) = &self.content { scalar.as_str() } else { None }
    }

    /// Merges `overlay` into this node. Two maps are merged recursively by key; otherwise `overlay` replaces the node.
    /// A reference counts as a scalar.
    pub fn merge(&mut self, overlay: ConfigNode) {
        let has_reference = self.is_reference() || overlay.is_reference();
        match (&mut self.content, overlay) {
            (NodeContent::Map(members), ConfigNode { content: NodeContent::Map(overlay_members), .. })
                if !has_reference =>
            {
                // Only the original members are searched, so that a duplicate key in `overlay` is still reported.
                let original_count = members.len();
                for member in overlay_members {
                    match members[..original_count].iter_mut().find(|original| original.segment == member.segment) {
                        Some(original) => original.merge(member),
                        None => members.push(member),
                    }
                }
            }
            (_, overlay) => *self = overlay,
        }
    }
}

#[cfg(test)]
mod tests;
