//! [`SourceState`]: the router's state for one source and, for Kafka, for each of its partitions.

use super::clock::Clock;
use super::deadlines::DeadlineTable;
use super::destination::Destination;
use crate::message::topic::FilterTree;

/// The router's source index for the local broker.
pub const LOCAL_SOURCE_INDEX: usize = 0;
pub const LOCAL_SOURCE_NAME: &str = "local";
/// The name of the pseudo-source whose clock is used by routes that receive input from several sources.
pub const MIXED_SOURCE_NAME: &str = "";

#[derive(Default)]
pub struct SourceState {
    pub name: String,
    /// Maps a topic to the indexes of the routes that subscribe to it on this source.
    pub filters: FilterTree,
    /// The stateful routes that use this source's clock, in topological order. Only they have deadlines.
    pub stateful_routes: Vec<usize>,
    /// The source is paused while any of these destinations is full.
    pub blocking_destinations: Vec<Destination>,
    /// The clock of `default_timers` always runs, because no connection starts and stops it.
    pub follows_wall_clock: bool,
    /// The maximum lookback of the routes that use this source's clock.
    pub lookback_ms: i64,
    /// The timers for messages that belong to no partition.
    pub default_timers: Timers,
    pub partitions: Vec<Partition>,
}

/// A clock, and the deadline of each of a source's `stateful_routes` on that clock.
#[derive(Default)]
pub struct Timers {
    pub clock: Clock,
    pub deadlines: DeadlineTable,
}

/// A Kafka partition. Its stage state is in each keyed route's instance with the same index.
pub struct Partition {
    /// The suffix of the partition's state names, such as `topic/3`.
    pub label: String,
    pub timers: Timers,
    /// This process consumes the partition and has finished rebuilding its windows.
    pub is_assigned: bool,
}

impl SourceState {
    #[inline]
    pub fn timers(&self, partition: Option<usize>) -> &Timers {
        match partition {
            Some(index) => &self.partitions[index].timers,
            None => &self.default_timers,
        }
    }

    #[inline]
    pub fn timers_mut(&mut self, partition: Option<usize>) -> &mut Timers {
        match partition {
            Some(index) => &mut self.partitions[index].timers,
            None => &mut self.default_timers,
        }
    }

    /// Returns timers that run on `clock`, with every stateful route due immediately.
    pub fn create_timers(&self, clock: Clock) -> Timers {
        Timers { clock, deadlines: DeadlineTable::new(self.stateful_routes.len()) }
    }

    /// Takes over the clocks and partitions that this source had before a reload.
    pub fn inherit_state(&mut self, old: SourceState) {
        self.default_timers = self.create_timers(old.default_timers.clock);
        for Partition { label, timers, is_assigned } in old.partitions {
            let timers = self.create_timers(timers.clock);
            self.partitions.push(Partition { label, timers, is_assigned });
        }
    }
}
