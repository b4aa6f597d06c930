//! Pipeline stages. Each stage is one module, whose config type implements [`StageDefinition`] and
//! is a variant of [`StageConfig`]. A config compiles to a [`StageFactory`], which creates a
//! [`Stage`] for each route instance. A running stage performs no I/O and reads no clock.

mod aggregate;
mod alarm;
mod branch;
pub mod clock_step;
mod context;
mod deadband;
mod decode;
mod filter;
mod input_warning;
mod key;
mod lookup;
pub mod mapping;
mod output_config;
mod path_monitor;
mod per_element;
mod project;
mod readings;
mod sample;
mod script;
mod select_points;
mod shorthand;
mod split;
mod swinging_door;
mod to_signals;

pub use context::StageContext;
pub use decode::Decoding;
pub use input_warning::InputWarning;
pub use output_config::{OutputConfig, PublishConfig, Qos, Target};
pub use shorthand::{FullForm, Shorthand};

use crate::config_types::Diagnostics;
use crate::message::{Message, StageTime};
use crate::state::PersistentState;

/// The reason that one message failed, written for the author of the config.
pub type StageError = String;

/// A key with no other expiry is evicted after it has received no message for this long.
const IDLE_KEY_TIMEOUT_MS: i64 = 86_400_000;

/// Implemented by the config type of each stage.
pub trait StageDefinition {
    /// Returns the properties that the route builder needs. It is also called for an invalid config.
    fn properties(&self) -> StageProperties<'_>;

    /// Validates the config, reads its files and compiles its scripts. Returns `None` after
    /// reporting an error to `diagnostics`.
    fn compile(&self, context: &StageContext, diagnostics: &Diagnostics) -> Option<StageFactory>;
}

/// A compiled stage config, which creates stages with empty state. It can be sent to another
/// thread, although the stages that it creates cannot.
pub struct StageFactory(Box<dyn Fn() -> Box<dyn Stage> + Send + Sync>);

impl StageFactory {
    /// `create_stage` runs on the data thread, so it must be fast and perform no I/O.
    pub fn new<S: Stage + 'static>(create_stage: impl Fn() -> S + Send + Sync + 'static) -> Self {
        StageFactory(Box::new(move || Box::new(create_stage())))
    }

    pub fn instantiate(&self) -> Box<dyn Stage> {
        (self.0)()
    }
}

/// The behaviour of a stage that affects how its route is validated and run.
pub struct StageProperties<'a> {
    /// The stage's key in the config. It is also part of the stage's state name in the journal.
    pub name: &'static str,
    /// The stage may have [`PersistentState`].
    pub is_stateful: bool,
    /// The stage stores state per key, so it needs every message of a key, and each Kafka partition
    /// gets its own instance.
    pub is_keyed: bool,
    /// The stage may emit several messages for one input.
    pub can_multiply: bool,
    /// Processing an input again after a crash produces the same messages, with the same `uuid`s.
    /// Other stages' output is published only after its input is committed.
    pub is_deterministic: bool,
    /// The stage combines Kafka records from all partitions by their keys. One instance must
    /// serve all partitions, so its route has no keyed stage. The route may write to the topic that it reads.
    pub joins_keys: bool,
    /// The stage initializes its state from retained messages.
    pub accepts_retained: bool,
    /// The stage contains only a table from a file, so every reload replaces it.
    pub holds_table: bool,
    pub lookback: Lookback,
    pub resubmission: Resubmission,
    /// The name of the field that the stage aggregates, unless it aggregates a signal's samples.
    pub aggregated_field: Option<String>,
    /// The topic template of the new messages that the stage creates.
    pub output_topic: Option<&'a str>,
    pub side_output: Option<SideOutput<'a>>,
}

impl StageProperties<'_> {
    /// Returns the properties of a stateless, deterministic stage that emits at most one message per input.
    pub fn new(name: &'static str) -> Self {
        StageProperties {
            name,
            is_stateful: false,
            is_keyed: false,
            can_multiply: false,
            is_deterministic: true,
            joins_keys: false,
            accepts_retained: false,
            holds_table: false,
            lookback: Lookback::Ms(0),
            resubmission: Resubmission::Supported,
            aggregated_field: None,
            output_topic: None,
            side_output: None,
        }
    }
}

/// The maximum age of an input that a stage has stored and not yet emitted a result for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lookback {
    Ms(i64),
    Unbounded,
}

/// Whether a message that failed in a stage can be resubmitted from the dead-letter file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resubmission {
    Supported,
    /// A whole input can be resubmitted, but a part that the stage extracted from it cannot.
    VerbatimOnly,
    /// The stage has already emitted the input's other results, which a resubmission would duplicate.
    Unsupported,
}

