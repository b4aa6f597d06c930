//! Parses a JSON array of rows, or a JSON object of rows by key, into a [`Table`].

use hashbrown::HashMap;

use super::table::{Column, Table, check_size};
use crate::codec;
use crate::message::{Arena, Value};
use crate::stage::StageError;

/// Returns a table with one column for each key that occurs in any row.
pub fn parse_table<'a>(text: &'a str, arena: &'a Arena) -> Result<Table<'a>, StageError> {
    let json = codec::parse_stored_json(arena, text.as_bytes()).map_err(|error| error.to_string())?;
    let rows = Vec::from_iter(json.items().iter().chain(json.fields().iter().map(|(_, row)| row)));
    let mut table = Table { row_numbers: (1..=rows.len()).collect(), ..Table::default() };
    if let Value::Map(keyed_rows) = json {
        table.columns.push(Column { name: "key", cells: keyed_rows.iter().map(|(key, _)| Value::Str(key)).collect() });
        table.is_keyed = true;
    }
    let mut column_indexes = HashMap::new();
    for (row_index, row) in rows.iter().enumerate() {
        let Value::Map(fields) = row else { return Err(format!("row {} is not an object", row_index + 1)) };
        for &(name, cell) in *fields {
            let column_index = *column_indexes.entry(name).or_insert(table.columns.len());
            if column_index == table.columns.len() {
                check_size(rows.len(), column_indexes.len())?;
                table.columns.push(Column { name, cells: vec![Value::Null; rows.len()] });
            }
            table.columns[column_index].cells[row_index] = cell;
        }
    }
    Ok(table)
}
