//! [`QualityMapping`] converts a device's quality indicator to `GOOD`, `UNCERTAIN` or `BAD`.

use serde_json::{Value as Json, json};

use crate::message::{Arena, Value};

/// The indicator values that mean good quality.
#[derive(Clone)]
pub struct QualityMapping {
    good_values: Vec<Json>,
}

impl QualityMapping {
    /// Creates the mapping from `goodQuality`, which is one value or a list. 192 is the good quality of OPC DA.
    pub fn new(good_quality: Option<&Json>) -> Self {
        let good_values = match good_quality {
            None => vec![json!(true), json!(192), json!("GOOD")],
            Some(Json::Array(values)) => values.clone(),
            Some(value) => vec![value.clone()],
        };
        QualityMapping { good_values }
    }

    /// Returns the quality for `indicator`, which is null if the message has none.
    pub fn map_quality(&self, indicator: Value, arena: &Arena) -> &'static str {
        let is_uncertain = |text: &str| text.get(..9).is_some_and(|start| start.eq_ignore_ascii_case("uncertain"));
        if self.good_values.iter().any(|good| is_same_indicator(indicator, Value::from_json(arena, good))) {
            "GOOD"
        } else if indicator.as_str().is_some_and(is_uncertain) {
            "UNCERTAIN"
        } else {
            "BAD"
        }
    }
}

/// Compares text case-insensitively, and a number or Boolean with its text. `true` differs from 1, which is a bad
/// quality in OPC DA.
fn is_same_indicator(actual: Value, expected: Value) -> bool {
    match (actual, expected) {
        (Value::Str(actual), Value::Str(expected)) => actual.eq_ignore_ascii_case(expected),
        (Value::Str(text), Value::Bool(boolean)) => text.eq_ignore_ascii_case(if boolean { "true" } else { "false" }),
        _ => match (actual.to_number(), expected.to_number()) {
            (Some(actual), Some(expected)) => actual == expected,
            _ => actual == expected,
        },
    }
}
