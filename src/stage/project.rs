//! The `project` stage. [`ProjectStage`] selects, removes, renames, copies and sets the fields of a body.

use std::collections::BTreeMap;

use serde_json::{Map, Value as Json};

use super::{Stage, StageContext, StageDefinition, StageError, StageFactory, StageOutput, StageProperties};
use crate::config_types::{Diagnostics, TemplateVariables};
use crate::message::{Message, Path, Value};

/// Changes the fields of the body. The operations apply in this order, and every path reads the unmodified input.
#[derive(Clone, Debug, Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct ProjectConfig {
    /// Retains only the top-level keys that these paths start with.
    keep: Option<Vec<Path>>,
    /// Removes the values at these paths.
    drop: Vec<Path>,
    /// Moves values, as `{"from": "to"}`.
    rename: BTreeMap<String, Path>,
    /// Copies values from any part of the message, as `{"to": "from"}`. A missing value is copied as null.
    copy: BTreeMap<String, Path>,
    /// Adds these top-level keys and values. In a string, `{name}` is replaced by the gateway tag, hierarchy level or `ThingName` of that name.
    set: Map<String, Json>,
}

/// Compares `set` as JSON text, because its key order determines the output and `Map` equality ignores that order.
impl PartialEq for ProjectConfig {
    fn eq(&self, other: &Self) -> bool {
        let Self { keep, drop, rename, copy, set } = self;
        *keep == other.keep
            && *drop == other.drop
            && *rename == other.rename
            && *copy == other.copy
            && serde_json::to_string(set).ok() == serde_json::to_string(&other.set).ok()
    }
}

impl StageDefinition for ProjectConfig {
    fn properties(&self) -> StageProperties<'_> {
        StageProperties::new("project")
    }

    fn compile(&self, context: &StageContext, diagnostics: &Diagnostics) -> Option<StageFactory> {
        for (index, path) in self.keep.iter().flatten().enumerate() {
            if path.body_key().is_none() {
                let reason = "keep selects keys of the body, and the rest of a message is always retained";
                diagnostics.at_key("keep").at_key(index).report_warning(format!("\"{path}\" has no effect: {reason}"));
            }
        }
        let mut stage = ProjectStage { keep: self.keep.clone(), set: self.set.clone(), ..ProjectStage::default() };
        let variables = context.identity.build_templates();
        for value in stage.set.values_mut() {
            expand_strings(value, &variables);
        }
        for (source, destination) in &self.rename {
            let result = FieldMapping::for_rename(source, destination);
            stage.rename.extend(diagnostics.at_key("rename").at_key(source.as_str()).ok_or_report(result));
        }
        for (destination, source) in &self.copy {
            let result = FieldMapping::for_copy(source, destination);
            stage.copy.extend(diagnostics.at_key("copy").at_key(destination.as_str()).ok_or_report(result));
        }
        for (index, path) in self.drop.iter().enumerate() {
            let result = path.clone().into_removable();
            stage.drop.extend(diagnostics.at_key("drop").at_key(index).ok_or_report(result));
        }
        stage.drop.extend(stage.rename.iter().map(|mapping| mapping.source.clone()));
        Some(StageFactory::new(move || stage.clone()))
    }
}

/// Expands the placeholders in every string of `value`.
fn expand_strings(value: &mut Json, variables: &TemplateVariables) {
    match value {
        Json::String(text) => *text = variables.expand_verbatim(text),
        Json::Array(items) => items.iter_mut().for_each(|item| expand_strings(item, variables)),
        Json::Object(members) => members.values_mut().for_each(|member| expand_strings(member, variables)),
        _ => {}
    }
}

/// One entry of `rename` or `copy`.
#[derive(Clone)]
struct FieldMapping {
    source: Path,
    destination: Path,
}

impl FieldMapping {
    fn for_rename(source: &str, destination: &Path) -> Result<Self, String> {
        let source = source.parse::<Path>()?.into_assignable()?;
        Ok(FieldMapping { source, destination: destination.clone().into_assignable()? })
    }

    fn for_copy(source: &Path, destination: &str) -> Result<Self, String> {
        Ok(FieldMapping { source: source.clone(), destination: destination.parse::<Path>()?.into_assignable()? })
    }
}

#[derive(Clone, Default)]
struct ProjectStage {
    keep: Option<Vec<Path>>,
    /// The paths to remove, including the sources of `rename`.
    drop: Vec<Path>,
    rename: Vec<FieldMapping>,
    copy: Vec<FieldMapping>,
    set: Map<String, Json>,
}

impl Stage for ProjectStage {
    fn push(&mut self, message: &Message, next: &mut dyn StageOutput) -> Result<(), StageError> {
        let Message { arena, body, .. } = *message;
        // With `copy` any body is accepted, so that a scalar or an array can be wrapped in an object.
        if !matches!(body, Value::Map(_) | Value::Null) && self.copy.is_empty() {
            message.check_payload_is_decoded()?;
            return Err("project needs a body that is an object".into());
        }
        let is_retained =
            |key| self.keep.as_ref().is_none_or(|paths| paths.iter().any(|path| path.body_key() == Some(key)));
        let retained_fields = body.fields().iter().copied().filter(|(key, _)| is_retained(key));
        let mut projected = message.with_body(Value::from_fields(arena, retained_fields));
        for path in &self.drop {
            path.remove_values(&mut projected);
        }
        for FieldMapping { source, destination } in &self.rename {
            if let Some(value) = source.find_first(message) {
                destination.set_value(value, &mut projected)?;
            }
        }
        for FieldMapping { source, destination } in &self.copy {
            source.check_payload_is_decoded(message)?;
            destination.set_value(source.find_all(message).unwrap_or_default(), &mut projected)?;
        }
        let literals = self.set.iter().map(|(key, value)| (key.as_str(), Value::from_json(arena, value)));
        next.emit(&projected.with_body(projected.body.with_fields(arena, literals)));
        Ok(())
    }
}
