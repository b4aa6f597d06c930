//! [`FileConfig`], the settings of `type: file`, from which an [`AppendSink`] or a [`RollingSink`] is built.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::append::AppendSink;
use super::format::FileFormat;
use super::partition::Partitioner;
use super::retention::{FileRetention, RetentionPolicy};
use super::rolling::{RollingOptions, RollingSink};
use super::writer::Compression;
use crate::config_types::{Diagnostics, is_token};
use crate::sink::rows::{RowLayout, RowsConfig};
use crate::sink::{Sink, SinkBuildContext, SinkDefinition};

const DEFAULT_MAX_FILE_BYTES: u64 = 128 << 20;
const DEFAULT_ROLL_EVERY_SECS: u32 = 300;

/// Writes records to files, each exactly once.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileConfig {
    /// The output directory, as a template.
    dir: String,
    /// For JSON Lines only: the name of a single file in `dir` to append to, instead of rolling files.
    file: Option<String>,
    /// The format of the files.
    #[serde(default)]
    format: FileFormat,
    /// The content of a row.
    #[serde(default)]
    mode: RowMode,
    /// Subdirectories of `dir`, with `{yyyy-MM-dd}`, `{yyyy}`, `{MM}`, `{dd}` and `{HH}` from each record's UTC time.
    partition_by: Option<String>,
    /// A file is closed at approximately this size. The default is 128 MiB, or a tenth of `maxTotalBytes` if that is less.
    max_file_bytes: Option<u64>,
    /// The maximum number of this stream's files to retain. 0 retains all.
    #[serde(default)]
    max_files: usize,
    /// The maximum total size of this stream's finished files. 0 is unlimited.
    #[serde(default)]
    max_total_bytes: u64,
    /// This stream's files are deleted this many days after they were finished. 0 retains all.
    #[serde(default)]
    max_age_days: u16,
    /// A file is closed at this age. The default is 300, and 0 disables the limit.
    roll_every_secs: Option<u32>,
    /// The action when `maxFiles` or `maxTotalBytes` is reached.
    #[serde(default)]
    on_full: RetentionPolicy,
    /// The default is `snappy`, or `none` for JSON Lines.
    compression: Option<Compression>,
    /// Custom columns, which replace the default ones.
    rows: Option<RowsConfig>,
}

/// The content of a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "mode", rename_all = "camelCase")]
enum RowMode {
    /// One sample, or the columns in `rows`. Without `rows`, JSON Lines writes the body.
    #[default]
    Rows,
    /// The whole message.
    Raw,
}

