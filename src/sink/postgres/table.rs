//! [`Table`], the Postgres sink's destination. It creates the table, adds missing columns and encodes rows.

use std::collections::HashMap;

use anyhow::{bail, ensure};
use heck::ToSnakeCase;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Transaction};

use super::cell;
use super::sql::{self, TableName, quote_identifier};
use crate::message::{Arena, Value, time};
use crate::sink::rows::{CellType, Column, ColumnType, RowLayout, RowsConfig};

/// The timestamp column that every destination table has.
const TIME_COLUMN: &str = "time";

pub struct TableColumn {
    pub name: String,
    /// The type with which the column is created. If `None`, `inferred_type` is used.
    declared_type: Option<Type>,
    /// The type of a non-null value that was seen before the column existed.
    inferred_type: Option<Type>,
    /// The column's type on the server, or `None` if the column does not exist yet.
    server_type: Option<Type>,
}

/// Returns the layout for `rows`, or the default layout, and one table column for each of its cells.
pub fn build_layout(rows: Option<&RowsConfig>) -> (RowLayout, Vec<TableColumn>) {
    let layout = rows.map_or_else(|| RowLayout::for_samples(false), RowLayout::from_config);
    let mut columns = Vec::new();
    for (index, Column { name, cell_type }) in layout.list_columns().into_iter().enumerate() {
        let is_json = rows.map_or(name == "tags", |rows| rows.columns[index].column_type == ColumnType::Json);
        let declared_type = match cell_type {
            CellType::Union => None,
            CellType::Long => Some(Type::INT8),
            CellType::Double => Some(Type::FLOAT8),
            CellType::Bool => Some(Type::BOOL),
            _ if is_json => Some(Type::JSONB),
            _ => Some(Type::TEXT),
        };
        // The default columns use snake_case, because PostgreSQL converts unquoted names to lower case.
        let name = if rows.is_some() { name } else { name.to_snake_case() };
        columns.push(TableColumn { name, declared_type, inferred_type: None, server_type: None });
    }
    (layout, columns)
}

pub struct Table {
    pub name: TableName,
    /// One column for each cell of a row.
    columns: Vec<TableColumn>,
    /// The index of the cell that contains a row's time.
    time_index: Option<usize>,
    /// The columns to index when the table is created.
    indexed_columns: Vec<String>,
    /// The columns to declare `NOT NULL` when the table is created.
    required_columns: Vec<String>,
}

/// The reason that a row cannot be encoded.
pub enum RowError {
    /// The row has a value for a column that does not exist yet. It can be encoded after [`Table::ensure_schema`].
    MissingColumns,
    /// The row can never be encoded.
    Invalid(String),
}

impl RowError {
    fn from_type_mismatch(column_name: &str, column_type: &Type, value: Value) -> Self {
        let text = value.to_string();
        RowError::Invalid(format!("the column {column_name:?} is of type {column_type}, and cannot store {text:.80}"))
    }
}

impl Table {
    /// Each row's time is read from the column named `time_source`, if `columns` contains it.
    pub fn new(
        name: TableName,
        columns: Vec<TableColumn>,
        time_source: &str,
        indexed_columns: Vec<String>,
        required_columns: Vec<String>,
    ) -> Self {
        let time_index = columns.iter().position(|column| column.name == time_source);
        Table { name, columns, time_index, indexed_columns, required_columns }
    }

    /// Returns all columns except [`TIME_COLUMN`], each with its index in a row.
    fn iter_value_columns(&self) -> impl Iterator<Item = (usize, &TableColumn)> {
        self.columns.iter().enumerate().filter(|(_, column)| column.name != TIME_COLUMN)
    }

    /// Returns the `COPY` statement for the columns that exist on the server.
    pub fn build_copy_statement(&self) -> String {
        let mut names = vec![quote_identifier(TIME_COLUMN)];
        for (_, column) in self.iter_value_columns().filter(|(_, column)| column.server_type.is_some()) {
            names.push(quote_identifier(&column.name));
        }
        format!("COPY {} ({}) FROM STDIN (FORMAT binary)", self.name, names.join(", "))
    }

    /// Appends `row` to `out` for [`Self::build_copy_statement`]. `default_ms` is the time of a row that has none.
    pub fn encode_row(&self, row: &[Value], default_ms: i64, arena: &Arena, out: &mut Vec<u8>) -> Result<(), RowError> {
        let epoch_ms = self.read_row_time(row)?.unwrap_or(default_ms);
        // A row starts with its field count, which is overwritten when it is known.
        let row_start = out.len();
        let mut field_count = 1_i16;
        out.extend(field_count.to_be_bytes());
        cell::write_timestamp(epoch_ms, out)
            .ok_or_else(|| RowError::from_type_mismatch(TIME_COLUMN, &Type::TIMESTAMPTZ, Value::Int(epoch_ms)))?;
        for (index, column) in self.iter_value_columns() {
            match (&column.server_type, row[index]) {
                (Some(server_type), value) => cell::write_value(value, server_type, arena, out)
                    .ok_or_else(|| RowError::from_type_mismatch(&column.name, server_type, value))?,
                (None, Value::Null) => continue,
                (None, _) => return Err(RowError::MissingColumns),
            }
            field_count += 1;
        }
        out[row_start..row_start + 2].copy_from_slice(&field_count.to_be_bytes());
        Ok(())
    }

