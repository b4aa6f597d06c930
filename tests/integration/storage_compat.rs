//! Recovers the state directory of each released storage format version, from `tests/fixtures/storage`.
//!
//! The fixtures must never change. `python -m tests.support.make_storage_fixture v4` adds one: the `stateDir` of a
//! processor that ran `config.json` with its stream paused, received `{"n": 1}`, `{"n": 2.5}` and `{"n": 4}` on
//! `in/a`, and was killed immediately after publishing the last output.

use std::path::Path;
use std::sync::Arc;

use parquet::file::reader::SerializedFileReader;
use parquet::record::RowAccessor;
use serde_json::{Value as Json, json};
use telemetry_processor::config::{ConfigFile, HostEnvironment};
use telemetry_processor::daemon::RecoveredRuntime;
use telemetry_processor::observability::Events;
use telemetry_processor::route::ClockReading;
use telemetry_processor::storage::disk::RealDisk;
use telemetry_processor::topology;

use crate::support::{get_fixture_path, list_files};

fn copy_directory(source: &Path, destination: &Path) {
    for source_file in list_files(source) {
        let destination_file = destination.join(source_file.strip_prefix(source).unwrap());
        std::fs::create_dir_all(destination_file.parent().unwrap()).unwrap();
        std::fs::copy(source_file, destination_file).unwrap();
    }
}

#[test]
fn each_format_version_recovers_without_loss() {
    for version in ["v1", "v2", "v3", "v4"] {
        assert_version_recovers(version);
    }
}

fn assert_version_recovers(version: &str) {
    let directory = tempfile::tempdir().unwrap();
    let state_directory = directory.path().join("state");
    let output_directory = directory.path().join("files");
    copy_directory(&get_fixture_path("storage").join(version), &state_directory);
    let text =
        include_str!("../fixtures/storage/config.json").replace(r#""files""#, &json!(output_directory).to_string());
    let host = HostEnvironment {
        thing_name: "gw".into(),
        state_dir: state_directory.display().to_string(),
        disk: Arc::new(RealDisk),
        ..HostEnvironment::default()
    };
    let plan = topology::load_config(ConfigFile { name: "config.json".into(), text }, None, &host).0.unwrap();
    let now = ClockReading::read();
    let events = Events::default();
    let mut event_receiver = events.subscribe();
    let RecoveredRuntime { mut engine, mut store, mut sink_workers, .. } =
        RecoveredRuntime::new(plan, &events, now, |_| unreachable!()).unwrap();

    let (_, unconfirmed) = engine.sources().local_outbox().incomplete_from(0).last().unwrap();
    assert_eq!((unconfirmed.topic.as_str(), &unconfirmed.payload[..]), ("out/held", &b"4"[..]));

    engine.stop();
    engine.poll(now, || std::time::Duration::ZERO);
    store.commit(&engine.take_commit().unwrap()).unwrap();
    sink_workers[0].handle().request_stop(i64::MAX);
    while sink_workers[0].run_step(now).is_some() {}
    // Since version 4, a journal records which file it was written to, so the fixture's copy is reported.
    let expected_events: &[&str] = if version >= "v4" { &["state-restored"] } else { &[] };
    let event_kinds = std::iter::from_fn(|| event_receiver.try_recv().ok()).map(|event| event.kind);
    assert_eq!(Vec::from_iter(event_kinds), expected_events);

    let file = SerializedFileReader::try_from(list_files(&output_directory)[0].as_path()).unwrap();
    let rows: Vec<Json> = file.into_iter().map(|row| row.unwrap().get_string(3).unwrap().parse().unwrap()).collect();
    assert_eq!(rows[..3], [json!({"n": 1}), json!({"n": 2.5}), json!({"n": 4})]);
    let expected_aggregate = json!({"sum": 7.5, "avg": 2.5, "min": 1, "max": 4, "count": 3, "first": 1, "last": 4});
    assert_eq!(
        rows[3..].iter().map(|row| &row["body"]["agg"]).collect::<Vec<_>>(),
        [&expected_aggregate, &json!({"sum": 7.5})]
    );
}
