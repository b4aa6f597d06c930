//! [`StreamConfig`], one entry of `streaming.streams`, and [`SinkConfig`], the list of all kinds of sink.

use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::batch::BatchConfig;
use super::file::FileConfig;
use super::kafka::KafkaConfig;
use super::kinesis::KinesisConfig;
use super::postgres::PostgresConfig;
use super::retry::DeliveryConfig;
use super::{Sink, SinkBuildContext, SinkDefinition};
use crate::config_types::{Diagnostics, TemplateVariables, is_token};
use crate::storage::buffer::{BufferConfig, BufferSpec};
use crate::storage::{Disk, OutputDisk};

/// A buffer and the sink that delivers its records.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct StreamConfig {
    /// The name by which routes target the stream, as in `stream:<name>`.
    pub name: String,
    /// The destination of the records.
    pub sink: SinkConfig,
    /// The buffer that stores records until they are delivered.
    #[serde(default)]
    pub buffer: BufferConfig,
    /// How records are batched for the sink.
    #[serde(default)]
    pub batch: BatchConfig,
    /// How failed deliveries are retried.
    #[serde(default)]
    pub delivery: DeliveryConfig,
}

/// The destination of a stream's records, selected by the `type` key.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "sink type", rename_all = "camelCase")]
#[schemars(tag = "type")]
pub enum SinkConfig {
    /// Parquet, Avro or JSON Lines files.
    File(FileConfig),
    /// Amazon Kinesis Data Streams.
    Kinesis(KinesisConfig),
    /// A Kafka topic.
    Kafka(KafkaConfig),
    /// A PostgreSQL or TimescaleDB table.
    Postgres(PostgresConfig),
}

impl SinkConfig {
    fn as_definition(&self) -> &dyn SinkDefinition {
        match self {
            SinkConfig::File(config) => config,
            SinkConfig::Kinesis(config) => config,
            SinkConfig::Kafka(config) => config,
            SinkConfig::Postgres(config) => config,
        }
    }
}

impl StreamConfig {
    pub fn validate(&self, diagnostics: &Diagnostics) {
        if !is_token(&self.name) || matches!(self.name.as_str(), "." | "northbound") {
            let rule = r#"it is a directory name, so it cannot be empty, contain / + # \ or .., or be "northbound""#;
            diagnostics.at_key("name").report_error(format!("{:?} cannot be a stream's name: {rule}", self.name));
        }
        self.buffer.validate(&diagnostics.at_key("buffer"));
        self.sink.as_definition().validate(&diagnostics.at_key("sink"));
    }

    /// Builds the stream's sink without performing I/O.
    ///
    /// # Errors
    ///
    /// Fails if an expanded template is invalid, or if this build lacks the sink's feature.
    pub fn build_sink(&self, templates: &TemplateVariables, disk: &Arc<dyn Disk>) -> Result<Box<dyn Sink>, String> {
        let disk: Arc<dyn Disk> = Arc::new(OutputDisk(disk.clone()));
        self.sink.as_definition().build_sink(&SinkBuildContext { batch: &self.batch, templates, disk: &disk })
    }

    pub fn build_buffer_spec(
        &self,
        state_directory: &Path,
        templates: &TemplateVariables,
        disk: &Arc<dyn Disk>,
    ) -> BufferSpec {
        let mut spec = BufferSpec::new(&self.name, &self.buffer, state_directory, templates, disk);
        spec.use_zstd = self.batch.is_zstd();
        spec.has_file_sink = self.sink.as_definition().is_file_sink();
        if spec.has_file_sink {
            spec.checkpoint_disk = disk.clone();
        }
        spec
    }
}
