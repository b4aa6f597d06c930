//! The `connections` section. Each [`ConnectionConfig`] resolves to a [`ResolvedConnection`], from which `topology`
//! builds a source, a sink or both.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Deserialize;

use super::connection_url::ConnectionUrl;
use crate::client::kafka::ConsumerOptions;
use crate::client::pubsub::{PubSubAddress, PubSubOptions, RedisAddress};
use crate::client::{BrokerConfig, ConnectionOptions};
use crate::config_types::{Diagnostics, Secret, TemplateVariables, format_missing_feature, is_token};
use crate::message::ProcessorIdentity;
use crate::route::{Endpoint, EndpointKind, RouteSpec};
use crate::sink::kafka::{self, Properties};
use crate::sink::{BrokerSink, Sink};
use crate::source::SourceSpec;
use crate::storage::buffer::BufferConfig;

/// A broker or database. The `type` key selects the kind.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename = "connection type", rename_all = "lowercase")]
#[schemars(tag = "type")]
pub enum ConnectionConfig {
    /// An additional MQTT broker. Output is published with the client id `{clientId}-out`.
    Mqtt(Box<BrokerConfig>),
    /// A Kafka cluster.
    Kafka(KafkaConnection),
    /// Redis publish/subscribe. Each `/` in a topic corresponds to a `.` in the channel name.
    Redis(RedisConnection),
    /// ZeroMQ publish/subscribe. A source connects to the address, and a target binds it.
    ZeroMq(ZeroMqConnection),
    /// A PostgreSQL or TimescaleDB database, for data contracts.
    Postgres(PostgresConnection),
}

/// A Kafka cluster.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KafkaConnection {
    /// The template for a comma-separated list of brokers, each as `host:port`.
    bootstrap_servers: String,
    /// The template for the consumer group id. Replicas in the same group share its partitions. The default is unique to this gateway.
    group_id: Option<String>,
    /// Declares that no other process uses `groupId`. This permits stages whose state another group member could not rebuild.
    #[serde(default)]
    alone: bool,
    /// Settings for librdkafka, such as `security.protocol` and `auto.offset.reset`.
    #[serde(default)]
    properties: Properties,
    /// The buffer for output to this connection.
    buffer: Option<BufferConfig>,
}

/// A Redis server.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct RedisConnection {
    /// `redis://host:port`, or `rediss://host:port` for TLS. An alternative to `host`, `port` and `tls`.
    url: Option<Secret>,
    /// The server's host name or IP address. The default is `localhost`.
    host: Option<String>,
    /// The server's TCP port. The default is 6379.
    port: Option<u16>,
    /// Whether to use TLS. The server certificate is verified against the system's root certificates.
    #[serde(default)]
    tls: bool,
    /// The user name for authentication.
    username: Option<String>,
    /// The password for authentication.
    password: Option<Secret>,
    /// The buffer for output to this connection.
    buffer: Option<BufferConfig>,
}

/// A ZeroMQ TCP endpoint.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct ZeroMqConnection {
    /// `tcp://host:port`. An alternative to `host` and `port`.
    #[serde(alias = "url")]
    endpoint: Option<String>,
    /// A host name or IP address. For a target, `*` selects all interfaces. The default is `127.0.0.1`.
    host: Option<String>,
    /// The TCP port. The default is 5563.
    port: Option<u16>,
    /// The buffer for output to this connection.
    buffer: Option<BufferConfig>,
}

/// A PostgreSQL database.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct PostgresConnection {
    /// The connection URL: `postgres://user:password@host/database`.
    pub url: Secret,
}

/// A validated connection, with defaults applied and templates expanded.
pub(crate) struct ResolvedConnection<'a> {
    pub endpoint: Endpoint,
    pub buffer: BufferConfig,
    transport: Transport<'a>,
}

enum Transport<'a> {
    Broker(ConnectionOptions),
    Kafka { servers: String, group: String, properties: &'a Properties },
    None,
}

