//! [`AckQueue`], which records what each of a source's deliveries waits for before it may be acknowledged.

use std::collections::VecDeque;

/// A point in the progress of commits and local publishes.
#[derive(Clone, Copy)]
pub struct AckBarrier {
    /// This many commits are complete.
    pub commit_count: u64,
    /// Every local publish before this sequence number is either confirmed or stored in the journal.
    pub publish_sequence_number: u64,
}

impl AckBarrier {
    fn is_reached_by(self, durable: AckBarrier) -> bool {
        durable.commit_count >= self.commit_count && durable.publish_sequence_number >= self.publish_sequence_number
    }
}

/// Groups of deliveries, oldest first. MQTT requires acknowledgements in the order of delivery.
#[derive(Default)]
pub struct AckQueue {
    /// The sequence number of each group's last delivery, and the barrier that the group waits for.
    groups: VecDeque<(u64, AckBarrier)>,
}

impl AckQueue {
    /// Makes the deliveries up to `last_sequence_number` that are not yet queued wait for `required`.
    pub fn push_group(&mut self, last_sequence_number: u64, required: AckBarrier) {
        if self.groups.back().is_none_or(|(queued, _)| last_sequence_number > *queued) {
            self.groups.push_back((last_sequence_number, required));
        }
    }

    pub fn can_release(&self, durable: AckBarrier) -> bool {
        self.groups.front().is_some_and(|(_, required)| required.is_reached_by(durable))
    }

    /// Removes the leading groups that `durable` satisfies, and returns the last sequence number among them.
    pub fn release_groups(&mut self, durable: AckBarrier) -> Option<u64> {
        let released = std::iter::from_fn(|| self.groups.pop_front_if(|(_, required)| required.is_reached_by(durable)));
        released.last().map(|(sequence_number, _)| sequence_number)
    }

    /// Makes every queued delivery wait until `commit_count` commits are complete.
    pub fn postpone_all(&mut self, commit_count: u64) {
        for (_, required) in &mut self.groups {
            required.commit_count = commit_count;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_barrier(commit_count: u64, publish_sequence_number: u64) -> AckBarrier {
        AckBarrier { commit_count, publish_sequence_number }
    }

    #[test]
    fn a_group_waits_for_its_commit_its_publishes_and_all_earlier_groups() {
        let mut queue = AckQueue::default();
        queue.push_group(3, create_barrier(1, 2));
        queue.push_group(5, create_barrier(0, 0));
        queue.push_group(9, create_barrier(2, 0));
        assert_eq!(queue.release_groups(create_barrier(0, 2)), None);
        assert_eq!(queue.release_groups(create_barrier(1, 1)), None);
        assert_eq!(queue.release_groups(create_barrier(1, 2)), Some(5));
        queue.postpone_all(3);
        assert!(!queue.can_release(create_barrier(2, 2)));
        assert_eq!(queue.release_groups(create_barrier(3, 2)), Some(9));
    }
}
