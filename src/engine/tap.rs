//! [`TapSet`], which records what happens to messages inside a route for the `tap` command.
//!
//! A tap never publishes anything and never delays the route. It records events at the rate of a token
//! bucket, counts the events that it skips, and is closed when its client stops polling.

use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::codec;
use crate::config_types::format_unknown_name;
use crate::message::topic::Filter;
use crate::route::{Disposition, DispositionKind, Route, TapEvent};

const MAX_TAPS: usize = 8;
/// A tap is closed if it is not polled for this long.
const LEASE_MS: i64 = 5000;
const DEFAULT_EVENTS_PER_SEC: u16 = 100;
/// The token bucket's capacity, unless the requested rate is higher.
const BURST_TOKENS: f64 = 500.0;
/// An event costs one token for each this many serialized bytes.
const BYTES_PER_TOKEN: usize = 1024;
/// A larger message is recorded only by its size and its first characters.
const MAX_MESSAGE_BYTES: usize = 64 << 10;
/// A tap records nothing more while its unread events have this size.
const MAX_UNREAD_BYTES: usize = 512 << 10;

/// The arguments of the `tap` command.
#[derive(Clone, Debug, Deserialize)]
pub struct TapRequest {
    #[serde(default)]
    id: String,
    /// A stage's path or name, `in` or `out`. By default, each message's final disposition is recorded.
    stage: Option<String>,
    topic: Option<String>,
    #[serde(default, rename = "fates")]
    dispositions: Vec<DispositionKind>,
    #[serde(rename = "rate")]
    events_per_sec: Option<NonZeroU16>,
}

/// The result of the `tap` command.
#[derive(Serialize)]
pub struct TapReport {
    /// Each event as one line of JSON.
    #[serde(rename = "sightings")]
    pub events: Vec<String>,
    pub skipped: u64,
    pub paused: bool,
}

#[derive(Default)]
pub struct TapSet {
    taps: Vec<RouteTap>,
}

#[derive(Default)]
struct RouteTap {
    id: String,
    route_id: String,
    filter: TapFilter,
    tokens: f64,
    last_poll_ms: i64,
    unread_lines: Vec<String>,
    unread_bytes: usize,
    skipped_count: u64,
    /// The route's input count when it stopped reporting events because all its taps were full.
    suspended_at_count: Option<u64>,
}

/// Selects the events that a tap records.
#[derive(Default)]
struct TapFilter {
    /// `None` matches every stage, and the route's input and outputs.
    stage_indexes: Option<Vec<usize>>,
    /// An empty list matches every disposition.
    dispositions: Vec<DispositionKind>,
    topic: Option<Filter>,
}

impl TapFilter {
    fn new(request: &TapRequest, route: &Route) -> Result<Self, String> {
        use DispositionKind::{Dropped, Entered, Failed, Held, Sent};
        let topic = request.topic.as_deref().map(str::parse).transpose()?;
        let (stage_indexes, default_dispositions) = match request.stage.as_deref() {
            None => (None, vec![Held, Dropped, Failed, Sent]),
            Some("in") => (None, vec![Entered]),
            Some("out") => (None, vec![Sent]),
            Some(requested) => (Some(find_stage_indexes(route, requested)?), Vec::new()),
        };
        let dispositions =
            if request.dispositions.is_empty() { default_dispositions } else { request.dispositions.clone() };
        Ok(TapFilter { stage_indexes, dispositions, topic })
    }

    #[inline]
    fn matches(&self, event: &TapEvent) -> bool {
        (self.dispositions.is_empty() || self.dispositions.contains(&event.disposition.kind()))
            && self
                .stage_indexes
                .as_ref()
                .is_none_or(|indexes| event.stage.is_some_and(|stage| indexes.contains(&stage.index)))
            && self.topic.as_ref().is_none_or(|filter| filter.matches(event.message.delivery.topic))
    }
}

/// Returns the indexes of the stages whose path or name is `requested`.
fn find_stage_indexes(route: &Route, requested: &str) -> Result<Vec<usize>, String> {
    let matching = route.stages().filter(|stage| stage.place == requested || stage.name == requested);
    let indexes: Vec<_> = matching.map(|stage| stage.index).collect();
    if indexes.is_empty() {
        let stage_names = route.stages().flat_map(|stage| [stage.place.as_str(), stage.name]);
        let known_names: Vec<_> = ["in"].into_iter().chain(stage_names).chain(["out"]).collect();
        return Err(format_unknown_name("stage", requested, &known_names));
    }
    Ok(indexes)
}

