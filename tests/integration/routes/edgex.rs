//! Tests of the EdgeX encoder's options and the decoder's edge cases.
//!
//! `tests/e2e/formats/test_edgex.py` checks complete events.

use super::*;

const READINGS_POINTER: &str = "/payload/readings";

fn build_encoder_route(pipeline: Json, mut options: Json) -> Json {
    options.as_object_mut().unwrap().entry("version").or_insert(json!(4));
    json!([{"id": "r", "subscribe": ["t"], "pipeline": pipeline, "publish": {"encode": {"edgex": options}}}])
}

/// Removes the recorded events, and formats each reading as `<name> <type> <value>`.
fn take_formatted_events(fixture: &mut RouteFixture) -> Vec<String> {
    let format_reading = |reading: &Json| {
        let value = ["value", "objectValue", "binaryValue"].iter().find_map(|key| reading.get(key)).unwrap();
        format!("{} {} {value}", reading["resourceName"], reading["valueType"]).replace('"', "")
    };
    let format_event =
        |readings: &Json| Vec::from_iter(readings.as_array().unwrap().iter().map(format_reading)).join("; ");
    fixture.take_values(READINGS_POINTER).as_array().unwrap().iter().map(format_event).collect()
}

#[track_caller]
fn assert_encodes(options: Json, body: Json, expected_events: &[&str], expected_error: &str) {
    let mut fixture = RouteFixture::from_routes(build_encoder_route(json!([]), options));
    assert_eq!(take_formatted_events(fixture.send([body])), expected_events);
    let errors = fixture.outputs.errors.concat();
    assert!(errors.contains(expected_error) && errors.is_empty() == expected_error.is_empty(), "{errors}");
}

#[test]
fn value_types_are_inferred_and_null_fields_are_omitted() {
    let bytes = json!({"_edgecommonsBinary": {"encoding": "base64", "length": 1, "data": "AA=="}});
    assert_encodes(
        json!({}),
        json!({"b": true, "n": null, "f": 23.4, "y": bytes}),
        &["b Bool true; f Float64 2.34e+01; y Binary AA=="],
        "",
    );
    assert_encodes(
        json!({}),
        json!({"e": [], "m": [1, 2.5]}),
        &["e StringArray []; m Float64Array [1e+00, 2.5e+00]"],
        "",
    );
    assert_encodes(json!({}), json!({"o": [{"a": 1}], "x": [1, "a"]}), &["o ObjectArray [{a:1}]; x Object [1,a]"], "");
    assert_encodes(json!({}), json!(21.5), &[], "requires an object");
}

#[test]
fn options_select_fields_split_rows_and_omit_empty_events() {
    let rows = json!([{"a": 1, "b": 2}, {"a": 3}]);
    assert_encodes(json!({"fields": ["a"]}), rows.clone(), &["a Int64 1; a Int64 3"], "");
    assert_encodes(json!({"sendSingle": true}), rows, &["a Int64 1; b Int64 2", "a Int64 3"], "");
    assert_encodes(json!({"dataField": "in"}), json!({"in": {"a": 1}, "b": 2}), &["a Int64 1"], "");
    assert_encodes(json!({"omitIfEmpty": true}), json!({"a": null}), &[], "");
    assert_encodes(json!({}), json!({"a": null}), &[], "needs a reading");
}

