//! [`TopicBrowser`] lists the local broker's topics with their latest values, and the recent messages of selected
//! topics. It receives them through the leased subscriptions of `subscription`.

use std::collections::VecDeque;
use std::sync::Arc;

use hashbrown::HashMap;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::error::ApiResult;
use super::subscription::{MessageCollector, SubscriptionPool};
use crate::codec;
use crate::codec::capture;
use crate::config::ProcessSettings;
use crate::message::{Arena, Delivery, Value};

#[derive(Default)]
pub struct TopicBrowser {
    topic_subscriptions: SubscriptionPool<TopicIndex>,
    message_subscriptions: SubscriptionPool<RecentMessages>,
}

#[derive(Deserialize)]
pub struct TopicsQuery {
    filter: String,
    epoch: Option<u32>,
    /// The number of topic names that the page already has. A topic's index is its position in that list.
    #[serde(default, rename = "known")]
    known_count: usize,
    /// The indexes of the topics whose latest values are requested.
    #[serde(default, rename = "shown")]
    visible_indexes: Vec<usize>,
}

#[derive(Deserialize)]
pub struct MessagesQuery {
    filters: Vec<String>,
    epoch: Option<u32>,
    /// The number of messages that the subscription had received at the previous request.
    #[serde(default, rename = "receivedCount")]
    previous_count: usize,
    /// Whether to return capture lines, which a preview takes, instead of decoded messages.
    #[serde(default)]
    raw: bool,
}

impl TopicBrowser {
    pub fn list_topics(&self, settings: &ProcessSettings, query: TopicsQuery) -> ApiResult {
        let build_response = |topic_index: &TopicIndex, is_same_epoch| {
            let topics = &topic_index.topics;
            let known_count = if is_same_epoch { query.known_count } else { 0 };
            let visible_indexes = if is_same_epoch { query.visible_indexes.as_slice() } else { &[] };
            let new_topics = topics.iter().skip(known_count).take(TopicIndex::MAX_NAMES_PER_RESPONSE);
            let names: Vec<&str> = new_topics.map(|topic| &*topic.name).collect();
            let summaries: Vec<_> = visible_indexes
                .iter()
                .take(TopicIndex::MAX_VALUES_PER_RESPONSE)
                .map(|&index| topics.get(index).map(TopicEntry::summarize_payload))
                .collect();
            json!({"names": names, "latest": summaries, "total": topics.len(), "full": topic_index.is_full()})
        };
        self.topic_subscriptions.poll_subscription(settings, vec![query.filter], query.epoch, build_response)
    }

    pub fn list_messages(&self, settings: &ProcessSettings, query: MessagesQuery) -> ApiResult {
        let build_response = |recent: &RecentMessages, is_same_epoch| {
            let previous_count = if is_same_epoch { query.previous_count } else { 0 };
            let new_count = recent.received_count.saturating_sub(previous_count);
            let new_lines = recent.lines.iter().skip(recent.lines.len().saturating_sub(new_count));
            let messages: Vec<Json> = new_lines
                .filter_map(
                    |line| if query.raw { serde_json::from_slice(line).ok() } else { decode_capture_line(line) },
                )
                .collect();
            json!({"messages": messages, "receivedCount": recent.received_count})
        };
        self.message_subscriptions.poll_subscription(settings, query.filters, query.epoch, build_response)
    }
}

#[derive(Default)]
struct TopicIndex {
    /// The topics, in the order of their first messages.
    topics: Vec<TopicEntry>,
    indexes_by_name: HashMap<Arc<str>, usize>,
    size_bytes: usize,
}

struct TopicEntry {
    name: Arc<str>,
    /// The latest payload. It is empty if it exceeded a size limit, and then only `payload_size` is known.
    payload: Box<[u8]>,
    payload_size: usize,
    recv_ms: i64,
}

impl TopicIndex {
    const MAX_TOPICS: usize = 100_000;
    const MAX_NAME_BYTES: usize = 1024;
    const MAX_BYTES: usize = 40 << 20;
    const MAX_PAYLOAD_BYTES: usize = 4 << 10;
    const MAX_NAMES_PER_RESPONSE: usize = 5000;
    const MAX_VALUES_PER_RESPONSE: usize = 200;

