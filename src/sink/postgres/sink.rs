//! [`PostgresSink`], which loads each [`CopyBatch`] and advances its [`StoredOffset`] in one transaction.

use std::num::NonZeroU16;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::runtime::Runtime;
use tokio::time::{Instant, timeout};
use tokio_postgres::Client;

use super::copy_batch::CopyBatch;
use super::offset_table::{self, StoredOffset};
use super::retention::{self, RetentionTask};
use super::server::ServerOptions;
use super::table::{RowError, Table};
use crate::client::build_runtime;
use crate::config_types::Secret;
use crate::message::{Arena, Message, Value, reset_arena};
use crate::route::Record;
use crate::sink::rows::RowLayout;
use crate::sink::{BatchConfig, BatchLimiter, Sink, SinkContext, SinkHandle};
use crate::storage::Buffer;

/// The time limit for one recovery, schema change or delivery.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(120);

/// Overrides the server's settings, so that a commit is durable, a constraint violation is reported by its `COPY`, and
/// a processor that loses its connection does not keep its offset row locked.
const TRANSACTION_SETTINGS: &str = "SET LOCAL synchronous_commit = on; SET CONSTRAINTS ALL IMMEDIATE; \
                                    SET LOCAL idle_in_transaction_session_timeout = '1min'";

/// The settings of a [`PostgresSink`], apart from its table.
pub struct PostgresOptions {
    pub url: Secret,
    pub retention_days: Option<NonZeroU16>,
    /// Distinguishes this processor's row in the offset table.
    pub thing_name: String,
}

pub struct PostgresSink {
    options: PostgresOptions,
    layout: RowLayout,
    table: Table,
    limiter: BatchLimiter,
    batch: CopyBatch,
    arena: Arena,
    session: Option<DatabaseSession>,
    /// The key of the stream's row in the offset table. It is loaded by the first recovery.
    writer_id: Option<String>,
    retention_task: Option<RetentionTask>,
}

struct DatabaseSession {
    client: Client,
    stored_offset: StoredOffset,
    runtime: Runtime,
}

impl PostgresSink {
    pub fn new(options: PostgresOptions, layout: RowLayout, table: Table, limits: BatchConfig) -> Self {
        PostgresSink {
            options,
            layout,
            table,
            limiter: BatchLimiter::new(limits),
            batch: CopyBatch::default(),
            arena: Arena::new(),
            session: None,
            writer_id: None,
            retention_task: None,
        }
    }

    /// Appends the rows of `record` to the batch. After an error, the batch can end with an incomplete row.
    fn encode_rows(&mut self, offset: u64, record: &Record, buffer: &Buffer) -> Result<(), RowError> {
        reset_arena(&mut self.arena);
        let message = record.decode_message(&self.arena).map_err(|error| RowError::Invalid(error.to_string()))?;
        let message = if self.layout.can_map(&message) { message } else { wrap_as_sample(&message) };
        self.layout.for_each_row(offset, record, &message, buffer, |row| {
            let result = self.table.encode_row(row, record.ts_ms, &self.arena, &mut self.batch.rows);
            if result.is_err() {
                self.table.infer_column_types(row);
            }
            result
        })
    }
}

/// Converts a message without samples to a signal update that the default columns can store. The topic becomes the
/// signal's id, and the body becomes the value of its only sample.
fn wrap_as_sample<'a>(message: &Message<'a>) -> Message<'a> {
    let arena = message.arena;
    let signal = Value::from_fields(arena, [("id", Value::Str(message.delivery.topic))]);
    let sample = Value::from_fields(arena, [("value", message.body)]);
    message.with_body(Value::from_fields(arena, [("signal", signal), ("samples", Value::from_items(arena, [sample]))]))
}

