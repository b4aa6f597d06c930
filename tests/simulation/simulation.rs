//! [`Simulation`], which interleaves the steps of the engine, the store, the sinks and the broker at random.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::RowAccessor;
use serde_json::{Value as Json, json};
use telemetry_processor::config::{ConfigFile, HostEnvironment};
use telemetry_processor::daemon::{RecoveredRuntime, perform_engine_io};
use telemetry_processor::engine::CommandScope;
use telemetry_processor::observability::Events;
use telemetry_processor::route::ClockReading;
use telemetry_processor::source::MqttSource;
use telemetry_processor::storage::Commit;
use telemetry_processor::topology::load_config;

use crate::broker::SimulatedBroker;
use crate::disk::SimulatedDisk;
use crate::service::{DeliveredRecords, RemoteService};

/// Every stream has `onFull: block`, so that nothing may be lost, except the stream `remote` if `may_discard` is set.
fn build_config(buffer_bytes: u64, may_discard: bool) -> ConfigFile {
    let build_route = |id: &str, filter: &str, pipeline: Json, target: &str| json!({"id": id, "subscribe": [filter], "key": "$topic", "pipeline": pipeline, "target": target, "publish": {"topic": format!("out/{id}")}});
    let build_sum = |window: &str| json!([{"aggregate": {"window": window, "value": "n", "fn": ["sum"]}}]);
    let build_stream = |name: &str, path: &str| {
        let rows = json!({"columns": [{"name": "n", "path": path, "type": "long"}]});
        let sink = json!({"type": "file", "dir": format!("/{name}"), "rollEverySecs": 2, "rows": rows});
        json!({"name": name, "sink": sink, "buffer": {"maxDiskBytes": buffer_bytes, "onFull": "block"}})
    };
    let mut remote = build_stream("remote", "n");
    if may_discard {
        remote["buffer"] = json!({"maxDiskBytes": 600});
    }
    let lines_sink = json!({"type": "file", "format": "jsonl", "dir": "/lines", "file": "all"});
    let lines = json!({"name": "lines", "sink": lines_sink, "buffer": {"onFull": "block"}});
    let document = json!({
        "messaging": {"local": {"host": "model", "port": 1, "clientId": "c", "protocol": "5"}},
        "component": {"instances": [
            build_route("rows", "in/#", json!([]), "stream:rows"),
            build_route("lines", "in/#", json!([]), "stream:lines"),
            build_route("remote", "in/#", json!([]), "stream:remote"),
            build_route("sums", "in/+", build_sum("7"), "stream:sums"),
            build_route("windows", "in/#", build_sum("1s"), "local"),
            {"id": "failing", "subscribe": ["in/#"], "decode": "umh", "target": "none"},
            build_route("copies", "in/#", json!([]), "local"),
        ]},
        "streaming": {"streams": [remote, build_stream("rows", "n"), build_stream("sums", "agg.sum"), lines]},
    });
    ConfigFile { name: "simulated".into(), text: document.to_string() }
}

pub struct Simulation {
    random: Rng,
    now: ClockReading,
    disk: SimulatedDisk,
    broker: SimulatedBroker,
    buffer_bytes: u64,
    may_discard: bool,
    /// The longest simulated duration of a route. A long one makes routes spool.
    max_route_micros: u64,
    /// `None` after a crash, until the next step restarts the processor.
    process: Option<SimulatedProcess>,
    pub has_spooled: bool,
    pub sent_numbers: Vec<i64>,
    pub delivered_records: DeliveredRecords,
}

struct SimulatedProcess {
    runtime: RecoveredRuntime,
    pending_commit: Option<Commit>,
    /// Set once the store has written the commit and the engine has not been told: whether a snapshot must follow.
    unreported_commit: Option<bool>,
    is_connected: bool,
}

impl Simulation {
    /// If `may_discard` is set, the stream `remote` has the default overflow policy and fails on its own.
    pub fn new(seed: u64, may_discard: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut broker = SimulatedBroker::default();
        broker.max_in_flight = [3, 20, 1000][random.usize(..3)];
        broker.reuses_packet_ids = random.bool();
        Simulation {
            buffer_bytes: [600, 1 << 20][random.usize(..2)],
            may_discard,
            max_route_micros: [20, 2000, 12_000][random.usize(..3)],
            has_spooled: false,
            random,
            now: ClockReading { wall_ms: 1_800_000_000_000, monotonic_ms: 0 },
            disk: SimulatedDisk::new(seed),
            broker,
            process: None,
            sent_numbers: Vec::new(),
            delivered_records: DeliveredRecords::default(),
        }
    }