    fn is_full(&self) -> bool {
        self.topics.len() >= Self::MAX_TOPICS || self.size_bytes >= Self::MAX_BYTES
    }
}

impl MessageCollector for TopicIndex {
    const BURST_TOKENS: f64 = 100_000.0;
    const MAX_SUBSCRIPTIONS: usize = 3;

    fn collect_message(&mut self, &Delivery { topic, payload, recv_ms, retained, .. }: &Delivery) {
        let index = match self.indexes_by_name.get(topic) {
            // An MQTT 3.1.1 broker resends retained messages whenever a throttled subscription resumes.
            Some(_) if retained => return,
            Some(&index) => index,
            None if self.is_full() || topic.len() > Self::MAX_NAME_BYTES => return,
            None => {
                let name = Arc::<str>::from(topic);
                self.size_bytes += name.len();
                self.indexes_by_name.insert(name.clone(), self.topics.len());
                self.topics.push(TopicEntry { name, payload: Box::default(), payload_size: 0, recv_ms });
                self.topics.len() - 1
            }
        };
        let topic = &mut self.topics[index];
        self.size_bytes -= topic.payload.len();
        // A quarter of `MAX_BYTES` is reserved for topic names.
        let is_within_limits = payload.len() <= Self::MAX_PAYLOAD_BYTES && self.size_bytes < Self::MAX_BYTES / 4 * 3;
        topic.payload = if is_within_limits { payload.into() } else { Box::default() };
        topic.payload_size = payload.len();
        topic.recv_ms = recv_ms;
        self.size_bytes += topic.payload.len();
    }
}

impl TopicEntry {
    /// Returns the value of the payload's last sample, or else the start of its body.
    fn summarize_payload(&self) -> Json {
        let arena = Arena::new();
        let delivery = Delivery { payload: &self.payload, ..Delivery::default() };
        let message = codec::decode(&arena, &delivery).ok().filter(|_| self.payload.len() == self.payload_size);
        let Some(message) = message.filter(|message| !matches!(message.body, Value::Bytes(_))) else {
            return json!({"size": self.payload_size, "recvMs": self.recv_ms});
        };
        let sample = message.samples().last().copied().unwrap_or(message.body);
        json!({
            "size": self.payload_size,
            "recvMs": self.recv_ms,
            "value": format!("{:.160}", sample.get("value").unwrap_or(message.body).to_text(&arena)),
            "unit": format!("{:.16}", message.body.get("signal").unwrap_or(message.body).get_text("unit")),
            "quality": format!("{:.16}", sample.get_text("quality")),
        })
    }
}

/// A ring buffer of the most recent messages, encoded as capture lines.
#[derive(Default)]
struct RecentMessages {
    lines: VecDeque<Vec<u8>>,
    size_bytes: usize,
    received_count: usize,
}

impl RecentMessages {
    const MAX_LINES: usize = 500;
    const MAX_BYTES: usize = 2 << 20;
}

impl MessageCollector for RecentMessages {
    const BURST_TOKENS: f64 = 4000.0;
    const MAX_SUBSCRIPTIONS: usize = 16;

    fn collect_message(&mut self, delivery: &Delivery) {
        if delivery.payload.len() > Self::MAX_BYTES / 2 {
            return;
        }
        let line = self.lines.push_back_mut(Vec::new());
        capture::write_delivery(delivery, &Arena::new(), line);
        self.size_bytes += line.len();
        self.received_count += 1;
        while self.lines.len() > Self::MAX_LINES || self.size_bytes > Self::MAX_BYTES {
            self.size_bytes -= self.lines.pop_front().map_or_default(|line| line.len());
        }
    }
}

fn decode_capture_line(line: &[u8]) -> Option<Json> {
    let arena = Arena::new();
    let delivery = capture::parse_line(line, 0, &arena).ok()?;
    let mut result = json!({"topic": delivery.topic, "recvMs": delivery.recv_ms, "size": delivery.payload.len()});
    match codec::decode(&arena, &delivery) {
        Ok(message) => {
            result["message"] = json!(codec::to_json_view(&message));
            result["enveloped"] = message.has_envelope().into();
        }
        Err(error) => {
            result["message"] = String::from_utf8_lossy(delivery.payload).into();
            result["error"] = error.to_string().into();
        }
    }
    Some(result)
}