impl Sink for PostgresSink {
    fn recover(&mut self, context: &mut SinkContext) -> anyhow::Result<()> {
        self.session = None;
        self.batch = CopyBatch::default();
        self.limiter.clear();
        let writer_id = match &self.writer_id {
            Some(writer_id) => writer_id,
            None => self.writer_id.insert(offset_table::load_writer_id(&self.options.thing_name, context.buffer())?),
        };
        let server = ServerOptions::parse(self.options.url.expose())?;
        let runtime = build_runtime()?;
        let table = &mut self.table;
        let retention_days = self.options.retention_days;
        let (client, stored_offset, supports_policy) = run_with_timeout(&runtime, &context.handle, async {
            let mut client = server.connect().await?;
            table.ensure_schema(&mut client).await?;
            let supports_policy = retention::set_policy(&mut client, &table.name, retention_days).await?;
            let stored_offset = StoredOffset::open(&mut client, &table.name, writer_id.clone()).await?;
            Ok((client, stored_offset, supports_policy))
        })?;
        if let Some(days) = retention_days
            && !supports_policy
            && self.retention_task.is_none()
        {
            self.retention_task = Some(RetentionTask::start(server, table.name.clone(), days)?);
        }
        self.session = Some(DatabaseSession { client, stored_offset, runtime });
        Ok(())
    }

    fn add_record(&mut self, offset: u64, record: &Record, context: &mut SinkContext) -> anyhow::Result<bool> {
        if self.session.as_ref().is_some_and(|session| session.stored_offset.contains_record(offset, record)) {
            return Ok(true);
        }
        let rows_start = self.batch.rows.len();
        while let Err(error) = self.encode_rows(offset, record, context.buffer()) {
            self.batch.rows.truncate(rows_start);
            match (error, &mut self.session) {
                (RowError::Invalid(reason), _) => {
                    context.reject_record(record, &reason);
                    return Ok(true);
                }
                // All rows of a `COPY` have the same columns, so columns are added only while the batch is empty.
                (RowError::MissingColumns, Some(DatabaseSession { client, runtime, .. })) if rows_start == 0 => {
                    run_with_timeout(runtime, &context.handle, self.table.ensure_schema(client))?;
                }
                (RowError::MissingColumns, _) => return Ok(false),
            }
        }
        self.batch.add_record(offset, record, rows_start);
        self.limiter.add_record(self.batch.rows.len() - rows_start + record.payload.len());
        Ok(true)
    }

    fn deliver(&mut self, context: &mut SinkContext) -> anyhow::Result<()> {
        let DatabaseSession { client, stored_offset, runtime } = self.session.as_mut().context("not connected")?;
        if self.batch.is_empty() {
            return Ok(());
        }
        let batch = std::mem::take(&mut self.batch);
        let statement = self.table.build_copy_statement();
        let result = run_with_timeout(runtime, &context.handle.clone(), async {
            let CopyBatch { last_offset, max_received_ms, .. } = batch;
            let transaction = client.transaction().await?;
            transaction.batch_execute(TRANSACTION_SETTINGS).await?;
            batch.copy_records(&transaction, &statement, context).await?;
            // A retry skips the records before the stored offset, so their dead letters must be durable first.
            context.flush_dead_letters()?;
            stored_offset.advance(&transaction, last_offset, max_received_ms).await?;
            Ok(transaction.commit().await?)
        });
        self.limiter.finish_delivery(result.is_ok());
        result
    }

    fn batch_limiter(&self) -> Option<&BatchLimiter> {
        Some(&self.limiter)
    }
}

/// Runs `operation` on `runtime`. Fails after [`OPERATION_TIMEOUT`], or at the stop deadline of `handle`.
fn run_with_timeout<T>(
    runtime: &Runtime,
    handle: &SinkHandle,
    operation: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    runtime.block_on(async {
        let mut operation = pin!(operation);
        let started_at = Instant::now();
        loop {
            if let Ok(result) = timeout(Duration::from_millis(100), &mut operation).await {
                return result;
            }
            ensure!(!handle.is_past_stop_deadline(), "no response before the stop deadline");
            ensure!(started_at.elapsed() < OPERATION_TIMEOUT, "no response in {} seconds", OPERATION_TIMEOUT.as_secs());
        }
    })
}
