//! Builds the output message of the `aggregate` stage from a [`ClosedWindow`].

use std::ops::Range;

use super::reducer::Reducer;
use super::window_spec::{WindowKind, WindowSpec};
use super::window_state::ClosedWindow;
use crate::message::{Arena, Delivery, Message, StageTime, Value, time};

/// Returns the `ProcessedTelemetry` message for `window`, which closed at `now`.
pub fn build_result_message<'a>(
    window: &ClosedWindow<'a>,
    spec: &WindowSpec,
    now: StageTime,
    arena: &'a Arena,
) -> Message<'a> {
    let Range { start: start_ms, end: end_ms } = window.bounds;
    let is_aligned = spec.is_aligned_to_receive_time();
    // The stage time is inside the window, so that a longer downstream window with the same end includes this result.
    let epoch_ms = if is_aligned { end_ms - 1 } else { now.epoch_ms };
    let recv_ms = if is_aligned { end_ms } else { now.epoch_ms };
    let stage_time = StageTime { epoch_ms, is_estimated: window.summary.is_catch_up, ..now };
    let template = window.template.to_message(arena, stage_time);
    Message {
        delivery: arena.alloc(Delivery { recv_ms, ..*template.delivery }),
        ts_ms: if let WindowKind::Count(_) = spec.kind { end_ms } else { start_ms },
        ..template.derive_message("ProcessedTelemetry", build_result_body(template.body, window, spec, arena))
    }
}

/// Returns `subject` with the `samples`, `agg` and `window` fields added.
fn build_result_body<'a>(
    subject: Value<'a>,
    window: &ClosedWindow<'a>,
    spec: &WindowSpec,
    arena: &'a Arena,
) -> Value<'a> {
    let ClosedWindow { summary, ref bounds, is_partial, batch, .. } = *window;
    let results = spec
        .reducers
        .iter()
        .map(|&reducer| (&*arena.alloc_str(&reducer.to_name()), summary.compute_result(reducer, bounds, arena)));
    let results = Value::from_fields(arena, results);
    let first_result = results.fields().first().map_or(Value::Null, |(_, first_result)| *first_result);
    // These reducers preserve integers. The sample is always a float, so that its type does not depend on the input.
    let value = match (spec.reducers.first().map(|reducer| reducer.without_rollover()), first_result.as_number()) {
        (Some(Reducer::Max | Reducer::Min | Reducer::Sum | Reducer::Range | Reducer::Delta), Some(number)) => {
            Value::Float(number.to_f64())
        }
        _ => first_result,
    };
    let sample = [
        ("value", value),
        ("quality", Value::Str(summary.quality.as_str())),
        ("sourceTs", time::format_rfc3339(arena, bounds.start)),
    ];
    let window_fields = [
        ("startMs", Some(Value::Int(bounds.start))),
        ("endMs", Some(Value::Int(bounds.end))),
        ("count", Some(Value::from_u64(summary.count))),
        ("batch", (spec.kind == WindowKind::Batch).then(|| batch.to_value(arena))),
        ("partial", is_partial.then_some(Value::Bool(true))),
        ("catchUp", summary.is_catch_up.then_some(Value::Bool(true))),
    ];
    let fields = [
        ("samples", Value::from_items(arena, [Value::from_fields(arena, sample)])),
        ("agg", results),
        (
            "window",
            Value::from_fields(arena, window_fields.into_iter().filter_map(|(name, value)| Some((name, value?)))),
        ),
    ];
    subject.with_fields(arena, fields)
}
