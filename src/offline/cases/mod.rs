//! [`TestCase`]: timed inputs for a config, and the outputs expected at each target. `input` builds the
//! deliveries, and `compare` produces the diffs.

mod compare;
mod input;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

pub use self::input::TestInput;
use super::runner::{OfflineOutput, OfflineRunner, OutputObserver};
use crate::config::{ConfigFile, LocatedDiagnostic};
use crate::config_types::{ConfigDuration, Diagnostics, format_unknown_name};
use crate::message::{Arena, Delivery, Value, time};
use crate::route::Route;
use crate::topology::ExecutionPlan;

/// 2026-01-01T00:00:00Z, which is a boundary for all common window lengths.
const DEFAULT_START_MS: i64 = 1_767_225_600_000;
/// The key in `expect` for messages that fail.
const REJECTED_TARGET: &str = "rejected";

#[derive(Deserialize)]
struct TestCaseFile {
    cases: Vec<TestCase>,
}

#[derive(Deserialize)]
pub struct TestCase {
    name: String,
    /// If set, only the outputs of these routes are compared.
    routes: Option<Vec<String>>,
    start: Option<String>,
    input: Vec<TestInput>,
    /// The time from `start` at which the processor stops; by default the time of the last input.
    until: Option<ConfigDuration>,
    expect: BTreeMap<String, Vec<Map<String, Json>>>,
}

#[derive(Serialize)]
pub struct TestOutcome {
    pub name: String,
    pub passed: bool,
    /// The diff for each target with unexpected output: expected lines start with `-`, and actual ones with `+`.
    pub diffs: BTreeMap<String, String>,
}

/// Parses and validates the test cases in `file`, for a config that has the routes `route_ids`.
pub fn read_test_cases(file: ConfigFile, route_ids: &[&str]) -> Result<Vec<TestCase>, Vec<LocatedDiagnostic>> {
    let validate = |TestCaseFile { cases }: &TestCaseFile, diagnostics: &Diagnostics| {
        if cases.is_empty() {
            diagnostics.at_key("cases").report_error("needs at least one case");
        }
        for (index, case) in cases.iter().enumerate() {
            case.validate(route_ids, &diagnostics.at_key("cases").at_key(index));
        }
    };
    Ok(file.deserialize_and_validate(validate)?.cases)
}

impl TestCase {
    fn validate(&self, route_ids: &[&str], diagnostics: &Diagnostics) {
        for (index, id) in self.routes.iter().flatten().enumerate() {
            if !route_ids.contains(&id.as_str()) {
                diagnostics.at_key("routes").at_key(index).report_error(format_unknown_name("route", id, route_ids));
            }
        }
        if self.start.as_ref().is_some_and(|start| time::parse_rfc3339(start).is_none()) {
            diagnostics.at_key("start").report_error("must be a time with its zone, as in 2026-03-29T06:00:00Z");
        }
        let mut previous_ms = 0;
        let mut check_order = |offset: Option<ConfigDuration>, diagnostics: Diagnostics| {
            let Some(offset) = offset else { return };
            if offset.ms < previous_ms {
                diagnostics.report_error("is earlier than the input before it; times count from the start");
            }
            previous_ms = offset.ms;
        };
        for (index, input) in self.input.iter().enumerate() {
            let diagnostics = diagnostics.at_key("input").at_key(index);
            check_order(input.at, diagnostics.at_key("at"));
            input.validate(&diagnostics);
        }
        check_order(self.until, diagnostics.at_key("until"));
        for (target, outputs) in &self.expect {
            let allowed_keys: &[_] = match target.as_str() {
                REJECTED_TARGET => &["route", "topic", "error"],
                _ => &["route", "topic", "at", "body", "message"],
            };
            for (index, output) in outputs.iter().enumerate() {
                let diagnostics = diagnostics.at_key("expect").at_key(target.as_str()).at_key(index);
                for key in output.keys().filter(|key| !allowed_keys.contains(&key.as_str())) {
                    diagnostics.at_key(key.as_str()).report_error(format_unknown_name("key", key, allowed_keys));
                }
            }
        }
    }

    /// Runs the case on new instances of the routes of `plan`. The specs are put back afterwards.
    pub fn run(&self, plan: &mut ExecutionPlan) -> TestOutcome {
        let start_ms = self.start.as_deref().and_then(time::parse_rfc3339).unwrap_or(DEFAULT_START_MS);
        let recorder = OutputRecorder { case: self, start_ms, outputs_by_target: BTreeMap::new() };
        let mut runner = OfflineRunner::new(std::mem::take(&mut plan.routes), plan.identity.clone(), recorder);
        let mut now_ms = start_ms;
        runner.advance_to(start_ms);
        for input in &self.input {
            now_ms = input.at.map_or(now_ms, |offset| start_ms + offset.ms);
            runner.push(&input.to_delivery(now_ms, &Arena::new()));
        }
        runner.advance_to(self.until.map_or(now_ms, |until| start_ms + until.ms));
        let (OutputRecorder { outputs_by_target, .. }, routes) = runner.finish();
        plan.routes = routes.into_iter().map(Route::into_spec).collect();

        let mut diffs = BTreeMap::new();
        for target in BTreeSet::from_iter(self.expect.keys().chain(outputs_by_target.keys())) {
            let expected: Vec<_> = self.expect.get(target).into_iter().flatten().cloned().map(Json::Object).collect();
            let actual = outputs_by_target.get(target).map_or_default(Vec::as_slice);
            if let Some(diff) = compare::diff_outputs(&expected, actual) {
                diffs.insert(target.clone(), diff);
            }
        }
        TestOutcome { name: self.name.clone(), passed: diffs.is_empty(), diffs }
    }
}

/// Records each target's outputs as JSON, with the keys that `expect` uses.
struct OutputRecorder<'a> {
    case: &'a TestCase,
    start_ms: i64,
    outputs_by_target: BTreeMap<String, Vec<Json>>,
}

impl OutputRecorder<'_> {
    fn record_output(&mut self, route_id: &str, target: &str, output: Json) {
        if self.case.routes.as_ref().is_none_or(|route_ids| route_ids.iter().any(|id| id == route_id)) {
            self.outputs_by_target.entry(target.into()).or_default().push(output);
        }
    }
}

impl OutputObserver for OutputRecorder<'_> {
    fn on_output(&mut self, output: &OfflineOutput) {
        let arena = Arena::new();
        let message = output.to_value(&arena).get("message");
        let body = output.record.decode_message(&arena).map_or(Value::Null, |message| message.body);
        let at = format!("{}s", (output.at_ms - self.start_ms) as f64 / 1e3);
        let recorded =
            json!({"route": output.route, "topic": output.record.topic, "at": at, "body": body, "message": message});
        self.record_output(output.route, output.target, recorded);
    }

    fn on_rejected(&mut self, route_id: &str, delivery: &Delivery, error: &str) {
        self.record_output(
            route_id,
            REJECTED_TARGET,
            json!({"route": route_id, "topic": delivery.topic, "error": error}),
        );
    }
}
