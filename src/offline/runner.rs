//! [`OfflineRunner`]: runs routes on a virtual clock and reports their results to an [`OutputObserver`].

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use crate::codec;
use crate::message::{Arena, Delivery, ProcessorIdentity, Value};
use crate::route::{
    ClockReading, Destination, LOCAL_SOURCE_INDEX, OutputHandler, Record, Route, RouteSpec, Router, TapEvent, Target,
};
use crate::stage::FlushScope;

/// A message that a route sent to a target.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct OfflineOutput<'a> {
    pub route: &'a str,
    /// The target in its config form, such as `stream:archive`.
    pub target: &'a str,
    /// The stream's index in the plan. The northbound broker's buffer has the index after the last stream.
    pub stream_index: Option<usize>,
    #[serde(borrow)]
    pub record: Record<'a>,
    /// The virtual time at which the route sent the message, in Unix milliseconds.
    pub at_ms: i64,
}

impl<'a> OfflineOutput<'a> {
    /// Returns `{route, target, topic, message}`, with the message in its JSON view.
    pub fn to_value(&self, arena: &'a Arena) -> Value<'a> {
        let message = self.record.decode_message(arena).map(|message| codec::to_json_view(&message));
        let fields = [
            ("route", Value::Str(self.route)),
            ("target", Value::Str(self.target)),
            ("topic", Value::Str(self.record.topic)),
            ("message", message.unwrap_or(Value::Bytes(self.record.payload))),
        ];
        Value::from_fields(arena, fields)
    }
}

/// Receives the results of an [`OfflineRunner`].
pub trait OutputObserver {
    fn on_output(&mut self, output: &OfflineOutput);

    /// Called for a message that the daemon would have written to the route's dead-letter file.
    fn on_rejected(&mut self, route_id: &str, delivery: &Delivery, error: &str);

    /// Called for each event in a route that was passed to [`OfflineRunner::tap_route`].
    fn on_tap_event(&mut self, _event: &TapEvent) {}
}

/// Runs routes without brokers or a disk. Only the timestamps of its input advance its clock.
pub struct OfflineRunner<O> {
    router: Router,
    adapter: ObserverAdapter<O>,
    is_started: bool,
}

/// Passes the router's output to `observer`, with names in place of indexes.
struct ObserverAdapter<O> {
    observer: O,
    route_ids: Vec<String>,
    /// A reusable buffer for the text of the target.
    target: String,
    now: ClockReading,
}

impl<O: OutputObserver> OfflineRunner<O> {
    /// Instantiates `specs` with empty state. All routes receive the same input, whatever their `source`.
    pub fn new(mut specs: Vec<RouteSpec>, identity: ProcessorIdentity, observer: O) -> Self {
        specs.iter_mut().for_each(RouteSpec::use_local_source);
        let route_ids = specs.iter().map(|spec| spec.id.clone()).collect();
        let adapter = ObserverAdapter { observer, route_ids, target: String::new(), now: ClockReading::default() };
        OfflineRunner { router: Router::new(specs, identity), adapter, is_started: false }
    }

    pub fn observer_mut(&mut self) -> &mut O {
        &mut self.adapter.observer
    }

    /// Enables tap events for the route `route_id`. Returns false if there is no such route.
    pub fn tap_route(&mut self, route_id: &str) -> bool {
        let Some(route) = self.router.routes.iter_mut().find(|route| route.id == route_id) else { return false };
        route.is_tapped = true;
        true
    }

    /// Advances the clock to the delivery's `recv_ms`, and runs the delivery through the routes.
    #[inline]
    pub fn push(&mut self, delivery: &Delivery) {
        if delivery.recv_ms != self.adapter.now.wall_ms || !self.is_started {
            self.advance_to(delivery.recv_ms);
        }
        self.router.push(LOCAL_SOURCE_INDEX, delivery, false, &mut self.adapter);
    }

    /// Advances the clock to `wall_ms`, and stops at each deadline before it. An earlier `wall_ms` is
    /// handled as a backward step of the wall clock.
    pub fn advance_to(&mut self, wall_ms: i64) {
        if !self.is_started {
            self.is_started = true;
            self.adapter.now.wall_ms = wall_ms;
            let clock = self.router.clock_mut(LOCAL_SOURCE_INDEX);
            clock.reset_to(wall_ms, self.adapter.now);
            clock.resume();
        }
        loop {
            let now = &mut self.adapter.now;
            let delay_ms = self.router.next_deadline_in_ms();
            let next_ms = delay_ms.map_or(wall_ms, |delay_ms| wall_ms.min(now.wall_ms + delay_ms.max(1)));
            *now = ClockReading { wall_ms: next_ms, monotonic_ms: now.monotonic_ms + (next_ms - now.wall_ms).max(0) };
            self.router.advance_clocks(*now, &mut self.adapter);
            if next_ms == wall_ms {
                return;
            }
        }
    }

    /// Flushes the open windows, as the daemon does at shutdown. Returns the observer, and the routes
    /// with their counters.
    pub fn finish(mut self) -> (O, Vec<Route>) {
        self.router.flush(FlushScope::AllWindows, 0..self.router.routes.len(), &mut self.adapter);
        (self.adapter.observer, self.router.routes)
    }
}

impl<O: OutputObserver> OutputHandler for ObserverAdapter<O> {
    fn send_record(&mut self, route_index: usize, target: &Target, destination: Destination, record: &Record) {
        self.target.clear();
        _ = write!(self.target, "{target}");
        self.observer.on_output(&OfflineOutput {
            route: &self.route_ids[route_index],
            target: &self.target,
            stream_index: if let Destination::Stream(index) = destination { Some(index) } else { None },
            record: *record,
            at_ms: self.now.wall_ms,
        });
    }

    fn is_full(&self, _: Destination) -> bool {
        false
    }

    fn reject_message(&mut self, route_id: &str, delivery: &Delivery, error: &str) {
        self.observer.on_rejected(route_id, delivery, error);
    }

    fn record_tap_event(&mut self, event: &TapEvent) {
        self.observer.on_tap_event(event);
    }
}
