//! [`CommandExecutor`], which executes control commands. Each result serializes to the command's documented reply.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;

use super::commit_coordinator::CommitCoordinator;
use super::output_batch::OutputBatch;
use super::resubmit::{ResubmitChunk, ResubmitOffsets, ResubmitProgress};
use super::tap::{TapReport, TapRequest};
use crate::config_types::{format_unknown_name, redact_secrets};
use crate::observability::RouteStats;
use crate::route::{ClockReading, Router, StageStats};
use crate::sink::SinkHandle;
use crate::source::CommitPriority;
use crate::stage::FlushScope;

/// The routes or the stream that a command applies to.
#[derive(Clone, Debug)]
pub enum CommandScope {
    AllRoutes,
    Route(String),
    Stream(String),
}

/// The result of `get-stats`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stats {
    pub routes: Vec<RouteStatus>,
    pub streams: Vec<StreamStatus>,
    /// The number of dead letters that rotation has deleted, by route or stream name. The daemon fills it in.
    pub rejected_evicted: BTreeMap<String, u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RouteStatus {
    pub id: String,
    #[serde(flatten)]
    pub stats: RouteStats,
    pub queue_depth: usize,
    pub spooling: bool,
    pub paused: bool,
    pub idle: bool,
    pub stages: Vec<StageStats>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StreamStatus {
    pub name: String,
    pub backlog: u64,
    pub disk_bytes: u64,
    pub exported: u64,
    pub dropped: u64,
    pub failed: u64,
    pub retries: u64,
    /// The number of values that were written as null, by column name.
    pub unusable: BTreeMap<String, u64>,
    pub last_error: Option<String>,
    pub paused: bool,
}

#[derive(Serialize)]
pub struct FlushResult {
    /// The number of messages that the flushed windows emitted.
    pub flushed: u64,
}

/// The names of the routes and streams that `pause` or `resume` applied to.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PauseResult {
    Paused(Vec<String>),
    Resumed(Vec<String>),
}

/// Borrows the parts of the engine that commands use. Each method fails with a message if an argument is invalid.
pub struct CommandExecutor<'a> {
    pub(super) router: &'a mut Router,
    pub(super) outputs: &'a mut OutputBatch,
    pub(super) commits: &'a mut CommitCoordinator,
    pub(super) resubmit_offsets: &'a mut ResubmitOffsets,
    /// False during a reload or a shutdown.
    pub(super) accepts_input: bool,
    pub(super) now: ClockReading,
}

