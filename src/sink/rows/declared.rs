//! [`DeclaredLayout`], the compiled form of a [`RowsConfig`].

use std::cell::Cell;

use super::column::CellType;
use super::config::{ColumnConfig, RowsConfig};
use crate::message::{FieldIndex, Message, Path, Value};
use crate::storage::Buffer;

/// Produces one row per element of the exploded array, or one row per message.
pub struct DeclaredLayout {
    /// Matches each element of the `explode` array.
    elements_path: Option<Path>,
    columns: Vec<DeclaredColumn>,
}

struct DeclaredColumn {
    config: ColumnConfig,
    /// If the column's path passes through the exploded array, the part of that path within an element.
    element_path: Option<Path>,
    /// The row of the last unusable value that was counted. A retry converts the same rows again.
    last_unusable_row: Cell<Option<RowId>>,
}

/// A record's offset, and the index of a row within that record.
type RowId = (u64, usize);

impl DeclaredColumn {
    /// Counts `value` in the stream of `buffer`, emits an event, and returns the null that replaces the value.
    #[cold]
    fn report_unusable(&self, value: Option<Value>, row_id: RowId, buffer: &Buffer) -> Value<'static> {
        if Some(row_id) > self.last_unusable_row.get() {
            self.last_unusable_row.set(Some(row_id));
            let ColumnConfig { name, path, column_type } = &self.config;
            buffer.stats.unusable.add(name, 1);
            let example = value.unwrap_or_default().to_string();
            let expected = column_type.describe_values();
            let message = format_args!("{example:.60} at \"{path}\" is not {expected}, so the column {name:?} is null");
            buffer.events.emit("unusable-value", &[("stream", buffer.name()), ("column", name)], message);
        }
        Value::Null
    }
}

impl DeclaredLayout {
    pub fn new(config: &RowsConfig) -> Self {
        let elements_path = config.explode.clone().map(Path::into_spread);
        let compile_column = |config: &ColumnConfig| DeclaredColumn {
            element_path: elements_path.as_ref().and_then(|prefix| config.path.strip_prefix(prefix)),
            config: config.clone(),
            last_unusable_row: Cell::new(None),
        };
        DeclaredLayout { columns: config.columns.iter().map(compile_column).collect(), elements_path }
    }

    pub fn list_columns(&self) -> Vec<(&str, CellType)> {
        let configs = self.columns.iter().map(|column| &column.config);
        configs.map(|config| (config.name.as_str(), config.column_type.to_cell_type())).collect()
    }

    /// Calls `emit_row` with each row of `message`. If the exploded array is missing or empty, the message still
    /// produces one row, so that it is not silently dropped.
    pub fn for_each_row<'a, E>(
        &self,
        offset: u64,
        message: &Message<'a>,
        buffer: &Buffer,
        mut emit_row: impl FnMut(&[Value]) -> Result<(), E>,
    ) -> Result<(), E> {
        let arena = message.arena;
        let field_index = FieldIndex::new(message, self.columns.len());
        let cast_cell = |column: &DeclaredColumn, value: Option<Value<'a>>, row_index| {
            let cell = column.config.column_type.cast_value(value, arena);
            cell.unwrap_or_else(|| column.report_unusable(value, (offset, row_index), buffer))
        };
        // Cells outside the exploded array are equal in all rows, so they are read only once.
        let row = arena.alloc_slice_fill_iter(self.columns.iter().map(|column| match column.element_path {
            Some(_) => Value::Null,
            None => cast_cell(column, field_index.find_first(&column.config.path), 0),
        }));
        let mut last_result = None;
        let mut row_index = 0;
        if let Some(elements_path) = &self.elements_path {
            // `has_match` stops at the first element for which the closure returns true.
            elements_path.has_match(message, |element| {
                for (cell, column) in row.iter_mut().zip(&self.columns) {
                    if let Some(path) = &column.element_path {
                        *cell = cast_cell(column, path.find_first_from(element, message), row_index);
                    }
                }
                row_index += 1;
                last_result = Some(emit_row(row));
                matches!(last_result, Some(Err(_)))
            });
        }
        match last_result {
            Some(result) => result,
            None => emit_row(row),
        }
    }
}
