//! User scripts. A [`ScriptSpec`] is compiled on any thread and instantiated as a [`Script`] on the
//! data thread. A script receives only the bindings that `field_usage` finds in its source, and runs
//! within the `limits`. Each engine (`rhai`, `lua`, `js`) implements `ProgramSpec` and `Program`.

mod expression;
mod field_usage;
#[cfg(feature = "scripting-js")]
mod js;
mod limits;
#[cfg(feature = "scripting-lua")]
mod lua;
#[cfg(feature = "scripting-lua")]
mod lua_pattern;
mod rhai;

use std::cell::RefCell;
use std::sync::Arc;

pub use expression::{Expression, ExpressionCompiler, ExpressionSpec};

use self::field_usage::FieldUsage;
use crate::message::{Arena, Message, ProcessorIdentity, Value};

/// The stack size of a thread that runs scripts. Rhai drops nested values recursively.
pub const STACK_BYTES: usize = 128 << 20;

/// A script language.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Engine")]
pub enum ScriptEngine {
    /// Rhai.
    #[default]
    Rhai,
    /// Lua 5.4.
    Lua,
    /// JavaScript; also `javascript`.
    #[serde(alias = "javascript")]
    Js,
}

/// An engine's validated form of a script, which can be sent to another thread.
trait ProgramSpec: Send + Sync {
    /// Loads the program into an engine on the current thread.
    fn load_program(&self) -> Result<Box<dyn Program>, String>;

    /// Loads the program. The source is already validated, so loading fails only if the engine is out
    /// of memory. Every run then returns that error.
    fn instantiate(&self) -> Box<dyn Program> {
        self.load_program().unwrap_or_else(|error| Box::new(FailedProgram { error }))
    }
}

/// A script that is loaded into an engine.
trait Program {
    /// Runs the script with one argument for each binding name that it was compiled with. Returns
    /// `None` if the script produced no value.
    fn run<'a>(&mut self, arguments: &[Value], arena: &'a Arena) -> Result<Option<Value<'a>>, String>;

    /// Returns whether `result` satisfies a condition, by the rules of the script's language.
    fn is_truthy(&self, result: Value) -> bool;
}

/// The additional bindings of a multi-signal script.
#[derive(Clone, Copy, Default)]
pub struct ScriptInputs<'a> {
    pub inputs: Value<'a>,
    pub trigger: Value<'a>,
}

/// Returns the value of one binding.
type BindingReader = for<'a> fn(&Message<'a>, &ScriptInputs<'a>, &'a Script) -> Value<'a>;

const BINDINGS: [(&str, BindingReader); 18] = [
    ("topic", |message, _, _| Value::Str(message.delivery.topic)),
    ("topicParts", |message, _, _| message.topic_levels()),
    ("header", |message, _, _| message.full_header()),
    ("identity", |message, _, _| message.envelope.identity.to_expanded_value(message.arena)),
    ("tags", |message, _, script| script.read_tags(message)),
    ("gatewayTags", |message, _, script| script.read_gateway_tags(message.arena)),
    ("meta", |message, _, _| Value::Map(message.delivery.meta)),
    ("body", |message, _, _| message.body),
    ("samples", |message, _, _| Value::List(message.samples())),
    ("value", |message, _, _| message.samples().first().and_then(|first| first.get("value")).unwrap_or_default()),
    ("quality", |message, _, _| {
        Value::Str(message.samples().first().map_or_default(|first| first.get_text("quality")))
    }),
    ("recvMs", |message, _, _| Value::Int(message.delivery.recv_ms)),
    ("inputs", |_, inputs, _| inputs.inputs),
    ("trigger", |_, inputs, _| inputs.trigger),
    ("thingName", |_, _, script| Value::Str(&script.thing_name)),
    ("routeId", |_, _, script| Value::Str(&script.route_id)),
    ("componentName", |_, _, _| Value::Str(ProcessorIdentity::NAME)),
    ("componentFullName", |_, _, _| Value::Str(ProcessorIdentity::FULL_NAME)),
];

/// Replaces a program that could not be loaded. Every run returns `error`.
struct FailedProgram {
    error: String,
}

impl Program for FailedProgram {
    fn run<'a>(&mut self, _: &[Value], _: &'a Arena) -> Result<Option<Value<'a>>, String> {
        Err(self.error.clone())
    }

    fn is_truthy(&self, _: Value) -> bool {
        false
    }
}

