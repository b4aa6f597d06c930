//! The `demo` subcommand, which runs a broker, a [`PlantSimulator`] and the daemon in one process.

mod broker;
mod plant;
mod screen;

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, interval};
use tracing::level_filters::LevelFilter;

use self::plant::{PlantSimulator, TICK_SECS};
use self::screen::DemoScreen;
use super::CliError;
use super::output::print_to_stderr;
use super::serve::PreparedDaemon;
use crate::client::{BrokerClient, ClientEvent, ConnectionOptions};
use crate::config::console::ConsoleConfig;
use crate::config::logging::{LogLevel, LoggingConfig};
use crate::config::monitoring::MetricTarget;
use crate::config::provider::{ConfigProvider, ConfigSource};
use crate::config::{ConfigFile, HostEnvironment, ProcessSettings};
use crate::console;
use crate::daemon::DaemonHandle;
use crate::engine::CommandScope;
use crate::observability::{Counter, Events};

const DEFAULT_DURATION_SECS: u32 = 20;
const FRAME_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct DemoCommand {
    /// Use this config instead of the built-in one. The demo's broker replaces its local broker.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Stop after this many seconds; 0 runs until Ctrl-C [default: 20, or until Ctrl-C once the console is opened]
    #[arg(long, value_name = "N")]
    seconds: Option<u32>,

    /// The broker's port on 127.0.0.1 [default: any free port]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,

    /// The directory for output files and state
    #[arg(long, value_name = "DIR", default_value = "demo-output")]
    out: PathBuf,
}

impl DemoCommand {
    pub fn execute(self) -> Result<(), CliError> {
        let config_path = match &self.config {
            Some(path) => path.clone(),
            None => self.write_config()?,
        };
        let broker_port = broker::start_broker(self.port)?;
        let (console, console_url) = configure_console()?;
        let provider = self.build_provider(&config_path, broker_port, console);
        let daemon = PreparedDaemon::new(async || Ok(provider))?;
        let settings = &daemon.plan.settings;

        let mut screen = DemoScreen::default();
        screen.config = settings.redacted_config.clone();
        screen.heading = self.format_heading(&config_path, broker_port);
        let screen = Arc::new(Mutex::new(screen));
        let hint = if self.seconds.is_none() { " (opening it keeps the demo running)" } else { "" };
        print_to_stderr(format_args!("Console{hint}:\n  {console_url}\n"));

        let local_broker = settings.local_broker.as_ref().context("the demo has no local broker")?;
        let options = local_broker.with_mqtt_options(|mqtt| mqtt.client_id = "plant".into());
        let request_count = daemon.console_request_count.clone();
        let stats = daemon.serve(|handle, events| {
            tokio::spawn(run_simulation(screen.clone(), options, self.seconds, request_count, handle, events.clone()));
        })?;
        screen.lock().draw_frame(&json!(stats), true);
        write!(std::io::stdout(), "{}", screen::format_output_summary(&self.out)).ok();
        Ok(())
    }

    /// Writes the built-in config and its script to `--out`, where the user can read and edit them, and returns the
    /// path of the config.
    fn write_config(&self) -> anyhow::Result<PathBuf> {
        let quoted_directory = json!(self.out.to_string_lossy()).to_string();
        let escaped_directory = &quoted_directory[1..quoted_directory.len() - 1];
        let config = include_str!("config.json").replace("<out>", escaped_directory);
        std::fs::create_dir_all(&self.out).with_context(|| format!("cannot create {}", self.out.display()))?;
        for (name, text) in [("config.json", config.as_str()), ("oee.rhai", include_str!("oee.rhai"))] {
            let path = self.out.join(name);
            // An existing file is not overwritten, because the user may have edited it.
            if !path.exists() {
                std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
            }
        }
        Ok(self.out.join("config.json"))
    }

