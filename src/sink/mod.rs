//! The [`Sink`] trait, and one module for each destination of a stream.
//!
//! Each buffer has one [`SinkWorker`], which reads records, retries failures and advances the cursor. Its sink only
//! collects records and delivers them.
//!
//! To add a sink, write a module with a [`Sink`] and a config type that implements `SinkDefinition`, and add that type
//! to [`SinkConfig`].

#[cfg(feature = "aws")]
pub mod aws;
mod batch;
mod broker;
mod config;
mod context;
mod file;
mod handle;
pub mod kafka;
mod kinesis;
mod payload;
pub mod postgres;
mod retry;
pub mod rows;
mod worker;

use std::sync::Arc;
use std::time::Duration;

pub use batch::{BatchConfig, BatchLimiter};
pub use broker::{BrokerSink, build_publish};
pub use config::{SinkConfig, StreamConfig};
pub use context::SinkContext;
pub use handle::SinkHandle;
pub use payload::PayloadFormat;
pub use retry::DeliveryConfig;
pub use worker::SinkWorker;

use crate::config_types::{Diagnostics, TemplateVariables};
use crate::route::Record;
use crate::storage::Disk;

/// Collects records into a batch and delivers it to a destination.
///
/// The worker treats every error as an outage: after a backoff, it calls [`Sink::recover`] and reads again from the
/// buffer's cursor. A record that can never be delivered is passed to [`SinkContext::reject_record`] instead.
///
/// A sink implements either [`Sink::batch_limiter`], or both [`Sink::is_full`] and [`Sink::linger`].
pub trait Sink: Send {
    /// Discards the current batch, and completes or rolls back a delivery that a crash or an error interrupted.
    fn recover(&mut self, context: &mut SinkContext) -> anyhow::Result<()>;

    /// Adds `record`, which is at `offset` in the buffer, to the batch.
    ///
    /// Returns false if the batch must be delivered before the record can be added. An empty sink never returns false.
    fn add_record(&mut self, offset: u64, record: &Record, context: &mut SinkContext) -> anyhow::Result<bool>;

    /// Delivers the batch, and returns after the destination has stored all of it.
    fn deliver(&mut self, context: &mut SinkContext) -> anyhow::Result<()>;

    /// Performs work that is independent of records. The worker calls this at each step, and at least once an hour.
    fn perform_maintenance(&mut self, _context: &SinkContext) -> anyhow::Result<()> {
        Ok(())
    }

    /// Returns the limiter from which the default [`Sink::is_full`] and [`Sink::linger`] take their results.
    fn batch_limiter(&self) -> Option<&BatchLimiter> {
        None
    }

    /// Returns whether the batch must be delivered now.
    fn is_full(&self) -> bool {
        self.batch_limiter().is_some_and(BatchLimiter::is_full)
    }

    /// Returns the maximum time between adding a record and delivering it. `None` waits until the batch is full.
    fn linger(&self) -> Option<Duration> {
        self.batch_limiter().map(|limiter| limiter.limits.linger())
    }
}

/// The interface of each sink's config type, so that only [`SinkConfig`] lists the kinds of sink.
trait SinkDefinition {
    /// Reports the errors that do not depend on template variables to `diagnostics`.
    fn validate(&self, diagnostics: &Diagnostics);

    /// Builds the sink without performing I/O.
    ///
    /// # Errors
    ///
    /// Fails if an expanded template is invalid, or if this build lacks the sink's feature.
    fn build_sink(&self, context: &SinkBuildContext) -> Result<Box<dyn Sink>, String>;

    /// Returns whether the sink writes local files. Its checkpoint then lists the files to complete or delete after a
    /// restart, so it is stored on disk even if the buffer is in memory.
    fn is_file_sink(&self) -> bool {
        false
    }
}

/// The inputs of [`SinkDefinition::build_sink`] that are not in the sink's own config.
struct SinkBuildContext<'a> {
    batch: &'a BatchConfig,
    templates: &'a TemplateVariables,
    disk: &'a Arc<dyn Disk>,
}
