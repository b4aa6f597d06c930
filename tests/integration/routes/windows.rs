//! Tests of hopping, session, batch, shift and event-time windows.
//!
//! `tests/e2e/routes/test_windows.py` checks their sums against DuckDB.

mod clock_steps;

use super::*;

fn create_aggregate_fixture(config: Json) -> RouteFixture {
    RouteFixture::new(json!([{"aggregate": config}]))
}

/// Removes the results, and formats each as `<start>..<end> <value of the first reducer>`.
///
/// The bounds are in seconds from the clock's start, and a partial window has `~` after them.
fn take_formatted_results(fixture: &mut RouteFixture) -> String {
    let format_result = |body: &Json| {
        let [start, end] =
            ["startMs", "endMs"].map(|key| (body["window"][key].as_i64().unwrap() - HOUR_MS) as f64 / 1000.0);
        let partial_marker = if body["window"]["partial"] == true { "~" } else { "" };
        format!("{start}..{end}{partial_marker} {}", body["agg"].as_object().unwrap().values().next().unwrap())
    };
    Vec::from_iter(fixture.take_values("/body").as_array().unwrap().iter().map(format_result)).join(", ")
}

/// Returns a reading whose event time is `seconds` after the clock's start.
fn build_reading(seconds: i64, value: i64) -> Json {
    json!({"tsMs": HOUR_MS + seconds * 1000, "v": value})
}

#[test]
fn hopping_windows_overlap_and_continue_after_a_flush() {
    let mut fixture = create_aggregate_fixture(json!({"window": "3s", "every": "1s", "fn": ["sum"]}));
    fixture
        .send([json!(1)])
        .advance_clock(1000)
        .send([json!(2)])
        .advance_clock(500)
        .flush()
        .send([json!(4)])
        .advance_clock(60_000);
    assert_eq!(take_formatted_results(&mut fixture), "-2..1 1, -1..1.5~ 3, 1.5..2~ 4, 0..3 7, 1..4 6");
}

#[test]
fn a_gap_closes_a_window() {
    let mut fixture = create_aggregate_fixture(json!({"gap": "5s", "fn": ["sum"]}));
    fixture.send([json!(1)]).advance_clock(4000).send([json!(2)]).advance_clock(4999);
    assert_eq!(take_formatted_results(&mut fixture), "");
    assert_eq!(take_formatted_results(fixture.advance_clock(1).send([json!(4)]).flush()), "0..4 3, 9..9~ 4");
}

#[test]
fn batch_window_closes_when_its_field_changes() {
    let mut fixture = create_aggregate_fixture(json!({"window": {"onChange": "order"}, "value": "v", "fn": ["sum"]}));
    for body in [json!({"order": "A", "v": 1}), json!({"v": 2}), json!({"order": "B", "v": 4})] {
        fixture.send([body]).advance_clock(1000);
    }
    assert_eq!(fixture.outputs.messages[0]["body"]["window"]["batch"], "A");
    fixture.flush().send([json!({"order": "B", "v": 8})]).advance_clock(1000).send([json!({"order": "C", "v": 0})]);
    assert_eq!(take_formatted_results(&mut fixture), "0..2 3, 2..2~ 4, 3..4~ 8");
}

#[test]
fn shift_windows_use_the_configured_time_zone() {
    let mut fixture =
        create_aggregate_fixture(json!({"window": {"at": ["14:00", "6:00"], "zone": "Asia/Kolkata"}, "fn": ["sum"]}));
    fixture.send([json!(1)]).advance_clock(8 * HOUR_MS).send([json!(2)]).advance_clock(24 * HOUR_MS);
    assert_eq!(take_formatted_results(&mut fixture), "-1800..27000 1, 27000..84600 2");
}

