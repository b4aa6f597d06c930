//! [`RouteInstance`]: the running stages of a [`RouteSpec`], with their state.

use super::spec::{RouteSpec, SidePipeline, StageSpec};
use crate::stage::Stage;
use crate::state::PersistentState;

/// One set of a route's stages. A route has one default instance and, if it is keyed, another for
/// each Kafka partition.
pub(super) struct RouteInstance {
    /// The stages, in the order of [`RouteSpec::stages`].
    pub stages: Vec<StageInstance>,
    /// The partition's label, such as `topic/3`, or `None` for the default instance.
    partition_label: Option<String>,
}

/// A running stage, with copies of the spec's fields that are needed for every message.
pub(super) struct StageInstance {
    pub stage: Box<dyn Stage>,
    /// The stage's index in [`RouteSpec::stages`].
    pub index: usize,
    pub side_pipeline: SidePipeline,
    /// The name of this instance's state in the journal.
    state_name: String,
}

impl RouteInstance {
    /// Creates the stages of `spec` with empty state.
    pub fn new(spec: &RouteSpec, partition_label: Option<&str>) -> Self {
        let create_stage = |(index, stage): (usize, &StageSpec)| StageInstance {
            stage: stage.factory.instantiate(),
            index,
            side_pipeline: stage.side_pipeline,
            state_name: match partition_label {
                Some(label) => format!("{}@{label}", stage.state_name),
                None => stage.state_name.clone(),
            },
        };
        RouteInstance {
            stages: spec.stages.iter().enumerate().map(create_stage).collect(),
            partition_label: partition_label.map(String::from),
        }
    }

    /// Replaces the stages that contain a lookup table. `spec` must have the same definition as the
    /// spec that this instance was created from.
    pub fn reload_tables(&mut self, spec: &RouteSpec) {
        for (instance, stage) in self.stages.iter_mut().zip(&spec.stages) {
            if stage.holds_table {
                instance.stage = stage.factory.instantiate();
            }
        }
    }

    /// Replaces all stages by those of the changed `spec`. Each new stage restores the state that was
    /// stored under its name and, as after a restart, discards the parts that its config invalidates.
    pub fn migrate_to(&mut self, spec: &RouteSpec) {
        let mut migrated = RouteInstance::new(spec, self.partition_label.as_deref());
        for (name, new_state) in migrated.persistent_states() {
            if let Some((_, old_state)) = self.persistent_states().find(|(old_name, _)| *old_name == name) {
                let mut snapshot = Vec::new();
                old_state.save_state(true, &mut snapshot);
                new_state.restore_state(&[snapshot], 0).expect("a stage can restore a snapshot of the same stage type");
            }
        }
        *self = migrated;
    }

    /// Returns the earliest deadline of any stage, in Unix milliseconds.
    #[inline]
    pub fn next_deadline(&self) -> Option<i64> {
        self.stages.iter().filter_map(|instance| instance.stage.next_deadline()).min()
    }

    /// Returns the state of each stateful stage, with its name in the journal.
    pub fn persistent_states(&mut self) -> impl Iterator<Item = (&str, &mut dyn PersistentState)> {
        let stages = self.stages.iter_mut();
        stages.filter_map(|instance| Some((instance.state_name.as_str(), instance.stage.as_persistent_state()?)))
    }
}
