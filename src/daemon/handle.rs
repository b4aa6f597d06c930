//! [`DaemonHandle`], through which other threads send commands to the daemon's event loop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, mpsc, oneshot, watch};

use super::command_error::CommandError;
use super::committer::CommitCallback;
use super::resubmit::resubmit_dead_letters;
use super::running_topology::ActiveConfig;
use crate::engine::{
    CommandExecutor, CommandScope, FlushResult, MetricsSnapshot, PauseResult, ResubmitCounts, Stats, TapReport,
    TapRequest,
};
use crate::message::time::read_monotonic_ms;
use crate::observability::NamedCounters;
use crate::storage::DeadLetterStore;
use crate::topology::ExecutionPlan;

/// The longest time for which resubmitted messages delay live input.
const RESUBMIT_TIME_SLICE: Duration = Duration::from_millis(20);

/// Executes a command. It returns a callback if the reply must wait for the next commit.
type CommandJob = Box<dyn FnOnce(&mut CommandExecutor) -> Option<CommitCallback> + Send>;

pub(super) enum DaemonEvent {
    Committed {
        needs_snapshot: bool,
    },
    /// A sink has delivered records, so a paused source may be able to continue.
    BufferSpaceFreed,
    LocalBrokerAvailable,
    Command(CommandJob),
    GetMetrics(oneshot::Sender<MetricsSnapshot>),
    Reload(Box<ExecutionPlan>, oneshot::Sender<Result<(), String>>),
    Stop,
}

#[derive(Clone, Copy, PartialEq)]
enum ReplyTime {
    Immediately,
    AfterCommit,
}

#[derive(Clone)]
pub struct DaemonHandle {
    event_sender: mpsc::UnboundedSender<DaemonEvent>,
    readiness: watch::Receiver<bool>,
    /// The lock allows only one `resubmit` at a time.
    dead_letters: Arc<Mutex<Arc<DeadLetterStore>>>,
    /// The number of dead letters that rotation has deleted, by route or stream name.
    pub evicted_dead_letters: Arc<NamedCounters>,
    pub active_config: watch::Receiver<Arc<ActiveConfig>>,
}

impl DaemonHandle {
    pub(super) fn new(
        event_sender: mpsc::UnboundedSender<DaemonEvent>,
        readiness: watch::Receiver<bool>,
        dead_letters: Arc<DeadLetterStore>,
        active_config: watch::Receiver<Arc<ActiveConfig>>,
    ) -> Self {
        let evicted_dead_letters = dead_letters.evicted.clone();
        let dead_letters = Arc::new(Mutex::new(dead_letters));
        DaemonHandle { event_sender, readiness, dead_letters, evicted_dead_letters, active_config }
    }

    pub async fn get_stats(&self, scope: CommandScope) -> Result<Stats, CommandError> {
        let stats = self.execute_command(ReplyTime::Immediately, move |commands| commands.get_stats(&scope)).await?;
        Ok(Stats { rejected_evicted: self.evicted_dead_letters.get_all(), ..stats })
    }

    /// Closes the open time windows, and returns once their results are durable.
    pub async fn flush_windows(&self, scope: CommandScope) -> Result<FlushResult, CommandError> {
        self.execute_command(ReplyTime::AfterCommit, move |commands| commands.flush_windows(&scope)).await
    }

    pub async fn set_paused(&self, scope: CommandScope, is_paused: bool) -> Result<PauseResult, CommandError> {
        self.execute_command(ReplyTime::Immediately, move |commands| commands.set_paused(&scope, is_paused)).await
    }

    pub async fn poll_tap(&self, route_id: String, request: TapRequest) -> Result<TapReport, CommandError> {
        let poll_tap =
            move |commands: &mut CommandExecutor| commands.poll_tap(&route_id, &request, read_monotonic_ms());
        self.execute_command(ReplyTime::Immediately, poll_tap).await
    }

    /// Runs a route's dead letters through it again. After an error, the next call continues with the remaining ones.
    pub async fn resubmit(&self, route_id: &str) -> Result<ResubmitCounts, CommandError> {
        let dead_letters = self.dead_letters.lock().await;
        let process_chunk = |chunk| {
            let route_id = route_id.to_owned();
            self.execute_command(ReplyTime::AfterCommit, move |commands| {
                let started = Instant::now();
                commands.resubmit_chunk(&route_id, &chunk, || started.elapsed() >= RESUBMIT_TIME_SLICE)
            })
        };
        resubmit_dead_letters(&dead_letters, route_id, process_chunk).await
    }

    /// Returns `None` if the daemon has stopped.
    pub async fn get_metrics(&self) -> Option<MetricsSnapshot> {
        self.send_request(DaemonEvent::GetMetrics).await
    }

    /// Returns once `plan` is running. Only one reload may be in progress.
    ///
    /// # Errors
    /// Returns the reason that the previous plan is still running.
    pub async fn reload(&self, plan: ExecutionPlan) -> Result<(), String> {
        let result = self.send_request(|reply| DaemonEvent::Reload(plan.into(), reply)).await;
        result.unwrap_or_else(|| Err(CommandError::Stopping.to_string()))
    }

    /// Returns whether the routes' filters are subscribed and no shutdown has begun.
    pub fn is_ready(&self) -> bool {
        *self.readiness.borrow()
    }

    /// Waits until [`Self::is_ready`] is true or the daemon has stopped.
    pub async fn wait_until_ready(&self) {
        self.readiness.clone().wait_for(|is_ready| *is_ready).await.ok();
    }

    /// Reports that another connection has reached the local broker, so that the data connection retries at once.
    pub fn notify_broker_connected(&self) {
        self.send_event(DaemonEvent::LocalBrokerAvailable);
    }

    pub fn stop(&self) {
        self.send_event(DaemonEvent::Stop);
    }

    /// Does nothing if the daemon has stopped.
    pub(super) fn send_event(&self, event: DaemonEvent) {
        self.event_sender.send(event).ok();
    }

    async fn send_request<T>(&self, build_event: impl FnOnce(oneshot::Sender<T>) -> DaemonEvent) -> Option<T> {
        let (reply_sender, reply_receiver) = oneshot::channel();
        self.send_event(build_event(reply_sender));
        reply_receiver.await.ok()
    }

    /// Runs `command` on the data thread. An error is always returned immediately.
    async fn execute_command<T: Send + 'static>(
        &self,
        reply_time: ReplyTime,
        command: impl FnOnce(&mut CommandExecutor) -> Result<T, String> + Send + 'static,
    ) -> Result<T, CommandError> {
        let build_event = |reply: oneshot::Sender<_>| {
            DaemonEvent::Command(Box::new(move |commands| {
                let result = command(commands);
                if result.is_ok() && reply_time == ReplyTime::AfterCommit {
                    return Some(Box::new(move || _ = reply.send(result)));
                }
                reply.send(result).ok();
                None
            }))
        };
        self.send_request(build_event).await.ok_or(CommandError::Stopping)?.map_err(CommandError::InvalidArgument)
    }
}
