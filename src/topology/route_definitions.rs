//! [`RouteDefinitions`], the routes' config in the form that the journal stores with their state.

use serde_json::{Value as Json, json};

use crate::config::{ConfigDocument, ConfigFile, ConfigNode, deserializer};
use crate::config_types::{Diagnostics, PathSegment, Severity};
use crate::message::ProcessorIdentity;
use crate::route::{BuildContext, Endpoint, EndpointKind, LOCAL_SOURCE_NAME, Qos, RouteSpec, build_routes};

/// The config of a plan's routes, and the plan's targets, against which the routes of an earlier run are compiled.
pub struct RouteDefinitions {
    /// A config with only the routes and their defaults, as JSON. Its `$env` and `$file` values are not resolved.
    pub text: String,
    identity: ProcessorIdentity,
    stream_names: Vec<String>,
    endpoints: Vec<Endpoint>,
    local_qos: Qos,
    northbound_qos: Option<Qos>,
}

impl RouteDefinitions {
    pub(super) fn new(root: &ConfigNode, context: &BuildContext) -> Self {
        let component = root.get("component").map_or_default(ConfigNode::to_json);
        let or_default = |value: &Json, default| if value.is_null() { default } else { value.clone() };
        let defaults = or_default(&component["global"]["defaults"], json!({}));
        let instances = or_default(&component["instances"], json!([]));
        let copy_endpoint = |endpoint: &&Endpoint| Endpoint {
            name: endpoint.name.clone(),
            kind: endpoint.kind,
            address: endpoint.address.clone(),
        };
        RouteDefinitions {
            text: json!({"component": {"global": {"defaults": defaults}, "instances": instances}}).to_string(),
            identity: context.identity.clone(),
            stream_names: context.streams.iter().map(|name| name.to_string()).collect(),
            endpoints: context.endpoints.iter().map(copy_endpoint).collect(),
            local_qos: context.local_qos,
            northbound_qos: context.northbound_qos,
        }
    }

    /// Compiles the routes in `saved_text`, which is the [`Self::text`] of an earlier run. A route that needs a
    /// target or a file that no longer exists is omitted with a warning.
    pub fn compile_previous_routes(&self, saved_text: String) -> Vec<RouteSpec> {
        let root = ConfigFile { name: "the saved routes".into(), text: saved_text }.parse().ok();
        let document: Option<ConfigDocument> =
            root.and_then(|mut root| deserializer::deserialize_tree(&mut root, &mut Vec::new()));
        let Some(ConfigDocument { mut component, .. }) = document else { return Vec::new() };
        let context = BuildContext {
            identity: &self.identity,
            defaults: &component.global.defaults,
            streams: self.stream_names.iter().map(String::as_str).collect(),
            endpoints: self.endpoints.iter().collect(),
            local_qos: self.local_qos,
            northbound_qos: self.northbound_qos,
        };
        let has_local_broker = self
            .endpoints
            .iter()
            .any(|endpoint| endpoint.name == LOCAL_SOURCE_NAME && endpoint.kind != EndpointKind::Invalid);
        loop {
            let diagnostics = Diagnostics::default();
            let failure = match build_routes(&component.instances, &context, &diagnostics) {
                Some(routes) => match routes.iter().position(|route| !has_local_broker && route.uses_local_broker()) {
                    Some(index) => Some((index, "there is no local broker".into())),
                    None => return routes,
                },
                None => find_first_error(&diagnostics),
            };
            let Some((index, reason)) = failure else { return Vec::new() };
            let id = component.instances.remove(index).id;
            tracing::warn!("the previous version of route {id:?} cannot be built to emit its open windows: {reason}");
        }
    }
}

/// Returns the route index and the message of the first error.
fn find_first_error(diagnostics: &Diagnostics) -> Option<(usize, String)> {
    let error = diagnostics.take_all().into_iter().find(|diagnostic| diagnostic.severity == Severity::Error)?;
    match error.path.first()? {
        PathSegment::Index(index) => Some((*index, error.message)),
        _ => None,
    }
}