impl SinkDefinition for FileConfig {
    fn validate(&self, diagnostics: &Diagnostics) {
        if self.dir.is_empty() {
            diagnostics.at_key("dir").report_error("cannot be empty");
        }
        if let Some(pattern) = &self.partition_by
            && (pattern.starts_with('/') || pattern.split('/').any(|component| component == ".."))
        {
            let message = r#"must be a relative path within "dir", such as "dt={yyyy-MM-dd}/hr={HH}""#;
            diagnostics.at_key("partitionBy").report_error(message);
        }
        if self.format == FileFormat::Jsonl && self.compression == Some(Compression::Snappy) {
            diagnostics.at_key("compression").report_error("JSON Lines supports only none, gzip and zstd");
        }
        if let Some(file_name) = &self.file {
            self.validate_append_mode(file_name, diagnostics);
        }
        if self.max_total_bytes > 0 && self.max_file_bytes.is_some_and(|bytes| bytes > self.max_total_bytes) {
            diagnostics.at_key("maxTotalBytes").report_error(r#"must be at least "maxFileBytes""#);
        }
        if self.max_age_days > 0 && self.roll_every_secs == Some(0) {
            let message = r#"needs "rollEverySecs" above 0, because a file that stays open has rows of any age"#;
            diagnostics.at_key("maxAgeDays").report_error(message);
        }
        match (&self.rows, self.mode) {
            (Some(_), RowMode::Raw) => diagnostics.at_key("rows").report_warning(r#"has no effect with "mode": "raw""#),
            (Some(rows), RowMode::Rows) => rows.validate(self.format == FileFormat::Avro, &diagnostics.at_key("rows")),
            (None, _) => {}
        }
    }

    fn build_sink(&self, context: &SinkBuildContext) -> Result<Box<dyn Sink>, String> {
        let SinkBuildContext { batch, templates, disk } = *context;
        let layout = self.build_layout();
        let directory = std::path::absolute(templates.expand(&self.dir)).map_err(|error| error.to_string())?;
        if let Some(file_name) = &self.file {
            let path = directory.join(templates.expand(file_name));
            return Ok(Box::new(AppendSink::new(path, layout, batch.clone(), disk.clone())));
        }
        let pattern = templates.expand(self.partition_by.as_deref().unwrap_or_default());
        let partitioner = Partitioner::new(directory, pattern);
        Ok(Box::new(RollingSink::new(self.resolve_rolling_options()?, layout, partitioner, disk.clone())))
    }

    fn is_file_sink(&self) -> bool {
        true
    }
}

impl FileConfig {
    fn validate_append_mode(&self, file_name: &str, diagnostics: &Diagnostics) {
        if self.format != FileFormat::Jsonl || !is_token(file_name) {
            diagnostics.at_key("file").report_error(r#"must be a file name within "dir", and needs "format": "jsonl""#);
        }
        let rolling_keys = [
            ("partitionBy", self.partition_by.is_some()),
            ("maxFileBytes", self.max_file_bytes.is_some()),
            ("maxFiles", self.max_files > 0),
            ("maxTotalBytes", self.max_total_bytes > 0),
            ("maxAgeDays", self.max_age_days > 0),
            ("rollEverySecs", self.roll_every_secs.is_some()),
            ("compression", self.compression.is_some_and(|compression| compression != Compression::None)),
        ];
        for (key, is_set) in rolling_keys {
            if is_set {
                diagnostics.at_key(key).report_error(r#"applies only to rolled files; remove it or "file""#);
            }
        }
    }

    fn build_layout(&self) -> RowLayout {
        match (self.mode, &self.rows) {
            (RowMode::Rows, Some(rows)) => RowLayout::from_config(rows),
            (mode, _) if self.format == FileFormat::Jsonl => {
                RowLayout::Line { includes_envelope: mode == RowMode::Raw }
            }
            (RowMode::Raw, _) => RowLayout::Raw,
            (RowMode::Rows, None) => RowLayout::for_samples(self.format == FileFormat::Avro),
        }
    }

    fn resolve_rolling_options(&self) -> Result<RollingOptions, String> {
        let default_compression =
            if self.format == FileFormat::Jsonl { Compression::None } else { Compression::Snappy };
        let compression = self.compression.unwrap_or(default_compression);
        let (extension, open_writer) = self.format.select_writer(compression)?;
        let roll_every_secs = self.roll_every_secs.unwrap_or(DEFAULT_ROLL_EVERY_SECS);
        let roll_interval = Duration::from_secs(roll_every_secs.into());
        let max_total_bytes = (self.max_total_bytes > 0).then_some(self.max_total_bytes);
        // Files are deleted whole, so each must be a small part of the total.
        let default_file_bytes = DEFAULT_MAX_FILE_BYTES.min(max_total_bytes.unwrap_or(u64::MAX).div_ceil(10));
        let retention = FileRetention {
            max_files: (self.max_files > 0).then_some(self.max_files),
            max_total_bytes,
            // A file's name has the time of its creation, and its last row is up to `roll_interval` newer.
            max_age: (self.max_age_days > 0)
                .then(|| Duration::from_hours(24 * u64::from(self.max_age_days)) + roll_interval),
            policy: self.on_full,
        };
        Ok(RollingOptions {
            extension,
            open_writer,
            compression,
            max_file_bytes: self.max_file_bytes.filter(|bytes| *bytes > 0).unwrap_or(default_file_bytes),
            roll_interval: (roll_every_secs > 0).then_some(roll_interval),
            retention,
        })
    }
}
