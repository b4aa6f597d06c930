//! Converts Sparkplug metrics to [`Reading`]s and emits them as signal updates.

use super::ParsedMessage;
use super::birth::{BirthCertificate, LeafMetric};
use crate::codec::sparkplug::{Metric, SparkplugError, Topic};
use crate::codec::{Reading, SignalUpdateBuilder};
use crate::message::{Arena, Delivery, Message, Value};
use crate::stage::StageOutput;

// The values of a metric's `Quality` property.
const QUALITY_BAD: i64 = 0;
const QUALITY_GOOD: i64 = 192;
const QUALITY_STALE: i64 = 500;

/// Emits a signal update for each metric of `message`, and reports those that cannot be decoded as one failure.
/// Returns the error of the first such metric.
pub fn emit_metric_updates(
    message: &ParsedMessage,
    birth: &BirthCertificate,
    next: &mut dyn StageOutput,
) -> Result<(), SparkplugError> {
    let arena = message.received.arena;
    let sent_ms = message.timestamp_ms();
    let mut updates = create_update_builder(message.received, &message.topic);
    let mut failed_metrics = Vec::new();
    let mut first_error = None;
    for metric in &message.payload.metrics {
        let result = birth.visit_leaves(arena, metric, &mut |leaf| {
            if !is_protocol_metric(leaf.name) {
                next.emit(&updates.build_update(build_reading(arena, &leaf, sent_ms)?));
            }
            Ok(())
        });
        if let Err(error) = result {
            failed_metrics.push(metric);
            first_error.get_or_insert(error);
        }
    }
    let Some(error) = first_error else { return Ok(()) };
    reject_metrics(message, &failed_metrics, error, next);
    Err(error)
}

/// Emits a null value with stale quality for each metric that `birth` declared.
pub fn emit_stale_updates<'a>(
    birth: &'a BirthCertificate,
    mut updates: SignalUpdateBuilder<'a>,
    timestamp_ms: i64,
    next: &mut dyn StageOutput,
) {
    for name in birth.metric_names().filter(|name| !is_protocol_metric(name)) {
        let reading = Reading::new(name, Value::Null, timestamp_ms);
        next.emit(&updates.build_update(Reading { quality_raw: Value::Int(QUALITY_STALE), ..reading }));
    }
}

/// Returns a builder of updates whose identity is the node or device in `topic`.
pub fn create_update_builder<'a>(received: &Message<'a>, topic: &Topic<'a>) -> SignalUpdateBuilder<'a> {
    let levels = [("group", topic.group), ("node", topic.node), ("device", topic.device)];
    let level_count = if topic.device.is_empty() { 2 } else { 3 };
    SignalUpdateBuilder::new(received, "sparkplug", &levels[..level_count]).without_payload()
}

/// Returns whether the metric controls the Sparkplug session instead of carrying process data.
fn is_protocol_metric(name: &str) -> bool {
    name == "bdSeq" || name.starts_with("Node Control/") || name.starts_with("Device Control/")
}

/// Decodes the value, quality and properties of `leaf`. `sent_ms` applies if the metric has no timestamp.
fn build_reading<'a>(arena: &'a Arena, leaf: &LeafMetric<'a, '_>, sent_ms: i64) -> Result<Reading<'a>, SparkplugError> {
    let metric = leaf.metric;
    let properties = metric.decode_properties(arena)?;
    let quality_raw = properties.get("Quality").unwrap_or_default();
    let quality = match quality_raw {
        Value::Null | Value::Int(QUALITY_GOOD) => "GOOD",
        Value::Int(QUALITY_BAD | QUALITY_STALE) => "BAD",
        _ => "UNCERTAIN",
    };
    let extra_fields = [
        metric.is_historical.then_some(("historical", Value::Bool(true))),
        metric.is_transient.then_some(("transient", Value::Bool(true))),
        properties.fields().iter().any(|(key, _)| *key != "Quality").then_some(("properties", properties)),
    ];
    Ok(Reading {
        name: leaf.name,
        value: metric.decode_value(arena, leaf.datatype)?,
        timestamp_ms: leaf.timestamp_ms.unwrap_or(sent_ms),
        quality,
        quality_raw,
        extra_fields: Value::from_fields(arena, extra_fields.into_iter().flatten()).fields(),
    })
}

/// Reports a failure whose payload contains only `failed_metrics`, so that resubmitting it after a birth does not
/// duplicate the other metrics.
#[cold]
fn reject_metrics(
    message: &ParsedMessage,
    failed_metrics: &[&Metric],
    reason: SparkplugError,
    next: &mut dyn StageOutput,
) {
    let ParsedMessage { received, payload, .. } = message;
    let label = match failed_metrics[0] {
        Metric { name: "", alias: Some(alias), .. } => format!("with the alias {alias}"),
        Metric { name, .. } => format!("{name:?}"),
    };
    let error = format!("cannot read the metric {label}: {reason}");
    if failed_metrics.len() == payload.metrics.len() {
        return next.report_failure(received, &error);
    }
    let delivery = Delivery { payload: &payload.encode_subset(failed_metrics), ..*received.delivery };
    next.report_failure(&Message { delivery: &delivery, body: Value::Bytes(delivery.payload), ..**received }, &error);
}