    /// Occasionally publishes a few inputs, once the processor has subscribed to both filters.
    pub fn publish_random_burst(&mut self) {
        if self.broker.filter_count() != 2 || self.random.u8(..25) != 0 {
            return;
        }
        for _ in 0..self.random.u8(1..8) {
            // The guarantee does not cover equal payloads on a broker that reuses packet ids immediately.
            let number =
                if self.broker.reuses_packet_ids { self.sent_numbers.len() as i64 } else { self.random.i64(1..4) };
            self.broker.publish(["in/a", "in/b"][self.random.usize(..2)], json!({"n": number}).to_string());
            self.sent_numbers.push(number);
        }
    }

    /// Advances the time, runs one randomly chosen component, and polls the engine.
    pub fn run_step(&mut self) {
        let elapsed_ms = self.random.i64(0..30);
        self.now.wall_ms += elapsed_ms;
        self.now.monotonic_ms += elapsed_ms;
        let now = self.now;
        let Some(process) = &mut self.process else { return self.start_process() };
        let RecoveredRuntime { engine, store, sink_workers, .. } = &mut process.runtime;
        let may_connect = engine.may_connect();
        let (source, should_read) = engine.sources_mut().find_source::<MqttSource>("local", now.monotonic_ms).unwrap();
        let session = source.session_mut();
        let mut choose_up_to = |limit: usize| if self.random.bool() { limit } else { self.random.usize(..=limit) };
        match choose_up_to(5) {
            0 if may_connect => sink_workers.iter_mut().for_each(|worker| _ = worker.run_step(now)),
            1 if process.pending_commit.take_if(|commit| store.commit(commit).is_ok()).is_some() => {
                process.unreported_commit = Some(choose_up_to(9) == 0);
            }
            2 if let Some(needs_snapshot) = process.unreported_commit.take() => {
                engine.handle_commit(needs_snapshot, now)
            }
            _ if !process.is_connected && may_connect => {
                session.handle_socket_open(now.monotonic_ms);
                process.is_connected = true;
            }
            _ if session.take_disconnect_reason().is_some() => return self.drop_connection(),
            _ if process.is_connected => {
                self.broker.from_client.extend_from_slice(&session.output.split_to(choose_up_to(session.output.len())));
                self.broker.process_packets();
                let to_client = &mut self.broker.to_client;
                if should_read && !to_client.is_empty() {
                    session.input.extend_from_slice(&to_client.split_to(choose_up_to(to_client.len())));
                    session.process_input(now.monotonic_ms);
                }
            }
            _ => {}
        }
        perform_engine_io(engine, now.monotonic_ms);
        let mut elapsed = Duration::ZERO;
        engine.poll(now, || {
            elapsed += Duration::from_micros(self.random.u64(..=self.max_route_micros));
            elapsed
        });
        self.has_spooled |= !engine.spool_mut().is_empty();
        if process.pending_commit.is_none() {
            process.pending_commit = engine.take_commit();
        }
    }

    /// Occasionally causes a crash, disk errors, a full disk, a clock step, a flush or a dropped connection.
    pub fn inject_failure(&mut self) {
        let random = &mut self.random;
        // A stall is detected only after seconds without a crash, so those schedules have fewer failures.
        let step_count = if self.may_discard { 600 } else { 150 };
        match (random.u32(..step_count), &mut self.process) {
            (0 | 1, _) => _ = self.disk.lock_state().operations_until_crash.get_or_insert(random.u32(..25)),
            (2, _) => self.disk.lock_state().failure_rate = [0.0, 0.0, 0.15][random.usize(..3)],
            (3 | 4, _) => self.disk.lock_state().is_full = random.u8(..4) == 0,
            (5, _) => self.now.wall_ms += [-100_000, -3000, 3000, 100_000][random.usize(..4)],
            (6, Some(process)) => _ = process.runtime.engine.commands().flush_windows(&CommandScope::AllRoutes),
            (7 | 8, _) => self.drop_connection(),
            (9 | 10, _) if self.may_discard => self.disk.lock_state().is_service_down = random.u8(..4) != 0,
            (11 | 12, Some(process)) if self.may_discard && process.runtime.engine.may_connect() => {
                self.disk.lock_state().failing_directory = random.bool().then_some("/state/buffers/remote");
            }
            _ => {}
        }
        if self.disk.lock_state().has_crashed() {
            self.crash_process();
        }
    }

