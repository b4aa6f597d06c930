//! [`Reload`], the state machine that replaces the running plan without losing or repeating a message.
//!
//! Every step that can fail runs first. The routes are then suspended for two commits: the first writes the
//! changed routes' final output to the old buffers, and the second is a snapshot of the new topology. The
//! connections stay open, and the messages that arrive meanwhile stay queued and unacknowledged.

use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::running_topology::{PreparedPlan, RunningTopology};
use crate::message::time::read_monotonic_ms;
use crate::topology::ExecutionPlan;

/// How long the reply waits for the sources to confirm their new subscriptions.
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Reload {
    phase: ReloadPhase,
    reply: oneshot::Sender<Result<(), String>>,
}

enum ReloadPhase {
    /// Waits until no commit is in progress and the previous reload's sinks have started or stopped.
    Requested(Box<ExecutionPlan>),
    /// Waits for the changed streams' sinks to stop. The routes are still running.
    StoppingSinks(Box<PreparedPlan>),
    /// Waits for the commit of the changed routes' final output.
    Flushing(Box<PreparedPlan>),
    /// Waits for the snapshot of the new topology.
    Snapshotting,
    Subscribing {
        deadline: Instant,
    },
}

impl Reload {
    pub fn new(plan: Box<ExecutionPlan>, reply: oneshot::Sender<Result<(), String>>) -> Self {
        Reload { phase: ReloadPhase::Requested(plan), reply }
    }

    /// Runs the phases that need not wait. Returns `None` once the reload has succeeded or was rejected.
    ///
    /// # Errors
    /// Fails on a disk error after the old topology has been dismantled. The daemon must then exit.
    pub fn advance(
        mut self,
        topology: &mut RunningTopology,
        is_commit_in_progress: bool,
    ) -> anyhow::Result<Option<Self>> {
        let result = loop {
            let have_sinks_stopped = !topology.sink_workers.is_any_stopping();
            let is_fully_committed = topology.engine.is_fully_committed();
            self.phase = match self.phase {
                ReloadPhase::Requested(plan)
                    if have_sinks_stopped && !topology.sink_workers.has_unstarted() && !is_commit_in_progress =>
                {
                    match topology.prepare_reload(*plan) {
                        Ok(prepared) => ReloadPhase::StoppingSinks(prepared.into()),
                        Err(reason) => break Err(reason),
                    }
                }
                ReloadPhase::StoppingSinks(prepared) if have_sinks_stopped => {
                    topology.engine.begin_reload(prepared.routes());
                    ReloadPhase::Flushing(prepared)
                }
                ReloadPhase::Flushing(prepared) if is_fully_committed => {
                    topology.apply_reload(*prepared)?;
                    ReloadPhase::Snapshotting
                }
                ReloadPhase::Snapshotting if is_fully_committed => {
                    topology.engine.finish_reload();
                    ReloadPhase::Subscribing { deadline: Instant::now() + SUBSCRIBE_TIMEOUT }
                }
                ReloadPhase::Subscribing { deadline }
                    if topology.engine.sources().are_all_subscribed(read_monotonic_ms())
                        || Instant::now() >= deadline =>
                {
                    break Ok(());
                }
                phase => return Ok(Some(Reload { phase, ..self })),
            };
        };
        self.reply.send(result).ok();
        Ok(None)
    }
}
