//! Tests of route instances on Kafka partitions. The integration tests cover routes on other sources.

use serde_json::{Value as Json, json};

use super::{ExecutionPlan, load_config};
use crate::config::{ConfigFile, HostEnvironment};
use crate::message::{Arena, Delivery};
use crate::route::{Destination, OutputHandler, Record, Router, Target};

const PARTITION_LABELS: [&str; 2] = ["in/0", "in/1"];

/// Compiles one route with `pipeline` and a Kafka source. It uses another thread, as a reload does.
fn compile_plan(pipeline: Json) -> ExecutionPlan {
    let config = json!({
        "messaging": {"local": {"host": "127.0.0.1", "port": 1, "clientId": "test"}},
        "connections": {"kafka": {"type": "kafka", "bootstrapServers": "127.0.0.1:1"}},
        "component": {"instances": [{
            "id": "r", "source": "kafka", "subscribe": ["in"], "pipeline": pipeline,
            "target": "local", "publish": {"topic": "out"},
        }]},
    });
    let file = ConfigFile { name: "config.json".into(), text: config.to_string() };
    let loader = std::thread::spawn(|| {
        let (plan, diagnostics) = load_config(file, None, &HostEnvironment::default());
        plan.unwrap_or_else(|| panic!("{diagnostics:?}"))
    });
    loader.join().unwrap()
}

/// Collects the bodies of the records that the router sends.
#[derive(Default)]
struct BodyCollector(Vec<Json>);

impl OutputHandler for BodyCollector {
    fn send_record(&mut self, _: usize, _: &Target, _: Destination, record: &Record) {
        self.0.push(json!(record.decode_message(&Arena::new()).unwrap().body));
    }

    fn is_full(&self, _: Destination) -> bool {
        false
    }

    fn reject_message(&mut self, _: &str, _: &Delivery, error: &str) {
        panic!("unexpected failure: {error}");
    }
}

/// A router with two assigned partitions.
struct PartitionFixture {
    router: Router,
    source_index: usize,
}

impl PartitionFixture {
    fn new(pipeline: Json) -> Self {
        let plan = compile_plan(pipeline);
        let mut router = Router::new(plan.routes, plan.identity);
        let source_index = router.find_source("kafka").unwrap();
        for (index, label) in PARTITION_LABELS.into_iter().enumerate() {
            router.open_partition(source_index, index, label.into());
            router.set_partition_assigned(source_index, index, true);
        }
        PartitionFixture { router, source_index }
    }

    /// Pushes one value of the same key to the partition, and returns the output bodies.
    fn push_value(&mut self, partition_index: usize, value: i64) -> Vec<Json> {
        let payload = json!({"signal": {"id": "s"}, "value": value}).to_string();
        let delivery = Delivery { topic: "in", payload: payload.as_bytes(), ..Delivery::default() };
        let mut outputs = BodyCollector::default();
        self.router.push_to_partition(self.source_index, partition_index, &delivery, &mut outputs);
        outputs.0
    }

    fn set_time(&mut self, partition_index: usize, epoch_ms: i64) -> Vec<Json> {
        let mut outputs = BodyCollector::default();
        self.router.set_partition_time(self.source_index, partition_index, epoch_ms, &mut outputs);
        outputs.0
    }

    /// Reloads the route with `pipeline`, and returns the bodies that the reload flushed.
    fn reload_pipeline(&mut self, pipeline: Json) -> Vec<Json> {
        let plan = compile_plan(pipeline);
        let mut outputs = BodyCollector::default();
        self.router.flush_changed_routes(&plan.routes, &mut outputs);
        self.router.replace_routes(plan.routes, plan.identity);
        outputs.0
    }

    fn save_changed_states(&mut self) -> Vec<String> {
        let mut names = Vec::new();
        self.router.for_each_changed_state(|name, state| {
            state.save_state(false, &mut Vec::new());
            names.push(name.to_owned());
        });
        names
    }
}

fn create_sum_stage(window: &str) -> Json {
    json!({"aggregate": {"window": window, "value": "body.value", "fn": ["sum"]}})
}

fn create_deadband_stage() -> Json {
    json!({"deadband": {"absolute": 5, "value": "body.value"}})
}

fn extract_sums(bodies: Vec<Json>) -> Vec<f64> {
    bodies.iter().map(|body| body["agg"]["sum"].as_f64().unwrap()).collect()
}

#[test]
fn each_partition_has_its_own_windows_and_clock() {
    let mut fixture = PartitionFixture::new(json!([create_sum_stage("10s")]));
    for (partition_index, value) in [(0, 1), (1, 10), (0, 2)] {
        fixture.set_time(partition_index, 1000);
        fixture.push_value(partition_index, value);
    }
    assert_eq!(extract_sums(fixture.set_time(0, 10_000)), [3.0]);
    fixture.push_value(1, 20);
    assert_eq!(extract_sums(fixture.set_time(1, 10_000)), [30.0]);
    assert_eq!(
        fixture.router.routes[0].stages().map(|stage| (stage.received, stage.out)).collect::<Vec<_>>(),
        [(4, 2)]
    );
}

#[test]
fn saves_partition_state_under_its_label() {
    let mut fixture = PartitionFixture::new(json!([create_deadband_stage()]));
    let mut names = Vec::new();
    for (name, state) in fixture.router.persistent_states() {
        state.save_state(true, &mut Vec::new());
        names.push(name.to_owned());
    }
    assert_eq!(names, ["route/r/deadband/0", "route/r/deadband/0@in/0", "route/r/deadband/0@in/1"]);

    fixture.push_value(1, 1);
    assert!(fixture.router.has_changes());
    assert_eq!(fixture.save_changed_states(), ["route/r/deadband/0@in/1"]);
    assert!(!fixture.router.has_changes());
}

#[test]
fn reopening_a_partition_resets_only_its_state() {
    let mut fixture = PartitionFixture::new(json!([create_deadband_stage()]));
    fixture.push_value(0, 1);
    fixture.push_value(1, 1);
    fixture.router.open_partition(fixture.source_index, 0, PARTITION_LABELS[0].into());
    assert_eq!([fixture.push_value(0, 1).len(), fixture.push_value(1, 1).len()], [1, 0]);
}

#[test]
fn a_reload_flushes_partitions_only_if_the_route_changed() {
    let mut fixture = PartitionFixture::new(json!([create_sum_stage("10s")]));
    fixture.push_value(0, 1);
    fixture.push_value(1, 10);
    assert_eq!(fixture.reload_pipeline(json!([create_sum_stage("10s")])).len(), 0);
    fixture.push_value(0, 2);
    assert_eq!(extract_sums(fixture.reload_pipeline(json!([create_sum_stage("20s")]))), [3.0, 10.0]);
}

#[test]
fn a_reload_creates_and_migrates_partition_instances() {
    let mut fixture = PartitionFixture::new(json!([]));
    fixture.reload_pipeline(json!([create_deadband_stage()]));
    assert_eq!(fixture.push_value(0, 1).len(), 1);

    fixture.reload_pipeline(json!([{"filter": {"script": "body.value > 0"}}, create_deadband_stage()]));
    assert_eq!([fixture.push_value(0, 1).len(), fixture.push_value(1, 1).len()], [0, 1]);
}
