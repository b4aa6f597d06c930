use std::path::Path;
use std::sync::Arc;

use super::*;
use crate::config::format_report;
use crate::storage::disk::MemoryDisk;

const MESSAGING: &str =
    r#"{"messaging": {"local": {"host": "localhost", "port": 1883.0, "clientId": "tp-{ThingName}"}}}"#;

fn load_text(config: &str) -> (Option<ExecutionPlan>, Vec<LocatedDiagnostic>) {
    let file = |name: &str, text: &str| ConfigFile { name: name.into(), text: text.into() };
    let host = HostEnvironment {
        thing_name: "gw/1".into(),
        disk: Arc::new(MemoryDisk::default()),
        ..HostEnvironment::default()
    };
    load_config(file("c.json", config), Some(file("m.json", MESSAGING)), &host)
}

/// Asserts that the first lines of the diagnostics of `config` equal `expected`.
#[track_caller]
fn assert_diagnostics(config: &str, expected: &[&str]) {
    let (plan, diagnostics) = load_text(config);
    let lines: Vec<_> =
        diagnostics.iter().map(|diagnostic| diagnostic.to_string().lines().next().unwrap().to_owned()).collect();
    assert_eq!(lines, expected);
    assert_eq!(plan.is_some(), expected.iter().all(|line| line.starts_with("warning")));
}

fn build_route_config(keys: &str) -> String {
    format!(r#"{{"component": {{"instances": [{{"id": "r", "subscribe": ["in/#"], {keys}}}]}}}}"#)
}

#[test]
fn reports_every_error_once() {
    let config = r#"{
        "component": {"instances": [
            {"id": "a", "subscribe": ["a/#/b"], "target": "stream:archiv", "pipeline": [
                {"aggregate": {"window": "1 sec", "fn": ["averge"]}},
                {"sample": {"evryMs": 5}},
                {"filtre": {}},
                {"sample": {}}
            ]},
            {"id": "a", "subscribe": ["b"], "target": "stream:broken", "key": "a..b", "key": "x"},
            {"id": "c", "subscribe": "c", "target": "northbound"}
        ]},
        "streaming": {"streams": [
            {"name": "archive", "sink": {"type": "file", "dir": "d", "maxFiles": -1}},
            {"name": "broken", "sink": {"type": "fille"}}
        ]}
    }"#;
    assert_diagnostics(
        config,
        &[
            r#"error: route "a", subscribe[0]: in "a/#/b", # must be the last level; + matches one level"#,
            r#"error: route "a", target: unknown stream "archiv"; did you mean "archive"?"#,
            r#"error: route "a", pipeline[0].aggregate.window: "1 sec" is not a duration; write it like 500ms, 10s, 5m, 1h or 1d"#,
            r#"error: route "a", pipeline[0].aggregate.fn[0]: unknown reducer "averge"; did you mean "avg"?"#,
            r#"error: route "a", pipeline[1].sample.evryMs: unknown key "evryMs"; did you mean "everyMs"?"#,
            r#"error: route "a", pipeline[2].filtre: unknown stage "filtre"; did you mean "filter"?"#,
            r#"error: route "a", pipeline[3].sample: needs exactly one of "everyMs" and "everyN""#,
            r#"error: route "a", id: another route has this id"#,
            r#"error: route "a", key: bad path "a..b": a key is missing"#,
            r#"error: route "a", key: the key "key" is given twice"#,
            r#"error: route "c", subscribe: expected a list, found a string"#,
            r#"error: route "c", target: there is no northbound broker; add "northbound" to "messaging""#,
            r#"error: stream "archive", sink.maxFiles: expected a whole number from 0, found integer `-1`"#,
            r#"error: stream "broken", sink.type: unknown sink type "fille"; did you mean "file"?"#,
        ],
    );
}

#[test]
fn shows_the_line_and_column() {
    let (_, diagnostics) = load_text("{\n  \"component\": {\"instances\": [], \"tokn\": 1}\n}");
    let expected = r#"error: component.tokn: unknown key "tokn"; did you mean "token"?
  --> c.json:2:34
   | "component": {"instances": [], "tokn": 1}
   |                                ^"#;
    assert_eq!(diagnostics.last().unwrap().to_string(), expected);
}

