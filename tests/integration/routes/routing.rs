//! Tests of branches, error handling, route chains, topic templates, output formats, taps and reloads.

use super::*;

fn build_greater_than(limit: i64) -> Json {
    json!({"field": "body", "op": "gt", "value": limit})
}

fn build_sum_stage(length: &str) -> Json {
    json!({"aggregate": {"window": length, "fn": ["sum"]}})
}

#[test]
fn first_matching_branch_consumes_the_message_unless_it_continues() {
    let mut fixture = RouteFixture::new(json!([
        {"branch": {"when": build_greater_than(30), "target": "none"}},
        {"branch": {"when": build_greater_than(20), "target": "stream:a", "continue": true, "pipeline": [{"script": "-body"}]}},
        {"branch": {"when": build_greater_than(10), "target": "local", "publish": {"topic": "high"}}},
    ]));
    fixture.send([35, 25, 15, 5].map(Json::from));
    assert_eq!(fixture.take_routed_values(""), ["stream:a t -25", "local high 25", "local high 15", "local t 5"]);
    let route = &fixture.router.routes[0];
    let counts: Vec<_> = route.stages().map(|stage| (stage.place.as_str(), stage.received)).collect();
    assert_eq!(counts, [("0", 4), ("1", 3), ("1.0", 1), ("2", 3)]);
    assert_eq!((route.stats.out, route.stats.filtered), (4, 1));
}

#[test]
fn windows_in_a_branch_close_after_a_restart() {
    let branch =
        json!({"branch": {"when": build_greater_than(1), "target": "stream:a", "pipeline": [build_sum_stage("1s")]}});
    let mut fixture =
        RouteFixture::new(json!([branch, build_sum_stage("1s")])).send([1, 2, 3].map(Json::from)).restart(None, 0);
    assert_eq!(fixture.advance_clock(1000).take_routed_values("/body/agg/sum"), ["stream:a t 5", "local t 1"]);
}

