//! The Rhai engine: [`RhaiProgramSpec`], its limits and its value conversions.

mod builtins;

use std::alloc::System;
use std::cell::Cell;
use std::sync::{Arc, LazyLock};

use alloc_metrics::MetricAlloc;
use bumpalo::collections::Vec as ArenaVec;
use rhai::{AST, Dynamic, Engine, EvalAltResult, ImmutableString, Scope};

use self::builtins::{guard_builtins, has_memory_to_format};
use super::field_usage::contains_any_identifier;
use super::limits::{ExecutionBudget, LARGE_RUN_BYTES, MAX_BYTES, ResultSize, ScriptLimit, format_unsupported_type};
use super::{Program, ProgramSpec};
use crate::message::{Arena, Number, Value};

/// Counts each thread's allocations, from which a run's memory use is measured. Rhai's own size limits
/// traverse the whole array at every `push`, and apply to each variable separately.
#[global_allocator]
static ALLOCATOR: MetricAlloc<System> = MetricAlloc::new(System);

/// These functions can allocate any amount within one operation, before the memory limit is checked.
/// A script that may call them also runs under Rhai's size limits.
const UNBOUNDED_ALLOCATION_FUNCTIONS: [&str; 4] = ["pad", "blob", "Fn", "eval"];

static DEFAULT_ENGINE: LazyLock<Engine> = LazyLock::new(|| create_engine(false));
static SIZE_LIMITED_ENGINE: LazyLock<Engine> = LazyLock::new(|| create_engine(true));

// All threads share the engines, so the state of the current run is thread-local.
thread_local! {
    static BUDGET: ExecutionBudget = const { ExecutionBudget::new() };
    /// The value of `read_thread_allocated_bytes` before the arguments were converted.
    static START_BYTES: Cell<isize> = const { Cell::new(0) };
    /// The same value after the conversion. The memory limit applies to allocations from then on.
    static BASELINE_BYTES: Cell<isize> = const { Cell::new(0) };
}

fn create_base_engine() -> Engine {
    let mut engine = Engine::new();
    engine.set_max_call_levels(64).set_max_expr_depths(128, 128).set_max_strings_interned(0);
    engine
}

fn create_engine(has_size_limits: bool) -> Engine {
    let mut engine = create_base_engine();
    if has_size_limits {
        engine.set_max_string_size(MAX_BYTES / 2).set_max_array_size(1 << 20).set_max_map_size(1 << 19);
    }
    engine.on_print(|text| tracing::debug!("script: {text}"));
    engine.on_debug(|text, _, _| tracing::debug!("script: {text}"));
    // Returning a value terminates the script.
    engine.on_progress(|_| BUDGET.with(count_operation).err().map(|_| Dynamic::UNIT));
    guard_builtins(&mut engine);
    register_unsigned_operators(&mut engine);
    engine
}

#[inline]
fn count_operation(budget: &ExecutionBudget) -> Result<(), ScriptLimit> {
    if read_thread_allocated_bytes().wrapping_sub(START_BYTES.get()) > LARGE_RUN_BYTES.cast_signed() {
        check_large_run(budget)?;
    }
    budget.count_operations(1)
}

#[cold]
fn check_large_run(budget: &ExecutionBudget) -> Result<(), ScriptLimit> {
    check_allocation(0)?;
    budget.check_clock()
}

/// Fails if the run's memory use plus `additional_bytes` exceeds the limit, or if another limit is exceeded.
fn check_allocation(additional_bytes: usize) -> Result<(), ScriptLimit> {
    let used_bytes = read_thread_allocated_bytes().wrapping_sub(BASELINE_BYTES.get());
    BUDGET.with(|budget| {
        if used_bytes.saturating_add_unsigned(additional_bytes) > MAX_BYTES.cast_signed() {
            budget.mark_exceeded(ScriptLimit::Memory);
        }
        budget.check_limits()
    })
}

/// Returns the bytes that this thread has allocated, minus those that it has freed. Memory moves
/// between threads, so only the difference between two readings is meaningful.
#[inline]
fn read_thread_allocated_bytes() -> isize {
    alloc_metrics::thread_metrics().allocated_bytes
}

