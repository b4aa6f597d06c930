//! Tests of filters, sampling, tumbling windows, script inputs and the stage clock.

mod config_values;

use super::*;

fn build_timestamped_message(timestamp_ms: i64) -> Json {
    json!({"header": {"name": "n", "timestamp_ms": timestamp_ms}, "body": 1})
}

fn create_count_fixture(length: &str) -> RouteFixture {
    RouteFixture::new(json!([{"aggregate": {"window": length, "fn": ["count"]}}]))
}

#[test]
fn filter_operators_compare_as_documented() {
    let values = json!([5, 5.0, "5", "5.0", 6, "10", "abc", true, null]);
    let cases = [
        ("eq", json!(5), json!([5, 5.0, "5", "5.0"])),
        ("==", json!("5"), json!([5, 5.0, "5"])),
        ("ne", json!(5), json!([6, "10", "abc", true, null])),
        (">", json!("5"), json!([6, "10"])),
        ("le", json!(5.5), json!([5, 5.0, "5", "5.0", true])),
        ("contains", json!("b"), json!(["abc"])),
        ("eq", json!(null), json!([null])),
        ("in", json!([5, "abc", true]), json!([5, 5.0, "5", "5.0", "abc", true])),
        ("in", json!(["5", null]), json!([5, 5.0, "5", null])),
        ("between", json!([5.5, 10]), json!([6, "10"])),
        ("matches", json!(r"^\d+$"), json!(["5", "10"])),
        ("exists", json!(null), values.clone()),
    ];
    for (op, value, expected) in cases {
        let mut fixture = RouteFixture::new(json!([{"filter": {"field": "v", "op": op, "value": value}}]));
        fixture.send(values.as_array().unwrap().iter().map(|v| json!({"v": v}))).send([json!({"other": 5})]);
        assert_eq!(fixture.take_values("/v"), expected, "{op} {value}");
    }
}

#[test]
fn filters_combine_with_all_any_and_not() {
    let build_comparison = |op, value| json!({"field": "body", "op": op, "value": value});
    let nested_condition =
        json!({"all": [build_comparison("gt", 1), {"not": build_comparison("eq", 3)}, {"script": "body < 5"}]});
    let mut fixture = RouteFixture::new(json!([{"filter": {"any": [build_comparison("eq", 7), nested_condition]}}]));
    assert_eq!(fixture.send((0..9).map(Json::from)).take_values(""), json!([2, 4, 7]));
}

#[test]
fn sampling_by_time_ignores_the_wall_clock() {
    let mut fixture = RouteFixture::new(json!([{"sample": {"everyMs": 1000}}]));
    fixture.send([json!(1)]).advance_clock(999).send([json!(2)]).now.wall_ms += HOUR_MS;
    fixture.advance_clock(0).send([json!(3)]).advance_clock(1).send([json!(4)]);
    assert_eq!(fixture.take_values(""), json!([1, 4]));
}

#[test]
fn keys_over_max_keys_are_errors_until_others_expire() {
    let mut fixture = RouteFixture::new(json!([{"sample": {"everyMs": 5000, "by": "k", "maxKeys": 2}}]));
    fixture.send([1, 2, 3].map(|k| json!({"k": k}))).advance_clock(5000).send([json!({"k": 4})]);
    assert_eq!((fixture.take_values("/k"), fixture.outputs.errors.len()), (json!([1, 2, 4]), 1));
}

#[test]
fn idle_sample_counters_are_evicted() {
    let mut fixture = RouteFixture::new(json!([{"sample": {"everyN": 5, "by": "k", "maxKeys": 2}}]));
    let build_payloads = |keys: [u8; 2]| keys.map(|k| json!({"k": k}));
    fixture
        .send(build_payloads([1, 2]))
        .advance_clock(23 * HOUR_MS)
        .send(build_payloads([2, 3]))
        .advance_clock(HOUR_MS)
        .send(build_payloads([4, 2]));
    assert_eq!((fixture.take_values("/k"), fixture.outputs.errors.len()), (json!([1, 2, 4]), 1));
}

