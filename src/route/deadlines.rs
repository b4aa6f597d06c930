//! [`DeadlineTable`], which lets a tick visit only the routes that are due.

const NO_DEADLINE: i64 = i64::MAX;

/// The next deadline of each stateful route of a source, in Unix milliseconds.
#[derive(Default)]
pub struct DeadlineTable {
    deadlines_ms: Vec<i64>,
    /// A lower bound of `deadlines_ms`.
    earliest_ms: i64,
}

impl DeadlineTable {
    /// Returns a table of `route_count` routes that are all due immediately.
    pub fn new(route_count: usize) -> Self {
        DeadlineTable { deadlines_ms: vec![0; route_count], earliest_ms: 0 }
    }

    #[inline]
    pub fn set_deadline(&mut self, index: usize, deadline_ms: Option<i64>) {
        self.deadlines_ms[index] = deadline_ms.unwrap_or(NO_DEADLINE);
        self.earliest_ms = self.earliest_ms.min(self.deadlines_ms[index]);
    }

    #[inline]
    pub fn earliest_ms(&self) -> Option<i64> {
        (self.earliest_ms < NO_DEADLINE).then_some(self.earliest_ms)
    }

    /// Returns the first index from `start_index` whose deadline is at or before `now_ms`. If there
    /// is none, it recomputes `earliest_ms`.
    pub fn find_next_due(&mut self, start_index: usize, now_ms: i64) -> Option<usize> {
        let offset = self.deadlines_ms[start_index..].iter().position(|deadline_ms| *deadline_ms <= now_ms);
        if offset.is_none() {
            self.earliest_ms = self.deadlines_ms.iter().copied().min().unwrap_or(NO_DEADLINE);
        }
        Some(start_index + offset?)
    }
}
