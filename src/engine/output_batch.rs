//! [`OutputBatch`], which collects the routes' output for the local broker and for the next commit.

use std::fmt;
use std::sync::Arc;

use super::backpressure::Backpressure;
use super::spool::InputSpool;
use super::tap::TapSet;
use crate::client::{BrokerClient, Publish};
use crate::message::{Arena, Delivery, Field, Value};
use crate::observability::Events;
use crate::route::{Destination, OutputHandler, Qos, Record, ResumePoint, SpoolEntry, TapEvent, Target};
use crate::sink::{SinkHandle, build_publish};
use crate::stage::InputWarning;
use crate::state::append_postcard;
use crate::storage::{Batch, Commit, DeadLetterStore};

/// The serialized size of a record without its topic, key and payload, approximately.
const RECORD_OVERHEAD_BYTES: usize = 32;

pub struct OutputBatch {
    pub backpressure: Backpressure,
    pub taps: TapSet,
    pub spool: InputSpool,
    streams: Vec<Arc<SinkHandle>>,
    northbound: Option<BrokerClient>,
    /// The records and dead letters of the next commit.
    commit: Commit,
    /// Local publishes that may be sent immediately.
    ready_publishes: Vec<Publish>,
    /// Local publishes that may be sent only after the next commit.
    held_publishes: Vec<Publish>,
    /// The route index of each unbuffered northbound publish that was dropped.
    failed_routes: Vec<usize>,
    events: Events,
}

impl OutputBatch {
    pub fn new(streams: Vec<Arc<SinkHandle>>, northbound: Option<BrokerClient>, events: Events) -> Self {
        OutputBatch {
            backpressure: Backpressure::new(streams.iter().map(|stream| stream.buffer.clone())),
            taps: TapSet::default(),
            spool: InputSpool::disabled(),
            commit: create_empty_commit(streams.len()),
            streams,
            northbound,
            ready_publishes: Vec::new(),
            held_publishes: Vec::new(),
            failed_routes: Vec::new(),
            events,
        }
    }

    /// Switches to the destinations of a reload, and keeps the taps and the spool. Requires that the batch is empty.
    pub fn replace_destinations(&mut self, streams: Vec<Arc<SinkHandle>>, northbound: Option<BrokerClient>) {
        let taps = std::mem::take(&mut self.taps);
        let spool = std::mem::replace(&mut self.spool, InputSpool::disabled());
        *self = OutputBatch { taps, spool, ..Self::new(streams, northbound, self.events.clone()) };
    }

    pub fn streams(&self) -> &[Arc<SinkHandle>] {
        &self.streams
    }

    /// Returns whether there is nothing to commit.
    pub fn is_empty(&self) -> bool {
        self.backpressure.batch_bytes() == 0
    }

    pub fn has_ready_publishes(&self) -> bool {
        !self.ready_publishes.is_empty()
    }

    pub fn has_held_publishes(&self) -> bool {
        !self.held_publishes.is_empty()
    }

    pub fn take_ready_publishes(&mut self) -> impl Iterator<Item = Publish> {
        self.ready_publishes.drain(..)
    }

    pub fn take_failed_routes(&mut self) -> impl Iterator<Item = usize> {
        self.failed_routes.drain(..)
    }

    /// Starts a new batch. Returns the old one as a commit, with the publishes that wait for that commit.
    pub fn seal(&mut self, is_snapshot: bool, wall_ms: i64) -> (Commit, Vec<Publish>) {
        let commit = std::mem::replace(&mut self.commit, create_empty_commit(self.streams.len()));
        // Records alone are synced as their buffers' `fsync` settings require.
        let sync_state = self.is_empty() || !commit.dead_letters.is_empty();
        self.backpressure.begin_commit();
        (Commit { is_snapshot, wall_ms, sync_state, ..commit }, std::mem::take(&mut self.held_publishes))
    }

