//! Tests of the deadband, swinging door and alarm stages.

use super::*;

#[test]
fn deadband_passes_only_changes_over_the_threshold() {
    let values = json!([20.0, 20.1, 20.2, 20.15, "20.25", "fault", "fault", 20.2, 19.9]);
    let cases = [
        (json!({"absolute": 0.1}), json!([20.0, 20.2, "fault", 20.2, 19.9])),
        (json!({"percent": 1.2}), json!([20.0, "20.25", "fault", 20.2, 19.9])),
    ];
    for (config, expected) in cases {
        assert_eq!(
            RouteFixture::new(json!([{"deadband": config}])).send(values.as_array().unwrap().clone()).take_values(""),
            expected
        );
    }
}

#[test]
fn deadband_filters_each_sample_and_passes_quality_changes_and_max_silence() {
    let mut fixture = RouteFixture::new(json!([{"deadband": {"absolute": 5, "maxSilence": "1m"}}]));
    let mut bad_quality_update = build_update("d", "s", json!([9]));
    bad_quality_update["body"]["samples"][0]["quality"] = json!("BAD");
    fixture
        .send([build_update("d", "s", json!([1, 2, 9, 10])), bad_quality_update.clone(), bad_quality_update.clone()])
        .advance_clock(60_000)
        .send([bad_quality_update]);
    let lengths = fixture
        .take_values("/body/samples")
        .as_array()
        .unwrap()
        .iter()
        .map(|samples| samples.as_array().unwrap().len())
        .collect::<Vec<_>>();
    assert_eq!(lengths, [2, 1, 1]);
}

#[test]
fn swinging_door_emits_segment_endpoints_unchanged() {
    let mut fixture = RouteFixture::new(json!([{"swingingDoor": {"deviation": 0.1, "maxSilence": "1m"}}]));
    for value in [0, 1, 2, 3, 3, 3] {
        fixture.send([build_update("d", "s", json!([value]))]).advance_clock(1000);
    }
    assert_eq!(fixture.outputs.messages[1]["header"]["uuid"], "u");
    assert_eq!(fixture.take_values("/body/samples/0/value"), json!([0, 3]));
    assert_eq!(fixture.advance_clock(60_000).take_values("/body/samples/0/value"), json!([3]));
}

/// Returns 200 points, each a time in milliseconds and a value, on a noisy line whose slope changes at random.
fn generate_noisy_ramps(rng: &mut fastrand::Rng) -> Vec<(i64, f64)> {
    let noise_amplitude = rng.f64() * 2.0;
    let mut time_ms = 0;
    let mut value = 0.0;
    let mut slope = 0.0;
    let mut points = Vec::new();
    for _ in 0..200 {
        if rng.u8(..20) == 0 {
            slope = rng.f64() * 4.0 - 2.0;
        }
        time_ms += rng.i64(1..2000);
        value += slope;
        points.push((time_ms, value + rng.f64() * noise_amplitude));
    }
    points
}

#[test]
fn swinging_door_interpolation_error_is_within_the_deviation() {
    let mut input_count = 0;
    let mut output_count = 0;
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let deviation = rng.f64() * 2.0;
        let points = generate_noisy_ramps(&mut rng);
        let mut fixture = RouteFixture::new(json!([{"swingingDoor": {"deviation": deviation, "maxSilence": "1m"}}]));
        for chunk in points.chunks(rng.usize(1..8)) {
            let samples =
                Json::from_iter(chunk.iter().map(|(time_ms, value)| json!({"sourceTsMs": time_ms, "value": value})));
            fixture.send([json!({"samples": samples})]).advance_clock(rng.i64(0..3000));
        }
        let messages = fixture.flush().take_values("/samples");
        let samples = messages.as_array().unwrap().iter().flat_map(|samples| samples.as_array().unwrap());
        let polyline = Vec::from_iter(
            samples.map(|sample| (sample["sourceTsMs"].as_i64().unwrap(), sample["value"].as_f64().unwrap())),
        );
        assert!(polyline.iter().all(|sample| points.contains(sample)) && polyline.is_sorted_by(|a, b| a.0 < b.0));
        for &(time_ms, value) in &points {
            let segment = polyline.windows(2).find(|segment| (segment[0].0..=segment[1].0).contains(&time_ms)).unwrap();
            let interpolated = segment[0].1
                + (segment[1].1 - segment[0].1) * (time_ms - segment[0].0) as f64
                    / (segment[1].0 - segment[0].0) as f64;
            assert!((interpolated - value).abs() <= deviation + 1e-9, "seed {seed} at {time_ms}");
        }
        input_count += points.len();
        output_count += polyline.len();
    }
    assert!(output_count * 2 < input_count, "{output_count} of {input_count}");
}

fn build_temperature_alarm(limit: i64) -> Json {
    let build_comparison = |op, value| json!({"field": "body", "op": op, "value": value});
    build_single_route(
        json!([{"alarm": {"when": build_comparison("gt", limit), "clear": build_comparison("lt", 70), "for": "10s", "name": "hot"}}]),
    )
}

#[test]
fn alarm_is_raised_once_and_cleared_once() {
    let mut fixture = RouteFixture::from_routes(build_temperature_alarm(80));
    fixture.send([json!(90)]).advance_clock(9000).send([json!(80), json!(91)]).advance_clock(9000).send([json!(92)]);
    assert_eq!(fixture.take_values(""), json!([]));
    let raised = json!({"name": "hot", "state": "raised", "active": true, "sinceMs": HOUR_MS + 9000, "value": 91});
    assert_eq!(
        fixture.advance_clock(1000).send([json!(95), json!(75)]).advance_clock(HOUR_MS).take_values("/body/alarm"),
        json!([raised])
    );
    assert_eq!(
        fixture.reload(build_temperature_alarm(85)).send([json!(60), json!(60)]).take_values("/body/alarm/state"),
        json!(["cleared"])
    );
}

#[test]
fn silent_for_alarm_excludes_processor_downtime() {
    let mut fixture = RouteFixture::new(json!([{"alarm": {"silentFor": "1m"}}]));
    let mut fixture = fixture.send([build_update("d", "s", json!([1]))]).advance_clock(59_000).restart(None, HOUR_MS);
    fixture.router.clock_mut(LOCAL_SOURCE_INDEX).finish_catch_up();
    assert_eq!(fixture.advance_clock(999).take_values(""), json!([]));
    assert_eq!(fixture.advance_clock(1).take_values("/body/signal/id"), json!(["s"]));
    assert_eq!(
        fixture
            .advance_clock(HOUR_MS)
            .send([build_update("d", "s", json!([2]))])
            .advance_clock(60_000)
            .take_values("/body/alarm/active"),
        json!([false, true])
    );
}
