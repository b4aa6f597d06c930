//! Overrides the Rhai built-in functions whose memory use or duration can be many times the size of
//! their arguments. Rhai checks limits only between operations, so each override checks its own cost
//! before it allocates.

use std::sync::LazyLock;

use rhai::{Array, Blob, Dynamic, Engine, EvalAltResult, ImmutableString, Map};

use super::{BUDGET, check_allocation, create_base_engine};

/// The approximate size of a string's allocation, excluding its text.
const STRING_OVERHEAD_BYTES: usize = 48;
/// An upper bound for the text of a number, a Boolean or a container's punctuation.
const SCALAR_TEXT_BYTES: usize = 24;
/// The approximate memory that `parse_json` needs for each value, in its AST and in its result.
const PARSED_VALUE_BYTES: usize = 128;

type BuiltinResult<T> = Result<T, Box<EvalAltResult>>;

/// An engine without overrides, to which an override delegates once it has checked the cost.
static UNGUARDED_ENGINE: LazyLock<Engine> = LazyLock::new(create_base_engine);

pub fn guard_builtins(engine: &mut Engine) {
    let reject_sleep = || Err::<(), Box<EvalAltResult>>("a script cannot sleep".into());
    engine.register_fn("sleep", move |_: i64| reject_sleep());
    engine.register_fn("sleep", move |_: f64| reject_sleep());

    engine.register_fn("replace", replace_text);
    engine.register_fn("replace", |text: &mut ImmutableString, pattern: char, replacement: &str| {
        replace_text(text, pattern.encode_utf8(&mut [0; 4]), replacement)
    });

    for (name, is_reversed) in [("split", false), ("split_rev", true)] {
        engine.register_fn(name, move |text: &str, delimiter: &str| split_text(text, delimiter, i64::MAX, is_reversed));
        engine.register_fn(name, move |text: &str, delimiter: &str, max_count: i64| {
            split_text(text, delimiter, max_count, is_reversed)
        });
        engine.register_fn(name, move |text: &str, delimiter: char| {
            split_text(text, delimiter.encode_utf8(&mut [0; 4]), i64::MAX, is_reversed)
        });
        engine.register_fn(name, move |text: &str, delimiter: char, max_count: i64| {
            split_text(text, delimiter.encode_utf8(&mut [0; 4]), max_count, is_reversed)
        });
    }
    engine.register_fn("split", |text: &str| {
        if text.is_empty() { Ok(vec![text.into()]) } else { collect_strings(text.split_whitespace()) }
    });
    engine.register_fn("to_chars", |text: &str| collect_scalars(text.chars().count(), text.chars()));
    engine.register_fn("to_array", |blob: &mut Blob| {
        collect_scalars(blob.len(), blob.iter().map(|&byte| i64::from(byte)))
    });

    // String interpolation and `+` also call `to_string`.
    for name in ["to_string", "to_debug", "print", "debug"] {
        engine.register_fn(name, |array: Array| format_container("to_string", Dynamic::from_array(array)));
        engine.register_fn(name, |map: Map| format_container("to_string", Dynamic::from_map(map)));
    }
    engine.register_fn("to_json", |map: Map| format_container("to_json", Dynamic::from_map(map)));
    engine.register_fn("parse_json", parse_json);
}

/// Fails, and terminates the script, if `size_bytes` more would exceed the memory limit.
fn reserve_bytes(size_bytes: usize) -> BuiltinResult<()> {
    check_allocation(size_bytes).map_err(|limit| limit.to_string().into())
}

fn replace_text(text: &mut ImmutableString, pattern: &str, replacement: &str) -> BuiltinResult<()> {
    if !text.is_empty() {
        reserve_bytes(text.matches(pattern).count().saturating_mul(replacement.len()))?;
        *text = text.replace(pattern, replacement).into();
    }
    Ok(())
}