    /// Returns a provider for `config_path` that overrides the local broker, the logging and the `console` section.
    fn build_provider(&self, config_path: &Path, broker_port: u16, console: ConsoleConfig) -> ConfigProvider {
        let local = json!({
            "host": "127.0.0.1",
            "port": broker_port,
            "clientId": "telemetry-processor",
            "protocol": "3.1.1",
            "tls": false,
        });
        let messaging = ConfigFile::from_json("the demo's broker", &json!({"messaging": {"local": local}}));
        let state_dir = self.out.join("state").display().to_string();
        let host = HostEnvironment { thing_name: "gateway".into(), state_dir, ..HostEnvironment::default() };
        let mut provider =
            ConfigProvider::new(ConfigSource::File(config_path.into()), Some(ConfigSource::Fixed(messaging)), host);
        provider.override_settings = Box::new(move |settings| {
            restrict_logging(settings);
            settings.console = Some(console.clone());
        });
        provider
    }

    fn format_heading(&self, config_path: &Path, broker_port: u16) -> String {
        let duration = match self.seconds.unwrap_or(DEFAULT_DURATION_SECS) {
            0 => "until Ctrl-C".into(),
            seconds => format!("for {seconds} s"),
        };
        format!(
            "Four bottling lines run {duration} through {}\n\
             Watch the output: telemetry-processor record 'plant/#' --broker 127.0.0.1:{broker_port}",
            config_path.display()
        )
    }
}

/// Returns a console config and its login URL. It uses the default port if that is free, and otherwise any free port.
fn configure_console() -> anyhow::Result<(ConsoleConfig, String)> {
    let defaults = ConsoleConfig::default();
    let candidates = [defaults.port, 0].map(|port| (Ipv4Addr::LOCALHOST, port).into());
    let address = TcpListener::bind(&candidates[..])?.local_addr()?;
    let token = console::generate_token();
    let url = console::format_login_url(address, &token);
    Ok((ConsoleConfig { port: address.port(), token: Some(token.into()), ..defaults }, url))
}

/// Logs only warnings, because [`DemoScreen`] uses the terminal. Disables the log and metric files, which would be
/// written outside `--out`.
fn restrict_logging(settings: &mut ProcessSettings) {
    let loggers = [("rumqttd".into(), LogLevel(LevelFilter::OFF))].into();
    settings.logging = LoggingConfig { level: LogLevel(LevelFilter::WARN), loggers, ..LoggingConfig::default() };
    if settings.metrics.target == Some(MetricTarget::Log) {
        settings.metrics.target = None;
    }
}

/// Publishes the simulator's updates and redraws `screen`, and stops `daemon` after `duration_secs`.
///
/// A duration of 0 is unlimited. Without a duration, the default applies unless the console has received a request.
async fn run_simulation(
    screen: Arc<Mutex<DemoScreen>>,
    options: ConnectionOptions,
    duration_secs: Option<u32>,
    console_request_count: Arc<Counter>,
    daemon: DaemonHandle,
    events: Events,
) {
    let (client, mut client_events, _) = BrokerClient::spawn("plant", options, vec!["plant/#".into()], events);
    let mut plant = PlantSimulator::new();
    daemon.wait_until_ready().await;
    let deadline = Instant::now() + Duration::from_secs(duration_secs.unwrap_or(DEFAULT_DURATION_SECS).into());
    let has_deadline = || duration_secs.map_or(console_request_count.get() == 0, |seconds| seconds > 0);
    let mut tick_timer = interval(Duration::from_secs_f64(TICK_SECS));
    let mut frame_timer = interval(FRAME_INTERVAL);
    loop {
        tokio::select! {
            Some(ClientEvent::IncomingRequest(output)) = client_events.recv() => {
                screen.lock().record_output(&output);
            }
            now = tick_timer.tick() => {
                if has_deadline() && now >= deadline {
                    daemon.stop();
                    return;
                }
                for update in plant.simulate_tick() {
                    client.try_publish(update);
                }
            }
            _ = frame_timer.tick() => {
                if let Ok(stats) = daemon.get_stats(CommandScope::AllRoutes).await {
                    let mut screen = screen.lock();
                    screen.config = daemon.active_config.borrow().settings.redacted_config.clone();
                    screen.draw_frame(&json!(stats), false);
                }
            }
        }
    }
}
