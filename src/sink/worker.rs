//! [`SinkWorker`], the loop that reads a buffer's records, passes them to a [`Sink`] and retries failed deliveries.

use std::sync::Arc;
use std::time::Duration;

use super::Sink;
use super::context::SinkContext;
use super::handle::SinkHandle;
use super::retry::{DeliveryConfig, RetryState};
use crate::route::{ClockReading, Record};
use crate::storage::buffer::BufferReader;
use crate::storage::{Buffer, DeadLetterStore};

/// The minimum time between cursor saves. After a crash, an at-least-once sink repeats the records of this interval.
const CHECKPOINT_INTERVAL_MS: i64 = 1000;
/// While a batch lingers, the worker wakes when this many bytes are committed, or after [`POLL_INTERVAL`].
const WAKE_THRESHOLD_BYTES: u64 = 256 << 10;
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The timeout of a worker that has no periodic work.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);

/// The worker's next step is due when `committed_bytes` more bytes are committed or `timeout` elapses.
pub struct WakeCondition {
    committed_bytes: u64,
    timeout: Duration,
}

impl WakeCondition {
    fn from_timeout(timeout: Duration) -> Self {
        WakeCondition { committed_bytes: u64::MAX, timeout }
    }
}

/// Delivers the records of one buffer through one sink.
pub struct SinkWorker {
    sink: Box<dyn Sink>,
    reader: BufferReader,
    context: SinkContext,
    retry: RetryState,
    /// False at startup and after a failure, until [`Sink::recover`] succeeds.
    is_recovered: bool,
    last_checkpoint_ms: i64,
}

impl SinkWorker {
    pub fn new(
        buffer: Arc<Buffer>,
        sink: Box<dyn Sink>,
        config: DeliveryConfig,
        dead_letters: Arc<DeadLetterStore>,
    ) -> Self {
        SinkWorker {
            sink,
            reader: BufferReader::new(buffer.clone()),
            context: SinkContext::new(buffer, dead_letters),
            retry: RetryState::new(&config),
            is_recovered: false,
            last_checkpoint_ms: 0,
        }
    }

    pub fn handle(&self) -> Arc<SinkHandle> {
        self.context.handle.clone()
    }

    /// Runs steps until a requested stop is complete. Calls `on_space_freed` after each step that shrinks the buffer.
    pub fn run_until_stopped(mut self, read_clock: impl Fn() -> ClockReading, on_space_freed: impl Fn()) {
        loop {
            let size_before = self.context.buffer().size_bytes();
            let Some(wake) = self.run_step(read_clock()) else { return };
            let buffer = self.context.buffer();
            if buffer.size_bytes() < size_before {
                on_space_freed();
            }
            if !wake.timeout.is_zero() {
                buffer.wait_for_bytes(self.reader.position(), wake.committed_bytes, wake.timeout);
            }
        }
    }

    /// Processes at most one chunk, and returns when to run the next step, or `None` if the worker has stopped.
    pub fn run_step(&mut self, now: ClockReading) -> Option<WakeCondition> {
        self.context.now = now;
        let stop_deadline_ms = self.context.handle.stop_deadline_ms();
        let is_backing_off = now.monotonic_ms < self.retry.retry_at_ms() && stop_deadline_ms.is_none();
        let result = if is_backing_off {
            self.discard_expired().map(|()| false)
        } else {
            self.process_records(stop_deadline_ms)
        };
        let has_more_work = match result {
            Ok(has_more_work) => has_more_work,
            Err(error) => self.handle_failure(&error),
        };
        if has_more_work {
            return Some(WakeCondition::from_timeout(Duration::ZERO));
        }
        if stop_deadline_ms.is_some() {
            self.save_cursor();
            return None;
        }
        Some(self.compute_wake_condition())
    }

    /// Reads one chunk and delivers the batch if it is due. Returns whether the buffer may contain more chunks.
    fn process_records(&mut self, stop_deadline_ms: Option<i64>) -> anyhow::Result<bool> {
        let now_ms = self.context.now.monotonic_ms;
        if !self.is_recovered {
            self.recover_sink()?;
        }
        self.sink.perform_maintenance(&self.context)?;
        self.discard_expired()?;
        let may_read =
            !self.context.handle.is_paused() && stop_deadline_ms.is_none_or(|deadline_ms| now_ms < deadline_ms);
        let has_more_work = may_read && self.process_chunk()?;

        let is_last_batch = !has_more_work && (stop_deadline_ms.is_some() || !may_read);
        if self.context.has_pending_records() && (is_last_batch || self.is_delivery_due(has_more_work)) {
            deliver_pending(&mut *self.sink, &mut self.context, &mut self.retry)?;
        }
        if !self.context.has_pending_records() {
            // This moves the cursor past corrupt frames at the end of the log.
            self.context.buffer().advance_cursor(self.reader.position());
        }
        if now_ms - self.last_checkpoint_ms >= CHECKPOINT_INTERVAL_MS {
            self.save_cursor();
        }
        Ok(has_more_work)
    }

    fn recover_sink(&mut self) -> anyhow::Result<()> {
        self.sink.recover(&mut self.context)?;
        // If the sink failed after saving its delivery checkpoint, `recover` has now completed that delivery.
        let buffer = self.context.buffer();
        let delivered_count = buffer.advance_cursor(buffer.saved_cursor());
        buffer.stats.exported.add(delivered_count);
        self.reader.rewind();
        self.is_recovered = true;
        Ok(())
    }

