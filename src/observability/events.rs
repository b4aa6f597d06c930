//! [`Events`] logs operational warnings and broadcasts them to the control plane, which publishes them.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::broadcast;

use crate::config_types::redact_secrets;

const CHANNEL_CAPACITY: usize = 64;

/// A warning for the operator.
#[derive(Clone, Debug)]
pub struct Event {
    pub kind: &'static str,
    pub message: String,
    pub context: Vec<(&'static str, String)>,
}

/// Logs events as warnings and broadcasts them to subscribers, with a rate limit.
#[derive(Clone)]
pub struct Events {
    /// The time of the last event for each kind and subject.
    last_emitted: Arc<Mutex<HashMap<(&'static str, String), Instant>>>,
    sender: broadcast::Sender<Event>,
}

impl Default for Events {
    fn default() -> Self {
        Events { last_emitted: Arc::default(), sender: broadcast::Sender::new(CHANNEL_CAPACITY) }
    }
}

impl Events {
    pub const MIN_REPEAT_INTERVAL: Duration = Duration::from_secs(15);

    /// Logs and broadcasts an event, with the secrets in `message` redacted.
    ///
    /// The first entry of `context` is the event's subject. The event is discarded if one with the same `kind` and
    /// subject was emitted within [`Self::MIN_REPEAT_INTERVAL`].
    pub fn emit(&self, kind: &'static str, context: &[(&'static str, &str)], message: impl Display) {
        let (label, subject) = context.first().copied().unwrap_or_default();
        let mut last_emitted = self.last_emitted.lock();
        let key = (kind, subject.to_owned());
        if last_emitted.get(&key).is_some_and(|time| time.elapsed() < Self::MIN_REPEAT_INTERVAL) {
            return;
        }
        last_emitted.insert(key, Instant::now());
        drop(last_emitted);

        let message = match subject {
            "" => message.to_string(),
            _ => format!("{label} {subject:?}: {message}"),
        };
        let message = redact_secrets(&message).into_owned();
        tracing::warn!("{kind}: {message}");
        let context = context.iter().map(|&(name, value)| (name, value.to_owned())).collect();
        self.sender.send(Event { kind, message, context }).ok();
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Event> {
        self.sender.subscribe()
    }
}
