//! A channel that transfers borrowed items between threads. [`BatchSender`] serializes the items into a batch, and
//! [`BatchReceiver`] deserializes them without copying.
//!
//! The receiver returns each batch for reuse, because allocating a new one would cost more than filling it.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use serde::{Deserialize, Serialize};

use crate::state::append_postcard;

/// The size at which the sender sends a batch.
const BATCH_BYTES: usize = 128 << 10;
/// The total number of batches, which bounds the memory use of the channel.
const BATCH_COUNT: usize = 4;

/// One end of the channel. It owns one batch at a time.
struct ChannelEndpoint {
    batch: Vec<u8>,
    sender: SyncSender<Vec<u8>>,
    receiver: Receiver<Vec<u8>>,
}

impl ChannelEndpoint {
    /// Sends the current batch to the other end, and waits for one in return. Returns false if that end was dropped.
    fn swap_batch(&mut self) -> bool {
        self.sender.send(std::mem::take(&mut self.batch)).ok();
        let Ok(batch) = self.receiver.recv() else { return false };
        self.batch = batch;
        true
    }
}

pub struct BatchSender {
    endpoint: ChannelEndpoint,
    is_connected: bool,
}

pub struct BatchReceiver {
    endpoint: ChannelEndpoint,
}

pub fn create_batch_channel() -> (BatchSender, BatchReceiver) {
    let (full_sender, full_receiver) = sync_channel(BATCH_COUNT);
    let (empty_sender, empty_receiver) = sync_channel(BATCH_COUNT);
    // Each endpoint starts with one batch, and the others are queued as empty.
    for _ in 2..BATCH_COUNT {
        empty_sender.send(Vec::new()).ok();
    }
    let sending_end = ChannelEndpoint { batch: Vec::new(), sender: full_sender, receiver: empty_receiver };
    let receiving_end = ChannelEndpoint { batch: Vec::new(), sender: empty_sender, receiver: full_receiver };
    (BatchSender { endpoint: sending_end, is_connected: true }, BatchReceiver { endpoint: receiving_end })
}

impl BatchSender {
    /// Appends `item` to the current batch, and sends the batch if it is full.
    pub fn push(&mut self, item: &impl Serialize) {
        append_postcard(item, &mut self.endpoint.batch);
        if self.endpoint.batch.len() >= BATCH_BYTES {
            self.flush();
        }
    }

    /// Sends the current batch unless it is empty. Blocks while the receiver has all the other batches.
    pub fn flush(&mut self) {
        if !self.endpoint.batch.is_empty() {
            self.is_connected = self.endpoint.swap_batch();
        }
    }

    /// Returns false once a flush has detected that the receiver was dropped.
    pub fn is_connected(&self) -> bool {
        self.is_connected
    }
}

impl Drop for BatchSender {
    fn drop(&mut self) {
        self.flush();
    }
}

impl BatchReceiver {
    /// Waits for the next batch and returns its items. Returns `None` after the last batch of a dropped sender.
    pub fn receive_batch<'a, T: Deserialize<'a>>(&'a mut self) -> Option<impl Iterator<Item = T>> {
        self.endpoint.batch.clear();
        if !self.endpoint.swap_batch() {
            return None;
        }
        let mut unread = self.endpoint.batch.as_slice();
        Some(std::iter::from_fn(move || {
            if unread.is_empty() {
                return None;
            }
            let (item, rest) = postcard::take_from_bytes(unread).expect("the sender serialized the same type");
            unread = rest;
            Some(item)
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delivers_all_items_in_order() {
        let (mut sender, mut receiver) = create_batch_channel();
        let expected: Vec<u64> = (0..(BATCH_BYTES * BATCH_COUNT) as u64).collect();
        let mut received = Vec::new();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for item in &expected {
                    sender.push(item);
                }
                drop(sender);
            });
            while let Some(items) = receiver.receive_batch::<u64>() {
                received.extend(items);
            }
        });
        assert!(received == expected);
    }

    #[test]
    fn sender_detects_dropped_receiver() {
        let (mut sender, receiver) = create_batch_channel();
        drop(receiver);
        for item in 0..BATCH_COUNT {
            sender.push(&item);
            sender.flush();
        }
        assert!(!sender.is_connected());
    }
}
