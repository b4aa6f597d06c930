//! [`RouteSpec`], the compiled config of a route. `build` and `graph` create it, and `instance`
//! creates the running stages from it.

use std::path::PathBuf;

use super::config::RouteConfig;
use super::destination::Destination;
use super::output::RouteOutput;
use super::source_state::LOCAL_SOURCE_NAME;
use crate::message::ProcessorIdentity;
use crate::message::topic::Filter;
use crate::stage::{Decoding, Lookback, Resubmission, StageFactory, Target};

/// A validated and compiled route. It has no run-time state, so it can be built on any thread.
pub struct RouteSpec {
    pub id: String,
    pub description: String,
    /// The name of the connection that the route subscribes on.
    pub source: String,
    pub filters: Vec<Filter>,
    /// The name of the source whose clock the route uses. Upstream routes can make it differ from `source`.
    pub clock_source: String,
    /// A stage of this route or of a downstream route uses retained messages.
    pub accepts_retained: bool,
    /// The queue limit under `onOverflow: drop`, or `None` if the route applies backpressure.
    pub max_queue: Option<usize>,
    /// The scripts and lookup tables that the route was compiled from.
    pub files: Vec<PathBuf>,
    /// The route is disabled or its `selector` does not match, so it has no filters and accepts no message.
    pub is_idle: bool,
    /// `clock_source` is a Kafka source.
    pub(super) is_partitioned: bool,
    /// The maximum age of an input that this route and its upstream routes store.
    pub(super) lookback_ms: i64,
    /// The length of the longest chain that starts here. It exceeds that of every downstream route.
    pub(super) height: usize,
    pub(super) decoding: Decoding,
    /// The stages in config order: each stage is directly followed by those of its side pipeline.
    pub(super) stages: Vec<StageSpec>,
    pub(super) outputs: Vec<RouteOutput>,
    /// The index in `outputs` of the route's `target`.
    pub(super) main_output: usize,
    /// The index in `outputs` of the route's `onError`.
    pub(super) error_output: Option<usize>,
    pub(super) destinations: Vec<Destination>,
    pub(super) definition: Box<RouteDefinition>,
}

/// Everything that a route is compiled from, except lookup tables. A reload keeps the running stages
/// of a route whose definition is unchanged.
#[derive(PartialEq)]
pub(super) struct RouteDefinition {
    /// The config with its defaults applied and without its description.
    pub config: RouteConfig,
    pub identity: ProcessorIdentity,
    /// The text of each script file.
    pub script_sources: Vec<String>,
}

/// A compiled stage, with the [`crate::stage::StageProperties`] that are needed after validation.
pub(super) struct StageSpec {
    pub factory: StageFactory,
    pub name: &'static str,
    /// The stage's position in the config, as in [`super::StageStats::place`].
    pub path: String,
    /// The name of the stage's state in the journal.
    pub state_name: String,
    pub has_persistent_state: bool,
    pub is_keyed: bool,
    pub can_multiply: bool,
    pub holds_table: bool,
    pub lookback: Lookback,
    pub resubmission: Resubmission,
    pub side_pipeline: SidePipeline,
}

/// The path of the messages that a stage emits to its side output.
#[derive(Clone, Copy, Default)]
pub(super) struct SidePipeline {
    /// How many of the stages that follow the stage belong to its side pipeline.
    pub stage_count: usize,
    /// The index in [`RouteSpec::outputs`] of the output at the end of the side pipeline.
    pub output_index: usize,
}

impl RouteSpec {
    /// Returns every destination that the route's messages can reach: through its own outputs, and
    /// through downstream routes that apply backpressure.
    pub fn destinations(&self) -> &[Destination] {
        &self.destinations
    }

    /// Returns whether any stage has state that is saved in the journal.
    pub fn is_stateful(&self) -> bool {
        self.stages.iter().any(|stage| stage.has_persistent_state)
    }

    /// Returns whether any stage stores state per key. Such a route has one instance per Kafka partition.
    pub fn is_keyed(&self) -> bool {
        self.stages.iter().any(|stage| stage.is_keyed)
    }

    /// Returns whether the route subscribes on the local broker or publishes to it. An idle route does neither.
    pub fn uses_local_broker(&self) -> bool {
        let subscribes = self.source == LOCAL_SOURCE_NAME && !self.filters.is_empty();
        let publishes = !self.is_idle && self.outputs.iter().any(|output| output.target == Target::Local);
        subscribes || publishes
    }

    /// Moves the route to the local source, for an offline run that has no connections.
    pub fn use_local_source(&mut self) {
        self.source = LOCAL_SOURCE_NAME.into();
        self.clock_source = LOCAL_SOURCE_NAME.into();
        self.is_partitioned = false;
        for output in &mut self.outputs {
            output.loopback_sources.clear();
        }
    }

    /// Returns the index of the first stage that stores a message or can emit several.
    pub(super) fn find_first_effectful_stage(&self) -> Option<usize> {
        self.stages.iter().position(|stage| stage.has_persistent_state || stage.is_keyed || stage.can_multiply)
    }
}

/// Returns the indexes of `specs`, ordered so that each route precedes its downstream routes.
pub(super) fn sort_topologically(specs: &[RouteSpec]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..specs.len());
    order.sort_by_key(|&index| std::cmp::Reverse(specs[index].height));
    order
}
