//! The JavaScript engine (QuickJS): [`JsProgramSpec`] and its value conversions. The scripts on one
//! thread share a runtime, which `sandbox.js` restricts.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use bumpalo::collections::Vec as ArenaVec;
use hashbrown::HashSet;
use rquickjs::context::intrinsic::{Date, Eval, Json, MapSet, Promise, RegExp, RegExpCompiler, TypedArrays};
use rquickjs::function::{Args, This};
use rquickjs::object::Property;
use rquickjs::{Array, BigInt, Coerced, Context, Ctx, Exception, Function, Object, Persistent, Runtime, Type};

use super::limits::{ExecutionBudget, MAX_BYTES, ResultSize, ScriptLimit, format_unsupported_type};
use super::{Program, ProgramSpec};
use crate::message::{Arena, Number, Value};

/// QuickJS calls the interrupt handler after this many calls and jumps.
const INTERRUPT_INTERVAL: u64 = 10_000;
/// The calls that `guardMethods` in `sandbox.js` adds to each built-in call.
const GUARD_OPERATIONS: u64 = 4;
/// JavaScript's `Number.MAX_SAFE_INTEGER`. Integers of a larger magnitude are converted to BigInts.
const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

thread_local! {
    static SHARED_SANDBOX: RefCell<Option<Rc<JsSandbox>>> = const { RefCell::new(None) };
}

/// A QuickJS runtime, which is shared because one per script would use too much memory. The
/// `Persistent` fields precede `context` because they must be dropped before it.
struct JsSandbox {
    /// The functions of the same names that `sandbox.js` returns.
    generate_code: Persistent<Function<'static>>,
    load_function: Persistent<Function<'static>>,
    as_float: Persistent<Function<'static>>,
    context: Context,
    budget: Rc<ExecutionBudget>,
    /// A run left promise jobs in the runtime, so every script reloads itself into a new sandbox.
    has_pending_jobs: Cell<bool>,
}

impl JsSandbox {
    /// Returns the current thread's sandbox, with its budget reset.
    fn get_or_create() -> Result<Rc<Self>, String> {
        let existing = SHARED_SANDBOX.with_borrow(Clone::clone).filter(|sandbox| !sandbox.has_pending_jobs.get());
        let sandbox = match existing {
            Some(sandbox) => sandbox,
            None => Rc::new(JsSandbox::new().map_err(|error| error.to_string())?),
        };
        SHARED_SANDBOX.set(Some(sandbox.clone()));
        sandbox.budget.reset();
        Ok(sandbox)
    }

    fn new() -> rquickjs::Result<Self> {
        let runtime = Runtime::new()?;
        let budget = Rc::new(ExecutionBudget::new());
        let context =
            Context::custom::<(Date, Eval, RegExpCompiler, RegExp, Json, MapSet, TypedArrays, Promise)>(&runtime)?;
        let (generate_code, load_function, as_float) = context.with(|ctx| {
            let check_call = Function::new(ctx.clone(), {
                let budget = budget.clone();
                move |ctx: Ctx, step_count: f64| {
                    budget.discount_operations(GUARD_OPERATIONS);
                    let result = budget.check_call(step_count as u64);
                    result.map_err(|limit| Exception::throw_message(&ctx, &limit.to_string()))
                }
            })?;
            let budget = budget.clone();
            let report_out_of_memory = Function::new(ctx.clone(), move || budget.mark_exceeded(ScriptLimit::Memory))?;
            let exports: Object =
                ctx.eval::<Function, _>(include_str!("sandbox.js"))?.call((report_out_of_memory, check_call))?;
            rquickjs::Result::Ok((exports.get("generateCode")?, exports.get("loadFunction")?, exports.get("asFloat")?))
        })?;
        runtime.set_interrupt_handler(Some(Box::new({
            let budget = budget.clone();
            move || budget.count_operations(INTERRUPT_INTERVAL).is_err()
        })));
        runtime.set_memory_limit(MAX_BYTES);
        Ok(JsSandbox { generate_code, load_function, as_float, context, budget, has_pending_jobs: Cell::new(false) })
    }
}

/// A script, rewritten as the source of a function that returns the script's result.
#[derive(Clone)]
pub struct JsProgramSpec {
    code: Arc<str>,
    label: String,
}

impl JsProgramSpec {
    pub fn compile(source: &str, label: &str, names: &[&str]) -> Result<Self, String> {
        let sandbox = JsSandbox::get_or_create()?;
        let code: String = sandbox.context.with(|ctx| {
            let generate_code = sandbox.generate_code.clone().restore(&ctx);
            let code = generate_code.and_then(|function| function.call((names.join(", "), source)));
            code.map_err(|error| format_error(error, &ctx, label))
        })?;
        let spec = JsProgramSpec { code: code.into(), label: label.into() };
        // Syntax errors are reported when the code is loaded.
        JsProgram::new(&spec)?;
        Ok(spec)
    }
}

