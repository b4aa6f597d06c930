//! [`ConnectionMonitor`], which logs a connection's state changes and computes its reconnect delay.

use std::fmt::Display;
use std::time::Duration;

use super::backoff::Backoff;
use crate::message::time::read_monotonic_ms;
use crate::observability::Events;

/// The time limit of one connection attempt.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The time limit of a graceful disconnect.
pub const CLOSE_TIMEOUT: Duration = Duration::from_millis(250);
const INITIAL_RETRY_DELAY: Duration = Duration::from_millis(20);
const UNREACHABLE_BACKOFF: Backoff = Backoff::new(INITIAL_RETRY_DELAY, Duration::from_secs(5));
/// A peer that accepts a connection and then closes it is reachable, so it is retried more often.
const REACHABLE_BACKOFF: Backoff = Backoff::new(INITIAL_RETRY_DELAY, MAX_REACHABLE_RETRY_DELAY);
/// The maximum retry delay for the local broker. During the delay, a restarted broker queues messages only up to its
/// limit, which is 1,000 by default in Mosquitto.
pub const MAX_LOCAL_RETRY_DELAY: Duration = Duration::from_millis(100);
/// The maximum retry delay for a peer that responds, but refuses or closes the connection.
pub const MAX_REACHABLE_RETRY_DELAY: Duration = Duration::from_millis(500);
/// A connection that lasts this long resets the backoff.
const STABLE_CONNECTION_MS: i64 = 1000;

pub struct ConnectionMonitor {
    /// The connection's name in logs and events.
    name: String,
    events: Events,
    retry_delay: Duration,
    should_skip_delay: bool,
    connected_at_ms: Option<i64>,
    last_error: Option<String>,
}

impl ConnectionMonitor {
    pub fn new(name: &str, events: Events) -> Self {
        ConnectionMonitor {
            name: name.into(),
            events,
            retry_delay: Duration::ZERO,
            should_skip_delay: true,
            connected_at_ms: None,
            last_error: None,
        }
    }

    pub fn is_connected(&self) -> bool {
        self.connected_at_ms.is_some()
    }

    /// Returns the reason for the current outage.
    pub fn last_error(&self) -> Option<&str> {
        self.last_error.as_deref()
    }

    /// Returns the delay before the next connection attempt.
    pub fn compute_retry_delay(&self) -> Duration {
        if self.should_skip_delay {
            return Duration::ZERO;
        }
        // Jitter prevents many gateways from reconnecting at the same instant.
        self.retry_delay.mul_f64(0.75 + fastrand::f64() / 4.0)
    }

    /// Makes the next connection attempt start immediately.
    pub fn skip_retry_delay(&mut self) {
        self.should_skip_delay = true;
    }

    /// Reduces the delay before the next connection attempt to at most `max_delay`.
    pub fn limit_retry_delay(&mut self, max_delay: Duration) {
        self.retry_delay = self.retry_delay.min(max_delay);
    }

    /// Discards the backoff state, because the next connection goes to a different peer.
    pub fn reset(&mut self) {
        self.retry_delay = Duration::ZERO;
        self.should_skip_delay = true;
        self.connected_at_ms = None;
    }

    pub fn record_connect(&mut self, peer: impl Display) {
        tracing::info!("{}: connected to {peer}", self.name);
        self.connected_at_ms = Some(read_monotonic_ms());
        self.last_error = None;
    }

    /// Records a closed connection or a failed attempt. Without an `error`, the next attempt starts immediately.
    pub fn record_disconnect(&mut self, address: impl Display, error: Option<&str>) {
        self.retry_delay = match self.connected_at_ms.take() {
            Some(since_ms) if read_monotonic_ms() - since_ms >= STABLE_CONNECTION_MS => INITIAL_RETRY_DELAY,
            Some(_) => REACHABLE_BACKOFF.next_delay(self.retry_delay),
            None => UNREACHABLE_BACKOFF.next_delay(self.retry_delay),
        };
        self.should_skip_delay = error.is_none();
        if let Some(error) = error {
            let message = format!("{address}: {error}");
            self.events.emit("broker-unavailable", &[("connection", &self.name)], format_args!("{message}; retrying"));
            self.last_error = Some(message);
        }
    }
}