#[test]
fn reducers_are_exact() {
    let mut fixture =
        RouteFixture::new(json!([{"aggregate": {"window": 3, "fn": ["sum", "min", "max", "first", "last", "count"]}}]));
    let large_integer = (1_i64 << 53) + 1;
    fixture.send([json!([large_integer, "2", true]), json!([1e16, 1.0, -1e16]), json!(["a", null, {"b": 1}, "z"])]);
    assert_eq!(fixture.outputs.messages[0]["body"]["samples"][0]["value"], json!((large_integer + 3) as f64));
    let expected = json!([
        {"sum": large_integer + 3, "min": 1, "max": large_integer, "first": large_integer, "last": true, "count": 3},
        {"sum": 1.0, "min": -1e16, "max": 1e16, "first": 1e16, "last": -1e16, "count": 3},
        {"sum": null, "min": null, "max": null, "first": "a", "last": "z", "count": 4},
    ]);
    assert_eq!(fixture.take_values("/body/agg"), expected);
}

#[test]
fn a_flushed_window_and_its_remainder_are_partial_across_a_restart() {
    let mut fixture = create_count_fixture("10s");
    fixture.send([json!(1)]).advance_clock(4000);
    assert_eq!(fixture.router.flush(FlushScope::TimeWindows, 0..1, &mut fixture.outputs), 1);
    assert_eq!(fixture.take_values("/body/window"), json!([build_window(0, 4000, 1, "partial")]));
    let mut fixture = fixture.restart(None, 500);
    fixture.send([json!(1)]).advance_clock(5500).send([json!(1)]).advance_clock(10_000);
    assert_eq!(
        fixture.take_values("/body/window"),
        json!([build_window(4000, 10_000, 1, "partial"), build_window(10_000, 20_000, 1, "")])
    );
}

#[test]
fn backlog_is_windowed_by_message_timestamp() {
    let mut fixture = create_count_fixture("10m").send([json!(1)]).restart(None, HOUR_MS);
    let before_downtime = build_timestamped_message(5);
    let after_downtime = build_timestamped_message(9 * HOUR_MS);
    fixture.send([
        build_timestamped_message(HOUR_MS + 1),
        before_downtime,
        build_timestamped_message(HOUR_MS + 600_000),
        after_downtime,
        json!(1),
        build_timestamped_message(HOUR_MS + 1_800_000),
    ]);
    fixture.router.clock_mut(LOCAL_SOURCE_INDEX).finish_catch_up();
    let expected = json!([
        build_window(0, 600_000, 3, ""),
        build_window(600_000, 1_200_000, 3, "catchUp"),
        build_window(1_800_000, 2_400_000, 1, "")
    ]);
    assert_eq!(fixture.advance_clock(0).take_values("/body/window"), expected);
}

#[test]
fn a_window_closes_once_when_the_wall_clock_steps_back() {
    let mut fixture = create_count_fixture("10s");
    fixture.send([json!(1)]).advance_clock(9000).now.wall_ms -= 30_000;
    fixture.advance_clock(1200).send([json!(1)]).advance_clock(11_200);
    assert_eq!(
        fixture.take_values("/body/window"),
        json!([build_window(0, 10_000, 1, ""), build_window(10_000, 20_000, 1, "")])
    );
    assert_eq!(fixture.advance_clock(300_000).router.clock_mut(LOCAL_SOURCE_INDEX).now().epoch_ms, fixture.now.wall_ms);

    fixture.send([json!(1)]).now.wall_ms -= HOUR_MS / 2;
    assert_eq!(fixture.advance_clock(1).take_values("/body/window/partial"), json!([true]));
    assert_eq!(fixture.router.clock_mut(LOCAL_SOURCE_INDEX).now().epoch_ms, fixture.now.wall_ms);
}

