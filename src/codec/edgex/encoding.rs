//! [`EdgexEncoding`] is the config of EdgeX output, with the property names of eKuiper's EdgeX sink. `rows` selects
//! the fields to encode, and `write` builds the events.

use schemars::JsonSchema;
use serde::Deserialize;

use super::MessageType;
use super::template::DataTemplate;
use crate::codec::EncodingContext;
use crate::config_types::Diagnostics;
use crate::message::{Path, topic};

/// The options of EdgeX output.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EdgexEncoding {
    /// The version of EdgeX: 2, 3 or 4; by default 3.
    pub(super) version: Option<u8>,
    /// The topic of all events; by default `application`.
    pub(super) topic: Option<String>,
    /// An alternative to `topic`: each event is published to `{prefix}/{profileName}/{deviceName}/{sourceName}`.
    pub(super) topic_prefix: Option<String>,
    /// The serialization of the envelope's payload.
    pub(super) content_type: ContentType,
    /// The type of the envelope's payload.
    pub(super) message_type: MessageType,
    /// Preserves the input's ids, origins, names and types. They are read from the body field with this name, or else
    /// from `$meta`.
    pub(super) metadata: Option<String>,
    /// The profile's name, or a path in braces; by default `ekuiperProfile`.
    pub(super) profile_name: Option<NameSource>,
    /// The device's name, or a path in braces, such as `{identity.device}`; by default `ekuiper`.
    pub(super) device_name: Option<NameSource>,
    /// The source's name, or a path in braces; by default the topic, or with `topicPrefix` the route's id.
    pub(super) source_name: Option<NameSource>,
    /// The name of a signal update's reading; by default an aggregate's `value` path, else the signal's id.
    pub(super) resource_name: Option<String>,
    /// A template that first converts each row to a JSON object, such as `{"t": {{.temperature}}}`.
    pub(super) data_template: Option<DataTemplate>,
    /// The key of the object that contains the readings.
    pub(super) data_field: Option<String>,
    /// The fields that become readings; by default all fields.
    pub(super) fields: Vec<String>,
    /// Whether to send one event per row of a list or sample of an update, instead of one event for all of them.
    pub(super) send_single: bool,
    /// Whether to skip a message that has no readings, instead of failing it.
    pub(super) omit_if_empty: bool,
}

/// The serialization of an envelope's payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "contentType")]
pub(super) enum ContentType {
    /// JSON.
    #[default]
    #[serde(rename = "application/json")]
    Json,
    /// CBOR, for requests only.
    #[serde(rename = "application/cbor")]
    Cbor,
}

/// A profile, device or source name in the config: a literal, or a path in braces.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum NameSource {
    Literal(String),
    Path(Path),
}

impl std::str::FromStr for NameSource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_circumfix('{', '}') {
            Some(path) => path.parse().map(NameSource::Path),
            None if text.is_empty() => Err("cannot be empty".into()),
            None => Ok(NameSource::Literal(text.into())),
        }
    }
}

crate::config_types::from_text!(NameSource, "Name");

impl EdgexEncoding {
    /// Validates the options, and derives the topic, the source name and the resource name from `context` if unset.
    pub fn resolve_defaults(&mut self, context: &EncodingContext, diagnostics: &Diagnostics) {
        if !(2..=4).contains(&self.version()) {
            diagnostics.at_key("version").report_error("must be 2, 3 or 4");
        }
        if self.content_type == ContentType::Cbor && self.message_type == MessageType::Event {
            diagnostics
                .at_key("contentType")
                .report_error(r#"a bare event is always JSON; set "messageType" to request"#);
        }
        if [self.topic.as_deref(), self.topic_prefix.as_deref(), context.topic].iter().flatten().count() > 1 {
            diagnostics.report_error(r#"set only one of "topic", "topicPrefix" and the route's "publish.topic""#);
        }
        for (key, topic) in [("topic", &mut self.topic), ("topicPrefix", &mut self.topic_prefix)] {
            if let Some(topic) = topic {
                *topic = context.templates.expand(topic);
                diagnostics.at_key(key).ok_or_report(topic::check_publishable(topic));
            }
        }
        let topic = self
            .topic
            .get_or_insert_with(|| context.topic.map_or("application".into(), |topic| context.templates.expand(topic)));
        let source = if self.topic_prefix.is_some() || topic.contains('{') { context.route } else { topic };
        self.source_name.get_or_insert(NameSource::Literal(source.into()));
        if self.resource_name.is_none() {
            self.resource_name = context.aggregated_field.map(Into::into);
        }
    }

    pub(super) fn version(&self) -> u8 {
        self.version.unwrap_or(3)
    }
}
