//! The PostgreSQL and TimescaleDB sink, which writes each record exactly once.
//!
//! `sink` loads a `copy_batch` and advances the stream's row of the `offset_table` in one transaction. `table` creates
//! the destination table and adds its missing columns.

#[cfg(feature = "streaming-postgres")]
mod cell;
mod config;
#[cfg(feature = "streaming-postgres")]
mod copy_batch;
#[cfg(feature = "streaming-postgres")]
mod offset_table;
#[cfg(feature = "streaming-postgres")]
mod retention;
#[cfg(feature = "streaming-postgres")]
mod server;
#[cfg(feature = "streaming-postgres")]
mod sink;
#[cfg(feature = "streaming-postgres")]
mod sql;
#[cfg(feature = "streaming-postgres")]
mod table;

pub use config::{PostgresConfig, validate_identifier};