#[test]
fn data_template_must_produce_an_object_and_escapes_values() {
    let template = json!({"dataTemplate": r#"{"t": {{.a.b}}, "s": "<{{ .s }}>", "j": {{json .s}}}"#});
    let body = json!({"a": {"b": 1}, "s": r#"x","y":"z"#});
    assert_encodes(template.clone(), body, &[r"t Int64 1; s String <x\,\y\:\z>; j String x\,\y\:\z"], "");
    assert_encodes(template, json!({"s": ""}), &[], "needs .a.b");
    assert_encodes(json!({"dataTemplate": "[{{.a}}]"}), json!({"a": 1}), &[], "must give a JSON object");
    assert_encodes(json!({"dataTemplate": "a={{.a}}"}), json!({"a": 1}), &[], "not valid JSON");
}

#[test]
fn metadata_field_casts_readings_and_is_not_emitted() {
    let meta = json!({"A": {"valueType": "Uint8"}, "b": {"valueType": "Uint8"}, "c": {"valueType": "Float32"}});
    let body = json!({"a": 2.9, "b": 256, "c": 1, "m": meta});
    assert_encodes(
        json!({"metadata": "m"}),
        body,
        &["a Uint8 2; c Float32 1e+00"],
        r#""b" was skipped: 256 is not a valid Uint8"#,
    );
}

#[test]
fn each_row_has_its_own_metadata() {
    let row = |value_type| json!({"a": 1, "m": {"a": {"valueType": value_type}}});
    let rows = json!([row("Uint8"), row("Int8"), {"a": 1}]);
    assert_encodes(json!({"metadata": "m"}), rows, &["a Uint8 1; a Int8 1; a Int64 1"], "");
}

#[test]
fn signal_update_keeps_its_timestamp_and_topic_levels_are_sanitized() {
    let options = json!({"topicPrefix": "edgex/{ThingName}", "deviceName": "{identity.device}"});
    let mut fixture = RouteFixture::from_routes(build_encoder_route(json!([]), options));
    let mut update = build_update("a/#", "temp", json!([1]));
    update["body"]["samples"][0]["sourceTsMs"] = json!(5);
    assert_eq!(
        fixture.send([update]).take_routed_values("/payload/readings/0/origin"),
        ["local edgex/gw/ekuiperProfile/a__/r 5000000"]
    );
}

#[test]
fn an_aggregate_is_named_after_its_value_or_its_signal() {
    for (value, name) in [(json!("temperature"), "temperature"), (Json::Null, "temp")] {
        let aggregate = json!([{"aggregate": {"window": 2, "fn": ["avg"], "value": value}}]);
        let mut update = build_update("oven", "temp", json!([20]));
        update["body"]["temperature"] = json!(20);
        let mut fixture = RouteFixture::from_routes(build_encoder_route(aggregate, json!({})));
        assert_eq!(take_formatted_events(fixture.send([update.clone(), update])), [format!("{name} Float64 2e+01")]);
    }
}

#[test]
fn invalid_encoder_options_are_config_errors() {
    assert_config_error(build_encoder_route(json!([]), json!({"topic": "a", "topicPrefix": "b"})), "only one of");
    assert_config_error(build_encoder_route(json!([]), json!({"contentType": "application/cbor"})), "always JSON");
    assert_config_error(build_encoder_route(json!([]), json!({"version": 1})), "2, 3 or 4");
    assert_config_error(build_encoder_route(json!([]), json!({"dataTemplate": "{{range .}}"})), "is not known");
}

#[test]
fn decoder_handles_irregular_readings_and_checks_the_message_type() {
    let decode = json!({"edgex": {"messageType": "event"}});
    let mut fixture =
        RouteFixture::from_routes(json!([{"id": "r", "subscribe": ["t"], "decode": decode, "target": "stream:a"}]));
    let reading = |name, value_type, value| json!({"resourceName": name, "valueType": value_type, "value": value});
    let readings = [
        reading("twice", "Int8", json!("1")),
        reading("twice", "Int8", json!(2)),
        reading("odd", "Complex", json!("1+i")),
        reading("none", "Int8", Json::Null),
        reading("quoted", "Float64Array", json!(r#"["1.5e+00", 2]"#)),
        reading("native", "StringArray", json!(["a, b"])),
        reading("", "Int8", json!("1")),
    ];
    let unnamed_reading_event = json!({"sourceName": "s", "readings": [{"valueType": "Bool", "value": "true"}]});
    fixture.send([
        json!({"PAYLOAD": {"readings": readings}}),
        json!({"payload": unnamed_reading_event}),
        json!({"payload": {"event": unnamed_reading_event}}),
    ]);
    let record = json!({"twice": 2, "odd": "1+i", "none": null, "quoted": [1.5, 2.0], "native": ["a, b"]});
    assert_eq!(fixture.take_values(""), json!([record, {"s": true}]));
    assert_eq!(
        fixture.outputs.errors,
        ["a reading has no resourceName", "the payload is a request, but messageType is event"]
    );
}

#[test]
fn reading_converted_to_a_signal_keeps_only_its_own_metadata() {
    let copy = json!({"a": "$meta.a.units", "b": "$meta.b.units", "site": "$meta.tags.site"});
    let pipeline = json!([{"toSignals": {}}, {"project": {"keep": [], "copy": copy}}]);
    let route = json!({"id": "r", "subscribe": ["t"], "decode": "edgex", "pipeline": pipeline, "target": "stream:a"});
    let readings = ["a", "b"].map(|name| json!({"resourceName": name, "value": "1", "units": name}));
    let updates = RouteFixture::from_routes(json!([route]))
        .send([json!({"readings": readings, "tags": {"site": 1}})])
        .take_values("/body");
    assert_eq!(updates, json!([{"a": "a", "b": null, "site": 1}, {"a": null, "b": "b", "site": 1}]));
}
