//! [`CompiledProcessor`] compiles one of the `streamprocessors` to a route whose first stage is a mapping.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::LazyLock;

use regex::{NoExpand, Regex};
use serde_json::{Map, Value as Json, json};

use super::contracts::{ContractRegistry, ResolvedContract};
use super::json_reader::read_string;
use super::models::{FlattenedModel, ModelRegistry};
use crate::codec::umh::{KAFKA_TOPIC, is_contract, is_segment, parse_topic};
use crate::config::umh_sections::{DesiredState, StreamProcessor, format_model_id};
use crate::config_types::Diagnostics;
use crate::message::Arena;
use crate::route::{RouteConfig, Target};
use crate::stage::StageConfig;
use crate::stage::mapping::{MappedField, MappingConfig, MappingSource};

/// The topics that one processor passes to other processors, by the name of the receiving processor.
type ChainedTopics<'a> = BTreeMap<&'a str, Vec<&'a str>>;

pub struct CompiledProcessor<'a> {
    config: &'a StreamProcessor,
    pub contract: ResolvedContract,
    /// The common prefix of the output topics: `umh.v1.<location>.<contract>`.
    topic_prefix: String,
    target: Target,
    mapping: MappingConfig,
}

impl<'a> CompiledProcessor<'a> {
    /// Validates and compiles `config`. `kafka_connections` lists the names of the connections of type `kafka`.
    pub fn new(
        config: &'a StreamProcessor,
        contracts: &ContractRegistry,
        models: &mut ModelRegistry,
        kafka_connections: &[&str],
        diagnostics: &Diagnostics,
    ) -> Option<Self> {
        let levels = parse_location_levels(&config.location, &diagnostics.at_key("location"));
        let location_path = levels.join(".");
        let mut sources = Vec::new();
        for (variable, topic) in &config.sources {
            let at_source = diagnostics.at_key("sources").at_key(variable.as_str());
            sources.push(resolve_source(variable, topic, &location_path, contracts, &at_source));
        }
        for (key, entries) in [("sources", &config.sources), ("mapping", &config.mapping)] {
            if entries.is_empty() {
                diagnostics.at_key(key).report_error("cannot be empty, because the processor would publish nothing");
            }
        }

        let contract = resolve_contract(config, contracts, models, diagnostics)?;
        let model = contract.model.as_ref()?;
        let mut collector = MappingCollector { model, fields: Vec::new(), paths: HashSet::new() };
        collector.add_fields(&config.mapping, &[], &diagnostics.at_key("mapping"));
        let mut fields = collector.fields;
        let target = config.target.clone().unwrap_or(match config.connection.as_deref() {
            None | Some("local") => Target::Local,
            Some(name) => Target::Connection(name.into()),
        });
        let topic_prefix = format!("umh.v1.{location_path}.{}", contract.name);
        let separator = if is_kafka_target(&target, kafka_connections) { "." } else { "/" };
        for field in &mut fields {
            let dotted_topic = format!("{topic_prefix}.{}", field.keys.join("."));
            let published_topic = dotted_topic.replace('.', separator);
            field.topic = (dotted_topic, published_topic);
        }
        let location = levels.iter().enumerate().map(|(index, level)| (format!("level{index}"), *level)).collect();
        let table = contract.table.clone().map(|table| (table, location));
        let mapping = MappingConfig { sources: sources.into_iter().collect::<Option<_>>()?, fields, table };
        if mapping.sources.is_empty() {
            return None;
        }
        Some(CompiledProcessor { config, contract, topic_prefix, target, mapping })
    }

    pub fn name(&self) -> &str {
        &self.config.name
    }

    fn is_active(&self) -> bool {
        self.config.desired_state == DesiredState::Active
    }

    pub fn build_summary(&self) -> Json {
        let MappingConfig { sources, fields, .. } = &self.mapping;
        json!({
            "name": self.name(),
            "route": self.name(),
            "active": self.is_active(),
            "topic": self.topic_prefix,
            "contract": self.contract.id,
            "model": self.contract.model.as_ref().map(|model| &model.id),
            "sources": Json::from_iter(sources.iter().map(|source| (&*source.variable, &*source.topic))),
            "mapping": Json::from_iter(fields.iter().map(|field| (field.keys.join("."), &*field.expression))),
        })
    }

