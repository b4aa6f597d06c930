//! Parses JSON, with comments and trailing commas, into a [`ConfigNode`] tree.

use std::rc::Rc;

use jsonc_parser::common::Ranged;
use jsonc_parser::errors::{ParseError, ParseErrorKind};
use jsonc_parser::{CollectOptions, ParseOptions, ParseStringErrorKind, ast, parse_to_ast};

use super::budget::{MAX_DEPTH_MESSAGE, TreeBudget};
use super::{ConfigNode, NodeContent};
use crate::config::location::{SourceFile, SourceLocation};
use crate::config::report::LocatedDiagnostic;
use crate::config_types::PathSegment;

const PARSE_OPTIONS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// Returns the root node of `file`, or `None` if the file contains no value.
pub fn parse_json(file: &Rc<SourceFile>) -> Result<Option<ConfigNode>, LocatedDiagnostic> {
    let parsed = parse_to_ast(&file.text, &CollectOptions::default(), &PARSE_OPTIONS)
        .map_err(|error| describe_parse_error(file, &error))?;
    let mut builder = JsonTreeBuilder { file, budget: TreeBudget::default() };
    parsed.value.map(|value| builder.build_node(value.start(), PathSegment::Index(0), value, 1)).transpose()
}

/// Converts `error` to a diagnostic, with a hint for common syntax errors.
fn describe_parse_error(file: &Rc<SourceFile>, error: &ParseError) -> LocatedDiagnostic {
    let offset = error.range().start;
    let location = SourceLocation::new(file, offset);
    let next_character = file.text.get(offset..).and_then(|rest| rest.chars().next());
    let hint = match (error.kind(), next_character) {
        (ParseErrorKind::NestingDepthExceeded, _) => {
            return LocatedDiagnostic::at_location(location, MAX_DEPTH_MESSAGE.into());
        }
        (_, Some('“' | '”' | '„' | '‘' | '’' | '\'')) => r#"; use straight double quotes (")"#,
        (_, Some('`')) => "; remove the lines of backticks",
        (_, Some('#')) => "; a comment starts with //",
        (ParseErrorKind::String(ParseStringErrorKind::InvalidEscape), _) => r"; write a backslash as \\",
        (ParseErrorKind::UnterminatedObject, _) => "; this { is never closed",
        (ParseErrorKind::UnterminatedArray, _) => "; this [ is never closed",
        (_, Some(letter)) if letter.is_alphabetic() && offset == 0 => "; if this is YAML, name the file .yaml",
        (_, Some(letter)) if letter.is_alphabetic() => {
            "; keys and strings need double quotes, and numbers must be finite"
        }
        _ => "",
    };
    let reason = error.kind().to_string().to_lowercase();
    LocatedDiagnostic::at_location(location, format!("not valid JSON: {reason}{hint}"))
}

struct JsonTreeBuilder<'a> {
    file: &'a Rc<SourceFile>,
    budget: TreeBudget,
}

impl JsonTreeBuilder<'_> {
    fn build_node(
        &mut self,
        offset: usize,
        segment: PathSegment,
        value: ast::Value,
        depth: usize,
    ) -> Result<ConfigNode, LocatedDiagnostic> {
        let location = SourceLocation::new(self.file, offset);
        self.budget.count_value(&location, depth)?;
        let content = match value {
            ast::Value::NullKeyword(_) => NodeContent::Scalar(serde_json::Value::Null),
            ast::Value::BooleanLit(boolean) => NodeContent::Scalar(boolean.value.into()),
            ast::Value::StringLit(string) => NodeContent::Scalar(string.value.into()),
            ast::Value::NumberLit(number) => match number.value.parse() {
                Ok(number) => NodeContent::Scalar(number),
                Err(_) => return Err(LocatedDiagnostic::at_location(location, "not a valid number".into())),
            },
            ast::Value::Array(array) => {
                let mut items = Vec::new();
                for (index, item) in array.elements.into_iter().enumerate() {
                    items.push(self.build_node(item.start(), index.into(), item, depth + 1)?);
                }
                NodeContent::List(items)
            }
            ast::Value::Object(object) => {
                let mut members = Vec::new();
                for member in object.properties {
                    let key = member.name.as_str().into();
                    members.push(self.build_node(member.start(), key, member.value, depth + 1)?);
                }
                NodeContent::Map(members)
            }
        };
        Ok(ConfigNode::new(location, segment, content))
    }
}
