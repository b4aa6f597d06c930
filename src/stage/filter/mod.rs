//! The `filter` stage. [`FilterConfig`] compiles to a [`ConditionSpec`], which `branch` and `alarm` use too.

mod condition;
mod predicate;
mod usability;

pub use condition::{Condition, ConditionSpec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;
pub use usability::is_bad_sample;

use self::predicate::{FieldPredicate, Operator};
use super::path_monitor::PathMonitor;
use super::script::ScriptConfig;
use super::select_points::PointSelector;
use super::shorthand::Shorthand;
use super::{Stage, StageContext, StageDefinition, StageError, StageFactory, StageOutput, StageProperties};
use crate::config_types::Diagnostics;
use crate::message::{Message, Path};

/// Passes the messages that satisfy a condition and drops the others.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct FilterConfig {
    /// Passes if this script returns true.
    script: Option<Shorthand<String, ScriptConfig>>,
    /// Passes if the message has at least one sample and every sample has this quality.
    quality: Option<String>,
    /// Passes if any value at this path satisfies `op`.
    field: Option<Path>,
    /// The operator that compares `field` with `value`; by default `eq`.
    op: Option<Operator>,
    /// The operand that `field` is compared with.
    #[serde(default, deserialize_with = "deserialize_nullable_value")]
    value: Option<Json>,
    /// Passes the listed EnOS measurement points, each written as `model::point`.
    #[serde(rename = "selectPoints")]
    select_points: Option<Vec<String>>,
    /// Passes if all of these conditions are true.
    all: Option<Vec<FilterConfig>>,
    /// Passes if any of these conditions is true.
    any: Option<Vec<FilterConfig>>,
    /// Passes if this condition is false.
    not: Option<Box<FilterConfig>>,
}

/// Deserializes `null` as `Some(Json::Null)`, so that a null `value` differs from a missing one.
fn deserialize_nullable_value<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(deserializer).map(Some)
}

impl StageDefinition for FilterConfig {
    fn properties(&self) -> StageProperties<'_> {
        StageProperties::new("filter")
    }

    fn compile(&self, context: &StageContext, diagnostics: &Diagnostics) -> Option<StageFactory> {
        let condition = self.compile_condition(context, diagnostics)?;
        Some(StageFactory::new(move || FilterStage {
            condition: condition.instantiate(),
            path_monitor: PathMonitor::new(&condition.list_compared_paths()),
        }))
    }
}

impl FilterConfig {
    /// Compiles the condition. Returns `None` after reporting an error to `diagnostics`.
    pub fn compile_condition(&self, context: &StageContext, diagnostics: &Diagnostics) -> Option<ConditionSpec> {
        self.validate_key_combination(diagnostics)?;
        Some(match self {
            Self { script: Some(script), .. } => {
                Condition::Script(script.to_full().compile_condition(context, &diagnostics.at_key("script"))?)
            }
            Self { quality: Some(quality), .. } => {
                warn_if_quality_is_misspelled(quality, &diagnostics.at_key("quality"));
                Condition::Quality(quality.clone())
            }
            Self { field: Some(path), .. } => {
                let predicate = FieldPredicate::new(self.op.unwrap_or(Operator::Eq), self.value.as_ref(), diagnostics)?;
                Condition::Field(path.clone(), predicate)
            }
            Self { select_points: Some(points), .. } => {
                Condition::Points(PointSelector::new(points, &diagnostics.at_key("selectPoints"))?)
            }
            Self { all: Some(configs), .. } => {
                Condition::All(compile_conditions(configs, context, &diagnostics.at_key("all"))?)
            }
            Self { any: Some(configs), .. } => {
                Condition::Any(compile_conditions(configs, context, &diagnostics.at_key("any"))?)
            }
            Self { not: Some(config), .. } => {
                Condition::Not(Box::new(config.compile_condition(context, &diagnostics.at_key("not"))?))
            }
            _ => return diagnostics.reject(r#"needs one of "quality", "field", "script", "all", "any" and "not""#),
        })
    }

    /// Checks that the config specifies one condition. A mix of `script`, `quality` and `field` is only a warning.
    fn validate_key_combination(&self, diagnostics: &Diagnostics) -> Option<()> {
        let count_true = |flags: &[bool]| flags.iter().filter(|flag| **flag).count();
        let simple_count = count_true(&[self.script.is_some(), self.quality.is_some(), self.field.is_some()]);
        let exclusive_count =
            count_true(&[self.all.is_some(), self.any.is_some(), self.not.is_some(), self.select_points.is_some()]);
        if exclusive_count > 0 && simple_count > 0 {
            return diagnostics.reject(r#"has several conditions; list them in "all" or "any""#);
        }
        if exclusive_count > 1 {
            return diagnostics
                .reject(r#"accepts only one of "all", "any", "not" and "selectPoints"; nest one inside the other"#);
        }
        if simple_count > 1 {
            diagnostics.report_warning(r#"only the first of script, quality and field applies; list them in "all""#);
        }
        Some(())
    }
}

/// Compiles the operands of `all` or `any`.
fn compile_conditions(
    configs: &[FilterConfig],
    context: &StageContext,
    diagnostics: &Diagnostics,
) -> Option<Vec<ConditionSpec>> {
    if configs.is_empty() {
        return diagnostics.reject("needs at least one condition");
    }
    // The loop continues after a failure, so that every invalid operand is reported.
    let mut conditions = Vec::new();
    for (index, config) in configs.iter().enumerate() {
        conditions.push(config.compile_condition(context, &diagnostics.at_key(index)));
    }
    conditions.into_iter().collect()
}

/// Reports a warning if `quality` differs from a standard quality only in case or surrounding whitespace.
fn warn_if_quality_is_misspelled(quality: &str, diagnostics: &Diagnostics) {
    let normalized = quality.trim().to_uppercase();
    if normalized != quality && ["GOOD", "BAD", "UNCERTAIN"].contains(&normalized.as_str()) {
        diagnostics.report_warning(format!("qualities are compared exactly; did you mean {normalized:?}?"));
    }
}

struct FilterStage {
    condition: Condition,
    path_monitor: PathMonitor,
}

impl Stage for FilterStage {
    fn push(&mut self, message: &Message, next: &mut dyn StageOutput) -> Result<(), StageError> {
        self.path_monitor.check_message(message, next);
        let is_match = self.condition.evaluate(message, next)?;
        next.emit_if(is_match, message);
        Ok(())
    }
}