#[test]
fn composite_key_appears_in_the_result() {
    let mut fixture = create_aggregate_fixture(json!({"window": 2, "by": ["a", "b"], "value": "a", "fn": ["sum"]}));
    fixture.send([(1, "x"), (1, "y"), (2, "y"), (1, "y")].map(|(a, b)| json!({"a": a, "b": b})));
    let body = &fixture.take_values("/body")[0];
    assert_eq!((&body["signal"], &body["key"]), (&json!({"id": "1/y"}), &json!([1, "y"])));
}

#[test]
fn series_reducers_continue_from_the_previous_window() {
    let mut fixture = create_aggregate_fixture(
        json!({"window": "10s", "fn": ["twavg", "delta", "rate", "timeInState", "transitions", "entries"]}),
    );
    fixture
        .send([json!(10)])
        .advance_clock(24_000)
        .send([json!(20)])
        .advance_clock(1000)
        .send([json!(5)])
        .advance_clock(5000);
    let times = json!({"10": 4000, "20": 1000, "5": 5000});
    let entries = json!({"20": 1, "5": 1});
    let expected =
        json!({"twavg": 8.5, "delta": 15, "rate": 0.6, "timeInState": times, "transitions": 2, "entries": entries});
    assert_eq!(fixture.take_values("/body/agg")[1], expected);
}

#[test]
fn percentiles_are_exact_for_small_windows_and_approximate_for_large_ones() {
    let mut rng = fastrand::Rng::with_seed(3);
    type Distribution = fn(f64) -> f64;
    let cases: [(usize, f64, Distribution); 4] = [
        (512, 1e-15, |uniform| uniform * 200.0 - 100.0),
        (20_000, 1e-5, |uniform| 101_325.0 + uniform * 50.0),
        (20_000, 0.008, |uniform| if uniform < 0.001 { 3.4e38 } else { (uniform * 40.0).exp() }),
        (20_000, 0.008, |uniform| -uniform),
    ];
    for (count, max_relative_error, distribution) in cases {
        let mut values = Vec::from_iter((0..count).map(|_| distribution(rng.f64())));
        let mut fixture = create_aggregate_fixture(json!({"window": count, "fn": ["p1", "median", "p99"]}));
        let actual = fixture.send(values.chunks(100).map(|chunk| json!(chunk))).take_values("/body/agg");
        values.sort_by(f64::total_cmp);
        for (name, quantile) in [("p1", 0.01), ("median", 0.5), ("p99", 0.99)] {
            let rank = (count - 1) as f64 * quantile;
            let exact = values[rank as usize] * (1.0 - rank.fract()) + values[rank as usize + 1] * rank.fract();
            assert!(
                (actual[0][name].as_f64().unwrap() / exact - 1.0).abs() <= max_relative_error,
                "{name}: {actual} for {exact}"
            );
        }
    }
}

fn create_event_time_fixture(reducer: &str, time: Json) -> RouteFixture {
    create_aggregate_fixture(json!({"window": "10s", "value": "v", "fn": [reducer], "time": time}))
}

#[test]
fn event_time_window_accepts_samples_until_it_closes() {
    let mut fixture = create_event_time_fixture("sum", json!({"path": "tsMs", "onLate": "stream:a"}));
    fixture.send([build_reading(9, 1), build_reading(14, 2), build_reading(0, 4), build_reading(15, 8)]);
    assert_eq!(take_formatted_results(&mut fixture), "0..10 5");
    assert_eq!(
        fixture.send([build_reading(9, 16), build_reading(3601, 32)]).take_routed_values("/v"),
        ["stream:a t 16", "stream:a t 32"]
    );
    assert_eq!(take_formatted_results(fixture.advance_clock(30_000)), "10..20 10");
    assert!(fixture.send([json!({"v": 1})]).outputs.errors[0].contains("there is no time"));
}

