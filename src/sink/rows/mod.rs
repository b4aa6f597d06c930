//! [`RowLayout`], which converts a message to rows for the file and Postgres sinks.
//!
//! `samples` implements the default columns, and `declared` implements the columns of a [`RowsConfig`].

mod column;
mod config;
mod declared;
mod samples;

pub use column::{CellType, Column, ColumnType};
pub use config::{ColumnConfig, RowsConfig};

use self::declared::DeclaredLayout;
use self::samples::SampleLayout;
use crate::codec::to_json_view;
use crate::message::{Message, Value};
use crate::route::Record;
use crate::storage::Buffer;

const RAW_COLUMNS: [(&str, CellType); 5] = [
    ("offset", CellType::Long),
    ("partitionKey", CellType::Text),
    ("tsMs", CellType::Long),
    ("payload", CellType::Text),
    ("payloadBytes", CellType::Bytes),
];

/// Defines a table's columns, and the rows that each message produces.
pub enum RowLayout {
    /// One row per sample of a signal update.
    Samples(SampleLayout),
    /// The columns in a sink's `rows` setting.
    Declared(DeclaredLayout),
    /// One row per message, with the whole payload in one column.
    Raw,
    /// One JSON value per message: the body or, if `includes_envelope` is set, the whole message.
    Line { includes_envelope: bool },
}

impl RowLayout {
    /// Returns the default layout. If `has_union_value` is set, one `value` column replaces the four typed ones.
    pub fn for_samples(has_union_value: bool) -> Self {
        RowLayout::Samples(SampleLayout::new(has_union_value))
    }

    pub fn from_config(config: &RowsConfig) -> Self {
        RowLayout::Declared(DeclaredLayout::new(config))
    }

    pub fn list_columns(&self) -> Vec<Column> {
        let columns = match self {
            RowLayout::Samples(layout) => layout.list_columns(),
            RowLayout::Declared(layout) => layout.list_columns(),
            RowLayout::Raw => RAW_COLUMNS.to_vec(),
            RowLayout::Line { .. } => vec![("", CellType::Line)],
        };
        columns.into_iter().map(|(name, cell_type)| Column { name: name.to_owned(), cell_type }).collect()
    }

    /// Returns whether `message` produces at least one row. A sink must store any other message in another form.
    pub fn can_map(&self, message: &Message) -> bool {
        !matches!(self, RowLayout::Samples(_)) || !message.samples().is_empty()
    }

    /// Calls `emit_row` with each row of `message`, which is decoded from `record` at `offset` in `buffer`. The cells
    /// are in the order of [`Self::list_columns`]. Stops at the first error.
    pub fn for_each_row<E>(
        &self,
        offset: u64,
        record: &Record,
        message: &Message,
        buffer: &Buffer,
        mut emit_row: impl FnMut(&[Value]) -> Result<(), E>,
    ) -> Result<(), E> {
        let offset_cell = Value::from_u64(offset);
        let ts_ms = Value::Int(record.ts_ms);
        match self {
            RowLayout::Samples(layout) => layout.for_each_row(message, ts_ms, offset_cell, emit_row),
            RowLayout::Declared(layout) => layout.for_each_row(offset, message, buffer, emit_row),
            RowLayout::Raw => {
                let (text, bytes) = match (message.has_envelope(), str::from_utf8(record.payload)) {
                    (true, _) => (Value::Str(to_json_view(message).to_json(message.arena)), Value::Null),
                    (false, Ok(text)) => (Value::Str(text), Value::Null),
                    (false, Err(_)) => (Value::Null, Value::Bytes(record.payload)),
                };
                emit_row(&[offset_cell, Value::Str(record.key), ts_ms, text, bytes])
            }
            RowLayout::Line { includes_envelope: true } => emit_row(&[to_json_view(message)]),
            RowLayout::Line { includes_envelope: false } => emit_row(&[message.body]),
        }
    }
}
