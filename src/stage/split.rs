//! The `split` stage. [`SplitStage`] emits one message for each element of an array.

use super::{Stage, StageContext, StageDefinition, StageError, StageFactory, StageOutput, StageProperties};
use crate::codec::budget::check_output_size;
use crate::config_types::Diagnostics;
use crate::message::{Message, Path, Value};

/// Emits one message for each element of an array.
#[derive(Clone, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
pub struct SplitConfig {
    /// The path of the array. Each element becomes a body; `body.samples` yields one signal update for each sample.
    path: Path,
    /// Top-level keys of the body to add to each element.
    #[serde(default)]
    keep: Vec<Path>,
}

impl StageDefinition for SplitConfig {
    fn properties(&self) -> StageProperties<'_> {
        StageProperties { can_multiply: true, ..StageProperties::new("split") }
    }

    fn compile(&self, _: &StageContext, diagnostics: &Diagnostics) -> Option<StageFactory> {
        let mut retained_keys = Vec::new();
        for (index, path) in self.keep.iter().enumerate() {
            match path.body_key() {
                Some(key) => retained_keys.push(key.to_owned()),
                None => diagnostics.at_key("keep").at_key(index).report_error("must be a key of the body"),
            }
        }
        let is_samples_path = self.path.clone().into_spread().selects_same_values(&Path::from_static("body.samples[]"));
        let stage = SplitStage { path: self.path.clone(), is_samples_path, retained_keys };
        Some(StageFactory::new(move || stage.clone()))
    }
}

#[derive(Clone)]
struct SplitStage {
    path: Path,
    /// Whether `path` is `body.samples`, in which case each output remains a signal update.
    is_samples_path: bool,
    retained_keys: Vec<String>,
}

impl Stage for SplitStage {
    fn push(&mut self, message: &Message, next: &mut dyn StageOutput) -> Result<(), StageError> {
        let arena = message.arena;
        let template = message.without_payload();
        let Some(Value::List(elements)) = self.path.find_all(message) else {
            message.check_payload_is_decoded()?;
            return Err(format!("split needs an array at \"{}\"", self.path));
        };
        let retained_fields = self.retained_keys.iter().filter_map(|key| Some((key.as_str(), message.body.get(key)?)));
        let base_body = Value::from_fields(arena, retained_fields);
        let repeated_body = if self.is_samples_path { message.with_samples([]).body } else { base_body };
        check_output_size(&template.with_body(repeated_body), elements.len())?;
        for (index, &element) in elements.iter().enumerate() {
            let body = match element {
                _ if self.is_samples_path => message.with_samples([element]).body,
                _ if self.retained_keys.is_empty() => element,
                Value::Map(fields) => base_body.with_fields(arena, fields.iter().copied()),
                _ => base_body.with_fields(arena, [("value", element)]),
            };
            next.emit(&template.derive_part(index, body));
        }
        if elements.is_empty() {
            next.report_filtered(message);
        }
        Ok(())
    }
}
