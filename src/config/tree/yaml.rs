//! Parses YAML 1.2, with anchors and `<<` merge keys, into a [`ConfigNode`] tree.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, StrInput, Tag};
use serde_json::Value as Json;

use super::budget::TreeBudget;
use super::{ConfigNode, NodeContent};
use crate::config::location::{SourceFile, SourceLocation};
use crate::config::report::LocatedDiagnostic;
use crate::config_types::PathSegment;

/// Text pasted from a web page or a word processor can contain this character, which YAML does not treat as whitespace.
const NO_BREAK_SPACE: char = '\u{a0}';
const NO_BREAK_SPACE_MESSAGE: &str = "there is a no-break space here; type a plain one, or quote the text";

/// Returns the root node of `file`, or `None` if the file contains no value.
pub fn parse_yaml(file: &Rc<SourceFile>) -> Result<Option<ConfigNode>, LocatedDiagnostic> {
    let mut builder = YamlTreeBuilder {
        file,
        parser: Parser::new_from_str(&file.text),
        anchors: HashMap::new(),
        budget: TreeBudget::default(),
        last_char_index: 0,
        last_byte_offset: 0,
    };
    let mut root = None;
    loop {
        match builder.read_event()? {
            (Event::StreamEnd, _) => return Ok(root),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (Event::Scalar(text, ScalarStyle::Plain, ..), _) if matches!(&*text, "" | "~") => {}
            (_, location) if root.is_some() => {
                return build_error(location, "a second document starts here; remove the --- before it");
            }
            (event, location) => root = Some(builder.build_node(event, location, PathSegment::Index(0), 1)?),
        }
    }
}

fn build_error<T>(location: SourceLocation, message: &str) -> Result<T, LocatedDiagnostic> {
    Err(LocatedDiagnostic::at_location(location, message.into()))
}

struct YamlTreeBuilder<'a> {
    file: &'a Rc<SourceFile>,
    parser: Parser<'a, StrInput<'a>>,
    /// The completed nodes that have an anchor, by the parser's anchor id.
    anchors: HashMap<usize, ConfigNode>,
    budget: TreeBudget,
    /// The character index of the last marker passed to [`Self::locate_marker`].
    last_char_index: usize,
    /// The byte offset that corresponds to `last_char_index`.
    last_byte_offset: usize,
}

impl<'a> YamlTreeBuilder<'a> {
    fn read_event(&mut self) -> Result<(Event<'a>, SourceLocation), LocatedDiagnostic> {
        match self.parser.next().unwrap_or(Ok((Event::StreamEnd, Default::default()))) {
            Ok((Event::Scalar(text, ScalarStyle::Plain, ..), span)) if text.contains(NO_BREAK_SPACE) => {
                build_error(self.locate_marker(span.start), NO_BREAK_SPACE_MESSAGE)
            }
            Ok((event, span)) => Ok((event, self.locate_marker(span.start))),
            Err(error) => {
                let location = self.locate_marker(*error.marker());
                let hint = if location.get_line_text().starts_with("```") {
                    "remove the lines of backticks"
                } else {
                    "check the indentation (spaces, not tabs), and quote text that contains : or starts with { # * >"
                };
                build_error(location, &format!("not valid YAML: {}; {hint}", error.info()))
            }
        }
    }

    /// Converts the character index of `marker` to a byte offset, by scanning from the previous marker.
    fn locate_marker(&mut self, marker: Marker) -> SourceLocation {
        let char_index = marker.index();
        let distance = char_index.abs_diff(self.last_char_index);
        let (before, after) = self.file.text.split_at(self.last_byte_offset);
        if char_index >= self.last_char_index {
            self.last_byte_offset += after.chars().take(distance).map(char::len_utf8).sum::<usize>();
        } else {
            self.last_byte_offset -= before.chars().rev().take(distance).map(char::len_utf8).sum::<usize>();
        }
        self.last_char_index = char_index;
        SourceLocation::new(self.file, self.last_byte_offset)
    }

