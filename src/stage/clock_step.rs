//! [`StepDetector`], with which a stage excludes wall clock steps from the durations that it measures.

use crate::message::StageTime;

/// The smallest change of the wall clock, relative to the monotonic clock, that counts as a step.
pub const MIN_STEP_MS: i64 = 2000;
/// The start of the year 2020. A system clock that is earlier has not been set since boot.
pub const EARLIEST_PLAUSIBLE_MS: i64 = 1_577_836_800_000;

/// Detects steps as changes in the difference between a [`StageTime`]'s Unix time and its monotonic time.
#[derive(Default)]
pub struct StepDetector {
    offset_ms: Option<i64>,
}

impl StepDetector {
    /// Returns the size of the step since the previous call, which is negative if the clock was set back.
    #[inline]
    pub fn detect_step(&mut self, now: StageTime) -> Option<i64> {
        let offset_ms = now.epoch_ms - now.monotonic_ms;
        let step_ms = offset_ms - self.offset_ms.replace(offset_ms)?;
        (step_ms.abs() >= MIN_STEP_MS).then_some(step_ms)
    }
}