impl ProgramSpec for JsProgramSpec {
    fn load_program(&self) -> Result<Box<dyn Program>, String> {
        Ok(Box::new(JsProgram::new(self)?))
    }
}

struct JsProgram {
    /// It precedes `sandbox` because it must be dropped before the runtime.
    function: Persistent<Function<'static>>,
    sandbox: Rc<JsSandbox>,
    spec: JsProgramSpec,
}

impl JsProgram {
    fn new(spec: &JsProgramSpec) -> Result<Self, String> {
        let sandbox = JsSandbox::get_or_create()?;
        let function = sandbox.context.with(|ctx| {
            let load_function = sandbox.load_function.clone().restore(&ctx);
            let function = load_function.and_then(|function| function.call((&*spec.code,)));
            function.map_err(|error| format_error(error, &ctx, &spec.label))
        })?;
        Ok(JsProgram { function, sandbox, spec: spec.clone() })
    }
}

impl Program for JsProgram {
    fn run<'a>(&mut self, arguments: &[Value], arena: &'a Arena) -> Result<Option<Value<'a>>, String> {
        if self.sandbox.has_pending_jobs.get() {
            *self = JsProgram::new(&self.spec)?;
        }
        let JsSandbox { context, budget, has_pending_jobs, as_float, .. } = &*self.sandbox;
        let label = &self.spec.label;
        budget.reset();
        let result = context.with(|ctx| {
            let mut converter = ValueConverter {
                ctx: &ctx,
                arena,
                as_float,
                integral_floats: HashSet::new(),
                size: ResultSize::default(),
            };
            converter.call_function(self.function.clone(), arguments).map_err(|error| format_error(error, &ctx, label))
        });
        has_pending_jobs.set(context.runtime().is_job_pending());
        match budget.check_limits() {
            Err(limit) => {
                context.runtime().run_gc();
                Err(format!("{label}: {limit}"))
            }
            Ok(()) if has_pending_jobs.get() => Err(format!("{label}: a script cannot wait for a promise")),
            Ok(()) => result.map(Value::non_null),
        }
    }

    fn is_truthy(&self, result: Value) -> bool {
        !matches!(result, Value::Bool(false) | Value::Int(0) | Value::Float(0.0) | Value::Str(""))
    }
}

/// Returns `error` or the pending exception as text, prefixed with `label` and the line number.
fn format_error(error: rquickjs::Error, ctx: &Ctx, label: &str) -> String {
    if !error.is_exception() {
        return format!("{label}: {error}");
    }
    let thrown = ctx.catch();
    let line = thrown.as_object().and_then(|error| error.get::<_, Option<u32>>("stack").ok()?);
    let text = match thrown.type_of() {
        // QuickJS throws null if it cannot allocate an error object.
        Type::Null => Some(ScriptLimit::Memory.to_string()),
        Type::Object => ctx.json_stringify(thrown).ok().flatten().and_then(|json| json.to_string().ok()),
        _ => thrown.get::<Coerced<String>>().ok().map(|text| text.0),
    };
    // Converting the thrown value may have thrown another exception, which is discarded.
    ctx.catch();
    let line_suffix = line.map_or_default(|line| format!(":{line}"));
    format!("{label}{line_suffix}: {}", text.as_deref().unwrap_or("threw a value that cannot be converted to text"))
}

/// Converts the arguments of one run to JavaScript values, and its result back.
struct ValueConverter<'run, 'js, 'a> {
    ctx: &'run Ctx<'js>,
    arena: &'a Arena,
    as_float: &'run Persistent<Function<'static>>,
    /// The bits of each integral float among the arguments. JavaScript does not distinguish 20.0 from
    /// 20, so an equal number in the result is converted back to a float.
    integral_floats: HashSet<u64>,
    size: ResultSize,
}

