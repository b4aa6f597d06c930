//! [`StoredOffset`], a stream's delivery progress. It is stored on the server, so that it commits with the rows.

use anyhow::ensure;
use tokio_postgres::{Client, Transaction};

use super::sql::{self, TableName};
use crate::route::Record;
use crate::storage::Buffer;

/// The side file with a buffer's random id. A recreated buffer needs a new id, because its offsets restart at 0.
const ID_FILE_NAME: &str = "tp-postgres-id";

/// One buffer's row in the table `telemetry_processor_offsets`.
pub struct StoredOffset {
    table: TableName,
    writer_id: String,
    /// The server has stored the records before this offset.
    next_offset: i64,
    /// The latest receive time of those records. A buffer restored from a backup reuses offsets, and a later receive
    /// time identifies its new records.
    received_ms: i64,
}

/// Returns the primary key of the row for `buffer` on the processor `thing_name`. Creates the buffer's id if needed.
pub fn load_writer_id(thing_name: &str, buffer: &Buffer) -> anyhow::Result<String> {
    let (disk, path) = buffer.locate_side_file(ID_FILE_NAME);
    let id = match disk.read(&path)? {
        Some(id) => id,
        None => uuid::Uuid::new_v4().to_string().into_bytes(),
    };
    // An existing file is also rewritten, because the previous process may have crashed before syncing it.
    disk.replace(&path, &id)?;
    Ok(format!("{thing_name}/{}/{}", buffer.name(), id.escape_ascii()))
}

impl StoredOffset {
    /// Reads the row of `writer_id` from the schema of `destination_table`. Creates a missing table or row.
    pub async fn open(client: &mut Client, destination_table: &TableName, writer_id: String) -> anyhow::Result<Self> {
        let table = TableName { schema: destination_table.schema.clone(), table: "telemetry_processor_offsets".into() };
        let transaction = sql::begin_ddl_transaction(client).await?;
        if !sql::has_table(&transaction, &table).await? {
            let columns = "writer text PRIMARY KEY, next_offset bigint NOT NULL, received_ms bigint NOT NULL";
            transaction.batch_execute(&format!("CREATE TABLE {table} ({columns})")).await?;
        }
        let statement = format!(
            "INSERT INTO {table} VALUES ($1, 0, 0) ON CONFLICT (writer) DO UPDATE SET writer = excluded.writer \
             RETURNING next_offset, received_ms"
        );
        let row = transaction.query_one(&statement, &[&writer_id]).await?;
        transaction.commit().await?;
        Ok(StoredOffset { table, writer_id, next_offset: row.try_get(0)?, received_ms: row.try_get(1)? })
    }

    /// Returns whether the server has already stored `record`, which is at `offset` in the buffer.
    pub fn contains_record(&self, offset: u64, record: &Record) -> bool {
        (offset as i64) < self.next_offset && record.recv_ms <= self.received_ms
    }

    /// Advances the offset past `last_offset` within `transaction`. If the transaction does not commit, this value is
    /// invalid and must be opened again.
    pub async fn advance(
        &mut self,
        transaction: &Transaction<'_>,
        last_offset: u64,
        received_ms: i64,
    ) -> anyhow::Result<()> {
        let next_offset = last_offset as i64 + 1;
        let received_ms = received_ms.max(self.received_ms);
        let statement = format!(
            "UPDATE {} SET next_offset = $3, received_ms = $4 WHERE writer = $1 AND next_offset = $2",
            self.table
        );
        let updated_count =
            transaction.execute(&statement, &[&self.writer_id, &self.next_offset, &next_offset, &received_ms]).await?;
        ensure!(updated_count == 1, "another connection changed this stream's row in {}", self.table);
        self.next_offset = next_offset;
        self.received_ms = received_ms;
        Ok(())
    }
}
