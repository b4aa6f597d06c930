//! [`PreparedDaemon`] loads the config, and then runs the [`Daemon`] and the [`ControlPlane`]. The default command and
//! `demo` both use it.

use std::sync::Arc;

use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tracing::level_filters::LevelFilter;

use super::CliError;
use crate::config::provider::{ConfigFiles, ConfigProvider};
use crate::control::{ControlPlane, logs};
use crate::daemon::{Daemon, DaemonHandle};
use crate::engine::Stats;
use crate::observability::{Counter, Events};
use crate::topology::{ExecutionPlan, load_from_provider};

/// A validated config and the background runtime, before the daemon starts.
pub struct PreparedDaemon {
    pub plan: ExecutionPlan,
    /// The number of requests to the console's API.
    pub console_request_count: Arc<Counter>,
    provider: ConfigProvider,
    config_files: ConfigFiles,
    background_runtime: Runtime,
}

impl PreparedDaemon {
    /// Runs `build_provider` on the background runtime, fetches and validates the config, and configures logging.
    ///
    /// # Errors
    ///
    /// Returns an error if the config cannot be fetched, or a usage error that lists all diagnostics if it is invalid.
    pub fn new(build_provider: impl AsyncFnOnce() -> Result<ConfigProvider, CliError>) -> Result<Self, CliError> {
        let background_runtime = crate::client::build_runtime()?;
        logs::init_logging(LevelFilter::WARN);
        let provider = background_runtime.block_on(build_provider())?;
        let config_files = match background_runtime.block_on(provider.fetch_files()) {
            Ok(files) => files,
            Err(error) if provider.is_remote() => return Err(CliError::Other(error)),
            Err(error) => return Err(CliError::Usage(format!("error: {error}"))),
        };
        let (plan, warnings) = load_from_provider(&provider, config_files.clone())
            .map_err(|report| CliError::Usage(format!("{report}; not started")))?;
        logs::configure_logging(&plan.settings);
        for warning in warnings {
            tracing::warn!("{warning}");
        }
        Ok(PreparedDaemon { plan, console_request_count: Arc::default(), provider, config_files, background_runtime })
    }

    /// Runs the daemon until SIGTERM, SIGINT or [`DaemonHandle::stop`], and returns its final statistics.
    ///
    /// `spawn_tasks` is called before the daemon runs, and may spawn tasks on the background runtime.
    pub fn serve(self, spawn_tasks: impl FnOnce(DaemonHandle, &Events)) -> anyhow::Result<Stats> {
        let PreparedDaemon { plan, console_request_count, provider, config_files, background_runtime } = self;
        let runtime_guard = background_runtime.enter();
        // Signal handlers and the event receiver are registered first, so that they miss nothing during recovery.
        let terminate_signal = signal(SignalKind::terminate())?;
        let interrupt_signal = signal(SignalKind::interrupt())?;
        let hangup_signal = signal(SignalKind::hangup())?;
        let events = Events::default();
        let event_receiver = events.subscribe();

        let route_count = plan.routes.len();
        let daemon = Daemon::new(plan, &events, background_runtime.handle())?;
        tracing::info!("telemetry-processor {} started with {route_count} routes", env!("CARGO_PKG_VERSION"));
        spawn_tasks(daemon.handle(), &events);
        tokio::spawn(stop_on_signal(daemon.handle(), terminate_signal, interrupt_signal));
        drop(runtime_guard);

        let provider = Arc::new(provider);
        let control = ControlPlane {
            daemon: daemon.handle(),
            config_provider: provider.clone(),
            config_files,
            events,
            event_receiver,
            hangup_signal,
        };
        let (stop_sender, stop_receiver) = oneshot::channel::<()>();
        let control_thread = std::thread::Builder::new().name("control".into()).spawn(move || {
            let serve_console = async |context: &_| {
                #[cfg(feature = "console")]
                crate::console::serve_console(context, &provider, &console_request_count).await;
                #[cfg(not(feature = "console"))]
                let _ = (context, &console_request_count);
            };
            background_runtime.block_on(control.serve(stop_receiver, serve_console));
            // Dropping the runtime would wait for a pending DNS lookup, and delay the exit.
            background_runtime.shutdown_background();
        })?;
        let result = daemon.run();
        drop(stop_sender);
        control_thread.join().ok();
        result
    }
}

async fn stop_on_signal(daemon: DaemonHandle, mut terminate_signal: Signal, mut interrupt_signal: Signal) {
    tokio::select! {
        _ = terminate_signal.recv() => {}
        _ = interrupt_signal.recv() => {}
    }
    tracing::info!("stopping");
    daemon.stop();
}