/// Splits `text` into at most `max_count` parts. As in Rhai, an empty `text` is one part.
fn split_text(text: &str, delimiter: &str, max_count: i64, is_reversed: bool) -> BuiltinResult<Array> {
    let max_count = if text.is_empty() { 1 } else { usize::try_from(max_count.max(1)).unwrap_or(usize::MAX) };
    if is_reversed {
        collect_strings(text.rsplitn(max_count, delimiter))
    } else {
        collect_strings(text.splitn(max_count, delimiter))
    }
}

fn collect_strings<'a>(parts: impl Iterator<Item = &'a str>) -> BuiltinResult<Array> {
    let mut array = Array::new();
    for part in parts {
        reserve_bytes(part.len() + STRING_OVERHEAD_BYTES)?;
        array.push(part.into());
    }
    Ok(array)
}

fn collect_scalars(count: usize, scalars: impl Iterator<Item = impl Into<Dynamic>>) -> BuiltinResult<Array> {
    reserve_bytes(count.saturating_mul(size_of::<Dynamic>()))?;
    let mut array = Array::with_capacity(count);
    array.extend(scalars.map(Into::into));
    Ok(array)
}

/// Calls the built-in `function_name`, which converts `container` to text. Elements can share one
/// string, so the text can be far larger than the container.
fn format_container(function_name: &str, mut container: Dynamic) -> BuiltinResult<ImmutableString> {
    if !has_memory_to_format(&container) {
        // On an error, string interpolation would format the container without any limit. The run
        // ends at its next operation anyway.
        return Ok(ImmutableString::new());
    }
    UNGUARDED_ENGINE.eval_fn_call(function_name, Some(&mut container), ())
}

/// Returns whether the text of `value` fits in the memory limit. If not, the run is terminated.
pub fn has_memory_to_format(value: &Dynamic) -> bool {
    check_allocation(estimate_text_bytes(value)).is_ok()
}

fn estimate_text_bytes(value: &Dynamic) -> usize {
    let content_bytes = if let Ok(text) = value.as_immutable_string_ref() {
        text.len()
    } else if let Ok(array) = value.as_array_ref() {
        array.iter().map(estimate_text_bytes).fold(0, usize::saturating_add)
    } else if let Ok(map) = value.as_map_ref() {
        map.iter()
            .map(|(key, value)| key.len().saturating_add(estimate_text_bytes(value)))
            .fold(0, usize::saturating_add)
    } else {
        value.as_blob_ref().map_or(0, |blob| 3 * blob.len())
    };
    content_bytes.saturating_add(SCALAR_TEXT_BYTES)
}

fn parse_json(json: &str) -> BuiltinResult<Map> {
    let cost = estimate_parse_cost(json);
    reserve_bytes(cost.value_count.saturating_mul(PARSED_VALUE_BYTES).saturating_add(json.len()))?;
    BUDGET.with(|budget| budget.check_call(cost.key_comparison_count)).map_err(|limit| limit.to_string())?;
    UNGUARDED_ENGINE.parse_json(json, true)
}

#[derive(Default)]
struct ParseCost {
    value_count: usize,
    /// Rhai compares each key with all earlier keys of its object, to detect duplicates.
    key_comparison_count: u64,
}

fn estimate_parse_cost(json: &str) -> ParseCost {
    let mut cost = ParseCost::default();
    let mut key_counts = Vec::<u32>::new();
    let mut is_in_string = false;
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match (byte, key_counts.last_mut()) {
            (b'"', _) => is_in_string = !is_in_string,
            (b'\\', _) if is_in_string => _ = bytes.next(),
            _ if is_in_string => {}
            (b',' | b'[', _) => cost.value_count += 1,
            (b'{', _) => {
                cost.value_count += 1;
                key_counts.push(0);
            }
            (b'}', _) => _ = key_counts.pop(),
            (b':', Some(key_count)) => {
                cost.key_comparison_count += u64::from(*key_count);
                *key_count += 1;
            }
            _ => {}
        }
    }
    cost
}
