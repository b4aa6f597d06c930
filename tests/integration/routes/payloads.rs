//! Tests of the payload forms that devices send: several lines, non-finite numbers, terminators, compression, other
//! character sets, and compressed or oversized Sparkplug payloads.

use std::io::Write;

use flate2::write::{GzEncoder, ZlibEncoder};
use prost::Message;

use super::*;

fn compress(format: &str, bytes: &[u8]) -> Vec<u8> {
    let mut compressed = Vec::new();
    let mut writer: Box<dyn Write> = match format {
        "gzip" => Box::new(GzEncoder::new(&mut compressed, Default::default())),
        "zlib" => Box::new(ZlibEncoder::new(&mut compressed, Default::default())),
        _ => Box::new(zstd::Encoder::new(&mut compressed, 0).unwrap().auto_finish()),
    };
    writer.write_all(bytes).unwrap();
    drop(writer);
    compressed
}

/// Sends `payload` to a route with the setting `decode` and no stages. Returns the output and the errors.
fn decode_payload(decode: Json, topic: &str, payload: &[u8]) -> (Json, Vec<String>) {
    let routes = json!([{"id": "r", "subscribe": ["#"], "decode": decode, "target": "stream:a"}]);
    let mut fixture = RouteFixture::from_routes(routes);
    (fixture.send_raw(topic, payload, false).take_values(""), fixture.outputs.errors)
}

#[track_caller]
fn assert_one_error((messages, errors): (Json, Vec<String>), expected: &str) {
    assert!(messages == json!([]) && errors.len() == 1 && errors[0].contains(expected), "{messages} {errors:?}");
}

#[test]
fn each_json_line_is_a_message_or_its_own_error() {
    for decode in ["auto", "json"] {
        let (messages, errors) = decode_payload(json!(decode), "t", b"{\"a\":1}\r\n\r\n{\"a\":\n[2]\n\0");
        assert_eq!((messages, errors.len()), (json!([{"a": 1}, [2]]), 1), "{decode}");
        assert_one_error(decode_payload(json!(decode), "t", b"[\n{\"a\":1}\n{\"a\":2}"), "not valid JSON");
        assert_one_error(decode_payload(json!(decode), "t", &b"{}\n".repeat(100_001)), "100,000 lines");
    }
}