/// A stage's secondary pipeline and target, such as a branch or `onLate`.
pub struct SideOutput<'a> {
    /// The path of this output's settings, relative to the stage's config.
    pub config_path: &'static [&'static str],
    pub pipeline: &'a [StageConfig],
    pub output: OutputConfig,
}

/// A running stage and its state.
pub trait Stage {
    /// Processes `message` and passes the results to `next`.
    fn push(&mut self, message: &Message, next: &mut dyn StageOutput) -> Result<(), StageError>;

    /// Returns the time at which [`Self::tick`] must next be called, in Unix milliseconds.
    fn next_deadline(&self) -> Option<i64> {
        None
    }

    /// Emits the results that are due at `now`.
    fn tick(&mut self, _now: StageTime, _next: &mut dyn StageOutput) {}

    /// Emits the pending results in `scope` before they are due.
    fn flush(&mut self, _scope: FlushScope, _now: StageTime, _next: &mut dyn StageOutput) {}

    /// Returns the state that must survive a crash, if the stage has any.
    fn as_persistent_state(&mut self) -> Option<&mut dyn PersistentState> {
        None
    }
}

/// Receives a stage's output and runs it through the rest of the route.
pub trait StageOutput {
    /// Passes `message` to the next stage.
    fn emit(&mut self, message: &Message);

    /// Passes `message` to the stage's [`SideOutput`].
    fn emit_to_side(&mut self, message: &Message);

    /// Records that the stage filtered out `message`.
    fn report_filtered(&mut self, message: &Message);

    /// Records that `message`, one part of the stage's input, failed. The other parts continue.
    fn report_failure(&mut self, message: &Message, error: &str);

    /// Raises an event about the input, which continues to be processed. An unusable value is also counted.
    fn report_warning(&mut self, warning: &InputWarning);

    /// Publishes `message` on the route's source, unless any route has published to its topic
    /// since `since_ms`. Returns the time at which to retry if the request is rate-limited.
    fn send_request(&mut self, message: &Message, since_ms: i64) -> Option<i64>;

    /// Emits `message` if `passes` is true, and otherwise reports it as filtered.
    fn emit_if(&mut self, passes: bool, message: &Message) {
        if passes { self.emit(message) } else { self.report_filtered(message) }
    }
}

/// Selects the windows that a flush closes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FlushScope {
    TimeWindows,
    AllWindows,
}

/// One stage of a pipeline.
#[derive(Clone, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename = "stage", rename_all = "camelCase")]
pub enum StageConfig {
    /// Passes the messages that satisfy a condition.
    Filter(filter::FilterConfig),
    /// Downsamples each key's messages, by time or by count.
    Sample(sample::SampleConfig),
    /// Aggregates each key's values into one message per window.
    Aggregate(aggregate::AggregateConfig),
    /// Selects, renames and adds fields of the body.
    Project(project::ProjectConfig),
    /// Replaces the body with a script's result.
    Script(Shorthand<String, script::ScriptConfig>),
    /// Sends the messages that satisfy a condition to another target.
    Branch(branch::BranchConfig),
    /// Passes a value only if it differs enough from the last one passed.
    Deadband(deadband::DeadbandConfig),
    /// Compresses a signal to the points needed for linear interpolation.
    SwingingDoor(swinging_door::SwingingDoorConfig),
    /// Emits a message when an alarm is raised and when it clears.
    Alarm(Box<alarm::AlarmConfig>),
    /// Adds the matching row of a table to the message.
    Lookup(lookup::LookupConfig),
    /// Emits one message for each element of an array.
    Split(split::SplitConfig),
    /// Emits one signal update for each field of a flat body.
    ToSignals(to_signals::ToSignalsConfig),
    /// Passes the listed EnOS measurement points, each written as `model::point`.
    SelectPoints(select_points::SelectPointsConfig),
    /// The stage that a UMH stream processor is compiled to. A config file cannot name it.
    #[serde(skip)]
    Mapping(mapping::MappingConfig),
}

impl StageConfig {
    /// Returns the variant's config. This is the only match on the stage type.
    pub fn as_definition(&self) -> &dyn StageDefinition {
        match self {
            StageConfig::Filter(config) => config,
            StageConfig::Sample(config) => config,
            StageConfig::Aggregate(config) => config,
            StageConfig::Project(config) => config,
            StageConfig::Script(config) => config,
            StageConfig::Branch(config) => config,
            StageConfig::Deadband(config) => config,
            StageConfig::SwingingDoor(config) => config,
            StageConfig::Alarm(config) => config.as_ref(),
            StageConfig::Lookup(config) => config,
            StageConfig::Split(config) => config,
            StageConfig::ToSignals(config) => config,
            StageConfig::SelectPoints(config) => config,
            StageConfig::Mapping(config) => config,
        }
    }
}
