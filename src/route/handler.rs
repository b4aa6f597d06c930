//! [`OutputHandler`], through which the router passes records, failures and tap events to its caller.

use super::destination::Destination;
use super::record::Record;
use super::resume::ResumePoint;
use super::spool::SpoolEntry;
use super::tap::TapEvent;
use crate::message::Delivery;
use crate::stage::{InputWarning, Target};

/// Receives everything that the routes produce.
pub trait OutputHandler {
    /// Sends `record` to `destination`, which the route's config names as `target`. `route_index`
    /// is an index into [`super::Router::routes`].
    fn send_record(&mut self, route_index: usize, target: &Target, destination: Destination, record: &Record);

    /// Returns whether `destination` has no capacity for further records.
    fn is_full(&self, destination: Destination) -> bool;

    /// Stores a failed message that cannot be resubmitted, together with `error`.
    fn reject_message(&mut self, route_id: &str, delivery: &Delivery, error: &str);

    /// Stores a failed message that [`super::Router::resubmit`] can process again from `resume_point`.
    fn write_dead_letter(&mut self, route_id: &str, delivery: &Delivery, error: &str, _resume_point: &ResumePoint) {
        self.reject_message(route_id, delivery, error);
    }

    /// Called after a failed message was sent to `target`, the route's `onError`.
    fn report_error(&mut self, _route_id: &str, _delivery: &Delivery, _error: &str, _target: &Target) {}

    /// Queues `entry` for the route at `route_index`, which was passed to [`super::Router::start_spooling`].
    fn spool_entry(&mut self, _route_index: usize, _entry: &SpoolEntry) {
        unreachable!("a handler without a spool never starts spooling");
    }

    /// Called for a problem with the input of the stage at `stage_place` that does not fail the message.
    fn report_warning(&mut self, _route_id: &str, _stage_place: &str, _warning: &InputWarning) {}

    /// Called for each event in a route while its [`super::Route::is_tapped`] is set.
    fn record_tap_event(&mut self, _event: &TapEvent) {}

    /// Returns whether the input is being replayed only to rebuild state.
    fn is_discarding(&self) -> bool {
        false
    }
}

/// Discards the output of Kafka records that are replayed to rebuild a partition's state.
pub struct DiscardOutputs;

impl OutputHandler for DiscardOutputs {
    fn send_record(&mut self, _: usize, _: &Target, _: Destination, _: &Record) {}

    fn is_full(&self, _: Destination) -> bool {
        false
    }

    fn reject_message(&mut self, _: &str, _: &Delivery, _: &str) {}

    fn is_discarding(&self) -> bool {
        true
    }
}
