//! Validates one [`RouteConfig`] and compiles it to a [`RouteSpec`]. `graph` then fills in the fields
//! that depend on other routes.

use std::collections::HashMap;
use std::num::NonZeroUsize;

use super::config::{OverflowPolicy, RouteConfig};
use super::context::{BuildContext, Endpoint, EndpointKind};
use super::destination::{Destination, ResolvedTarget};
use super::output::RouteOutput;
use super::spec::{RouteDefinition, RouteSpec, SidePipeline, StageSpec};
use super::subscription::parse_filters;
use super::template::{TopicTemplate, check_output_topic};
use crate::codec::{EncodedIdentity, EncodingContext};
use crate::config_types::{Diagnostics, format_unknown_name, is_token};
use crate::message::topic::{self, Filter};
use crate::message::{Arena, Path, ProcessorIdentity};
use crate::stage::{
    OutputConfig, PublishConfig, Qos, SideOutput, StageConfig, StageContext, StageFactory, StageProperties, Target,
};

const MAX_STAGES: usize = 256;
const DEFAULT_KEY: &str = "body.signal.id";
const DEFAULT_MAX_KEYS: usize = 1_000_000;
const DEFAULT_MAX_QUEUE: usize = 256;

/// Compiles `config`, which must have its defaults applied. `route_indexes` maps each route's id to
/// its index. Returns `None` if a stage or an output could not be compiled.
pub fn build_route(
    mut config: RouteConfig,
    context: &BuildContext,
    route_indexes: &HashMap<&str, usize>,
    diagnostics: &Diagnostics,
) -> Option<RouteSpec> {
    if !is_token(&config.id) || topic::is_class(&config.id) {
        diagnostics.at_key("id").report_error(format!(
            "{:?} cannot be an id: it is a level of this route's topics, so it cannot be empty, contain / + # \\ or .., \
             or be the name of a topic class",
            config.id
        ));
    }
    let filters = parse_filters(&config, context, diagnostics);
    let templates = context.identity.build_templates();
    let stage_context = StageContext {
        identity: context.identity,
        route_id: &config.id,
        key: &config.key.clone().unwrap_or_else(|| Path::from_static(DEFAULT_KEY)),
        max_keys: config.max_keys.map_or(DEFAULT_MAX_KEYS, NonZeroUsize::get),
        time_zone: config.time_zone.as_ref(),
        engine: config.script_engine.unwrap_or_default(),
        scripts_dir: config.scripts_dir.as_ref().map_or_default(|directory| templates.expand(directory).into()),
        loaded_files: Default::default(),
    };
    let mut builder = RouteBuilder {
        context,
        route_indexes,
        stage_context: &stage_context,
        filters: &filters,
        stages: Vec::new(),
        outputs: Vec::new(),
        accepts_retained: false,
    };

    let mut upstream = UpstreamProperties { state_name: format!("route/{}", config.id), ..Default::default() };
    builder.add_decoder(&config, &mut upstream, &diagnostics.at_key("decode"));
    builder.add_pipeline(&config.pipeline, &config.publish, &mut upstream, diagnostics);
    let main_output = builder.add_main_output(&config, &upstream, diagnostics);
    let error_output = (config.on_error.as_ref())
        .map(|output| builder.add_error_output(&output.to_full(), &upstream, &diagnostics.at_key("onError")));

    let RouteBuilder { stages, outputs, accepts_retained, .. } = builder;
    let loaded_files = stage_context.loaded_files.take();
    let is_idle = is_idle(&config, context.identity);
    Some(RouteSpec {
        id: config.id.clone(),
        description: config.description.take().unwrap_or_default(),
        source: config.source_name().into(),
        filters: filters.iter().filter(|_| !is_idle).map(|filter| config.decode.widen_filter(filter)).collect(),
        accepts_retained,
        max_queue: (config.on_overflow == OverflowPolicy::Drop).then(|| config.max_queue.unwrap_or(DEFAULT_MAX_QUEUE)),
        files: loaded_files.paths,
        is_idle,
        decoding: config.decode,
        stages: stages.into_iter().collect::<Option<_>>()?,
        outputs: outputs.into_iter().collect::<Option<_>>()?,
        main_output,
        error_output,
        definition: Box::new(RouteDefinition {
            config,
            identity: context.identity.clone(),
            script_sources: loaded_files.script_sources,
        }),
        // `graph` sets the remaining fields.
        clock_source: String::new(),
        is_partitioned: false,
        lookback_ms: 0,
        height: 0,
        destinations: Vec::new(),
    })
}

