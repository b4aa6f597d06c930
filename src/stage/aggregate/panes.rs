//! [`Pane`], a time range that is accumulating samples, and [`PaneQueue`], the open panes of a `WindowState`.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::summary::WindowSummary;

/// An open window, or one hop of a hopping window. Stored in the journal.
#[derive(Serialize, Deserialize)]
pub struct Pane {
    pub bounds: Range<i64>,
    /// The time of the last sample, which is the end of a count, gap or batch window.
    pub last_ms: i64,
    /// Whether this is the remainder of a pane that was closed early.
    pub is_partial: bool,
    pub summary: WindowSummary,
}

/// A key's open panes in time order. Serialized as one sequence.
///
/// Nearly every sample is added to the latest pane, so that pane is stored inline to avoid a cache miss.
#[derive(Default)]
pub struct PaneQueue {
    earlier: VecDeque<Pane>,
    latest: Option<Pane>,
}

impl PaneQueue {
    #[inline]
    pub fn first(&self) -> Option<&Pane> {
        self.earlier.front().or(self.latest.as_ref())
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Pane> {
        self.earlier.iter_mut().chain(&mut self.latest)
    }

    /// Removes and returns the first pane if it ends at `end_ms`.
    pub fn take_ending_at(&mut self, end_ms: i64) -> Option<Pane> {
        if self.first()?.bounds.end != end_ms {
            return None;
        }
        self.earlier.pop_front().or_else(|| self.latest.take())
    }

    /// Returns the pane that contains `time_ms`. If there is none, inserts the result of `create_pane`.
    #[inline]
    pub fn get_or_insert_with(&mut self, time_ms: i64, create_pane: impl FnOnce() -> Pane) -> &mut Pane {
        if self.latest.as_ref().is_some_and(|latest| time_ms < latest.bounds.start) {
            let index = self.earlier.partition_point(|pane| pane.bounds.end <= time_ms);
            if self.earlier.get(index).is_none_or(|pane| time_ms < pane.bounds.start) {
                self.earlier.insert(index, create_pane());
            }
            return &mut self.earlier[index];
        }
        if self.latest.as_ref().is_some_and(|latest| latest.bounds.end <= time_ms) {
            // Most keys have at most one earlier pane, and a `VecDeque` would initially allocate four.
            if self.earlier.capacity() == 0 {
                self.earlier.reserve_exact(1);
            }
            self.earlier.extend(self.latest.take());
        }
        self.latest.get_or_insert_with(create_pane)
    }
}

impl Serialize for PaneQueue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.earlier.iter().chain(&self.latest))
    }
}

impl<'de> Deserialize<'de> for PaneQueue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut earlier = VecDeque::deserialize(deserializer)?;
        let latest = earlier.pop_back();
        earlier.shrink_to_fit();
        Ok(PaneQueue { earlier, latest })
    }
}
