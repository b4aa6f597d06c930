//! [`YamlWriter`] edits and formats block-style YAML. It finds entries by indentation alone, which can be wrong, so
//! the parent module parses the result and discards it if the value differs.

use std::collections::HashMap;

use serde_json::Value as Json;

use crate::config::ConfigNode;
use crate::console::design::matching::match_items;

#[derive(Default)]
pub struct YamlWriter {
    /// The source text of each float, by key and value. It is preserved because `version: 1.10` may be read as a
    /// string.
    number_literals: HashMap<(String, Json), String>,
}

/// The lines of one mapping member or sequence item.
struct BlockEntry<'a> {
    leading_comments: &'a [&'a str],
    content_lines: &'a [&'a str],
}

impl YamlWriter {
    pub fn new(root: &ConfigNode) -> Self {
        let mut number_literals = HashMap::new();
        let mut stack = vec![root];
        while let Some(node) = stack.pop() {
            stack.extend(node.members());
            if let Some(literal) = node.source_text.as_deref().filter(|_| node.to_json().is_f64()) {
                number_literals.insert((node.key().into(), node.to_json()), literal.into());
            }
        }
        YamlWriter { number_literals }
    }

    /// Returns `lines`, whose value is `old`, edited to have the value `new`. Changed items are reformatted and all
    /// other lines are copied. Returns `None` if the caller must reformat the whole block.
    pub fn patch_block(&self, lines: &[&str], old: &Json, new: &Json) -> Option<String> {
        let indent = measure_indent(lines.iter().find(|line| is_content(line))?);
        let (entries, trailing_comments) = split_entries(lines, indent, old.is_array());
        let mut text = String::new();
        match (old, new) {
            (Json::Array(old), Json::Array(new)) if entries.len() == old.len() && !new.is_empty() => {
                for (item, old_index) in new.iter().zip(match_items(old, new)) {
                    if let Some(index) = old_index {
                        text += &join_lines(entries[index].leading_comments);
                    }
                    text += &match old_index {
                        Some(index) if old[index] == *item => join_lines(entries[index].content_lines),
                        _ => self.format_item(item, indent),
                    };
                }
            }
            (Json::Object(old), Json::Object(new)) if !new.is_empty() => {
                for BlockEntry { leading_comments, content_lines } in entries {
                    let (key, inline_value) = content_lines[0].split_once(':').unwrap_or_default();
                    let key = key.trim().trim_matches(['"', '\'']);
                    text += &join_lines(leading_comments);
                    text += &match (old.get(key), new.get(key)) {
                        (old, new) if old == new => join_lines(content_lines),
                        (Some(old), Some(new)) => match self.patch_block(&content_lines[1..], old, new) {
                            Some(block) if !is_content(inline_value) => format!("{}\n{block}", content_lines[0]),
                            _ => self.format_member(key, new, indent),
                        },
                        _ => String::new(),
                    };
                }
                for (key, value) in new.iter().filter(|(key, _)| !old.contains_key(*key)) {
                    text += &self.format_member(key, value, indent);
                }
            }
            _ => return None,
        }
        text += &join_lines(trailing_comments);
        Some(text)
    }

    /// Formats an object or array. Returns an empty string for a scalar or an empty collection.
    pub fn format_block(&self, value: &Json, indent: usize) -> String {
        match value {
            Json::Object(members) => {
                members.iter().map(|(key, value)| self.format_member(key, value, indent)).collect()
            }
            Json::Array(items) => items.iter().map(|item| self.format_item(item, indent)).collect(),
            _ => String::new(),
        }
    }

    fn format_member(&self, key: &str, value: &Json, indent: usize) -> String {
        let start = format!("{:indent$}{}:", "", quote_if_ambiguous(key));
        match self.format_block(value, indent + 2) {
            block if block.is_empty() => format!("{start} {}\n", self.format_scalar(key, value, indent + 2)),
            block => format!("{start}\n{block}"),
        }
    }

    fn format_item(&self, item: &Json, indent: usize) -> String {
        match self.format_block(item, indent + 2) {
            block if block.is_empty() => format!("{:indent$}- {}\n", "", self.format_scalar("", item, indent + 2)),
            block => format!("{:indent$}- {}", "", &block[indent + 2..]),
        }
    }

    fn format_scalar(&self, key: &str, value: &Json, indent: usize) -> String {
        let Json::String(text) = value else {
            return self
                .number_literals
                .get(&(key.into(), value.clone()))
                .cloned()
                .unwrap_or_else(|| value.to_string());
        };
        let (body, header) = text.strip_suffix('\n').map_or((text.as_str(), "|-"), |body| (body, "|"));
        let is_plain = |line: &str| line.trim_end() == line && !line.contains(char::is_control);
        if !body.contains('\n') || body.trim() != body || !body.split('\n').all(is_plain) {
            return quote_if_ambiguous(text);
        }
        let mut block_scalar = String::from(header);
        for line in body.lines() {
            block_scalar += format!("\n{:indent$}{line}", "").trim_end_matches(' ');
        }
        block_scalar
    }
}

/// Quotes `text` if any YAML parser might read it as something other than that string.
fn quote_if_ambiguous(text: &str) -> String {
    let is_plain_scalar = text.starts_with(char::is_alphabetic)
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && text.chars().all(|c| c.is_alphanumeric() || " _-./+#:,[]{}".contains(c))
        && !["null", "true", "false", "yes", "no", "on", "off", "y", "n"].contains(&text.to_lowercase().as_str());
    if is_plain_scalar { text.into() } else { Json::from(text).to_string() }
}

/// Returns the entries that start at column `indent`, and the comments after the last one.
fn split_entries<'a>(lines: &'a [&'a str], indent: usize, is_list: bool) -> (Vec<BlockEntry<'a>>, &'a [&'a str]) {
    let starts_entry = |line: &&str| {
        is_content(line) && measure_indent(line) == indent && (line.split_whitespace().next() == Some("-")) == is_list
    };
    let mut entries = Vec::new();
    let mut remaining = lines;
    while let Some(start) = remaining.iter().position(starts_entry) {
        let next =
            remaining[start + 1..].iter().position(starts_entry).map_or(remaining.len(), |length| start + 1 + length);
        let belongs_to_entry =
            |line: &&str| is_content(line) || (measure_indent(line) > indent && !line.trim().is_empty());
        let end = remaining[..next].iter().rposition(belongs_to_entry).unwrap_or(start) + 1;
        entries.push(BlockEntry { leading_comments: &remaining[..start], content_lines: &remaining[start..end] });
        remaining = &remaining[end..];
    }
    (entries, remaining)
}

fn is_content(line: &str) -> bool {
    !line.trim().is_empty() && !line.trim_start().starts_with('#')
}

fn measure_indent(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

fn join_lines(lines: &[&str]) -> String {
    lines.iter().flat_map(|line| [line, "\n"]).collect()
}
