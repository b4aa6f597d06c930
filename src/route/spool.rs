//! [`SpoolEntry`], a delivery that waits for a route that has fallen behind, and the rule for which routes then
//! follow the spool's time. The engine stores the entries; `Router::process_spooled` runs them.

use serde::{Deserialize, Serialize};

use super::destination::ResolvedTarget;
use super::running_route::Route;
use crate::codec;
use crate::message::{Arena, Delivery, StageTime};

/// The spool stores it with postcard, so the field order is part of its format.
#[derive(Serialize, Deserialize)]
pub struct SpoolEntry<'a> {
    pub route_id: &'a str,
    pub kind: SpoolEntryKind,
    /// The fields of the stage time at which the delivery was received.
    pub epoch_ms: i64,
    pub monotonic_ms: i64,
    pub is_estimated: bool,
    pub recv_ms: i64,
    pub topic: &'a str,
    /// The delivery's metadata as a packed map, or an empty slice.
    #[serde(with = "serde_bytes")]
    pub meta: &'a [u8],
    #[serde(with = "serde_bytes")]
    pub payload: &'a [u8],
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum SpoolEntryKind {
    Message,
    Retained,
    /// The route was paused, so the message only updates its decoder's state.
    Skipped,
}

impl<'a> SpoolEntry<'a> {
    pub fn to_delivery(&self, arena: &'a Arena) -> Delivery<'a> {
        let meta = codec::unpack(arena, self.meta).fields();
        let retained = self.kind == SpoolEntryKind::Retained;
        Delivery { topic: self.topic, payload: self.payload, recv_ms: self.recv_ms, meta, retained }
    }

    pub(super) fn stage_time(&self) -> StageTime {
        StageTime { epoch_ms: self.epoch_ms, monotonic_ms: self.monotonic_ms, is_estimated: self.is_estimated }
    }
}

/// Sets each route's `spool_owner`: the spooling route whose subscription is its only input, if there is one.
///
/// Such a route is as far behind as the spool, so its windows and timers follow the spool's time. A route that also
/// has other input stays on its source's clock.
pub(super) fn assign_spool_owners(routes: &mut [Route], topological_order: &[usize]) {
    // The owner of each of a route's inputs. `None` is an input that is not spooled.
    let mut input_owners = vec![Vec::new(); routes.len()];
    for &index in topological_order {
        let route = &mut routes[index];
        let mut owners = std::mem::take(&mut input_owners[index]);
        if !route.filters.is_empty() || route.is_spooling() {
            owners.push(route.is_spooling().then_some(index));
        }
        owners.dedup();
        route.spool_owner = if let [owner] = owners[..] { owner } else { None };
        for output in &route.spec.outputs {
            if let ResolvedTarget::Route(next_index) = output.resolved_target {
                input_owners[next_index].push(route.spool_owner);
            }
        }
    }
}
