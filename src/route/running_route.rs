//! [`Route`]: a [`RouteSpec`] in the router, with its [`RouteInstance`]s and the counters, flags and
//! queue that those share.

use std::collections::VecDeque;
use std::ops::Deref;

use super::instance::RouteInstance;
use super::queue::QueuedMessage;
use super::spec::{RouteSpec, StageSpec};
use crate::message::StageTime;
use crate::observability::RouteStats;
use crate::state::PersistentState;

/// A running route. It dereferences to its spec.
pub struct Route {
    pub(super) spec: RouteSpec,
    pub stats: RouteStats,
    pub is_paused: bool,
    /// While this is set, [`super::OutputHandler::record_tap_event`] is called for every message.
    pub is_tapped: bool,
    /// The counters of each stage in `spec`, summed over all instances.
    pub(super) stage_stats: Vec<StageStats>,
    /// The messages that are waiting under `onOverflow: drop`.
    pub(super) queue: VecDeque<QueuedMessage>,
    /// The router's index of the spec's `clock_source`.
    pub(super) source_index: usize,
    /// The route's index in that source's `stateful_routes` and deadline tables, if it is stateful.
    pub(super) deadline_index: Option<usize>,
    /// The route is in the router's `dirty_routes`.
    pub(super) is_dirty: bool,
    /// While the route's input is spooled, the stage time of the last entry that it has processed.
    pub(super) spool_time: Option<StageTime>,
    /// The spooling route whose `spool_time` this route uses instead of its source's clock.
    pub(super) spool_owner: Option<usize>,
    default_instance: RouteInstance,
    /// One instance for each partition of the clock source. It is empty unless the route is keyed:
    /// all partitions share the default instance of any other route.
    partition_instances: Vec<RouteInstance>,
}

/// A stage's name and its counters since its route's config last changed.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct StageStats {
    /// The stage's index in [`Route::stages`].
    #[serde(skip)]
    pub index: usize,
    /// The stage's zero-based position in the config: `2`, or `2.0` for the first stage of that branch.
    pub place: String,
    pub name: &'static str,
    #[serde(rename = "in")]
    pub received: u64,
    /// The number of messages emitted, to the next stage or to the side output.
    pub out: u64,
    pub filtered: u64,
    pub errors: u64,
    /// The number of values that the stage could not convert to a number.
    pub unusable: u64,
}

impl Deref for Route {
    type Target = RouteSpec;

    #[inline]
    fn deref(&self) -> &RouteSpec {
        &self.spec
    }
}

impl Route {
    pub(super) fn new(spec: RouteSpec) -> Self {
        Route {
            stats: RouteStats::default(),
            is_paused: false,
            is_tapped: false,
            stage_stats: create_stage_stats(&spec),
            queue: VecDeque::new(),
            source_index: 0,
            deadline_index: None,
            is_dirty: false,
            spool_time: None,
            spool_owner: None,
            default_instance: RouteInstance::new(&spec, None),
            partition_instances: Vec::new(),
            spec,
        }
    }

    /// Returns the counters of the stages in config order, including those of side pipelines.
    pub fn stages(&self) -> impl Iterator<Item = &StageStats> {
        self.stage_stats.iter()
    }

    /// Returns whether the route has fallen behind and takes its input from the spool.
    #[inline]
    pub fn is_spooling(&self) -> bool {
        self.spool_time.is_some()
    }

    /// Returns the stage time that a spooling route has reached.
    pub fn spool_epoch_ms(&self) -> Option<i64> {
        self.spool_time.map(|time| time.epoch_ms)
    }

    /// Drops the route's state and returns its spec.
    pub fn into_spec(self) -> RouteSpec {
        self.spec
    }

    /// Switches to `spec` at a reload. The route's counters, flags and queue are preserved.
    pub(super) fn replace_spec(&mut self, spec: RouteSpec) {
        if spec.clock_source != self.spec.clock_source || !spec.is_keyed() {
            self.partition_instances.clear();
        }
        if spec.definition == self.spec.definition {
            self.instances_mut().for_each(|instance| instance.reload_tables(&spec));
        } else {
            self.instances_mut().for_each(|instance| instance.migrate_to(&spec));
            self.stage_stats = create_stage_stats(&spec);
        }
        self.spec = spec;
    }

    /// Gives a keyed route an empty instance for the partition at `partition_index`, which is either
    /// an existing index or the next one.
    pub(super) fn reset_partition(&mut self, partition_index: usize, label: &str) {
        if !self.spec.is_keyed() {
            return;
        }
        let instance = RouteInstance::new(&self.spec, Some(label));
        match self.partition_instances.get_mut(partition_index) {
            Some(existing) => *existing = instance,
            None => self.partition_instances.push(instance),
        }
    }

    pub(super) fn partition_instance_count(&self) -> usize {
        self.partition_instances.len()
    }

    pub(super) fn close_partitions(&mut self) {
        self.partition_instances.clear();
    }

    /// Returns the instance that processes the messages of `partition`.
    #[inline]
    pub(super) fn instance_mut(&mut self, partition: Option<usize>) -> &mut RouteInstance {
        match partition {
            Some(index) if !self.partition_instances.is_empty() => &mut self.partition_instances[index],
            _ => &mut self.default_instance,
        }
    }

    /// Returns the state of each stateful stage of each instance, with its name in the journal.
    pub(super) fn persistent_states(&mut self) -> impl Iterator<Item = (&str, &mut dyn PersistentState)> {
        self.instances_mut().flat_map(RouteInstance::persistent_states)
    }

    fn instances_mut(&mut self) -> impl Iterator<Item = &mut RouteInstance> {
        std::iter::once(&mut self.default_instance).chain(&mut self.partition_instances)
    }
}

fn create_stage_stats(spec: &RouteSpec) -> Vec<StageStats> {
    let create_stats = |(index, stage): (usize, &StageSpec)| StageStats {
        index,
        place: stage.path.clone(),
        name: stage.name,
        ..StageStats::default()
    };
    spec.stages.iter().enumerate().map(create_stats).collect()
}