    /// Builds the node that starts with `event`, and consumes the events of its descendants.
    fn build_node(
        &mut self,
        event: Event,
        location: SourceLocation,
        segment: PathSegment,
        depth: usize,
    ) -> Result<ConfigNode, LocatedDiagnostic> {
        self.budget.count_value(&location, depth)?;
        let (content, source_text, anchor_id) = match event {
            Event::Alias(anchor_id) => {
                // The parser rejects undefined anchors, so a missing one belongs to an enclosing, incomplete node.
                let Some(target) = self.anchors.get(&anchor_id) else {
                    return build_error(location, "an alias cannot refer to a value that contains it");
                };
                self.budget.count_copy(target, &location, depth)?;
                return Ok(ConfigNode { location, segment, ..target.clone() });
            }
            Event::Scalar(_, _, _, Some(tag))
            | Event::SequenceStart(_, Some(tag))
            | Event::MappingStart(_, Some(tag))
                if !tag.is_yaml_core_schema() =>
            {
                return build_error(location, "YAML tags are not read; quote text that starts with !");
            }
            Event::Scalar(text, style, anchor_id, tag) => {
                let is_string =
                    style != ScalarStyle::Plain || tag.as_deref().is_some_and(|tag: &Tag| tag.suffix == "str");
                match parse_plain_scalar(&text) {
                    Some(value) if !is_string => (NodeContent::Scalar(value), Some(text.into()), anchor_id),
                    _ => (NodeContent::Scalar(text.into()), None, anchor_id),
                }
            }
            Event::SequenceStart(anchor_id, _) => (NodeContent::List(self.build_items(depth + 1)?), None, anchor_id),
            Event::MappingStart(anchor_id, _) => (NodeContent::Map(self.build_members(depth + 1)?), None, anchor_id),
            _ => return build_error(location, "not valid YAML: a value is missing"),
        };
        let node = ConfigNode { source_text, ..ConfigNode::new(location, segment, content) };
        if anchor_id > 0 {
            self.budget.count_copy(&node, &node.location, depth)?;
            self.anchors.insert(anchor_id, node.clone());
        }
        Ok(node)
    }

    fn build_items(&mut self, depth: usize) -> Result<Vec<ConfigNode>, LocatedDiagnostic> {
        let mut items = Vec::new();
        loop {
            match self.read_event()? {
                (Event::SequenceEnd, _) => return Ok(items),
                (event, location) => items.push(self.build_node(event, location, items.len().into(), depth)?),
            }
        }
    }

    /// Builds the members of a mapping. An explicit key overrides a merged one, and an earlier merge a later one.
    fn build_members(&mut self, depth: usize) -> Result<Vec<ConfigNode>, LocatedDiagnostic> {
        let mut members = Vec::new();
        let mut merged_members = Vec::new();
        loop {
            let (key, style, location) = match self.read_event()? {
                (Event::MappingEnd, _) => break,
                (Event::Scalar(key, style, ..), location) => (key, style, location),
                (_, location) => return build_error(location, "a key must be a string"),
            };
            let (value_event, _) = self.read_event()?;
            let member = self.build_node(value_event, location, key.as_ref().into(), depth)?;
            let is_merge_key = key == "<<" && style == ScalarStyle::Plain;
            match member.content {
                _ if !is_merge_key => members.push(member),
                NodeContent::Map(map_members) => merged_members.extend(map_members),
                NodeContent::List(maps) if maps.iter().all(|map| matches!(map.content, NodeContent::Map(_))) => {
                    merged_members.extend(maps.iter().flat_map(ConfigNode::members).cloned());
                }
                _ => return build_error(member.location, "the value of << must be an object or a list of objects"),
            }
        }
        if !merged_members.is_empty() {
            let mut keys: HashSet<_> = members.iter().map(|member| member.key().to_owned()).collect();
            for member in merged_members {
                if keys.insert(member.key().into()) {
                    members.push(member);
                }
            }
        }
        Ok(members)
    }
}

/// Parses unquoted `text` as null, a Boolean or a number. Numbers follow the JSON grammar, so `007` is a string.
fn parse_plain_scalar(text: &str) -> Option<Json> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Json::Null),
        "true" | "True" | "TRUE" => Some(true.into()),
        "false" | "False" | "FALSE" => Some(false.into()),
        _ => text.parse().ok().map(Json::Number),
    }
}
