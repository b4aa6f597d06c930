//! Tests of the `umh` decoder and encoder.

use super::*;

const RPM_TOPIC: &str = "umh/v1/corpA/plant-A/_pump/motor/rpm";

fn create_decoder_fixture() -> RouteFixture {
    RouteFixture::from_routes(json!([{"id": "r", "subscribe": ["#"], "decode": "umh", "publish": {"topic": "out"}}]))
}

#[test]
fn timeseries_decodes_to_a_signal_update_with_a_deterministic_uuid() {
    let mut fixture = create_decoder_fixture();
    let payload = json!({"value": 42.5, "timestamp_ms": 1733904005123_i64});
    let messages =
        fixture.send_on(RPM_TOPIC, payload.clone(), false).send_on(RPM_TOPIC, payload, false).take_values("");
    let sample = json!({"value": 42.5, "quality": "GOOD", "sourceTs": "2024-12-11T08:00:05.123Z", "sourceTsMs": 1733904005123_i64});
    let device = json!({"adapter": "umh", "instance": "plant-A"});
    assert_eq!(
        messages[0]["body"],
        json!({"signal": {"id": "_pump.motor.rpm"}, "samples": [sample], "device": device})
    );
    assert_eq!(messages[0], messages[1]);
}

#[test]
fn invalid_timeseries_is_rejected_with_a_reason() {
    let valid_payload = r#"{"value":1,"timestamp_ms":1}"#;
    for (topic, payload, expected_error) in [
        ("plant/a/_raw/x", valid_payload, "start with umh.v1"),
        ("umh/v1/_raw/x", valid_payload, "no location"),
        ("umh/v1/a/_raw", valid_payload, "a _contract and then a name"),
        ("umh/v1/a/_/x", valid_payload, "a _contract and then a name"),
        ("umh/v1/a//_raw/x", valid_payload, "each level"),
        (RPM_TOPIC, r#"{"value":[1],"timestamp_ms":1}"#, r#"needs a "value""#),
        (RPM_TOPIC, r#"{"value":1}"#, r#"needs a "timestamp_ms""#),
        (RPM_TOPIC, r#"{"value":1,"timestamp_ms":1,"unit":"C"}"#, r#"the key "unit""#),
        (RPM_TOPIC, "ON", "not valid JSON"),
    ] {
        let mut fixture = create_decoder_fixture();
        let outputs = &fixture.send_raw(topic, payload.as_bytes(), false).outputs;
        assert!(outputs.messages.is_empty() && outputs.errors[0].contains(expected_error), "{:?}", outputs.errors);
    }
}

#[test]
fn routes_with_different_decoders_decode_independently() {
    let mut fixture = RouteFixture::from_routes(json!([
        {"id": "umh", "subscribe": ["#"], "decode": {"umh": {}}, "publish": {"encode": "umh"}},
        {"id": "auto", "subscribe": ["#"], "publish": {"topic": "plain"}},
    ]));
    fixture.send_on("umh.v1.a.b.c.d.e.f._raw.x", json!({"value": true, "timestamp_ms": 5}), false);
    assert_eq!(fixture.take_routed_values("/value"), ["local plain true", "local umh/v1/a/b/c/d/e/f/_raw/x true"]);
}

#[test]
fn each_valid_sample_or_field_is_published_on_its_own_topic() {
    let mut fixture = RouteFixture::from_routes(json!([{"id": "r", "subscribe": ["#"], "publish": {"encode": "umh"}}]));
    fixture.send([build_update("oven #1", "zone 1/温度", json!([1, null, "hot"])), json!({"a": 1})]);
    let topic = "local umh/v1/oven__1/_raw/zone_1/u6e29u5ea6";
    assert_eq!(fixture.take_routed_values("/value"), [format!("{topic} 1"), format!(r#"{topic} "hot""#)]);
    assert!(fixture.outputs.errors[0].contains(r#"a "location""#));

    let encode = json!({"umh": {"location": "acme.hall", "contract": "_oven"}});
    let mut fixture =
        RouteFixture::from_routes(json!([{"id": "r", "subscribe": ["#"], "publish": {"encode": encode}}]));
    let expected = r#"local umh/v1/acme/hall/_oven/a {"value":1,"timestamp_ms":3600000}"#;
    assert_eq!(fixture.send([json!({"a": 1})]).take_routed_values(""), [expected]);
    let encode = json!({"umh": {"contract": "oven"}});
    assert_config_error(json!([{"id": "r", "subscribe": ["#"], "publish": {"encode": encode}}]), "a contract is _");
}
