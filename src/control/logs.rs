//! [`LogWriter`] writes `tracing` events to standard error and, if configured, to a [`RollingFile`] and a broker.

use std::collections::VecDeque;
use std::fmt::Write as _;
use std::io::Write as _;
use std::sync::{LazyLock, OnceLock};

use parking_lot::Mutex;
use regex::{NoExpand, Regex};
use serde_json::json;
use tokio::sync::Notify;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

use super::context::ControlContext;
use super::envelope_builder::EnvelopeBuilder;
use super::rolling_file::RollingFile;
use crate::client::Publish;
use crate::config::ProcessSettings;
use crate::config::logging::LogPublishingConfig;
use crate::config_types::redact_secrets;
use crate::message::{BodyCase, ProcessorIdentity, time};

const DEFAULT_FORMAT: &str = "{timestamp} {level} {message}";
/// The modules whose DEBUG and TRACE records are not published. Publishing a record makes them log another one,
/// which would cause an endless loop.
const TRANSPORT_TARGETS: [&str; 2] =
    [concat!(env!("CARGO_CRATE_NAME"), "::client"), concat!(env!("CARGO_CRATE_NAME"), "::source")];

static LOG_WRITER: LazyLock<Mutex<LogWriter>> = LazyLock::new(Mutex::default);
static LEVEL_FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();
static RECORD_QUEUED: Notify = Notify::const_new();

#[derive(Default)]
struct LogWriter {
    format: Option<String>,
    thing_name: String,
    file: Option<RollingFile>,
    is_file_failing: bool,
    publishing: LogPublishingConfig,
    publish_queue: VecDeque<LogRecord>,
    last_sequence_number: u64,
}

struct LogRecord {
    timestamp: String,
    level: tracing::Level,
    target: &'static str,
    message: String,
    sequence_number: u64,
}

/// Starts logging at `level` in the default format. [`configure_logging`] applies the config later.
pub fn init_logging(level: LevelFilter) {
    LEVEL_FILTER.get_or_init(|| {
        let (filter, handle) = reload::Layer::new(Targets::new().with_default(level));
        tracing_subscriber::registry().with(filter).with(LogLayer).init();
        handle
    });
}

pub fn configure_logging(ProcessSettings { logging, identity, .. }: &ProcessSettings) {
    let loggers = logging.loggers.iter().map(|(target, level)| (target.clone(), level.0));
    // Libraries are limited to INFO, because at lower levels they log whole requests, including session tokens.
    let targets = Targets::new().with_default(logging.level.0.min(LevelFilter::INFO));
    let targets = targets.with_target(env!("CARGO_CRATE_NAME"), logging.level.0).with_targets(loggers);
    if let Some(filter) = LEVEL_FILTER.get() {
        filter.reload(targets).ok();
    }
    let mut writer = LOG_WRITER.lock();
    writer.format = logging.rust_format.clone();
    writer.thing_name = identity.thing_name().into();
    writer.publishing = logging.publish.clone();
    writer.file = logging.file.clone().map(|file| RollingFile {
        path: file.file_path.unwrap_or_default().into(),
        max_bytes: file.max_file_size.0,
        backup_count: file.backup_count.unwrap_or(5),
    });
}

struct LogLayer;

impl<S: tracing::Subscriber> Layer<S> for LogLayer {
    fn on_event(&self, event: &tracing::Event, _: Context<S>) {
        let mut message = String::new();
        event.record(&mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| match field.name() {
            "message" => message.insert_str(0, &format!("{value:?}")),
            name => _ = write!(message, " {name}={value:?}"),
        });
        let timestamp =
            format!("{:.3}", jiff::Timestamp::from_millisecond(time::read_wall_clock_ms()).unwrap_or_default());
        LOG_WRITER.lock().write_record(LogRecord {
            timestamp,
            level: *event.metadata().level(),
            target: event.metadata().target(),
            message: redact_secrets(&message).into(),
            sequence_number: 0,
        });
    }
}

impl LogRecord {
    fn is_transport_detail(&self) -> bool {
        self.level > tracing::Level::INFO && TRANSPORT_TARGETS.iter().any(|prefix| self.target.starts_with(prefix))
    }
}

