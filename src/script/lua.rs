//! The Lua engine: [`LuaProgramSpec`] and its value conversions. Each script has its own Lua state,
//! which `sandbox.lua` restricts.

use std::rc::Rc;

use bumpalo::collections::Vec as ArenaVec;
use mlua::chunk::ChunkMode;
use mlua::{Function, HookTriggers, LuaOptions, MetaMethod, MultiValue, StdLib, Table, UserDataMethods, VmState};

use super::field_usage::uses_reflection;
use super::limits::{
    CLOCK_CHECK_INTERVAL, ExecutionBudget, LARGE_RUN_BYTES, MAX_BYTES, ResultSize, ScriptLimit, format_unsupported_type,
};
use super::lua_pattern::{PatternSearch, SearchError, measure_search};
use super::{Program, ProgramSpec};
use crate::message::{Arena, Number, Value, decode_utf8};

/// The number of instructions between two clock readings while the state exceeds `LARGE_RUN_BYTES`.
const LARGE_RUN_HOOK_INTERVAL: u64 = 8;

/// A script, compiled to Lua bytecode.
pub struct LuaProgramSpec {
    bytecode: Vec<u8>,
    label: String,
}

impl LuaProgramSpec {
    pub fn compile(source: &str, label: &str, names: &[&str]) -> Result<Self, String> {
        match compile_bytecode(source, label, names) {
            Ok(bytecode) => Ok(LuaProgramSpec { bytecode, label: label.into() }),
            Err(mlua::Error::SyntaxError { message, .. }) => Err(message),
            Err(error) => Err(format!("{label}: {error}")),
        }
    }
}

/// Compiles `source` as a block or, if that fails, as a single expression.
fn compile_bytecode(source: &str, label: &str, names: &[&str]) -> mlua::Result<Vec<u8>> {
    // A run passes an empty table of globals, followed by the bindings. The bindings are locals, which
    // are faster, unless the script may look them up in that table.
    let bindings: String = names.iter().map(|name| format!(", {name}")).collect();
    let prologue = if uses_reflection(source) {
        format!("local _ENV = ...; _G{bindings} = ...;")
    } else {
        format!("local _ENV{bindings} = ...;")
    };
    let state = mlua::Lua::new_with(StdLib::NONE, LuaOptions::new())?;
    let compile_with_prefix =
        |prefix: &str| state.load(format!("{prologue} {prefix}{source}")).set_name(format!("={label}")).into_function();
    let function = compile_with_prefix("").or_else(|error| compile_with_prefix("return ").map_err(|_| error))?;
    // The debug information is not stripped, because error messages need the label and line numbers.
    Ok(function.dump(false))
}

impl ProgramSpec for LuaProgramSpec {
    fn load_program(&self) -> Result<Box<dyn Program>, String> {
        Ok(Box::new(LuaProgram::new(self).map_err(|error| format!("{}: {error}", self.label))?))
    }
}

struct LuaProgram {
    state: mlua::Lua,
    /// The function that `sandbox.lua` returns.
    entry_point: Function,
    /// Marks the tables that were converted from arrays, so that an empty one converts back to an array.
    array_metatable: Table,
    budget: Rc<ExecutionBudget>,
    hook_interval: u64,
    label: String,
}

impl LuaProgram {
    fn new(spec: &LuaProgramSpec) -> mlua::Result<Self> {
        let state = mlua::Lua::new_with(StdLib::STRING | StdLib::TABLE | StdLib::MATH, LuaOptions::new())?;
        let budget = Rc::new(ExecutionBudget::new());
        let chunk = state.load(&spec.bytecode[..]).set_mode(ChunkMode::Binary).into_function()?;

        let count_operations = state.create_function({
            let budget = budget.clone();
            move |_, count: f64| budget.count_operations(count as u64).map_err(mlua::Error::runtime)
        })?;
        let report_out_of_memory = state.create_function({
            let budget = budget.clone();
            move |_, ()| {
                budget.mark_exceeded(ScriptLimit::Memory);
                Ok(())
            }
        })?;
        let check_call = state.create_function({
            let budget = budget.clone();
            move |_, step_count: f64| budget.check_call(step_count as u64).map_err(mlua::Error::runtime)
        })?;
        let check_pattern = state.create_function({
            let budget = budget.clone();
            move |state, arguments| check_pattern(state, arguments, &budget)
        })?;
        let sandbox = state.load(include_str!("sandbox.lua")).set_name("=sandbox");
        let entry_point = sandbox.call((
            chunk,
            mlua::Value::NULL,
            count_operations,
            report_out_of_memory,
            check_call,
            check_pattern,
        ))?;

        let array_metatable = state.create_table_from([("__metatable", false)])?;
        let label = spec.label.clone();
        let mut program = LuaProgram { state, entry_point, array_metatable, budget, hook_interval: 0, label };
        program.set_hook_interval(CLOCK_CHECK_INTERVAL)?;
        Ok(program)
    }

