//! Compiles the United Manufacturing Hub (UMH) sections of a [`ConfigDocument`] to ordinary routes and streams.
//! [`CompiledSections`] maps their diagnostics back to the UMH sections.

mod contracts;
mod json_reader;
mod models;
mod payload_shapes;
mod processors;

use std::collections::HashMap;

use serde_json::{Value as Json, json};

use self::contracts::{ContractRegistry, ResolvedContract};
use self::models::ModelRegistry;
use self::payload_shapes::PayloadShapeRegistry;
use self::processors::CompiledProcessor;
use super::connections::ConnectionConfig;
use super::document::ConfigDocument;
use super::umh_sections::DataContract;
use crate::config_types::{Diagnostic, Diagnostics, PathSegment};

/// The name of the PostgreSQL connection that stores the tables of contracts.
const DATABASE_CONNECTION: &str = "timescaledb";

/// Describes the routes and streams that [`compile_sections`] added to a document.
#[derive(Default)]
pub struct CompiledSections {
    /// The models, contracts and processors, for display in the console.
    pub summary: Json,
    /// Maps the index of each generated route to its index in `streamprocessors`.
    processor_indexes: HashMap<usize, usize>,
    /// Maps the index of each generated stream to its index in `datacontracts`.
    contract_indexes: HashMap<usize, usize>,
}

/// Adds to `document` a route for each stream processor, and a stream for each contract that has a table.
pub fn compile_sections(document: &mut ConfigDocument, diagnostics: &Diagnostics) -> CompiledSections {
    let shapes = PayloadShapeRegistry::new(document.payloadshapes.as_ref(), &diagnostics.at_key("payloadshapes"));
    let mut models = ModelRegistry::new(&document.datamodels, &shapes, &diagnostics.at_key("datamodels"));

    let database_url = match document.connections.get(DATABASE_CONNECTION) {
        Some(ConnectionConfig::Postgres(database)) => Some(&database.url),
        _ => None,
    };
    let mut contracts = ContractRegistry::default();
    let mut contracts_in_order = Vec::new();
    let mut contract_indexes = HashMap::new();
    for (index, config) in document.datacontracts.iter().enumerate() {
        let diagnostics = diagnostics.at_key("datacontracts").at_key(index);
        let at_sink = diagnostics.at_key("sinks").at_key(DATABASE_CONNECTION);
        let mut contract = config.resolve(&mut models, &diagnostics);
        if contracts.get(&contract.id).is_some() {
            diagnostics.report_error("another contract has this name and version");
        } else if let Some(stream) = config.build_stream(&contract, database_url, &at_sink) {
            contract_indexes.insert(document.streaming.streams.len(), index);
            document.streaming.streams.push(stream);
        } else {
            contract.table = None;
        }
        contracts_in_order.push((config, contract.clone()));
        contracts.insert(contract);
    }

    let kafka_connections: Vec<_> = document
        .connections
        .iter()
        .filter(|(_, config)| matches!(config, ConnectionConfig::Kafka(_)))
        .map(|(name, _)| name.as_str())
        .collect();
    let mut processors = Vec::new();
    let mut processor_indexes = HashMap::new();
    for (index, config) in document.streamprocessors.iter().enumerate() {
        let diagnostics = diagnostics.at_key("streamprocessors").at_key(index);
        if let Some(processor) =
            CompiledProcessor::new(config, &contracts, &mut models, &kafka_connections, &diagnostics)
        {
            processor_indexes.insert(document.component.instances.len() + processors.len(), index);
            processors.push(processor);
        }
    }
    document.component.instances.extend(processors::build_routes(&processors, &kafka_connections));

    let summary = build_summary(&models, &contracts_in_order, &processors);
    CompiledSections { summary, processor_indexes, contract_indexes }
}

fn build_summary(
    models: &ModelRegistry,
    contracts: &[(&DataContract, ResolvedContract)],
    processors: &[CompiledProcessor],
) -> Json {
    let mut processor_names = HashMap::<_, Vec<_>>::new();
    for processor in processors {
        processor_names.entry(&processor.contract.id).or_default().push(processor.name());
    }
    let contracts = contracts.iter().map(|(config, contract)| {
        config.build_summary(contract, processor_names.get(&contract.id).map_or_default(Vec::as_slice))
    });
    json!({
        "models": models.build_summary(),
        "contracts": Vec::from_iter(contracts),
        "processors": Vec::from_iter(processors.iter().map(CompiledProcessor::build_summary)),
    })
}

impl CompiledSections {
    /// If `diagnostic` refers to a generated route or stream, changes its path to the UMH entry that generated it.
    pub fn remap_diagnostic(&self, mut diagnostic: Diagnostic) -> Diagnostic {
        if let [_, PathSegment::Key(list), PathSegment::Index(index), inner_path @ ..] = &diagnostic.path[..] {
            if list == "instances"
                && let Some(&processor_index) = self.processor_indexes.get(index)
            {
                diagnostic.path = remap_route_path(processor_index, inner_path);
            } else if list == "streams"
                && let Some(&contract_index) = self.contract_indexes.get(index)
            {
                diagnostic.path = remap_stream_path(contract_index, inner_path);
            }
        }
        diagnostic
    }
}

/// Converts `route_path`, which is relative to a generated route, to a path from the config root.
fn remap_route_path(processor_index: usize, route_path: &[PathSegment]) -> Vec<PathSegment> {
    let mut path = vec!["streamprocessors".into(), processor_index.into()];
    match route_path {
        // The first stage is the mapping, whose keys are the same as the processor's.
        [_, PathSegment::Index(0), _, mapping_path @ ..] => path.extend_from_slice(mapping_path),
        [PathSegment::Key(key), ..] if key == "id" => path.push("name".into()),
        [PathSegment::Key(key), ..] if key == "source" => path.push("connection".into()),
        _ => path.extend_from_slice(route_path),
    }
    path
}

/// Converts `stream_path`, which is relative to a generated stream, to a path from the config root.
fn remap_stream_path(contract_index: usize, stream_path: &[PathSegment]) -> Vec<PathSegment> {
    match stream_path.last() {
        Some(PathSegment::Key(key)) if key == "url" => {
            vec!["connections".into(), DATABASE_CONNECTION.into(), "url".into()]
        }
        _ => vec!["datacontracts".into(), contract_index.into(), "sinks".into(), DATABASE_CONNECTION.into()],
    }
}
