//! Tests of UMH data models, data contracts and stream processors, from YAML configs to outputs and diagnostics.

use serde_json::{Value as Json, json};
use telemetry_processor::config::{ConfigFile, HostEnvironment};
use telemetry_processor::message::Delivery;
use telemetry_processor::offline::{OfflineOutput, OfflineRunner, OutputObserver};
use telemetry_processor::topology::{self, ExecutionPlan};

const BASE_CONFIG: &str = "\
messaging: { local: { host: 127.0.0.1, port: 1883, clientId: tp } }
datacontracts:
  - { name: _m, version: v1, model: 'M:v1' }
streamprocessors:
  - name: one
    contract: _m:v1
    location: { level0: plant }
    sources: { a: umh.v1.plant._raw.a, b: umh.v1.plant._raw.b }
    mapping:
      x: a
datamodels:
  - name: M
    version: v1
    structure:
      x: { type: timeseries }
";

/// Returns the execution plan, or each diagnostic as `<line>: <subject>: <message>`.
fn load_config(text: String) -> Result<ExecutionPlan, Vec<String>> {
    let (plan, diagnostics) =
        topology::load_config(ConfigFile { name: "umh.yaml".into(), text }, None, &HostEnvironment::default());
    let format_diagnostic = |json: Json| {
        format!("{}: {}: {}", json["at"]["line"], json["subject"].as_str().unwrap(), json["message"].as_str().unwrap())
    };
    plan.ok_or_else(|| diagnostics.iter().map(|diagnostic| format_diagnostic(diagnostic.to_json())).collect())
}

/// Returns [`BASE_CONFIG`] after each edit has replaced the first occurrence of its old text.
fn edit_base_config(edits: &[(&str, &str)]) -> String {
    edits.iter().fold(BASE_CONFIG.to_owned(), |text, (old, new)| {
        assert!(text.contains(old), "{old}");
        text.replacen(old, new, 1)
    })
}

#[derive(Default)]
struct OutputRecorder(Vec<String>);

impl OutputObserver for OutputRecorder {
    fn on_output(&mut self, OfflineOutput { record, .. }: &OfflineOutput) {
        self.0.push(format!("{} {}", record.topic, str::from_utf8(record.payload).unwrap()));
    }

    fn on_rejected(&mut self, _: &str, _: &Delivery, error: &str) {
        self.0.push(error.into());
    }
}

/// Returns the outputs and errors for `inputs`: each a topic under `umh/v1/plant`, a payload and a retain flag.
fn run_config(config: String, inputs: &[(&str, Json, bool)]) -> Vec<String> {
    let plan = load_config(config).unwrap();
    let mut runner = OfflineRunner::new(plan.routes, plan.identity, OutputRecorder::default());
    for (topic, payload, retained) in inputs {
        let topic = format!("umh/v1/plant/{topic}");
        let payload = payload.to_string();
        runner.push(&Delivery {
            topic: &topic,
            payload: payload.as_bytes(),
            retained: *retained,
            ..Delivery::default()
        });
    }
    runner.finish().0.0
}

fn build_reading(value: impl Into<Json>) -> Json {
    json!({"value": value.into(), "timestamp_ms": 5})
}

