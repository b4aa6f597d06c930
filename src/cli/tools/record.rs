//! The `record` subcommand, which subscribes to the local broker and prints a capture for `replay`.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::bail;
use indicatif::ProgressBar;
use tokio::signal::unix::{SignalKind, signal};

use super::connection_args::ConnectionArgs;
use crate::cli::CliError;
use crate::cli::output::{create_progress_bar, init_warning_logger, lock_buffered_stdout, print_to_stderr};
use crate::client::ReceiveEvent;
use crate::client::build_runtime;
use crate::client::mqtt::{MqttConsumer, MqttOptions, Socket};
use crate::codec::capture;
use crate::config_types::format_count;
use crate::message::topic::Filter;
use crate::message::{Arena, reset_arena, time};
use crate::observability::Events;

/// The interval at which the deadlines are checked while no data arrives.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct RecordCommand {
    /// The topic filters to record
    #[arg(default_value = "#")]
    filters: Vec<Filter>,

    /// Stop after this many seconds [default: at Ctrl-C]
    #[arg(short, long, value_name = "N")]
    seconds: Option<u32>,

    /// Stop after this many messages
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,

    #[command(flatten)]
    connection_args: ConnectionArgs,
}

impl RecordCommand {
    pub fn execute(self) -> Result<(), CliError> {
        let (_, options) = self.connection_args.resolve_connection()?;
        let progress = if std::io::stdout().is_terminal() {
            ProgressBar::hidden()
        } else {
            create_progress_bar(None, "{spinner} recording: {human_pos} messages in {elapsed}; press Ctrl-C to stop")
        };
        init_warning_logger();
        build_runtime()?.block_on(self.record_messages(options, &progress))?;
        progress.finish_and_clear();
        print_to_stderr(format_args!("recorded {}", format_count(progress.position(), "message")));
        Ok(())
    }

    /// Prints messages until a limit is reached or a signal arrives. It uses the daemon's [`MqttConsumer`], which
    /// delivers each message once even if the filters overlap.
    async fn record_messages(&self, options: MqttOptions, progress: &ProgressBar) -> anyhow::Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let address = options.format_address();
        let events = Events::default();
        let filters = self.filters.iter().map(|filter| (filter, true));
        let mut consumer = MqttConsumer::new("", options, filters, &mut Default::default(), events.clone())?;
        let mut socket = Socket::new("local", events);
        let mut stdout = lock_buffered_stdout();
        let mut arena = Arena::new();
        let mut lines = Vec::new();
        let max_count = self.count.unwrap_or(u64::MAX);
        let mut message_count = 0;
        let started_at = Instant::now();
        let mut subscribed_at = None;
        let has_expired = |start: Instant| self.seconds.is_some_and(|limit| start.elapsed().as_secs() >= limit.into());
        while message_count < max_count && !subscribed_at.is_some_and(has_expired) {
            tokio::select! {
                () = socket.transfer_bytes(&mut consumer.session) => {}
                () = tokio::time::sleep(POLL_INTERVAL) => {}
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
            }
            let wall_ms = time::read_wall_clock_ms();
            let monotonic_ms = time::read_monotonic_ms();
            while consumer.process_next_event(message_count < max_count, wall_ms, monotonic_ms, |event| match event {
                ReceiveEvent::Message(delivery) => {
                    reset_arena(&mut arena);
                    capture::write_delivery(delivery, &arena, &mut lines);
                    message_count += 1;
                }
                ReceiveEvent::Unreadable(delivery, _) => {
                    tracing::warn!("skipped a message on {} that exceeds maxPacketBytes", delivery.topic)
                }
                _ => {}
            }) {}
            stdout.write_all(&lines)?;
            stdout.flush()?;
            lines.clear();
            progress.set_position(message_count);
            consumer.acknowledge_before(consumer.position());
            consumer.poll(monotonic_ms, false);
            if subscribed_at.is_none() && consumer.is_subscribed() {
                subscribed_at = Some(Instant::now());
            }
            if subscribed_at.is_none() && started_at.elapsed() > self.connection_args.timeout() {
                match socket.last_error() {
                    Some(error) => bail!("cannot subscribe: {error}"),
                    None => bail!("cannot subscribe: {address} has not acknowledged the subscription"),
                }
            }
        }
        socket.close(&mut consumer.session).await;
        Ok(())
    }
}