    /// Makes Lua check the limits after every `interval` instructions.
    #[cold]
    fn set_hook_interval(&mut self, interval: u64) -> mlua::Result<()> {
        let budget = self.budget.clone();
        self.hook_interval = interval;
        self.state.set_hook(HookTriggers::new().every_nth_instruction(interval as u32), move |_, _| {
            // At the default interval, counting the operations reads the clock.
            budget.count_operations(interval).map_err(mlua::Error::runtime)?;
            if interval != CLOCK_CHECK_INTERVAL {
                budget.check_clock().map_err(mlua::Error::runtime)?;
            }
            Ok(VmState::Continue)
        })
    }

    fn to_lua(&self, value: Value, arena: &Arena) -> mlua::Result<mlua::Value> {
        Ok(match value {
            Value::Null => mlua::Nil,
            Value::Bool(flag) => mlua::Value::Boolean(flag),
            Value::Int(number) => mlua::Value::Integer(number),
            Value::Uint(number) => mlua::Value::UserData(self.state.create_userdata(UnsignedInteger(number))?),
            Value::Float(number) => mlua::Value::Number(number),
            Value::Str(text) => mlua::Value::String(self.state.create_string(text)?),
            Value::Bytes(bytes) => self.to_lua(Value::new_bytes_marker(arena, bytes), arena)?,
            Value::List(items) => {
                let table = self.state.create_table_with_capacity(items.len(), 0)?;
                for (index, item) in items.iter().enumerate() {
                    let item = item.non_null().map_or(Ok(mlua::Value::NULL), |item| self.to_lua(item, arena))?;
                    table.raw_seti(index + 1, item)?;
                }
                table.set_metatable(Some(self.array_metatable.clone()))?;
                mlua::Value::Table(table)
            }
            Value::Map(fields) => {
                let table = self.state.create_table_with_capacity(0, fields.len())?;
                for &(key, value) in fields {
                    table.raw_set(key, self.to_lua(value, arena)?)?;
                }
                mlua::Value::Table(table)
            }
        })
    }
}

impl Program for LuaProgram {
    fn run<'a>(&mut self, arguments: &[Value], arena: &'a Arena) -> Result<Option<Value<'a>>, String> {
        self.budget.reset();
        let arguments: mlua::Result<MultiValue> = arguments.iter().map(|value| self.to_lua(*value, arena)).collect();
        let outcome = arguments.and_then(|arguments| {
            let is_large = self.state.used_memory() > LARGE_RUN_BYTES;
            let hook_interval = if is_large { LARGE_RUN_HOOK_INTERVAL } else { CLOCK_CHECK_INTERVAL };
            if hook_interval != self.hook_interval {
                self.set_hook_interval(hook_interval)?;
            }
            // The limit is set only during the call. While it is set, mlua makes every API call a
            // protected call, which would double the cost of converting values.
            self.state.set_memory_limit(MAX_BYTES)?;
            let outcome = self.entry_point.call::<(bool, mlua::Value)>(arguments);
            self.state.set_memory_limit(0).and(outcome)
        });
        let error = match (self.budget.check_limits(), outcome) {
            (Err(limit), _) => limit.to_string(),
            (_, Ok((true, mlua::Nil))) => return Ok(None),
            (_, Ok((true, result))) => {
                match (LuaExporter { lua: self, arena, size: ResultSize::default() }).export_value(result, 1) {
                    Ok(result) => return Ok(Some(result)),
                    Err(mlua::Error::RuntimeError(error)) => error,
                    Err(other) => other.to_string(),
                }
            }
            // Lua has already prefixed the error with the script's label and line number.
            (_, Ok((false, error))) => return Err(error.to_string().unwrap_or_else(|error| error.to_string())),
            (_, Err(mlua::Error::MemoryError(_))) => ScriptLimit::Memory.to_string(),
            (_, Err(error)) => error.to_string(),
        };
        Err(format!("{}: {error}", self.label))
    }

    fn is_truthy(&self, result: Value) -> bool {
        !matches!(result, Value::Bool(false))
    }
}

/// Raises an error if a pattern search would exceed a limit. Returns false if the subject or the
/// pattern is invalid, in which case Lua's own function raises the error.
fn check_pattern(
    state: &mlua::Lua,
    (subject, pattern, start_position, max_matches, allows_anchor): (
        mlua::Value,
        mlua::Value,
        mlua::Value,
        mlua::Value,
        bool,
    ),
    budget: &ExecutionBudget,
) -> mlua::Result<bool> {
    let Some(subject) = state.coerce_string(subject)? else { return Ok(false) };
    let Some(pattern) = state.coerce_string(pattern)? else { return Ok(false) };
    let search = PatternSearch {
        subject: &subject.as_bytes(),
        pattern: &pattern.as_bytes(),
        start_position: state.coerce_integer(start_position)?.unwrap_or(1),
        max_matches: state.coerce_integer(max_matches)?.unwrap_or(i64::MAX),
        allows_anchor,
    };
    match measure_search(&search, budget) {
        Ok(_) => Ok(true),
        Err(SearchError::InvalidPattern) => Ok(false),
        Err(SearchError::LimitExceeded(limit)) => Err(mlua::Error::runtime(limit)),
    }
}