#[test]
fn mapping_result_is_validated_against_its_field() {
    let shapes = r#"
payloadshapes:
  report: { fields: { batch: { _type: string }, parts: { good: { _type: integer } } } }
  percent: { jsonschema: '{"properties": {"value": {"maximum": 100}, "timestamp_ms": {"type": "integer"}}}' }
"#;
    for (field, expression, expected) in [
        ("type: timeseries", "`${a} kPa`", r#"/_m/x {"value":"4 kPa","timestamp_ms":5}"#),
        ("type: timeseries", "var half = a / 8; return half;", r#"{"value":0.5,"#),
        ("type: timeseries", "a / 0", "x: the result is undefined, null, NaN or infinite"),
        ("type: timeseries", "a.b.c", "x:1: TypeError"),
        ("type: timeseries", "[a]", "x: [4] is not of type number or string or boolean"),
        ("type: timeseries", "(() => { for (;;); })()", "endless loop"),
        ("type: timeseries, constraints: { min: 4, max: 4 }", "a", r#"{"value":4,"#),
        ("type: timeseries, constraints: { max: 3.5 }", "a", "x: 4 is above the maximum of 3.5"),
        ("type: timeseries, constraints: { allowed: [4.0] }", "a", r#"{"value":4,"#),
        ("type: timeseries, constraints: { allowed: [run, stop] }", "'idle'", r#"is not one of ["run","stop"]"#),
        ("_payloadshape: timeseries-boolean", "a", "x: 4 is not of type boolean"),
        ("type: percent", "a * 30", "x: 120 is above the maximum of 100"),
        ("type: blob", "'not base64'", "is not base64"),
        ("_payloadshape: report", "{ batch: 'B', parts: { good: a } }", r#"x {"batch":"B","parts":{"good":4}}"#),
        ("_payloadshape: report", "{ batch: 'B', parts: { good: a / 8 } }", r#"in "parts", in "good", 0.5 is not"#),
        ("_payloadshape: report", "{ parts: { good: a } }", r#"lacks "batch""#),
    ] {
        let config =
            edit_base_config(&[("type: timeseries", field), ("x: a", &format!("x: {}", json!(expression)))]) + shapes;
        let outputs = run_config(config, &[("_raw/a", build_reading(4), false)]);
        assert!(outputs.len() == 1 && outputs[0].contains(expected), "{expression}: {outputs:?}");
    }
}

#[test]
fn mapping_runs_on_each_input_once_all_variables_have_values() {
    let inputs = [
        ("_raw/a", build_reading(1), false),
        ("_raw/a", build_reading(100), true),
        ("_raw/b", json!({"value": 7}), false),
        ("_raw/b", build_reading(10), true),
        ("_raw/a", build_reading(2), false),
        ("_raw/b", build_reading(20), false),
        ("_raw/b", build_reading(20), false),
    ];
    let outputs = run_config(edit_base_config(&[("x: a", "x: a + b")]), &inputs);
    assert!(outputs[0].contains("timestamp_ms"), "{outputs:?}");
    assert_eq!(outputs[1..], [12, 22, 22].map(|sum| format!("umh/v1/plant/_m/x {}", build_reading(sum))));
}

#[test]
fn input_is_validated_against_its_contract() {
    let config = edit_base_config(&[
        ("plant._raw.a", "plant.other._m.x"),
        ("timeseries", "timeseries-string"),
        ("x: a", "x: a + '!'"),
    ]);
    assert_eq!(
        run_config(config, &[("other/_m/x", build_reading(1), false)]),
        ["the value violates its data contract: 1 is not of type string"]
    );
}

#[test]
fn diagnostics_point_to_the_source_line() {
    let field = "x: { type: timeseries }";
    let enable_sink = ("'M:v1'", "'M:v1', sinks: { timescaledb: true }");
    let with_database = "connections: { timescaledb: { type: postgres, url: 'postgres://127.0.0.1' } }\ndatamodels";
    for (edits, expected) in [
        (
            &[("x: a", "invalid_field: a")][..],
            "10: streamprocessors[0].mapping.invalid_field: in the model M:v1, unknown",
        ),
        (&[("x: a", "x: a + c")], r#"10: streamprocessors[0].mapping.x: unknown variable "c""#),
        (&[("x: a", "x: eval('a')")], r#"10: streamprocessors[0].mapping.x: unknown variable "eval""#),
        (&[("x: a", "x: a +* 2")], "10: streamprocessors[0].mapping.x: x:1: SyntaxError"),
        (&[("b: umh", "new: umh")], "8: streamprocessors[0].sources.new: JavaScript cannot"),
        (&[("_raw.b", "_raw.#")], "8: streamprocessors[0].sources.b: not a UMH topic"),
        (&[("_raw.a", "_m.x")], "5: streamprocessors[0]: routes form a cycle: one -> one"),
        (&[("level0", "level1")], r#"7: streamprocessors[0].location: needs the key "level0""#),
        (&[("name: one", "name: a/b")], "5: streamprocessors[0].name: "),
        (&[("_m:v1", "_m:v2")], r#"6: streamprocessors[0].contract: unknown contract "_m:v2"; did you mean "_m:v1"?"#),
        (&[("'M:v1'", "'N:v1'")], r#"3: datacontracts[0].model: unknown model "N:v1""#),
        (&[("timeseries", "timeserie")], r#"15: datamodels[0].structure.x.type: unknown payload shape "timeserie""#),
        (&[("timeseries", "timeseries, constraints: { mini: 0 }")], "15: datamodels[0].structure.x.constraints.mini: "),
        (&[(field, "x: { _model: 'M:v1' }")], "15: datamodels[0].structure.x._model: circular model reference"),
        (&[enable_sink], r#"3: datacontracts[0].sinks.timescaledb: needs "connections""#),
        (
            &[enable_sink, ("datamodels", with_database), ("postgres://", "")],
            "11: connections.timescaledb.url: must be a URL",
        ),
        (
            &[enable_sink, ("datamodels", with_database), ("structure:", "structure:\n      time: { type: blob }")],
            r#"3: datacontracts[0].sinks.timescaledb: the field "time" would share the column"#,
        ),
        (
            &[("datamodels", "payloadshapes: [{ name: s, jsonschema: '{\"oneOf\": []}' }]\ndatamodels")],
            r#"11: payloadshapes[0].jsonschema: the keyword "oneOf" cannot be checked"#,
        ),
    ] {
        let errors = load_config(edit_base_config(edits)).err().unwrap_or_default();
        assert!(errors.len() == 1 && errors[0].starts_with(expected), "{edits:?}: {errors:#?}");
    }
}

#[test]
fn sub_model_depth_and_field_count_are_limited() {
    let load_nested_models = |depth: usize, width: usize| {
        let format_model = |level: usize| {
            let inner = if level == 1 { "M".into() } else { format!("L{}", level - 1) };
            let structure =
                Json::from_iter((0..width).map(|n| (format!("f{n}"), json!({"_model": format!("{inner}:v1")}))));
            format!("  - {}\n", json!({"name": format!("L{level}"), "version": "v1", "structure": structure}))
        };
        load_config(BASE_CONFIG.to_owned() + &*(1..=depth).map(format_model).collect::<String>())
            .err()
            .unwrap_or_default()
            .concat()
    };
    assert_eq!(load_nested_models(10, 2), "");
    assert!(load_nested_models(11, 1).contains("nested more than 10 deep"));
    assert!(load_nested_models(10, 30).contains("more than 10000 fields"));
}

#[test]
fn the_summary_lists_fields_contracts_and_processors() {
    let models = load_config(include_str!("../../examples/umh/config.yaml").into()).unwrap().settings.umh_summary;
    let rpm = json!({"path": "motor.rpm", "shape": "timeseries", "type": null, "model": "Motor:v1", "constraints": {}});
    assert_eq!(models["models"][2]["fields"][5], rpm);
    assert_eq!(models["contracts"][1]["processors"], json!(["pump41_sp"]));
    assert_eq!(models["processors"][2]["mapping"]["power.state"], "kW > 20 ? 'overloaded' : 'normal'");
}

#[test]
fn documented_processor_runs_unless_inactive() {
    let documented = include_str!("../../docs/umh.md").split("```yaml").nth(1).unwrap().split("```").next().unwrap();
    let config = format!("{}{}", BASE_CONFIG.lines().next().unwrap(), documented.replace("corpA", "plant"));
    let inputs = [("furnace1/_raw/temperature_F", build_reading(212), false)];
    assert_eq!(
        run_config(config.clone(), &inputs),
        [format!("umh/v1/plant/furnace1/_temperature/celsius {}", build_reading(100))]
    );
    assert_eq!(run_config(config + "    desiredState: inactive", &inputs), [""; 0]);
}
