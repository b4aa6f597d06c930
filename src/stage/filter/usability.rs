//! Decides whether a [`FieldPredicate`] can use a value, and tests the values that need a conversion first.

use serde_json::Value as Json;

use super::predicate::FieldPredicate;
use crate::message::{Arena, Message, Number, NumberError, Path, Value};
use crate::stage::{InputWarning, StageError, StageOutput};

impl FieldPredicate {
    /// Returns whether `value` satisfies the predicate. A value that an order comparison with a number cannot use
    /// is reported to `next`.
    #[inline]
    pub fn test_value(&self, value: Value, path: &Path, arena: &Arena, next: &mut dyn StageOutput) -> bool {
        match self {
            Self::Order(operand, _) | Self::Between(operand, _)
                if value.as_number().is_none() && is_numeric(operand) =>
            {
                self.test_converted_value(value, path, arena, next).unwrap_or(false)
            }
            _ => self.is_satisfied_by(value, arena),
        }
    }

    #[inline(never)]
    fn test_converted_value(
        &self,
        value: Value,
        path: &Path,
        arena: &Arena,
        next: &mut dyn StageOutput,
    ) -> Result<bool, NumberError> {
        let number = value.coerce_number();
        if number.is_err() {
            next.report_warning(&InputWarning::UnusableValue { path, value });
        }
        Ok(self.is_satisfied_by(number?.to_value(), arena))
    }

    /// Returns whether any value at `path` satisfies the predicate, or `None` if there is no value that it can use.
    /// It cannot use null, a value in a BAD sample, or a non-number if its operand is a number or a Boolean.
    ///
    /// # Errors
    /// Fails if such an operand is compared with text that starts like a number but is not one,
    /// or if the payload is still compressed or in another charset.
    pub fn evaluate_usable_values(
        &self,
        path: &Path,
        message: &Message,
        next: &mut dyn StageOutput,
    ) -> Result<Option<bool>, StageError> {
        path.check_payload_is_decoded(message)?;
        if let Self::Exists = self {
            return Ok(Some(path.has_match(message, |_| true)));
        }
        let mut message = *message;
        let reads_quality = path.last_key().is_some_and(|key| key.starts_with("quality"));
        if path.body_key() == Some("samples") && !reads_quality && message.samples().iter().any(is_bad_sample) {
            message = message.with_samples(message.samples().iter().copied().filter(|sample| !is_bad_sample(sample)));
        }

        let mut result = Ok(None);
        path.has_match(&message, |value| {
            match value.coerce_number() {
                Err(error) if self.has_numeric_operand() => {
                    let warning = InputWarning::UnusableValue { path, value };
                    next.report_warning(&warning);
                    if error == NumberError::Malformed {
                        result = Err(warning.to_string());
                    }
                }
                _ if value == Value::Null && !self.has_null_operand() => {}
                _ => result = Ok(Some(self.test_value(value, path, message.arena, next))),
            }
            matches!(result, Ok(Some(true)) | Err(_))
        });
        result
    }

    fn has_numeric_operand(&self) -> bool {
        match self {
            Self::Equal(operand, _) => operand.is_number() || operand.is_boolean(),
            Self::Order(operand, _) | Self::Between(operand, _) => is_numeric(operand),
            Self::In(set) => set.has_only_numbers(),
            Self::Exists | Self::Contains(_) | Self::Matches(_) => false,
        }
    }

    fn has_null_operand(&self) -> bool {
        match self {
            Self::Equal(operand, _) => operand.is_null(),
            Self::In(_) => self.is_satisfied_by(Value::Null, &Arena::new()),
            _ => false,
        }
    }
}

fn is_numeric(operand: &Json) -> bool {
    operand.is_number() || operand.as_str().and_then(Number::parse).is_some()
}

pub fn is_bad_sample(sample: &Value) -> bool {
    sample.get_text("quality") == "BAD"
}
