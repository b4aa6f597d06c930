//! [`KafkaConfig`], the settings of `type: kafka`, and the sink of a Kafka connection.

use schemars::JsonSchema;
use serde::Deserialize;

use super::properties::Properties;
#[cfg(feature = "streaming-kafka")]
use super::{
    client_config::{build_client_config, validate_properties},
    sink::{FixedTopic, KafkaSink},
};
use crate::config_types::Diagnostics;
use crate::sink::{PayloadFormat, Sink, SinkBuildContext, SinkDefinition};

/// Sends records to a Kafka topic, with an idempotent producer.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KafkaConfig {
    /// A comma-separated list of brokers as `host:port`, as a template.
    bootstrap_servers: String,
    /// The Kafka topic, as a template.
    topic: String,
    /// Settings for librdkafka, such as `security.protocol` and `sasl.password`.
    #[serde(default)]
    properties: Properties,
    /// How envelopes are serialized.
    #[serde(default)]
    payload_format: PayloadFormat,
}

impl SinkDefinition for KafkaConfig {
    fn validate(&self, diagnostics: &Diagnostics) {
        validate_connection(&self.bootstrap_servers, &self.properties, diagnostics);
    }

    #[cfg(feature = "streaming-kafka")]
    fn build_sink(&self, context: &SinkBuildContext) -> Result<Box<dyn Sink>, String> {
        let SinkBuildContext { batch, templates, .. } = *context;
        let topic = templates.expand(&self.topic);
        crate::message::topic::check_kafka_name(&topic)?;
        let batch_properties = [
            ("batch.num.messages", batch.max_records.get().min(1_000_000).to_string()),
            ("batch.size", batch.max_bytes.clamp(1, 1_000_000_000).to_string()),
            ("compression.codec", if batch.is_zstd() { "zstd" } else { "none" }.into()),
        ];
        let servers = templates.expand(&self.bootstrap_servers);
        let client_config = build_client_config(&servers, &batch_properties, &self.properties);
        let fixed_topic = FixedTopic { name: topic, payload_format: self.payload_format };
        Ok(Box::new(KafkaSink::new(client_config, Some(fixed_topic), batch.clone())))
    }

    #[cfg(not(feature = "streaming-kafka"))]
    fn build_sink(&self, _: &SinkBuildContext) -> Result<Box<dyn Sink>, String> {
        Err(crate::config_types::format_missing_feature("Kafka sink", "streaming-kafka"))
    }
}

/// Reports errors in the `bootstrapServers` and `properties` of a Kafka sink or connection.
#[cfg_attr(not(feature = "streaming-kafka"), expect(unused_variables))]
pub fn validate_connection(servers: &str, properties: &Properties, diagnostics: &Diagnostics) {
    if servers.trim().is_empty() {
        diagnostics.at_key("bootstrapServers").report_error(r#"needs a broker, as in "kafka:9092""#);
    }
    #[cfg(feature = "streaming-kafka")]
    validate_properties(properties, &diagnostics.at_key("properties"));
}

/// Returns a sink that sends each record's payload unchanged to the record's own topic.
#[cfg(feature = "streaming-kafka")]
pub fn build_connection_sink(servers: &str, properties: &Properties) -> Option<Box<dyn Sink>> {
    let client_config = build_client_config(servers, &[], properties);
    Some(Box::new(KafkaSink::new(client_config, None, crate::sink::BatchConfig::for_low_latency())))
}

/// Returns `None`, because this build has no Kafka client.
#[cfg(not(feature = "streaming-kafka"))]
pub fn build_connection_sink(_: &str, _: &Properties) -> Option<Box<dyn Sink>> {
    None
}