    /// Adds the lines that `write_lines` appends to the dead-letter file of `route_id`.
    pub fn append_dead_letters(&mut self, route_id: &str, write_lines: impl FnOnce(&mut Vec<u8>)) {
        let lines = self.commit.dead_letters.entry(route_id.into()).or_default();
        let previous_size = lines.len();
        write_lines(lines);
        self.backpressure.add_batch_bytes(lines.len() - previous_size);
    }

    fn append_failed_delivery(&mut self, route_id: &str, delivery: &Delivery, error: &str, extra_field: Option<Field>) {
        self.append_dead_letters(route_id, |lines| {
            DeadLetterStore::encode_line_with_field(delivery, error, extra_field, lines)
        });
        self.emit_route_error(route_id, delivery.topic, error, format_args!("written to rejected/{route_id}.jsonl"));
    }

    fn emit_route_error(&self, route_id: &str, topic: &str, error: &str, outcome: fmt::Arguments) {
        let context = [("route", route_id), ("topic", topic)];
        self.events.emit("route-error", &context, format_args!("{error:.300} (on {topic}; {outcome})"));
    }
}

impl OutputHandler for OutputBatch {
    #[inline]
    fn send_record(&mut self, route_index: usize, _: &Target, destination: Destination, record: &Record) {
        match destination {
            Destination::Local { qos, after_commit } => {
                let publish = build_publish(record, qos == Qos::AtLeastOnce, route_index as u32);
                self.backpressure.add_local_publish(publish.size_bytes());
                if after_commit {
                    self.backpressure.add_batch_bytes(publish.size_bytes());
                    self.held_publishes.push(publish);
                } else {
                    self.ready_publishes.push(publish);
                }
            }
            Destination::Northbound => {
                let is_queued =
                    self.northbound.as_ref().is_some_and(|client| client.try_publish(build_publish(record, false, 0)));
                if !is_queued {
                    self.failed_routes.push(route_index);
                }
            }
            Destination::Stream(index) if self.backpressure.is_rejecting(index) => {
                self.streams[index].buffer.stats.dropped.add(1)
            }
            Destination::Stream(index) => {
                let estimated_size =
                    record.payload.len() + record.topic.len() + record.key.len() + RECORD_OVERHEAD_BYTES;
                let size_bytes =
                    self.commit.batches[index].push(estimated_size, |output| append_postcard(record, output));
                self.backpressure.add_stream_record(index, size_bytes);
            }
        }
    }

    fn is_full(&self, destination: Destination) -> bool {
        self.backpressure.is_full(destination)
    }

    fn reject_message(&mut self, route_id: &str, delivery: &Delivery, error: &str) {
        self.append_failed_delivery(route_id, delivery, error, None);
    }

    fn write_dead_letter(&mut self, route_id: &str, delivery: &Delivery, error: &str, resume_point: &ResumePoint) {
        let arena = Arena::new();
        let resume_point = serde_json::json!(resume_point);
        self.append_failed_delivery(
            route_id,
            delivery,
            error,
            Some(("resume", Value::from_json(&arena, &resume_point))),
        );
    }

    fn report_error(&mut self, route_id: &str, delivery: &Delivery, error: &str, target: &Target) {
        self.emit_route_error(route_id, delivery.topic, error, format_args!("sent to {target}"));
    }

    fn spool_entry(&mut self, route_index: usize, entry: &SpoolEntry) {
        let size_bytes = self.spool.push_entry(route_index, entry);
        self.backpressure.add_batch_bytes(size_bytes);
    }

    fn report_warning(&mut self, route_id: &str, stage_place: &str, warning: &InputWarning) {
        let path = warning.path().to_string();
        // Events are rate-limited by their first context entry, so it distinguishes stages and paths.
        let input = format!("{route_id}/{stage_place}/{path}");
        let context = [("input", input.as_str()), ("route", route_id), ("stage", stage_place), ("path", &path)];
        self.events.emit(warning.event_type(), &context, warning);
    }

    fn record_tap_event(&mut self, event: &TapEvent) {
        self.taps.record_event(event);
    }
}

fn create_empty_commit(stream_count: usize) -> Commit {
    Commit { batches: (0..stream_count).map(|_| Batch::default()).collect(), ..Commit::default() }
}
