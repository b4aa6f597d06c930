//! The config sections of the United Manufacturing Hub (UMH), which the `umh` module compiles. Values with
//! user-defined keys are stored as untyped JSON.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use crate::route::Target;
use crate::stage::{FullForm, Shorthand};

/// The fields of an asset type.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct DataModel {
    /// The model's name: `Pump` in `Pump:v1`.
    pub name: String,
    /// A description of the model.
    pub description: Option<String>,
    /// A version such as `v1`, or an object that maps each version to an object with its `structure`.
    pub version: Json,
    /// The fields (`type` or `_payloadshape`), sub-models (`_model` or `_refModel`) and nested groups, by name.
    pub structure: Option<Json>,
}

/// Assigns a data model to a topic level, and selects where its data is stored.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct DataContract {
    /// The contract's topic level, which starts with `_`.
    pub name: String,
    /// The contract's version. Omit it if the name includes the version, as in `_pump_v1`.
    pub version: Option<String>,
    /// A description of the contract.
    pub description: Option<String>,
    /// The data model, as `Pump:v1` or as an object with `name` and `version`.
    pub model: Shorthand<String, ModelReference>,
    /// The destinations that store the contract's data.
    #[serde(default)]
    pub sinks: ContractSinks,
    /// The age in days after which rows are deleted. By default no rows are deleted.
    pub retention_days: Option<NonZeroU16>,
}

/// The destinations that store a contract's data.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ContractSinks {
    /// Whether to write the data to a table of the connection named `timescaledb`.
    pub timescaledb: bool,
    /// Accepted and ignored.
    pub analytics_pipeline: Option<Json>,
    /// Accepted and ignored.
    pub cloud_storage: Option<Json>,
    /// Accepted and ignored.
    pub custom_dfc: Option<Json>,
}

/// A reference to one version of a data model.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(rename = "Reference")]
pub struct ModelReference {
    /// The model's name.
    name: String,
    /// The model's version.
    version: String,
}

impl FullForm for ModelReference {
    const KEYS: &[&str] = &["name", "version"];
    const EXPECTED: &str = r#"a model as in "Pump:v1", or an object with its "name" and "version""#;
}

/// Returns the model id of `reference` in the form `name:version`.
pub fn format_model_id(reference: &Shorthand<String, ModelReference>) -> String {
    match reference {
        Shorthand::Short(id) => id.clone(),
        Shorthand::Full(ModelReference { name, version }) => format!("{name}:{version}"),
    }
}

/// Computes the fields of one asset's contract from other topics. It runs as a route with the same name.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StreamProcessor {
    /// The processor's name, which is also its route id.
    pub name: String,
    /// A description of the processor.
    pub description: Option<String>,
    /// Whether the processor runs.
    #[serde(default)]
    pub desired_state: DesiredState,
    /// The output contract, as `_pump:v1` or `_pump_v1`.
    pub contract: Option<String>,
    /// An alternative to `contract`: a data model, which implies the contract `_<name>_<version>`.
    pub model: Option<Shorthand<String, ModelReference>>,
    /// The asset's location, with the keys `level0`, `level1` and so on, or `0`, `1` and so on.
    pub location: BTreeMap<String, Option<String>>,
    /// The source topic of each variable.
    pub sources: Map<String, Json>,
    /// The JavaScript expression of each field, by dot-separated path or in nested objects.
    pub mapping: Map<String, Json>,
    /// The connection for input and output. The default is `local`. A Kafka connection uses the topic `umh.messages`.
    pub connection: Option<String>,
    /// Overrides the output target: `local`, `northbound`, `connection:<name>`, `stream:<name>`, `route:<id>` or `none`.
    pub target: Option<Target>,
}

/// Whether a stream processor runs.
#[derive(Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "state", rename_all = "lowercase")]
pub enum DesiredState {
    /// The processor runs.
    #[default]
    Active,
    /// The processor is validated and listed as idle, but does not run. `stopped` is an alias.
    #[serde(alias = "stopped")]
    Inactive,
}
