//! Tests of the EnOS decoder and encoder, and of the `selectPoints` stage.

use super::*;

fn build_record(fields: Json) -> Json {
    let mut record = json!({"orgId": "o", "modelId": "inverter", "modelIdPath": "/rootModel/inverter"});
    record.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    record
}

fn build_payload_entry(points: Json) -> Json {
    json!({"measurepoints": points, "time": 5, "assetId": "a"})
}

fn create_converter_fixture(layout: &str) -> RouteFixture {
    let publish = json!({"encode": {"enos": {"layout": layout}}});
    RouteFixture::from_routes(json!([{"id": "r", "subscribe": ["t"], "decode": "enos", "publish": publish}]))
}

#[test]
fn cal_to_internal_conversion_round_trips() {
    for point in
        [json!(0.7121109803730992), json!({"value": 23.4, "quality": 9}), json!({"x": 1, "value": 2}), Json::Null]
    {
        let cal = build_record(
            json!({"payload": build_payload_entry(json!({"p": point})), "dq": build_payload_entry(json!({"p": 1}))}),
        );
        let internal = create_converter_fixture("internal").send([cal.clone()]).take_values("")[0].clone();
        assert_eq!(create_converter_fixture("cal").send([internal]).take_values(""), json!([cal]));
    }
}

#[test]
fn each_point_of_an_origin_record_keeps_its_quality_code() {
    let payload = [build_payload_entry(json!({"p": 1, "q": 2})), build_payload_entry(json!({"p": 3}))];
    let origin = build_record(json!({"payload": payload, "dq": [build_payload_entry(json!({"q": 20, "p": 10}))]}));
    assert_eq!(create_converter_fixture("internal").send([origin]).take_values("/dq"), json!([10, 20, null]));
}

#[test]
fn record_with_a_missing_field_produces_only_an_error() {
    let mut without_path = build_record(json!({"payload": build_payload_entry(json!({"p": 1}))}));
    without_path["modelIdPath"].take();
    let without_time =
        build_record(json!({"payload": [build_payload_entry(json!({"p": 1})), {"measurepoints": {}, "assetId": "a"}]}));
    for (record, expected_error) in [
        (without_path, "modelIdPath"),
        (without_time, "time"),
        (build_record(json!({})), "pointId"),
        (json!({}), "orgId"),
    ] {
        let mut fixture = create_converter_fixture("cal");
        assert!(
            fixture.send([record]).take_values("") == json!([]) && fixture.outputs.errors[0].contains(expected_error),
            "{expected_error}"
        );
    }
}

#[test]
fn points_are_selected_by_any_model_in_their_path() {
    let pipeline = json!([{"selectPoints": ["rootModel::p", "inverter::q", "meter::r", "invert::s"]}]);
    let mut fixture = RouteFixture::from_routes(
        json!([{"id": "r", "subscribe": ["t"], "decode": "enos", "pipeline": pipeline, "target": "stream:a"}]),
    );
    fixture.send([build_record(json!({"payload": build_payload_entry(json!({"p": 1, "q": 1, "r": 1, "s": 1}))}))]);
    assert_eq!(fixture.take_values("/body/signal/id"), json!(["p", "q"]));

    let undecoded = ["p", "r"].map(|point| build_record(json!({"pointId": point})));
    assert_eq!(RouteFixture::new(pipeline).send(undecoded).take_values("/pointId"), json!(["p"]));
    assert_config_error(build_single_route(json!([{"selectPoints": ["inverter:p"]}])), "model::point");
}

#[test]
fn encoder_options_supply_the_ids_for_non_enos_input() {
    let encode = json!({"enos": {"orgId": "o", "modelId": "inverter", "modelIdPath": "/rootModel/inverter"}});
    let mut fixture =
        RouteFixture::from_routes(json!([{"id": "r", "subscribe": ["t"], "publish": {"encode": encode}}]));
    let expected = r#"local MEASURE_POINT_CAL_o {"measurepoints":{"temp":1},"time":3600000,"assetId":"oven"}"#;
    assert_eq!(
        fixture.send([build_update("oven", "temp", json!([1, null]))]).take_routed_values("/payload"),
        [expected]
    );
}