impl<'js, 'a> ValueConverter<'_, 'js, 'a> {
    fn call_function(
        &mut self,
        function: Persistent<Function<'static>>,
        arguments: &[Value],
    ) -> rquickjs::Result<Value<'a>> {
        let mut js_arguments = Args::new(self.ctx.clone(), arguments.len());
        for argument in arguments {
            js_arguments.push_arg(self.import_value(*argument)?)?;
        }
        self.export_value(function.restore(self.ctx)?.call_arg(js_arguments)?, 1)
    }

    fn import_value(&mut self, value: Value) -> rquickjs::Result<rquickjs::Value<'js>> {
        let ctx = self.ctx.clone();
        Ok(match value {
            Value::Null => rquickjs::Value::new_null(ctx),
            Value::Bool(flag) => rquickjs::Value::new_bool(ctx, flag),
            Value::Int(number) if number.unsigned_abs() <= MAX_SAFE_INTEGER => {
                rquickjs::Value::new_number(ctx, number as f64)
            }
            Value::Int(number) => BigInt::from_i64(ctx, number)?.into_value(),
            Value::Uint(number) => BigInt::from_u64(ctx, number)?.into_value(),
            Value::Float(number) => {
                if number.fract() == 0.0 {
                    self.integral_floats.insert(number.to_bits());
                }
                match rquickjs::Value::new_float(ctx, number) {
                    integer if integer.is_int() => self.as_float.clone().restore(self.ctx)?.call((integer,))?,
                    float => float,
                }
            }
            Value::Str(text) => rquickjs::String::from_str(ctx, text)?.into_value(),
            Value::Bytes(bytes) => self.import_value(Value::new_bytes_marker(self.arena, bytes))?,
            Value::List(items) => {
                let array = Array::new(ctx)?;
                for (index, item) in items.iter().enumerate() {
                    array.set(index, self.import_value(*item)?)?;
                }
                array.into_value()
            }
            Value::Map(fields) => {
                let object = Object::new(ctx)?;
                for &(key, value) in fields {
                    // The property is defined instead of assigned, so that `__proto__` is an ordinary key.
                    object
                        .prop(key, Property::from(self.import_value(value)?).writable().enumerable().configurable())?;
                }
                object.into_value()
            }
        })
    }

    fn export_value(&mut self, value: rquickjs::Value<'js>, depth: usize) -> rquickjs::Result<Value<'a>> {
        Ok(match value.type_of() {
            Type::Undefined | Type::Null => Value::Null,
            Type::Bool => Value::Bool(value.get()?),
            Type::Int => Value::Int(value.get()?),
            Type::Float => {
                let number: f64 = value.get()?;
                let is_integral = number.fract() == 0.0 && number.abs() <= MAX_SAFE_INTEGER as f64;
                if is_integral && !self.integral_floats.contains(&number.to_bits()) {
                    Value::Int(number as i64)
                } else {
                    Value::from_f64(number)
                }
            }
            Type::BigInt => Number::parse(&value.get::<Coerced<String>>()?).map_or(Value::Null, Number::to_value),
            Type::String => Value::Str(self.export_string(value.get()?)?),
            Type::Array => {
                let array: Array = value.get()?;
                let length = array.as_object().get::<_, f64>("length")? as usize;
                self.add_size(length, 0, depth)?;
                let items = (0..length).map(|index| (array.get(index), depth + 1));
                let arena = self.arena;
                Value::List(
                    arena.alloc_slice_try_fill_iter(items.map(|(item, depth)| self.export_value(item?, depth)))?,
                )
            }
            Type::Object => self.export_object(value.get()?, depth)?,
            _ => {
                return Err(self.throw_error(&format_unsupported_type(value.type_name())));
            }
        })
    }

    fn export_object(&mut self, object: Object<'js>, depth: usize) -> rquickjs::Result<Value<'a>> {
        self.add_size(1, 0, depth)?;
        let mut fields = ArenaVec::with_capacity_in(4, self.arena);
        for field in object.props::<rquickjs::String, rquickjs::Value>() {
            let (key, value) = field?;
            self.add_size(1, 0, 0)?;
            if !value.is_undefined() {
                fields.push((self.export_string(key)?, self.export_value(value, depth + 1)?));
            }
        }
        // A Date, Map or Set has no enumerable properties, and must not be converted to an empty object.
        if fields.is_empty() {
            if let Some(to_json) = object.get::<_, Option<Function>>("toJSON")? {
                return self.export_value(to_json.call((This(object),))?, depth + 1);
            }
            if object.contains_key("size")? {
                return Err(
                    self.throw_error("its result contains a Map or a Set; use Object.fromEntries or Array.from")
                );
            }
        }
        Ok(Value::from_json_object(self.arena, fields.into_bump_slice()))
    }

    fn export_string(&mut self, text: rquickjs::String<'js>) -> rquickjs::Result<&'a str> {
        let text = text.to_cstring()?;
        self.add_size(0, text.len(), 0)?;
        let bytes = text.as_bytes();
        Ok(match crate::message::decode_utf8(bytes) {
            Some(text) => self.arena.alloc_str(text),
            None => self.arena.alloc_str(&String::from_utf8_lossy(bytes)),
        })
    }

    fn add_size(&mut self, value_count: usize, text_bytes: usize, depth: usize) -> rquickjs::Result<()> {
        self.size.add_values(value_count, text_bytes, depth).map_err(|error| self.throw_error(&error))
    }

    fn throw_error(&self, message: &str) -> rquickjs::Error {
        rquickjs::String::from_str(self.ctx.clone(), message)
            .map_or_else(|error| error, |message| self.ctx.throw(message.into_value()))
    }
}
