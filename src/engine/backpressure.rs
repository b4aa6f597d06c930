//! [`Backpressure`], which tracks how full each destination is and decides whether a source must wait.

use std::sync::Arc;

use crate::route::Destination;
use crate::storage::Buffer;
use crate::storage::buffer::OverflowPolicy;

/// Every source waits while the next commit contains this many bytes.
const MAX_BATCH_BYTES: usize = 8 << 20;

/// The local broker counts as full while this many bytes of publishes are unconfirmed.
const MAX_UNCONFIRMED_BYTES: usize = 8 << 20;
/// A discarding buffer accepts commits of at least this size, even if its disk allows it no space.
const MIN_DISCARDING_COMMIT_BYTES: u64 = 64 << 10;

pub struct Backpressure {
    streams: Vec<StreamCapacity>,
    /// [`MAX_BATCH_BYTES`], or less on a small disk, so that a commit that exceeds a limit still fits in the reserve.
    max_batch_bytes: usize,
    batch_bytes: usize,
    unconfirmed_bytes: usize,
    /// Whether the selected source waits when the local broker is full.
    is_local_blocking: bool,
    /// Whether the selected source must wait. It is updated with each output, so that reading it costs nothing.
    is_blocked: bool,
}

struct StreamCapacity {
    buffer: Arc<Buffer>,
    /// Whether the selected source waits when this stream is full.
    is_blocking: bool,
    /// The buffer's free capacity at the last refresh. A discarding buffer frees space only after each commit, so for
    /// it this limits the size of a commit.
    available_bytes: u64,
    /// The uncompressed size of the stream's records in the next commit.
    uncommitted_bytes: u64,
    /// The uncompressed size of the stream's records in the commit in progress.
    committing_bytes: u64,
}

impl StreamCapacity {
    fn is_rejecting(&self) -> bool {
        self.available_bytes == 0 && self.buffer.config().on_full == Some(OverflowPolicy::RejectNew)
    }

    fn is_full(&self) -> bool {
        self.uncommitted_bytes + self.committing_bytes >= self.available_bytes && !self.is_rejecting()
    }
}

impl Backpressure {
    pub fn new(buffers: impl Iterator<Item = Arc<Buffer>>) -> Self {
        let streams = buffers.map(|buffer| StreamCapacity {
            buffer,
            is_blocking: false,
            available_bytes: 0,
            uncommitted_bytes: 0,
            committing_bytes: 0,
        });
        let streams: Vec<_> = streams.collect();
        let reserves = streams.iter().filter_map(|stream| stream.buffer.overflow.disk_reserve_bytes());
        let max_batch_bytes = reserves.map(|bytes| bytes.div_ceil(8) as usize).fold(MAX_BATCH_BYTES, usize::min);
        Backpressure {
            streams,
            max_batch_bytes,
            batch_bytes: 0,
            unconfirmed_bytes: 0,
            is_local_blocking: false,
            is_blocked: false,
        }
    }

    /// Reads each buffer's free capacity. `unconfirmed_bytes` is the size of the local broker's outbox.
    pub fn refresh(&mut self, unconfirmed_bytes: usize) {
        for stream in &mut self.streams {
            let buffer = &stream.buffer;
            stream.available_bytes = if buffer.overflow.is_discarding() {
                (buffer.capacity_bytes() / 8).max(MIN_DISCARDING_COMMIT_BYTES)
            } else {
                buffer.available_bytes()
            };
        }
        self.unconfirmed_bytes = unconfirmed_bytes;
    }

    /// Makes [`Self::is_blocked`] refer to the source whose routes wait for `blocking_destinations`.
    pub fn select_source(&mut self, blocking_destinations: &[Destination]) {
        self.is_local_blocking = false;
        for stream in &mut self.streams {
            stream.is_blocking = false;
        }
        for destination in blocking_destinations {
            match destination {
                Destination::Local { .. } => self.is_local_blocking = true,
                Destination::Stream(index) => self.streams[*index].is_blocking = true,
                Destination::Northbound => {}
            }
        }
        self.is_blocked = self.blocks(blocking_destinations);
    }

    /// Makes the selected source wait regardless of its destinations.
    pub fn block_source(&mut self) {
        self.is_blocked = true;
    }

    /// Returns whether the selected source must wait.
    #[inline]
    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    /// Returns whether a source whose routes wait for `blocking_destinations` must wait.
    pub fn blocks(&self, blocking_destinations: &[Destination]) -> bool {
        self.batch_bytes >= self.max_batch_bytes
            || blocking_destinations.iter().any(|destination| self.is_full(*destination))
    }

    pub fn is_full(&self, destination: Destination) -> bool {
        match destination {
            Destination::Local { .. } => self.unconfirmed_bytes >= MAX_UNCONFIRMED_BYTES,
            Destination::Northbound => false,
            Destination::Stream(index) => self.streams[index].is_full(),
        }
    }

    pub fn has_full_stream(&self) -> bool {
        self.streams.iter().any(StreamCapacity::is_full)
    }

    /// Returns whether the stream's buffer is full and has the policy `rejectNew`.
    #[inline]
    pub fn is_rejecting(&self, stream_index: usize) -> bool {
        self.streams[stream_index].is_rejecting()
    }

    pub fn batch_bytes(&self) -> usize {
        self.batch_bytes
    }

    /// Returns whether the next commit should start now, because it is large or has filled a buffer.
    pub fn is_commit_threshold_reached(&self) -> bool {
        // Beyond a quarter of the limit, a larger commit would be no more efficient.
        self.batch_bytes >= self.max_batch_bytes / 4
            || self.streams.iter().any(|stream| stream.uncommitted_bytes > 0 && stream.is_full())
    }

    #[inline]
    pub fn add_batch_bytes(&mut self, size_bytes: usize) {
        self.batch_bytes += size_bytes;
        self.is_blocked |= self.batch_bytes >= self.max_batch_bytes;
    }

    #[inline]
    pub fn add_local_publish(&mut self, size_bytes: usize) {
        self.unconfirmed_bytes += size_bytes;
        self.is_blocked |= self.is_local_blocking && self.unconfirmed_bytes >= MAX_UNCONFIRMED_BYTES;
    }

    #[inline]
    pub fn add_stream_record(&mut self, stream_index: usize, size_bytes: usize) {
        let stream = &mut self.streams[stream_index];
        stream.uncommitted_bytes += size_bytes as u64;
        self.is_blocked |= stream.is_blocking && stream.is_full();
        self.add_batch_bytes(size_bytes);
    }

    pub fn begin_commit(&mut self) {
        self.batch_bytes = 0;
        for stream in &mut self.streams {
            stream.committing_bytes = std::mem::take(&mut stream.uncommitted_bytes);
        }
    }

    pub fn handle_commit(&mut self) {
        for stream in &mut self.streams {
            stream.committing_bytes = 0;
        }
    }
}