    /// Builds the route. It subscribes to each source whose topic is not `is_produced` by another processor, and has a
    /// branch for each entry of `chained_topics`.
    fn build_route(
        &self,
        chained_topics: &ChainedTopics,
        is_produced: impl Fn(&str) -> bool,
        kafka_connections: &[&str],
    ) -> RouteConfig {
        let reads_kafka = self.config.connection.as_deref().is_some_and(|name| kafka_connections.contains(&name));
        let mut mapping = self.mapping.clone();
        let mut filters = BTreeSet::new();
        for source in &mut mapping.sources {
            source.is_chained = is_produced(&source.topic);
            if !source.is_chained {
                filters.insert(if reads_kafka { KAFKA_TOPIC.into() } else { source.topic.replace('.', "/") });
            }
        }
        let branches = chained_topics.iter().map(|(consumer, topics)| {
            let condition = json!({"field": "$topic", "op": "in", "value": topics});
            json!({"branch": {"when": condition, "target": format!("route:{consumer}"), "continue": true}})
        });
        // A tag name cannot contain a space, so the selector of an inactive processor never matches.
        let selector = if self.is_active() { json!({}) } else { json!({"desired state": "active"}) };
        let publish = if is_kafka_target(&self.target, kafka_connections) {
            json!({"topic": KAFKA_TOPIC, "partitionKey": "$topic"})
        } else {
            json!({})
        };
        let description = self.config.description.clone();
        let route = json!({
            "id": self.name(),
            "description": description.unwrap_or_else(|| format!("Publishes {}", self.topic_prefix)),
            "source": self.config.connection,
            "subscribe": filters,
            "selector": selector,
            "pipeline": Vec::from_iter(branches),
            "target": self.target.to_string(),
            "publish": publish,
        });
        let mut route: RouteConfig =
            serde_json::from_value(route).expect("a route config deserializes with any name and topic");
        route.pipeline.insert(0, StageConfig::Mapping(mapping));
        route
    }
}

/// Builds a route for each of `processors`.
///
/// A route never receives this process's own output from the broker, so a branch passes the output of one processor to
/// each processor that has it as a source.
pub fn build_routes(processors: &[CompiledProcessor], kafka_connections: &[&str]) -> Vec<RouteConfig> {
    // Maps a dotted topic to the index and the published topic of each processor that produces it.
    let mut producers: HashMap<&str, Vec<(usize, &str)>> = HashMap::new();
    for (index, processor) in processors.iter().enumerate().filter(|(_, processor)| processor.is_active()) {
        for MappedField { topic: (dotted_topic, published_topic), .. } in &processor.mapping.fields {
            producers.entry(dotted_topic).or_default().push((index, published_topic));
        }
    }
    let mut chained_topics = vec![ChainedTopics::new(); processors.len()];
    for consumer in processors {
        for source in &consumer.mapping.sources {
            for &(producer_index, topic) in producers.get(&*source.topic).into_iter().flatten() {
                chained_topics[producer_index].entry(consumer.name()).or_default().push(topic);
            }
        }
    }
    let is_produced = |topic: &str| producers.contains_key(topic);
    processors
        .iter()
        .zip(&chained_topics)
        .map(|(processor, topics)| processor.build_route(topics, is_produced, kafka_connections))
        .collect()
}

fn is_kafka_target(target: &Target, kafka_connections: &[&str]) -> bool {
    matches!(target, Target::Connection(name) if kafka_connections.contains(&name.as_str()))
}

/// Returns the values of `location` in level order. Trailing levels may be empty, and are omitted.
fn parse_location_levels<'a>(
    location: &'a BTreeMap<String, Option<String>>,
    diagnostics: &Diagnostics,
) -> Vec<&'a str> {
    let mut levels = BTreeMap::new();
    for (key, value) in location {
        let Some(value) = value.as_deref().filter(|value| !value.is_empty()) else { continue };
        let diagnostics = diagnostics.at_key(key.as_str());
        if !is_segment(value.as_bytes()) || is_contract(value) {
            diagnostics.report_error("a level may contain only A-Z a-z 0-9 _ -, and must not start with _");
        }
        let is_valid_key = match key.trim_prefix("level").parse::<usize>() {
            Ok(index) => levels.insert(index, value).is_none(),
            Err(_) => false,
        };
        if !is_valid_key {
            diagnostics.report_error("the keys must be level0, level1 and so on, without duplicates");
        }
    }
    if let Some(missing_index) = (0..levels.len().max(1)).find(|index| !levels.contains_key(index)) {
        diagnostics.report_error(format!("needs the key \"level{missing_index}\""));
    }
    levels.into_values().collect()
}

