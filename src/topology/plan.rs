//! [`ExecutionPlan`], and how it is assembled from a config's brokers, connections, streams and routes.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::get_members;
use super::route_definitions::RouteDefinitions;
use super::streams::{StreamBuildContext, StreamPlan, fingerprint_streams};
use crate::client::ConnectionOptions;
use crate::config::memory_limit::resolve_memory_limit;
use crate::config::{ConfigDocument, ConfigNode, HostEnvironment, MessagingConfig, ProcessSettings, connections};
use crate::config_types::Diagnostics;
use crate::message::ProcessorIdentity;
use crate::route::{BuildContext, Endpoint, EndpointKind, LOCAL_SOURCE_NAME, Qos, RouteSpec, build_routes};
use crate::source::SourceSpec;
use crate::storage::Disk;
use crate::storage::buffer::BufferSpec;

const DEFAULT_SHUTDOWN_SECS: u64 = 10;

/// The components of a valid config, compiled and not yet started.
pub struct ExecutionPlan {
    pub identity: ProcessorIdentity,
    pub routes: Vec<RouteSpec>,
    pub route_definitions: RouteDefinitions,
    pub streams: Vec<StreamPlan>,
    /// The local broker, if there is one, and the connections that routes subscribe on, each with its name.
    pub sources: Vec<(String, SourceSpec)>,
    /// The northbound broker and its buffer, whose index follows those of `streams`.
    pub northbound: Option<(ConnectionOptions, BufferSpec)>,
    pub disk: Arc<dyn Disk>,
    pub state_dir: PathBuf,
    pub shutdown_timeout: Duration,
    pub max_memory_bytes: usize,
    pub settings: ProcessSettings,
}

/// Fails to compile if a plan or one of its route specs cannot be sent to the data thread.
const _: () = {
    const fn assert_send<T: Send>() {}
    assert_send::<RouteSpec>();
    assert_send::<ExecutionPlan>();
};

/// The stream and connection names in a config, read before deserialization removes the invalid
/// ones. A route that refers to an invalid one then does not get an "unknown name" error as well.
pub(super) struct DeclaredNames {
    streams: Vec<String>,
    connections: Vec<String>,
}

impl DeclaredNames {
    pub fn new(root: &ConfigNode) -> Self {
        let streams = get_members(root, &["streaming", "streams"]).iter();
        DeclaredNames {
            streams: streams.filter_map(|stream| Some(stream.get("name")?.as_str()?.into())).collect(),
            connections: get_members(root, &["connections"]).iter().map(|node| node.key().into()).collect(),
        }
    }

    /// Returns an [`EndpointKind::Invalid`] endpoint for the local broker and for each declared
    /// connection, unless `valid_endpoints` contains it.
    fn list_invalid_endpoints(&self, valid_endpoints: &[&Endpoint]) -> Vec<Endpoint> {
        let names = self.connections.iter().map(String::as_str).chain(["local"]);
        names
            .filter(|name| !valid_endpoints.iter().any(|endpoint| endpoint.name == *name))
            .map(|name| Endpoint { name: name.into(), kind: EndpointKind::Invalid, address: name.into() })
            .collect()
    }

    /// Returns the names of `streams`, followed by those of the invalid streams that routes target.
    /// A config with such a route never runs, so the extra names need no buffer.
    fn list_stream_names<'a>(&'a self, streams: &'a [StreamPlan], context: &StreamBuildContext) -> Vec<&'a str> {
        let mut names: Vec<_> = streams.iter().map(|stream| stream.buffer.name.as_str()).collect();
        for name in &self.streams {
            if context.is_route_target(name) && !names.contains(&name.as_str()) {
                names.push(name);
            }
        }
        names
    }
}

