//! Tests routes and stages on a virtual clock, with a [`RouteFixture`] that receives payloads and records the outputs.

mod basics;
mod delivery_budget;
mod device_values;
mod edgex;
mod enos;
mod payloads;
mod restarts;
mod routing;
mod script_limits;
mod scripts;
mod signals;
mod sparkplug;
mod transforms;
mod umh_timeseries;
mod windows;

use std::sync::Arc;

use serde_json::{Value as Json, json};
use telemetry_processor::codec::to_json_view;
use telemetry_processor::config::{ConfigFile, HostEnvironment};
use telemetry_processor::message::{Arena, Delivery, Format};
use telemetry_processor::route::{
    ClockReading, Destination, LOCAL_SOURCE_INDEX, OutputHandler, Record, Router, TapEvent, Target,
};
use telemetry_processor::stage::FlushScope;
use telemetry_processor::storage::disk::MemoryDisk;
use telemetry_processor::topology::{self, ExecutionPlan};

const HOUR_MS: i64 = 3_600_000;

/// A router whose virtual clock starts one hour after the Unix epoch. The routes' default target is `local`.
struct RouteFixture {
    router: Router,
    outputs: RecordedOutputs,
    now: ClockReading,
    routes: Json,
    /// For each stateful stage, its latest snapshot and the deltas that follow it.
    journal: Vec<Vec<Vec<u8>>>,
}

#[derive(Default)]
struct RecordedOutputs {
    messages: Vec<Json>,
    /// For each message, the text `<target> <topic>`, the destination and the format.
    destinations: Vec<(String, Destination, Format)>,
    errors: Vec<String>,
    tap_events: Vec<String>,
    is_full: bool,
}

impl OutputHandler for RecordedOutputs {
    fn send_record(&mut self, _: usize, target: &Target, destination: Destination, record: &Record) {
        self.messages.push(json!(to_json_view(&record.decode_message(&Arena::new()).unwrap())));
        self.destinations.push((format!("{target} {}", record.topic), destination, record.format));
    }

    fn is_full(&self, _: Destination) -> bool {
        self.is_full
    }

    fn reject_message(&mut self, _: &str, _: &Delivery, error: &str) {
        self.errors.push(error.into());
    }

    fn record_tap_event(&mut self, TapEvent { stage, disposition, .. }: &TapEvent) {
        let stage = stage.map(|stage| format!("{} {}: ", stage.place, stage.name));
        self.tap_events.push(format!("{}{disposition:?}", stage.unwrap_or_default()));
    }
}

/// Returns the execution plan of a config with `routes`, or the first line of each diagnostic.
fn load_routes(routes: &Json) -> Result<ExecutionPlan, Vec<String>> {
    let build_stream = |name| json!({"name": name, "sink": {"type": "file", "dir": name, "format": "jsonl"}});
    let config = json!({
        "messaging": {"local": {"host": "127.0.0.1", "port": 1883, "clientId": "tp"}},
        "tags": {"role": "edge"},
        "component": {"global": {"defaults": {"target": "local"}}, "instances": routes},
        "streaming": {"streams": [build_stream("a"), build_stream("b")]},
    });
    let host = HostEnvironment {
        thing_name: "gw".into(),
        state_dir: "state".into(),
        disk: Arc::new(MemoryDisk::default()),
        ..HostEnvironment::default()
    };
    let (plan, diagnostics) =
        topology::load_config(ConfigFile { name: "config.json".into(), text: config.to_string() }, None, &host);
    plan.ok_or_else(|| {
        diagnostics.iter().map(|diagnostic| diagnostic.to_string().lines().next().unwrap().into()).collect()
    })
}

fn build_single_route(pipeline: Json) -> Json {
    json!([{"id": "r", "subscribe": ["#"], "pipeline": pipeline}])
}

#[track_caller]
fn assert_config_error(routes: Json, expected: &str) {
    let errors = load_routes(&routes).err().unwrap_or_default();
    assert!(errors.len() == 1 && errors[0].contains(expected), "{errors:?}");
}

impl RouteFixture {
    fn new(pipeline: Json) -> Self {
        Self::from_routes(build_single_route(pipeline))
    }

    fn from_routes(routes: Json) -> Self {
        let plan = load_routes(&routes).unwrap();
        let mut router = Router::new(plan.routes, plan.identity);
        let now = ClockReading { wall_ms: HOUR_MS, monotonic_ms: 0 };
        router.clock_mut(LOCAL_SOURCE_INDEX).reset_to(HOUR_MS, now);
        router.clock_mut(LOCAL_SOURCE_INDEX).resume();
        RouteFixture { router, outputs: RecordedOutputs::default(), now, routes, journal: Vec::new() }
    }

