//! Tests of format detection and of the envelope codecs. prost is the independent protobuf implementation.

use std::sync::LazyLock;

use prost::Message as _;
use prost_reflect::{DynamicMessage, MessageDescriptor};
use serde_json::{Value as Json, json};

use super::*;
use crate::message::{BodyCase, Identity};

const HEADER: &str = r#"header { name: "Telemetry" version: "1.0" timestamp_ms: 1500 uuid: "u" }"#;

static SCHEMA: LazyLock<MessageDescriptor> = LazyLock::new(|| {
    let mut compiler = protox::Compiler::new([concat!(env!("CARGO_MANIFEST_DIR"), "/src/codec")]).unwrap();
    let pool = compiler.open_file("envelope.proto").unwrap().descriptor_pool();
    pool.get_message_by_name("edgecommons.v1.EdgeCommonsMessage").unwrap()
});

/// Returns a prost envelope with [`HEADER`] and `fields`, which are in protobuf text format.
fn build_prost_envelope(fields: &str) -> DynamicMessage {
    DynamicMessage::parse_text_format(SCHEMA.clone(), &format!("{HEADER} {fields}")).unwrap()
}

fn decode_and_inspect<T>(payload: &[u8], inspect: impl FnOnce(Message) -> T) -> Result<T, String> {
    let arena = Arena::new();
    let delivery = Delivery { payload, ..Delivery::default() };
    decode(&arena, &delivery).map(inspect).map_err(|error| error.to_string())
}

fn decode_body(payload: &[u8]) -> Result<(Format, Json), String> {
    decode_and_inspect(payload, |message| (message.format, json!(message.body)))
}

/// Decodes the envelope with `fields`, replaces its body with `body`, and encodes it again.
fn encode_with_body(fields: &str, body: &Json) -> Vec<u8> {
    let mut out = Vec::new();
    let payload = build_prost_envelope(fields).encode_to_vec();
    decode_and_inspect(&payload, |message| encode(&message.with_body(Value::from_json(message.arena, body)), &mut out))
        .unwrap();
    out
}

#[test]
fn signal_update_codec_matches_prost() {
    let fields = r#"
        identity { hier { level: "device" value: "gw" } path: "gw" component: "c" }
        tags { key: "site" value { string_value: "é" } }
        southbound_signal_update {
            signal { id: "a" extra { key: "unit" value { string_value: "C" } } }
            samples { value { int_value: -5 } quality: "GOOD" source_ts: "1970-01-01T00:00:02Z" source_ts_ms: 2000 }
            samples { value { uint_value: 18446744073709551615 } quality_raw { double_value: 20 } }
            extra { key: "device" value { map_value { fields { key: "on" value { bool_value: false } } } } }
        }"#;
    let body = json!({
        "signal": {"id": "a", "unit": "C"},
        "samples": [
            {"value": -5, "quality": "GOOD", "sourceTs": "1970-01-01T00:00:02Z", "sourceTsMs": 2000},
            {"value": u64::MAX, "qualityRaw": 20.0},
        ],
        "device": {"on": false},
    });
    let view =
        decode_and_inspect(&build_prost_envelope(fields).encode_to_vec(), |message| json!(to_json_view(&message)))
            .unwrap();
    assert_eq!((&view["body"], &view["tags"]), (&body, &json!({"site": "é"})));
    assert_eq!(view["header"]["timestamp"], "1970-01-01T00:00:01.5Z");
    assert_eq!(
        DynamicMessage::decode(SCHEMA.clone(), &encode_with_body(fields, &body)[..]).unwrap(),
        build_prost_envelope(fields)
    );
}

#[test]
fn encoder_accepts_snake_case_and_derives_milliseconds() {
    let encoded = encode_with_body(
        "southbound_signal_update {}",
        &json!({"samples": [{"source_ts": "1970-01-01T01:00:02+01:00"}]}),
    );
    let expected =
        r#"southbound_signal_update { samples { source_ts: "1970-01-01T01:00:02+01:00" source_ts_ms: 2000 } }"#;
    assert_eq!(DynamicMessage::decode(SCHEMA.clone(), &encoded[..]).unwrap(), build_prost_envelope(expected));
}

#[test]
fn encodes_schema_mismatch_as_structured() {
    for body in [
        json!({"signal": "a", "samples": []}),
        json!({"samples": [1]}),
        json!({"samples": [{"quality": 3}]}),
        json!({"x": 1}),
        json!(2),
    ] {
        let encoded = encode_with_body("southbound_signal_update {}", &body);
        let decoded = decode_and_inspect(&encoded, |message| (message.envelope.body_case, json!(message.body)));
        assert_eq!(decoded, Ok((Some(BodyCase::STRUCTURED), body)));
    }
}

#[test]
fn extra_field_overrides_typed_field_and_request_is_unwrapped() {
    let conflict = r#"southbound_signal_update { signal { id: "a" extra { key: "id" value { int_value: 1 } } } }"#;
    assert_eq!(
        decode_body(&build_prost_envelope(conflict).encode_to_vec()).unwrap().1,
        json!({"signal": {"id": 1}, "samples": []})
    );
    let request =
        r#"command { verb: "v" payload { map_value { fields { key: "route" value { string_value: "r" } } } } }"#;
    assert_eq!(decode_body(&build_prost_envelope(request).encode_to_vec()).unwrap().1, json!({"route": "r"}));
}

