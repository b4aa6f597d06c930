//! Tests counters, alarms and numeric stages with the irregular values that devices send.

use super::*;

/// Returns the `delta` of each window, where each of `windows` lists the readings of one window.
/// The stage is restored from its saved state after every reading.
fn compute_deltas(rollover: Json, windows: Json) -> Json {
    let mut fixture =
        RouteFixture::new(json!([{"aggregate": {"window": "1m", "fn": ["delta"], "rollover": rollover}}]));
    let mut deltas = Vec::new();
    for readings in windows.as_array().unwrap() {
        for reading in readings.as_array().unwrap() {
            fixture = fixture.send([reading.clone()]).restart(None, 0);
        }
        deltas.push(fixture.advance_clock(60_000).take_values("/body/agg/delta")[0].clone());
    }
    deltas.into()
}

fn count_unusable(fixture: &RouteFixture) -> u64 {
    fixture.router.routes[0].stages().map(|stage| stage.unusable).sum()
}

fn build_samples(samples: &[(i64, &str)]) -> Json {
    json!({"samples": Vec::from_iter(samples.iter().map(|(value, quality)| json!({"value": value, "quality": quality})))})
}

#[test]
fn counters_distinguish_resets_from_outliers() {
    let with_bad_sample = build_samples(&[(500, "GOOD"), (3, "BAD"), (4, "BAD"), (9000, "BAD"), (506, "GOOD")]);
    for (windows, expected) in [
        (json!([[810.5, 811.0, 810.75, 811.0, 811.25]]), json!([0.75])),
        (json!([[10, 30, 20, 40]]), json!([30])),
        (json!([[10, 30, 20], [40], [70]]), json!([40, 0, 20])),
        (json!([[9000, 9004, 0, 0, 9007]]), json!([7])),
        (json!([[9000, 9004, 0], [9007]]), json!([4, 3])),
        (json!([[9000, 9004, 0, 2, 5]]), json!([9])),
        (json!([[9000, 9004, 2], [5]]), json!([6, 3])),
        (json!([[9000], [0], [6, 8]]), json!([0, 0, 8])),
        (json!([[100, 104, -30, -25]]), json!([9])),
        (json!([[with_bad_sample]]), json!([6])),
    ] {
        assert_eq!(compute_deltas(Json::Null, windows.clone()), expected, "{windows}");
    }
}

#[test]
fn counters_wrap_at_rollover() {
    for (windows, expected) in [
        (json!([[65_500, 65_535, 0], [20]]), json!([36, 20])),
        (json!([[32_760], [-32_766, -32_760]]), json!([0, 16])),
        (json!([[65_520, 4, 65_530, 9]]), json!([25])),
        (json!([[40_000, 0, 40_005]]), json!([5])),
        (json!([[-20_000, 0, -19_995]]), json!([5])),
        (json!([[20_000, 3, 10]]), json!([10])),
        (json!([[40_000, 0, 3, 10]]), json!([10])),
    ] {
        assert_eq!(compute_deltas(json!(65_536), windows.clone()), expected, "{windows}");
    }
    assert_eq!(compute_deltas(json!(2_f64.powi(64)), json!([[u64::MAX - 1, 3]])), json!([5]));
    let build_route = |reducer, rollover| {
        build_single_route(json!([{"aggregate": {"window": "1m", "fn": [reducer], "rollover": rollover}}]))
    };
    assert_config_error(build_route("avg", 100), "applies only to");
    assert_config_error(build_route("rate", 0), "greater than 1");
}

