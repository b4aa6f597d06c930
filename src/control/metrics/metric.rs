//! [`Metric`] and its encodings for the log, messaging and CloudWatch component targets.

use serde_json::{Value as Json, json};

use crate::message::ProcessorIdentity;

/// The name, value and CloudWatch unit of each value.
pub type MetricValues = Vec<(&'static str, f64, &'static str)>;

/// A named group of values that were sampled at the same time.
pub struct Metric {
    pub namespace: String,
    pub name: String,
    /// The thing name, or `ALL`.
    pub core_name: String,
    pub timestamp_ms: i64,
    /// CloudWatch's storage resolution, in seconds.
    pub resolution_secs: i32,
    pub values: MetricValues,
}

impl Metric {
    pub fn get_dimensions(&self) -> [(&'static str, &str); 3] {
        [("category", &self.name), ("coreName", &self.core_name), ("component", ProcessorIdentity::FULL_NAME)]
    }

    /// Encodes the metric in CloudWatch's embedded metric format.
    pub fn to_embedded_format(&self) -> Json {
        let values = self.values.iter().map(|&(name, value, _)| (name, json!(value)));
        let mut document: Json =
            values.chain(self.get_dimensions().map(|(name, value)| (name, json!(value)))).collect();
        let define_value =
            |(name, _, unit): &_| json!({"Name": name, "Unit": unit, "StorageResolution": self.resolution_secs});
        let directive = json!({
            "Namespace": self.namespace,
            "Dimensions": [self.get_dimensions().map(|(name, _)| name)],
            "Metrics": self.values.iter().map(define_value).collect::<Json>(),
        });
        document["_aws"] = json!({"Timestamp": self.timestamp_ms, "CloudWatchMetrics": [directive]});
        document
    }

    /// Encodes each value as a request to the Greengrass CloudWatch metrics component, which adds the `coreName`
    /// dimension itself.
    pub fn to_component_requests(&self) -> impl Iterator<Item = Json> {
        let dimensions = self.get_dimensions().into_iter().filter(|(name, _)| *name != "coreName");
        let dimensions: Json = dimensions.map(|(name, value)| json!({"name": name, "value": value})).collect();
        self.values.iter().filter(|_| self.core_name != "ALL").map(move |(name, value, unit)| {
            let seconds = self.timestamp_ms / 1000;
            let data = json!({"metricName": name, "dimensions": dimensions, "timestamp": seconds, "value": value, "unit": unit});
            json!({"request": {"namespace": self.namespace, "metricData": data}})
        })
    }
}