/// Returns whether the route is disabled or its `selector` does not match the processor's tags.
fn is_idle(config: &RouteConfig, identity: &ProcessorIdentity) -> bool {
    let has_tag =
        |name, value| identity.tags.iter().any(|(tag_name, tag_value)| tag_name == name && tag_value == value);
    config.enabled == Some(false) || !config.selector.iter().all(|(name, value)| has_tag(name, value))
}

/// The accumulated properties of the stages before some point of a route.
#[derive(Clone, Default)]
struct UpstreamProperties {
    /// The prefix of the paths of the stages in the current pipeline.
    stage_path: String,
    /// The prefix of their state names.
    state_name: String,
    /// Processing an input again would produce a different message at this point.
    is_nondeterministic: bool,
    /// A stage has replaced the input's topic.
    has_new_topic: bool,
    joins_keys: bool,
    /// The target that publishes to the route's source, if the route decodes an external format.
    decoded_from: Option<Target>,
    aggregated_field: Option<String>,
}

/// Collects a route's stages and outputs. An invalid one is stored as `None`, so that the rest are
/// still validated.
struct RouteBuilder<'a> {
    context: &'a BuildContext<'a>,
    route_indexes: &'a HashMap<&'a str, usize>,
    stage_context: &'a StageContext<'a>,
    filters: &'a [Filter],
    stages: Vec<Option<StageSpec>>,
    outputs: Vec<Option<RouteOutput>>,
    accepts_retained: bool,
}

