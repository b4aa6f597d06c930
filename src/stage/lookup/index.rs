//! [`RowIndex`] owns the rows of a [`Table`] and finds them by key.

use std::ops::Range;

use hashbrown::HashMap;

use super::table::Table;
use crate::codec::{pack, unpack};
use crate::message::{Arena, Value};
use crate::stage::StageError;

pub struct RowIndex {
    column_names: Vec<String>,
    /// The concatenated rows, each a list of cells encoded by [`pack`].
    packed_rows: Vec<u8>,
    /// The range of each row in `packed_rows`, by the key that [`append_key_part`] builds.
    row_ranges: HashMap<Box<str>, Range<usize>>,
}

impl RowIndex {
    /// Indexes `table` by the columns at the indexes `key_columns`. A missing or duplicate key is an error.
    pub fn new(table: &Table, key_columns: &[usize]) -> Result<Self, StageError> {
        let columns = &table.columns[table.is_keyed.into()..];
        let mut packed_rows = Vec::new();
        let mut row_ranges = HashMap::with_capacity(table.row_numbers.len());
        let mut arena = Arena::new();
        let mut key = String::new();
        for (row_index, row_number) in table.row_numbers.iter().enumerate() {
            arena.reset();
            key.clear();
            for &column_index in key_columns {
                let cell = table.columns.get(column_index).and_then(|column| column.cells[row_index].non_null());
                append_key_part(cell.ok_or_else(|| format!("row {row_number} has no key"))?, &arena, &mut key);
            }
            let start = packed_rows.len();
            pack(Value::from_items(&arena, columns.iter().map(|column| column.cells[row_index])), &mut packed_rows);
            if row_ranges.insert(key.as_str().into(), start..packed_rows.len()).is_some() {
                let names = Vec::from_iter(key_columns.iter().map(|&index| table.columns[index].name)).join(" and ");
                return Err(format!(
                    r#"row {row_number} has the same {names} as an earlier row; set "columns" to a unique key"#
                ));
            }
        }
        Ok(RowIndex {
            column_names: columns.iter().map(|column| column.name.into()).collect(),
            packed_rows,
            row_ranges,
        })
    }

    /// Returns the row with `key`, as an object.
    pub fn find_row<'a>(&'a self, key: &str, arena: &'a Arena) -> Option<Value<'a>> {
        let cells = unpack(arena, &self.packed_rows[self.row_ranges.get(key)?.clone()]).items();
        Some(Value::from_fields(arena, self.column_names.iter().map(String::as_str).zip(cells.iter().copied())))
    }
}

/// Appends `part` and a NUL terminator to `key`. The values `7`, `7.0` and `"7"` produce the same text.
pub fn append_key_part(part: Value, arena: &Arena, key: &mut String) {
    let part = match part {
        Value::Float(number) if number == number as i64 as f64 => Value::Int(number as i64),
        other => other,
    };
    key.extend([part.to_text(arena), "\0"]);
}
