//! Emits the open windows of the routes that were changed or removed while the processor was not running.
//!
//! Each snapshot stores the routes' config. If it differs at the next start, the previous routes are rebuilt from
//! it and flushed as in a reload. Their results are committed together with the first snapshot of the new routes, so
//! a crash in between repeats the flush and emits nothing twice.

use anyhow::Context;

use super::EngineComponents;
use super::output_batch::OutputBatch;
use super::source_set::read_saved_clock;
use crate::route::{ClockReading, Router};
use crate::storage::RecoveredState;

/// The journal's name for the `RouteDefinitions::text` of the routes whose state it contains.
pub const ROUTES_STATE_NAME: &str = "routes";

/// Sends the open windows of the changed routes to `outputs`, and replaces the states in `recovered` by those after
/// the flush.
pub fn flush_previous_routes(
    components: &EngineComponents,
    recovered: &mut RecoveredState,
    outputs: &mut OutputBatch,
    now: ClockReading,
) -> anyhow::Result<()> {
    let saved = recovered.remove(ROUTES_STATE_NAME).and_then(|mut saves| saves.pop());
    let Some(saved) = saved.filter(|saved| saved != components.route_definitions.text.as_bytes()) else {
        return Ok(());
    };
    let routes = components.route_definitions.compile_previous_routes(String::from_utf8(saved)?);
    let clock_sources: Vec<_> = routes.iter().map(|route| route.clock_source.clone()).collect();
    let mut router = Router::new(routes, components.identity.clone());
    for name in clock_sources {
        if let Some(source_index) = router.find_source(&name) {
            let epoch_ms = read_saved_clock(&name, recovered)?.unwrap_or(now.wall_ms);
            router.clock_mut(source_index).reset_to(epoch_ms, now);
        }
    }
    // The windows are emitted as of the last commit. The downtime is applied when the new routes are restored.
    for (name, state) in router.persistent_states() {
        let saves = recovered.remove(name).unwrap_or_default();
        state.restore_state(&saves, 0).with_context(|| format!("cannot read the saved state of {name}"))?;
    }
    router.flush_changed_routes(&components.routes, outputs);
    for (name, state) in router.persistent_states() {
        let mut snapshot = Vec::new();
        state.save_state(true, &mut snapshot);
        recovered.insert(name.into(), vec![snapshot]);
    }
    // These are indexes of the previous routes, which have no counters.
    drop(outputs.take_failed_routes());
    Ok(())
}
