use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::budget::MAX_DEPTH_MESSAGE;
use super::*;

fn create_file(name: &str, text: &str) -> ConfigFile {
    ConfigFile { name: name.into(), text: text.into() }
}

fn parse_yaml_to_json(text: &str) -> Json {
    create_file("c.YML", text).parse().unwrap().to_json()
}

#[track_caller]
fn assert_rejected(name: &str, text: &str, expected: &str) {
    let diagnostics = create_file(name, text).deserialize_and_validate::<Json>(|_, _| ()).unwrap_err();
    assert!(diagnostics[0].to_string().contains(expected), "{}", diagnostics[0]);
}

#[test]
fn yaml_scalars_convert_to_json_values() {
    let text = "---\n$schema: s\nplain: [1, -2.5, 1e3, true, ~, on, 06:00, 007, '1', !!str 2]\nblock: |\n  a\n  b\nnone:\n---\n";
    let plain = json!([1, -2.5, 1000.0, true, null, "on", "06:00", "007", "1", "2"]);
    assert_eq!(parse_yaml_to_json(text), json!({"plain": plain, "block": "a\nb\n", "none": null}));
}

#[test]
fn yaml_aliases_and_merges_are_expanded() {
    let text = "a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}\nc: {<<: [{x: 0}, *a]}";
    assert_eq!(parse_yaml_to_json(text), json!({"a": {"x": 1, "y": 2}, "b": {"y": 3, "x": 1}, "c": {"x": 0, "y": 2}}));
}

#[test]
fn string_settings_use_the_yaml_source_text() {
    let settings = create_file("c.yaml", "version: 1.10\npin: 1234")
        .deserialize_and_validate::<BTreeMap<String, String>>(|_, _| ())
        .unwrap();
    assert_eq!(json!(settings), json!({"pin": "1234", "version": "1.10"}));
}

#[test]
fn json_and_yaml_errors_have_locations() {
    assert_rejected("c.yaml", "é: °C\nb:\n  ü: 1\n  ü: 2", "given twice\n  --> c.yaml:4:3\n   | ü: 2\n   | ^");
    assert_rejected("c.json", "{\"é\": \"°C\",\n \"ü\": 1, \"ü\": 2}", "given twice\n  --> c.json:2:10\n");
    assert_rejected("c.yaml", "a: 1\n b: 2", "--> c.yaml:2:3");
    assert_rejected("c.yaml", "a: 1\n---\nb: 2", "a second document starts here");
    assert_rejected(
        "c.yaml",
        "a:\n  b:\u{a0}1",
        "a no-break space here; type a plain one, or quote the text\n  --> c.yaml:2:3",
    );
    assert_rejected("c.yaml", "```yaml\na: 1\n```", "remove the lines of backticks");
    assert_rejected("c.yaml", "# nothing", "the file is empty");
    assert_rejected("c.yaml", "a: &a [*a]", "an alias cannot refer to a value that contains it");
    assert_rejected("c.yaml", "a: !env X", "YAML tags are not read");
}

#[test]
fn json_errors_include_hints() {
    assert_rejected("c.json", "{“a”: 1}", "use straight double quotes");
    assert_rejected("c.json", r#"{"dir": "C:\data"}"#, r"write a backslash as \\");
    assert_rejected("c.json", "component:\n  instances: []", "name the file .yaml");
}

#[test]
fn limits_are_enforced() {
    for (name, depth) in [("c.json", 65), ("c.json", 100_000), ("c.yaml", 65)] {
        assert_rejected(name, &["[", "]"].map(|bracket| bracket.repeat(depth)).concat(), MAX_DEPTH_MESSAGE);
    }
    let build_config = |count| json!({"component": {"instances": vec![0; count]}}).to_string();
    assert!(create_file("c.json", &build_config(MAX_ROUTES)).parse().is_ok());
    assert_rejected("c.json", &build_config(MAX_ROUTES + 1), "over 10,000 routes");
    let doubling: String = (1..40).map(|n| format!("- &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    assert_rejected("c.yaml", &format!("- &a0 x\n{doubling}"), "over 1,000,000 values");
    assert_rejected("c.yaml", &format!("- &a0 {}\n{doubling}", "x".repeat(1 << 20)), "over 64 MiB");
}

#[test]
fn diagnostic_includes_script_excerpt() {
    let excerpt = crate::config_types::SourceExcerpt {
        name: "s.rhai".into(),
        text: "1;\n  a +* b".into(),
        line: 2,
        column: Some(6),
    };
    let result = create_file("c.yaml", "file: s.rhai").deserialize_and_validate::<Json>(|_, diagnostics| {
        diagnostics.at_key("file").report_error_with_excerpt(Some(excerpt), "bad")
    });
    let expected =
        "error: file: bad\n  --> c.yaml:1:1\n   | file: s.rhai\n   | ^\n  --> s.rhai:2:6\n   | a +* b\n   |    ^";
    assert_eq!(result.unwrap_err()[0].to_string(), expected);
}
