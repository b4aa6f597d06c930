//! [`Condition`], the compiled form of a `FilterConfig`. Field comparisons are in `predicate`.

use super::predicate::FieldPredicate;
use crate::message::{Message, Path};
use crate::script::{Script, ScriptSpec};
use crate::stage::select_points::PointSelector;
use crate::stage::{StageError, StageOutput};

/// A Boolean expression over a message. `S` is the representation of its scripts.
pub enum Condition<S = Script> {
    Script(S),
    Quality(String),
    Field(Path, FieldPredicate),
    Points(PointSelector),
    All(Vec<Self>),
    Any(Vec<Self>),
    Not(Box<Self>),
}

/// A condition whose scripts are compiled but not instantiated, so that it can be sent between threads.
pub type ConditionSpec = Condition<ScriptSpec>;

impl ConditionSpec {
    /// Returns the paths that the condition compares. An `exists` path is omitted, because it may never match.
    pub fn list_compared_paths(&self) -> Vec<Path> {
        match self {
            Self::Field(_, FieldPredicate::Exists) | Self::Script(_) | Self::Quality(_) | Self::Points(_) => Vec::new(),
            Self::Field(path, _) => vec![path.clone()],
            Self::All(operands) | Self::Any(operands) => operands.iter().flat_map(Self::list_compared_paths).collect(),
            Self::Not(operand) => operand.list_compared_paths(),
        }
    }

    /// Creates a condition that can be evaluated on the current thread.
    pub fn instantiate(&self) -> Condition {
        match self {
            Self::Script(script) => Condition::Script(script.instantiate()),
            Self::Quality(quality) => Condition::Quality(quality.clone()),
            Self::Field(path, predicate) => Condition::Field(path.clone(), predicate.clone()),
            Self::Points(selector) => Condition::Points(selector.clone()),
            Self::All(operands) => Condition::All(operands.iter().map(Self::instantiate).collect()),
            Self::Any(operands) => Condition::Any(operands.iter().map(Self::instantiate).collect()),
            Self::Not(operand) => Condition::Not(Box::new(operand.instantiate())),
        }
    }
}

impl Condition {
    /// Returns whether `message` satisfies the condition. `All` and `Any` short-circuit.
    ///
    /// # Errors
    /// Fails if a script fails, or if a field is read from a payload that is still compressed or in another charset.
    pub fn evaluate(&self, message: &Message, next: &mut dyn StageOutput) -> Result<bool, StageError> {
        match self {
            Self::Script(script) => script.evaluate_predicate(message),
            Self::Quality(expected) => {
                let samples = message.samples();
                Ok(!samples.is_empty() && samples.iter().all(|sample| sample.get_text("quality") == expected))
            }
            Self::Field(path, predicate) => {
                if path.has_match(message, |value| predicate.test_value(value, path, message.arena, next)) {
                    return Ok(true);
                }
                path.check_payload_is_decoded(message)?;
                Ok(false)
            }
            Self::Points(selector) => Ok(selector.matches_message(message)),
            Self::All(operands) => Ok(!has_operand_with_result(operands, false, message, next)?),
            Self::Any(operands) => has_operand_with_result(operands, true, message, next),
            Self::Not(operand) => Ok(!operand.evaluate(message, next)?),
        }
    }

    /// Evaluates the condition in three-valued logic, as SQL does. Returns `None` if the result depends on a field
    /// for which `message` has no usable value.
    ///
    /// # Errors
    /// Fails if a script fails, or if a numeric comparison reads a malformed number.
    pub fn evaluate_three_valued(
        &self,
        message: &Message,
        next: &mut dyn StageOutput,
    ) -> Result<Option<bool>, StageError> {
        match self {
            Self::Field(path, predicate) => predicate.evaluate_usable_values(path, message, next),
            Self::Quality(_) if message.samples().is_empty() => Ok(None),
            Self::Script(_) | Self::Quality(_) | Self::Points(_) => self.evaluate(message, next).map(Some),
            Self::Not(operand) => Ok(operand.evaluate_three_valued(message, next)?.map(|result| !result)),
            Self::All(operands) | Self::Any(operands) => {
                let decisive_result = matches!(self, Self::Any(_));
                let mut is_known = true;
                for operand in operands {
                    match operand.evaluate_three_valued(message, next)? {
                        Some(result) if result == decisive_result => return Ok(Some(result)),
                        Some(_) => {}
                        None => is_known = false,
                    }
                }
                Ok(is_known.then_some(!decisive_result))
            }
        }
    }
}

/// Evaluates `operands` in order and returns `true` at the first one that evaluates to `expected`.
fn has_operand_with_result(
    operands: &[Condition],
    expected: bool,
    message: &Message,
    next: &mut dyn StageOutput,
) -> Result<bool, StageError> {
    for operand in operands {
        if operand.evaluate(message, next)? == expected {
            return Ok(true);
        }
    }
    Ok(false)
}
