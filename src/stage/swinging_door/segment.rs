//! [`SegmentState`], the line segment that the `swingingDoor` stage is extending for one key.
//! The serializable types in this module are stored in the journal.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::message::{Arena, StageTime};
use crate::stage::StageOutput;
use crate::state::keyed_state::KeyState;
use crate::state::{MessageDelta, OwnedMessage};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct DataPoint {
    pub time_ms: i64,
    pub value: f64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SegmentState {
    /// The last emitted point, or `None` if the last emitted value was not a number.
    pub start: Option<DataPoint>,
    /// The latest point. It is emitted unless a later point extends the segment.
    pub end: Option<SegmentEnd>,
    /// The message that contains `end`.
    pub end_message: OwnedMessage,
    pub quality: CompactString,
    /// The time at which a point was last emitted.
    pub emitted_ms: i64,
    /// The time of the key's latest message.
    pub received_ms: i64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SegmentEnd {
    point: DataPoint,
    /// The range of slopes for which a line from the segment's start is within `deviation` of all its points.
    min_slope: f64,
    max_slope: f64,
}

/// The most frequent change to a [`SegmentState`]: its end point is replaced.
#[derive(Default, Serialize, Deserialize)]
pub struct SegmentEdit {
    /// The new start point and the time at which it was emitted, if the previous segment was closed.
    pub new_start: Option<(DataPoint, i64)>,
    pub end: Option<SegmentEnd>,
    pub end_message: MessageDelta,
    /// The time since the key's previous message.
    pub receive_interval_ms: i64,
}

/// The result of [`SegmentState::try_extend`].
#[derive(Clone, Copy, PartialEq)]
pub enum SegmentUpdate {
    /// The point is the segment's new end.
    Extended,
    /// The point has the time of the segment's start, and a value within `deviation` of it.
    Duplicate,
    /// The segment cannot be extended to the point.
    OutOfRange,
}

impl SegmentState {
    /// Extends the segment to `point` if all its earlier points remain within `deviation` of it.
    ///
    /// The classic algorithm only tests that the range of slopes is not empty, which allows an error of twice
    /// `deviation`. This tests that the slope of the line to `point` is inside the range.
    #[inline]
    pub fn try_extend(&mut self, point: DataPoint, deviation: f64) -> SegmentUpdate {
        let Some(start) = self.start else { return SegmentUpdate::OutOfRange };
        let end = self.end.unwrap_or(SegmentEnd { point: start, min_slope: f64::MIN, max_slope: f64::MAX });
        if point.time_ms < end.point.time_ms {
            return SegmentUpdate::OutOfRange;
        }
        let time_delta = (point.time_ms - start.time_ms) as f64;
        let value_delta = point.value - start.value;
        if time_delta == 0.0 && value_delta.abs() <= deviation {
            return SegmentUpdate::Duplicate;
        }
        if !(end.min_slope..=end.max_slope).contains(&(value_delta / time_delta)) {
            return SegmentUpdate::OutOfRange;
        }
        self.end = Some(SegmentEnd {
            point,
            min_slope: end.min_slope.max((value_delta - deviation) / time_delta),
            max_slope: end.max_slope.min((value_delta + deviation) / time_delta),
        });
        SegmentUpdate::Extended
    }

    /// Starts the next segment at the current end point, and emits `end_message` if it contains a message.
    pub fn close_segment(&mut self, now: StageTime, arena: &Arena, next: &mut dyn StageOutput) {
        let Some(end) = self.end.take() else { return };
        self.start = Some(end.point);
        self.emitted_ms = now.epoch_ms;
        if let Some(message) = self.end_message.take(arena, now) {
            next.emit(&message);
        }
    }
}

impl KeyState for SegmentState {
    type Edit = SegmentEdit;

    fn replay_edit(&mut self, edit: SegmentEdit) {
        if let Some((start, emitted_ms)) = edit.new_start {
            self.start = Some(start);
            self.emitted_ms = emitted_ms;
        }
        self.end = edit.end;
        self.received_ms += edit.receive_interval_ms;
        self.end_message.apply_delta(&edit.end_message);
    }
}
