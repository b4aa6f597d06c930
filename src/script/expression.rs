//! [`Expression`]: JavaScript that reads named variables instead of a message's bindings. UMH stream
//! processors use it for their mappings.

use std::sync::Arc;

use super::{Program, ProgramSpec, ScriptEngine, compile_program};
use crate::config_types::format_unknown_name;
use crate::message::{Arena, Value};

/// Limits the cost of finding the variables, which parses the source several times per identifier.
const MAX_SOURCE_BYTES: usize = 4096;

/// Compiles expressions over one set of variables.
pub struct ExpressionCompiler<'a> {
    names: Vec<&'a str>,
    /// The program in `variables.js`.
    variable_finder: Box<dyn Program>,
}

impl<'a> ExpressionCompiler<'a> {
    pub fn new(names: Vec<&'a str>) -> Result<Self, String> {
        let finder =
            compile_program(ScriptEngine::Js, include_str!("variables.js"), "expression", &["source", "declared"])?;
        Ok(ExpressionCompiler { names, variable_finder: finder.load_program()? })
    }

    /// Returns whether an expression can refer to a variable called `name`.
    pub fn is_valid_variable_name(&mut self, name: &str) -> bool {
        name != "eval" && self.find_variables(name).is_ok_and(|variables| variables == [name])
    }

    /// Compiles `source`. The expression's errors start with `label`.
    pub fn compile_expression(&mut self, source: &str, label: &str) -> Result<ExpressionSpec, String> {
        let variables = self.find_variables(source)?;
        let find_index = |name: &String| {
            let index = self.names.iter().position(|declared| declared == name);
            index.ok_or_else(|| format_unknown_name("variable", name, &self.names))
        };
        let variable_indexes: Vec<_> = variables.iter().map(find_index).collect::<Result<_, _>>()?;
        let names: Vec<_> = variable_indexes.iter().map(|&index| self.names[index]).collect();
        Ok(ExpressionSpec { program: compile_program(ScriptEngine::Js, source, label, &names)?, variable_indexes })
    }

    /// Returns the free variables of `source`, in order of first use.
    fn find_variables(&mut self, source: &str) -> Result<Vec<String>, String> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(format!("an expression has at most {MAX_SOURCE_BYTES} bytes; a route's script can be longer"));
        }
        let arena = Arena::new();
        let declared = Value::from_items(&arena, self.names.iter().map(|name| Value::Str(name)));
        let variables = self.variable_finder.run(&[Value::Str(source), declared], &arena)?.unwrap_or_default();
        Ok(variables.items().iter().filter_map(|name| Some(name.as_str()?.to_owned())).collect())
    }
}

/// A compiled expression, which can be sent to another thread and instantiated there.
#[derive(Clone)]
pub struct ExpressionSpec {
    program: Arc<dyn ProgramSpec>,
    /// The variables that the expression reads, as indexes into the compiler's `names`.
    pub variable_indexes: Vec<usize>,
}

impl ExpressionSpec {
    /// Loads the expression into an engine on the current thread.
    pub fn instantiate(&self) -> Expression {
        Expression { program: self.program.instantiate(), variable_indexes: self.variable_indexes.clone() }
    }
}

/// An expression that is ready to run on the thread that instantiated it.
pub struct Expression {
    program: Box<dyn Program>,
    /// A copy of [`ExpressionSpec::variable_indexes`].
    pub variable_indexes: Vec<usize>,
}

impl Expression {
    /// Evaluates the expression with one of `values` for each of `variable_indexes`. Returns `None` if
    /// the result is undefined, null or a non-finite number.
    pub fn run<'a>(&mut self, values: &[Value], arena: &'a Arena) -> Result<Option<Value<'a>>, String> {
        self.program.run(values, arena)
    }
}

#[cfg(all(test, feature = "scripting-js"))]
mod tests {
    use super::*;

    #[test]
    fn finds_free_variables() {
        let mut compiler = ExpressionCompiler::new(vec!["p", "q", "Map"]).unwrap();
        for (source, expected) in [
            ("(p - 32) * 5 / 9 + 1e3 + 0xff", &["p"][..]),
            ("'p' + \"q\\n\" /* r */ // s", &[]),
            ("`p is ${q.p.toFixed(1)}`", &["q"]),
            ("{ p: q, other: Math.abs(-1), Map }", &["q", "Map"]),
            ("typeof p === 'string' && /q\\d/gi.test(p) ? true : undefined", &["p"]),
            ("var sum = 0; for (const each of [p, q]) sum += each; return sum;", &["p", "q"]),
            ("[q].map((x) => new Date(x).getTime() + größe)", &["q", "größe"]),
            ("eval('p') + console.log(require)", &["eval", "console", "require"]),
        ] {
            assert_eq!(compiler.find_variables(source).unwrap(), expected, "{source}");
        }
        assert_eq!(
            ["_10", "new", "a-b", "1"].map(|name| compiler.is_valid_variable_name(name)),
            [true, false, false, false]
        );
    }
}
