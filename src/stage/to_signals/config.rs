//! [`ToSignalsConfig`] and the [`SignalLayout`] that it selects.

use serde_json::Value as Json;

use crate::config_types::Diagnostics;
use crate::message::{Path, TimePath};
use crate::stage::shorthand::Shorthand;

/// Emits one signal update for each field of a body, or for each element of a tag list.
#[derive(Clone, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToSignalsConfig {
    /// The paths that become signals; by default every field of the body except `time`, `device` and `quality`.
    fields: Option<Vec<Path>>,
    /// The path of a list or object with one element for each tag. The other paths are then relative to an element.
    each: Option<Path>,
    /// The path of a tag's signal id; by default `id` in a list, and the element's key in an object.
    id: Option<Path>,
    /// The path of a tag's value; by default `value`, or the element itself if it is not an object.
    value: Option<Path>,
    /// The path of the quality indicator. Without it, every value except null is `GOOD`.
    pub(super) quality: Option<Path>,
    /// The indicator value, or the list of values, that means `GOOD`; by default true, 192 and `GOOD`. Null in the list matches a missing indicator.
    pub(super) good_quality: Option<Json>,
    /// The path of the samples' timestamp, or `{path, format}`; by default the receive time is used.
    pub(super) time: Option<Shorthand<Path, TimePath>>,
    /// The path of the device's name, which becomes the updates' `identity.device`.
    pub(super) device: Option<Path>,
    /// Whether an object becomes one signal for each nested field, such as `meter.watts`; by default true.
    pub(super) flatten: Option<bool>,
}

/// The positions of the signals in a message.
#[derive(Clone)]
pub enum SignalLayout {
    /// Every field of the body, except those with these signal ids.
    AllFields {
        excluded_ids: Vec<String>,
    },
    /// The signal id and the path of each configured field.
    SelectedFields(Vec<(String, Path)>),
    Tags(TagLayout),
}

/// The paths of a tag list.
#[derive(Clone)]
pub struct TagLayout {
    /// The path of the list or object of tags, or `None` if the body is a single tag.
    pub container: Option<Path>,
    pub id: Option<Path>,
    pub value: Option<Path>,
}

impl ToSignalsConfig {
    pub(super) fn resolve_layout(&self, diagnostics: &Diagnostics) -> Option<SignalLayout> {
        if self.good_quality.is_some() && self.quality.is_none() {
            return diagnostics.at_key("goodQuality").reject(r#"needs "quality", the path of the quality indicator"#);
        }
        let has_tags = self.each.is_some() || self.id.is_some() || self.value.is_some();
        Some(match &self.fields {
            Some(_) if has_tags => {
                return diagnostics.at_key("fields").reject(r#"cannot be combined with "each", "id" or "value""#);
            }
            Some(paths) => {
                // Flattening an object selects each of its keys, as a trailing `*` does, and also names the signals.
                let paths = paths.iter().map(|path| strip_suffix(path, ".*").unwrap_or_else(|| path.clone()));
                SignalLayout::SelectedFields(paths.map(|path| (path.display_name(), path)).collect())
            }
            None if has_tags => SignalLayout::Tags(TagLayout {
                container: self.each.as_ref().map(to_container_path),
                id: self.id.clone(),
                value: self.value.clone(),
            }),
            None => {
                let time = self.time.as_ref().map(|time| time.to_full().path);
                let paths = time.iter().chain(&self.device).chain(&self.quality);
                SignalLayout::AllFields { excluded_ids: paths.filter_map(|path| self.find_excluded_id(path)).collect() }
            }
        })
    }

    /// Returns the id of the signal that would contain the value at `path`, or `None` if `path` is outside the body.
    fn find_excluded_id(&self, path: &Path) -> Option<String> {
        let name = path.display_name();
        let is_nested_field = self.flatten != Some(false) && !name.contains(['[', '*']);
        let body_key = path.body_key()?;
        Some(if is_nested_field { name } else { body_key.into() })
    }
}

/// Returns the path of the list or object whose elements `each` names: `values` for both `values` and `values[]`.
fn to_container_path(each: &Path) -> Path {
    if matches!(each.to_string().as_str(), "*" | "[]") {
        return Path::from_static("body");
    }
    let container = strip_suffix(each, "[]").or_else(|| strip_suffix(each, ".*")).unwrap_or_else(|| each.clone());
    // In other paths `tags` means the envelope's tags, but here it is the usual key of a tag list in the body.
    if container.to_string() == "tags" { Path::from_static("body.tags") } else { container }
}

fn strip_suffix(path: &Path, suffix: &str) -> Option<Path> {
    path.to_string().strip_suffix(suffix)?.parse().ok()
}
