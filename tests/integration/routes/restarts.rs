//! Checks that each stateful stage produces the same outputs with and without restarts from its saved state.

use super::*;
use crate::support::get_fixture_path;

fn list_stateful_stages() -> Vec<Json> {
    let plain_reducers = json!(["sum", "first", "last", "stddev", "range", "p90"]);
    let series_reducers = json!(["twavg", "delta", "rate", "timeInState", "entries"]);
    let window_configs = [
        json!({"window": "2s"}),
        json!({"window": "4s", "every": "1s"}),
        json!({"gap": "700ms"}),
        json!({"window": {"onChange": "batch"}}),
    ];
    let time_configs = [json!(null), json!({"path": "tMs", "lateness": "500ms"}), json!({"path": "tMs", "idle": "1s"})];
    let mut stages = vec![
        json!({"aggregate": {"window": 7, "value": "v", "fn": series_reducers}}),
        json!({"deadband": {"absolute": 3, "value": "v", "maxSilence": "2s"}}),
        json!({"swingingDoor": {"deviation": 3, "value": "v", "maxSilence": "2s"}}),
        json!({"alarm": {"when": {"field": "v", "op": "gt", "value": 3}, "for": "500ms"}}),
        json!({"alarm": {"silentFor": "900ms"}}),
    ];
    for mut config in window_configs {
        for (time, reducers) in time_configs.iter().flat_map(|time| [(time, &plain_reducers), (time, &series_reducers)])
        {
            config["value"] = json!("v");
            config["time"] = time.clone();
            config["fn"] = reducers.clone();
            stages.push(json!({"aggregate": config}));
        }
    }
    stages
}

fn send_random_message(fixture: &mut RouteFixture, step: i64, input_rng: &mut fastrand::Rng) {
    fixture.advance_clock(input_rng.i64(0..400));
    let body =
        json!({"v": input_rng.i64(0..10), "tMs": fixture.now.wall_ms - input_rng.i64(0..900), "batch": step / 20});
    fixture.send_on(["a", "b", "c"][input_rng.usize(..3)], body, false);
}

/// Runs `stage` on seeded random input, and returns its formatted outputs and its error count.
fn collect_outputs(stage: &Json, seed: u64, has_restarts: bool) -> (Vec<String>, usize) {
    let mut input_rng = fastrand::Rng::with_seed(seed);
    let mut commit_rng = fastrand::Rng::with_seed(seed + 1);
    let mut fixture = RouteFixture::new(json!([stage]));
    let mut outputs = RecordedOutputs::default();
    for step in 0..300 {
        send_random_message(&mut fixture, step, &mut input_rng);
        if input_rng.u8(..50) == 0 {
            fixture.flush();
        }
        match commit_rng.u8(..10) {
            0 if has_restarts => {
                let restarted = fixture.restart(None, 0);
                outputs.append(fixture.outputs);
                fixture = restarted;
            }
            1..5 => fixture.commit(commit_rng.u8(..20) == 0),
            _ => {}
        }
    }
    fixture.advance_clock(HOUR_MS);
    outputs.append(fixture.outputs);
    let bodies = outputs.messages.iter().map(|message| message.get("body").unwrap_or(message));
    let mut lines: Vec<_> =
        outputs.destinations.iter().zip(bodies).map(|((label, ..), body)| format!("{label} {body}")).collect();
    // The order of keys with equal deadlines is unspecified, so the lines are grouped by target and topic.
    lines.sort_by_key(|line| line[..7].to_owned());
    (lines, outputs.errors.len())
}

impl RecordedOutputs {
    fn append(&mut self, later: RecordedOutputs) {
        self.messages.extend(later.messages);
        self.destinations.extend(later.destinations);
        self.errors.extend(later.errors);
    }
}

#[test]
fn restarts_do_not_change_the_outputs() {
    for (seed, stage) in (0..).zip(list_stateful_stages()) {
        let expected = collect_outputs(&stage, seed, false);
        assert!(expected.0.len() > 10, "{stage}");
        assert_eq!(collect_outputs(&stage, seed, true), expected, "{stage}");
    }
}

