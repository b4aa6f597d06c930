//! Validates the user's [`Properties`], and merges them with the producer's defaults into a [`ClientConfig`].

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

use super::properties::Properties;
use crate::config_types::Diagnostics;

/// The aliases of the properties that this module sets, each with the name used here. If both names were set, it would
/// be unspecified which value librdkafka uses.
const ALIASES: [(&str, &str); 4] = [
    ("compression.type", "compression.codec"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("metadata.broker.list", "bootstrap.servers"),
];

pub fn validate_properties(properties: &Properties, diagnostics: &Diagnostics) {
    for (name, value) in properties.iter() {
        let diagnostics = diagnostics.at_key(name);
        if matches!(name, "delivery.report.only.error" | "transactional.id") {
            diagnostics.report_error("cannot be set: the sink requires a delivery report for each record");
        } else if let Err(KafkaError::ClientConfig(_, reason, ..)) =
            ClientConfig::new().set(name, &value).create_native_config()
        {
            diagnostics.report_error(reason);
        } else if disables_idempotence(name, &value) {
            diagnostics.report_warning(
                "disables the idempotent producer, so records may be duplicated, or lost if acks is not \"all\"",
            );
        }
    }
}

fn disables_idempotence(name: &str, value: &str) -> bool {
    match name {
        "enable.idempotence" => !matches!(value, "true" | "t" | "1"),
        "acks" | "request.required.acks" => !matches!(value, "all" | "-1"),
        "retries" | "message.send.max.retries" => value == "0",
        "max.in.flight" | "max.in.flight.requests.per.connection" => value.parse().is_ok_and(|count: u32| count > 5),
        _ => false,
    }
}

/// Returns the producer's settings. `properties` override `batch_properties`, which override the defaults.
pub fn build_client_config(
    servers: &str,
    batch_properties: &[(&str, String)],
    properties: &Properties,
) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", servers);
    config.set("client.id", "telemetry-processor");
    // The default partitioner sends records with an empty key to random partitions, which loses their order.
    config.set("partitioner", "consistent");
    // Disables the timeout, because a record that timed out would leave a gap in its partition.
    config.set("message.timeout.ms", "0");
    if properties.iter().any(|(name, value)| disables_idempotence(name, &value)) {
        config.set("max.in.flight.requests.per.connection", "1");
    } else {
        config.set("enable.idempotence", "true");
        config.set("enable.gapless.guarantee", "true");
    }
    for (name, value) in batch_properties.iter().cloned().chain(properties.iter()) {
        config.set(resolve_alias(name), value);
    }
    config
}

fn resolve_alias(name: &str) -> &str {
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, canonical_name)| canonical_name)
}