/// Defines the operators between `u64` and the other number types. An integer above `i64::MAX` is a
/// `u64`, and by default Rhai silently treats values of different types as unequal.
fn register_unsigned_operators(engine: &mut Engine) {
    fn register_operator<T: Clone + Send + Sync + 'static>(
        engine: &mut Engine,
        name: &str,
        apply: fn(Number, Number) -> T,
    ) {
        engine.register_fn(name, move |a: u64, b: i64| apply(Number::Int(a.into()), Number::Int(b.into())));
        engine.register_fn(name, move |a: i64, b: u64| apply(Number::Int(a.into()), Number::Int(b.into())));
        engine.register_fn(name, move |a: u64, b: f64| apply(Number::Int(a.into()), Number::Float(b)));
        engine.register_fn(name, move |a: f64, b: u64| apply(Number::Float(a), Number::Int(b.into())));
    }
    register_operator(engine, "==", |a, b| a == b);
    register_operator(engine, "!=", |a, b| a != b);
    register_operator(engine, "<", |a, b| a < b);
    register_operator(engine, "<=", |a, b| a <= b);
    register_operator(engine, ">", |a, b| a > b);
    register_operator(engine, ">=", |a, b| a >= b);
    register_operator(engine, "+", |a, b| a.to_f64() + b.to_f64());
    register_operator(engine, "-", |a, b| a.to_f64() - b.to_f64());
    register_operator(engine, "*", |a, b| a.to_f64() * b.to_f64());
    register_operator(engine, "/", |a, b| a.to_f64() / b.to_f64());
}

/// A script, compiled to an AST.
pub struct RhaiProgramSpec(RhaiProgram);

impl RhaiProgramSpec {
    pub fn compile(source: &str, label: &str, names: &[&str]) -> Result<Self, String> {
        let needs_size_limits = contains_any_identifier(source, &UNBOUNDED_ALLOCATION_FUNCTIONS);
        let engine = if needs_size_limits { &SIZE_LIMITED_ENGINE } else { &DEFAULT_ENGINE };
        RhaiProgram::compile(engine, source, label, names).map(RhaiProgramSpec)
    }
}

impl ProgramSpec for RhaiProgramSpec {
    fn load_program(&self) -> Result<Box<dyn Program>, String> {
        Ok(Box::new(self.0.clone()))
    }
}

#[derive(Clone)]
struct RhaiProgram {
    engine: &'static Engine,
    ast: Arc<AST>,
    label: String,
    binding_names: Vec<ImmutableString>,
    /// Empty between runs. It is a field so that its allocation is reused.
    scope: Scope<'static>,
}

impl RhaiProgram {
    fn compile(engine: &'static Engine, source: &str, label: &str, names: &[&str]) -> Result<Self, String> {
        Ok(RhaiProgram {
            engine,
            ast: Arc::new(engine.compile(source).map_err(|error| format!("{label}: {error}"))?),
            label: label.into(),
            binding_names: names.iter().map(|&name| name.into()).collect(),
            scope: Scope::new(),
        })
    }
}

impl Program for RhaiProgram {
    fn run<'a>(&mut self, arguments: &[Value], arena: &'a Arena) -> Result<Option<Value<'a>>, String> {
        START_BYTES.set(read_thread_allocated_bytes());
        for (name, value) in self.binding_names.iter().zip(arguments) {
            self.scope.push_dynamic(name.clone(), to_rhai(*value, arena));
        }
        BUDGET.with(ExecutionBudget::reset);
        BASELINE_BYTES.set(read_thread_allocated_bytes());
        let result = self.engine.eval_ast_with_scope::<Dynamic>(&mut self.scope, &self.ast);
        self.scope.clear();
        let result = match (BUDGET.with(ExecutionBudget::check_limits), result) {
            (Err(limit), _) => Err(limit.to_string()),
            (_, Err(error)) => Err(format_error(&error)),
            (_, Ok(result)) => from_rhai(&result, arena, &mut ResultSize::default(), 1),
        };
        result.map(Value::non_null).map_err(|error| format!("{}: {error}", self.label))
    }

    fn is_truthy(&self, result: Value) -> bool {
        matches!(result, Value::Bool(true))
    }
}

