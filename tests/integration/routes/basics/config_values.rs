//! Tests of thresholds, references and gateway tags in stage configs.

use serde_json::{Value as Json, json};

use crate::routes::{RouteFixture, assert_config_error, build_single_route};

/// Returns the `readings` that satisfy the operator `op` with the operand `value`.
fn filter_readings(op: &str, value: Json, readings: Json) -> Json {
    let payloads = readings.as_array().unwrap().iter().map(|reading| json!({"n": reading}));
    let mut fixture = RouteFixture::new(json!([{"filter": {"field": "n", "op": op, "value": value}}]));
    fixture.send(payloads).take_values("/n")
}

#[test]
fn threshold_uses_the_default_of_an_unset_variable() {
    let threshold = json!({"$env": "TP_UNSET", "default": 80});
    assert_eq!(filter_readings("gt", threshold.clone(), json!([9, 81])), json!([81]));
    assert_eq!(filter_readings("between", json!([threshold, 90]), json!([9, 81])), json!([81]));
}

#[test]
fn text_of_a_boolean_equals_that_boolean() {
    let readings = json!([true, false, "true", 1]);
    for (op, value) in [("eq", json!("true")), ("eq", json!(true)), ("in", json!(["true"])), ("in", json!([true]))] {
        assert_eq!(filter_readings(op, value, readings.clone()), json!([true, "true"]), "{op}");
    }
}

#[test]
fn threshold_that_cannot_match_is_a_config_error() {
    for value in [json!(null), json!([80]), json!({"max": 80}), json!(true), json!("8O"), json!("80%"), json!("")] {
        let condition = json!({"field": "n", "op": "ge", "value": value});
        assert_config_error(build_single_route(json!([{"filter": condition}])), "is not a number");
        assert_config_error(build_single_route(json!([{"alarm": {"when": condition}}])), "is not a number");
    }
    let filter = json!({"filter": {"field": "n", "op": "between", "value": ["1O", "8O"]}});
    assert_config_error(build_single_route(json!([filter])), r#"value[0]: the threshold "1O" is not a number"#);
}

#[test]
fn dates_and_times_remain_valid_thresholds() {
    assert_eq!(filter_readings("ge", json!("2026-01-01"), json!(["2025-12-31", "2026-02-01"])), json!(["2026-02-01"]));
    assert_eq!(filter_readings("between", json!(["06:00", "14:00"]), json!(["05:59", "09:30"])), json!(["09:30"]));
}

#[test]
fn project_set_expands_gateway_tags() {
    let set = json!({"role": "{role}", "source": {"names": ["{ThingName}/{role}", "{unknown}"]}});
    let bodies = RouteFixture::new(json!([{"project": {"set": set}}])).send([json!({})]).take_values("");
    assert_eq!(bodies, json!([{"role": "edge", "source": {"names": ["gw/edge", "{unknown}"]}}]));
}
