//! Resolves `datacontracts` against their models, and builds a PostgreSQL stream for each contract that has a table.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use serde_json::{Value as Json, json};

use super::models::{FlattenedModel, ModelField, ModelRegistry};
use crate::codec::umh::{is_contract, is_segment};
use crate::config::umh_sections::{ContractSinks, DataContract, format_model_id};
use crate::config_types::{Diagnostics, Secret, format_unknown_name};
use crate::message::Path;
use crate::sink::postgres::{PostgresConfig, validate_identifier};
use crate::sink::rows::{ColumnConfig, ColumnType, RowsConfig};
use crate::sink::{SinkConfig, StreamConfig};
use crate::stage::mapping::JsonType;

#[derive(Clone)]
pub struct ResolvedContract {
    /// The id that processors refer to, such as `_pump:v1` or `_pump_v1`.
    pub id: String,
    /// The contract's topic level.
    pub name: String,
    /// The model, or `None` if it is unknown or invalid.
    pub model: Option<Rc<FlattenedModel>>,
    /// The name of the contract's table, which is also the name of its stream.
    pub table: Option<String>,
}

/// The versions of each contract, by name.
#[derive(Default)]
pub struct ContractRegistry(BTreeMap<String, Vec<ResolvedContract>>);

impl ContractRegistry {
    pub fn insert(&mut self, contract: ResolvedContract) {
        self.0.entry(contract.name.clone()).or_default().push(contract);
    }

    pub fn get_versions(&self, name: &str) -> &[ResolvedContract] {
        self.0.get(name).map_or_default(Vec::as_slice)
    }

    pub fn get(&self, id: &str) -> Option<&ResolvedContract> {
        self.get_versions(id.split(':').next()?).iter().find(|contract| contract.id == id)
    }

    pub fn format_unknown_id(&self, id: &str) -> String {
        let ids: Vec<_> = self.0.values().flatten().map(|contract| contract.id.as_str()).collect();
        format_unknown_name("contract", id, &ids)
    }
}

impl DataContract {
    /// Validates the contract and looks up its model in `models`.
    pub(super) fn resolve(&self, models: &mut ModelRegistry, diagnostics: &Diagnostics) -> ResolvedContract {
        let DataContract { name, version, sinks, .. } = self;
        if !is_contract(name) || !is_segment(name.as_bytes()) || name == "_raw" {
            let message = "a contract name must start with _, contain only A-Z a-z 0-9 _ -, and not be _raw";
            diagnostics.at_key("name").report_error(message);
        }
        if version.as_ref().is_some_and(|version| !is_segment(version.as_bytes())) {
            diagnostics.at_key("version").report_error("a version may contain only A-Z a-z 0-9 _ -");
        }
        let ContractSinks { timescaledb, analytics_pipeline, cloud_storage, custom_dfc } = sinks;
        let unsupported_sinks =
            [("analytics_pipeline", analytics_pipeline), ("cloud_storage", cloud_storage), ("custom_dfc", custom_dfc)];
        for (key, sink) in unsupported_sinks {
            if sink.as_ref().is_some_and(|sink| *sink != false) {
                let message = r#"has no effect; set "target" on a stream processor instead"#;
                diagnostics.at_key("sinks").at_key(key).report_warning(message);
            }
        }
        let id = version.as_ref().map_or_else(|| name.clone(), |version| format!("{name}:{version}"));
        let table = timescaledb.then(|| id.trim_prefix('_').replace(':', "_"));
        let model = models.resolve_model(&format_model_id(&self.model), &diagnostics.at_key("model"));
        ResolvedContract { id, name: name.clone(), model, table }
    }

    /// Builds the stream that writes to the table of `contract` in the database at `url`. Returns `None` if the
    /// contract has no table or is invalid. `diagnostics` is the collector at `sinks.timescaledb`.
    pub(super) fn build_stream(
        &self,
        contract: &ResolvedContract,
        url: Option<&Secret>,
        diagnostics: &Diagnostics,
    ) -> Option<StreamConfig> {
        let table = contract.table.clone()?;
        let Some(url) = url else {
            return diagnostics
                .reject(r#"needs "connections": {"timescaledb": {"type": "postgres", "url": "postgres://…"}}"#);
        };
        let mut columns = vec![ColumnConfig {
            name: "location".into(),
            path: Path::from_static("body.location"),
            column_type: ColumnType::Json,
        }];
        let mut paths_by_column = HashMap::from([("time".into(), "time"), ("location".into(), "location")]);
        for field in &contract.model.as_ref()?.fields {
            let column = diagnostics.ok_or_report(build_column(field))?;
            diagnostics.ok_or_report(validate_identifier(&column.name))?;
            if let Some(other_path) = paths_by_column.insert(column.name.clone(), &field.path) {
                return diagnostics.reject(format!(
                    "the field {:?} would share the column {:?} with {other_path:?}",
                    field.path, column.name
                ));
            }
            columns.push(column);
        }
        let sink = SinkConfig::Postgres(PostgresConfig {
            url: url.clone(),
            table: table.clone(),
            rows: Some(RowsConfig { explode: None, columns }),
            indexes: vec!["location".into()],
            required: vec!["location".into()],
            retention_days: self.retention_days,
        });
        Some(StreamConfig {
            name: table,
            sink,
            buffer: Default::default(),
            batch: Default::default(),
            delivery: Default::default(),
        })
    }

    pub(super) fn build_summary(&self, contract: &ResolvedContract, processor_names: &[&str]) -> Json {
        json!({
            "name": self.name,
            "version": self.version,
            "model": format_model_id(&self.model),
            "table": contract.table,
            "stream": contract.table,
            "retentionDays": self.retention_days,
            "processors": processor_names,
        })
    }
}

fn build_column(ModelField { path, shape, .. }: &ModelField) -> Result<ColumnConfig, String> {
    let column_type = match shape.schema.infer_single_type() {
        Some(JsonType::Number) => ColumnType::Double,
        Some(JsonType::Boolean) => ColumnType::Bool,
        Some(JsonType::String) => ColumnType::String,
        None if shape.is_timeseries => ColumnType::Any,
        _ => ColumnType::Json,
    };
    Ok(ColumnConfig { name: path.replace('.', "_"), path: format!("body.fields[\"{path}\"]").parse()?, column_type })
}