impl RouteBuilder<'_> {
    /// Adds the stage that decodes the route's input, unless `decode` is `auto`.
    fn add_decoder(&mut self, config: &RouteConfig, upstream: &mut UpstreamProperties, diagnostics: &Diagnostics) {
        let decoding = &config.decode;
        let Some(factory) = decoding.compile(self.stage_context, self.filters) else { return };
        let source_kind = self.context.get_endpoint_kind(config.source_name());
        if decoding.tracks_senders() && !matches!(source_kind, EndpointKind::Mqtt | EndpointKind::Invalid) {
            diagnostics.report_error("this format requires an MQTT source");
        } else if decoding.tracks_senders() && self.filters.iter().any(Filter::is_shared) {
            diagnostics.report_error(
                "needs all of a node's messages, which a shared subscription does not give; let each replica \
                 subscribe to other groups or nodes",
            );
        }

        let mut side_pipeline = SidePipeline::default();
        if decoding.sends_requests() && self.context.find_endpoint(config.source_name()).is_some() {
            // Sparkplug commands are published at QoS 0.
            let publish = PublishConfig { qos: Some(Qos::AtMostOnce), ..PublishConfig::default() };
            let output = OutputConfig { target: config.source_as_target(), publish };
            side_pipeline.output_index = self.add_output(&output, upstream, diagnostics);
            if let Some(output) = &mut self.outputs[side_pipeline.output_index] {
                output.is_for_requests = true;
            }
        }
        upstream.decoded_from = Some(config.source_as_target());
        let properties = decoding.properties();
        let state_name = format!("{}/{}", upstream.state_name, properties.name);
        let stage = create_stage_spec(factory, &properties, properties.name.into(), state_name, side_pipeline);
        self.stages.push(Some(stage));
    }

    /// Adds the stages of `configs`, each followed by its side pipeline, and adds their properties to
    /// `upstream`. `publish` belongs to the output at the end of the pipeline.
    fn add_pipeline(
        &mut self,
        configs: &[StageConfig],
        publish: &PublishConfig,
        upstream: &mut UpstreamProperties,
        diagnostics: &Diagnostics,
    ) {
        let mut counts_by_name = HashMap::new();
        for (index, config) in configs.iter().enumerate() {
            if self.stages.len() >= MAX_STAGES {
                diagnostics
                    .at_key("pipeline")
                    .report_error(format!("a route cannot have more than {MAX_STAGES} stages"));
                break;
            }
            let definition = config.as_definition();
            let properties = definition.properties();
            let diagnostics = diagnostics.at_key("pipeline").at_key(index).at_key(properties.name);
            if let Some(topic) = properties.output_topic {
                self.check_stage_topic(topic, publish, &diagnostics.at_key("output").at_key("topic"));
                upstream.has_new_topic = true;
            }
            let factory = definition.compile(self.stage_context, &diagnostics);
            self.accepts_retained |= properties.accepts_retained;
            upstream.joins_keys |= properties.joins_keys;
            upstream.is_nondeterministic |= !properties.is_deterministic;
            if properties.aggregated_field.is_some() {
                upstream.aggregated_field.clone_from(&properties.aggregated_field);
            }

            // The state name counts only stages of the same type, so inserting a filter preserves the state.
            let same_type_count = counts_by_name.entry(properties.name).or_insert(0);
            let state_name = format!("{}/{}/{same_type_count}", upstream.state_name, properties.name);
            *same_type_count += 1;
            let path = format!("{}{index}", upstream.stage_path);

            let stage_index = self.stages.len();
            self.stages.push(None);
            let mut side_pipeline = SidePipeline::default();
            if let Some(side_output) = &properties.side_output {
                let side_upstream = UpstreamProperties {
                    stage_path: format!("{path}."),
                    state_name: state_name.clone(),
                    ..upstream.clone()
                };
                side_pipeline = self.add_side_pipeline(side_output, side_upstream, &diagnostics);
            }
            self.stages[stage_index] =
                factory.map(|factory| create_stage_spec(factory, &properties, path, state_name, side_pipeline));
        }
    }

    fn add_side_pipeline(
        &mut self,
        side_output: &SideOutput,
        mut upstream: UpstreamProperties,
        stage_diagnostics: &Diagnostics,
    ) -> SidePipeline {
        let SideOutput { config_path, pipeline, output } = side_output;
        let diagnostics = config_path.iter().fold(stage_diagnostics.clone(), |parent, key| parent.at_key(*key));
        let first_index = self.stages.len();
        self.add_pipeline(pipeline, &output.publish, &mut upstream, &diagnostics);
        self.check_inherited_topics(output, &upstream, &diagnostics);
        SidePipeline {
            stage_count: self.stages.len() - first_index,
            output_index: self.add_output(output, &upstream, &diagnostics),
        }
    }

    fn add_main_output(
        &mut self,
        config: &RouteConfig,
        upstream: &UpstreamProperties,
        diagnostics: &Diagnostics,
    ) -> usize {
        if config.target.is_none() {
            diagnostics.report_error(
                r#"needs a "target": local, northbound, stream:<name>, connection:<name>, route:<id> or none"#,
            );
        }
        let output =
            OutputConfig { target: config.target.clone().unwrap_or(Target::None), publish: config.publish.clone() };
        self.check_inherited_topics(&output, upstream, &diagnostics.at_key("subscribe"));
        self.add_output(&output, upstream, diagnostics)
    }

    fn add_error_output(
        &mut self,
        output: &OutputConfig,
        upstream: &UpstreamProperties,
        diagnostics: &Diagnostics,
    ) -> usize {
        if output.target.is_broker() && output.publish.topic.is_none() {
            diagnostics.report_error(r#"needs a "publish.topic", or errors would be published on the input topics"#);
        }
        self.add_output(output, upstream, diagnostics)
    }

    /// Validates the topic `template` of a stage that creates new messages.
    fn check_stage_topic(&self, template: &str, publish: &PublishConfig, diagnostics: &Diagnostics) {
        let topic = self.context.identity.build_templates().expand(template);
        diagnostics.ok_or_report(check_output_topic(&topic, self.context.identity.includes_root));
        if let Some(filter) = self.filters.iter().find(|filter| filter.matches(&topic)) {
            diagnostics.report_error(format!("{topic:?} matches this route's own filter {:?}", filter.as_str()));
        }
        if publish.topic.is_some() {
            diagnostics.report_error(r#"the route also has a "publish.topic"; remove one of them"#);
        }
    }

    /// Reports an `output` that would publish on the input's topics where that is not allowed.
    fn check_inherited_topics(&self, output: &OutputConfig, upstream: &UpstreamProperties, diagnostics: &Diagnostics) {
        let OutputConfig { target, publish } = output;
        let sets_topic = publish.topic.is_some() || publish.encode.is_external_format() || upstream.has_new_topic;
        if sets_topic || !target.is_broker() {
            return;
        }
        let includes_root = self.context.identity.includes_root;
        let is_reserved = |filter: &Filter| topic::find_reserved_class(filter.pattern(), includes_root).is_some();
        if upstream.decoded_from.as_ref() == Some(target) {
            diagnostics.report_error(
                "output would keep these topics, whose readers expect the format that was decoded; give a \
                 \"publish.topic\"",
            );
        } else if !self.filters.is_empty() && self.filters.iter().all(is_reserved) {
            diagnostics
                .report_error(r#"output would keep these topics, whose class is reserved; give a "publish.topic""#);
        }
    }

    /// Adds an output and returns its index.
    fn add_output(&mut self, config: &OutputConfig, upstream: &UpstreamProperties, diagnostics: &Diagnostics) -> usize {
        self.outputs.push(self.build_output(config, upstream, diagnostics));
        self.outputs.len() - 1
    }

    fn build_output(
        &self,
        OutputConfig { target, publish }: &OutputConfig,
        upstream: &UpstreamProperties,
        diagnostics: &Diagnostics,
    ) -> Option<RouteOutput> {
        let StageContext { identity, route_id, key, .. } = *self.stage_context;
        let publish_diagnostics = diagnostics.at_key("publish");
        if matches!(target, Target::Route(_) | Target::None) && *publish != PublishConfig::default() {
            publish_diagnostics.report_warning(format!("has no effect on the target \"{target}\""));
        }
        let endpoint = match target {
            Target::Connection(name) => self.context.find_endpoint(name),
            Target::Local | Target::Northbound => self.context.find_endpoint(&target.to_string()),
            _ => None,
        };
        let is_kafka = endpoint.is_some_and(|endpoint| matches!(endpoint.kind, EndpointKind::Kafka { .. }));

        let topic = (publish.topic.as_ref().filter(|_| target.is_broker()))
            .and_then(|topic| publish_diagnostics.at_key("topic").ok_or_report(TopicTemplate::new(topic, identity)));
        if is_kafka && let Some(topic) = topic.as_ref().and_then(TopicTemplate::as_constant) {
            publish_diagnostics.at_key("topic").ok_or_report(topic::check_kafka_name(topic));
        }
        let encoding_context = EncodingContext {
            route: route_id,
            topic: publish.topic.as_deref(),
            aggregated_field: upstream.aggregated_field.as_deref(),
            is_kafka,
            templates: identity.build_templates(),
        };
        let encoding = publish.encode.resolve_defaults(&encoding_context, &publish_diagnostics.at_key("encode"));
        // A stage that joins keys may write to the Kafka topic that it reads.
        let allows_loopback = is_kafka && upstream.joins_keys;

        Some(RouteOutput {
            resolved_target: self.resolve_target(target, publish.qos, &diagnostics.at_key("target"))?,
            target: target.clone(),
            is_nondeterministic: upstream.is_nondeterministic || !publish.encode.is_repeatable(),
            topic,
            retain: publish.retain,
            encoding,
            partition_key: publish.partition_key.as_ref().unwrap_or(key).clone(),
            has_explicit_key: publish.partition_key.is_some(),
            encoded_identity: EncodedIdentity::new(identity.to_identity(&Arena::new(), route_id)),
            includes_root: identity.includes_root,
            loopback_sources: endpoint
                .filter(|_| !allows_loopback)
                .map_or_default(|endpoint| self.list_aliases(endpoint)),
            kafka_route: self.route_indexes.get(route_id).copied().filter(|_| is_kafka),
            is_for_requests: false,
        })
    }

    /// Returns the names of all endpoints with the same address as `endpoint`, including its own.
    fn list_aliases(&self, endpoint: &Endpoint) -> Vec<String> {
        let aliases = self.context.endpoints.iter().filter(|other| other.address == endpoint.address);
        aliases.map(|alias| alias.name.clone()).collect()
    }

    fn resolve_target(&self, target: &Target, qos: Option<Qos>, diagnostics: &Diagnostics) -> Option<ResolvedTarget> {
        let context = self.context;
        let find_stream = |name: &str| context.streams.iter().position(|stream| *stream == name);
        let destination = match target {
            Target::Local => Destination::Local { qos: qos.unwrap_or(context.local_qos), after_commit: false },
            Target::Northbound => match context.northbound_qos.map(|default_qos| qos.unwrap_or(default_qos)) {
                Some(Qos::AtLeastOnce) => Destination::Stream(context.streams.len()),
                Some(Qos::AtMostOnce) => Destination::Northbound,
                None => return diagnostics.reject(r#"there is no northbound broker; add "northbound" to "messaging""#),
            },
            Target::Stream(name) => match find_stream(name) {
                Some(index) => Destination::Stream(index),
                None => return diagnostics.reject(format_unknown_name("stream", name, &context.streams)),
            },
            Target::Connection(name) => match find_stream(&target.to_string()) {
                Some(index) => Destination::Stream(index),
                None => {
                    return match context.find_endpoint(name).map(|endpoint| endpoint.kind) {
                        Some(EndpointKind::Postgres) => {
                            diagnostics.reject(r#"to write to a database, target a stream with the sink "postgres""#)
                        }
                        // The connection has reported its own error.
                        Some(EndpointKind::Invalid | EndpointKind::Kafka { .. }) => None,
                        _ => diagnostics.reject(context.describe_unknown_connection(name, &[])),
                    };
                }
            },
            Target::Route(id) => {
                if let Some(&index) = self.route_indexes.get(id.as_str()) {
                    return Some(ResolvedTarget::Route(index));
                }
                let mut ids: Vec<_> = self.route_indexes.keys().copied().collect();
                ids.sort_unstable();
                return diagnostics.reject(format_unknown_name("route", id, &ids));
            }
            Target::None => return Some(ResolvedTarget::Discard),
        };
        Some(ResolvedTarget::External(destination))
    }
}

fn create_stage_spec(
    factory: StageFactory,
    properties: &StageProperties,
    path: String,
    state_name: String,
    side_pipeline: SidePipeline,
) -> StageSpec {
    StageSpec {
        // Whether a mapping has state depends on its compiled expressions, which only an instance has.
        has_persistent_state: properties.is_stateful && factory.instantiate().as_persistent_state().is_some(),
        factory,
        name: properties.name,
        path,
        state_name,
        is_keyed: properties.is_keyed,
        can_multiply: properties.can_multiply,
        holds_table: properties.holds_table,
        lookback: properties.lookback,
        resubmission: properties.resubmission,
        side_pipeline,
    }
}