impl LogWriter {
    fn write_record(&mut self, record: LogRecord) {
        let line = self.format_record(&record) + "\n";
        std::io::stderr().write_all(line.as_bytes()).ok();
        if let Some(file) = &self.file {
            let result = file.append(&line);
            if let Err(error) = &result
                && !self.is_file_failing
            {
                let message = format!("cannot write the log to {}: {error}", file.path.display());
                let warning =
                    LogRecord { level: tracing::Level::WARN, message, timestamp: record.timestamp.clone(), ..record };
                writeln!(std::io::stderr(), "{}", self.format_record(&warning)).ok();
            }
            self.is_file_failing = result.is_err();
        }
        let LogPublishingConfig { enabled, capture_native, min_level, queue, .. } = &self.publishing;
        if *enabled && *capture_native && record.level <= min_level.0 && !record.is_transport_detail() {
            self.last_sequence_number += 1;
            self.publish_queue.push_back(LogRecord { sequence_number: self.last_sequence_number, ..record });
            self.publish_queue.drain(..self.publish_queue.len().saturating_sub(queue.max_records.get()));
            RECORD_QUEUED.notify_one();
        }
    }

    fn format_record(&self, LogRecord { timestamp, level, target, message, .. }: &LogRecord) -> String {
        let format = self.format.as_deref().unwrap_or(DEFAULT_FORMAT);
        let level = level.as_str();
        if format.eq_ignore_ascii_case("json") {
            let thing = &self.thing_name;
            return json!({"timestamp": timestamp, "level": level, "logger": target, "message": message, "thing": thing})
                .to_string();
        }
        // A topic or payload in the message must not be able to forge a record or send terminal escape sequences.
        let message = message.replace(|c: char| c.is_control() && c != '\n', " ").replace('\n', "\n    ");
        format
            .replace("{timestamp}", timestamp)
            .replace("{level}", level)
            .replace("{target}", target)
            .replace("{component}", ProcessorIdentity::NAME)
            .replace("{message}", &message)
    }
}

/// Publishes the queued records whenever the broker that `logging.publish` names is connected.
pub(super) async fn publish_log_records(context: &ControlContext) {
    let run_publisher = async |LogPublishingConfig { destination, max_record_bytes, redaction, .. }| {
        let patterns = redaction.extra_patterns.iter().filter(|_| redaction.enabled);
        let patterns: Vec<_> = patterns.filter_map(|pattern| Regex::new(pattern).ok()).collect();
        loop {
            RECORD_QUEUED.notified().await;
            context.wait_until_connected(destination).await;
            let records = std::mem::take(&mut LOG_WRITER.lock().publish_queue);
            for mut record in records {
                for pattern in &patterns {
                    record.message = pattern.replace_all(&record.message, NoExpand(&redaction.replacement)).into();
                }
                record.message.truncate(record.message.floor_char_boundary(max_record_bytes.get()));
                context.publish_message(destination, |builder| build_log_message(builder, &record));
            }
        }
    };
    context.restart_on_change(|settings| settings.logging.publish.clone(), run_publisher).await;
}

fn build_log_message(builder: EnvelopeBuilder, record: &LogRecord) -> Publish {
    let level = record.level.as_str();
    let body = json!({
        "schema": "edgecommons.log.v1",
        "timestamp": record.timestamp,
        "level": level,
        "logger": record.target,
        "message": record.message,
        "sequence": record.sequence_number,
    });
    let topic =
        format!("ecv1/{}/{}/log/{}", builder.identity.thing_name(), builder.identity.token(), level.to_lowercase());
    Publish { topic, ..builder.build_message("", "log", BodyCase::STRUCTURED, &body) }
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn only_debug_records_of_clients_and_sources_are_transport_details() {
        for (target, level, expected) in [
            ("telemetry_processor::client::mqtt::outbox", Level::DEBUG, true),
            ("telemetry_processor::source", Level::TRACE, true),
            ("telemetry_processor::client::mqtt::outbox", Level::INFO, false),
            ("telemetry_processor::route::source", Level::DEBUG, false),
            ("rustls::client::hs", Level::DEBUG, false),
        ] {
            let record =
                LogRecord { timestamp: String::new(), level, target, message: String::new(), sequence_number: 0 };
            assert_eq!(record.is_transport_detail(), expected, "{target} at {level}");
        }
    }
}
