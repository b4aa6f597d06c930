//! The [`Router`]'s handling of newline-delimited JSON. Each line is routed as a delivery of its own, so it is
//! counted, queued and dead-lettered separately.

use super::{Dispatch, Router};
use crate::codec::split_json_lines;
use crate::message::{Arena, Delivery, reset_arena};
use crate::route::handler::OutputHandler;
use crate::route::resume::ResumePoint;

impl Router {
    /// Dispatches each of `lines` in place of the delivery's payload.
    #[cold]
    pub(super) fn dispatch_lines(
        &mut self,
        dispatch: Dispatch,
        lines: &[&[u8]],
        route_indexes: &[usize],
        outputs: &mut dyn OutputHandler,
    ) {
        let mut arena = Arena::new();
        for payload in lines {
            let delivery = Delivery { payload, ..*dispatch.delivery };
            self.dispatch_delivery(Dispatch { delivery: &delivery, ..dispatch }, &arena, route_indexes, outputs);
            reset_arena(&mut arena);
        }
    }

    /// Resubmits each line of `delivery` from the start of the route. Returns false if it is not newline-delimited JSON.
    pub(super) fn resubmit_lines(
        &mut self,
        route_index: usize,
        delivery: &Delivery,
        outputs: &mut dyn OutputHandler,
    ) -> bool {
        let Ok(Some(lines)) = split_json_lines(delivery.payload) else { return false };
        for payload in lines {
            self.resubmit(route_index, &Delivery { payload, ..*delivery }, &ResumePoint::Start, outputs);
        }
        true
    }
}
