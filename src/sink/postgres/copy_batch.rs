//! [`CopyBatch`], the encoded rows of one delivery, which the Postgres sink loads with binary `COPY`.

use std::ops::Range;
use std::pin::pin;

use anyhow::bail;
use bytes::Bytes;
use futures_util::SinkExt;
use tokio_postgres::Transaction;
use tokio_postgres::error::{DbError, SqlState};

use super::cell;
use crate::route::Record;
use crate::sink::SinkContext;
use crate::state::append_postcard;

#[derive(Default)]
pub struct CopyBatch {
    /// The rows of all records, in the binary format of `COPY`.
    pub rows: Vec<u8>,
    /// The records in postcard, to write their dead letters if the server rejects their rows.
    records: Vec<u8>,
    locations: Vec<RecordLocation>,
    /// The buffer offset of the last record.
    pub last_offset: u64,
    /// The latest receive time of any record.
    pub max_received_ms: i64,
}

/// The position of one record's data in a [`CopyBatch`].
struct RecordLocation {
    row_range: Range<usize>,
    record_start: usize,
}

impl CopyBatch {
    pub fn is_empty(&self) -> bool {
        self.locations.is_empty()
    }

    /// Adds `record`, whose rows the caller has appended to `self.rows` from the index `rows_start`.
    pub fn add_record(&mut self, offset: u64, record: &Record, rows_start: usize) {
        self.locations
            .push(RecordLocation { row_range: rows_start..self.rows.len(), record_start: self.records.len() });
        append_postcard(record, &mut self.records);
        self.last_offset = offset;
        self.max_received_ms = self.max_received_ms.max(record.recv_ms);
    }

    /// Loads the rows with the `COPY` `statement`. If the server rejects a row, bisects the batch to find each invalid
    /// record, rejects those through `context`, and loads the others.
    pub async fn copy_records(
        self,
        transaction: &Transaction<'_>,
        statement: &str,
        context: &mut SinkContext,
    ) -> anyhow::Result<()> {
        let rows = Bytes::from(self.rows);
        let mut remaining_parts = vec![self.locations.as_slice()];
        while let Some(part) = remaining_parts.pop() {
            let (Some(first), Some(last)) = (part.first(), part.last()) else { continue };
            transaction.batch_execute("SAVEPOINT part").await?;
            let part_rows = rows.slice(first.row_range.start..last.row_range.end);
            let Err(error) = copy_rows(transaction, statement, part_rows).await else { continue };
            let Some(row_error) = error.as_db_error().filter(|error| is_row_error(error)) else { bail!(error) };
            transaction.batch_execute("ROLLBACK TO part; RELEASE part").await?;
            if part.len() == 1 {
                let record = postcard::from_bytes(&self.records[first.record_start..])?;
                context.reject_record(&record, row_error.message());
            } else {
                let (earlier, later) = part.split_at(part.len() / 2);
                remaining_parts.extend([later, earlier]);
            }
        }
        Ok(())
    }
}

async fn copy_rows(transaction: &Transaction<'_>, statement: &str, rows: Bytes) -> Result<u64, tokio_postgres::Error> {
    let mut copy = pin!(transaction.copy_in(statement).await?);
    for bytes in [Bytes::from_static(cell::HEADER), rows, Bytes::from_static(cell::TRAILER)] {
        copy.feed(bytes).await?;
    }
    copy.finish().await
}

/// Returns whether a row's content caused `error`: invalid data (SQLSTATE class 22), a constraint violation (23) or an
/// exceeded limit (54).
fn is_row_error(error: &DbError) -> bool {
    match error.code() {
        // A check violation without a constraint means that the row's partition does not exist yet, which is an outage.
        &SqlState::CHECK_VIOLATION => error.constraint().is_some(),
        &SqlState::BAD_COPY_FILE_FORMAT | &SqlState::INVALID_BINARY_REPRESENTATION => false,
        state => ["22", "23", "54"].iter().any(|class| state.code().starts_with(class)),
    }
}
