//! Compares a test case's actual outputs with the expected ones. Only the keys that an expected output
//! contains are compared and shown.

use serde_json::Value as Json;

use crate::config_types::{ConfigDuration, diff_lines};

/// The relative tolerance for comparing floats.
const RELATIVE_TOLERANCE: f64 = 1e-9;
/// Limits the search for a matching expected output, which would otherwise take quadratic time.
const MAX_LOOKAHEAD: usize = 32;

/// Returns a line diff, or `None` if `actual` matches `expected` in length and order.
pub fn diff_outputs(expected: &[Json], actual: &[Json]) -> Option<String> {
    let is_match = |actual: &Json, expected: &Json| normalize_output(actual, expected) == *expected;
    if expected.len() == actual.len()
        && actual.iter().zip(expected).all(|(actual, expected)| is_match(actual, expected))
    {
        return None;
    }
    // An output that matches a later expected one is shown as that one, so that a missing output is
    // a single line of the diff.
    let mut unmatched = expected;
    let mut normalized = Vec::new();
    for output in actual {
        match unmatched.iter().take(MAX_LOOKAHEAD).position(|candidate| is_match(output, candidate)) {
            Some(index) => {
                normalized.push(unmatched[index].clone());
                unmatched = &unmatched[index + 1..];
            }
            None if unmatched.is_empty() => normalized.push(summarize_output(output)),
            None => normalized.push(normalize_output(output, &unmatched[0])),
        }
    }
    let format_lines = |outputs: &[Json]| outputs.iter().map(|output| format!("{output}\n")).collect::<String>();
    Some(diff_lines(&format_lines(expected), &format_lines(&normalized), u16::MAX.into()).join("\n") + "\n")
}

/// Returns `actual` without its `message` key, which repeats the body.
fn summarize_output(actual: &Json) -> Json {
    let fields = actual.as_object().into_iter().flatten().filter(|(key, _)| *key != "message");
    fields.map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// Applies [`normalize_value`]. In addition, `at` matches an equal duration in any unit, and `error`
/// matches a substring.
fn normalize_output(actual: &Json, expected: &Json) -> Json {
    let mut normalized = normalize_value(actual, expected);
    let get_strings = |key: &str| actual[key].as_str().zip(expected[key].as_str());
    if get_strings("at").is_some_and(|(actual, expected)| actual.parse::<ConfigDuration>() == expected.parse()) {
        normalized["at"] = expected["at"].clone();
    }
    if get_strings("error").is_some_and(|(actual, expected)| actual.contains(expected)) {
        normalized["error"] = expected["error"].clone();
    }
    normalized
}

/// Returns `actual` with only the keys of `expected`, and with each number that is within the tolerance
/// replaced by the expected one.
fn normalize_value(actual: &Json, expected: &Json) -> Json {
    match (actual, expected) {
        (Json::Object(_), Json::Object(keys)) => {
            keys.iter().map(|(key, expected)| (key.clone(), normalize_value(&actual[key], expected))).collect()
        }
        (Json::Array(items), Json::Array(_)) => {
            items.iter().enumerate().map(|(index, item)| normalize_value(item, &expected[index])).collect()
        }
        _ if actual.is_f64() || expected.is_f64() => match actual.as_f64().zip(expected.as_f64()) {
            Some((a, b)) if (a - b).abs() <= RELATIVE_TOLERANCE * a.abs().max(b.abs()) => expected.clone(),
            _ => actual.clone(),
        },
        _ => actual.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn compares_only_the_expected_keys() {
        let actual =
            [json!({"at": "60s", "error": "a b c", "body": {"x": 0.1 + 0.2, "n": 2.0, "list": [{"a": 1, "b": 2}]}})];
        let is_match = |expected: Json| diff_outputs(&[expected], &actual).is_none();
        assert!(is_match(
            json!({"at": "1m", "error": "b", "body": {"x": 0.3, "n": 2, "list": [{"a": 1}], "absent": null}})
        ));
        for body in [json!({"x": 0.31}), json!({"n": "2"}), json!({"list": []}), json!({"x": null}), json!({"y": 1})] {
            assert!(!is_match(json!({"body": body})), "{body}");
        }
        assert!(!is_match(json!({"at": "1s"})) && !is_match(json!({"error": "d"})));
        assert!(diff_outputs(&[json!({"body": 1_u64 << 60})], &[json!({"body": (1_u64 << 60) + 1})]).is_some());
    }

    #[test]
    fn shows_missing_extra_and_reordered_outputs() {
        let create_outputs = |bodies: &[u8]| bodies.iter().map(|body| json!({"body": body})).collect::<Vec<_>>();
        let get_markers = |expected, actual| -> String {
            diff_outputs(&create_outputs(expected), &create_outputs(actual))
                .unwrap()
                .lines()
                .map(|line| &line[..1])
                .collect()
        };
        assert_eq!(get_markers(&[1, 2, 3], &[1, 3]), " - ");
        assert_eq!(get_markers(&[1], &[1, 1]), " +");
        assert_eq!(get_markers(&[1, 2], &[2, 1]).len(), 3);
    }
}
