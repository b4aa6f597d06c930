//! The limits on the values and the output of one delivery.

use telemetry_processor::codec::{decode, decode_as, encode};
use telemetry_processor::message::{Message, Value, new_header};

use super::*;

fn format_array(element: &str, count: usize) -> String {
    format!("[{}]", vec![element; count].join(","))
}

/// Asserts that `payload` is one error with no output, and that the route then processes `harmless`.
#[track_caller]
fn assert_one_error(mut fixture: RouteFixture, payload: &[u8], expected_error: &str, harmless: Json) {
    let outputs = &fixture.send_raw("t", payload, false).outputs;
    assert!(matches!(&outputs.errors[..], [error] if error.contains(expected_error)), "{:?}", outputs.errors);
    assert_eq!(outputs.messages.len(), 0);
    assert_eq!(fixture.send([harmless]).outputs.messages.len(), 1);
}

#[test]
fn a_json_payload_has_at_most_a_million_values() {
    let nested = format_array(&format_array("1", 1000), 1000);
    for payload in [format_array("1", 1_000_000), nested] {
        assert_one_error(RouteFixture::new(json!([])), payload.as_bytes(), "1,000,000 values", json!([1]));
    }
    let largest = format_array("1", 999_999);
    let delivery = Delivery { payload: largest.as_bytes(), ..Delivery::default() };
    assert_eq!(decode(&Arena::new(), &delivery).unwrap().body.items().len(), 999_999);
}

#[test]
fn the_value_limit_applies_to_a_received_envelope_but_not_to_a_stored_one() {
    let arena = Arena::new();
    let items = vec![Value::Null; 1_000_001];
    for format in [Format::Protobuf, Format::JsonEnvelope] {
        let empty_delivery = Delivery::default();
        let mut message = Message::from_body(&arena, &empty_delivery, format, Value::List(&items));
        message.envelope.header = new_header(&arena, "Waveform", "1.0", 0, None);
        let mut payload = Vec::new();
        encode(&message, &mut payload);
        assert_one_error(RouteFixture::new(json!([])), &payload, "1,000,000 values", json!(1));

        let delivery = Delivery { payload: &payload, ..Delivery::default() };
        assert_eq!(decode_as(format, &arena, &delivery).unwrap().body.items().len(), items.len());
    }
}

#[test]
fn a_cbor_payload_has_a_value_limit() {
    // A map with the key "a", whose value is an array of 3,000,000 zeros.
    let mut payload = vec![0xa1, 0x61, b'a', 0x9a];
    payload.extend(3_000_000_u32.to_be_bytes());
    payload.resize(payload.len() + 3_000_000, 0);
    let route = json!({"id": "r", "subscribe": ["#"], "decode": "edgex", "target": "stream:a"});
    let mut fixture = RouteFixture::from_routes(json!([route]));
    let errors = &fixture.send_raw("t", &payload, false).outputs.errors;
    assert!(matches!(&errors[..], [error] if error.contains("1,000,000 values")), "{errors:?}");
}

#[test]
fn split_refuses_to_repeat_a_large_field_for_many_elements() {
    let large_text = "x".repeat(55_000);
    let payload = json!({"note": large_text, "items": vec![1; 27_000]}).to_string();
    let fixture = RouteFixture::new(json!([{"split": {"path": "items", "keep": ["note"]}}]));
    assert_one_error(fixture, payload.as_bytes(), "64 MiB", json!({"items": [1]}));

    let payload = json!({"note": large_text, "samples": vec![1; 27_000]}).to_string();
    let fixture = RouteFixture::new(json!([{"split": {"path": "body.samples"}}]));
    assert_one_error(fixture, payload.as_bytes(), "64 MiB", json!({"samples": [1]}));
}

#[test]
fn split_accepts_a_large_batch() {
    let mut fixture = RouteFixture::new(json!([{"split": {"path": "items", "keep": ["device"]}}]));
    let outputs = &fixture.send([json!({"device": "press-1", "items": vec![1; 100_000]})]).outputs;
    assert_eq!((outputs.messages.len(), outputs.errors.len()), (100_000, 0));
}

#[test]
fn stages_that_multiply_together_are_stopped_with_one_error() {
    // Each inner split is within the limit, but together they would produce 300 MB.
    let split = |path: &str, keep: &[&str]| json!({"split": {"path": path, "keep": keep}});
    let mut fixture = RouteFixture::new(json!([split("rows", &["columns", "note"]), split("columns", &["note"])]));
    let payload = json!({"note": "x".repeat(200_000), "rows": vec![1; 5], "columns": vec![1; 300]});
    let outputs = &fixture.send([payload]).outputs;
    assert!(matches!(&outputs.errors[..], [error] if error.contains("64 MiB of output")), "{:?}", outputs.errors);
    assert!((300..400).contains(&outputs.messages.len()), "{}", outputs.messages.len());

    fixture.take_values("");
    assert_eq!(fixture.send([json!({"rows": [1, 2], "columns": [3, 4]})]).outputs.messages.len(), 4);
}