    /// Ends all failures, processes the broker's backlog, stops the processor cleanly and discards unsynced writes.
    /// The failures of the stream `remote` end only after the engine has stopped, because they must not delay it.
    pub fn stop_and_drain(&mut self) {
        let mut disk = self.disk.lock_state();
        disk.operations_until_crash = None;
        disk.failure_rate = 0.0;
        disk.is_full = false;
        drop(disk);
        self.run_until("the broker is drained", |simulation| {
            let is_ready =
                |process: &SimulatedProcess| process.runtime.engine.sources().is_ready(simulation.now.monotonic_ms);
            simulation.broker.is_idle() && simulation.process.as_ref().is_some_and(is_ready)
        });
        self.run_until("the spool is drained", |simulation| simulation.runtime_mut().engine.spool_mut().is_empty());
        self.runtime_mut().engine.stop();
        self.run_until("the engine has stopped", |simulation| simulation.runtime_mut().engine.has_stopped());
        self.disk.lock_state().is_service_down = false;
        self.disk.lock_state().failing_directory = None;
        let now = self.now;
        for worker in &mut self.runtime_mut().sink_workers {
            worker.handle().request_stop(i64::MAX);
            while worker.run_step(now).is_some() {}
        }
        self.disk.lock_state().simulate_power_loss();
    }

    /// Returns the first column of every Parquet file in `directory`.
    pub fn read_parquet_column(&self, directory: &str) -> Vec<i64> {
        let mut values = Vec::new();
        for (path, bytes) in self.disk.lock_state().read_files_under(directory) {
            assert_eq!(path.extension().unwrap(), "parquet", "{path:?} was not finished");
            let file = SerializedFileReader::new(Bytes::from(bytes)).unwrap();
            values.extend(file.get_row_iter(None).unwrap().map(|row| row.unwrap().get_long(0).unwrap()));
        }
        values
    }

    pub fn read_first_file(&self, directory: &str) -> String {
        String::from_utf8(self.disk.lock_state().read_files_under(directory).remove(0).1).unwrap()
    }

    /// Returns the lines of the gap file of the stream `remote`.
    pub fn parse_gaps(&self) -> Vec<Json> {
        let files = self.disk.lock_state().read_files_under("/state/gaps/remote.jsonl");
        let Some((_, content)) = files.first() else { return Vec::new() };
        serde_json::Deserializer::from_slice(content).into_iter().map(Result::unwrap).collect()
    }

    /// Returns the payloads that the processor has published on `topic`.
    pub fn parse_published(&self, topic: &str) -> Vec<Json> {
        let messages = self.broker.published.iter().filter(|(published_topic, _)| published_topic == topic);
        messages.map(|(_, payload)| serde_json::from_slice(payload).unwrap()).collect()
    }

    /// Does nothing if an injected disk failure makes the recovery fail.
    fn start_process(&mut self) {
        let host = HostEnvironment {
            thing_name: "gw".into(),
            state_dir: "/state".into(),
            disk: Arc::new(self.disk.clone()),
            ..HostEnvironment::default()
        };
        let mut plan = load_config(build_config(self.buffer_bytes, self.may_discard), None, &host).0.unwrap();
        plan.streams[0].sink = Box::new(RemoteService::new(self.delivered_records.clone(), self.disk.clone()));
        let events = Events::default();
        let mut event_receiver = events.subscribe();
        let runtime = RecoveredRuntime::new(plan, &events, self.now, |_| unreachable!("there is no northbound broker"));
        while let Ok(event) = event_receiver.try_recv() {
            assert!(!event.kind.ends_with("damaged"), "{event:?}");
        }
        if let Ok(runtime) = runtime {
            self.process =
                Some(SimulatedProcess { runtime, pending_commit: None, unreported_commit: None, is_connected: false });
        }
    }

    fn drop_connection(&mut self) {
        self.broker.disconnect();
        if let Some(process) = self.process.as_mut().filter(|process| process.is_connected) {
            let sources = process.runtime.engine.sources_mut();
            let (source, _) = sources.find_source::<MqttSource>("local", self.now.monotonic_ms).unwrap();
            source.session_mut().handle_socket_close(false);
            process.is_connected = false;
        }
    }

    /// Half of the crashes are also a power loss.
    fn crash_process(&mut self) {
        self.process = None;
        self.broker.disconnect();
        let mut disk = self.disk.lock_state();
        disk.operations_until_crash = None;
        if self.random.bool() {
            disk.simulate_power_loss();
        }
    }

    fn run_until(&mut self, description: &str, condition: impl Fn(&mut Simulation) -> bool) {
        for _ in 0..100_000 {
            self.run_step();
            if condition(self) {
                return;
            }
        }
        panic!("timed out waiting until {description}");
    }

    fn runtime_mut(&mut self) -> &mut RecoveredRuntime {
        &mut self.process.as_mut().unwrap().runtime
    }
}