impl TapSet {
    /// Opens the tap `request.id` on `route` if necessary, renews its lease, and takes its unread events.
    pub fn poll_tap(&mut self, request: &TapRequest, route: &mut Route, now_ms: i64) -> Result<TapReport, String> {
        // The filter is rebuilt at every poll, because a reload may have changed the stage indexes.
        let filter = TapFilter::new(request, route)?;
        for tap in self.taps.iter_mut().filter(|tap| tap.route_id == route.id) {
            if let Some(count) = tap.suspended_at_count.take() {
                tap.skipped_count += route.stats.received.saturating_sub(count);
            }
        }
        let tap = match self.taps.iter().position(|tap| tap.id == request.id && tap.route_id == route.id) {
            Some(index) => &mut self.taps[index],
            None if self.taps.len() >= MAX_TAPS => return Err(format!("{MAX_TAPS} taps are open already; close one")),
            None => self.taps.push_mut(RouteTap {
                id: request.id.clone(),
                route_id: route.id.clone(),
                tokens: BURST_TOKENS,
                last_poll_ms: now_ms,
                ..RouteTap::default()
            }),
        };
        let rate = f64::from(request.events_per_sec.map_or(DEFAULT_EVENTS_PER_SEC, NonZeroU16::get));
        tap.tokens = (tap.tokens + rate * (now_ms - tap.last_poll_ms) as f64 / 1e3).min(BURST_TOKENS.max(rate));
        tap.filter = filter;
        tap.last_poll_ms = now_ms;
        tap.unread_bytes = 0;
        route.is_tapped = true;
        Ok(TapReport {
            events: std::mem::take(&mut tap.unread_lines),
            skipped: std::mem::take(&mut tap.skipped_count),
            paused: route.is_paused,
        })
    }

    #[inline]
    pub fn record_event(&mut self, event: &TapEvent) {
        for tap in self.taps.iter_mut().filter(|tap| tap.filter.matches(event) && tap.route_id == event.route_id) {
            if tap.is_full() {
                tap.skipped_count += 1;
            } else {
                let (line, serialized_bytes) = serialize_event(event);
                tap.tokens -= serialized_bytes.div_ceil(BYTES_PER_TOKEN) as f64;
                tap.unread_bytes += line.len();
                tap.unread_lines.push(line);
            }
        }
    }

    /// Closes the taps whose lease has expired, and stops the events of each route whose taps are all full.
    #[inline]
    pub fn expire_taps(&mut self, routes: &mut [Route], now_ms: i64) {
        let closed_count = self.taps.extract_if(.., |tap| now_ms - tap.last_poll_ms > LEASE_MS).count();
        if closed_count == 0 && !self.taps.iter().any(|tap| tap.is_full() && tap.suspended_at_count.is_none()) {
            return;
        }
        for route in routes.iter_mut().filter(|route| route.is_tapped) {
            route.is_tapped = self.taps.iter().any(|tap| tap.route_id == route.id && !tap.is_full());
            for tap in self.taps.iter_mut().filter(|tap| tap.route_id == route.id && !route.is_tapped) {
                tap.suspended_at_count = Some(route.stats.received);
            }
        }
    }
}

impl RouteTap {
    fn is_full(&self) -> bool {
        self.tokens < 1.0 || self.unread_bytes >= MAX_UNREAD_BYTES
    }
}

/// Returns `event` as a line of JSON, and the number of bytes that were serialized to produce it.
#[cold]
fn serialize_event(event: &TapEvent) -> (String, usize) {
    let mut fields = json!({"fate": event.disposition.kind()});
    if let Some(stage) = event.stage {
        fields["stage"] = stage.name.into();
        fields["place"] = stage.place.as_str().into();
    }
    match event.disposition {
        Disposition::Failed(error) => fields["error"] = format!("{error:.1000}").into(),
        Disposition::Sent(target) => fields["target"] = target.to_string().into(),
        _ => {}
    }
    fields["topic"] = event.message.delivery.topic.into();
    let fields = fields.to_string();
    // The message is already JSON text, so it is spliced in before the closing brace.
    let message = codec::to_json_view(event.message).to_string();
    let message_fields = match message.len() {
        ..=MAX_MESSAGE_BYTES => format!(r#""message":{message}"#),
        size_bytes => format!(r#""messageBytes":{size_bytes},"messageStart":{}"#, json!(format!("{message:.1000}"))),
    };
    (format!("{},{message_fields}}}", &fields[..fields.len() - 1]), message.len() + fields.len())
}
