//! [`Properties`], the librdkafka settings that a user gives to a Kafka sink or connection.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config_types::Secret;

/// librdkafka's settings by name, such as `security.protocol`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub struct Properties(BTreeMap<String, Property>);

/// A librdkafka setting's value.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string, a number, true or false")]
enum Property {
    /// A string.
    Text(Secret),
    /// A number.
    Number(f64),
    /// True or false.
    Bool(bool),
}

impl Properties {
    /// Returns each name with its value as a string. A value may be a secret.
    pub fn iter(&self) -> impl Iterator<Item = (&str, String)> {
        self.0.iter().map(|(name, value)| match value {
            Property::Text(text) => (name.as_str(), text.expose().into()),
            Property::Number(number) => (name.as_str(), number.to_string()),
            Property::Bool(flag) => (name.as_str(), flag.to_string()),
        })
    }
}
