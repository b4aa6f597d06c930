//! [`DeliveryBudget`], which stops a route that expands one delivery without bound. A stage such as
//! `split` checks its own output in advance; this budget covers all stages and downstream routes together.

use super::record::Record;
use crate::codec::budget::{MAX_OUTPUT_BYTES, MESSAGE_OVERHEAD_BYTES};
use crate::message::{Arena, Message};

/// The maximum growth of a message's arena while one route processes it.
const MAX_ARENA_GROWTH_BYTES: usize = 128 << 20;
/// A large payload may be sent to this many outputs in addition to [`MAX_OUTPUT_BYTES`].
const FREE_COPY_COUNT: usize = 4;

pub const BUDGET_EXCEEDED_ERROR: &str =
    "this message expands to more than 64 MiB of output or 128 MiB of values; its remaining output was not sent";

/// The output and the memory that a route may still use for the current delivery.
pub struct DeliveryBudget {
    remaining_output_bytes: usize,
    max_arena_bytes: usize,
    /// A stage's output has been discarded.
    pub is_exceeded: bool,
}

impl DeliveryBudget {
    #[inline]
    pub fn new(message: &Message) -> Self {
        DeliveryBudget {
            remaining_output_bytes: MAX_OUTPUT_BYTES + FREE_COPY_COUNT * message.delivery.payload.len(),
            max_arena_bytes: message.arena.allocated_bytes() + MAX_ARENA_GROWTH_BYTES,
            is_exceeded: false,
        }
    }

    #[inline]
    pub fn count_record(&mut self, record: &Record) {
        self.count_output(record.payload.len() + record.topic.len() + record.key.len() + record.meta.len());
    }

    /// Counts one record or dead letter of `size_bytes`.
    #[inline]
    pub fn count_output(&mut self, size_bytes: usize) {
        self.remaining_output_bytes = self.remaining_output_bytes.saturating_sub(size_bytes + MESSAGE_OVERHEAD_BYTES);
    }

    /// Returns whether a stage may emit another message, whose values are in `arena`.
    pub fn admit_message(&mut self, arena: &Arena) -> bool {
        self.is_exceeded |= self.remaining_output_bytes == 0 || arena.allocated_bytes() > self.max_arena_bytes;
        !self.is_exceeded
    }
}
