//! [`RouteConfig`] and [`RouteDefaults`]. Their doc comments are the user's reference.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::Deserialize;

use super::source_state::LOCAL_SOURCE_NAME;
use crate::message::{NamedTimeZone, Path};
use crate::script::ScriptEngine;
use crate::stage::{Decoding, OutputConfig, PublishConfig, Shorthand, StageConfig, Target};

/// A route: its subscriptions, the stages that process each message, and the target of the results.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouteConfig {
    /// The route's unique name. It must be valid as one level of a topic.
    pub id: String,
    /// A description of the route's purpose.
    pub description: Option<String>,
    /// Whether the route runs; by default `true`. A disabled route is idle and subscribes to nothing.
    pub(super) enabled: Option<bool>,
    /// Topic filters, or topic names on Kafka. A route that is another route's target needs none.
    #[serde(default)]
    pub(super) subscribe: Vec<String>,
    /// The connection that the route subscribes on; by default `local`.
    pub(super) source: Option<String>,
    /// Turns the filters into MQTT shared subscriptions, so that the broker distributes messages among the replicas in this group.
    pub(super) shared_group: Option<String>,
    /// Declares that the broker always assigns a topic to the same member of `sharedGroup`, which allows stages with per-key state.
    #[serde(default)]
    pub(super) sticky_topics: bool,
    /// The route runs only if the top-level `tags` have these values, and is otherwise idle.
    #[serde(default)]
    pub(super) selector: BTreeMap<String, String>,
    /// The format of the input payloads.
    #[serde(default)]
    pub(super) decode: Decoding,
    /// The stages, in order.
    #[serde(default)]
    pub pipeline: Vec<StageConfig>,
    /// The destination of the output: `local`, `northbound`, `stream:<name>`, `connection:<name>`, `route:<id>` or `none`.
    pub(super) target: Option<Target>,
    /// How the output is published.
    #[serde(default)]
    pub(super) publish: PublishConfig,
    /// The target that receives `{error, topic, raw}` for each failed message; by default a file in `stateDir`.
    pub(super) on_error: Option<Shorthand<Target, OutputConfig>>,
    /// What happens when input arrives faster than the route can process it.
    #[serde(default)]
    pub(super) on_overflow: OverflowPolicy,
    /// The path of the key for stage state and stream partitioning; by default `body.signal.id`.
    pub(super) key: Option<Path>,
    /// The IANA time zone, such as `Europe/Berlin`, of times in messages that have no offset. Without it they are errors.
    pub(super) time_zone: Option<NamedTimeZone>,
    /// The language of the route's scripts; by default `rhai`.
    pub(super) script_engine: Option<ScriptEngine>,
    /// The base directory for relative paths of scripts and lookup tables; by default the working directory.
    pub(super) scripts_dir: Option<String>,
    /// The maximum number of queued messages under `onOverflow: drop`; by default 256.
    pub(super) max_queue: Option<usize>,
    /// The maximum number of keys that one stage stores; by default 1,000,000.
    pub(super) max_keys: Option<NonZeroUsize>,
}

/// Default values for the routes that omit these keys.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Defaults")]
pub struct RouteDefaults {
    /// The connection that routes subscribe on.
    source: Option<String>,
    /// The destination of the output.
    target: Option<Target>,
    /// The path of the key for stage state and stream partitioning.
    key: Option<Path>,
    /// The IANA time zone of times in messages that have no offset.
    time_zone: Option<NamedTimeZone>,
    /// The language of scripts.
    script_engine: Option<ScriptEngine>,
    /// The base directory for relative paths of scripts and lookup tables.
    scripts_dir: Option<String>,
    /// The maximum number of queued messages under `onOverflow: drop`.
    max_queue: Option<usize>,
    /// The maximum number of keys that one stage stores.
    max_keys: Option<NonZeroUsize>,
}

/// What a route does when input arrives faster than it can be processed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "policy", rename_all = "camelCase")]
pub(super) enum OverflowPolicy {
    /// The source is paused, and no message is lost.
    #[default]
    Block,
    /// Messages beyond `maxQueue` are dropped and counted.
    Drop,
}

impl RouteConfig {
    /// Returns a copy in which each unset key has its value from `defaults`.
    pub(super) fn with_defaults(&self, defaults: &RouteDefaults) -> Self {
        let route = self.clone();
        let defaults = defaults.clone();
        RouteConfig {
            source: route.source.or(defaults.source),
            target: route.target.or(defaults.target),
            key: route.key.or(defaults.key),
            time_zone: route.time_zone.or(defaults.time_zone),
            script_engine: route.script_engine.or(defaults.script_engine),
            scripts_dir: route.scripts_dir.or(defaults.scripts_dir),
            max_queue: route.max_queue.or(defaults.max_queue),
            max_keys: route.max_keys.or(defaults.max_keys),
            ..route
        }
    }

    /// Returns the name of the route's source, without the optional `connection:` prefix.
    pub(super) fn source_name(&self) -> &str {
        self.source.as_deref().unwrap_or(LOCAL_SOURCE_NAME).trim_prefix("connection:")
    }

    /// Returns the target that publishes to the route's source.
    pub(super) fn source_as_target(&self) -> Target {
        match self.source_name() {
            LOCAL_SOURCE_NAME => Target::Local,
            name => Target::Connection(name.into()),
        }
    }

    /// Returns every target that the route sends to: its `target` and `onError`, its source if the
    /// decoder sends requests, and the side outputs of its stages.
    pub fn list_targets(&self, defaults: &RouteDefaults) -> Vec<Target> {
        fn add_side_targets(pipeline: &[StageConfig], targets: &mut Vec<Target>) {
            for side in pipeline.iter().filter_map(|stage| stage.as_definition().properties().side_output) {
                targets.push(side.output.target);
                add_side_targets(side.pipeline, targets);
            }
        }
        let mut targets = Vec::from_iter(self.target.as_ref().or(defaults.target.as_ref()).cloned());
        targets.extend(self.on_error.as_ref().map(|output| output.to_full().target));
        targets.extend(self.decode.sends_requests().then(|| self.source_as_target()));
        add_side_targets(&self.pipeline, &mut targets);
        targets
    }
}
