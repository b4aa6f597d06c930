//! [`FieldPredicate`], the comparison that a `Condition` applies to the values at a path.

use std::cmp::Ordering;

use hashbrown::HashSet;
use regex::Regex;
use serde_json::Value as Json;

use crate::config_types::Diagnostics;
use crate::message::{Arena, Number, NumberError, Value};

/// A comparison operator.
#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename = "op", rename_all = "lowercase")]
pub enum Operator {
    /// Equal; also `==`.
    #[serde(alias = "==")]
    Eq,
    /// Not equal; also `!=`.
    #[serde(alias = "!=")]
    Ne,
    /// Greater; also `>`.
    #[serde(alias = ">")]
    Gt,
    /// Less; also `<`.
    #[serde(alias = "<")]
    Lt,
    /// Greater or equal; also `>=`.
    #[serde(alias = ">=")]
    Ge,
    /// Less or equal; also `<=`.
    #[serde(alias = "<=")]
    Le,
    /// The path exists, even if its value is null.
    Exists,
    /// The field is a string that contains `value`.
    Contains,
    /// The field equals an element of the list in `value`.
    In,
    /// The field is a string that contains a match of the regular expression in `value`.
    Matches,
    /// The field is within the inclusive range `[low, high]` in `value`.
    Between,
}

/// An [`Operator`] with its validated operand.
#[derive(Clone)]
pub enum FieldPredicate {
    /// The operand, and the expected result of the equality test.
    Equal(Json, bool),
    /// The operand, and a function that accepts the ordering of the field relative to it.
    Order(Json, fn(Ordering) -> bool),
    Exists,
    Contains(String),
    In(ValueSet),
    Matches(Regex),
    Between(Json, Json),
}