#[test]
fn detects_payload_formats() {
    let cases: [(&[u8], _, _); 11] = [
        (b"\xef\xbb\xbf {\"t\":1}\r\n\0", Format::Json, json!({"t": 1})),
        (b"\n[NaN,-Infinity,1e999]", Format::Json, json!([null, null, null])),
        (b"[18446744073709551615,-9223372036854775808,0.1]", Format::Json, json!([u64::MAX, i64::MIN, 0.1])),
        (br#""a\u00e9\n""#, Format::Json, json!("aé\n")),
        (b"21.5", Format::Json, json!(21.5)),
        (br#"{"header":{"name":"n"},"body":7}"#, Format::JsonEnvelope, json!(7)),
        (br#"{"header":{},"body":7}"#, Format::Json, json!({"header": {}, "body": 7})),
        (b"ON", Format::Text, json!("ON")),
        (b"\nON", Format::Text, json!("\nON")),
        (b"", Format::Text, json!("")),
        (
            b"\xff\xfe",
            Format::Bytes,
            json!({"_edgecommonsBinary": {"encoding": "base64", "length": 2, "data": "//4="}}),
        ),
    ];
    for (payload, format, body) in cases {
        assert_eq!(decode_body(payload), Ok((format, body)), "{payload:?}");
    }
}

#[test]
fn reports_cause_of_invalid_payloads() {
    let envelope = build_prost_envelope(r#"structured { string_value: "some text" }"#).encode_to_vec();
    let build_nested_arrays = |levels| ["[".repeat(levels), "]".repeat(levels)].concat();
    assert!(decode_body(build_nested_arrays(64).as_bytes()).is_ok());
    let cases: [(&[u8], _); 6] = [
        (br#"{"a":"#, "not valid JSON"),
        (b"{\"unit\":\"\xb0C\"}", "utf-8"),
        (&build_nested_arrays(65).into_bytes(), "64 levels"),
        (&envelope[..envelope.len() - 2], "truncated"),
        (b"\x0a\x7f", "truncated"),
        (&build_prost_envelope(r#"identity { component: "c" }"#).encode_to_vec(), "identity"),
    ];
    for (payload, cause) in cases {
        assert!(decode_body(payload).is_err_and(|error| error.contains(cause)), "{:?}", decode_body(payload));
    }
}

#[test]
fn replacing_identity_preserves_other_bytes() {
    let arena = Arena::new();
    let identity = json!({"hier": [{"level": "d", "value": "me"}], "component": "tp"});
    let encoded_identity = EncodedIdentity::new(Identity(Value::from_json(&arena, &identity)));
    let replace_identity = |format, payload: &[u8]| {
        let mut out = Vec::new();
        encoded_identity.replace_in_payload(format, payload, &mut out);
        out
    };
    let json = |payload: &str| String::from_utf8(replace_identity(Format::JsonEnvelope, payload.as_bytes())).unwrap();
    assert_eq!(
        json(r#"{ "body": 1.50, "identity" : {"a":1} }"#),
        format!(r#"{{ "body": 1.50, "identity" : {identity} }}"#)
    );
    assert_eq!(json("\u{feff} {\"body\":NaN}"), format!("\u{feff} {{\"identity\":{identity},\"body\":NaN}}"));

    let source = build_prost_envelope(
        r#"identity { hier { level: "d" value: "it" } component: "c" instance: "i" } opaque: "x""#,
    );
    let expected = build_prost_envelope(r#"identity { hier { level: "d" value: "me" } component: "tp" } opaque: "x""#);
    assert_eq!(replace_identity(Format::Protobuf, &source.encode_to_vec()), expected.encode_to_vec());
}

fn generate_json(random: &mut fastrand::Rng, depth: u8) -> Json {
    let key = |random: &mut fastrand::Rng| {
        ["samples", "signal", "id", "value", "quality", "", "ü"][random.usize(..7)].to_owned()
    };
    match random.u8(..if depth == 0 { 6 } else { 9 }) {
        0 => json!(null),
        1 => json!(random.bool()),
        2 => json!(random.i64(..)),
        3 => json!(random.u64(..)),
        4 => json!(f64::from_bits(random.u64(..))),
        5 => json!((0..random.usize(1..200)).map(|_| random.char('\0'..'\u{900}')).collect::<String>()),
        6 => (0..random.u8(..4)).map(|_| generate_json(random, depth - 1)).collect(),
        _ => (0..random.u8(..4)).map(|_| (key(random), generate_json(random, depth - 1))).collect(),
    }
}

#[test]
fn round_trips_random_bodies_and_never_panics_on_corruption() {
    let mut random = fastrand::Rng::with_seed(2);
    let source = build_prost_envelope("southbound_signal_update {}").encode_to_vec();
    for iteration in 0..4000 {
        let body = generate_json(&mut random, 4);
        let format = [Format::Protobuf, Format::JsonEnvelope][iteration % 2];
        let mut payload = Vec::new();
        let encode_body = |message: Message| {
            encode(&Message { format, ..message.with_body(Value::from_json(message.arena, &body)) }, &mut payload)
        };
        decode_and_inspect(&source, encode_body).unwrap();
        assert_eq!(decode_body(&payload), Ok((format, body)));

        let index = random.usize(..payload.len());
        payload[index] = random.u8(..);
        decode_and_inspect(&payload, |message| {
            EncodedIdentity::default().replace_in_payload(message.format, &payload, &mut Vec::new())
        })
        .ok();
    }
}
