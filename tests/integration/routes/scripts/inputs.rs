//! Multi-signal scripts and gateway tags on payloads that have no envelope.

use super::*;

/// Returns a script stage that combines an order and a count from the given topic filters.
fn build_order_script(order_topic: &str, count_topic: &str) -> Json {
    json!({
        "source": "[inputs.order.value, inputs.count.value]",
        "inputs": {"order": {"topic": order_topic, "required": true}, "count": {"topic": count_topic, "required": true}},
    })
}

/// Sends each payload on its topic, and returns the output.
fn send_all(fixture: &mut RouteFixture, messages: Json) -> Json {
    for message in messages.as_array().unwrap() {
        fixture.send_on(message[0].as_str().unwrap(), message[1].clone(), false);
    }
    fixture.take_values("")
}

#[test]
fn inputs_are_keyed_by_their_wildcard_levels() {
    let mut fixture = RouteFixture::new(json!([{"script": build_order_script("erp/orders/#", "plant/+/count")}]));
    let messages = json!([
        ["erp/orders/filler", "A"],
        ["erp/orders/labeler", "B"],
        ["plant/filler/count", 1],
        ["plant/labeler/count", 2],
        ["plant/capper/count", 3],
    ]);
    assert_eq!(send_all(&mut fixture, messages), json!([["A", 1], ["B", 2]]));
    let mut restarted = fixture.restart(None, 1000);
    assert_eq!(send_all(&mut restarted, json!([["erp/orders/capper", "C"]])), json!([["C", 3]]));
}

#[test]
fn an_input_with_fewer_wildcards_is_shared() {
    let mut fixture = RouteFixture::new(json!([{"script": build_order_script("plant/+/order", "plant/+/+/count")}]));
    let messages = json!([
        ["plant/line1/order", "A"],
        ["plant/line2/order", "B"],
        ["plant/line1/filler/count", 1],
        ["plant/line1/labeler/count", 2],
        ["plant/line2/filler/count", 3],
        ["plant/line1/order", "C"],
        ["plant/line1/filler/count", 4],
    ]);
    assert_eq!(send_all(&mut fixture, messages), json!([["A", 1], ["A", 2], ["B", 3], ["C", 4]]));
}

#[test]
fn inputs_without_wildcards_form_one_group() {
    let mut fixture = RouteFixture::new(json!([{"script": build_order_script("order", "count")}]));
    let messages = json!([["order", "A"], ["count", 1], ["order", "B"]]);
    assert_eq!(send_all(&mut fixture, messages), json!([["A", 1], ["B", 1]]));
}

#[test]
fn by_selects_the_group() {
    let mut script = build_order_script("order", "count/+");
    script["source"] = "[inputs.order.value.id, inputs.count.value.total]".into();
    script["by"] = "body.machine".into();
    let mut fixture = RouteFixture::new(json!([{"script": script}]));
    let messages = json!([
        ["order", {"machine": "filler", "id": "A"}], ["order", {"machine": "labeler", "id": "B"}],
        ["count/1", {"machine": "filler", "total": 1}], ["count/1", {"machine": "labeler", "total": 2}],
    ]);
    assert_eq!(send_all(&mut fixture, messages), json!([["A", 1], ["B", 2]]));
    assert_config_error(build_single_route(json!([{"script": {"source": "1", "by": "body.machine"}}])), "inputs");
}

#[test]
fn scripts_receive_the_gateway_tags() {
    let mut fixture = RouteFixture::new(json!([{"script": "[tags.role, gatewayTags.role]"}]));
    assert_eq!(fixture.send([json!({"value": 1})]).take_values(""), json!([["edge", "edge"]]));
    let update = build_update("press", "s", json!([1]));
    assert_eq!(fixture.send([update]).take_values("/body"), json!([[null, "edge"]]));
}
