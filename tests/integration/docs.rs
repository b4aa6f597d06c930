//! Checks that the documentation's snippets are valid and that its links resolve.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;
use serde_json::{Value as Json, json};
use telemetry_processor::config::ConfigFile;

use crate::support::{PROJECT_DIRECTORY, create_directory, find_example_configs, iter_code_blocks, run_command};

fn read_pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(Path::new(PROJECT_DIRECTORY).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs
        .filter(|path| path.extension() == Some("md".as_ref()))
        .chain([Path::new(PROJECT_DIRECTORY).join("README.md")]);
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// Parses a code block's `text` as one value or, if that fails, as one value per line.
fn parse_snippets(language: &str, text: &str) -> Vec<Json> {
    let parse =
        |text: &str| ConfigFile { name: format!("c.{language}"), text: text.into() }.parse().map(|root| root.to_json());
    let lines = || text.lines().map(parse).collect::<Result<_, _>>().unwrap_or_else(|error| panic!("{text}{error}"));
    parse(text).map_or_else(|_| lines(), |value| vec![value])
}

/// Returns a complete config that contains `fragment`. The fragment's keys determine where it is inserted.
fn embed_in_config(fragment: Json) -> Json {
    let build_stream = |name| json!({"name": name, "sink": {"type": "file", "format": "jsonl", "dir": name}});
    let mut config = json!({
        "component": {"instances": [{"id": "r", "subscribe": ["in/#"], "target": "none"}]},
        "streaming": {"streams": (["archive", "alerts", "late", "rejects", "rollups"].map(build_stream))},
        "connections": {"enos": {"type": "mqtt", "host": "127.0.0.1", "port": 1, "clientId": "c"}},
        "datamodels": [{"name": "Pump", "version": "v1", "structure": {"rpm": {"type": "timeseries"}}}],
    });
    let has_any_key = |keys: &[&str]| keys.iter().any(|key| fragment.get(key).is_some());
    let (pointer, members) = match () {
        () if fragment.is_array() => ("/component", json!({"instances": fragment})),
        () if has_any_key(&["component", "streaming", "connections", "console", "datamodels"]) => ("", fragment),
        () if has_any_key(&["host"]) => ("", json!({"messaging": {"northbound": fragment}})),
        () if has_any_key(&["pipeline", "onError"]) => ("/component/instances/0", fragment),
        () if has_any_key(&["sink"]) => ("/streaming/streams/0", fragment),
        () if has_any_key(&["type"]) => ("/streaming/streams/0", json!({"sink": fragment})),
        () if has_any_key(&["columns"]) => {
            ("/streaming/streams/0/sink", json!({"format": "parquet", "rows": fragment}))
        }
        () => ("/component/instances/0", json!({"pipeline": [fragment]})),
    };
    config.pointer_mut(pointer).unwrap().as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    config
}

#[test]
fn every_json_and_yaml_snippet_loads() {
    let first_config = iter_code_blocks(include_str!("../../docs/configuration.md")).next().unwrap().1;
    let directory = create_directory(&[
        ("first.yaml", first_config),
        ("convert.rhai", "body"),
        ("assets.csv", "id,unit\ntemp,°C\n"),
    ]);
    std::os::unix::fs::symlink(Path::new(PROJECT_DIRECTORY).join("examples"), directory.path().join("examples"))
        .unwrap();
    let mut snippet_count = 0;
    for (path, page) in read_pages() {
        let blocks = iter_code_blocks(&page).filter(|(language, _)| ["json", "yaml"].contains(language));
        let is_message = |snippet: &Json| snippet.get("samples").is_some();
        for snippet in
            blocks.flat_map(|(language, text)| parse_snippets(language, text)).filter(|json| !is_message(json))
        {
            // Replaying an empty capture runs all validation, but requires no certificate or password.
            let (arguments, json) = match snippet.get("cases") {
                Some(_) => ("test first.yaml snippet.json", snippet),
                None => ("replay snippet.json /dev/null", embed_in_config(snippet)),
            };
            fs::write(directory.path().join("snippet.json"), format!("{json:#}")).unwrap();
            run_command(&directory, arguments).expect_success(&path);
            snippet_count += 1;
        }
    }
    assert!(snippet_count > 30, "{snippet_count}");
}

#[test]
#[cfg(all(feature = "scripting-lua", feature = "scripting-js"))]
fn script_examples_produce_the_same_result() {
    for (language, engine) in [("rust", "rhai"), ("lua", "lua"), ("js", "js")] {
        let (_, script) =
            iter_code_blocks(include_str!("../../docs/scripts.md")).find(|block| block.0 == language).unwrap();
        let route = json!({"scriptEngine": engine, "pipeline": [{"script": script}], "target": "stream:archive"});
        let capture = r#"{"topic": "in/oven", "payload": {"temp_f": 212}}
            {"topic": "in/oven", "payload": {}}"#;
        let directory = create_directory(&[("c.json", &embed_in_config(route).to_string()), ("in.jsonl", capture)]);
        let lines = run_command(&directory, "replay c.json in.jsonl").parse_json_lines();
        assert_eq!(
            (&lines[0]["message"]["sensor"], lines[0]["message"]["celsius"].as_f64()),
            (&json!("oven"), Some(100.0))
        );
        assert!(lines[1]["error"].as_str().unwrap().contains("missing temp_f"), "{engine}");
    }
}

#[test]
fn documented_recipes_match_the_example_files() {
    let documented = Vec::from_iter(iter_code_blocks(include_str!("../../docs/recipes.md")).map(|(_, text)| text));
    let recipes = find_example_configs().into_iter().filter(|path| path.parent().unwrap().ends_with("recipes"));
    let recipes = Vec::from_iter(recipes.map(|path| fs::read_to_string(path).unwrap()));
    assert_eq!(documented.len(), recipes.len());
    for recipe in recipes {
        assert!(documented.contains(&&recipe[recipe.find("component:").unwrap()..]), "{recipe}");
    }
}

#[test]
fn every_relative_link_resolves() {
    let link_pattern = Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap();
    let to_anchor = |heading: &str| {
        heading.trim().to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let mut broken_links = Vec::new();
    for (path, page) in read_pages() {
        for captures in link_pattern.captures_iter(&page) {
            let file = if captures[1].is_empty() { path.clone() } else { path.with_file_name(&captures[1]) };
            let has_heading = |expected_anchor: &str| {
                let text = fs::read_to_string(&file).unwrap();
                text.lines()
                    .any(|line| line.starts_with('#') && to_anchor(line.trim_start_matches('#')) == expected_anchor)
            };
            if !file.exists() || captures.get(2).is_some_and(|expected_anchor| !has_heading(expected_anchor.as_str())) {
                broken_links.push(format!("{}: {}", path.display(), &captures[0]));
            }
        }
    }
    assert_eq!(broken_links, [""; 0]);
}