impl FieldPredicate {
    /// Returns `None` after reporting an error if `operand` is missing or invalid for `operator`.
    pub fn new(operator: Operator, operand: Option<&Json>, diagnostics: &Diagnostics) -> Option<Self> {
        let value_diagnostics = diagnostics.at_key("value");
        let arena = Arena::new();
        let is_ascending = |low, high| {
            compare_values(Value::from_json(&arena, low), Value::from_json(&arena, high)).is_some_and(Ordering::is_le)
        };
        if let Some(operand) = operand {
            validate_operand(operator, operand, &value_diagnostics)?;
        }
        Some(match (operator, operand) {
            (Operator::Exists, _) => Self::Exists,
            (_, None) => return diagnostics.reject(r#"needs a "value" to compare the field with"#),
            (Operator::Eq, Some(operand)) => Self::Equal(operand.clone(), true),
            (Operator::Ne, Some(operand)) => Self::Equal(operand.clone(), false),
            (Operator::Gt, Some(operand)) => Self::Order(operand.clone(), Ordering::is_gt),
            (Operator::Lt, Some(operand)) => Self::Order(operand.clone(), Ordering::is_lt),
            (Operator::Ge, Some(operand)) => Self::Order(operand.clone(), Ordering::is_ge),
            (Operator::Le, Some(operand)) => Self::Order(operand.clone(), Ordering::is_le),
            (Operator::Contains, Some(operand)) => {
                Self::Contains(Value::from_json(&arena, operand).to_text(&arena).into())
            }
            (Operator::In, Some(Json::Array(members))) => Self::In(ValueSet::new(members)),
            (Operator::In, _) => return value_diagnostics.reject(r#""in" needs a list, as in ["RUN", "IDLE"]"#),
            (Operator::Matches, Some(Json::String(pattern))) => {
                Self::Matches(value_diagnostics.ok_or_report(Regex::new(pattern))?)
            }
            (Operator::Matches, _) => {
                return value_diagnostics.reject(r#""matches" needs a regular expression, as in "^Oven""#);
            }
            (Operator::Between, Some(operand)) => match operand.as_array().map(Vec::as_slice) {
                Some([low, high]) if is_ascending(low, high) => Self::Between(low.clone(), high.clone()),
                _ => return value_diagnostics.reject(r#""between" needs a lower and an upper bound, as in [10, 80]"#),
            },
        })
    }

    #[inline]
    pub fn is_satisfied_by(&self, value: Value, arena: &Arena) -> bool {
        let compare_with = |operand| compare_values(value, Value::from_json(arena, operand));
        match self {
            Self::Equal(operand, expected) => are_equal(value, Value::from_json(arena, operand)) == *expected,
            Self::Order(operand, accepts_ordering) => compare_with(operand).is_some_and(accepts_ordering),
            Self::Exists => true,
            Self::Contains(substring) => value.as_str().is_some_and(|text| text.contains(substring)),
            Self::In(set) => set.contains(value, arena),
            Self::Matches(pattern) => value.as_str().is_some_and(|text| pattern.is_match(text)),
            Self::Between(low, high) => {
                compare_with(low).is_some_and(Ordering::is_ge) && compare_with(high).is_some_and(Ordering::is_le)
            }
        }
    }
}

/// Reports an `operand` that no reading can satisfy with `operator`. Returns `None` if that is an error.
fn validate_operand(operator: Operator, operand: &Json, diagnostics: &Diagnostics) -> Option<()> {
    match (operator, operand) {
        (Operator::Gt | Operator::Lt | Operator::Ge | Operator::Le, _) => validate_threshold(operand, diagnostics)?,
        (Operator::Between, Json::Array(bounds)) => {
            for (index, bound) in bounds.iter().enumerate() {
                validate_threshold(bound, &diagnostics.at_key(index))?;
            }
        }
        (Operator::In, Json::Array(members)) if members.is_empty() => {
            diagnostics.report_warning("the list is empty, so the condition is never true");
        }
        _ => {}
    }
    Some(())
}

/// Accepts a number, or text that strings can be ordered against. Rejects a mistyped number such as `8O` or `80%`.
fn validate_threshold(threshold: &Json, diagnostics: &Diagnostics) -> Option<()> {
    match threshold {
        Json::Number(_) => return Some(()),
        Json::String(text) if Value::Str(text).to_number().is_some() || is_date_time_or_version(text) => {
            return Some(());
        }
        Json::String(text) if Value::Str(text).coerce_number() == Err(NumberError::NotNumeric) => {
            diagnostics
                .report_warning(format!("{threshold} is compared as text, so no number satisfies the condition"));
            return Some(());
        }
        _ => {}
    }
    diagnostics.reject(format!("the threshold {threshold} is not a number, so no reading can satisfy the condition"))
}

/// Returns whether `text` starts like `2026-01-01`, `2026/01/01`, `20260101T06`, `06:00` or `1.2.3`.
fn is_date_time_or_version(text: &str) -> bool {
    let is_digit = |character: char| character.is_ascii_digit();
    let after_separator = text.trim_start_matches(is_digit).strip_prefix(['-', '/', ':', 'T']);
    let is_version = text.matches('.').count() >= 2;
    text.starts_with(is_digit) && (is_version || after_separator.is_some_and(|rest| rest.starts_with(is_digit)))
}

/// The operand of `in`. A lookup gives the same result as [`are_equal`] on every member, without a linear search.
#[derive(Clone)]
pub struct ValueSet {
    strings: HashSet<String>,
    /// The members that are numbers, sorted.
    numbers: Vec<Number>,
    /// The members that are numbers or numeric strings, sorted.
    coerced_numbers: Vec<Number>,
    other_values: Vec<Json>,
}

impl ValueSet {
    fn new(members: &[Json]) -> Self {
        let arena = Arena::new();
        let collect_sorted = |convert: fn(Value) -> Option<Number>| {
            let mut numbers: Vec<_> =
                members.iter().filter_map(|json| convert(Value::from_json(&arena, json))).collect();
            numbers.sort_by(Number::compare);
            numbers
        };
        ValueSet {
            strings: members.iter().filter_map(Json::as_str).map(String::from).collect(),
            numbers: collect_sorted(|member| member.as_number()),
            coerced_numbers: collect_sorted(|member| member.to_number()),
            other_values: members.iter().filter(|json| !json.is_string() && !json.is_number()).cloned().collect(),
        }
    }

    pub fn has_only_numbers(&self) -> bool {
        self.strings.is_empty() && self.other_values.is_empty()
    }

    fn contains(&self, value: Value, arena: &Arena) -> bool {
        // The emptiness check avoids parsing a string when the set has no numbers.
        let is_in = |numbers: &[Number]| {
            !numbers.is_empty()
                && value
                    .to_number()
                    .is_some_and(|number| numbers.binary_search_by(|member| member.compare(&number)).is_ok())
        };
        let is_other_value =
            || self.other_values.iter().any(|member| are_equal(value, Value::from_json(arena, member)));
        match value {
            Value::Str(text) => self.strings.contains(text) || is_in(&self.numbers) || is_other_value(),
            Value::Bool(boolean) => is_other_value() || self.strings.contains(format_boolean(boolean)),
            _ => is_in(&self.coerced_numbers) || is_other_value(),
        }
    }
}

/// Tests for equality. Two strings compare as text; otherwise a string equals the number or Boolean that it represents.
fn are_equal(left: Value, right: Value) -> bool {
    if let (Value::Str(left), Value::Str(right)) = (left, right) {
        return left == right;
    }
    match (left.to_number(), right.to_number()) {
        (Some(left), Some(right)) => left == right,
        _ => match (left, right) {
            (Value::Bool(boolean), Value::Str(text)) | (Value::Str(text), Value::Bool(boolean)) => {
                text == format_boolean(boolean)
            }
            _ => left == right,
        },
    }
}

fn format_boolean(boolean: bool) -> &'static str {
    if boolean { "true" } else { "false" }
}

/// Orders two numeric values as numbers and two non-numeric strings as text. Other pairs have no ordering.
#[inline]
fn compare_values(left: Value, right: Value) -> Option<Ordering> {
    match (left.to_number(), right.to_number()) {
        (Some(left), Some(right)) => left.partial_cmp(&right),
        (None, None) => Some(left.as_str()?.cmp(right.as_str()?)),
        _ => None,
    }
}
