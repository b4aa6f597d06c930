//! Runs one route of a draft on sample messages with an [`OfflineRunner`]. [`PreviewCollector`] gathers the results.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

use crate::codec;
use crate::codec::capture;
use crate::console::error::{ApiError, ApiResult};
use crate::message::time::read_wall_clock_ms;
use crate::message::{Arena, Delivery, Value};
use crate::offline::{OfflineOutput, OfflineRunner, OutputObserver};
use crate::route::{Disposition, DispositionKind, TapEvent, Target};
use crate::topology::ExecutionPlan;

const MAX_MESSAGES: usize = 1000;
const MAX_DURATION: Duration = Duration::from_secs(2);
/// A longer gap between two messages is shortened to this, because every timer that expires in the gap must run.
const MAX_MESSAGE_GAP_MS: i64 = 3_600_000;
/// The gap that is assumed before a message without a receive time.
const DEFAULT_MESSAGE_GAP_MS: i64 = 1000;
/// The limit for each disposition at each stage.
const MAX_EXAMPLES: usize = 12;
const MAX_EXAMPLE_BYTES: usize = 16 << 10;
const MAX_TOTAL_EXAMPLE_BYTES: usize = 4 << 20;

/// Returns the count and examples of each disposition at each stage path of the route, including `in` and `out`.
pub fn run_preview(plan: ExecutionPlan, route_id: &str, messages: &[Box<RawValue>]) -> ApiResult {
    if messages.len() > MAX_MESSAGES {
        return Err(ApiError::bad_request(format_args!("a preview accepts at most {MAX_MESSAGES} messages")));
    }
    let collector = PreviewCollector { route_id, summaries: BTreeMap::new(), example_bytes: 0 };
    let mut runner = OfflineRunner::new(plan.routes, plan.identity, collector);
    if !runner.tap_route(route_id) {
        return Err(ApiError::bad_request(format_args!("the draft has no route {route_id:?}")));
    }
    let start_time = Instant::now();
    let mut processed_count = 0;
    let mut previous_ms = None;
    for line in messages.iter().take_while(|_| start_time.elapsed() < MAX_DURATION) {
        let arena = Arena::new();
        let default_ms =
            previous_ms.map_or_else(read_wall_clock_ms, |previous_ms| previous_ms + DEFAULT_MESSAGE_GAP_MS);
        let mut delivery = capture::parse_line(line.get().as_bytes(), default_ms, &arena)
            .map_err(|error| ApiError::bad_request(format_args!("message {}: {}", processed_count + 1, error.0)))?;
        if let Some(previous_ms) = previous_ms {
            delivery.recv_ms = delivery.recv_ms.min(previous_ms + MAX_MESSAGE_GAP_MS);
        }
        runner.push(&delivery);
        previous_ms = Some(delivery.recv_ms);
        processed_count += 1;
    }
    Ok(json!({"ran": processed_count, "places": runner.finish().0.summaries}))
}

struct PreviewCollector<'a> {
    route_id: &'a str,
    /// The outer key is the stage path.
    summaries: BTreeMap<String, BTreeMap<DispositionKind, DispositionSummary>>,
    example_bytes: usize,
}

#[derive(Default, Serialize)]
struct DispositionSummary {
    count: usize,
    examples: Vec<Json>,
}

impl PreviewCollector<'_> {
    /// Counts a message. While the limits allow it, stores the metadata and message that `build_example` returns.
    fn record_message<'a>(
        &mut self,
        stage_path: &str,
        kind: DispositionKind,
        build_example: impl FnOnce() -> (Json, Value<'a>),
    ) {
        let summary = self.summaries.entry(stage_path.into()).or_default().entry(kind).or_default();
        summary.count += 1;
        if summary.examples.len() < MAX_EXAMPLES && self.example_bytes < MAX_TOTAL_EXAMPLE_BYTES {
            let (mut example, message) = build_example();
            let arena = Arena::new();
            let size = message.to_json(&arena).len();
            example["message"] =
                if size > MAX_EXAMPLE_BYTES { format!("({size} bytes)").into() } else { json!(message) };
            self.example_bytes += example.to_string().len();
            summary.examples.push(example);
        }
    }
}

impl OutputObserver for PreviewCollector<'_> {
    fn on_output(&mut self, output: &OfflineOutput) {
        if output.route == self.route_id {
            let arena = Arena::new();
            self.record_message("out", DispositionKind::Sent, || {
                let message = output.to_value(&arena).get("message").unwrap_or_default();
                (json!({"topic": output.record.topic, "target": output.target}), message)
            });
        }
    }

    fn on_rejected(&mut self, _route: &str, _delivery: &Delivery, _error: &str) {}

    fn on_tap_event(&mut self, TapEvent { stage, message, disposition, .. }: &TapEvent) {
        let mut metadata = json!({"topic": message.delivery.topic});
        match disposition {
            Disposition::Failed(error) => metadata["error"] = format!("{error:.1000}").into(),
            Disposition::Sent(target @ Target::Route(_)) => metadata["target"] = target.to_string().into(),
            // `on_output` records a message for any other target, with its final topic.
            Disposition::Sent(_) => return,
            _ => {}
        }
        let (stage_path, kind) = match disposition.kind() {
            DispositionKind::Entered => ("in", DispositionKind::Passed),
            kind => (stage.map_or("out", |stage| &stage.place), kind),
        };
        self.record_message(stage_path, kind, || (metadata, codec::to_json_view(message)));
    }
}
