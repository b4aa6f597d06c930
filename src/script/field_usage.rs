//! [`FieldUsage`]: the fields of a binding that a script can read. Only those are converted for the
//! engine, because conversion is most of the cost of a run.
//!
//! The analysis scans identifiers instead of parsing, and is conservative: a name in a comment counts
//! as a use.

use crate::message::{Arena, MAX_DEPTH, Value};

/// The identifiers with which a script can access a binding whose name is not in its source.
const REFLECTION_NAMES: [&str; 4] = ["_G", "_ENV", "eval", "is_def_var"];

/// The parts of a value that a script can read.
#[derive(Clone, Debug, PartialEq)]
pub enum FieldUsage {
    AllFields,
    /// Only these keys, each with the usage of its value.
    Fields(Vec<(String, FieldUsage)>),
}

impl FieldUsage {
    /// Returns how `source` uses `binding`, or `None` if it does not use it.
    pub fn analyze_binding(binding: &str, source: &str) -> Option<FieldUsage> {
        if uses_reflection(source) {
            return Some(FieldUsage::AllFields);
        }
        let mut usage = None;
        for suffix in find_identifier_suffixes(source, binding) {
            usage.get_or_insert(FieldUsage::Fields(Vec::new())).add_member_path(suffix, MAX_DEPTH);
        }
        usage
    }

    /// Marks the member path at the start of `source`, such as `.a.b`, as used.
    fn add_member_path(&mut self, source: &str, remaining_depth: usize) {
        let FieldUsage::Fields(fields) = self else { return };
        let member = source
            .strip_prefix('.')
            .map(|path| path.split_at(path.find(|character| !is_identifier_char(character)).unwrap_or(path.len())));
        match member {
            Some((key, suffix)) if !key.is_empty() && !is_possible_call(suffix) && remaining_depth > 0 => {
                let index = fields.iter().position(|(name, _)| name == key).unwrap_or(fields.len());
                if index == fields.len() {
                    fields.push((key.to_owned(), FieldUsage::Fields(Vec::new())));
                }
                fields[index].1.add_member_path(suffix, remaining_depth - 1);
            }
            _ => *self = FieldUsage::AllFields,
        }
    }

    /// Returns `value` without its unused fields.
    pub fn prune_value<'a>(&'a self, value: Value<'a>, arena: &'a Arena) -> Value<'a> {
        let (FieldUsage::Fields(fields), Value::Map(_)) = (self, value) else { return value };
        let used_fields =
            fields.iter().filter_map(|(key, usage)| Some((key.as_str(), usage.prune_value(value.get(key)?, arena))));
        Value::from_fields(arena, used_fields)
    }
}

/// Returns whether `source` may look up a binding by a computed name.
pub fn uses_reflection(source: &str) -> bool {
    contains_any_identifier(source, &REFLECTION_NAMES)
}

pub fn contains_any_identifier(source: &str, identifiers: &[&str]) -> bool {
    identifiers.iter().any(|identifier| find_identifier_suffixes(source, identifier).next().is_some())
}

/// Returns whether the member before `suffix` may be a method, which can read all of its receiver.
/// A comment counts, because it may be between the method's name and its parenthesis.
fn is_possible_call(suffix: &str) -> bool {
    ["(", "/*", "//"].iter().any(|token| suffix.trim_start().starts_with(token))
}

/// Returns the rest of `source` after each occurrence of `identifier` as a whole identifier.
fn find_identifier_suffixes<'a>(source: &'a str, identifier: &'a str) -> impl Iterator<Item = &'a str> {
    source.match_indices(identifier).filter_map(move |(start, _)| {
        let prefix = &source[..start];
        let suffix = &source[start + identifier.len()..];
        (!prefix.ends_with(is_identifier_char) && !suffix.starts_with(is_identifier_char)).then_some(suffix)
    })
}

fn is_identifier_char(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || character == '$'
}
