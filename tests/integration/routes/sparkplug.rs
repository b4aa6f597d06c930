//! Tests of the Sparkplug decoder's sessions and timers.
//!
//! `tests/e2e/formats/test_sparkplug.py` checks its data types against pysparkplug.

use prost::Message;

use super::*;

#[derive(Message)]
struct Payload {
    #[prost(uint64, optional, tag = 1)]
    timestamp: Option<u64>,
    #[prost(message, repeated, tag = 2)]
    metrics: Vec<Metric>,
    #[prost(uint64, optional, tag = 3)]
    seq: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
struct Metric {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(uint64, optional, tag = 2)]
    alias: Option<u64>,
    #[prost(uint32, tag = 4)]
    datatype: u32,
    #[prost(uint32, optional, tag = 10)]
    value: Option<u32>,
}

/// Returns a payload with an `Int32` metric of value `seq` for each name and alias. An empty name omits the type.
fn build_payload(seq: u32, metrics: &[(&str, u64)]) -> Payload {
    let build_metric = |&(name, alias): &(&str, u64)| Metric {
        name: name.into(),
        alias: Some(alias),
        datatype: if name.is_empty() { 0 } else { 3 },
        value: Some(seq),
    };
    Payload { timestamp: None, metrics: metrics.iter().map(build_metric).collect(), seq: Some(seq.into()) }
}

fn build_decoder_route(filter: &str) -> Json {
    json!([{"id": "r", "subscribe": [filter], "decode": "sparkplug", "target": "stream:a"}])
}

impl RouteFixture {
    fn send_sparkplug(&mut self, topic: &str, seq: u32, metrics: &[(&str, u64)]) -> &mut Self {
        self.send_raw(&format!("spBv1.0/g/{topic}"), &build_payload(seq, metrics).encode_to_vec(), false)
    }

    /// Removes the recorded messages, and returns the number of rebirth requests among them.
    fn take_rebirth_request_count(&mut self) -> usize {
        self.take_routed_values("").iter().filter(|line| line.starts_with("local spBv1.0/g/NCMD/n ")).count()
    }
}

#[test]
fn sequence_gap_triggers_a_rebirth_request_only_after_the_timeout() {
    let mut fixture = RouteFixture::from_routes(build_decoder_route("spBv1.0/#"));
    fixture
        .send_sparkplug("NBIRTH/n", 7, &[("t", 1)])
        .send_sparkplug("NDATA/n", 9, &[("", 1)])
        .advance_clock(1999)
        .send_sparkplug("NDATA/n", 8, &[("", 1)]);
    assert_eq!(fixture.advance_clock(60_000).take_rebirth_request_count(), 0);
    assert_eq!(fixture.send_sparkplug("NDATA/n", 11, &[("", 1)]).advance_clock(1999).take_rebirth_request_count(), 0);
    assert_eq!(fixture.advance_clock(1).take_rebirth_request_count(), 1);
    assert_eq!(fixture.send_sparkplug("NDATA/n", 12, &[("", 1)]).advance_clock(60_000).take_rebirth_request_count(), 0);
}

#[test]
fn rebirth_requests_for_an_unknown_node_repeat_every_five_seconds() {
    let mut fixture = RouteFixture::from_routes(build_decoder_route("spBv1.0/#"));
    for seq in 0..120 {
        fixture.send_sparkplug("NDATA/n", seq, &[("", 1)]).advance_clock(100);
    }
    assert_eq!(fixture.take_rebirth_request_count(), 3);
    assert!(fixture.outputs.errors.len() == 120 && fixture.outputs.errors[0].contains("alias 1: no birth declared"));
    assert_eq!(
        fixture.send_sparkplug("NBIRTH/n", 0, &[("t", 1)]).advance_clock(60_000).take_rebirth_request_count(),
        0
    );

    let without_rebirth = json!({"sparkplug": {"rebirth": false}});
    let mut fixture = RouteFixture::from_routes(
        json!([{"id": "r", "subscribe": ["#"], "decode": without_rebirth, "target": "stream:a"}]),
    );
    assert_eq!(fixture.send_sparkplug("NDATA/n", 1, &[("", 1)]).advance_clock(60_000).take_rebirth_request_count(), 0);
}

#[test]
fn birth_replaces_aliases_and_an_unknown_alias_rejects_only_its_metric() {
    let mut fixture = RouteFixture::from_routes(build_decoder_route("spBv1.0/#"));
    fixture.send_sparkplug("NBIRTH/n", 0, &[("old", 1)]).send_sparkplug("NBIRTH/n", 0, &[("new", 2)]).take_values("");
    assert_eq!(
        fixture.send_sparkplug("NDATA/n", 1, &[("", 1), ("", 2)]).take_values("/body/signal/id"),
        json!(["new"])
    );
    assert_eq!((fixture.outputs.errors.len(), fixture.advance_clock(0).take_rebirth_request_count()), (1, 1));
}

#[test]
fn single_device_route_tracks_the_node_sequence_and_death() {
    let mut fixture = RouteFixture::from_routes(build_decoder_route("spBv1.0/g/DDATA/n/a"));
    fixture.send_sparkplug("NBIRTH/n", 0, &[("own", 1)]).send_sparkplug("DBIRTH/n/a", 1, &[("x", 2)]);
    fixture.send_sparkplug("DBIRTH/n/b", 2, &[("y", 3)]);
    fixture
        .send_sparkplug("DDATA/n/b", 3, &[("", 3)])
        .send_sparkplug("DDATA/n/a", 4, &[("", 2)])
        .advance_clock(60_000)
        .send_sparkplug("NDEATH/n", 0, &[]);
    assert_eq!(fixture.take_values("/body/samples/0/value"), json!([1, 4, null]));
}