#[test]
fn windows_saved_under_a_different_config_are_emitted_as_partial() {
    let changed_routes = create_count_fixture("5").routes;
    let mut fixture =
        create_count_fixture("10s").send([json!(1), json!(1)]).advance_clock(100).restart(Some(changed_routes), 0);
    assert_eq!(fixture.advance_clock(0).take_values("/body/window"), json!([build_window(0, 100, 2, "partial")]));
}

#[test]
fn downstream_window_includes_the_last_upstream_result() {
    let build_stage = |length, reducer| json!({"aggregate": {"window": length, "fn": [reducer]}});
    let mut fixture = RouteFixture::new(json!([build_stage("1s", "count"), build_stage("2s", "sum")]));
    fixture.send([json!(1)]).advance_clock(1000).send([json!(1), json!(1)]).advance_clock(1000);
    assert_eq!(fixture.take_values("/body/agg/sum"), json!([3]));
}

fn create_ratio_fixture() -> RouteFixture {
    let inputs = json!({"a": {"signalId": "a", "required": true}, "b": {"signalId": "b", "required": true}});
    RouteFixture::new(json!([{"script": {"source": "inputs.a.value / inputs.b.value", "inputs": inputs}}]))
}

#[test]
fn script_inputs_trigger_on_each_change_per_device() {
    let mut fixture = create_ratio_fixture();
    fixture.send([
        build_update("x", "a", json!([12])),
        build_update("y", "b", json!([1])),
        build_update("x", "b", json!([2, 2, 3])),
        build_update("x", "c", json!([1])),
    ]);
    assert_eq!(fixture.take_values("/body"), json!([6, 4]));
    assert_eq!(
        fixture.restart(None, 300_000).send([build_update("x", "b", json!([3]))]).take_values("/body"),
        json!([4])
    );
    assert_eq!(
        fixture.restart(None, 300_001).send([build_update("x", "b", json!([3]))]).take_values("/body"),
        json!([])
    );
}

#[test]
fn retained_messages_only_initialize_script_inputs() {
    let mut fixture = create_ratio_fixture();
    fixture.send_on("t", build_update("x", "a", json!([8])), true).send_on(
        "t",
        build_update("x", "b", json!([1])),
        true,
    );
    assert_eq!(fixture.send([build_update("x", "b", json!([2]))]).take_values("/body"), json!([4]));
    assert_eq!(RouteFixture::new(json!([])).send_on("t", json!(1), true).take_values(""), json!([]));
}

#[test]
fn publishing_to_a_reserved_or_subscribed_topic_is_an_error() {
    let mut fixture = RouteFixture::new(json!([]));
    fixture.router.set_source_echo(LOCAL_SOURCE_INDEX, true);
    fixture
        .send_on("ecv1/x/plc/state", build_update("x", "a", json!([1])), false)
        .send([json!(1), build_update("x", "a", json!([1]))]);
    assert!(
        fixture.outputs.errors[0].contains("reserved") && fixture.outputs.errors[1].contains("come back"),
        "{:?}",
        fixture.outputs.errors
    );
    let own_output = fixture.outputs.messages.remove(0);
    assert_eq!(own_output["identity"]["instance"], "r");
    assert_eq!(fixture.send([own_output]).take_values(""), json!([]));
}

#[test]
fn drop_on_overflow_preserves_the_queue_order() {
    let mut fixture =
        RouteFixture::from_routes(json!([{"id": "r", "subscribe": ["#"], "onOverflow": "drop", "maxQueue": 2}]));
    fixture.outputs.is_full = true;
    fixture.send((1..=5).map(Json::from)).outputs.is_full = false;
    while fixture.router.process_queued(&mut fixture.outputs) {}
    assert_eq!(
        (fixture.send([json!(6)]).take_values(""), fixture.router.routes[0].stats.dropped),
        (json!([1, 2, 6]), 3)
    );
}
