//! Tests of the script engines. Each case has a source in Rhai, Lua and JavaScript, in that order.

mod inputs;

use telemetry_processor::message::{Message, Value};
use telemetry_processor::script::{STACK_BYTES, ScriptEngine, ScriptInputs, ScriptSpec};

use super::*;

type ScriptResult = Result<Json, String>;

/// Runs one instance of the script on each of `bodies`. A run that returns no value has the result `null`.
fn run_script(engine: ScriptEngine, source: &str, bodies: &[Json]) -> Vec<ScriptResult> {
    let run_on_all_bodies = || {
        let script = ScriptSpec::compile(engine, source, "script", "gw", "r").unwrap().instantiate();
        let run_on_body = |body| {
            let arena = Arena::new();
            let delivery = Delivery { topic: "a/b", recv_ms: 9, ..Delivery::default() };
            let message = Message::from_body(&arena, &delivery, Format::Json, Value::from_json(&arena, body));
            Ok(json!(script.run(&message, &ScriptInputs::default())?))
        };
        bodies.iter().map(run_on_body).collect()
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, run_on_all_bodies)
            .unwrap()
            .join()
            .unwrap()
    })
}

/// Pairs `values` with Rhai, Lua and JavaScript, and omits the engines that this build does not include.
fn zip_with_engines<T>(values: [T; 3]) -> impl Iterator<Item = (ScriptEngine, T)> {
    let is_enabled = [true, cfg!(feature = "scripting-lua"), cfg!(feature = "scripting-js")];
    let pairs = [ScriptEngine::Rhai, ScriptEngine::Lua, ScriptEngine::Js].into_iter().zip(values);
    pairs.zip(is_enabled).filter_map(|(pair, is_enabled)| is_enabled.then_some(pair))
}

/// Runs each of `sources` twice, to check that no state persists from the first run.
#[track_caller]
fn assert_results_by_engine(sources: [&str; 3], body: Json, expected: [Json; 3]) {
    for ((engine, source), (_, expected)) in zip_with_engines(sources).zip(zip_with_engines(expected)) {
        assert_eq!(run_script(engine, source, &[body.clone(), body.clone()]), vec![Ok(expected); 2], "{source}");
    }
}

#[track_caller]
fn assert_same_result(sources: [&str; 3], body: Json, expected: Json) {
    assert_results_by_engine(sources, body, std::array::repeat(expected));
}

#[test]
fn values_pass_through_unchanged() {
    let bytes = json!({"_edgecommonsBinary": {"encoding": "base64", "length": 1, "data": "/w=="}});
    let body = json!({
        "i": i64::MIN, "u": u64::MAX, "ms": 1_798_761_600_500_i64, "f": 1.0, "tenth": 0.1, "s": "é\0🙂",
        "list": [1, null, []], "map": {}, "bytes": bytes, "__proto__": {"a": 2}, "constructor": true,
    });
    assert_same_result(["body", "return body", "body"], body.clone(), body);
}

#[test]
fn scripts_can_read_all_bindings() {
    assert_same_result(
        [
            "[topic, topicParts[1], value, quality, samples.len(), thingName, routeId, componentName, recvMs]",
            "return {topic, topicParts[2], value, quality, #samples, thingName, routeId, componentName, recvMs}",
            "[topic, topicParts[1], value, quality, samples.length, thingName, routeId, componentName, recvMs]",
        ],
        json!({"samples": [{"value": 2, "quality": "GOOD"}]}),
        json!(["a/b", "b", 2, "GOOD", 1, "gw", "r", "TelemetryProcessor", 9]),
    );
}

#[test]
fn scripts_support_loops_functions_and_strings() {
    assert_same_result(
        [
            "fn twice(n) { n * 2 } let sum = 0; for n in body.all { sum += twice(n) } #{ sum: sum, id: `${body.id.to_upper()}-1`, mean: sum / 8.0 }",
            "local function twice(n) return n * 2 end local sum = 0 for _, n in ipairs(body.all) do sum = sum + twice(n) end return { sum = sum, id = body.id:upper() .. '-1', mean = sum / 8 }",
            "const twice = (n) => n * 2; let sum = 0; for (const n of body.all) { sum += twice(n) } ({ sum, id: `${body.id.toUpperCase()}-1`, mean: sum / 8 })",
        ],
        json!({"id": "oven", "all": [1, 2, 3]}),
        json!({"sum": 12, "id": "OVEN-1", "mean": 1.5}),
    );
    assert_same_result(["()", "return nil", "undefined"], json!(1), json!(null));
}

