//! Script limits inside built-in calls, on input that makes one call slow or large.

use std::time::{Duration, Instant};

use telemetry_processor::script::STACK_BYTES;

use super::*;

/// Without the checks, each slow case takes minutes or more.
const MAX_DURATION: Duration = Duration::from_secs(40);

/// Runs `source` on each payload, and returns the output bodies and the errors.
fn run_on_payloads(engine: &'static str, source: &str, payloads: &[&str]) -> (Json, Vec<String>) {
    let routes = json!([{"id": "r", "subscribe": ["#"], "scriptEngine": engine, "pipeline": [{"script": source}]}]);
    let run_route = || {
        let mut fixture = RouteFixture::from_routes(routes);
        for payload in payloads {
            fixture.send_raw("t", payload.as_bytes(), false);
        }
        (fixture.take_values(""), fixture.outputs.errors)
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, run_route).unwrap().join().unwrap()
    })
}

/// Asserts that `source` is stopped by a limit on `poison`, and then still processes `harmless`.
#[track_caller]
fn assert_stopped(engine: &'static str, source: &str, poison: &str, harmless: &str, expected_error: &str) {
    let started_at = Instant::now();
    let (bodies, errors) = run_on_payloads(engine, source, &[poison, harmless]);
    assert!(matches!(&errors[..], [error] if error.contains(expected_error)), "{source}: {errors:?}");
    assert_eq!(bodies.as_array().unwrap().len(), 1, "{source}");
    assert!(started_at.elapsed() < MAX_DURATION, "{source}");
}

#[track_caller]
fn assert_result(engine: &'static str, source: &str, expected: Json) {
    assert_eq!(run_on_payloads(engine, source, &["a,b, c"]), (json!([expected]), Vec::new()), "{source}");
}

#[test]
fn rhai_functions_stop_before_exceeding_the_memory_limit() {
    let text = "a,".repeat(2_500_000);
    for call in ["body.split(\",\")", "body.split_rev(',', 9999999)", "body.to_chars()", "body.to_blob().to_array()"] {
        assert_stopped("rhai", &format!("{call}.len()"), &text, "a,b", "64 MiB");
    }
    assert_stopped("rhai", "body.split().len()", &"a ".repeat(2_500_000), "a b", "64 MiB");
    let repeated = "let rows = []; for i in 0..20 { rows.push(body) }";
    for call in ["rows.to_string()", "`${rows}`", "(\"\" + rows)", "#{rows: rows}.to_json()"] {
        assert_stopped("rhai", &format!("{repeated}; {call}.len()"), &text, "a", "64 MiB");
    }
    assert_stopped("rhai", &format!("{repeated}; if body.len() > 1 {{ throw rows }} 1"), &text, "a", "64 MiB");
    let parse = "parse_json(body.sub_string(1)).len()";
    assert_stopped("rhai", parse, &format!("x{{\"a\":[{}1]}}", "1,".repeat(2_000_000)), "x{}", "64 MiB");
    let keys: String = (0..100_000).map(|index| format!("\"k{index}\":1,")).collect();
    assert_stopped("rhai", parse, &format!("x{{{keys}\"last\":1}}"), "x{}", "2 seconds");
}

#[test]
fn rhai_overrides_return_the_same_as_the_built_in_functions() {
    let unguarded = rhai::Engine::new();
    for call in [
        r#"["a,b,", "", "ab"].map(|text| [text.split(","), text.split(','), text.split(""), text.split_rev(",")])"#,
        r#"[-1, 0, 1, 2, 9].map(|count| ["a,b,c".split(",", count), "a,b,c".split_rev(',', count)])"#,
        r#"[" a  b ".split(), "".split(), " ".split(), "abc".split(1), "aé".to_chars(), "aé".to_blob().to_array()]"#,
        r#"const ROWS = [1, "a", #{b: [2.5, ()]}]; [ROWS.to_string(), `${ROWS}`, ROWS[2].to_json(), "" + ROWS[2]]"#,
        r#"print([1]); debug(#{}); parse_json(`{"a": [1, null, "}\"x"], "b": {"c": 2}}`)"#,
        r#"let text = "a-b"; text.replace("-", "+"); text.replace('+', "=="); text"#,
    ] {
        let source = format!("let result = {{ {call} }}; result.to_debug()");
        assert_result("rhai", &source, json!(unguarded.eval::<String>(&source).unwrap()));
    }
}

#[cfg(feature = "scripting-lua")]
#[test]
fn lua_searches_stop_at_the_time_limit() {
    let line = "1,".repeat(500);
    for call in
        ["body:match(P)", "string.find(body, P)", "body:gsub(P, '')", "body:gmatch(P)()", "pcall(body.match, body, P)"]
    {
        let source = format!("local P = '(.-),(.-),(.-),(.-);' local result = {call} return 1");
        assert_stopped("lua", &source, &line, "1,2,3,4;", "2 seconds");
    }
    let find_half = "return {body:find(body:sub(#body // 2) .. 'b', 1, true)}";
    assert_stopped("lua", find_half, &"a".repeat(8_000_000), "a", "2 seconds");
}

#[cfg(feature = "scripting-lua")]
#[test]
fn lua_searches_keep_their_results_and_errors() {
    let source = "local words = {} for word in body:gmatch('%a', 2) do words[#words + 1] = word end
        return {words, {body:find(',', 3)}, {body:find('%s(c)')}, {body:find('.', 1, true) == nil}, {body:match('^(.-),')},
            {body:gsub('%a', string.upper, 2)}, {string.match(123, 2)}}";
    assert_result("lua", source, json!([["b", "c"], [4, 4], [5, 6, "c"], [true], ["a"], ["A,B, c", 2], ["2"]]));
    for (call, expected_error) in [("string.match(nil, 'a')", "string expected"), ("body:find('[a')", "malformed")] {
        let (_, errors) = run_on_payloads("lua", &format!("\nlocal result = {call}"), &["a"]);
        assert!(errors[0].starts_with("script:2:") && errors[0].contains(expected_error), "{errors:?}");
    }
}

#[cfg(feature = "scripting-js")]
#[test]
fn javascript_methods_stop_at_the_time_limit() {
    let text = "a".repeat(4_000_000);
    for method in ["indexOf", "lastIndexOf", "includes", "split", "replace", "replaceAll"] {
        let source = format!("try {{ body.{method}(body.slice(body.length / 2) + 'b') }} catch {{}} 1");
        assert_stopped("js", &source, &text, "aa", "2 seconds");
    }
    for call in ["indexOf(1)", "join('')", "reverse()", "sort()", "concat([])"] {
        assert_stopped("js", &format!("new Array(body).{call}; 1"), "4000000000", "2", "2 seconds");
    }
    let slow_loop = "for (let i = 0; i < body.length; i++) body.toUpperCase(); 1";
    assert_stopped("js", slow_loop, &text, "a", "2 seconds");
    assert_stopped("js", "/(.*?),(.*?),(.*?),(.*?);/.test(body)", &"1,".repeat(500), "1,2,3,4;", "stopped");
}

#[cfg(feature = "scripting-js")]
#[test]
fn javascript_methods_keep_their_results() {
    let source = "[body.split(',').map((part) => part.trim()).concat(['d']).toSorted().join('|'),
        body.replace(/[ab]/g, (letter) => letter.toUpperCase()), Array.from(new Uint8Array([2, 1]).sort()),
        JSON.stringify(Object.entries(JSON.parse('{\"a\":1}')))]";
    assert_result("js", source, json!(["a|b|c|d", "A,B, c", [1, 2], "[[\"a\",1]]"]));
}
