//! The input and output types that the EdgeX, EnOS and UMH encoders share.

use crate::config_types::TemplateVariables;
use crate::message::Value;

/// The settings of a route's output that an encoding derives its defaults from.
pub struct EncodingContext<'a> {
    /// The route's id.
    pub route: &'a str,
    /// The value of `publish.topic`.
    pub topic: Option<&'a str>,
    /// The name of the field that a preceding `aggregate` stage aggregates.
    pub aggregated_field: Option<&'a str>,
    pub is_kafka: bool,
    pub templates: TemplateVariables,
}

/// One output payload of an external format.
#[derive(Clone, Copy)]
pub struct EncodedPayload<'a> {
    /// The topic to publish to, unless `publish` overrides it.
    pub topic: Option<&'a str>,
    /// The partition key, unless `publish` overrides it.
    pub key: Option<&'a str>,
    pub body: Value<'a>,
}