#[test]
fn engines_differ_as_documented() {
    assert_results_by_engine(["5 / 2", "return 5 / 2", "5 / 2"], json!(0), [json!(2), json!(2.5), json!(2.5)]);
    assert_results_by_engine(
        ["body * 2.0", "return body * 2.0", "body * 2.0"],
        json!(1.5),
        [json!(3.0), json!(3.0), json!(3)],
    );
    assert_results_by_engine(
        ["body", "return body", "body"],
        json!({"a": null}),
        [json!({"a": null}), json!({}), json!({"a": null})],
    );
    let expected = [json!([true]), json!([true, 1, 0, ""]), json!([true, 1])];
    for ((_, engine), (_, expected)) in zip_with_engines(["rhai", "lua", "js"]).zip(zip_with_engines(expected)) {
        let pipeline = json!([{"filter": {"script": "body"}}]);
        let mut fixture = RouteFixture::from_routes(
            json!([{"id": "r", "subscribe": ["#"], "scriptEngine": engine, "pipeline": pipeline}]),
        );
        assert_eq!(
            fixture.send([json!(true), json!(false), json!(1), json!(0), json!("")]).take_values(""),
            expected,
            "{engine}"
        );
    }
}

#[test]
#[cfg(feature = "scripting-lua")]
fn lua_raw_writes_do_not_persist_between_runs() {
    for source in [
        "rawset(math, 'n', (math.n or 0) + 1) return math.n",
        "table.insert(string, 0) return #string",
        "rawset(_ENV, 'n', (n or 0) + 1) return n",
        "_G.body = (n or 0) + body; n = 1 return body",
    ] {
        assert_eq!(run_script(ScriptEngine::Lua, source, &[json!(1), json!(1)]), vec![Ok(json!(1)); 2], "{source}");
    }
}