/// The content of a fixture file. For each stage: its config, the clock in milliseconds, its saves, and the result
/// of [`resume_from_saves`] when the file was generated.
type StoredStages = Vec<(String, i64, Vec<Vec<u8>>, String)>;

fn resume_from_saves(stage: &str, clock_ms: i64, saves: &[Vec<u8>]) -> String {
    let mut fixture = RouteFixture::new(json!([stage.parse::<Json>().unwrap()]));
    fixture.advance_clock(clock_ms - HOUR_MS).restore_stages(saves);
    let results =
        fixture.send_on("a", json!({"v": 5, "tMs": clock_ms}), false).advance_clock(HOUR_MS).flush().take_values("");
    Json::from_iter(results.as_array().unwrap().iter().map(|result| result.get("body").unwrap_or(result).clone()))
        .to_string()
}

fn generate_stored_stages() -> StoredStages {
    let mut stored = StoredStages::new();
    for stage in list_stateful_stages() {
        let mut fixture = RouteFixture::new(json!([stage]));
        let mut input_rng = fastrand::Rng::with_seed(1);
        for step in 0..30 {
            send_random_message(&mut fixture, step, &mut input_rng);
            fixture.commit(step == 20);
        }
        let saves = fixture.journal.remove(0);
        let results = resume_from_saves(&stage.to_string(), fixture.now.wall_ms, &saves);
        stored.push((stage.to_string(), fixture.now.wall_ms, saves, results));
    }
    stored
}

/// Replaces each numeric `delta` and `rate` in `results` by 0. The fixtures' inputs are random rather than a counter,
/// and their results were recorded when every decrease counted as a reset.
fn mask_counter_results(results: &str) -> String {
    regex::Regex::new(r#""(delta|rate)":[0-9.e+-]+"#).unwrap().replace_all(results, r#""$1":0"#).into()
}

/// The fixture files must never change. For a new format version, set `STORE=<file>` to generate another.
#[test]
fn stage_state_of_each_format_version_restores() {
    if let Some(file) = std::env::var_os("STORE") {
        let stored = generate_stored_stages();
        std::fs::write(file, zstd::encode_all(&postcard::to_vec(&stored).unwrap()[..], 19).unwrap()).unwrap();
    }
    for name in ["state-v1.zst", "state-v2.zst"] {
        let file = std::fs::File::open(get_fixture_path("stage_state").join(name)).unwrap();
        let stored: StoredStages = postcard::from_bytes(&zstd::decode_all(file).unwrap()).unwrap();
        for (stage, clock_ms, saves, results) in stored {
            let actual = resume_from_saves(&stage, clock_ms, &saves);
            assert_eq!(mask_counter_results(&actual), mask_counter_results(&results), "{stage}");
        }
    }
}

#[test]
fn every_value_is_in_exactly_one_window_or_is_late() {
    let non_overlapping_stages = list_stateful_stages()
        .into_iter()
        .filter(|stage| stage["aggregate"].is_object() && stage["aggregate"]["every"].is_null());
    for (seed, stage) in (0..).zip(non_overlapping_stages) {
        let mut fixture = RouteFixture::new(json!([stage]));
        let mut input_rng = fastrand::Rng::with_seed(seed);
        for step in 0..300 {
            fixture.advance_clock(input_rng.i64(0..1500));
            let body = json!({"v": 1, "tMs": fixture.now.wall_ms - input_rng.i64(0..3000), "batch": step / 9});
            fixture.send([body]);
            if input_rng.u8(..20) == 0 {
                fixture.flush();
            }
        }
        fixture.router.flush(FlushScope::AllWindows, 0..1, &mut fixture.outputs);
        let counts = fixture.take_values("/body/window/count");
        let total_count: u64 = counts.as_array().unwrap().iter().filter_map(Json::as_u64).sum();
        assert_eq!(total_count as usize + fixture.outputs.errors.len(), 300, "{stage}");
    }
}
