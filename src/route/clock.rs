//! [`Clock`], which provides the time that stages use.
//!
//! While its source is connected, it follows the wall clock and smooths out backward steps. While the
//! source is disconnected, it is stopped. After a reconnect it follows the timestamps of the backlog,
//! so that an hour of backlog produces an hour of windows.

use crate::message::{StageTime, time};
use crate::stage::clock_step::{EARLIEST_PLAUSIBLE_MS, MIN_STEP_MS};

/// A clock that is less than this far behind the wall clock has caught up.
const LIVE_THRESHOLD_MS: i64 = 1000;
/// Catch-up ends when no backlog timestamp has advanced the clock for this long.
const BACKLOG_TIMEOUT_MS: i64 = 5000;
/// The largest backward wall-clock step that is absorbed by slewing. A larger one closes the open windows.
pub(super) const MAX_SLEW_MS: i64 = 60_000;
/// While slewing, the clock loses one millisecond in every `SLEW_RATE`.
const SLEW_RATE: i64 = 10;

/// A reading of the system's wall clock and monotonic clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClockReading {
    pub wall_ms: i64,
    pub monotonic_ms: i64,
}

impl ClockReading {
    pub fn read() -> Self {
        ClockReading { wall_ms: time::read_wall_clock_ms(), monotonic_ms: time::read_monotonic_ms() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum ClockMode {
    #[default]
    Stopped,
    /// The clock follows the timestamps of a backlog.
    Behind {
        /// The system's monotonic time when a timestamp last advanced the clock.
        advanced_at_ms: i64,
    },
    /// The clock follows the wall clock.
    Live,
}

/// The stage time of one source or partition. The caller supplies all system clock readings.
#[derive(Debug, Default)]
pub struct Clock {
    mode: ClockMode,
    system_time: ClockReading,
    stage_time: StageTime,
    /// While slewing, this clock's epoch time and the system's monotonic time at the backward step.
    slewing_from: Option<(i64, i64)>,
    /// The stage time has followed this process's wall clock, so a step of that clock also applies to it.
    has_been_live: bool,
}

impl Clock {
    /// Sets the clock to `epoch_ms` and stops it.
    pub fn reset_to(&mut self, epoch_ms: i64, now: ClockReading) {
        // Stages detect steps from the difference between the two times, so it is preserved.
        let monotonic_ms = self.stage_time.monotonic_ms + (epoch_ms - self.stage_time.epoch_ms);
        let stage_time = StageTime { epoch_ms, monotonic_ms, is_estimated: false };
        *self =
            Clock { mode: ClockMode::Stopped, system_time: now, stage_time, slewing_from: None, has_been_live: false };
    }

    #[inline]
    pub fn now(&self) -> StageTime {
        self.stage_time
    }

    pub fn is_behind(&self) -> bool {
        matches!(self.mode, ClockMode::Behind { .. })
    }

    pub fn is_stopped(&self) -> bool {
        self.mode == ClockMode::Stopped
    }

    pub fn stop(&mut self) {
        self.mode = ClockMode::Stopped;
    }

    /// Restarts a stopped clock. If it [`is_behind`](Self::is_behind) afterwards, it follows the backlog
    /// until [`Self::finish_catch_up`].
    pub fn resume(&mut self) {
        if self.mode == ClockMode::Stopped {
            // A time that was saved before the system clock was set says nothing about the length of the downtime.
            if self.stage_time.epoch_ms < EARLIEST_PLAUSIBLE_MS && self.system_time.wall_ms >= EARLIEST_PLAUSIBLE_MS {
                self.stage_time.epoch_ms = self.system_time.wall_ms;
            }
            self.mode = ClockMode::Behind { advanced_at_ms: self.system_time.monotonic_ms };
            self.advance_to_timestamp(self.stage_time.epoch_ms);
        }
    }

    /// Switches to the wall clock once the backlog has been processed.
    pub fn finish_catch_up(&mut self) {
        if self.is_behind() {
            self.mode = ClockMode::Live;
            self.has_been_live = true;
            self.skip_to(self.system_time.wall_ms);
        }
    }

    /// Returns the stage time of a message. During catch-up, the message's timestamp from
    /// `read_sent_ms` advances the clock first.
    #[inline]
    pub fn timestamp_message(&mut self, read_sent_ms: impl FnOnce() -> Option<i64>) -> StageTime {
        if !self.is_behind() {
            return self.stage_time;
        }
        let sent_ms = read_sent_ms().filter(|ms| *ms <= self.system_time.wall_ms);
        if let Some(ms) = sent_ms.filter(|ms| *ms > self.stage_time.epoch_ms) {
            self.advance_to_timestamp(ms);
        }
        StageTime { is_estimated: sent_ms.is_none(), ..self.stage_time }
    }

    /// Updates the clock from `now`. If the wall clock stepped back by more than `MAX_SLEW_MS`, returns
    /// the stage time before the step.
    pub fn advance(&mut self, now: ClockReading) -> Option<StageTime> {
        let previous = std::mem::replace(&mut self.system_time, now);
        let step_ms = (now.wall_ms - previous.wall_ms) - (now.monotonic_ms - previous.monotonic_ms);
        if self.mode != ClockMode::Live && self.has_been_live && step_ms >= MIN_STEP_MS {
            // The catch-up would otherwise count the step as elapsed time.
            self.stage_time.epoch_ms = (self.stage_time.epoch_ms + step_ms).min(now.wall_ms);
        }
        match self.mode {
            ClockMode::Behind { advanced_at_ms } if now.monotonic_ms - advanced_at_ms >= BACKLOG_TIMEOUT_MS => {
                self.finish_catch_up()
            }
            ClockMode::Live => return self.follow_wall_clock(previous),
            _ => {}
        }
        None
    }

    /// Returns the time until the clock reaches `epoch_ms`, or `None` if it is stopped.
    pub fn time_until_ms(&self, epoch_ms: i64) -> Option<i64> {
        // The result is capped, because the wall clock may step forward during the wait.
        (self.mode != ClockMode::Stopped).then(|| (epoch_ms - self.stage_time.epoch_ms).clamp(0, LIVE_THRESHOLD_MS))
    }

    fn follow_wall_clock(&mut self, previous: ClockReading) -> Option<StageTime> {
        let now = self.system_time;
        self.stage_time.monotonic_ms += now.monotonic_ms - previous.monotonic_ms;
        if now.wall_ms < self.stage_time.epoch_ms || self.slewing_from.is_some() {
            let (epoch_ms, monotonic_ms) =
                *self.slewing_from.get_or_insert((self.stage_time.epoch_ms, previous.monotonic_ms));
            let elapsed_ms = now.monotonic_ms - monotonic_ms;
            self.stage_time.epoch_ms = epoch_ms + elapsed_ms - elapsed_ms / SLEW_RATE;
        }
        let time_before_step = self.stage_time;
        let ahead_ms = self.stage_time.epoch_ms - now.wall_ms;
        if !(1..=MAX_SLEW_MS).contains(&ahead_ms) {
            self.stage_time.epoch_ms = now.wall_ms;
            self.slewing_from = None;
        }
        (ahead_ms > MAX_SLEW_MS).then_some(time_before_step)
    }

    fn advance_to_timestamp(&mut self, epoch_ms: i64) {
        self.skip_to(epoch_ms);
        self.mode = ClockMode::Behind { advanced_at_ms: self.system_time.monotonic_ms };
        if self.system_time.wall_ms - epoch_ms < LIVE_THRESHOLD_MS {
            self.finish_catch_up();
        }
    }

    /// Advances the clock to `epoch_ms`. An earlier value leaves the time unchanged.
    pub fn skip_to(&mut self, epoch_ms: i64) {
        let skipped_ms = (epoch_ms - self.stage_time.epoch_ms).max(0);
        self.stage_time.epoch_ms += skipped_ms;
        self.stage_time.monotonic_ms += skipped_ms;
        self.slewing_from = None;
    }
}
