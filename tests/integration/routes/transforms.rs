//! Tests of the stages that transform a message: project, split, toSignals and lookup.

mod to_signals;

use super::*;

#[track_caller]
fn assert_stage_output(stage: Json, input: Json, expected: Json) {
    let mut fixture = RouteFixture::new(json!([stage]));
    assert_eq!((fixture.send_on("a/b", input, false).take_values(""), fixture.outputs.errors), (expected, vec![]));
}

#[test]
fn project_drops_renames_copies_and_sets_fields() {
    let body = json!({"a": 1, "b": {"c": 2, "d": 3}, "samples": [{"value": 4, "source_ts": "x"}]});
    let config = json!({"drop": ["b.c", "samples[].sourceTs"], "rename": {"a": "b.d", "b.d": "a", "none": "n"}});
    assert_stage_output(
        json!({"project": config}),
        body.clone(),
        json!([{"a": 3, "b": {"d": 1}, "samples": [{"value": 4}]}]),
    );
    let config =
        json!({"keep": [], "copy": {"at.line": "$topic[1]", "all": "samples[].value", "n": "none"}, "set": {"k": 1}});
    assert_stage_output(
        json!({"project": config}),
        body,
        json!([{"at": {"line": "b"}, "all": [4], "n": null, "k": 1}]),
    );
    assert_stage_output(json!({"project": {"copy": {"value": "body"}}}), json!(21.5), json!([{"value": 21.5}]));
    assert_config_error(build_single_route(json!([{"project": {"copy": {"$topic": "a"}}}])), "cannot be changed");
}

#[test]
fn split_emits_one_message_per_array_element() {
    let body = json!({"id": "x", "rows": [{"v": 1}, 2]});
    assert_stage_output(json!({"split": {"path": "rows"}}), body.clone(), json!([{"v": 1}, 2]));
    assert_stage_output(
        json!({"split": {"path": "rows[]", "keep": ["id"]}}),
        body,
        json!([{"id": "x", "v": 1}, {"id": "x", "value": 2}]),
    );

    let mut fixture = RouteFixture::new(json!([{"split": {"path": "samples"}}]));
    fixture.send(vec![build_update("d", "s", json!([1, 2])); 2]).send([json!(1)]);
    assert_eq!(fixture.outputs.messages[1]["body"], build_update("d", "s", json!([2]))["body"]);
    let uuids = fixture.take_values("/header/uuid");
    assert!(uuids[0] != uuids[1] && uuids[0] == uuids[2] && fixture.outputs.errors[0].contains("needs an array"));
}

#[test]
fn to_signals_converts_flat_fields_to_device_signals() {
    let signals = json!({"toSignals": {"time": "ts", "device": "unit"}});
    let mut fixture = RouteFixture::new(json!([signals, {"aggregate": {"window": 2, "fn": ["sum"]}}]));
    fixture.send(
        [("p", 1), ("q", 2), ("p", 4)].map(|(unit, n)| json!({"unit": unit, "ts": 1_800_000_000, "n": n, "m": null})),
    );
    assert_eq!(fixture.outputs.messages[0]["body"]["device"], json!({"instance": "p"}));
    assert_eq!(fixture.outputs.messages[1]["body"]["samples"][0]["quality"], "BAD");
    assert_eq!(fixture.take_values("/body/agg/sum"), json!([5, null]));

    let mut fixture = RouteFixture::new(json!([{"toSignals": {"fields": ["body.motor.rpm", "absent", "n"]}}]));
    assert_eq!(
        fixture.send([json!({"motor": {"rpm": 1}, "n": 2, "m": 3})]).take_values("/body/signal/id"),
        json!(["motor.rpm", "n"])
    );
}

fn build_lookup_route(table: &[u8], directory: &tempfile::TempDir) -> Json {
    let file = directory.path().join("assets");
    std::fs::write(&file, table).unwrap();
    build_single_route(
        json!([{"lookup": {"file": file, "by": "tag", "into": "asset"}}, {"sample": {"everyN": 2, "by": "tag"}}]),
    )
}

#[test]
fn lookup_table_is_equal_in_every_dialect_and_encoding() {
    let csv = "unit,tag,max,code,on\n°C,7,80.5,007,true\n\"a,b\",x,,1,false\n";
    let utf16 = format!("\u{feff}{}", csv.replace(',', "\t").replace("a\tb", "a,b"));
    let tables = [
        csv.into(),
        "\u{feff}unit ; tag;max;code;on;\r\n°C;7;80,5;007;TRUE;\r\n;;;;;\r\na,b; x ;;1;FALSE\r\n".into(),
        "sep=|\nunit|tag|max|code|on\n°C|7|80.5|007|true\na,b|x||1|false".into(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>(),
        r#"[{"unit": "°C", "tag": "7", "max": 80.5, "code": "007", "on": true}, {"unit": "a,b", "tag": "x", "code": "1", "on": false}]"#.into(),
    ];
    let first_row = json!({"unit": "°C", "tag": "7", "max": 80.5, "code": "007", "on": true});
    let expected = json!([first_row, {"unit": "a,b", "tag": "x", "max": null, "code": "1", "on": false}, null]);
    for table in tables {
        let mut fixture = RouteFixture::from_routes(build_lookup_route(&table, &tempfile::tempdir().unwrap()));
        assert_eq!(
            fixture.send([json!(7.0), json!("x"), json!("y")].map(|tag| json!({"tag": tag}))).take_values("/asset"),
            expected
        );
    }
}

#[test]
fn invalid_lookup_table_is_rejected_with_a_reason() {
    let too_many_columns = "c,".repeat(1001);
    let cases: [(&[u8], _); 6] = [
        (too_many_columns.as_bytes(), "the maximum is 1,000 columns"),
        (b"tag,unit\na,\xb0C", "line 2 is not UTF-8"),
        (b"tag,unit\na,1\na,2", "row 3 has the same tag"),
        (b"tag,max\na,1,5", "row 2 has a value in column 3"),
        (b"tag,unit\n,C", "row 2 has no key"),
        (b"", "the file is empty"),
    ];
    for (table, expected) in cases {
        assert_config_error(build_lookup_route(table, &tempfile::tempdir().unwrap()), expected);
    }
}

#[test]
fn mostly_numeric_column_is_text_only_if_configured() {
    let directory = tempfile::tempdir().unwrap();
    let mut routes = build_lookup_route(b"line,Tag\n1,a\n2,b\n3A,c", &directory);
    assert_config_error(routes.clone(), r#"row 4, column "line": "3A" is not a number"#);
    routes[0]["pipeline"][0]["lookup"]["text"] = json!(["line"]);
    assert_eq!(RouteFixture::from_routes(routes).send([json!({"tag": "a"})]).take_values("/asset/line"), json!(["1"]));
}

#[test]
fn reloading_a_lookup_table_preserves_the_route_state() {
    let directory = tempfile::tempdir().unwrap();
    let mut fixture = RouteFixture::from_routes(build_lookup_route(br#"{"a": {"max": 1}}"#, &directory));
    assert_eq!(fixture.router.routes[0].files, [directory.path().join("assets")]);
    fixture.send([json!({"tag": "a"})]).reload(build_lookup_route(br#"{"a": {"max": 2}}"#, &directory));
    fixture.send([1, 2].map(|n| json!({"tag": "a", "n": n})));
    assert_eq!(
        fixture.take_values(""),
        json!([{"tag": "a", "asset": {"max": 1}}, {"tag": "a", "n": 2, "asset": {"max": 2}}])
    );
}
