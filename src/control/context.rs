//! [`ControlContext`], the state and helpers that the control services and the console share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::envelope_builder::EnvelopeBuilder;
use crate::client::backoff::Backoff;
use crate::client::{BrokerClient, Publish};
use crate::config::ProcessSettings;
use crate::config::monitoring::BrokerDestination;
use crate::daemon::{ActiveConfig, DaemonHandle};
use crate::observability::Events;

const CONNECTION_POLL_BACKOFF: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_secs(1));

/// Receives the result of a requested reload.
pub type ReloadRequest = oneshot::Sender<Result<(), String>>;

pub struct ControlContext {
    pub daemon: DaemonHandle,
    /// The control connection, if there is a local broker.
    pub client: Option<BrokerClient>,
    pub events: Events,
    pub start_time: Instant,
    /// The reason why the latest reload was refused, until a reload succeeds.
    pub reload_error: Mutex<Option<String>>,
    reload_sender: mpsc::Sender<ReloadRequest>,
}

impl ControlContext {
    pub fn new(
        daemon: DaemonHandle,
        client: Option<BrokerClient>,
        events: Events,
        reload_sender: mpsc::Sender<ReloadRequest>,
    ) -> Self {
        ControlContext {
            daemon,
            client,
            events,
            start_time: Instant::now(),
            reload_error: Mutex::default(),
            reload_sender,
        }
    }

    /// Returns whether the local broker, if there is one, is connected and subscribed, and no shutdown has begun.
    pub fn has_started(&self) -> bool {
        self.daemon.is_ready() && self.client.as_ref().is_none_or(BrokerClient::is_connected)
    }

    pub fn get_active_config(&self) -> Arc<ActiveConfig> {
        self.daemon.active_config.borrow().clone()
    }

    /// Publishes the result of `build_message` if the broker `destination` is connected.
    pub fn publish_message(
        &self,
        destination: BrokerDestination,
        build_message: impl FnOnce(EnvelopeBuilder) -> Publish,
    ) {
        if let Some(client) = self.get_client(destination) {
            client.try_publish(build_message(EnvelopeBuilder::new(&self.get_active_config().settings)));
        }
    }

    /// Publishes on the control connection if it is connected.
    pub fn publish_local(&self, publish: Publish) {
        if let Some(client) = &self.client {
            client.try_publish(publish);
        }
    }

    pub async fn wait_until_connected(&self, destination: BrokerDestination) {
        let mut delay = Duration::ZERO;
        while !self.get_client(destination).is_some_and(|client| client.is_connected()) {
            delay = CONNECTION_POLL_BACKOFF.next_delay(delay);
            tokio::time::sleep(delay).await;
        }
    }

    /// Requests a reload and waits for its result.
    pub async fn reload_config(&self) -> Result<(), String> {
        let (result_sender, result_receiver) = oneshot::channel();
        self.reload_sender.send(result_sender).await.ok();
        result_receiver.await.unwrap_or_else(|_| Err("the processor is stopping".into()))
    }

    /// Runs `service` with the config that `select_config` extracts from the settings. When a reload changes that
    /// config, the service is cancelled and started again.
    pub async fn restart_on_change<C: PartialEq + Clone>(
        &self,
        select_config: impl Fn(&ProcessSettings) -> C,
        service: impl AsyncFn(C),
    ) {
        let mut receiver = self.daemon.active_config.clone();
        loop {
            let config = select_config(&receiver.borrow().settings);
            let run_service = async {
                service(config.clone()).await;
                std::future::pending().await
            };
            let changed = async { receiver.wait_for(|active| select_config(&active.settings) != config).await.is_ok() };
            tokio::select! {
                () = run_service => {}
                true = changed => {}
            }
        }
    }

    fn get_client(&self, destination: BrokerDestination) -> Option<BrokerClient> {
        match destination {
            BrokerDestination::Local => self.client.clone(),
            BrokerDestination::Northbound => self.get_active_config().northbound.clone(),
        }
    }
}

/// Creates an interval whose first tick is immediate, and which does not catch up on missed ticks.
pub fn create_interval(period_secs: u32) -> tokio::time::Interval {
    let mut ticks = tokio::time::interval(Duration::from_secs(period_secs.into()));
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    ticks
}

/// Runs `work` on a new thread whose stack is large enough to compile and run scripts.
pub async fn run_with_script_stack<T: Send + 'static>(
    thread_name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<T> {
    let (result_sender, result_receiver) = oneshot::channel();
    let thread = std::thread::Builder::new().name(thread_name.into()).stack_size(crate::script::STACK_BYTES);
    thread.spawn(|| drop(result_sender.send(work())))?;
    result_receiver.await.map_err(std::io::Error::other)
}