    fn send_raw(&mut self, topic: &str, payload: &[u8], retained: bool) -> &mut Self {
        let delivery = Delivery { topic, payload, recv_ms: self.now.wall_ms, meta: &[], retained };
        self.router.push(LOCAL_SOURCE_INDEX, &delivery, false, &mut self.outputs);
        self
    }

    fn send_on(&mut self, topic: &str, payload: Json, retained: bool) -> &mut Self {
        self.send_raw(topic, payload.to_string().as_bytes(), retained)
    }

    fn send(&mut self, payloads: impl IntoIterator<Item = Json>) -> &mut Self {
        for payload in payloads {
            self.send_on("t", payload, false);
        }
        self
    }

    fn advance_clock(&mut self, duration_ms: i64) -> &mut Self {
        self.now =
            ClockReading { wall_ms: self.now.wall_ms + duration_ms, monotonic_ms: self.now.monotonic_ms + duration_ms };
        self.router.advance_clocks(self.now, &mut self.outputs);
        self
    }

    fn reload(&mut self, routes: Json) -> &mut Self {
        let plan = load_routes(&routes).unwrap();
        self.router.flush_changed_routes(&plan.routes, &mut self.outputs);
        self.router.replace_routes(plan.routes, plan.identity);
        self.routes = routes;
        self.journal.clear();
        self
    }

    fn flush(&mut self) -> &mut Self {
        self.router.flush(FlushScope::TimeWindows, 0..self.router.routes.len(), &mut self.outputs);
        self
    }

    fn commit(&mut self, is_snapshot: bool) {
        let is_snapshot = is_snapshot || self.journal.is_empty();
        if is_snapshot {
            self.journal = self.router.persistent_states().map(|_| Vec::new()).collect();
        }
        for ((_, stage), saves) in self.router.persistent_states().zip(&mut self.journal) {
            if is_snapshot || stage.has_changes() {
                stage.save_state(is_snapshot, saves.push_mut(Vec::new()));
            }
        }
    }

    /// Restores every stateful stage from `saves`.
    fn restore_stages(&mut self, saves: &[Vec<u8>]) {
        for (_, stage) in self.router.persistent_states() {
            stage.restore_state(saves, 0).unwrap();
        }
    }

    /// Simulates a restart after `downtime_ms`, optionally with different `routes`, and returns the new fixture.
    fn restart(&mut self, routes: Option<Json>, downtime_ms: i64) -> RouteFixture {
        let mut restarted = RouteFixture::from_routes(routes.unwrap_or(self.routes.clone()));
        self.commit(false);
        for ((_, stage), saves) in restarted.router.persistent_states().zip(&self.journal) {
            stage.restore_state(saves, downtime_ms).unwrap();
        }
        restarted.now.wall_ms = self.now.wall_ms + downtime_ms;
        let saved_epoch_ms = self.router.clock_mut(LOCAL_SOURCE_INDEX).now().epoch_ms;
        restarted.router.clock_mut(LOCAL_SOURCE_INDEX).reset_to(saved_epoch_ms, restarted.now);
        restarted.router.clock_mut(LOCAL_SOURCE_INDEX).resume();
        restarted
    }

    /// Removes the recorded messages, and returns an array of their values at the JSON `pointer`.
    fn take_values(&mut self, pointer: &str) -> Json {
        self.outputs.destinations.clear();
        self.outputs.messages.drain(..).map(|message| message.pointer(pointer).cloned().unwrap_or_default()).collect()
    }

    /// Like [`Self::take_values`], but formats each message as `<target> <topic> <value>`.
    fn take_routed_values(&mut self, pointer: &str) -> Vec<String> {
        let destinations = std::mem::take(&mut self.outputs.destinations);
        let values = self.take_values(pointer);
        destinations
            .iter()
            .zip(values.as_array().unwrap())
            .map(|((label, ..), value)| format!("{label} {value}"))
            .collect()
    }
}

/// Returns a signal update envelope with one sample for each of `values`.
fn build_update(device: &str, signal: &str, values: Json) -> Json {
    let samples: Json =
        values.as_array().unwrap().iter().map(|value| json!({"value": value, "quality": "GOOD"})).collect();
    let identity = json!({"hier": [{"level": "device", "value": device}], "component": "plc"});
    let body = json!({"signal": {"id": signal}, "samples": samples});
    json!({"header": {"name": "Telemetry", "uuid": "u"}, "identity": identity, "body": body})
}

/// Returns a result's `window` object. The times are relative to the clock's start, and `flag` may be empty.
fn build_window(start_ms: i64, end_ms: i64, count: u64, flag: &str) -> Json {
    let mut window = json!({"startMs": HOUR_MS + start_ms, "endMs": HOUR_MS + end_ms, "count": count});
    if !flag.is_empty() {
        window[flag] = json!(true);
    }
    window
}
