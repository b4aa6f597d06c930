//! [`SparkplugDecoder`] acts as a Sparkplug B host application. It tracks each edge node's births, `seq` numbers and
//! deaths in a [`NodeState`], and requests a rebirth when it has missed a message.
//!
//! [`crate::codec::sparkplug`] parses the payloads, `readings` converts metrics to signal updates, and `scope` selects
//! the nodes and devices to emit updates for.

mod birth;
mod node;
mod readings;
mod scope;
mod sequence;

use schemars::JsonSchema;
use serde::Deserialize;

use self::birth::BirthCertificate;
use self::node::{NodeProgress, NodeState};
use self::readings::{create_update_builder, emit_metric_updates, emit_stale_updates};
use self::scope::SubscriptionScope;
pub use self::scope::widen_to_nodes;
use crate::codec::sparkplug::{self, MessageKind, NAMESPACE, Payload, Topic, UNKNOWN_ALIAS, UNKNOWN_TYPE};
use crate::config_types::ConfigDuration;
use crate::message::topic::Filter;
use crate::message::{Arena, Delivery, Format, Message, StageTime, Value};
use crate::stage::{Stage, StageContext, StageError, StageFactory, StageOutput};
use crate::state::PersistentState;
use crate::state::keyed_state::KeyedState;

/// The options of the Sparkplug B decoder.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SparkplugDecoding {
    /// Whether to request a rebirth from an edge node after missing its birth or any of its other messages.
    pub rebirth: bool,
    /// How long to wait for a missing `seq` number before requesting a rebirth; by default 2s.
    reorder_timeout: ConfigDuration,
}

impl Default for SparkplugDecoding {
    fn default() -> Self {
        SparkplugDecoding { rebirth: true, reorder_timeout: ConfigDuration { ms: 2000 } }
    }
}

impl SparkplugDecoding {
    /// Compiles the decoder of a route that subscribes to `filters`.
    pub fn compile(self, context: &StageContext, filters: &[Filter]) -> StageFactory {
        let scope = SubscriptionScope::new(filters);
        let max_keys = context.max_keys;
        StageFactory::new(move || SparkplugDecoder {
            options: self,
            nodes: KeyedState::new(max_keys, &()).with_label("the Sparkplug decoder by node".into()),
            max_metrics: max_keys,
            scope: scope.clone(),
        })
    }
}

/// Returns the payload's timestamp, in Unix milliseconds.
pub fn read_sent_ms(received: &Message) -> Option<i64> {
    Payload::parse(received.arena, received.delivery.payload).ok()?.timestamp_ms
}

struct SparkplugDecoder {
    options: SparkplugDecoding,
    /// The state of each edge node, keyed by the node's `NCMD` topic.
    nodes: KeyedState<NodeState>,
    /// The maximum number of metrics that one node and its devices may declare.
    max_metrics: usize,
    scope: SubscriptionScope,
}

/// A received message with its parsed topic and payload.
struct ParsedMessage<'m, 'a> {
    received: &'m Message<'a>,
    topic: Topic<'a>,
    payload: Payload<'a>,
}

impl ParsedMessage<'_, '_> {
    /// Returns the payload's timestamp, or the receive time if the payload has none.
    fn timestamp_ms(&self) -> i64 {
        self.payload.timestamp_ms.unwrap_or(self.received.delivery.recv_ms)
    }
}

impl Stage for SparkplugDecoder {
    fn push(&mut self, received: &Message, next: &mut dyn StageOutput) -> Result<(), StageError> {
        // A message that an upstream route created or modified is already decoded.
        if !received.is_verbatim {
            next.emit(received);
            return Ok(());
        }
        let Message { arena, delivery, .. } = *received;
        let Some(topic) = Topic::parse(delivery.topic)? else {
            next.report_filtered(received);
            return Ok(());
        };
        let payload =
            Payload::parse(arena, delivery.payload).map_err(|error| format!("not a Sparkplug B payload: {error}"))?;
        let message = ParsedMessage { received, topic, payload };

        let mut key = bumpalo::collections::String::with_capacity_in(delivery.topic.len(), arena);
        key.extend([NAMESPACE, "/", topic.group, "/NCMD/", topic.node]);
        if topic.kind == MessageKind::Death && topic.device.is_empty() {
            self.handle_node_death(key.as_bytes(), &message, next);
            return Ok(());
        }

        let slot = self.nodes.find_or_insert(key.as_bytes(), NodeState::default)?;
        let has_valid_births = match topic.kind {
            MessageKind::Death => self.handle_device_death(slot, &message, next),
            MessageKind::Data => self.emit_metrics(slot, &message, next),
            MessageKind::Birth => {
                self.register_birth(slot, &message)?;
                self.emit_metrics(slot, &message, next)
            }
        };
        let timeout_ms = self.options.reorder_timeout.ms;
        self.update_progress(slot, |progress| {
            progress.record_message(message.payload.seq, has_valid_births, delivery.recv_ms, timeout_ms);
        });
        if let Some(pending) = self.nodes.get(slot).progress.pending_rebirth {
            self.nodes.schedule_timer(slot, pending.due_ms);
        }
        Ok(())
    }

    fn next_deadline(&self) -> Option<i64> {
        self.nodes.deadline()
    }