#[test]
fn non_finite_numbers_are_null_and_terminators_are_removed() {
    for (payload, expected) in [
        (r#"[nan,-NAN,inf,-Inf,+INFINITY,NaN,1e-2]"#, json!([null, null, null, null, null, null, 0.01])),
        (r#"{"nan":"é\" inf","inf":nan}"#, json!({"nan": "é\" inf", "inf": null})),
        ("-nan\n", json!(null)),
        ("info\r\n", json!("info")),
        ("ON\0", json!("ON")),
    ] {
        assert_eq!(decode_payload(json!("auto"), "t", payload.as_bytes()), (json!([expected]), vec![]));
    }
    assert_one_error(decode_payload(json!("auto"), "t", b"[nanometer]"), "not valid JSON");
}

#[test]
fn json_decoder_decompresses_up_to_the_limit() {
    for format in ["gzip", "zlib", "zstd"] {
        let decode = || json!({"json": {"compression": format}});
        let payload = compress(format, b"{\"a\":1}\n{\"a\":2}");
        assert_eq!(decode_payload(decode(), "t", &payload), (json!([{"a": 1}, {"a": 2}]), vec![]));
        assert_one_error(decode_payload(decode(), "t", &payload[..payload.len() - 6]), "cannot decompress");
        assert_one_error(decode_payload(decode(), "t", &compress(format, &vec![b' '; 17 << 20])), "16 MiB");
    }
}

#[test]
fn a_stage_that_reads_a_field_of_a_compressed_payload_names_the_compression_key() {
    let stages = [
        json!({"filter": {"field": "v", "op": "gt", "value": 0}}),
        json!({"aggregate": {"window": "1s", "value": "v", "fn": ["sum"]}}),
        json!({"deadband": {"absolute": 1, "value": "v"}}),
        json!({"alarm": {"when": {"field": "v", "op": "gt", "value": 0}}}),
        json!({"split": {"path": "v"}}),
        json!({"project": {"keep": ["v"]}}),
        json!({"project": {"copy": {"w": "v"}}}),
        json!({"toSignals": {"fields": ["v"]}}),
    ];
    for stage in stages {
        let mut fixture = RouteFixture::new(json!([stage]));
        let messages = fixture.send_raw("t", &compress("gzip", br#"{"v":1}"#), false).take_values("");
        assert_one_error((messages, fixture.outputs.errors), "{compression: gzip}");
    }
}

#[test]
fn json_decoder_transcodes_and_errors_name_the_charset_key() {
    let utf16: Vec<u8> = r#"{"u":"°C"}"#.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (charset, payload) in [("latin1", &b"{\"u\":\"\xb0C\"}"[..]), ("utf-16le", &utf16)] {
        assert_eq!(decode_payload(json!({"json": {"charset": charset}}), "t", payload).0, json!([{"u": "°C"}]));
        assert_one_error(decode_payload(json!("auto"), "t", payload), "decode.json.charset");
    }
    assert_one_error(decode_payload(json!({"json": {"charset": "shift_jis"}}), "t", b"\"\x81\""), "Shift_JIS");
    let route = json!({"id": "r", "subscribe": ["#"], "decode": {"json": {"charset": "ebcdic"}}, "target": "none"});
    assert_config_error(json!([route]), "unknown charset");
}

#[test]
fn text_encoding_sends_a_string_without_quotes() {
    let route = json!({"id": "r", "subscribe": ["t"], "publish": {"topic": "out", "encode": "text"}});
    let mut fixture = RouteFixture::from_routes(json!([route]));
    fixture.send([json!("ON"), json!({"header": {"name": "n"}, "body": "OFF"}), json!({"a": 1})]);
    let formats = Vec::from_iter(fixture.outputs.destinations.iter().map(|(.., format)| *format));
    assert_eq!(formats, [Format::Text, Format::Text, Format::Json]);
    assert_eq!(fixture.take_values(""), json!(["ON", "OFF", {"a": 1}]));
}

#[derive(Message)]
struct Payload {
    #[prost(message, repeated, tag = 2)]
    metrics: Vec<Metric>,
    #[prost(string, tag = 4)]
    uuid: String,
    #[prost(bytes, tag = 5)]
    body: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
struct Metric {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(uint32, tag = 4)]
    datatype: u32,
    #[prost(string, tag = 15)]
    string_value: String,
    #[prost(bytes, tag = 16)]
    bytes_value: Vec<u8>,
    #[prost(message, optional, tag = 17)]
    dataset_value: Option<DataSet>,
}

#[derive(Clone, PartialEq, Message)]
struct DataSet {
    #[prost(string, repeated, tag = 2)]
    columns: Vec<String>,
    #[prost(uint32, repeated, tag = 3)]
    types: Vec<u32>,
    #[prost(bytes, repeated, tag = 4)]
    rows: Vec<Vec<u8>>,
}

fn build_string_metric(name: &str, value: &str) -> Metric {
    Metric { name: name.into(), datatype: 12, string_value: value.into(), ..Metric::default() }
}

fn encode_metrics(metrics: Vec<Metric>) -> Vec<u8> {
    Payload { metrics, ..Payload::default() }.encode_to_vec()
}

fn wrap_compressed(algorithm: Option<&str>, body: Vec<u8>) -> Vec<u8> {
    let metrics = Vec::from_iter(algorithm.map(|name| build_string_metric("algorithm", name)));
    Payload { metrics, uuid: "SPBV1.0_COMPRESSED".into(), body }.encode_to_vec()
}

fn decode_birth(payload: &[u8]) -> (Json, Vec<String>) {
    decode_payload(json!("sparkplug"), "spBv1.0/g/NBIRTH/n", payload)
}

#[test]
fn sparkplug_decoder_expands_compressed_payloads() {
    let birth = encode_metrics(vec![build_string_metric("state", "run")]);
    for (algorithm, format) in [(Some("GZIP"), "gzip"), (Some("DEFLATE"), "zlib"), (None, "zlib")] {
        let (messages, errors) = decode_birth(&wrap_compressed(algorithm, compress(format, &birth)));
        assert_eq!((&messages[0]["body"]["samples"][0]["value"], errors), (&json!("run"), vec![]));
    }
    let nested = compress("zlib", &wrap_compressed(None, compress("zlib", &birth)));
    assert_one_error(decode_birth(&wrap_compressed(None, nested)), "another compressed payload");
    assert_one_error(decode_birth(&wrap_compressed(Some("LZ4"), birth.clone())), "neither GZIP nor DEFLATE");
    assert_one_error(decode_birth(&wrap_compressed(None, birth)), "corrupt");
    assert_one_error(decode_birth(&wrap_compressed(None, compress("zlib", &vec![0; 17 << 20]))), "16 MiB");
}

#[test]
fn sparkplug_decoder_rejects_values_that_expand_too_far() {
    let build_data_set = |name_length: usize, column_count: usize, row_count: usize| {
        let data_set = DataSet {
            columns: (0..column_count).map(|index| format!("{index:name_length$}")).collect(),
            types: vec![3; column_count],
            rows: vec![b"\x0a\x00".repeat(column_count); row_count],
        };
        Metric { name: "table".into(), datatype: 16, dataset_value: Some(data_set), ..Metric::default() }
    };
    assert_one_error(decode_birth(&encode_metrics(vec![build_data_set(1024, 100, 200)])), "column names");
    assert_one_error(decode_birth(&encode_metrics(vec![build_data_set(3, 100, 10_001)])), "1,000,000 cells");
    let array = Metric { name: "a".into(), datatype: 22, bytes_value: vec![0; 1_000_001], ..Metric::default() };
    assert_one_error(decode_birth(&encode_metrics(vec![array])), "1,000,000 elements");
    assert_one_error(decode_birth(&b"\x12\x00".repeat(250_001)), "250,000 metrics");
}