/// Converts a script's result to a [`Value`] in `arena`.
struct LuaExporter<'program, 'a> {
    lua: &'program LuaProgram,
    arena: &'a Arena,
    size: ResultSize,
}

impl<'a> LuaExporter<'_, 'a> {
    fn export_value(&mut self, value: mlua::Value, depth: usize) -> mlua::Result<Value<'a>> {
        Ok(match value {
            mlua::Nil | mlua::Value::LightUserData(_) => Value::Null,
            mlua::Value::Boolean(flag) => Value::Bool(flag),
            mlua::Value::Integer(number) => Value::Int(number),
            mlua::Value::Number(number) => Value::from_f64(number),
            mlua::Value::UserData(number) => Value::Uint(number.borrow::<UnsignedInteger>()?.0),
            mlua::Value::String(text) => {
                let bytes = text.as_bytes();
                self.add_size(0, bytes.len(), 0)?;
                let bytes = &*self.arena.alloc_slice_copy(&bytes);
                decode_utf8(bytes).map_or(Value::Bytes(bytes), Value::Str)
            }
            mlua::Value::Table(table) => self.export_table(&table, depth)?,
            other => return Err(create_unsupported_type_error(other.type_name())),
        })
    }

    fn export_table(&mut self, table: &Table, depth: usize) -> mlua::Result<Value<'a>> {
        self.add_size(1, 0, depth)?;
        let mut fields = ArenaVec::with_capacity_in(4, self.arena);
        let mut items = ArenaVec::new_in(self.arena);
        table.for_each(|key: mlua::Value, value: mlua::Value| {
            self.add_size(1, 0, 0)?;
            let value = self.export_value(value, depth + 1)?;
            match self.export_value(key, depth + 1)? {
                Value::Int(index @ 1..) => items.push((index, value)),
                key @ (Value::Str(_) | Value::Int(_) | Value::Float(_)) => {
                    fields.push((key.to_text(self.arena), value))
                }
                _ => return Err(create_unsupported_type_error("key that is not text or a number")),
            }
            Ok(())
        })?;
        if items.iter().any(|(index, _)| *index == 1)
            || table.metatable().is_some_and(|metatable| metatable == self.lua.array_metatable)
        {
            let length = items.iter().map(|(index, _)| *index as usize).max().unwrap_or(0);
            self.add_size(length - items.len(), 0, 0)?;
            let list = self.arena.alloc_slice_fill_copy(length, Value::Null);
            for &(index, item) in &items {
                list[index as usize - 1] = item;
            }
            return Ok(Value::List(list));
        }
        fields.extend(items.iter().map(|&(index, item)| (Value::Int(index).to_text(self.arena), item)));
        // Lua's iteration order differs between processes, so sorting makes the output deterministic.
        fields.sort_unstable_by_key(|(key, _)| *key);
        Ok(Value::from_json_object(self.arena, fields.into_bump_slice()))
    }

    fn add_size(&mut self, value_count: usize, text_bytes: usize, depth: usize) -> mlua::Result<()> {
        self.size.add_values(value_count, text_bytes, depth).map_err(mlua::Error::RuntimeError)
    }
}

fn create_unsupported_type_error(type_name: &str) -> mlua::Error {
    mlua::Error::RuntimeError(format_unsupported_type(type_name))
}

/// An integer above `i64::MAX`. It converts and compares exactly, but arithmetic on it yields a float.
struct UnsignedInteger(u64);

impl mlua::UserData for UnsignedInteger {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        fn to_number(value: &mlua::Value) -> mlua::Result<Number> {
            match value {
                mlua::Value::Integer(number) => Ok(Number::Int((*number).into())),
                mlua::Value::Number(number) => Ok(Number::Float(*number)),
                mlua::Value::UserData(number) => Ok(Number::Int(number.borrow::<UnsignedInteger>()?.0.into())),
                other => Err(mlua::Error::runtime(format!("a {} is not a number", other.type_name()))),
            }
        }
        fn register_operator<T: mlua::IntoLua + 'static>(
            methods: &mut impl UserDataMethods<UnsignedInteger>,
            name: MetaMethod,
            apply: fn(Number, Number) -> T,
        ) {
            methods.add_meta_function(name, move |_, (a, b)| Ok(apply(to_number(&a)?, to_number(&b)?)));
        }
        register_operator(methods, MetaMethod::Eq, |a, b| a == b);
        register_operator(methods, MetaMethod::Lt, |a, b| a < b);
        register_operator(methods, MetaMethod::Le, |a, b| a <= b);
        register_operator(methods, MetaMethod::Add, |a, b| a.to_f64() + b.to_f64());
        register_operator(methods, MetaMethod::Sub, |a, b| a.to_f64() - b.to_f64());
        register_operator(methods, MetaMethod::Mul, |a, b| a.to_f64() * b.to_f64());
        register_operator(methods, MetaMethod::Div, |a, b| a.to_f64() / b.to_f64());
        methods.add_meta_method(MetaMethod::ToString, |_, this, ()| Ok(this.0.to_string()));
    }
}
