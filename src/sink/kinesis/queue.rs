//! [`RequestQueue`], which groups the records of one delivery into `PutRecords` requests.
//!
//! Kinesis does not order the records of a request, and any of them can fail. To preserve order, a record is sent only
//! after the previous record with the same key is confirmed.

use std::collections::{HashMap, VecDeque};

use xxhash_rust::xxh3::xxh3_64;

use crate::sink::BatchConfig;

const MAX_REQUEST_RECORDS: usize = 500;
const MAX_REQUEST_BYTES: usize = 5 << 20;
/// Every stream accepts records up to this size. The stream's settings decide whether it accepts a larger one, so
/// each larger record is sent in a separate request.
pub const SAFE_RECORD_BYTES: usize = 1 << 20;
/// Limits the records per key in one delivery, because each of them needs a round trip.
const MAX_ROUND_TRIPS: usize = 64;

#[derive(Default)]
pub struct QueueEntry {
    /// The record's offset in the buffer.
    pub offset: u64,
    pub key: String,
    pub data: Vec<u8>,
}

impl QueueEntry {
    pub fn size_bytes(&self) -> usize {
        self.key.len() + self.data.len()
    }
}

/// An entry's index in the order of [`RequestQueue::push`].
pub type EntryIndex = usize;

#[derive(Default)]
pub struct RequestQueue {
    nodes: Vec<ChainNode>,
    /// The entries that have no unconfirmed predecessor.
    ready: VecDeque<EntryIndex>,
    chains_by_key_hash: HashMap<u64, KeyChain>,
    max_chain_length: usize,
}

struct ChainNode {
    entry: QueueEntry,
    /// The next entry with the same key.
    next_index: Option<EntryIndex>,
}

/// The linked list of one key's ordered entries.
#[derive(Default)]
struct KeyChain {
    last_index: EntryIndex,
    length: usize,
}

impl RequestQueue {
    /// Adds `entry`. If `is_ordered` is set, later entries with the same key wait for its completion.
    pub fn push(&mut self, entry: QueueEntry, is_ordered: bool) {
        let index = self.nodes.len();
        let chain = self.chains_by_key_hash.entry(xxh3_64(entry.key.as_bytes())).or_default();
        if chain.length == 0 {
            self.ready.push_back(index);
        } else {
            self.nodes[chain.last_index].next_index = Some(index);
        }
        chain.last_index = index;
        chain.length += usize::from(is_ordered);
        self.max_chain_length = self.max_chain_length.max(chain.length);
        self.nodes.push(ChainNode { entry, next_index: None });
    }

    pub fn is_full(&self) -> bool {
        self.max_chain_length >= MAX_ROUND_TRIPS
    }

    /// Removes the ready entries of one request within `limits`, and returns their indexes and the entries.
    /// Returns `None` if no entry is ready.
    pub fn take_request(&mut self, limits: &BatchConfig) -> Option<(Vec<EntryIndex>, Vec<QueueEntry>)> {
        let max_bytes = MAX_REQUEST_BYTES.min(limits.max_bytes);
        let max_records = MAX_REQUEST_RECORDS.min(limits.max_records.get());
        let mut indexes = Vec::new();
        let mut entries = Vec::new();
        let mut request_bytes = 0;
        while let Some(&index) = self.ready.front() {
            let entry_bytes = self.nodes[index].entry.size_bytes();
            let is_within_limits = entry_bytes <= SAFE_RECORD_BYTES && request_bytes + entry_bytes <= max_bytes;
            if !is_within_limits && !indexes.is_empty() {
                break;
            }
            self.ready.pop_front();
            indexes.push(index);
            entries.push(std::mem::take(&mut self.nodes[index].entry));
            request_bytes += entry_bytes;
            if !is_within_limits || indexes.len() >= max_records {
                break;
            }
        }
        (!indexes.is_empty()).then_some((indexes, entries))
    }

    /// Marks the entry at `index` as delivered or rejected, which makes the next entry with its key ready.
    pub fn complete_entry(&mut self, index: EntryIndex) {
        if let Some(next_index) = self.nodes[index].next_index {
            self.ready.push_back(next_index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_queue(entries: &[(&str, usize)], is_ordered: bool) -> RequestQueue {
        let mut queue = RequestQueue::default();
        for &(key, size_bytes) in entries {
            queue.push(QueueEntry { offset: 0, key: key.into(), data: vec![0; size_bytes] }, is_ordered);
        }
        queue
    }

    fn take_requests(queue: &mut RequestQueue) -> Vec<Vec<EntryIndex>> {
        std::iter::from_fn(|| queue.take_request(&BatchConfig::default())).map(|(indexes, _)| indexes).collect()
    }

    #[test]
    fn entry_waits_only_for_earlier_entries_with_its_key() {
        let mut queue = build_queue(&[("a", 1), ("a", 1), ("b", 1), ("a", 1), ("b", 1)], true);
        assert_eq!(take_requests(&mut queue), [[0, 2]]);
        queue.complete_entry(2);
        assert_eq!(take_requests(&mut queue), [[4]]);
        queue.complete_entry(0);
        assert_eq!(take_requests(&mut queue), [[1]]);
    }

    #[test]
    fn requests_respect_the_byte_and_record_limits() {
        let sizes = [1, 2_000_000, 1_000_000, 1_000_000, 1_000_000, 1_000_000, 1_000_000, 1];
        let split_by_bytes = take_requests(&mut build_queue(&sizes.map(|size| ("a", size)), false));
        assert_eq!(split_by_bytes, [vec![0], vec![1], vec![2, 3, 4, 5], vec![6, 7]]);
        let split_by_count = take_requests(&mut build_queue(&[("a", 1); 501], false));
        assert_eq!(split_by_count.iter().map(Vec::len).collect::<Vec<_>>(), [500, 1]);
    }
}
