//! [`RowsConfig`], the `rows` setting of the file and Postgres sinks.

use schemars::JsonSchema;
use serde::Deserialize;

use super::column::ColumnType;
use crate::config_types::Diagnostics;
use crate::message::Path;

/// The rows and columns to write for each message.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct RowsConfig {
    /// The path of an array. Each of its elements produces one row.
    pub explode: Option<Path>,
    /// The columns, in order.
    pub columns: Vec<ColumnConfig>,
}

/// One column.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct ColumnConfig {
    /// The column's name in the file or table.
    pub name: String,
    /// The path of the column's value. A path through the exploded array reads the current row's element.
    pub path: Path,
    /// The column's type. A value that cannot be converted to it is written as null, and counted as `unusable`.
    #[serde(rename = "type", default)]
    pub column_type: ColumnType,
}

impl RowsConfig {
    /// Reports missing, empty and duplicate column names and, if `is_avro` is set, names that Avro does not allow.
    pub fn validate(&self, is_avro: bool, diagnostics: &Diagnostics) {
        if self.columns.is_empty() {
            diagnostics.at_key("columns").report_error("needs at least one column");
        }
        for (index, ColumnConfig { name, .. }) in self.columns.iter().enumerate() {
            let diagnostics = diagnostics.at_key("columns").at_key(index).at_key("name");
            if name.is_empty() || self.columns[..index].iter().any(|earlier| earlier.name == *name) {
                diagnostics.report_error(format!("the column name {name:?} is empty or a duplicate"));
            } else if is_avro && !is_avro_name(name) {
                diagnostics.report_error(format!(
                    "{name:?} is not a valid Avro column name; use letters, digits and _, and do not start with a digit"
                ));
            }
        }
    }
}

fn is_avro_name(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') && !name.starts_with(|c: char| c.is_ascii_digit())
}