#[test]
fn locates_each_of_many_errors() {
    for separator in [",", ",\n"] {
        let keys = Vec::from_iter((0..2000).map(|number| format!(r#""é{number:04}":0"#)));
        let (_, diagnostics) = load_text(&format!("{{{}}}", keys.join(separator)));
        let locations = diagnostics.iter().map(|diagnostic| diagnostic.to_json()["at"].clone());
        let last = if separator == "," { (1, 19_992) } else { (2000, 1) };
        let locations = Vec::from_iter(
            locations.map(|location| (location["line"].as_u64().unwrap(), location["column"].as_u64().unwrap())),
        );
        assert_eq!((locations.len(), locations[0], locations[1999]), (2000, (1, 2), last));
    }
}

#[test]
fn treats_a_null_list_or_object_as_empty() {
    assert_diagnostics(
        &build_route_config(r#""target": "none", "pipeline": null, "selector": null, "publish": null"#),
        &[],
    );
    assert_diagnostics(
        &build_route_config(r#""target": "none""#).replace(r#""in/#""#, "null"),
        &[r#"error: route "r", subscribe[0]: expected a string, found null; in YAML, quote text that starts with #"#],
    );
}

#[test]
fn a_list_of_routes_is_not_a_config() {
    assert_diagnostics(
        r#"[{"id": "r"}]"#,
        &[r#"error: expected a config of the form {"component": {"instances": [routes]}}"#],
    );
}

#[test]
fn diagnostics_never_contain_secrets() {
    let (_, diagnostics) = load_text(
        r#"{"component": {}, "messaging": {"local": {"credentials": {"pasword": "hunter2", "password": ["hunter2"]}}}}"#,
    );
    assert!(
        diagnostics.len() > 1 && diagnostics.iter().all(|diagnostic| !diagnostic.to_string().contains("hunter2")),
        "{diagnostics:?}"
    );
    let (_, diagnostics) = load_text(r#"{"component": {}, "parameters": {"ssl.key.pem": "hunter2"}, "typo": 1}"#);
    assert!(!format_report("it", &diagnostics).contains("hunter2"), "{diagnostics:?}");
    assert_diagnostics(
        &build_route_config(r#""target": {"$secret": "x"}"#),
        &[r#"error: route "r", target: the $secret vault is not read; use {"$env": "NAME"} or {"$file": "path"}"#],
    );
}

#[test]
fn rejects_invalid_outputs() {
    assert_diagnostics(
        &build_route_config(r#""target": "local", "publish": {"topic": "ecv1/{ThingName}/c/state"}"#),
        &[
            r#"error: route "r", publish.topic: cannot publish to "ecv1/gw_1/c/state": the class "state" is reserved; use data, evt or app"#,
        ],
    );
    assert_diagnostics(
        &build_route_config(
            r#""target": "local", "pipeline": [{"script": {"source": "1", "output": {"topic": "in/x"}}}]"#,
        ),
        &[r#"error: route "r", pipeline[0].script.output.topic: "in/x" matches this route's own filter "in/#""#],
    );
    assert_diagnostics(
        &build_route_config(r#""target": "local""#).replace("in/#", "ecv1/+/+/state"),
        &[
            r#"error: route "r", subscribe: output would keep these topics, whose class is reserved; give a "publish.topic""#,
        ],
    );
    assert_diagnostics(
        &build_route_config(r#""target": "northbound""#),
        &[r#"error: route "r", target: there is no northbound broker; add "northbound" to "messaging""#],
    );
}

#[test]
fn accepts_bom_comments_crlf_and_trailing_commas() {
    let config = "\u{feff}{ // a comment\r\n \"hierarchy\": {\"levels\": [\"site\", \"device\"]}, \"identity\": {\"site\": {\"$env\": \"CARGO_PKG_NAME\"}},\r\n\
        \"topic\": {\"includeRoot\": true}, \"messaging\": {\"local\": {\"port\": 1, \"maxPacketBytes\": 9}}, \"component\": {}, }";
    let plan = load_text(config).0.unwrap();
    assert_eq!(plan.identity.topic_prefix(), "ecv1/telemetry-processor/gw_1/TelemetryProcessor");
    let Some(crate::client::ConnectionOptions::Mqtt(local)) = &plan.settings.local_broker else {
        panic!("expected MQTT")
    };
    assert_eq!((local.port, local.max_packet_bytes, local.control_client_id.as_str()), (1883, 9, "tp-gw_1-ctl"));
    assert_eq!(plan.state_dir, Path::new("state/gw_1"));
}

#[test]
fn a_stream_definition_changes_only_with_its_resolved_config() {
    let load_definition = |directory: &str, site: &str| {
        let config = serde_json::json!({
            "component": {},
            "tags": {"site": site},
            "streaming": {"streams": [{"name": "s", "sink": {"type": "file", "format": "jsonl", "dir": directory}}]},
        });
        load_text(&config.to_string()).0.unwrap().streams.remove(0).definition
    };
    assert!(load_definition("out", "a") == load_definition("out", "b"));
    assert!(load_definition("out", "a") != load_definition("other", "a"));
    assert!(load_definition("out/{site}", "a") != load_definition("out/{site}", "b"));
}
