//! [`TableName`], and the SQL that the destination table, the offset table and retention share.

use std::fmt::{self, Display};

use tokio_postgres::{Client, Transaction};

/// A table's name with its optional schema. `Display` quotes both, so its output is safe to interpolate into SQL.
#[derive(Clone)]
pub struct TableName {
    pub schema: Option<String>,
    pub table: String,
}

impl Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(schema) = &self.schema {
            write!(f, "{}.", quote_identifier(schema))?;
        }
        f.write_str(&quote_identifier(&self.table))
    }
}

pub fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Begins a transaction for schema changes. An advisory lock serializes the processors that share a database, and
/// timeouts limit how long a change can block a table's readers.
pub async fn begin_ddl_transaction(client: &mut Client) -> anyhow::Result<Transaction<'_>> {
    let transaction = client.transaction().await?;
    let statements = "SET LOCAL lock_timeout = '10s'; SET LOCAL idle_in_transaction_session_timeout = '1min'; \
                      SELECT pg_advisory_xact_lock(hashtext('telemetry-processor'))";
    transaction.batch_execute(statements).await?;
    Ok(transaction)
}

pub async fn has_table(transaction: &Transaction<'_>, name: &TableName) -> anyhow::Result<bool> {
    Ok(transaction.query_one("SELECT to_regclass($1) IS NOT NULL", &[&name.to_string()]).await?.try_get(0)?)
}

/// Returns whether the TimescaleDB extension is installed in the database.
pub async fn has_timescale(transaction: &Transaction<'_>) -> anyhow::Result<bool> {
    let view = TableName { schema: Some("timescaledb_information".into()), table: "hypertables".into() };
    has_table(transaction, &view).await
}
