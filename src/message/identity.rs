//! [`Identity`] identifies the sender of a message, and [`ProcessorIdentity`] identifies this processor.

use super::{Arena, Value};
use crate::config_types::TemplateVariables;

/// The `identity` object of an envelope, or null if the message has none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Identity<'a>(pub Value<'a>);

impl<'a> Identity<'a> {
    pub fn is_present(self) -> bool {
        matches!(self.0, Value::Map(_))
    }

    /// Returns the `{level, value}` objects in `hier`, from the top level down.
    pub fn hierarchy(self) -> &'a [Value<'a>] {
        self.0.get("hier").map_or_default(Value::items)
    }

    /// Returns the value of the last hierarchy level, or the `device` field if there is no hierarchy.
    pub fn device(self) -> &'a str {
        self.hierarchy().last().map_or_else(|| self.0.get_text("device"), |level| level.get_text("value"))
    }

    /// Returns the `path` field or, if it is empty, the hierarchy's values joined with `/`.
    pub fn path(self, arena: &'a Arena) -> &'a str {
        match (self.0.get_text("path"), self.hierarchy()) {
            ("", [] | [_]) => self.device(),
            ("", hierarchy) => {
                arena.alloc_str(&hierarchy.iter().map(|level| level.get_text("value")).collect::<Vec<_>>().join("/"))
            }
            (path, _) => path,
        }
    }

    pub fn component(self) -> &'a str {
        self.0.get_text("component")
    }

    /// Returns the instance name, or `""` if there is none.
    pub fn instance(self) -> &'a str {
        self.0.get_text("instance")
    }

    /// Returns the identity with the derived fields `device` and `path`, as exposed to paths and scripts.
    pub fn to_expanded_value(self, arena: &'a Arena) -> Value<'a> {
        if !self.is_present() {
            return Value::Null;
        }
        self.0.with_fields(arena, [("device", Value::Str(self.device())), ("path", Value::Str(self.path(arena)))])
    }
}

/// The identity of this processor, as resolved from its config.
#[derive(Clone, Debug, PartialEq)]
pub struct ProcessorIdentity {
    /// The name and value of each level. The last value is the thing name.
    hierarchy: Vec<(String, String)>,
    path: String,
    /// The component name in this processor's topics and envelopes.
    token: String,
    pub tags: Vec<(String, String)>,
    /// Topics contain the top hierarchy level (the site) before the device.
    pub includes_root: bool,
}

impl ProcessorIdentity {
    pub const NAME: &str = "TelemetryProcessor";
    pub const FULL_NAME: &str = "com.mbreissi.edgecommons.TelemetryProcessor";

    pub fn new(
        hierarchy: Vec<(String, String)>,
        token: String,
        tags: Vec<(String, String)>,
        include_root: bool,
    ) -> Self {
        let path = hierarchy.iter().map(|(_, value)| value.as_str()).collect::<Vec<_>>().join("/");
        ProcessorIdentity { includes_root: include_root && hierarchy.len() > 1, hierarchy, path, token, tags }
    }

    pub fn thing_name(&self) -> &str {
        self.hierarchy.last().map_or("", |(_, value)| value)
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    /// Returns the prefix of this processor's own topics: `ecv1/[{site}/]{thing}/{token}`.
    pub fn topic_prefix(&self) -> String {
        match self.hierarchy.first() {
            Some((_, site)) if self.includes_root => format!("ecv1/{site}/{}/{}", self.thing_name(), self.token),
            _ => format!("ecv1/{}/{}", self.thing_name(), self.token),
        }
    }

    /// Returns the variables of config templates: the built-in names, the hierarchy levels and the tags.
    pub fn build_templates(&self) -> TemplateVariables {
        let built_in =
            [("ThingName", self.thing_name()), ("ComponentName", Self::NAME), ("ComponentFullName", Self::FULL_NAME)];
        let configured = self.hierarchy.iter().chain(&self.tags).map(|(name, value)| (name.as_str(), value.as_str()));
        TemplateVariables::new(built_in.into_iter().chain(configured))
    }

    /// Returns whether `identity` names this processor, with any instance.
    pub fn matches_identity(&self, identity: Identity, arena: &Arena) -> bool {
        identity.component() == self.token && identity.path(arena) == self.path
    }

    /// Returns the identity for messages that this processor sends. An empty `instance` denotes the whole component.
    pub fn to_identity<'a>(&'a self, arena: &'a Arena, instance: &'a str) -> Identity<'a> {
        let levels = (self.hierarchy.iter()).map(|(level, value)| {
            Value::from_fields(arena, [("level", Value::Str(level)), ("value", Value::Str(value))])
        });
        let fields = [
            ("hier", Value::from_items(arena, levels)),
            ("path", Value::Str(&self.path)),
            ("component", Value::Str(&self.token)),
        ];
        let instance = (!instance.is_empty()).then_some(("instance", Value::Str(instance)));
        Identity(Value::from_fields(arena, fields.into_iter().chain(instance)))
    }
}
