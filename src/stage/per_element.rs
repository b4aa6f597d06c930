//! [`PerElementStage`], which pairs keys with values when a stage's `by` and its value are in the same array.

use super::{FlushScope, Stage, StageError, StageFactory, StageOutput};
use crate::message::{Message, Path, StageTime};
use crate::state::PersistentState;

/// Returns `factory` unchanged, unless one of `key_paths` and one of `value_paths` pass through the same `[]` or `*`.
/// In that case its stages receive each element of the innermost such container as a separate message.
pub fn pair_keys_with_values(factory: StageFactory, key_paths: &[Path], value_paths: &[Path]) -> StageFactory {
    let contains_value = |elements: &Path| value_paths.iter().any(|path| path.strip_prefix(elements).is_some());
    let shared_paths = key_paths.iter().filter(|path| path.is_in_body()).filter_map(Path::to_elements_path);
    let innermost_path = shared_paths
        .filter(contains_value)
        .reduce(|outer, other| if other.strip_prefix(&outer).is_some() { other } else { outer });
    let Some(elements_path) = innermost_path else { return factory };
    StageFactory::new(move || PerElementStage { elements_path: elements_path.clone(), stage: factory.instantiate() })
}

struct PerElementStage {
    elements_path: Path,
    stage: Box<dyn Stage>,
}

#[warn(clippy::missing_trait_methods, reason = "every method must be forwarded to the inner stage")]
impl Stage for PerElementStage {
    fn push(&mut self, message: &Message, next: &mut dyn StageOutput) -> Result<(), StageError> {
        if !self.elements_path.has_match(message, |_| true) {
            return self.stage.push(message, next);
        }
        self.elements_path.for_each_element_message(message, |element| {
            if let Err(error) = self.stage.push(element, next) {
                next.report_failure(element, &error);
            }
        });
        Ok(())
    }

    fn next_deadline(&self) -> Option<i64> {
        self.stage.next_deadline()
    }

    fn tick(&mut self, now: StageTime, next: &mut dyn StageOutput) {
        self.stage.tick(now, next);
    }

    fn flush(&mut self, scope: FlushScope, now: StageTime, next: &mut dyn StageOutput) {
        self.stage.flush(scope, now, next);
    }

    fn as_persistent_state(&mut self) -> Option<&mut dyn PersistentState> {
        self.stage.as_persistent_state()
    }
}
