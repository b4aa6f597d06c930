//! [`Table`] is a parsed table file in column order. `csv` and `json` create it, and `index` consumes it.

use crate::config_types::format_unknown_name;
use crate::message::Value;
use crate::stage::StageError;

const MAX_COLUMNS: usize = 1000;
const MAX_CELLS: usize = 10_000_000;

#[derive(Default)]
pub struct Table<'a> {
    /// Every column has one cell per row.
    pub columns: Vec<Column<'a>>,
    /// The number of each row in error messages: its line in CSV, or its 1-based position in JSON.
    pub row_numbers: Vec<usize>,
    /// The file is a JSON object of rows. Its keys form the first column, which is not added to messages.
    pub is_keyed: bool,
    /// The field separator of a CSV file, whose cells are text until they are converted. `None` for JSON.
    pub separator: Option<u8>,
}

pub struct Column<'a> {
    pub name: &'a str,
    pub cells: Vec<Value<'a>>,
}

impl<'a> Table<'a> {
    pub fn column_names(&self) -> impl Iterator<Item = &'a str> {
        self.columns.iter().map(|column| column.name)
    }

    /// Returns the index of the column with each of `names`, or an error for the first unknown name.
    pub fn find_columns(&self, names: &[String]) -> Result<Vec<usize>, StageError> {
        let known_names = Vec::from_iter(self.column_names());
        let find_column = |name: &String| {
            let index = known_names.iter().position(|known| known == name);
            index.ok_or_else(|| format_unknown_name("column", name, &known_names))
        };
        names.iter().map(find_column).collect()
    }
}

/// Limits a table's dimensions. Missing cells are stored as nulls, so a small file with sparse rows could otherwise
/// exhaust memory.
pub fn check_size(row_count: usize, column_count: usize) -> Result<(), StageError> {
    if column_count > MAX_COLUMNS || row_count * column_count > MAX_CELLS {
        return Err("the table is too large; the maximum is 1,000 columns and 10,000,000 cells".into());
    }
    Ok(())
}
