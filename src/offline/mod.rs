//! Runs a config without its brokers. [`OfflineRunner`] runs the daemon's routes on a virtual clock,
//! for test [`cases`], replays and previews. Nothing here subscribes to a broker or prints.

pub mod backlog;
pub mod cases;
mod placeholders;
mod runner;
mod schema;
mod sinks;

pub use placeholders::{add_placeholder_brokers, has_broker, replace_unset_values};
pub use runner::{OfflineOutput, OfflineRunner, OutputObserver};
pub use schema::{SCHEMA, derive_schema};
pub use sinks::OfflineSinks;