/// Returns the text of `error`, unless the script threw a value whose text exceeds the memory limit.
#[cold]
fn format_error(error: &EvalAltResult) -> String {
    match error.unwrap_inner() {
        EvalAltResult::ErrorRuntime(thrown, _) if !has_memory_to_format(thrown) => ScriptLimit::Memory.to_string(),
        _ => error.to_string(),
    }
}

fn to_rhai(value: Value, arena: &Arena) -> Dynamic {
    match value {
        Value::Null => Dynamic::UNIT,
        Value::Bool(flag) => flag.into(),
        Value::Int(number) => number.into(),
        Value::Uint(number) => Dynamic::from(number),
        Value::Float(number) => number.into(),
        Value::Str(text) => text.into(),
        Value::Bytes(bytes) => to_rhai(Value::new_bytes_marker(arena, bytes), arena),
        Value::List(items) => Dynamic::from_array(items.iter().map(|item| to_rhai(*item, arena)).collect()),
        Value::Map(fields) => {
            let mut map = rhai::Map::new();
            map.extend(fields.iter().map(|&(key, value)| (key.into(), to_rhai(value, arena))));
            Dynamic::from_map(map)
        }
    }
}

fn from_rhai<'a>(value: &Dynamic, arena: &'a Arena, size: &mut ResultSize, depth: usize) -> Result<Value<'a>, String> {
    Ok(if let Ok(number) = value.as_float() {
        Value::from_f64(number)
    } else if let Ok(number) = value.as_int() {
        Value::Int(number)
    } else if let Ok(flag) = value.as_bool() {
        Value::Bool(flag)
    } else if value.is_unit() {
        Value::Null
    } else if let Ok(text) = value.as_immutable_string_ref() {
        size.add_values(0, text.len(), 0)?;
        Value::Str(arena.alloc_str(&text))
    } else if let Ok(map) = value.as_map_ref() {
        size.add_values(map.len(), 0, depth)?;
        let mut fields = ArenaVec::with_capacity_in(map.len(), arena);
        for (key, value) in map.iter() {
            fields.push((&*arena.alloc_str(key), from_rhai(value, arena, size, depth + 1)?));
        }
        Value::from_json_object(arena, fields.into_bump_slice())
    } else if let Ok(items) = value.as_array_ref() {
        size.add_values(items.len(), 0, depth)?;
        Value::List(arena.alloc_slice_try_fill_iter(items.iter().map(|item| from_rhai(item, arena, size, depth + 1)))?)
    } else if let Ok(bytes) = value.as_blob_ref() {
        size.add_values(0, bytes.len(), 0)?;
        Value::Bytes(arena.alloc_slice_copy(&bytes))
    } else if let Ok(character) = value.as_char() {
        Value::Str(arena.alloc_str(character.encode_utf8(&mut [0; 4])))
    } else if let Some(number) = value.read_lock::<u64>() {
        Value::from_u64(*number)
    } else {
        return Err(format_unsupported_type(value.type_name()));
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a script that calls `allocate` and stores the buffer until the run ends.
    fn run_allocating_script(allocate: fn() -> Vec<u8>) -> Result<String, String> {
        let engine = Box::leak(Box::new(create_engine(false)));
        engine.register_fn("allocate", move || Arc::new(allocate()));
        let source = "let buffer = allocate(); let sum = 0; for i in 0..10 { sum += i; } sum";
        let mut program = RhaiProgram::compile(engine, source, "script", &[])?;
        Ok(serde_json::json!(program.run(&[], &Arena::new())?).to_string())
    }

    fn allocate_above_limit() -> Vec<u8> {
        Vec::with_capacity(4 * MAX_BYTES)
    }

    #[test]
    fn memory_limit_counts_allocations_of_the_script_thread() {
        assert_eq!(run_allocating_script(allocate_above_limit), Err(format!("script: {}", ScriptLimit::Memory)));
    }

    #[test]
    fn memory_limit_ignores_allocations_of_other_threads() {
        let result = run_allocating_script(|| std::thread::spawn(allocate_above_limit).join().unwrap());
        assert_eq!(result, Ok("45".into()));
    }
}