/// Describes the broker of `options` to the routes. Local addresses are normalized to `127.0.0.1`, so that two
/// endpoints for the same broker have equal addresses.
pub(crate) fn build_endpoint(name: &str, kind: EndpointKind, options: &ConnectionOptions) -> Endpoint {
    let address = options.format_address().replace("localhost:", "127.0.0.1:").replace("0.0.0.0:", "127.0.0.1:");
    let kind = if options.as_nucleus().is_some() { EndpointKind::Greengrass } else { kind };
    Endpoint { name: name.into(), kind, address }
}

pub(crate) fn resolve_connections<'a>(
    configs: &'a BTreeMap<String, ConnectionConfig>,
    identity: &ProcessorIdentity,
    diagnostics: &Diagnostics,
) -> Vec<ResolvedConnection<'a>> {
    let templates = identity.build_templates();
    configs.iter().map(|(name, config)| config.resolve(name, &templates, &diagnostics.at_key(name.as_str()))).collect()
}

impl ConnectionConfig {
    fn resolve(&self, name: &str, templates: &TemplateVariables, diagnostics: &Diagnostics) -> ResolvedConnection<'_> {
        if !is_token(name) || matches!(name, "local" | "northbound") {
            diagnostics
                .report_error("a connection's name cannot be empty, contain / + # \\ or .., or be local or northbound");
        }
        let require_feature = |is_enabled: bool, component: &str, feature: &str| {
            if !is_enabled {
                diagnostics.at_key("type").report_error(format_missing_feature(component, feature));
            }
        };
        let resolve_broker =
            |kind, options: ConnectionOptions| (build_endpoint(name, kind, &options), Transport::Broker(options));
        let (endpoint, transport) = match self {
            Self::Mqtt(mqtt) => resolve_broker(EndpointKind::Mqtt, mqtt.resolve_options(templates, diagnostics).into()),
            Self::Redis(redis) => {
                require_feature(cfg!(feature = "redis"), "Redis client", "redis");
                resolve_broker(EndpointKind::Redis, redis.resolve_options(diagnostics))
            }
            Self::ZeroMq(zeromq) => {
                require_feature(cfg!(feature = "zeromq"), "ZeroMQ socket", "zeromq");
                resolve_broker(EndpointKind::ZeroMq, zeromq.resolve_options(diagnostics))
            }
            Self::Kafka(kafka) => {
                require_feature(cfg!(feature = "streaming-kafka"), "Kafka client", "streaming-kafka");
                kafka.resolve_transport(name, templates, diagnostics)
            }
            Self::Postgres(_) => {
                (Endpoint { name: name.into(), kind: EndpointKind::Postgres, address: name.into() }, Transport::None)
            }
        };
        let buffer = self.buffer().cloned().unwrap_or_default();
        buffer.validate(&diagnostics.at_key("buffer"));
        ResolvedConnection { endpoint, buffer, transport }
    }

    fn buffer(&self) -> Option<&BufferConfig> {
        match self {
            Self::Mqtt(mqtt) => mqtt.buffer.as_ref(),
            Self::Kafka(kafka) => kafka.buffer.as_ref(),
            Self::Redis(redis) => redis.buffer.as_ref(),
            Self::ZeroMq(zeromq) => zeromq.buffer.as_ref(),
            Self::Postgres(_) => None,
        }
    }
}

