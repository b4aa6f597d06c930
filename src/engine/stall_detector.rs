//! [`StallDetector`], which tells each buffer whether its sink is stalled and whether it blocks other routes.
//!
//! MQTT acknowledges in order, so backpressure from one buffer stops every route on the same source, and the broker
//! then discards messages without counting them. A buffer that meets both conditions discards its own oldest records
//! instead.

use std::sync::Arc;

use crate::route::{Destination, Route};
use crate::sink::SinkHandle;

const UPDATE_INTERVAL_MS: i64 = 100;
/// A sink that is paused or reports an error is stalled after this long without progress.
const FAILING_TIMEOUT_MS: i64 = 2000;
/// A sink that reports no error may be sending one batch over a slow link, so it gets longer.
const SILENT_TIMEOUT_MS: i64 = 30_000;

pub struct StallDetector {
    streams: Vec<StreamProgress>,
    next_update_ms: i64,
}

struct StreamProgress {
    handle: Arc<SinkHandle>,
    /// The buffer's progress counter at the last update.
    sink_progress: u64,
    /// Since when the sink has been failing or its buffer full, without progress.
    waiting_since_ms: Option<i64>,
    is_stalled: bool,
}

impl StreamProgress {
    fn update(&mut self, now_ms: i64) {
        let buffer = &self.handle.buffer;
        let sink_progress = buffer.overflow.sink_progress();
        if sink_progress != self.sink_progress {
            self.sink_progress = sink_progress;
            self.waiting_since_ms = None;
            self.is_stalled = false;
        }
        let is_nearly_full = buffer.is_nearly_full();
        // With an empty backlog, only another program can free space.
        let is_failing = self.handle.is_paused()
            || buffer.stats.last_error.lock().is_some()
            || (is_nearly_full && buffer.backlog_count() == 0);
        if is_failing || is_nearly_full {
            let timeout_ms = if is_failing { FAILING_TIMEOUT_MS } else { SILENT_TIMEOUT_MS };
            self.is_stalled |= now_ms - *self.waiting_since_ms.get_or_insert(now_ms) >= timeout_ms;
        } else {
            self.waiting_since_ms = None;
        }
    }

    /// Returns whether the stream could take more records only by discarding others.
    fn is_stuck(&self) -> bool {
        self.is_stalled && self.handle.buffer.is_nearly_full()
    }
}

impl StallDetector {
    pub fn new(streams: &[Arc<SinkHandle>]) -> Self {
        let track_stream = |handle: &Arc<SinkHandle>| StreamProgress {
            handle: handle.clone(),
            sink_progress: handle.buffer.overflow.sink_progress(),
            waiting_since_ms: None,
            // A reload must not interrupt a buffer that is already discarding.
            is_stalled: handle.buffer.overflow.is_discarding(),
        };
        StallDetector { streams: streams.iter().map(track_stream).collect(), next_update_ms: i64::MIN }
    }

    /// Updates every buffer's overflow conditions, at most once per [`UPDATE_INTERVAL_MS`].
    pub fn update(&mut self, routes: &[Route], now_ms: i64) {
        if self.streams.is_empty() || now_ms < self.next_update_ms {
            return;
        }
        self.next_update_ms = now_ms + UPDATE_INTERVAL_MS;
        for stream in &mut self.streams {
            stream.update(now_ms);
        }
        let are_stuck: Vec<_> = self.streams.iter().map(StreamProgress::is_stuck).collect();
        for (index, stream) in self.streams.iter().enumerate() {
            let blocks_others = blocks_other_routes(index, routes, &are_stuck);
            stream.handle.buffer.set_overflow_conditions(stream.is_stalled, blocks_others);
        }
    }
}

/// Returns whether a source that waits for the stream `stream_index` also feeds a destination that could take records.
fn blocks_other_routes(stream_index: usize, routes: &[Route], are_stuck: &[bool]) -> bool {
    let subscribed_routes = || routes.iter().filter(|route| !route.filters.is_empty());
    let mut waiting_sources = Vec::new();
    for route in subscribed_routes() {
        if route.max_queue.is_none()
            && route.destinations().contains(&Destination::Stream(stream_index))
            && !waiting_sources.contains(&&route.source)
        {
            waiting_sources.push(&route.source);
        }
    }
    let can_take_records = |destination: &Destination| match *destination {
        Destination::Stream(index) => index != stream_index && !are_stuck[index],
        _ => true,
    };
    subscribed_routes().any(|route| {
        !route.is_paused
            && waiting_sources.contains(&&route.source)
            && route.destinations().iter().any(can_take_records)
    })
}
