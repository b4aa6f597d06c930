//! [`OfflineSinks`], with which `replay` writes its output to the configured sinks.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::bail;

use super::runner::OfflineOutput;
use crate::observability::Events;
use crate::route::ClockReading;
use crate::sink::{SinkHandle, SinkWorker};
use crate::state::append_postcard;
use crate::storage::buffer::{BufferConfig, BufferSpec};
use crate::storage::disk::{DirectoryLock, Disk, MemoryDisk};
use crate::storage::{Batch, Buffer, Commit, Store};
use crate::topology::ExecutionPlan;

const COMMIT_BYTES: usize = 1 << 20;
const BUFFER_BYTES: u64 = 64 << 20;
/// The maximum time to wait for a failing sink to recover.
const SINK_FAILURE_TIMEOUT: Duration = Duration::from_secs(10);

/// The sinks of a plan, with in-memory buffers, so that the daemon's state directory is not modified.
pub struct OfflineSinks {
    store: Store,
    workers: Vec<(Arc<SinkHandle>, JoinHandle<()>)>,
    batches: Vec<Batch>,
    pending_bytes: usize,
    _state_lock: Option<DirectoryLock>,
}

impl OfflineSinks {
    /// Takes the streams out of `plan` and starts their sinks. Fails if the daemon is running, because
    /// both processes would write to the same files.
    pub fn open(plan: &mut ExecutionPlan, events: &Events) -> anyhow::Result<Self> {
        let state_lock =
            plan.disk.exists(&plan.state_dir)?.then(|| plan.disk.lock_directory(&plan.state_dir)).transpose()?;
        let memory_disk: Arc<dyn Disk> = Arc::new(MemoryDisk::default());
        let mut buffers = Vec::new();
        let mut sinks = Vec::new();
        for stream in plan.streams.drain(..) {
            let config = BufferConfig { max_disk_bytes: Some(BUFFER_BYTES), ..BufferConfig::default() };
            buffers.push(BufferSpec::new(
                &stream.buffer.name,
                &config,
                &plan.state_dir,
                &Default::default(),
                &memory_disk,
            ));
            sinks.push((stream.sink, stream.delivery));
        }
        let (mut store, _) = Store::open(memory_disk, &plan.state_dir, buffers, events)?;
        store.commit(&Commit { is_snapshot: true, ..Commit::default() })?;
        let start_worker = |(buffer, (sink, config))| {
            let worker = SinkWorker::new(buffer, sink, config, store.dead_letters());
            (worker.handle(), thread::spawn(|| worker.run_until_stopped(ClockReading::read, || ())))
        };
        let workers: Vec<_> = store.buffers().into_iter().zip(sinks).map(start_worker).collect();
        let batches = workers.iter().map(|_| Batch::default()).collect();
        Ok(OfflineSinks { store, workers, batches, pending_bytes: 0, _state_lock: state_lock })
    }

    /// Adds `output` to its stream's batch. Returns false if its target is not a stream.
    pub fn append_output(&mut self, output: &OfflineOutput) -> bool {
        let Some(batch) = output.stream_index.and_then(|index| self.batches.get_mut(index)) else { return false };
        self.pending_bytes +=
            batch.push(output.record.payload.len() + 256, |bytes| append_postcard(&output.record, bytes));
        true
    }

    /// Commits the batches if they have reached `COMMIT_BYTES`, and then waits until every buffer has capacity.
    pub fn commit_if_full(&mut self) -> anyhow::Result<()> {
        if self.pending_bytes >= COMMIT_BYTES { self.commit(|buffer| buffer.available_bytes() > 0) } else { Ok(()) }
    }

    /// Delivers all records and stops the sinks. Returns the buffers, whose `stats` have the counts.
    pub fn finish(mut self) -> anyhow::Result<Vec<Arc<Buffer>>> {
        self.commit(|buffer| get_last_error(buffer).is_none())?;
        for (handle, thread) in self.workers {
            handle.request_stop(i64::MAX);
            thread.join().ok();
            if let backlog_count @ 1.. = handle.buffer.backlog_count() {
                bail!(
                    "{}; {backlog_count} records were not delivered",
                    get_last_error(&handle.buffer).unwrap_or_default()
                );
            }
        }
        Ok(self.store.buffers())
    }

    /// Commits the batches, and waits until `is_ready` is true for every buffer.
    fn commit(&mut self, is_ready: impl Fn(&Buffer) -> bool) -> anyhow::Result<()> {
        let batches = self.batches.iter_mut().map(std::mem::take).collect();
        self.store.commit(&Commit {
            batches,
            is_snapshot: true,
            wall_ms: ClockReading::read().wall_ms,
            ..Commit::default()
        })?;
        self.pending_bytes = 0;
        for buffer in self.store.buffers() {
            let started_at = Instant::now();
            while !is_ready(&buffer) {
                if let Some(error) = get_last_error(&buffer).filter(|_| started_at.elapsed() > SINK_FAILURE_TIMEOUT) {
                    bail!(error);
                }
                thread::sleep(Duration::from_millis(5));
            }
        }
        Ok(())
    }
}

fn get_last_error(buffer: &Buffer) -> Option<String> {
    buffer.stats.last_error.lock().as_ref().map(|error| format!("stream {:?}: {error}", buffer.name()))
}
