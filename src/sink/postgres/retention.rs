//! Implements `retentionDays`, with a TimescaleDB policy if the table supports one, or else with a [`RetentionTask`].

use std::num::NonZeroU16;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use tokio_postgres::Client;

use super::server::ServerOptions;
use super::sql::{self, TableName};
use crate::client::build_runtime;

const DELETE_INTERVAL: Duration = Duration::from_secs(3600);
/// The table comment that marks a policy as created by this sink. Only such a policy is removed when `retentionDays`
/// is unset.
const POLICY_COMMENT: &str = "retention set by telemetry-processor";

/// Sets the retention policy of the table `name` to `days`. Returns false if the table does not support policies.
pub async fn set_policy(client: &mut Client, name: &TableName, days: Option<NonZeroU16>) -> anyhow::Result<bool> {
    let transaction = sql::begin_ddl_transaction(client).await?;
    let table = name.to_string();
    // The query checks the license, because TimescaleDB's Apache edition has hypertables but no policies.
    let query = "SELECT obj_description(to_regclass($1), 'pg_class') FROM timescaledb_information.hypertables \
                 WHERE format('%I.%I', hypertable_schema, hypertable_name) = \
                       (pg_identify_object('pg_class'::regclass, to_regclass($1), 0)).identity \
                   AND current_setting('timescaledb.license', true) = 'timescale'";
    let hypertable =
        if sql::has_timescale(&transaction).await? { transaction.query_opt(query, &[&table]).await? } else { None };
    let comment: Option<&str> = hypertable.as_ref().map_or(Ok(None), |row| row.try_get(0))?;
    if hypertable.is_some() && (days.is_some() || comment == Some(POLICY_COMMENT)) {
        transaction.execute("SELECT remove_retention_policy(to_regclass($1), if_exists => true)", &[&table]).await?;
        if let Some(days) = days {
            let statement = "SELECT add_retention_policy(to_regclass($1), drop_after => make_interval(days => $2))";
            transaction.execute(statement, &[&table, &i32::from(days.get())]).await?;
        }
        if comment.is_none_or(|comment| comment == POLICY_COMMENT) {
            let new_comment = if days.is_some() { POLICY_COMMENT } else { "" };
            transaction.batch_execute(&format!("COMMENT ON TABLE {table} IS '{new_comment}'")).await?;
        }
    }
    transaction.commit().await?;
    Ok(hypertable.is_some())
}

/// A thread that deletes expired rows at its start and then every hour, on a separate connection. Dropping this value
/// stops the thread.
pub struct RetentionTask {
    _stop_on_drop: mpsc::Sender<()>,
}

impl RetentionTask {
    pub fn start(server: ServerOptions, table: TableName, days: NonZeroU16) -> std::io::Result<Self> {
        let runtime = build_runtime()?;
        let (stop_sender, stop_receiver) = mpsc::channel();
        let statement = format!("DELETE FROM {table} WHERE time < now() - make_interval(days => {days})");
        std::thread::Builder::new().name("retention".into()).spawn(move || {
            loop {
                let delete_rows = async { anyhow::Ok(server.connect().await?.batch_execute(&statement).await?) };
                if let Err(error) = runtime.block_on(delete_rows) {
                    tracing::warn!("cannot delete expired rows from {table}; retrying in an hour: {error:#}");
                }
                // Lets the connection's task send its Terminate message and close the socket.
                runtime.block_on(tokio::task::yield_now());
                if stop_receiver.recv_timeout(DELETE_INTERVAL) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        })?;
        Ok(RetentionTask { _stop_on_drop: stop_sender })
    }
}
