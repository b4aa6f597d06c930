//! [`BuildContext`]: the parts of the config that routes refer to. `topology` creates it.

use super::config::RouteDefaults;
use super::source_state::LOCAL_SOURCE_NAME;
use crate::config_types::format_unknown_name;
use crate::message::ProcessorIdentity;
use crate::stage::Qos;

/// The settings outside a route's own config that are needed to compile it.
pub struct BuildContext<'a> {
    pub identity: &'a ProcessorIdentity,
    pub defaults: &'a RouteDefaults,
    /// The stream names, in buffer order. The northbound broker's buffer has the next index.
    pub streams: Vec<&'a str>,
    pub endpoints: Vec<&'a Endpoint>,
    /// The default QoS for publishing to the local broker.
    pub local_qos: Qos,
    /// The default QoS for publishing to the northbound broker, or `None` if there is no such broker.
    pub northbound_qos: Option<Qos>,
}

/// A system that routes can refer to: `local`, `northbound` or an entry of `connections`.
pub struct Endpoint {
    pub name: String,
    pub kind: EndpointKind,
    /// Two endpoints with equal addresses connect to the same broker.
    pub address: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EndpointKind {
    Mqtt,
    Greengrass,
    Redis,
    ZeroMq,
    Kafka {
        /// Other processes may be members of the consumer group.
        shared: bool,
    },
    Postgres,
    /// The endpoint's config has an error of its own, so routes that use it report no further one.
    Invalid,
}

impl BuildContext<'_> {
    pub(super) fn find_endpoint(&self, name: &str) -> Option<&Endpoint> {
        self.endpoints.iter().copied().find(|endpoint| endpoint.name == name)
    }

    /// Returns [`EndpointKind::Invalid`] if no endpoint has this `name`.
    pub(super) fn get_endpoint_kind(&self, name: &str) -> EndpointKind {
        self.find_endpoint(name).map_or(EndpointKind::Invalid, |endpoint| endpoint.kind)
    }

    /// Returns the error for the unknown connection `name`. It suggests the declared connections,
    /// and the built-in brokers that are in `allowed_brokers`.
    pub(super) fn describe_unknown_connection(&self, name: &str, allowed_brokers: &[&str]) -> String {
        let names = self.endpoints.iter().map(|endpoint| endpoint.name.as_str());
        let candidates: Vec<_> = names
            .filter(|name| !matches!(*name, LOCAL_SOURCE_NAME | "northbound") || allowed_brokers.contains(name))
            .collect();
        format_unknown_name("connection", name, &candidates)
    }
}