    /// Returns the time in `row` in epoch milliseconds. An invalid time is an error only in [`TIME_COLUMN`], because
    /// any other source column also stores the original text.
    fn read_row_time(&self, row: &[Value]) -> Result<Option<i64>, RowError> {
        let Some(index) = self.time_index else { return Ok(None) };
        let value = row[index];
        let epoch_ms = time::to_epoch_ms(value, false);
        if epoch_ms.is_none() && self.columns[index].name == TIME_COLUMN && !matches!(value, Value::Null) {
            return Err(RowError::from_type_mismatch(TIME_COLUMN, &Type::TIMESTAMPTZ, value));
        }
        Ok(epoch_ms)
    }

    /// Infers the type of each column that does not exist yet from its value in `row`.
    pub fn infer_column_types(&mut self, row: &[Value]) {
        for (column, value) in self.columns.iter_mut().zip(row) {
            if column.server_type.is_none()
                && let Some(inferred_type) = cell::infer_type(*value)
            {
                column.inferred_type = Some(inferred_type);
            }
        }
    }

    /// Creates the table and its missing columns, and reads the columns' types from the server. It needs no DDL
    /// privileges if nothing is missing.
    pub async fn ensure_schema(&mut self, client: &mut Client) -> anyhow::Result<()> {
        let transaction = sql::begin_ddl_transaction(client).await?;
        let is_new_table = !sql::has_table(&transaction, &self.name).await?;
        if is_new_table {
            transaction.batch_execute(&format!("CREATE TABLE {} (time timestamptz NOT NULL)", self.name)).await?;
        }
        let mut server_types = self.query_column_types(&transaction).await?;
        let add_clauses = self.build_add_clauses(&server_types, is_new_table);
        if !add_clauses.is_empty() {
            transaction.batch_execute(&format!("ALTER TABLE {} {}", self.name, add_clauses.join(", "))).await?;
            server_types = self.query_column_types(&transaction).await?;
        }
        for column in &mut self.columns {
            column.server_type = server_types.get(&column.name).cloned();
        }
        if is_new_table {
            self.create_indexes(&transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Returns an `ADD` clause for each column that is not in `server_types` and whose type is known.
    fn build_add_clauses(&self, server_types: &HashMap<String, Type>, is_new_table: bool) -> Vec<String> {
        let mut clauses = Vec::new();
        for (_, TableColumn { name, declared_type, inferred_type, .. }) in self.iter_value_columns() {
            if !server_types.contains_key(name)
                && let Some(column_type) = declared_type.as_ref().or(inferred_type.as_ref())
            {
                let constraint = if is_new_table && self.required_columns.contains(name) { " NOT NULL" } else { "" };
                clauses.push(format!("ADD {} {column_type}{constraint}", quote_identifier(name)));
            }
        }
        clauses
    }

    /// Returns the server's type of each existing column that the sink writes.
    ///
    /// # Errors
    ///
    /// Fails if the table would reject every row, so that the stream reports an outage instead of rejecting records.
    async fn query_column_types(&self, transaction: &Transaction<'_>) -> anyhow::Result<HashMap<String, Type>> {
        let query = "SELECT attname, atttypid, format_type(atttypid, NULL), \
                            attnotnull AND NOT atthasdef AND attidentity = '' \
                     FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";
        let table = &self.name;
        let mut server_types = HashMap::new();
        for row in transaction.query(query, &[&table.to_string()]).await? {
            let name: String = row.try_get(0)?;
            let type_oid = row.try_get(1)?;
            let type_name: &str = row.try_get(2)?;
            let needs_value: bool = row.try_get(3)?;
            let column = self.iter_value_columns().map(|(_, column)| column).find(|column| column.name == name);
            if name != TIME_COLUMN && column.is_none() {
                ensure!(!needs_value, "{table} needs a value for {name:?}; add it to the rows, or give it a default");
                continue;
            }
            let Some(server_type) = Type::from_oid(type_oid).filter(|found| cell::SUPPORTED_TYPES.contains(found))
            else {
                bail!("the column {name:?} of {table} is of type {type_name}, which is not supported");
            };
            if let Some(declared_type) = column.and_then(|column| column.declared_type.as_ref()) {
                ensure!(
                    cell::is_compatible(declared_type, &server_type),
                    "the column {name:?} of {table} is of type {type_name}, but its values are of type \
                     {declared_type}; change one of the types"
                );
            }
            server_types.insert(name, server_type);
        }
        let has_time = matches!(server_types.get(TIME_COLUMN), Some(&Type::TIMESTAMPTZ | &Type::TIMESTAMP));
        ensure!(has_time, "{table} has no column {TIME_COLUMN:?} of type timestamptz; add one, or name a new table");
        Ok(server_types)
    }

    /// Indexes a new table by time, as a hypertable if TimescaleDB is installed, and by each of `indexed_columns`.
    async fn create_indexes(&self, transaction: &Transaction<'_>) -> anyhow::Result<()> {
        let table = self.name.to_string();
        if sql::has_timescale(transaction).await? {
            transaction.execute("SELECT create_hypertable(to_regclass($1), by_range('time'))", &[&table]).await?;
        } else {
            transaction.batch_execute(&format!("CREATE INDEX ON {table} (time)")).await?;
        }
        for (_, column) in self.iter_value_columns().filter(|(_, column)| self.indexed_columns.contains(&column.name)) {
            let method = if column.server_type == Some(Type::JSONB) { "gin" } else { "btree" };
            let statement = format!("CREATE INDEX ON {table} USING {method} ({})", quote_identifier(&column.name));
            transaction.batch_execute(&statement).await?;
        }
        Ok(())
    }
}