#[test]
fn field_pruning_retains_every_field_that_is_read() {
    let body = json!({"a": {"b": 1, "c": 2}, "d": "xy", "e$": 2});
    let sources = [
        "[body.a.b, body.a.len (), body.d.len]",
        "return {body.a.b, body.a['c'], body.d:len()}",
        "[body.a.b, body.e$, body.d.length]",
    ];
    assert_same_result(sources, body.clone(), json!([1, 2, 2]));
    assert_same_result(
        [r#"eval("bo" + "dy").d"#, "return _G['bo' .. 'dy'].d", "eval('bo' + 'dy').d"],
        body,
        json!("xy"),
    );
}

#[test]
fn integers_above_the_signed_range_compare_exactly() {
    let sources = [
        "[body > 9223372036854775807, body > 1.5, body / 2.0]",
        "return {body > math.maxinteger, body > 1.5, body / 2}",
        "[body > 9223372036854775807n, body > 1.5, Number(body) / 2]",
    ];
    assert_same_result(sources, json!(u64::MAX), json!([true, true, 9.223372036854776e18]));
}

#[test]
fn variables_do_not_persist_between_runs() {
    let sources = [
        r#"let n = if is_def_var("m") { 2 } else { 1 }; let m = 0; n"#,
        "n = (n or 0) + 1; math.n = (math.n or 0) + 1; function string.one() return 1 end return n * math.n * ('').one()",
        "var n = (n ?? 0) + 1
         for (const place of [globalThis, Math, Array.prototype, Object.getPrototypeOf([].keys()), Error, eval]) {
           try { place.n = (place.n ?? 0) + 1; n *= place.n } catch {}
         }
         n",
    ];
    assert_same_result(sources, json!(0), json!(1));
}

#[test]
fn sandbox_exposes_no_io_or_imports() {
    let sources = [
        "0",
        "return #{io, os, require, load, loadfile, dofile, print, collectgarbage, package, debug}",
        "['require', 'process', 'std', 'os', 'fetch', 'setTimeout', 'print'].filter((name) => name in globalThis).length",
    ];
    assert_same_result(sources, json!(0), json!(0));
    for (engine, source) in zip_with_engines([r#"import "x" as x; 1"#, "import x", r#"import x from "x"; 1"#]) {
        assert!(ScriptSpec::compile(engine, source, "script", "gw", "r").is_err());
    }
}

#[test]
fn exceeding_a_limit_fails_only_that_message() {
    let cases = [
        ["loop {}", "while true do end", "for (;;) {}"],
        [
            "loop { try { loop {} } catch {} }",
            "while true do pcall(function() while true do end end) end",
            "for (;;) try { for (;;) {} } catch {} finally { continue }",
        ],
        [
            "[1, 2].sort(|a, b| loop {})",
            "xpcall(function() while true do end end, function() while true do end end)",
            "return { get a() { for (;;) {} } }",
        ],
        [
            r#"let s = "x"; loop { s += s }"#,
            "local s = 'x' while true do pcall(function() s = s .. s end) end",
            "const all = []; for (;;) all.push(new Array(1000).fill(0))",
        ],
        ["let a = []; a.pad(1 << 40, 0)", "string.rep('x', 1 << 40)", "try { 'x'.repeat(1e9) } catch {}"],
        [
            r#"let s = "x"; for i in 0..20 { s += s } s.replace("x", s)"#,
            "table.move({}, 1, 1 << 60, 2)",
            "/(a+)+b/.test('a'.repeat(60))",
        ],
        [
            "let a = []; loop { a = [take(a)] }",
            "setmetatable({}, {__gc = function() while true do end end})",
            "const again = () => Promise.resolve().then(again); again()",
        ],
        [
            "let f = |g| g.call(g); f.call(f)",
            "local function f() return 1 + f() end f()",
            "const f = () => 1 + f(); f()",
        ],
        ["sleep(1000)", "local t = {} t.t = t return t", "const t = {}; t.t = t; return t"],
        [
            "let a = []; for i in 0..70 { a = [a] } return a",
            "local t = {} for i = 1, 60 do t = {t, t} end return t",
            "let t = []; for (let i = 0; i < 60; i++) t = [t, t]; return t",
        ],
        ["return || 1", "return function() end", "return new Array(2 ** 32 - 1)"],
    ];
    for [rhai, lua, js] in cases {
        let guarded = [
            format!("if body {{ {rhai} }} 1"),
            format!("if body then {lua} end return 1"),
            format!("if (body) {{ {js} }} 1"),
        ];
        for (engine, source) in zip_with_engines(guarded) {
            let results = run_script(engine, &source, &[json!(true), json!(false)]);
            assert!(results[0].is_err() && results[1] == Ok(json!(1)), "{source}: {results:?}");
        }
    }
}

#[test]
fn errors_contain_the_script_message_and_line_number() {
    for (engine, source) in
        zip_with_engines(["\nthrow \"missing temp\"", "\nerror('missing temp')", "\nthrow new Error('missing temp')"])
    {
        let error = run_script(engine, source, &[json!(0)]).remove(0).unwrap_err();
        assert!(error.contains("missing temp") && error.contains('2'), "{error}");
    }
    for (engine, source) in zip_with_engines(["\n\nx = = 1"; 3]) {
        let error = ScriptSpec::compile(engine, source, "script", "gw", "r").err().unwrap();
        assert!(error.contains('3'), "{error}");
    }
}

#[test]
#[cfg(feature = "scripting-js")]
fn javascript_returns_its_last_expression() {
    let cases = [
        ("{ a: body, b: 2 }", json!({"a": 1, "b": 2})),
        ("const value = 2; body + value; // done; 9", json!(3)),
        ("const a = body\n  + 2\n// a note\na\n  * 2\n", json!(6)),
        ("let a = body;\n/* note */\n[a, 'x; y']", json!([1, "x; y"])),
        ("const all = [body]\nall\n  .map((n) => { return n + 1 })\n  .join()", json!("2")),
        ("String(body); if (body > 1) { 'high' } else { 'low' }", json!("low")),
        ("if (body > 1)\n 'high'", json!(null)),
        ("if (body) return body\n + 4", json!(5)),
        ("function twice(n) {\n return n * 2\n}\ntwice(body)", json!(2)),
        ("new Date(body)", json!("1970-01-01T00:00:00.001Z")),
    ];
    for (source, expected) in cases {
        assert_eq!(run_script(ScriptEngine::Js, source, &[json!(1)]), [Ok(expected)], "{source}");
    }
}
