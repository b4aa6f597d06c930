//! [`KinesisConfig`], the settings of `type: kinesis`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config_types::Diagnostics;
use crate::sink::{PayloadFormat, Sink, SinkBuildContext, SinkDefinition};

/// Sends records to Amazon Kinesis Data Streams, with credentials from the AWS default provider chain.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KinesisConfig {
    /// The Kinesis stream's name or ARN, as a template.
    stream_name: String,
    /// The AWS region. By default it comes from the environment, such as `AWS_REGION`.
    region: Option<String>,
    /// A URL that replaces the service's default endpoint, such as a VPC endpoint.
    endpoint_url: Option<String>,
    /// How envelopes are serialized.
    #[serde(default)]
    payload_format: PayloadFormat,
    /// If true (the default), each partition key's records stay in order, at one record per round trip.
    /// If false, they are sent in any order.
    keep_order: Option<bool>,
}

impl SinkDefinition for KinesisConfig {
    fn validate(&self, diagnostics: &Diagnostics) {
        if self.endpoint_url.as_ref().is_some_and(|url| !url.starts_with("https://") && !url.starts_with("http://")) {
            diagnostics.at_key("endpointUrl").report_error("must start with https:// or http://");
        }
    }

    #[cfg(feature = "streaming-kinesis")]
    fn build_sink(&self, context: &SinkBuildContext) -> Result<Box<dyn Sink>, String> {
        use super::sink::{KinesisOptions, KinesisSink};

        let stream_name = context.templates.expand(&self.stream_name);
        if !stream_name.starts_with("arn:") && !crate::message::topic::is_plain_name(&stream_name, 128) {
            return Err(format!(
                "the streamName {stream_name:?} must be an ARN, or 1 to 128 letters, digits, _ . or -"
            ));
        }
        let options = KinesisOptions {
            stream_name,
            region: self.region.clone(),
            endpoint_url: self.endpoint_url.clone(),
            payload_format: self.payload_format,
            is_ordered: self.keep_order.unwrap_or(true),
        };
        Ok(Box::new(KinesisSink::new(options, context.batch.clone())))
    }

    #[cfg(not(feature = "streaming-kinesis"))]
    fn build_sink(&self, _: &SinkBuildContext) -> Result<Box<dyn Sink>, String> {
        Err(crate::config_types::format_missing_feature("Kinesis sink", "streaming-kinesis"))
    }
}