/// Builds the plan of `document`, which was deserialized from `root`. It continues after an error,
/// so that `diagnostics` receives all of them, and may return a plan despite one.
pub(super) fn build_plan(
    root: &ConfigNode,
    document: &ConfigDocument,
    declared_names: &DeclaredNames,
    host: &HostEnvironment,
    diagnostics: &Diagnostics,
) -> Option<ExecutionPlan> {
    let ConfigDocument { component, messaging, .. } = document;
    let identity = document.resolve_identity(&host.thing_name, diagnostics);
    let templates = identity.build_templates();
    let state_dir = PathBuf::from(templates.expand(component.global.state_dir.as_ref().unwrap_or(&host.state_dir)));
    warn_about_unused_sections(document, diagnostics);

    let local = messaging.resolve_local(host, &templates, &diagnostics.at_key("messaging"));
    let northbound = messaging
        .resolve_northbound(host, &templates, &diagnostics.at_key("messaging"))
        .map(|(broker, buffer)| (broker, BufferSpec::new("northbound", &buffer, &state_dir, &templates, &host.disk)));
    let northbound_broker = northbound.as_ref().map(|(broker, _)| broker);
    let connections =
        connections::resolve_connections(&document.connections, &identity, &diagnostics.at_key("connections"));

    let route_targets = component.instances.iter().flat_map(|route| route.list_targets(&component.global.defaults));
    let stream_context = StreamBuildContext {
        templates: &templates,
        state_dir: &state_dir,
        disk: &host.disk,
        route_targets: route_targets.map(|target| target.to_string()).collect(),
        fingerprints: fingerprint_streams(root, &templates),
    };
    let streams = stream_context.build_streams(
        &document.streaming.streams,
        &connections,
        northbound.as_ref().map(|(_, buffer)| buffer),
        &diagnostics.at_key("streaming").at_key("streams"),
    );

    let broker_endpoints: Vec<_> = [("local", local.as_ref()), ("northbound", northbound_broker)]
        .into_iter()
        .filter_map(|(name, broker)| Some(connections::build_endpoint(name, EndpointKind::Mqtt, broker?)))
        .collect();
    let mut endpoints = Vec::from_iter(&broker_endpoints);
    endpoints.extend(connections.iter().map(|connection| &connection.endpoint));
    let invalid_endpoints = declared_names.list_invalid_endpoints(&endpoints);
    endpoints.extend(&invalid_endpoints);

    let route_context = BuildContext {
        identity: &identity,
        defaults: &component.global.defaults,
        streams: declared_names.list_stream_names(&streams, &stream_context),
        endpoints,
        local_qos: local.as_ref().map_or(Qos::AtLeastOnce, get_publish_qos),
        northbound_qos: northbound_broker.map(get_publish_qos),
    };
    let route_diagnostics = diagnostics.at_key("component").at_key("instances");
    if component.instances.is_empty() && document.streamprocessors.is_empty() {
        route_diagnostics.report_warning("there are no routes, so nothing will be processed");
    }
    let routes = build_routes(&component.instances, &route_context, &route_diagnostics);

    let mut settings = ProcessSettings::new(document, host, &identity, local.clone(), state_dir.clone());
    settings.validate(northbound.is_some(), diagnostics);

    let memory_diagnostics = diagnostics.at_key("component").at_key("global").at_key("maxMemoryBytes");
    let max_memory_bytes = resolve_memory_limit(component.global.max_memory_bytes, &memory_diagnostics);

    let routes = routes?;
    if local.is_none() && routes.iter().any(RouteSpec::uses_local_broker) {
        diagnostics.at_key("messaging").report_error(MessagingConfig::MISSING_LOCAL_BROKER);
    }
    let local_source = local.map(|options| (LOCAL_SOURCE_NAME.into(), options.into()));
    let connection_sources = connections.iter().filter_map(|connection| connection.build_source_spec(&routes));
    settings.referenced_files = routes.iter().flat_map(|route| route.files.clone()).collect();
    Some(ExecutionPlan {
        sources: local_source.into_iter().chain(connection_sources).collect(),
        routes,
        route_definitions: RouteDefinitions::new(root, &route_context),
        identity,
        streams,
        northbound,
        disk: host.disk.clone(),
        state_dir,
        shutdown_timeout: Duration::from_secs(component.global.shutdown_secs.map_or(DEFAULT_SHUTDOWN_SECS, u64::from)),
        max_memory_bytes,
        settings,
    })
}

fn get_publish_qos(broker: &ConnectionOptions) -> Qos {
    if broker.publishes_at_least_once() { Qos::AtLeastOnce } else { Qos::AtMostOnce }
}

fn warn_about_unused_sections(document: &ConfigDocument, diagnostics: &Diagnostics) {
    for (key, section) in [("credentials", &document.credentials), ("parameters", &document.parameters)] {
        if section.is_some() {
            let warning = r#"has no effect; any string may be {"$env": "NAME"} or {"$file": "path"} instead"#;
            diagnostics.at_key(key).report_warning(warning);
        }
    }
}