#[test]
fn paused_route_still_processes_births() {
    let mut fixture = RouteFixture::from_routes(build_decoder_route("spBv1.0/#"));
    fixture.send_sparkplug("NBIRTH/n", 0, &[("old", 1)]).take_values("");
    fixture.router.routes[0].is_paused = true;
    fixture.send_sparkplug("NBIRTH/n", 0, &[("new", 1)]);
    fixture.router.routes[0].is_paused = false;
    assert_eq!(fixture.send_sparkplug("NDATA/n", 1, &[("", 1)]).take_values("/body/signal/id"), json!(["new"]));
}

#[test]
fn births_survive_a_reload_and_a_restart_and_backlog_uses_payload_timestamps() {
    let mut fixture = RouteFixture::from_routes(build_decoder_route("spBv1.0/#"));
    let mut routes = build_decoder_route("spBv1.0/g/#");
    routes[0]["pipeline"] = json!([{"aggregate": {"window": "1m", "fn": ["last"]}}]);
    let mut fixture = fixture.send_sparkplug("NBIRTH/n", 0, &[("t", 1)]).reload(routes).restart(None, HOUR_MS);
    for seq in 1..4 {
        let payload =
            Payload { timestamp: Some(HOUR_MS as u64 + u64::from(seq) * 60_000), ..build_payload(seq, &[("", 1)]) };
        fixture.send_raw("spBv1.0/g/NDATA/n", &payload.encode_to_vec(), false);
    }
    assert_eq!(fixture.take_values("/body/agg/last"), json!([1, 2]));
}

/// Returns a fixture whose journal has a snapshot of one node, followed by three deltas: a new device's birth, a
/// known device's rebirth, and a device's death.
fn create_node_fixture(device_count: u32) -> RouteFixture {
    let mut fixture = RouteFixture::from_routes(build_decoder_route("spBv1.0/#"));
    fixture.send_sparkplug("NBIRTH/n", 0, &[]);
    for index in 0..device_count {
        fixture.send_sparkplug(&format!("DBIRTH/n/{index}"), 1 + index, &[("old", 1)]);
    }
    fixture.commit(true);
    for (seq, topic) in (1 + device_count..).zip(["DBIRTH/n/added", "DBIRTH/n/0", "DDEATH/n/1"]) {
        fixture.send_sparkplug(topic, seq, &[("new", 1)]).commit(false);
    }
    fixture
}

#[test]
fn device_birth_or_death_saves_only_that_device() {
    let count_saved_bytes = |device_count| create_node_fixture(device_count).journal[0][1..].concat().len();
    assert_eq!(count_saved_bytes(3), count_saved_bytes(100));
}

/// The fixture files must never change. For a new format version, set `STORE_NODE=<file>` to generate another.
#[test]
fn node_state_of_each_format_version_restores() {
    let current_version = postcard::to_vec(&create_node_fixture(3).journal[0]).unwrap();
    if let Some(file) = std::env::var_os("STORE_NODE") {
        std::fs::write(file, &current_version).unwrap();
    }
    for stored in [
        &current_version[..],
        include_bytes!("../../fixtures/stage_state/node-v2.bin"),
        include_bytes!("../../fixtures/stage_state/node-v3.bin"),
    ] {
        let mut fixture = RouteFixture::from_routes(build_decoder_route("spBv1.0/#"));
        fixture.restore_stages(&postcard::from_bytes::<Vec<_>>(stored).unwrap());
        for (seq, device) in (7..).zip(["added", "0", "2", "1"]) {
            fixture.send_sparkplug(&format!("DDATA/n/{device}"), seq, &[("", 1)]);
        }
        assert_eq!(
            (fixture.take_values("/body/signal/id"), fixture.outputs.errors.len()),
            (json!(["new", "new", "old"]), 1)
        );
    }
}

#[test]
fn host_messages_are_ignored_and_corrupt_payloads_do_not_panic() {
    let mut fixture = RouteFixture::from_routes(build_decoder_route("spBv1.0/#"));
    fixture.send_raw("spBv1.0/STATE/host", b"{", false).send_sparkplug("NCMD/n", 0, &[("t", 1)]);
    fixture.send_sparkplug("NDATA/n/extra", 0, &[]);
    assert!(fixture.take_values("") == json!([]) && fixture.outputs.errors.len() == 1, "{:?}", fixture.outputs.errors);

    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..20_000 {
        let mut bytes = build_payload(rng.u32(..256), &[("a", 1), ("", 1), ("b", 2)]).encode_to_vec();
        let offset = rng.usize(..bytes.len());
        bytes[offset] = rng.u8(..);
        let topic = rng.choice(["NBIRTH/n", "NDATA/n", "NDEATH/n", "DBIRTH/n/d", "DDATA/n/d", "DDEATH/n/d"]).unwrap();
        fixture.send_raw(&format!("spBv1.0/g/{topic}"), &bytes, false).advance_clock(10).take_values("");
    }
}

#[test]
fn decoded_output_topic_and_shared_subscription_are_config_errors() {
    assert_config_error(
        json!([{"id": "r", "subscribe": ["spBv1.0/#"], "decode": "sparkplug"}]),
        r#"give a "publish.topic""#,
    );
    assert_config_error(build_decoder_route("$share/us/spBv1.0/#"), "needs all of a node's messages");
}
