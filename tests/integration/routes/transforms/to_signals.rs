//! Tests of `toSignals` on nested objects and tag lists.

use serde_json::{Value as Json, json};

use crate::routes::{RouteFixture, assert_config_error, build_single_route};

/// Returns the id, value and quality of each update that `config` emits for `payload`.
#[track_caller]
fn convert_payload(config: Json, payload: Json) -> Json {
    let mut fixture = RouteFixture::new(json!([{"toSignals": config}]));
    let bodies = fixture.send([payload]).take_values("/body");
    assert_eq!(fixture.outputs.errors, [""; 0]);
    let summarize =
        |body: &Json| json!([body["signal"]["id"], body["samples"][0]["value"], body["samples"][0]["quality"]]);
    bodies.as_array().unwrap().iter().map(summarize).collect()
}

#[test]
fn flattens_objects_and_excludes_only_the_time_field() {
    let payload = json!({"data": {"ts": 1_800_000_000, "l1": {"amps": 4, "bands": [1, 2]}, "empty": {}}, "on": true});
    assert_eq!(
        convert_payload(json!({"time": "data.ts"}), payload),
        json!([["data.l1.amps", 4, "GOOD"], ["data.l1.bands", [1, 2], "GOOD"], ["on", true, "GOOD"]])
    );
}

#[test]
fn flattens_selected_fields_unless_disabled() {
    let payload = json!({"gps": {"lat": 1, "lon": null}, "n": 3});
    for path in ["gps", "gps.*"] {
        let signals = convert_payload(json!({"fields": [path]}), payload.clone());
        assert_eq!(signals, json!([["gps.lat", 1, "GOOD"], ["gps.lon", null, "BAD"]]));
    }
    let signals = convert_payload(json!({"flatten": false}), payload);
    assert_eq!(signals, json!([["gps", {"lat": 1, "lon": null}, "GOOD"], ["n", 3, "GOOD"]]));
}

#[test]
fn reads_tags_from_lists_objects_and_single_bodies() {
    let tag = json!({"id": "a", "value": 1});
    for (config, payload) in [
        (json!({"each": "tags"}), json!({"tags": [tag]})),
        (json!({"each": "groups[].tags[]"}), json!({"groups": [{"tags": []}, {"tags": [tag]}]})),
        (json!({"each": "body"}), json!([tag])),
        (json!({"each": "tags.*", "value": "v"}), json!({"tags": {"a": {"v": 1}}})),
        (json!({"each": "*"}), json!({"a": 1})),
        (json!({"id": "name", "value": "v"}), json!({"name": "a", "v": 1})),
    ] {
        assert_eq!(convert_payload(config.clone(), payload), json!([["a", 1, "GOOD"]]), "{config}");
    }
}

#[test]
fn maps_quality_indicators() {
    let map_qualities = |good_quality: Json, indicators: Json| {
        let tags: Json =
            indicators.as_array().unwrap().iter().map(|q| json!({"id": "a", "value": 1, "q": q})).collect();
        let signals = convert_payload(json!({"each": "body", "quality": "q", "goodQuality": good_quality}), tags);
        signals.as_array().unwrap().iter().map(|signal| signal[2].clone()).collect::<Json>()
    };
    assert_eq!(map_qualities(Json::Null, json!([true, 192, "192", "Good", "true"])), json!(vec!["GOOD"; 5]));
    assert_eq!(map_qualities(Json::Null, json!([false, 0, 1, "Bad", null])), json!(vec!["BAD"; 5]));
    assert_eq!(map_qualities(json!(0), json!([0, 192, "UncertainSubNormal"])), json!(["GOOD", "BAD", "UNCERTAIN"]));
}

#[test]
fn tag_time_and_device_fall_back_to_the_message() {
    let config = json!({"each": "tags", "time": {"path": "t", "format": "s"}, "device": "unit"});
    let tags = json!([{"id": "a", "value": 1, "t": 60, "unit": "q"}, {"id": "b", "value": 2}]);
    let mut fixture = RouteFixture::new(json!([{"toSignals": config}]));
    fixture.send([json!({"t": 120, "unit": "p", "tags": tags})]);
    let devices: Json = fixture.outputs.messages.iter().map(|update| update["body"]["device"].clone()).collect();
    assert_eq!(devices, json!([{"instance": "q"}, {"instance": "p"}]));
    assert_eq!(
        fixture.take_values("/body/samples/0/sourceTs"),
        json!(["1970-01-01T00:01:00Z", "1970-01-01T00:02:00Z"])
    );
}

#[test]
fn invalid_tag_rejects_the_whole_message() {
    let good_tag = json!({"id": "a", "value": 1, "q": true, "t": 1_800_000_000});
    let config = json!({"each": "tags", "quality": "q", "time": "t"});
    for (tags, expected) in [
        (json!([good_tag, {"value": 2}]), r#"there is no signal id at "id""#),
        (json!([good_tag, {"id": "b", "value": 2, "q": true, "t": 0}]), r#"tag "b": 0 at "t" is not a time"#),
        (json!("none"), r#"needs a list or an object at "body.tags""#),
    ] {
        let mut fixture = RouteFixture::new(json!([{"toSignals": config}]));
        assert_eq!(fixture.send([json!({"tags": tags})]).take_values(""), json!([]));
        assert!(fixture.outputs.errors[0].contains(expected), "{:?}", fixture.outputs.errors);
    }
    let unread_tag = json!({"id": "b", "value": 0, "q": false, "t": 0});
    let signals = convert_payload(config, json!({"tags": [good_tag, unread_tag]}));
    assert_eq!(signals, json!([["a", 1, "GOOD"], ["b", 0, "BAD"]]));
}

#[test]
fn rejects_message_whose_flattened_ids_exceed_the_output_budget() {
    let leaves: Json = (0..1000).map(|index| (index.to_string(), 0)).collect();
    let mut fixture = RouteFixture::new(json!([{"toSignals": {}}]));
    assert_eq!(fixture.send([json!({"k".repeat(100_000): leaves})]).take_values(""), json!([]));
    assert!(fixture.outputs.errors[0].contains("64 MiB"), "{:?}", fixture.outputs.errors);
}

#[test]
fn rejects_conflicting_settings() {
    let build_route = |config| build_single_route(json!([{"toSignals": config}]));
    assert_config_error(build_route(json!({"each": "tags", "fields": ["a"]})), "cannot be combined");
    assert_config_error(build_route(json!({"each": "tags", "goodQuality": 0})), r#"needs "quality""#);
}