impl CommandExecutor<'_> {
    /// The result contains all streams, unless `scope` names one.
    pub fn get_stats(&self, scope: &CommandScope) -> Result<Stats, String> {
        let (route_indexes, stream_indexes) = self.resolve_scope(scope)?;
        let streams = self.outputs.streams();
        let streams = if stream_indexes.is_empty() { streams } else { &streams[stream_indexes] };
        Ok(Stats {
            routes: route_indexes.map(|index| self.get_route_status(index)).collect(),
            streams: streams.iter().map(|stream| get_stream_status(stream)).collect(),
            rejected_evicted: BTreeMap::new(),
        })
    }

    /// Closes the open time windows. Their results are durable only after the next commit.
    pub fn flush_windows(&mut self, scope: &CommandScope) -> Result<FlushResult, String> {
        let (route_indexes, _) = self.resolve_scope(scope)?;
        self.commits.request(CommitPriority::Urgent);
        Ok(FlushResult { flushed: self.router.flush(FlushScope::TimeWindows, route_indexes, self.outputs) })
    }

    pub fn set_paused(&mut self, scope: &CommandScope, is_paused: bool) -> Result<PauseResult, String> {
        let (route_indexes, stream_indexes) = self.resolve_scope(scope)?;
        let mut names = Vec::new();
        for route in &mut self.router.routes[route_indexes] {
            route.is_paused = is_paused;
            names.push(route.id.clone());
        }
        for stream in &self.outputs.streams()[stream_indexes] {
            stream.set_paused(is_paused);
            names.push(stream.buffer.name().into());
        }
        Ok(if is_paused { PauseResult::Paused(names) } else { PauseResult::Resumed(names) })
    }

    /// Opens the tap `request.id` if necessary, and returns the events that it has recorded since the last call.
    pub fn poll_tap(&mut self, route_id: &str, request: &TapRequest, now_ms: i64) -> Result<TapReport, String> {
        let route_index = self.find_route(route_id)?;
        self.outputs.taps.poll_tap(request, &mut self.router.routes[route_index], now_ms)
    }

    /// Processes as much of `chunk` as time and the route's destinations allow. That is durable only after the next
    /// commit.
    pub fn resubmit_chunk(
        &mut self,
        route_id: &str,
        chunk: &ResubmitChunk,
        is_out_of_time: impl Fn() -> bool,
    ) -> Result<ResubmitProgress, String> {
        let route_index = self.find_route(route_id)?;
        let route = &self.router.routes[route_index];
        if route.is_paused || route.is_idle {
            return Err(format!(
                "route {route_id:?} is paused or idle, so its rejected messages cannot be resubmitted"
            ));
        }
        self.commits.request(CommitPriority::Urgent);
        if !self.accepts_input {
            return Ok(ResubmitProgress { next_offset: chunk.offset, ..ResubmitProgress::default() });
        }
        Ok(self.resubmit_offsets.process_chunk(
            chunk,
            route_index,
            self.router,
            self.outputs,
            self.now.wall_ms,
            is_out_of_time,
        ))
    }

    /// Returns the indexes of the routes and of the streams in `scope`.
    fn resolve_scope(&self, scope: &CommandScope) -> Result<(Range<usize>, Range<usize>), String> {
        match scope {
            CommandScope::AllRoutes => Ok((0..self.router.routes.len(), 0..0)),
            CommandScope::Route(id) => self.find_route(id).map(|index| (index..index + 1, 0..0)),
            CommandScope::Stream(name) => {
                let names = self.outputs.streams().iter().map(|stream| stream.buffer.name());
                find_index("stream", name, names).map(|index| (0..0, index..index + 1))
            }
        }
    }

    fn find_route(&self, route_id: &str) -> Result<usize, String> {
        find_index("route", route_id, self.router.routes.iter().map(|route| route.id.as_str()))
    }

    fn get_route_status(&self, route_index: usize) -> RouteStatus {
        let route = &self.router.routes[route_index];
        RouteStatus {
            id: route.id.clone(),
            stats: route.stats.clone(),
            queue_depth: self.router.queue_depth(route_index) + self.outputs.spool.count_entries(route_index) as usize,
            spooling: route.is_spooling(),
            paused: route.is_paused,
            idle: route.is_idle,
            stages: route.stages().cloned().collect(),
        }
    }
}

fn find_index<'a>(kind: &str, requested: &str, names: impl Iterator<Item = &'a str>) -> Result<usize, String> {
    let names: Vec<_> = names.collect();
    names.iter().position(|name| *name == requested).ok_or_else(|| format_unknown_name(kind, requested, &names))
}

fn get_stream_status(stream: &SinkHandle) -> StreamStatus {
    let buffer = &stream.buffer;
    StreamStatus {
        name: buffer.name().into(),
        backlog: buffer.backlog_count(),
        disk_bytes: buffer.size_bytes(),
        exported: buffer.stats.exported.get(),
        dropped: buffer.stats.dropped.get(),
        failed: buffer.stats.failed.get(),
        retries: buffer.stats.retries.get(),
        unusable: buffer.stats.unusable.get_all(),
        last_error: buffer.stats.last_error.lock().as_deref().map(|error| redact_secrets(error).into_owned()),
        paused: stream.is_paused(),
    }
}