    /// Returns whether the batch has exceeded the sink's linger time, or the buffer needs its space. While
    /// `has_backlog` is true, the linger time is at least [`POLL_INTERVAL`], so that a backlog forms full batches.
    fn is_delivery_due(&self, has_backlog: bool) -> bool {
        let age_ms = self.context.now.monotonic_ms - self.context.first_pending_ms();
        let age = Duration::from_millis(age_ms.max(0) as u64);
        let has_lingered = self.sink.linger().is_some_and(|linger| age >= linger);
        (has_lingered && (!has_backlog || age > POLL_INTERVAL))
            || self.context.buffer().is_above_high_water_mark(self.context.read_position())
    }

    /// Passes the next chunk's records to the sink, and delivers each full batch. Returns false at the end of the log.
    fn process_chunk(&mut self) -> anyhow::Result<bool> {
        let SinkWorker { sink, reader, context, retry, .. } = self;
        let Some(chunk) = reader.read_chunk()? else { return Ok(false) };
        // After an error, the sink reads the same records again, which is not progress.
        if context.buffer().stats.last_error.lock().is_none() {
            context.buffer().overflow.record_sink_progress();
        }
        let mut remaining_bytes = chunk.bytes;
        for offset in chunk.start.record..chunk.end.record {
            let (record, following_bytes): (Record, _) = postcard::take_from_bytes(remaining_bytes)?;
            remaining_bytes = following_bytes;
            if offset < chunk.first_undelivered_offset {
                continue;
            }
            if !context.is_already_delivered(offset) {
                if let Some(error) = retry.get_rejection_error(offset) {
                    context.reject_record(&record, error);
                } else {
                    while !sink.add_record(offset, &record, context)? {
                        deliver_pending(&mut **sink, context, retry)?;
                    }
                }
            }
            context.add_pending_record(chunk.position_after(offset));
            if sink.is_full() || context.is_dead_letter_queue_full() {
                deliver_pending(&mut **sink, context, retry)?;
            }
        }
        Ok(true)
    }

    /// Discards the chunks that are older than `maxAgeSecs`. Does nothing while records are pending.
    fn discard_expired(&mut self) -> anyhow::Result<()> {
        let buffer = self.context.buffer();
        let Some(max_age_secs) = buffer.config().max_age_secs else { return Ok(()) };
        if self.context.has_pending_records() {
            return Ok(());
        }
        self.reader.rewind();
        while let Some(chunk) = self.reader.read_chunk()?
            && self.context.now.wall_ms - chunk.written_ms > i64::from(max_age_secs) * 1000
        {
            let dropped_count = buffer.advance_cursor(chunk.end);
            buffer.stats.dropped.add(dropped_count);
            buffer.emit_event("buffer-expired", "records older than maxAgeSecs are discarded");
        }
        self.reader.rewind();
        Ok(())
    }

    /// Saves the cursor if it has advanced. An error is only reported, because on a full disk the sink must continue
    /// in order to free space.
    fn save_cursor(&mut self) {
        let buffer = self.context.buffer();
        if buffer.cursor() > buffer.saved_cursor() {
            self.last_checkpoint_ms = self.context.now.monotonic_ms;
            if let Err(error) = buffer.save_checkpoint(None, buffer.sink_state()) {
                buffer.emit_event("commit-failed", format_args!("{error}; a restart now would duplicate some records"));
            }
        }
    }

    /// Reports `error` and starts a backoff. Returns whether to retry immediately instead, which is the case if a stop
    /// is requested and the failed attempt delivered some records.
    fn handle_failure(&mut self, error: &anyhow::Error) -> bool {
        let error = format!("{error:#}");
        let end_offset = self.context.read_position().record.max(self.reader.position().record);
        let has_partial_delivery = self.context.abort_delivery();
        if has_partial_delivery {
            self.retry.reset_failure_count();
        }
        self.retry.record_failure(self.context.now.monotonic_ms, end_offset, &error);
        self.is_recovered = false;
        self.context.buffer().stats.retries.add(1);
        self.context.report_outage(error);
        has_partial_delivery && self.context.handle.stop_deadline_ms().is_some()
    }

    fn compute_wake_condition(&self) -> WakeCondition {
        let context = &self.context;
        let buffer = context.buffer();
        let time_until = |due_ms: i64| Duration::from_millis((due_ms - context.now.monotonic_ms).max(1) as u64);
        // No notification announces an expired record or a due checkpoint, so the worker polls for them.
        let must_poll = buffer.config().max_age_secs.is_some() || buffer.cursor() > buffer.saved_cursor();
        let idle_timeout = if must_poll { POLL_INTERVAL } else { IDLE_TIMEOUT };
        if !self.is_recovered {
            return WakeCondition::from_timeout(time_until(self.retry.retry_at_ms()).min(idle_timeout));
        }
        if context.handle.is_paused() {
            return WakeCondition::from_timeout(idle_timeout);
        }
        if !context.has_pending_records() {
            return WakeCondition { committed_bytes: 1, timeout: idle_timeout };
        }
        let timeout = match self.sink.linger() {
            Some(linger) => time_until(context.first_pending_ms() + linger.as_millis() as i64).min(POLL_INTERVAL),
            None => POLL_INTERVAL,
        };
        WakeCondition { committed_bytes: WAKE_THRESHOLD_BYTES.min(buffer.capacity_bytes().div_ceil(8).max(1)), timeout }
    }
}

/// Delivers the pending records. It is not a method, because its caller can be borrowing a chunk from the reader.
fn deliver_pending(sink: &mut dyn Sink, context: &mut SinkContext, retry: &mut RetryState) -> anyhow::Result<()> {
    sink.deliver(context)?;
    context.complete_delivery()?;
    retry.reset_failure_count();
    Ok(())
}
