//! The `branch` stage. [`BranchStage`] evaluates the condition, and the route runs the branch's [`SideOutput`].

use super::filter::{Condition, FilterConfig};
use super::path_monitor::PathMonitor;
use super::{
    OutputConfig, PublishConfig, SideOutput, Stage, StageConfig, StageContext, StageDefinition, StageError,
    StageFactory, StageOutput, StageProperties, Target,
};
use crate::config_types::Diagnostics;
use crate::message::Message;

/// Sends the messages that match a condition through a separate pipeline to a separate target.
#[derive(Clone, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
pub struct BranchConfig {
    /// The condition that selects the branch's messages; it has the keys of a `filter`.
    when: FilterConfig,
    /// The stages that process the matching messages.
    #[serde(default)]
    pipeline: Vec<StageConfig>,
    /// The branch's destination: `local`, `northbound`, `stream:<name>`, `route:<id>` or `none`.
    target: Target,
    /// The publish settings for `target`.
    #[serde(default)]
    publish: PublishConfig,
    /// Whether matching messages also continue to the route's next stage.
    #[serde(default, rename = "continue")]
    continues: bool,
}

impl StageDefinition for BranchConfig {
    fn properties(&self) -> StageProperties<'_> {
        let output = OutputConfig { target: self.target.clone(), publish: self.publish.clone() };
        StageProperties {
            can_multiply: true,
            side_output: Some(SideOutput { config_path: &[], pipeline: &self.pipeline, output }),
            ..StageProperties::new("branch")
        }
    }

    fn compile(&self, context: &StageContext, diagnostics: &Diagnostics) -> Option<StageFactory> {
        let condition = self.when.compile_condition(context, &diagnostics.at_key("when"))?;
        let continues = self.continues;
        Some(StageFactory::new(move || BranchStage {
            condition: condition.instantiate(),
            path_monitor: PathMonitor::new(&condition.list_compared_paths()),
            continues,
        }))
    }
}

struct BranchStage {
    condition: Condition,
    path_monitor: PathMonitor,
    continues: bool,
}

impl Stage for BranchStage {
    fn push(&mut self, message: &Message, next: &mut dyn StageOutput) -> Result<(), StageError> {
        self.path_monitor.check_message(message, next);
        let is_match = self.condition.evaluate(message, next)?;
        if is_match {
            next.emit_to_side(message);
        }
        if !is_match || self.continues {
            next.emit(message);
        }
        Ok(())
    }
}