/// Compiles `source` as a function of the bindings `names`. Its errors start with `label`.
fn compile_program(
    engine: ScriptEngine,
    source: &str,
    label: &str,
    names: &[&str],
) -> Result<Arc<dyn ProgramSpec>, String> {
    match engine {
        ScriptEngine::Rhai => Ok(Arc::new(rhai::RhaiProgramSpec::compile(source, label, names)?)),
        #[cfg(feature = "scripting-lua")]
        ScriptEngine::Lua => Ok(Arc::new(lua::LuaProgramSpec::compile(source, label, names)?)),
        #[cfg(not(feature = "scripting-lua"))]
        ScriptEngine::Lua => Err(crate::config_types::format_missing_feature("Lua engine", "scripting-lua")),
        #[cfg(feature = "scripting-js")]
        ScriptEngine::Js => Ok(Arc::new(js::JsProgramSpec::compile(source, label, names)?)),
        #[cfg(not(feature = "scripting-js"))]
        ScriptEngine::Js => Err(crate::config_types::format_missing_feature("JavaScript engine", "scripting-js")),
    }
}

/// A compiled script, which can be sent to another thread and instantiated there.
#[derive(Clone)]
pub struct ScriptSpec {
    program: Arc<dyn ProgramSpec>,
    bindings: Vec<(BindingReader, FieldUsage)>,
    thing_name: String,
    route_id: String,
    gateway_tags: Vec<(String, String)>,
}

impl ScriptSpec {
    /// Compiles `source`. Compile-time and run-time errors start with `label`.
    pub fn compile(
        engine: ScriptEngine,
        source: &str,
        label: &str,
        thing_name: &str,
        route_id: &str,
    ) -> Result<Self, String> {
        let source = source.trim_start_matches('\u{feff}');
        let (names, bindings): (Vec<_>, Vec<_>) = BINDINGS
            .iter()
            .filter_map(|&(name, reader)| Some((name, (reader, FieldUsage::analyze_binding(name, source)?))))
            .unzip();
        let program = compile_program(engine, source, label, &names)?;
        Ok(ScriptSpec {
            program,
            bindings,
            thing_name: thing_name.into(),
            route_id: route_id.into(),
            gateway_tags: Vec::new(),
        })
    }

    /// Returns the script with the config's top-level `tags`.
    pub fn with_gateway_tags(self, tags: &[(String, String)]) -> Self {
        ScriptSpec { gateway_tags: tags.to_vec(), ..self }
    }

    /// Loads the script into an engine on the current thread.
    ///
    /// Rhai shares the AST and Lua loads bytecode. JavaScript parses its rewritten source once more,
    /// because a QuickJS function is not `Send` and loading its bytecode is `unsafe`. That takes up to
    /// 0.2 ms per KiB of source, and a reload instantiates only the routes that changed.
    pub fn instantiate(&self) -> Script {
        Script {
            program: RefCell::new(self.program.instantiate()),
            bindings: self.bindings.clone(),
            thing_name: self.thing_name.clone(),
            route_id: self.route_id.clone(),
            gateway_tags: self.gateway_tags.clone(),
        }
    }
}

/// A script that is ready to run on the thread that instantiated it.
pub struct Script {
    program: RefCell<Box<dyn Program>>,
    bindings: Vec<(BindingReader, FieldUsage)>,
    thing_name: String,
    route_id: String,
    gateway_tags: Vec<(String, String)>,
}

impl Script {
    /// Returns the script's result for `message`, or `None` if it produced no value.
    pub fn run<'a>(&'a self, message: &Message<'a>, inputs: &ScriptInputs<'a>) -> Result<Option<Value<'a>>, String> {
        let arena = message.arena;
        let arguments = self
            .bindings
            .iter()
            .map(|(read_binding, usage)| usage.prune_value(read_binding(message, inputs, self), arena));
        self.program.borrow_mut().run(Value::from_items(arena, arguments).items(), arena)
    }

    /// Returns whether the script's result for `message` is truthy.
    pub fn evaluate_predicate(&self, message: &Message) -> Result<bool, String> {
        let result = self.run(message, &ScriptInputs::default())?;
        Ok(result.is_some_and(|result| self.program.borrow().is_truthy(result)))
    }

    /// Returns the tags of the message's envelope. A message without an envelope has the gateway's tags,
    /// overridden by any that a stage has added.
    fn read_tags<'a>(&'a self, message: &Message<'a>) -> Value<'a> {
        let tags = message.envelope.tags;
        if message.has_envelope() {
            return tags.non_null().unwrap_or(Value::Map(&[]));
        }
        self.read_gateway_tags(message.arena).with_fields(message.arena, tags.fields().iter().copied())
    }

    fn read_gateway_tags<'a>(&'a self, arena: &'a Arena) -> Value<'a> {
        Value::from_fields(arena, self.gateway_tags.iter().map(|(name, value)| (name.as_str(), Value::Str(value))))
    }
}