    /// Sends the rebirth requests that are due. Deadlines are in receive time, which is ahead of `now` during a
    /// backlog, so no request is sent while the backlog may still contain the births.
    fn tick(&mut self, now: StageTime, next: &mut dyn StageOutput) {
        while let Some((slot, _)) = self.nodes.pop_due(now.epoch_ms) {
            let Some(pending) = self.nodes.get(slot).progress.pending_rebirth else { continue };
            let retry_ms = if pending.due_ms > now.epoch_ms {
                Some(pending.due_ms)
            } else if self.options.rebirth {
                request_rebirth(self.nodes.key(slot), pending.since_ms, now, next)
            } else {
                None
            };
            if let Some(retry_ms) = retry_ms {
                self.nodes.schedule_timer(slot, retry_ms);
            } else if self.nodes.get(slot).devices.is_empty() {
                self.nodes.remove(slot);
            } else {
                self.update_progress(slot, NodeProgress::clear_pending_rebirth);
            }
        }
    }

    fn as_persistent_state(&mut self) -> Option<&mut dyn PersistentState> {
        Some(&mut self.nodes)
    }
}

impl SparkplugDecoder {
    /// Stores the metrics that a birth declares. A node's birth also discards the births of its devices.
    fn register_birth(&mut self, slot: usize, message: &ParsedMessage) -> Result<(), StageError> {
        let device = message.topic.device;
        if device.is_empty() {
            *self.nodes.get_mut(slot) = NodeState::from_birth(&message.payload);
        }
        let birth = BirthCertificate::from_metrics(message.received.arena, &message.payload.metrics);
        if self.nodes.get(slot).compute_size_with(device, Some(&birth)) > self.max_metrics {
            self.set_birth(slot, device, None);
            return Err(format!("the node declares more than {} metrics; raise maxKeys", self.max_metrics));
        }
        self.set_birth(slot, device, Some(birth));
        Ok(())
    }

    /// Replaces the birth of `device` and journals only that change. Returns the previous birth.
    fn set_birth(&mut self, slot: usize, device: &str, birth: Option<BirthCertificate>) -> Option<BirthCertificate> {
        self.nodes.get_mut_with_part(slot, &(device, &birth)).set_birth(device, birth)
    }

    /// Emits a signal update for each metric. Returns false if a birth is missing or lacks one of the metrics.
    fn emit_metrics(&self, slot: usize, message: &ParsedMessage, next: &mut dyn StageOutput) -> bool {
        let node = self.nodes.get(slot);
        let birth = node.devices.get(message.topic.device);
        let has_births = birth.is_some() && node.has_node_birth();
        if !self.scope.includes_topic(message.received.delivery.topic, &message.topic) {
            next.report_filtered(message.received);
            return has_births;
        }
        let result = emit_metric_updates(message, birth.unwrap_or(&BirthCertificate::default()), next);
        let is_birth_outdated =
            message.topic.kind != MessageKind::Birth && matches!(result, Err(UNKNOWN_ALIAS | UNKNOWN_TYPE));
        has_births && !is_birth_outdated
    }

    /// Removes a device's birth and marks its metrics as stale. Returns false if the node's birth is missing.
    fn handle_device_death(&mut self, slot: usize, message: &ParsedMessage, next: &mut dyn StageOutput) -> bool {
        let ParsedMessage { received, topic, .. } = message;
        match self.set_birth(slot, topic.device, None) {
            Some(birth) if self.scope.includes_topic(received.delivery.topic, topic) => {
                emit_stale_updates(&birth, create_update_builder(received, topic), message.timestamp_ms(), next);
            }
            Some(_) => {}
            None => next.report_filtered(received),
        }
        self.nodes.get(slot).has_node_birth()
    }

    /// Removes a node's state, and marks the metrics of the node and of its devices as stale.
    fn handle_node_death(&mut self, key: &[u8], message: &ParsedMessage, next: &mut dyn StageOutput) {
        let received = message.received;
        let slot = self.nodes.find_slot(key).filter(|slot| self.nodes.get(*slot).matches_session(&message.payload));
        let Some(slot) = slot else { return next.report_filtered(received) };
        let node = self.nodes.remove(slot);
        for (device, birth) in &node.devices {
            let topic = Topic { device, ..message.topic };
            if self.scope.includes_topic(received.delivery.topic, &topic) {
                let updates = create_update_builder(received, &topic).with_uuid_salt(node.birth_ms as u64);
                // An NDEATH is an MQTT will, so its own timestamp is the time at which the node connected.
                emit_stale_updates(birth, updates, received.delivery.recv_ms, next);
            }
        }
    }

    /// Applies `update` to a node's progress and journals only the progress, not the node's births.
    fn update_progress(&mut self, slot: usize, update: impl FnOnce(&mut NodeProgress)) {
        let mut progress = std::mem::take(&mut self.nodes.get_mut_untracked(slot).progress);
        update(&mut progress);
        let node = self.nodes.get_mut_with_edit(slot, &progress);
        node.progress = progress;
    }
}

/// Publishes a rebirth request to `topic`. Returns the time at which to retry if the request is rate-limited.
fn request_rebirth(topic: &[u8], since_ms: i64, now: StageTime, next: &mut dyn StageOutput) -> Option<i64> {
    let arena = Arena::new();
    let payload = sparkplug::encode_rebirth_request(now.epoch_ms);
    let delivery = Delivery { topic: &String::from_utf8_lossy(topic), recv_ms: now.epoch_ms, ..Delivery::default() };
    next.send_request(&Message::from_body(&arena, &delivery, Format::Bytes, Value::Bytes(&payload)), since_ms)
}