impl KafkaConnection {
    fn resolve_transport(
        &self,
        name: &str,
        templates: &TemplateVariables,
        diagnostics: &Diagnostics,
    ) -> (Endpoint, Transport<'_>) {
        kafka::validate_connection(&self.bootstrap_servers, &self.properties, diagnostics);
        if self.properties.iter().any(|(key, _)| key == "group.id") {
            diagnostics
                .at_key("properties")
                .at_key("group.id")
                .report_error(r#"give it as the connection's "groupId""#);
        }
        let default_group = format!("telemetry-processor.{{ThingName}}.{name}");
        let group = templates.expand(self.group_id.as_ref().unwrap_or(&default_group));
        let servers = templates.expand(&self.bootstrap_servers);
        let kind = EndpointKind::Kafka { shared: self.group_id.is_some() && !self.alone };
        let endpoint = Endpoint { name: name.into(), kind, address: servers.clone() };
        (endpoint, Transport::Kafka { servers, group, properties: &self.properties })
    }
}

impl RedisConnection {
    fn resolve_options(&self, diagnostics: &Diagnostics) -> ConnectionOptions {
        const DEFAULT_PORT: u16 = 6379;
        if self.url.is_some() && (self.host.is_some() || self.port.is_some()) {
            diagnostics.report_error(r#"give "url", or "host" and "port", not both"#);
        }
        let mut address = RedisAddress {
            host: self.host.clone().unwrap_or("localhost".into()),
            port: self.port.unwrap_or(DEFAULT_PORT),
            uses_tls: self.tls,
            username: self.username.clone(),
            password: self.password.clone(),
        };
        if let Some(url) = &self.url
            && let Some(url) =
                ConnectionUrl::parse_or_report(url.expose(), &["redis", "rediss"], &diagnostics.at_key("url"))
        {
            address.host = url.host;
            address.port = url.port.unwrap_or(DEFAULT_PORT);
            address.uses_tls |= url.scheme == "rediss";
            address.username = address.username.or(url.username);
            address.password = address.password.or(url.password);
        }
        ConnectionOptions::PubSub(PubSubOptions::new(PubSubAddress::Redis(address)))
    }
}

impl ZeroMqConnection {
    fn resolve_options(&self, diagnostics: &Diagnostics) -> ConnectionOptions {
        const DEFAULT_PORT: u16 = 5563;
        if self.endpoint.is_some() && (self.host.is_some() || self.port.is_some()) {
            diagnostics.report_error(r#"give "endpoint", or "host" and "port", not both"#);
        }
        let mut host = self.host.clone().unwrap_or("127.0.0.1".into());
        let mut port = self.port;
        if let Some(endpoint) = &self.endpoint
            && let Some(url) = ConnectionUrl::parse_or_report(endpoint, &["tcp"], &diagnostics.at_key("endpoint"))
        {
            host = url.host;
            port = url.port;
        }
        let address =
            PubSubAddress::ZeroMqSubscriber { host: host.replace('*', "0.0.0.0"), port: port.unwrap_or(DEFAULT_PORT) };
        ConnectionOptions::PubSub(PubSubOptions::new(address))
    }
}

impl ResolvedConnection<'_> {
    /// Returns the name and the spec of the connection as a source, or `None` if none of `routes` reads from it.
    pub fn build_source_spec(&self, routes: &[RouteSpec]) -> Option<(String, SourceSpec)> {
        let name = &self.endpoint.name;
        let filters = routes.iter().filter(|route| route.source == *name).flat_map(|route| &route.filters);
        let topics: BTreeSet<_> = filters.map(|filter| filter.as_str().to_owned()).collect();
        let spec = match &self.transport {
            _ if topics.is_empty() => return None,
            Transport::None => return None,
            Transport::Broker(options) => options.clone().into(),
            Transport::Kafka { servers, group, properties } => {
                let base_settings = [
                    ("client.id", "telemetry-processor".into()),
                    ("bootstrap.servers", servers.clone()),
                    ("group.id", group.clone()),
                ];
                let settings =
                    base_settings.into_iter().chain(properties.iter()).map(|(name, value)| (name.into(), value.into()));
                let has_state = routes.iter().any(|route| route.clock_source == *name && route.is_keyed());
                SourceSpec::Kafka(ConsumerOptions {
                    settings: settings.collect(),
                    group: group.clone(),
                    topics,
                    has_state,
                })
            }
        };
        Some((name.clone(), spec))
    }

    /// Returns a sink that publishes to the connection, or `None` if the connection cannot be a target.
    pub fn build_sink(&self) -> Option<Box<dyn Sink>> {
        match &self.transport {
            Transport::Broker(broker) => {
                let mut options = broker.with_mqtt_options(|mqtt| mqtt.client_id += "-out");
                if let ConnectionOptions::PubSub(PubSubOptions { address, .. }) = &mut options
                    && let PubSubAddress::ZeroMqSubscriber { host, port } = address.clone()
                {
                    *address = PubSubAddress::ZeroMqPublisher { host, port };
                }
                Some(Box::new(BrokerSink::with_own_connection(options)))
            }
            Transport::Kafka { servers, properties, .. } => kafka::build_connection_sink(servers, properties),
            Transport::None => None,
        }
    }
}
