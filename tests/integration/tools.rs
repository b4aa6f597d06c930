//! Runs the binary's subcommands that need no broker.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use crate::support::{PROJECT_DIRECTORY, build_command, create_directory, find_example_configs, run_command};

const ROLLUP_CONFIG: &str = "
component:
  instances:
    - id: sums
      subscribe: [in/#]
      pipeline:
        - aggregate: {window: 10s, fn: [sum], value: n}
      target: stream:sums
streaming:
  streams:
    - {name: sums, sink: {type: file, format: jsonl, dir: out, file: sums.jsonl}}
";

/// Returns a capture with one `{"n":1}` message per second.
fn build_capture(seconds: i64) -> String {
    let build_line =
        |second| json!({"topic": "in/a", "payload": r#"{"n":1}"#, "recvMs": 1_767_225_600_000 + second * 1000});
    (0..seconds).map(|second: i64| format!("{}\n", build_line(second))).collect()
}

#[test]
fn every_example_config_passes_its_cases() {
    let configs = find_example_configs();
    assert!(configs.len() >= 2);
    for config in configs {
        run_command(PROJECT_DIRECTORY, &format!("test {}", config.strip_prefix(PROJECT_DIRECTORY).unwrap().display()))
            .expect_success(&config);
    }
}

#[test]
fn validate_writes_no_files_and_locates_each_error() {
    let directory =
        create_directory(&[("good.yaml", ROLLUP_CONFIG), ("bad.yaml", &ROLLUP_CONFIG.replace("sum]", "summ]"))]);
    let valid_output = run_command(&directory, "validate good.yaml");
    assert!(
        valid_output.exit_code == 0 && valid_output.stdout.starts_with("good.yaml is valid: 1 route, 1 stream"),
        "{}",
        valid_output.stderr
    );
    assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 2);

    let invalid_output = run_command(&directory, "validate bad.yaml");
    assert_eq!((invalid_output.exit_code, invalid_output.stdout.as_str()), (2, ""));
    assert!(
        invalid_output.stderr.contains("did you mean \"sum\"?\n  --> bad.yaml:7:41\n"),
        "{}",
        invalid_output.stderr
    );
    let report = &run_command(&directory, "validate bad.yaml --json").parse_json_lines()[0];
    assert_eq!(
        report["findings"][0]["path"],
        json!(["component", "instances", 0, "pipeline", 0, "aggregate", "fn", 0])
    );
    assert_eq!((&report["valid"], &report["findings"][0]["at"]["line"]), (&json!(false), &json!(7)));
}

#[test]
fn validate_ignores_the_certificates_of_a_placeholder_broker() {
    let credentials = "{caPath: &unset {$env: TP_UNSET}, certPem: *unset, keyPem: *unset}";
    let config = format!("{ROLLUP_CONFIG}\nmessaging: {{northbound: {{credentials: {credentials}}}}}");
    let directory = create_directory(&[("c.yaml", &config)]);
    let output = run_command(&directory, "validate c.yaml");
    assert_eq!(output.exit_code, 0, "{}", output.stderr);
}

#[test]
fn validate_quotes_the_failing_script_line() {
    let engines = [("rhai", true), ("lua", cfg!(feature = "scripting-lua")), ("js", cfg!(feature = "scripting-js"))];
    for (engine, _) in engines.into_iter().filter(|(_, is_enabled)| *is_enabled) {
        let route =
            format!("{{id: r, subscribe: [a], target: none, scriptEngine: {engine}, pipeline: [script: {{file: s}}]}}");
        let directory = create_directory(&[
            ("c.yaml", &format!("component: {{instances: [{route}]}}")),
            ("s", "\r\n\r\nvalue = * 2\r\n"),
        ]);
        let stderr = run_command(&directory, "validate c.yaml").stderr;
        assert!(stderr.contains("\n  --> s:3") && stderr.contains("\n   | value = * 2\n"), "{stderr}");
    }
}

#[test]
fn failed_case_prints_a_diff_and_an_unknown_key_is_an_error() {
    let cases = "cases:\n- name: adds\n  input: [{topic: in/a, payload: {n: 2}}]\n  expect: {'stream:sums': [{body: {agg: {sum: 3}}}]}";
    let directory = create_directory(&[
        ("c.yaml", ROLLUP_CONFIG),
        ("c.test.yaml", cases),
        ("silent.yaml", &cases.replace("'stream:sums': [{body: {agg: {sum: 3}}}]", "")),
        ("typo.yaml", &cases.replace("body", "bodey")),
    ]);
    let failed_output = run_command(&directory, "test c.yaml");
    let diff = "      - {\"body\":{\"agg\":{\"sum\":3}}}\n      + {\"body\":{\"agg\":{\"sum\":2}}}\n";
    assert_eq!(
        (failed_output.exit_code, failed_output.stdout),
        (1, format!("FAIL  adds\n      stream:sums (- expected, + actual)\n{diff}"))
    );
    assert_eq!(run_command(&directory, "test c.yaml silent.yaml --json").parse_json_lines()[0]["passed"], false);
    let typo_output = run_command(&directory, "test c.yaml typo.yaml");
    assert!(
        typo_output.exit_code == 2 && typo_output.stderr.contains("did you mean \"body\"?\n  --> typo.yaml:4:"),
        "{}",
        typo_output.stderr
    );
}

#[test]
fn stage_state_is_reset_between_cases() {
    let stages = [
        "{sample: {everyN: 2}}",
        "{deadband: {absolute: 5, value: n}}",
        "{alarm: {when: {field: n, op: gt, value: 0}}}",
        "{aggregate: {window: 1s, value: n, fn: [count], time: {path: tMs}}}",
    ];
    let case =
        "{name: same, input: [{topic: in, payload: {n: 1, tMs: 1767225600000}}], expect: {local: [{topic: out}]}}";
    for stage in stages {
        let route = format!("{{id: r, subscribe: [in], pipeline: [{stage}], target: local, publish: {{topic: out}}}}");
        let config = format!("component: {{instances: [{route}]}}");
        let cases = format!("cases: [{case}, {case}]");
        let directory = create_directory(&[("c.yaml", &config), ("c.test.yaml", &cases)]);
        let output = run_command(&directory, "test c.yaml");
        assert_eq!(output.exit_code, 0, "{stage}: {}{}", output.stdout, output.stderr);
    }
}

#[test]
#[cfg(feature = "scripting-js")]
fn mapping_variables_are_reset_between_cases() {
    let config = "
datamodels: [{name: M, version: v1, structure: {sum: {type: timeseries}}}]
datacontracts: [{name: _m, version: v1, model: 'M:v1'}]
streamprocessors:
  - name: p
    contract: _m:v1
    location: {level0: c}
    sources: {a: umh.v1.c._raw.a, b: umh.v1.c._raw.b}
    mapping: {sum: a + b}
";
    let [a, b] =
        ["a", "b"].map(|name| format!("{{topic: umh/v1/c/_raw/{name}, payload: {{value: 1, timestamp_ms: 1}}}}"));
    let both =
        format!("{{name: both, input: [{a}, {b}], expect: {{local: [{{body: {{value: 2, timestamp_ms: 1}}}}]}}}}");
    let cases = format!("cases: [{both}, {{name: one, input: [{b}], expect: {{}}}}]");
    let directory = create_directory(&[("c.yaml", config), ("c.test.yaml", &cases)]);
    let output = run_command(&directory, "test c.yaml");
    assert_eq!(output.exit_code, 0, "{}{}", output.stdout, output.stderr);
}

#[test]
#[cfg(all(feature = "streaming-postgres", feature = "redis", feature = "zeromq", feature = "console"))]
fn offline_run_requires_only_the_variables_that_it_uses() {
    let unused_sections = "
    - {name: table, sink: {type: postgres, url: &unset {$env: TP_UNSET}, table: *unset}, buffer: {path: *unset}}
connections:
  mqtt: {type: mqtt, host: *unset, port: 1, clientId: c, credentials: {password: {$file: absent}}}
  tls: {type: mqtt, host: h, port: 1, clientId: c, credentials: {caPath: absent, certPem: x, keyPem: *unset}}
  redis: {type: redis, url: *unset}
  zeromq: {type: zeromq, endpoint: *unset}
console: {token: *unset}
";
    let config = ROLLUP_CONFIG.trim_end().to_owned() + unused_sections;
    let directory = create_directory(&[
        ("c.yaml", &config),
        ("tagged.yaml", &format!("{config}tags: {{site: *unset}}")),
        ("typo.yaml", &config.replace("table: *", "tabel: t, table: *")),
        ("in.jsonl", &build_capture(5)),
    ]);
    assert_eq!(
        run_command(&directory, "replay c.yaml in.jsonl").parse_json_lines()[0]["message"]["body"]["agg"]["sum"],
        5
    );
    for (arguments, expected_error) in [
        ("replay c.yaml in.jsonl --sinks", "sink.url: TP_UNSET"),
        ("validate c.yaml", "console.token: TP_UNSET"),
        ("test tagged.yaml", "tags.site: TP_UNSET"),
        ("test typo.yaml", "did you mean \"table\""),
    ] {
        let output = run_command(&directory, arguments);
        assert!(output.exit_code == 2 && output.stderr.contains(expected_error), "{arguments}: {}", output.stderr);
    }
}

#[test]
fn replay_windows_use_the_capture_timestamps() {
    let directory = create_directory(&[("c.yaml", ROLLUP_CONFIG), ("in.jsonl", &build_capture(25))]);
    let lines = run_command(&directory, "replay c.yaml in.jsonl").parse_json_lines();
    let sums: Vec<_> = lines.iter().map(|build_line| &build_line["message"]["body"]["agg"]["sum"]).collect();
    assert_eq!(sums, [10, 10, 5]);
    assert_eq!(["route", "target", "topic"].map(|key| &lines[0][key]), ["sums", "stream:sums", "in/a"]);
    assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 2);
}

#[test]
fn replay_writes_to_sinks_until_an_invalid_line() {
    let directory = create_directory(&[("c.yaml", ROLLUP_CONFIG), ("in.jsonl", &(build_capture(50_000) + "{\"topic"))]);
    let output = run_command(&directory, "replay c.yaml in.jsonl --sinks");
    assert!(
        output.exit_code == 1 && output.stdout.is_empty() && output.stderr.contains("in.jsonl: line 50001: "),
        "{}",
        output.stderr
    );
    let written = std::fs::read_to_string(directory.path().join("out/sums.jsonl")).unwrap();
    assert_eq!(written.matches(r#""agg":{"sum":10}"#).count(), 5000);
    assert!(!directory.path().join("state").exists());
}

#[test]
fn closed_stdout_exits_with_0_and_no_error() {
    let directory = create_directory(&[("c.yaml", ROLLUP_CONFIG), ("in.jsonl", &build_capture(50_000))]);
    for arguments in ["replay c.yaml in.jsonl", "schema", "completions bash"] {
        let mut child =
            build_command(&directory, arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        assert!(BufReader::new(child.stdout.take().unwrap()).lines().next().is_some());
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]), "{arguments}");
    }
}
