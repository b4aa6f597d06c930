//! Builds a [`StreamPlan`] for each configured stream, and for each connection that routes write to.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128;

use super::get_members;
use crate::config::connections::ResolvedConnection;
use crate::config::{ConfigNode, deserializer};
use crate::config_types::{Diagnostics, TemplateVariables};
use crate::route::Target;
use crate::sink::{DeliveryConfig, Sink, StreamConfig};
use crate::storage::Disk;
use crate::storage::buffer::{BufferConfig, BufferSpec};

/// A buffer and the sink that reads it, not yet started.
pub struct StreamPlan {
    pub buffer: BufferSpec,
    pub sink: Box<dyn Sink>,
    pub delivery: DeliveryConfig,
    pub definition: StreamDefinition,
}

/// The config that a stream was built from. A reload restarts a stream only if this has changed.
#[derive(Clone, PartialEq)]
pub enum StreamDefinition {
    /// A stream or connection in the config file, as a hash from [`fingerprint_streams`].
    Configured(u128),
    /// A stream that was generated from a UMH data contract.
    Generated(Box<StreamConfig>),
    /// The northbound broker's stream. Its connection is reconfigured without a restart, so the
    /// connection's options are not compared.
    Northbound { buffer: BufferConfig, max_publishes_per_sec: Option<NonZeroU32> },
}

/// Hashes the canonical JSON of each stream and connection in `root`, with its `$env` and `$file`
/// references resolved and its template variables expanded. The map's keys are buffer names.
pub(super) fn fingerprint_streams(root: &ConfigNode, templates: &TemplateVariables) -> HashMap<String, u128> {
    let to_json = |node: &ConfigNode| -> serde_json::Value {
        deserializer::deserialize_tree(&mut node.clone(), &mut Vec::new()).unwrap_or_default()
    };
    let hash_json = |json: &serde_json::Value| xxh3_128(templates.expand(&json.to_string()).as_bytes());

    let mut fingerprints = HashMap::new();
    for stream in get_members(root, &["streaming", "streams"]) {
        let json = to_json(stream);
        fingerprints.insert(json["name"].as_str().unwrap_or_default().to_owned(), hash_json(&json));
    }
    for connection in get_members(root, &["connections"]) {
        fingerprints.insert(Target::Connection(connection.key().into()).to_string(), hash_json(&to_json(connection)));
    }
    fingerprints
}

/// The inputs for building streams, other than each stream's own config.
pub(super) struct StreamBuildContext<'a> {
    pub templates: &'a TemplateVariables,
    pub state_dir: &'a Path,
    pub disk: &'a Arc<dyn Disk>,
    /// The target of every route output, in its config form, such as `stream:archive`.
    pub route_targets: HashSet<String>,
    pub fingerprints: HashMap<String, u128>,
}

impl StreamBuildContext<'_> {
    pub fn is_route_target(&self, stream_name: &str) -> bool {
        self.route_targets.contains(&Target::Stream(stream_name.into()).to_string())
    }

    /// Builds the streams in `configs`, followed by those of `connections`. A stream whose sink is
    /// not compiled into this binary is omitted. `diagnostics` is at the path of `configs`.
    pub fn build_streams(
        &self,
        configs: &[StreamConfig],
        connections: &[ResolvedConnection],
        northbound_buffer: Option<&BufferSpec>,
        diagnostics: &Diagnostics,
    ) -> Vec<StreamPlan> {
        let connection_streams: Vec<_> =
            connections.iter().filter_map(|connection| self.build_connection_stream(connection)).collect();
        let other_buffers = connection_streams.iter().map(|stream| &stream.buffer).chain(northbound_buffer);
        let mut directories: HashSet<_> = other_buffers.map(|buffer| to_absolute(&buffer.directory)).collect();
        directories.insert(to_absolute(self.state_dir));

        let mut names = HashSet::new();
        let mut streams = Vec::new();
        for (index, config) in configs.iter().enumerate() {
            let diagnostics = diagnostics.at_key(index);
            let buffer = config.build_buffer_spec(self.state_dir, self.templates, self.disk);
            config.validate(&diagnostics);
            if !names.insert(&config.name) {
                diagnostics.at_key("name").report_error("another stream has this name");
            } else if !directories.insert(to_absolute(&buffer.directory)) {
                let error = "another buffer or the stateDir has this directory; each needs its own";
                diagnostics.at_key("buffer").at_key("path").report_error(error);
            }
            let definition = match self.fingerprints.get(&config.name) {
                Some(&fingerprint) => StreamDefinition::Configured(fingerprint),
                None => StreamDefinition::Generated(Box::new(config.clone())),
            };
            match config.build_sink(self.templates, self.disk) {
                Ok(sink) => streams.push(StreamPlan { buffer, sink, delivery: config.delivery.clone(), definition }),
                Err(error) if self.is_route_target(&config.name) => diagnostics.at_key("sink").report_error(error),
                Err(error) => {
                    let warning = format!("{error}; no route targets this stream, so it is ignored");
                    diagnostics.at_key("sink").report_warning(warning);
                }
            }
        }
        streams.extend(connection_streams);
        streams
    }

    /// Builds the stream `connection:<name>`, which buffers the output to `connection`. Returns
    /// `None` if no route targets the connection or it cannot be a target.
    fn build_connection_stream(&self, connection: &ResolvedConnection) -> Option<StreamPlan> {
        let name = self.route_targets.get(&Target::Connection(connection.endpoint.name.clone()).to_string())?;
        Some(StreamPlan {
            buffer: BufferSpec::new(name, &connection.buffer, self.state_dir, self.templates, self.disk),
            sink: connection.build_sink()?,
            delivery: DeliveryConfig::default(),
            definition: StreamDefinition::Configured(self.fingerprints.get(name).copied().unwrap_or_default()),
        })
    }
}

fn to_absolute(directory: &Path) -> PathBuf {
    std::path::absolute(directory).unwrap_or_else(|_| directory.into())
}