#[test]
fn on_error_receives_the_original_payload() {
    let pipeline = json!([{"script": "body + 1"}, {"script": r#"throw "no good""#}]);
    let mut fixture = RouteFixture::from_routes(
        json!([{"id": "r", "subscribe": ["#"], "pipeline": pipeline, "onError": "stream:b"}]),
    );
    fixture.send_raw("x", b" 1 ", false).send_raw("y", b"{\"\xff", false);
    assert!(fixture.outputs.messages[0]["error"].as_str().unwrap().contains("no good"));
    assert_eq!(fixture.outputs.messages[1]["rawEncoding"], "base64");
    assert_eq!(fixture.take_routed_values("/raw"), [r#"stream:b x " 1 ""#, r#"stream:b y "eyL/""#]);
    assert_eq!((fixture.router.routes[0].stats.errors, fixture.outputs.errors.len()), (2, 0));
}

#[test]
fn message_is_rejected_if_on_error_also_fails() {
    let on_error = json!({"target": "local", "publish": {"topic": "bad/{$topic[3]}"}});
    let mut fixture = RouteFixture::from_routes(json!([{"id": "r", "subscribe": ["#"], "onError": on_error}]));
    assert!(fixture.send_raw("t", b"{", false).outputs.errors[0].contains("onError failed too"));
}

#[test]
fn chained_windows_close_in_order_and_publish_after_the_commit() {
    let mut fixture = RouteFixture::from_routes(json!([
        {"id": "out"},
        {"id": "long", "pipeline": [build_sum_stage("2s")], "target": "route:out"},
        {"id": "short", "subscribe": ["#"], "pipeline": [build_sum_stage("1s")], "target": "route:long"},
    ]));
    fixture.send([json!(1)]).advance_clock(1000).send([json!(2)]).advance_clock(1000);
    std::assert_matches!(fixture.outputs.destinations[0].1, Destination::Local { after_commit: true, .. });
    assert_eq!(fixture.take_values("/body/agg/sum"), json!([3.0]));
}

#[test]
fn downstream_route_with_drop_on_overflow_applies_no_backpressure() {
    let branch = json!({"branch": {"when": build_greater_than(0), "target": "route:spare", "continue": true}});
    let mut fixture = RouteFixture::from_routes(json!([
        {"id": "r", "subscribe": ["#"], "pipeline": [branch], "target": "route:kept", "onError": "stream:b"},
        {"id": "kept", "target": "stream:a"},
        {"id": "spare", "onOverflow": "drop", "maxQueue": 1, "target": "local"},
    ]));
    assert_eq!(fixture.router.blocking_destinations(LOCAL_SOURCE_INDEX), [0, 1].map(Destination::Stream));
    fixture.outputs.is_full = true;
    fixture.send([1, 2].map(Json::from)).outputs.is_full = false;
    while fixture.router.process_queued(&mut fixture.outputs) {}
    assert_eq!(fixture.take_routed_values(""), ["stream:a t 1", "stream:a t 2", "local t 1"]);
}

#[test]
fn invalid_route_configs_are_rejected() {
    let build_chained_route =
        |id, target_id| json!({"id": id, "subscribe": ["#"], "target": format!("route:{target_id}")});
    assert_config_error(
        json!([build_chained_route("a", "b"), {"id": "b", "onError": "route:a"}]),
        "cycle: a -> b -> a",
    );
    assert_config_error(
        json!([build_chained_route("alarms", "alarm")]),
        r#"unknown route "alarm"; did you mean "alarms"?"#,
    );
    assert_config_error(json!([{"id": "a"}]), "needs at least one topic filter");
    assert_config_error(json!([{"id": "a", "subscribe": ["#"], "onError": "local"}]), r#"needs a "publish.topic""#);
    assert_config_error(
        build_single_route(json!([{"branch": {"when": build_greater_than(1), "target": "stream:c"}}])),
        "[0].branch.target: unknown",
    );
    assert_config_error(
        build_single_route(json!([{"filter": {"field": "a", "op": "between", "value": [2, 1]}}])),
        "lower and an upper",
    );
    let chain =
        (0..70).map(|n| json!({"id": format!("r{n}"), "subscribe": ["#"], "target": format!("route:r{}", n + 1)}));
    let errors = load_routes(&chain.chain([json!({"id": "r70"})]).collect()).err().unwrap();
    assert!(errors[0].contains("a chain of more than 64 routes"), "{errors:?}");
}

#[test]
fn topic_template_values_are_sanitized_and_not_expanded() {
    let create_fixture =
        |topic| RouteFixture::from_routes(json!([{"id": "r", "subscribe": ["in/#"], "publish": {"topic": topic}}]));
    let mut fixture = create_fixture("{signal.id}/{ThingName}/{identity.device}/{$topic[1]}/{other}/{$topic}");
    fixture.send_on("in/x", build_update("a/#", "$SYS", json!([])), false).send_on("in/x", json!(1), false);
    assert_eq!(fixture.take_routed_values("/header/uuid"), [r#"local _SYS/gw/a__/x/{other}/in/x "u""#]);
    assert_eq!(fixture.outputs.errors, [r#"publish.topic needs "signal.id", which this message lacks"#]);
    assert!(
        create_fixture("ecv1/a/b/{c}").send_on("in/x", json!({"c": "state"}), false).outputs.errors[0]
            .contains("reserved")
    );
}

#[test]
fn output_uses_the_configured_encoding() {
    let cases = [
        ("body", build_update("d", "s", json!([1])), Format::Json, "/signal/id", json!("s")),
        ("protobuf", build_update("d", "s", json!([1])), Format::Protobuf, "/body/samples/0/value", json!(1)),
        ("protobuf", json!({"n": 2}), Format::Protobuf, "/body/n", json!(2)),
        ("json", json!({"n": 2}), Format::Json, "/n", json!(2)),
    ];
    for (encode, payload, format, pointer, expected) in cases {
        let mut fixture =
            RouteFixture::from_routes(json!([{"id": "r", "subscribe": ["#"], "publish": {"encode": encode}}]));
        assert_eq!(
            (fixture.send([payload]).outputs.destinations[0].2, fixture.take_values(pointer)),
            (format, json!([expected]))
        );
    }
}

#[test]
fn route_is_idle_if_its_selector_does_not_match() {
    let route = |role| json!({"id": role, "subscribe": ["#"], "selector": {"role": role}, "publish": {"topic": role}});
    let mut fixture = RouteFixture::from_routes(json!([route("edge"), route("cloud")]));
    assert_eq!(fixture.send([json!(1)]).take_routed_values(""), ["local edge 1"]);
    assert_eq!(
        (fixture.router.routes[1].is_idle, fixture.router.source_filters(LOCAL_SOURCE_INDEX).count()),
        (true, 1)
    );
}

#[test]
fn tap_reports_the_disposition_at_each_stage() {
    let mut fixture = RouteFixture::new(json!([{"filter": build_greater_than(1)}, build_sum_stage("1s")]));
    fixture.send([json!(9)]).router.routes[0].is_tapped = true;
    fixture.send([1, 2].map(Json::from)).advance_clock(1000);
    let expected =
        "Entered, 0 filter: Dropped, Entered, 0 filter: Passed, 1 aggregate: Held, 1 aggregate: Passed, Sent(Local)";
    assert_eq!(fixture.outputs.tap_events.join(", "), expected);
}

#[test]
fn a_reload_flushes_only_the_routes_that_changed() {
    let route =
        |id, target| json!({"id": id, "subscribe": ["#"], "pipeline": [build_sum_stage("1s")], "target": target});
    let mut fixture = RouteFixture::from_routes(json!([
        route("gone", "stream:b"),
        route("same", "local"),
        route("moved", "stream:a")
    ]));
    fixture.send([json!(1)]).advance_clock(400).reload(json!([route("moved", "stream:b"), route("same", "local")]));
    assert_eq!(fixture.take_routed_values("/body/agg/sum"), ["stream:b t 1", "stream:a t 1"]);
    let windows = fixture.send([json!(2)]).advance_clock(600).take_values("/body/window");
    assert_eq!(windows, json!([build_window(400, 1000, 1, "partial"), build_window(0, 1000, 2, "")]));
    assert_eq!(fixture.router.routes[0].stats.received, 2);
}
