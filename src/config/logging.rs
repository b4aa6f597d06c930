//! [`LoggingConfig`] is the `logging` section.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;
use tracing::level_filters::LevelFilter;

use super::monitoring::{BrokerDestination, FileSize};
use crate::config_types::{Diagnostics, REDACTED, format_unknown_name, from_text};

/// The log levels, format and destinations. The log is always written to standard error.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Logging")]
pub struct LoggingConfig {
    /// The minimum level: TRACE, DEBUG, INFO (the default), WARN, ERROR or FATAL.
    pub level: LogLevel,
    /// The levels of individual modules, such as `telemetry_processor::client`. A library logs below INFO only if it is listed here.
    pub loggers: BTreeMap<String, LogLevel>,
    /// `json`, or a template with `{timestamp}`, `{level}`, `{component}`, `{target}` and `{message}`. The default on Kubernetes is `json`.
    pub rust_format: Option<String>,
    /// Also writes the log to a file.
    #[serde(rename = "fileLogging")]
    pub file: Option<FileLoggingConfig>,
    /// Also publishes the log to a broker.
    pub publish: LogPublishingConfig,
    /// Accepted and ignored.
    #[serde(rename = "globalControl")]
    pub global_control: Option<bool>,
    /// Accepted and ignored.
    pub java_format: Option<String>,
    /// Accepted and ignored.
    pub python_format: Option<String>,
    /// Accepted and ignored.
    pub ts_format: Option<String>,
}

/// A log file that is rotated by size.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "FileLogging")]
pub struct FileLoggingConfig {
    /// Whether to write the log file.
    pub enabled: bool,
    /// The template for the file path. The default is `logs/{ComponentFullName}.log`.
    pub file_path: Option<String>,
    /// The size at which the file is rotated. The default is `10MB`.
    #[serde(default)]
    pub max_file_size: FileSize,
    /// The number of rotated files to retain. The default is 5.
    pub backup_count: Option<u8>,
}

/// Publishes log records to the `log/<level>` topics.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(rename = "LogPublishing")]
pub struct LogPublishingConfig {
    /// Whether to publish log records.
    pub enabled: bool,
    /// The broker to publish to. The default is `local`.
    pub destination: BrokerDestination,
    /// The minimum level to publish. The default is INFO.
    pub min_level: LogLevel,
    /// If false, no records are published, because all records come from the native logger.
    pub capture_native: bool,
    /// Accepted and ignored, because all output goes through the logger.
    pub capture_console: bool,
    /// The maximum size of a record's message in bytes. A longer message is truncated.
    pub max_record_bytes: NonZeroUsize,
    /// Buffers records while the broker is disconnected.
    pub queue: LogQueueConfig,
    /// Redaction rules in addition to the built-in redaction of secrets.
    pub redaction: RedactionConfig,
}

impl Default for LogPublishingConfig {
    fn default() -> Self {
        LogPublishingConfig {
            enabled: false,
            destination: BrokerDestination::Local,
            min_level: LogLevel::default(),
            capture_native: true,
            capture_console: false,
            max_record_bytes: const { NonZeroUsize::new(8192).unwrap() },
            queue: LogQueueConfig::default(),
            redaction: RedactionConfig::default(),
        }
    }
}

/// The queue of unpublished log records.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(rename = "LogQueue")]
pub struct LogQueueConfig {
    /// The maximum number of queued records.
    pub max_records: NonZeroUsize,
    /// The action when the queue is full. Only `dropOldest` is supported.
    on_full: LogOverflowPolicy,
}

impl Default for LogQueueConfig {
    fn default() -> Self {
        LogQueueConfig {
            max_records: const { NonZeroUsize::new(1000).unwrap() },
            on_full: LogOverflowPolicy::DropOldest,
        }
    }
}

/// The action when the log queue is full.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "policy", rename_all = "camelCase")]
enum LogOverflowPolicy {
    /// Discards the oldest record.
    DropOldest,
}

/// Redacts text in published log records.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(rename = "Redaction")]
pub struct RedactionConfig {
    /// Whether `extraPatterns` apply.
    pub enabled: bool,
    /// The text that replaces each match.
    pub replacement: String,
    /// The regular expressions to redact.
    pub extra_patterns: Vec<String>,
}

impl Default for RedactionConfig {
    fn default() -> Self {
        RedactionConfig { enabled: true, replacement: REDACTED.into(), extra_patterns: Vec::new() }
    }
}

impl RedactionConfig {
    pub(super) fn validate(&self, diagnostics: &Diagnostics) {
        for (index, pattern) in self.extra_patterns.iter().enumerate() {
            diagnostics.at_key("extraPatterns").at_key(index).ok_or_report(regex::Regex::new(pattern));
        }
    }
}

/// A log level, parsed case-insensitively. `FATAL` is an alias of `ERROR`, and `WARNING` of `WARN`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LogLevel(pub LevelFilter);

impl Default for LogLevel {
    fn default() -> Self {
        LogLevel(LevelFilter::INFO)
    }
}

impl FromStr for LogLevel {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_uppercase().as_str() {
            "FATAL" => Ok(LogLevel(LevelFilter::ERROR)),
            "WARNING" => Ok(LogLevel(LevelFilter::WARN)),
            name => name
                .parse()
                .map(LogLevel)
                .map_err(|_| format_unknown_name("level", text, &["TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"])),
        }
    }
}

from_text!(LogLevel, "Level");
