//! [`PostgresConfig`], the settings of `type: postgres`.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::Deserialize;

#[cfg(feature = "streaming-postgres")]
use super::{
    server::ServerOptions,
    sink::{PostgresOptions, PostgresSink},
    sql::TableName,
    table::{self, Table},
};
use crate::config_types::{Diagnostics, Secret};
use crate::sink::rows::RowsConfig;
use crate::sink::{Sink, SinkBuildContext, SinkDefinition};

/// The server truncates a longer identifier, so two different names could refer to the same object.
const MAX_NAME_BYTES: usize = 63;
const MAX_COLUMNS: usize = 1600;

/// Loads records into a PostgreSQL or TimescaleDB table, each exactly once.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PostgresConfig {
    /// The server and database, as in `postgres://user:password@host:5432/plant`.
    pub url: Secret,
    /// The table, or `schema.table`, as a template. A missing table is created, and missing columns are added.
    pub table: String,
    /// Custom columns, which replace the default ones. A column named `time` sets the row's time.
    pub rows: Option<RowsConfig>,
    /// Columns that are indexed when the table is created.
    #[serde(default)]
    pub indexes: Vec<String>,
    /// Columns that are declared `NOT NULL` when the table is created.
    #[serde(default)]
    pub required: Vec<String>,
    /// Rows are deleted when their `time` is more than this many days old. By default all rows are retained.
    pub retention_days: Option<NonZeroU16>,
}

/// Checks that `name` is valid as the quoted name of a schema, table or column.
pub fn validate_identifier(name: &str) -> Result<(), String> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains('\0') {
        return Ok(());
    }
    Err(format!("{name:?} is not a valid PostgreSQL name, which has 1 to {MAX_NAME_BYTES} bytes and no NUL"))
}

impl SinkDefinition for PostgresConfig {
    fn validate(&self, diagnostics: &Diagnostics) {
        if let Some(rows) = &self.rows {
            validate_rows(rows, &diagnostics.at_key("rows"));
        }
        #[cfg(feature = "streaming-postgres")]
        {
            diagnostics.at_key("url").ok_or_report(ServerOptions::parse(self.url.expose()));
            self.validate_column_references(diagnostics);
        }
    }

    #[cfg(feature = "streaming-postgres")]
    fn build_sink(&self, context: &SinkBuildContext) -> Result<Box<dyn Sink>, String> {
        let expand_identifier = |template: &str| {
            let name = context.templates.expand(template);
            validate_identifier(&name).map(|()| name)
        };
        let table_name = match self.table.split_once('.') {
            Some((schema, table)) => {
                TableName { schema: Some(expand_identifier(schema)?), table: expand_identifier(table)? }
            }
            None => TableName { schema: None, table: expand_identifier(&self.table)? },
        };
        let (layout, columns) = table::build_layout(self.rows.as_ref());
        let time_source = if self.rows.is_some() { "time" } else { "source_ts" };
        let table = Table::new(table_name, columns, time_source, self.indexes.clone(), self.required.clone());
        let options = PostgresOptions {
            url: self.url.clone(),
            retention_days: self.retention_days,
            thing_name: context.templates.expand("{ThingName}"),
        };
        Ok(Box::new(PostgresSink::new(options, layout, table, context.batch.clone())))
    }

    #[cfg(not(feature = "streaming-postgres"))]
    fn build_sink(&self, _: &SinkBuildContext) -> Result<Box<dyn Sink>, String> {
        Err(crate::config_types::format_missing_feature("Postgres sink", "streaming-postgres"))
    }
}

#[cfg(feature = "streaming-postgres")]
impl PostgresConfig {
    /// Reports each entry of `indexes` and `required` that is not a column of the table.
    fn validate_column_references(&self, diagnostics: &Diagnostics) {
        let (_, columns) = table::build_layout(self.rows.as_ref());
        let column_names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
        for (key, references) in [("indexes", &self.indexes), ("required", &self.required)] {
            for (index, name) in references.iter().enumerate() {
                if !column_names.contains(&name.as_str()) {
                    let message = crate::config_types::format_unknown_name("column", name, &column_names);
                    diagnostics.at_key(key).at_key(index).report_error(message);
                }
            }
        }
    }
}

fn validate_rows(rows: &RowsConfig, diagnostics: &Diagnostics) {
    rows.validate(false, diagnostics);
    // `RowsConfig::validate` has already reported empty names.
    for (index, column) in rows.columns.iter().enumerate().filter(|(_, column)| !column.name.is_empty()) {
        diagnostics.at_key("columns").at_key(index).at_key("name").ok_or_report(validate_identifier(&column.name));
    }
    if rows.columns.len() >= MAX_COLUMNS {
        diagnostics.report_error(format!(r#"a PostgreSQL table has at most {MAX_COLUMNS} columns, including "time""#));
    }
}