#[test]
fn clock_skew_of_one_key_does_not_affect_other_keys() {
    let mut fixture = create_event_time_fixture("sum", json!("tsMs"));
    fixture
        .send([build_reading(0, 1)])
        .send_on("fast", build_reading(3000, 2), false)
        .send_on("slow", build_reading(-3000, 4), false)
        .send([build_reading(1, 8), build_reading(20, 0)]);
    assert_eq!((take_formatted_results(&mut fixture), fixture.outputs.errors.len()), ("0..10 9".into(), 0));
}

#[test]
fn idle_timeout_closes_a_window_early_only_if_configured() {
    let create_hourly_fixture =
        |time| create_aggregate_fixture(json!({"window": "1h", "value": "v", "fn": ["sum"], "time": time}));
    let cases = [(json!("tsMs"), "0..3600 3"), (json!({"path": "tsMs", "idle": "30s"}), "0..3600~ 1, 0.001..3600~ 2")];
    for (time, expected) in cases {
        assert_eq!(
            take_formatted_results(
                create_hourly_fixture(time)
                    .send([build_reading(0, 1)])
                    .advance_clock(60_000)
                    .send([build_reading(60, 2)])
                    .advance_clock(1000)
                    .advance_clock(30_000)
                    .advance_clock(HOUR_MS)
            ),
            expected
        );
    }
}

#[test]
fn only_the_late_samples_of_a_message_go_to_on_late() {
    let time = json!({"path": "samples[].sourceTs", "lateness": "0s", "onLate": "stream:a"});
    let mut fixture = create_aggregate_fixture(json!({"window": "1s", "fn": ["first"], "time": time}));
    let build_samples = |times: &[&str]| json!({"samples": Json::from_iter(times.iter().map(|time| json!({"value": time, "sourceTs": format!("1970-01-01T02:00:{time}+01:00")})))});
    fixture.send([build_samples(&["05.5", "01", "05"])]).take_values("");
    assert_eq!(
        fixture.send([build_samples(&["05.2", "02"])]).take_routed_values("/samples/0/value"),
        [r#"stream:a t "02""#]
    );
    assert_eq!(take_formatted_results(fixture.advance_clock(30_000)), r#"5..6 "05""#);
}

#[test]
fn timestamp_unit_is_detected() {
    let mut fixture = RouteFixture::new(json!([{"toSignals": {"time": "t"}}]));
    let epoch_ms = 1_798_761_600_123_i64;
    let times = [
        json!(1_798_761_600.123),
        json!(epoch_ms),
        json!(epoch_ms * 1000 + 9),
        json!((epoch_ms * 1_000_000).to_string()),
    ];
    fixture.send(times.map(|time| json!({"t": time, "v": 1}))).send([json!({"t": "2027-01-01 00:00", "v": 1})]);
    assert_eq!(fixture.take_values("/body/samples/0/sourceTs"), json!(vec!["2027-01-01T00:00:00.123Z"; 4]));
    assert!(fixture.outputs.errors[0].contains("is not a time"));
}

#[test]
fn invalid_window_configs_are_rejected() {
    let cases = [
        (json!({"window": "1m", "every": "7s"}), "a whole number of times"),
        (json!({"window": "1d", "every": "1s"}), "more than 10,000 windows"),
        (json!({"window": "1m", "gap": "1s"}), "exactly one of"),
        (json!({"window": 5, "time": "t"}), "does not support event time"),
        (json!({"window": {"at": ["25:00"]}}), "not a time of day"),
        (json!({"window": {"at": ["06:00"], "zone": "Berlin"}}), "unknown time zone"),
        (json!({"window": "1s", "time": "rows[].t"}), "through the same one"),
        (json!({"window": "1s", "time": {"path": "t", "onLate": "stream:c"}}), "time.onLate: unknown stream"),
    ];
    for (mut config, expected) in cases {
        config["fn"] = json!(["avg"]);
        let errors = load_routes(&build_single_route(json!([{"aggregate": config}]))).err().unwrap();
        assert!(errors.iter().any(|error| error.contains(expected)), "{errors:?}");
    }
}
