//! [`OutputConfig`], the configured [`Target`] and [`PublishConfig`] of a route or of a stage's side output.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::shorthand::FullForm;
use crate::codec::Encoding;
use crate::config_types::format_unknown_name;
use crate::message::Path;

/// A target and its publish settings.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[schemars(rename = "Exit")]
pub struct OutputConfig {
    /// The destination: `local`, `northbound`, `stream:<name>`, `connection:<name>`, `route:<id>` or `none`.
    pub target: Target,
    /// The publish settings for `target`.
    #[serde(default)]
    pub publish: PublishConfig,
}

impl FullForm for OutputConfig {
    const KEYS: &[&str] = &["target", "publish"];
    const EXPECTED: &str = r#"a target, or an object with "target" and "publish""#;
}

impl From<Target> for OutputConfig {
    fn from(target: Target) -> Self {
        OutputConfig { target, publish: PublishConfig::default() }
    }
}

/// The topic, delivery options and format of published messages.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(rename = "Publish")]
pub struct PublishConfig {
    /// The topic; by default the input's. A path in braces, such as `{identity.device}`, is replaced by its value.
    pub topic: Option<String>,
    /// The quality of service; by default the broker's `qos.publish`.
    pub qos: Option<Qos>,
    /// Whether the broker retains the last message for new subscribers.
    pub retain: bool,
    /// The path of a stream record's partition key; by default the route's `key`.
    pub partition_key: Option<Path>,
    /// The output's format.
    pub encode: Encoding,
}

/// An MQTT quality of service.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "qos", rename_all = "camelCase")]
pub enum Qos {
    /// QoS 0: sent once, and lost if the connection fails.
    AtMostOnce,
    /// QoS 1: sent until the broker acknowledges it.
    AtLeastOnce,
}

/// The destination of an output.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Local,
    Northbound,
    Stream(String),
    Connection(String),
    Route(String),
    None,
}

impl Target {
    pub fn is_broker(&self) -> bool {
        matches!(self, Target::Local | Target::Northbound | Target::Connection(_))
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.split_once(':')) {
            ("local", _) => Ok(Target::Local),
            ("northbound", _) => Ok(Target::Northbound),
            ("none", _) => Ok(Target::None),
            (_, Some(("stream", name))) => Ok(Target::Stream(name.trim().into())),
            (_, Some(("connection", name))) => Ok(Target::Connection(name.trim().into())),
            (_, Some(("route", id))) => Ok(Target::Route(id.trim().into())),
            _ => Err(format_unknown_name(
                "target",
                text,
                &["local", "northbound", "stream:<name>", "connection:<name>", "route:<id>", "none"],
            )),
        }
    }
}

crate::config_types::from_text!(Target);

/// Formats the target in the syntax of the config.
impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Target::Local => f.write_str("local"),
            Target::Northbound => f.write_str("northbound"),
            Target::Stream(name) => write!(f, "stream:{name}"),
            Target::Connection(name) => write!(f, "connection:{name}"),
            Target::Route(id) => write!(f, "route:{id}"),
            Target::None => f.write_str("none"),
        }
    }
}
