//! [`LookupStage`] joins each message to a row of a table file. `csv` and `json` parse the file into a [`Table`],
//! `column_type` infers the types of CSV columns, and [`RowIndex`] indexes the rows by key.

mod column_type;
mod csv;
mod index;
mod json;
mod table;

use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use self::column_type::convert_cells;
use self::index::{RowIndex, append_key_part};
use self::table::Table;
use super::key::KeyPaths;
use super::{Stage, StageContext, StageDefinition, StageError, StageFactory, StageOutput, StageProperties};
use crate::config_types::Diagnostics;
use crate::message::{Arena, Message, Path};

/// Adds the matching row of a table to each message.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LookupConfig {
    /// The table, as a CSV or JSON file. It is reloaded when it changes. A relative path starts at `scriptsDir`.
    file: PathBuf,
    /// The path or paths of the lookup key in the message; by default the route's `key`.
    by: Option<KeyPaths>,
    /// The key column for each path in `by`; by default the column named after the path's last key, else the column
    /// at the same position as the path.
    columns: Option<Vec<String>>,
    /// The CSV columns to read as text, even if their cells look like numbers.
    #[serde(default)]
    text: Vec<String>,
    /// The path under `body` or `tags` to store the row at; by default `body.lookup`.
    into: Option<Path>,
    /// The action for a message that has no matching row.
    #[serde(default)]
    on_missing: MissingRowPolicy,
}

/// The action for a message that has no matching row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "policy", rename_all = "camelCase")]
enum MissingRowPolicy {
    /// Passes the message on unchanged.
    #[default]
    Pass,
    /// Drops the message.
    Drop,
    /// Fails the message with an error.
    Error,
}

#[derive(Clone)]
struct LookupStage {
    key_paths: Vec<Path>,
    output_path: Path,
    on_missing: MissingRowPolicy,
    index: Arc<RowIndex>,
    key_buffer: String,
}

impl StageDefinition for LookupConfig {
    fn properties(&self) -> StageProperties<'_> {
        StageProperties { holds_table: true, ..StageProperties::new("lookup") }
    }

    fn compile(&self, context: &StageContext, diagnostics: &Diagnostics) -> Option<StageFactory> {
        let output_path = self.into.clone().unwrap_or_else(|| Path::from_static("lookup"));
        let output_path = diagnostics.at_key("into").ok_or_report(output_path.into_assignable());
        let key_paths = KeyPaths::resolve_paths(self.by.as_ref(), context);
        let index = self.load_index(&key_paths, context, diagnostics)?;
        let stage = LookupStage {
            key_paths,
            output_path: output_path?,
            on_missing: self.on_missing,
            index: Arc::new(index),
            key_buffer: String::new(),
        };
        Some(StageFactory::new(move || stage.clone()))
    }
}

impl LookupConfig {
    /// Reads the table file and indexes its rows by the columns that correspond to `key_paths`.
    fn load_index(&self, key_paths: &[Path], context: &StageContext, diagnostics: &Diagnostics) -> Option<RowIndex> {
        let file_diagnostics = diagnostics.at_key("file");
        let (file, text) = file_diagnostics.ok_or_report(context.read_text(&self.file))?;
        let prefix_file_name = |error| format!("{}: {error}", file.display());
        let arena = Arena::new();
        let mut table = file_diagnostics.ok_or_report(parse_table(&file, &text, &arena).map_err(prefix_file_name))?;
        let key_columns = diagnostics.at_key("columns").ok_or_report(self.resolve_key_columns(&table, key_paths))?;
        let text_columns = diagnostics.at_key("text").ok_or_report(table.find_columns(&self.text))?;
        file_diagnostics
            .ok_or_report(convert_cells(&mut table, &key_columns, &text_columns).map_err(prefix_file_name))?;
        file_diagnostics.ok_or_report(RowIndex::new(&table, &key_columns).map_err(prefix_file_name))
    }

    /// Returns the index of the key column for each of `key_paths`.
    fn resolve_key_columns(&self, table: &Table, key_paths: &[Path]) -> Result<Vec<usize>, StageError> {
        let find_by_last_key = |path: &Path| {
            let key = path.last_key()?;
            let exact_match = table.column_names().position(|name| name == key);
            exact_match.or_else(|| table.column_names().position(|name| name.eq_ignore_ascii_case(key)))
        };
        match &self.columns {
            Some(columns) if columns.len() != key_paths.len() => {
                Err(r#"must list one column for each path of "by""#.into())
            }
            Some(columns) => table.find_columns(columns),
            None if table.is_keyed && key_paths.len() == 1 => Ok(vec![0]),
            None => {
                Ok(key_paths.iter().enumerate().map(|(index, path)| find_by_last_key(path).unwrap_or(index)).collect())
            }
        }
    }
}

/// Parses `text` as JSON or CSV. Almost any text is valid CSV, so a `.json` extension forces JSON and its errors.
fn parse_table<'a>(file: &std::path::Path, text: &'a str, arena: &'a Arena) -> Result<Table<'a>, StageError> {
    let has_json_extension = file.extension().is_some_and(|extension| extension == "json");
    if has_json_extension || text.trim_start().starts_with(['[', '{']) {
        json::parse_table(text, arena)
    } else {
        csv::parse_table(text, arena)
    }
}

impl Stage for LookupStage {
    fn push(&mut self, message: &Message, next: &mut dyn StageOutput) -> Result<(), StageError> {
        self.key_buffer.clear();
        for path in &self.key_paths {
            path.check_payload_is_decoded(message)?;
            append_key_part(path.find_first(message).unwrap_or_default(), message.arena, &mut self.key_buffer);
        }
        match (self.index.find_row(&self.key_buffer, message.arena), self.on_missing) {
            (Some(row), _) => {
                let mut joined = *message;
                self.output_path.set_value(row, &mut joined)?;
                next.emit(&joined);
            }
            (None, MissingRowPolicy::Pass) => next.emit(message),
            (None, MissingRowPolicy::Drop) => next.report_filtered(message),
            (None, MissingRowPolicy::Error) => {
                let key = self.key_buffer.trim_end_matches('\0').replace('\0', ", ");
                return Err(format!("the table has no row for {key}"));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn does_not_parse_invalid_json_file_as_csv() {
        let error = parse_table("assets.json".as_ref(), "// assets\n[]", &Arena::new()).err();
        assert!(error.unwrap().contains("not valid JSON"));
    }
}
