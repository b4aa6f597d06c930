//! The `selectPoints` stage, which implements the EnOS Point Selector. A `filter` can use [`PointSelector`] too.

use hashbrown::HashMap;

use super::{Stage, StageContext, StageDefinition, StageError, StageFactory, StageOutput, StageProperties};
use crate::codec::get_signal_id;
use crate::config_types::Diagnostics;
use crate::message::{Message, Value};

#[derive(Clone, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct SelectPointsConfig(Vec<String>);

impl StageDefinition for SelectPointsConfig {
    fn properties(&self) -> StageProperties<'_> {
        StageProperties::new("selectPoints")
    }

    fn compile(&self, _: &StageContext, diagnostics: &Diagnostics) -> Option<StageFactory> {
        let selector = PointSelector::new(&self.0, diagnostics)?;
        Some(StageFactory::new(move || selector.clone()))
    }
}

/// Matches the messages of a set of EnOS measurement points.
#[derive(Clone)]
pub struct PointSelector {
    models_by_point: HashMap<String, Vec<String>>,
}

impl PointSelector {
    /// Parses `points`, each of the form `model::point`, and reports the invalid ones to `diagnostics`.
    pub fn new(points: &[String], diagnostics: &Diagnostics) -> Option<Self> {
        if points.is_empty() {
            return diagnostics.reject(r#"needs at least one "model::point""#);
        }
        let mut models_by_point = HashMap::<_, Vec<_>>::new();
        for (index, text) in points.iter().enumerate() {
            match text.split_once("::").map(|(model, point)| (model.trim(), point.trim())) {
                Some((model, point)) if !model.is_empty() && !point.is_empty() => {
                    models_by_point.entry(point.into()).or_default().push(model.into());
                }
                _ => diagnostics.at_key(index).report_error(format!(r#"{text:?} is not of the form "model::point""#)),
            }
        }
        Some(PointSelector { models_by_point })
    }

    /// Returns whether the point of `message` is selected for its model or for an ancestor in its `modelIdPath`.
    pub fn matches_message(&self, message: &Message) -> bool {
        let (point, record) = match get_signal_id(message) {
            Some(id) => (id, Value::Map(message.delivery.meta)),
            // An EnOS Internal record that was not decoded has these fields in its body.
            None => (message.body.get_text("pointId"), message.body),
        };
        let Some(selected_models) = self.models_by_point.get(point) else { return false };
        let mut models = record.get_text("modelIdPath").split('/').chain([record.get_text("modelId")]);
        models.any(|model| selected_models.iter().any(|selected| selected == model))
    }
}

impl Stage for PointSelector {
    fn push(&mut self, message: &Message, next: &mut dyn StageOutput) -> Result<(), StageError> {
        next.emit_if(self.matches_message(message), message);
        Ok(())
    }
}
