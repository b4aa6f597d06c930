//! [`WindowSpec`], the window boundaries and reducers of an `aggregate` stage. It is stored in the journal,
//! because a saved `WindowEdit` must be replayed with the spec that it was created with.

use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::Time;
use serde::{Deserialize, Serialize};

use super::reducer::Reducer;
use crate::message::NamedTimeZone;

pub const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct WindowSpec {
    pub kind: WindowKind,
    pub reducers: Vec<Reducer>,
    /// `None` if windows use receive time.
    pub event_time: Option<EventTimePolicy>,
    /// Whether [`Reducer::is_order_dependent`] is true for any of `reducers`.
    pub is_order_dependent: bool,
    /// The value, batch, time and key paths. They are stored only so that a change to them makes the specs differ.
    pub paths: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum WindowKind {
    /// A window closes when it has this many values.
    Count(u64),
    /// Tumbling windows if `every_ms` equals `length_ms`, and hopping windows otherwise.
    Fixed {
        length_ms: i64,
        every_ms: i64,
    },
    ShiftSchedule(ShiftSchedule),
    /// A session window, which closes after this many milliseconds without a sample.
    Gap(i64),
    /// A window closes when the batch identifier changes.
    Batch,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct EventTimePolicy {
    /// The distance between a key's newest sample and its watermark.
    pub lateness_ms: i64,
    /// If `None`, an idle key's windows stay open until its watermark would have passed their end.
    pub idle_timeout_ms: Option<i64>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ShiftSchedule {
    /// The local start time of each shift, as hour, minute and second.
    pub starts: Vec<[i8; 3]>,
    pub zone: NamedTimeZone,
}

impl WindowSpec {
    /// Returns the bounds of the pane that a sample at `time_ms` opens. The pane of a hopping window is one hop.
    pub fn compute_pane_bounds(&self, time_ms: i64) -> Range<i64> {
        match &self.kind {
            WindowKind::Fixed { every_ms, .. } => {
                let start_ms = time_ms - time_ms.rem_euclid(*every_ms);
                start_ms..start_ms + every_ms
            }
            WindowKind::ShiftSchedule(shifts) => shifts.find_shift_bounds(time_ms),
            WindowKind::Gap(gap_ms) => time_ms..time_ms + gap_ms,
            WindowKind::Count(_) | WindowKind::Batch => time_ms..i64::MAX,
        }
    }

    /// Returns whether window bounds are fixed points in time, independent of the samples.
    pub fn is_aligned(&self) -> bool {
        matches!(self.kind, WindowKind::Fixed { .. } | WindowKind::ShiftSchedule(_))
    }

    /// Returns whether windows are aligned and use receive time, so that they close at the same time for all keys.
    pub fn is_aligned_to_receive_time(&self) -> bool {
        self.event_time.is_none() && self.is_aligned()
    }

    /// Returns whether samples must be sorted by time before they are accumulated.
    #[inline]
    pub fn requires_sorting(&self) -> bool {
        self.event_time.is_some() && (self.is_order_dependent || !self.is_aligned())
    }

    /// Returns the overlap of two consecutive windows, which is 0 except for hopping windows.
    pub fn overlap_ms(&self) -> i64 {
        if let WindowKind::Fixed { length_ms, every_ms } = self.kind { length_ms - every_ms } else { 0 }
    }

    /// Returns how long an idle key without open windows is retained, for its last value or to detect late samples.
    pub fn retention_ms(&self) -> i64 {
        let length_ms = match self.kind {
            WindowKind::Fixed { length_ms, .. } | WindowKind::Gap(length_ms) => length_ms,
            WindowKind::ShiftSchedule(_) | WindowKind::Batch => DAY_MS,
            WindowKind::Count(_) => 0,
        };
        match (self.is_order_dependent, self.event_time) {
            (true, _) => length_ms + 7 * DAY_MS,
            (_, Some(policy)) => length_ms + policy.idle_timeout_ms.unwrap_or(0) + HOUR_MS,
            _ if self.is_aligned() => 0,
            _ => length_ms,
        }
    }
}

impl ShiftSchedule {
    /// Returns the bounds of the shift that contains `time_ms`.
    ///
    /// If daylight saving time skips a shift's start, the start moves forward by the same amount: 02:30 becomes 03:30.
    /// If a start time occurs twice, its first occurrence is used.
    fn find_shift_bounds(&self, time_ms: i64) -> Range<i64> {
        let zone = &self.zone.zone;
        let today = zone.to_datetime(Timestamp::from_millisecond(time_ms).unwrap_or_default()).date();
        let mut bounds = time_ms - 2 * DAY_MS..time_ms + 2 * DAY_MS;
        for day in [today.yesterday(), Ok(today), today.tomorrow()].into_iter().flatten() {
            for &[hour, minute, second] in &self.starts {
                let Ok(time) = Time::new(hour, minute, second, 0) else { continue };
                let Ok(start) = zone.to_timestamp(day.to_datetime(time)) else { continue };
                let start_ms = start.as_millisecond();
                if start_ms <= time_ms {
                    bounds.start = bounds.start.max(start_ms);
                } else {
                    bounds.end = bounds.end.min(start_ms);
                }
            }
        }
        bounds
    }
}
