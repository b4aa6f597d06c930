//! [`TimerQueue`], which orders the timers of a `KeyedState` by deadline.

use std::collections::BTreeMap;

/// A timer in a [`TimerQueue`]. Timers with equal deadlines expire in the order of their insertion.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimerHandle {
    pub deadline_ms: i64,
    sequence_number: u64,
}

#[derive(Default)]
pub struct TimerQueue {
    slots_by_timer: BTreeMap<TimerHandle, usize>,
    last_sequence_number: u64,
    /// The deadline of the first timer. It is cached because it is read for every message.
    next_deadline_ms: Option<i64>,
}

impl TimerQueue {
    #[inline]
    pub fn next_deadline_ms(&self) -> Option<i64> {
        self.next_deadline_ms
    }

    pub fn insert(&mut self, slot: usize, deadline_ms: i64) -> TimerHandle {
        self.last_sequence_number += 1;
        let timer = TimerHandle { deadline_ms, sequence_number: self.last_sequence_number };
        self.slots_by_timer.insert(timer, slot);
        self.update_next_deadline();
        timer
    }

    pub fn remove(&mut self, timer: TimerHandle) {
        self.slots_by_timer.remove(&timer);
        self.update_next_deadline();
    }

    /// Removes the first timer if its deadline is at or before `now_ms`. Returns its slot and its deadline.
    #[inline]
    pub fn pop_due(&mut self, now_ms: i64) -> Option<(usize, i64)> {
        if self.next_deadline_ms? > now_ms {
            return None;
        }
        let (timer, slot) = self.slots_by_timer.pop_first()?;
        self.update_next_deadline();
        Some((slot, timer.deadline_ms))
    }

    /// Returns the slots of all timers in the order of their expiry.
    pub fn iter_slots(&self) -> impl Iterator<Item = usize> {
        self.slots_by_timer.values().copied()
    }

    fn update_next_deadline(&mut self) {
        self.next_deadline_ms = self.slots_by_timer.first_key_value().map(|(timer, _)| timer.deadline_ms);
    }
}