#[test]
fn alarm_ignores_messages_without_a_usable_value() {
    for (op, operand) in [("gt", json!(80)), ("eq", json!(95)), ("in", json!([95])), ("between", json!([90, 99]))] {
        let when = json!({"field": "samples[].value", "op": op, "value": operand});
        let mut fixture = RouteFixture::new(json!([{"alarm": {"when": when, "for": "10s"}}]));
        let unusable = [
            json!({"battery": 3}),
            json!({"samples": [{"value": null}]}),
            json!({"samples": [{"value": "offline"}]}),
            json!({"samples": [{"value": "3.9bar"}]}),
            build_samples(&[(0, "BAD")]),
        ];
        fixture.send([build_samples(&[(95, "GOOD")])]).send(unusable.clone()).advance_clock(10_000).send(unusable);
        assert_eq!(fixture.take_values("/body/alarm/state"), json!(["raised"]), "{op}");
        assert_eq!(fixture.outputs.errors, [r#""3.9bar" at "samples[].value" is not a number"#; 2]);
        assert_eq!(count_unusable(&fixture), 6);
        fixture.send([build_samples(&[(20, "GOOD"), (95, "BAD")])]);
        assert_eq!(fixture.take_values("/body/alarm/value"), json!([20]), "{op}");
    }
}

#[test]
fn alarm_conditions_use_three_valued_logic() {
    let build_comparison = |field| json!({"field": field, "op": "gt", "value": 5});
    let both = [build_comparison("a"), build_comparison("b")];
    for (when, inputs) in [
        (json!({"all": both}), [json!({"a": 9, "b": 9}), json!({"a": 9}), json!({"b": 1})]),
        (json!({"any": both}), [json!({"b": 9}), json!({"a": 1}), json!({"a": 1, "b": 1})]),
        (json!({"not": both[0]}), [json!({"a": 1}), json!({"b": 1}), json!({"a": 9})]),
        (json!({"field": "a", "value": "offline"}), [json!({"a": "offline"}), json!({"a": null}), json!({"a": "up"})]),
        (json!({"quality": "BAD"}), [build_samples(&[(0, "BAD")]), json!({}), build_samples(&[(0, "GOOD")])]),
    ] {
        let mut fixture = RouteFixture::new(json!([{"alarm": {"when": when}}]));
        let states = inputs.map(|input| fixture.send([input]).take_values("/body/alarm/state"));
        assert_eq!(json!(states), json!([["raised"], [], ["cleared"]]), "{when}");
    }
}

#[test]
fn window_quality_shows_unusable_values() {
    for (values, average, quality, unusable_count) in [
        (json!([true, false, "2,5", "0.5"]), json!(1.0), "GOOD", 0),
        (json!([4, "1,200", null]), json!(4.0), "UNCERTAIN", 2),
        (json!(["7 bar", "offline"]), json!(null), "BAD", 2),
    ] {
        let mut fixture = RouteFixture::new(json!([{"aggregate": {"window": "1s", "fn": ["avg"]}}]));
        let sample = fixture.send([build_update("d", "s", values)]).advance_clock(1000).take_values("/body/samples/0");
        assert_eq!((&sample[0]["value"], &sample[0]["quality"]), (&average, &json!(quality)));
        assert_eq!(count_unusable(&fixture), unusable_count);
    }
    let mut fixture = RouteFixture::new(json!([{"aggregate": {"window": "1s", "fn": ["last", "timeInState"]}}]));
    assert_eq!(
        fixture.send([json!("RUN")]).advance_clock(1000).take_values("/body/samples/0/quality"),
        json!(["GOOD"])
    );
}

#[test]
fn numeric_stages_count_unusable_values() {
    for stage in [
        json!({"filter": {"field": "v", "op": "gt", "value": 0}}),
        json!({"deadband": {"absolute": 1, "value": "v"}}),
        json!({"swingingDoor": {"deviation": 1, "value": "v"}}),
    ] {
        let mut fixture = RouteFixture::new(json!([stage]));
        fixture.send([json!({"v": true}), json!({"v": "2,5"}), json!({"v": "3 kg"})]);
        assert_eq!(fixture.take_values("/v")[0], json!(true), "{stage}");
        assert_eq!(count_unusable(&fixture), 1, "{stage}");
    }
}

#[test]
fn keys_pair_with_values_in_the_same_container() {
    let rows = [json!({"name": "temp", "v": 20}), json!({"name": "speed", "v": 900})];
    for (prefix, body) in [
        ("rows[]", json!({"rows": rows})),
        ("a[1].*", json!({"a": [0, {"x": rows[0], "y": rows[1]}]})),
        ("a[].rows[]", json!({"a": [{"rows": [rows[0]]}, {"rows": [rows[1]]}]})),
    ] {
        let by = format!("{prefix}.name");
        let value = format!("{prefix}.v");
        let mut fixture =
            RouteFixture::new(json!([{"aggregate": {"window": "1s", "fn": ["sum"], "by": by, "value": value}}]));
        let mut fixture = fixture.send([body.clone()]).restart(None, 0);
        let results = fixture.send([body.clone()]).advance_clock(1000).take_values("/body");
        let sums =
            results.as_array().unwrap().iter().map(|result| json!([result["signal"]["id"], result["agg"]["sum"]]));
        assert_eq!(Json::from_iter(sums), json!([["temp", 40], ["speed", 1800]]), "{prefix}");

        let mut fixture =
            RouteFixture::new(json!([{"alarm": {"by": by, "when": {"field": value, "op": "gt", "value": 99}}}]));
        assert_eq!(fixture.send([body]).take_values("/body/signal/id"), json!(["speed"]), "{prefix}");
    }
    let mut fixture =
        RouteFixture::new(json!([{"deadband": {"absolute": 5, "by": "rows[].name", "value": "rows[].v"}}]));
    let changed_row = json!({"name": "speed", "v": 950});
    fixture.send([json!({"rows": rows}), json!({"rows": [rows[0], changed_row]})]);
    assert_eq!(fixture.take_values("/rows"), json!([[rows[0]], [rows[1]], [changed_row]]));
}

#[test]
fn time_paths_use_format_and_time_zone() {
    let time = json!({"path": "t", "format": "%d.%m.%Y %H:%M"});
    let build_fixture = |stage| {
        RouteFixture::from_routes(
            json!([{"id": "r", "subscribe": ["#"], "timeZone": "Asia/Tokyo", "pipeline": [stage]}]),
        )
    };
    let mut fixture = build_fixture(json!({"aggregate": {"window": "1m", "fn": ["sum"], "value": "v", "time": time}}));
    fixture.send([json!({"t": "01.01.1970 09:30", "v": 1})]).flush();
    assert_eq!(fixture.take_values("/body/window/startMs"), json!([HOUR_MS / 2]));

    // The points are on one line by their timestamps, so the middle one is dropped.
    let mut fixture = build_fixture(json!({"swingingDoor": {"deviation": 0.1, "value": "v", "time": time}}));
    fixture.send([10, 11, 19].map(|minute| json!({"t": format!("01.01.1970 09:{minute}"), "v": minute}))).flush();
    assert_eq!(fixture.take_values("/v"), json!([10, 19]));
}