/// Parses the `topic` of a source `variable`, and replaces a leading `{{ .location_path }}` with `location_path`.
fn resolve_source(
    variable: &str,
    topic: &Json,
    location_path: &str,
    contracts: &ContractRegistry,
    diagnostics: &Diagnostics,
) -> Option<MappingSource> {
    static LOCATION_PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(umh\.v1\.)?\{\{ *\.location_path *\}\}").expect("the constant pattern is valid")
    });
    let template = read_string(topic, diagnostics)?;
    let prefix = format!("umh.v1.{location_path}");
    let topic = LOCATION_PLACEHOLDER.replace(template.trim(), NoExpand(&prefix)).replace('/', ".");
    let arena = Arena::new();
    let parsed = parse_topic(&arena, &topic).map_err(|reason| format!("not a UMH topic: {reason}"));
    let (_, signal_name) = diagnostics.ok_or_report(parsed)?;
    let (contract_name, field_path) = signal_name.split_once('.')?;
    // The topic does not contain the version, so the shape is known only if the contract has exactly one.
    let shape = match contracts.get_versions(contract_name) {
        [ResolvedContract { model: Some(model), .. }] => {
            model.get_field(field_path, diagnostics).map(|field| &field.shape)
        }
        _ => None,
    };
    if shape.as_ref().is_some_and(|shape| !shape.is_timeseries) {
        diagnostics
            .report_error(format!("a source must be a timeseries, but {field_path:?} has another payload shape"));
    }
    Some(MappingSource::new(variable.into(), topic.clone(), shape))
}

/// Returns the contract that `config` names. For a `model`, that is `_<name>_<version>`, which need not be declared.
fn resolve_contract(
    config: &StreamProcessor,
    contracts: &ContractRegistry,
    models: &mut ModelRegistry,
    diagnostics: &Diagnostics,
) -> Option<ResolvedContract> {
    match (&config.contract, &config.model) {
        (Some(id), None) => match contracts.get(id) {
            Some(contract) => Some(contract.clone()),
            None => diagnostics.at_key("contract").reject(contracts.format_unknown_id(id)),
        },
        (None, Some(reference)) => {
            let at_model = diagnostics.at_key("model");
            let model = models.resolve_model(&format_model_id(reference), &at_model)?;
            let name = format!("_{}", model.id.replace(':', "_"));
            if !is_segment(name.as_bytes()) {
                return at_model.reject(format!(r#"{name:?} is not a valid topic level; set "contract" instead"#));
            }
            match contracts.get(&name) {
                Some(contract) => Some(contract.clone()),
                None => Some(ResolvedContract { id: name.clone(), name, model: Some(model), table: None }),
            }
        }
        _ => diagnostics.reject(r#"needs exactly one of "contract" and "model""#),
    }
}

/// Flattens a nested `mapping` to a list of fields, and validates each against `model`.
struct MappingCollector<'a> {
    model: &'a FlattenedModel,
    fields: Vec<MappedField>,
    /// The paths visited so far, for duplicate detection.
    paths: HashSet<String>,
}

impl MappingCollector<'_> {
    fn add_fields(&mut self, mapping: &Map<String, Json>, parent_keys: &[String], diagnostics: &Diagnostics) {
        for (key, value) in mapping {
            let keys = [parent_keys, std::slice::from_ref(key)].concat();
            let diagnostics = diagnostics.at_key(key.as_str());
            match value {
                Json::Object(nested) => self.add_fields(nested, &keys, &diagnostics),
                _ => self.add_field(keys, value, &diagnostics),
            }
        }
    }

    fn add_field(&mut self, keys: Vec<String>, expression: &Json, diagnostics: &Diagnostics) {
        let path = keys.join(".");
        if !self.paths.insert(path.clone()) {
            diagnostics.report_error(format!("the field {path:?} is mapped twice"));
            return;
        }
        let field = self.model.get_field(&path, diagnostics);
        let expression = read_string(expression, diagnostics);
        if let Some(field) = field
            && let Some(expression) = expression
        {
            if expression.trim().is_empty() {
                diagnostics.report_error("needs an expression");
            }
            self.fields.push(MappedField::new(keys, expression, &field.shape));
        }
    }
}
