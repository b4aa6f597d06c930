//! [`SubscriptionPool`] subscribes to the local broker for as long as a page keeps polling. Each subscription has
//! its own connection, is rate-limited by a token bucket, and passes its messages to a [`MessageCollector`].

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hyper::StatusCode;
use parking_lot::Mutex;
use serde_json::Value as Json;

use super::error::{ApiError, ApiResult};
use crate::client::PassiveSubscriber;
use crate::client::mqtt::merge_overlapping_filters;
use crate::config::ProcessSettings;
use crate::message::Delivery;
use crate::message::topic::Filter;

/// A subscription ends when it has not been polled for this long.
const LEASE_DURATION: Duration = Duration::from_secs(5);
/// A message costs one token, plus one for each KiB of payload. A subscription without tokens is suspended until it
/// has one second's worth again.
const TOKENS_PER_SECOND: f64 = 2000.0;
const MAX_TOKEN_DEBT: f64 = 10.0 * TOKENS_PER_SECOND;
/// The delay after a read that returned few messages, because a wake-up costs more CPU than the read itself.
const READ_COALESCING_DELAY: Duration = Duration::from_millis(20);
const RECEIVE_TIMEOUT: Duration = Duration::from_millis(250);
const MAX_FILTERS: usize = 64;

/// Stores data from the messages of one subscription.
pub trait MessageCollector: Default + Send + 'static {
    /// The capacity of the token bucket, which starts full.
    const BURST_TOKENS: f64;
    const MAX_SUBSCRIPTIONS: usize;

    fn collect_message(&mut self, delivery: &Delivery);
}

#[derive(Default)]
pub struct SubscriptionPool<C>(Mutex<SubscriptionsByFilters<C>>);

/// The references are weak, because each subscription is owned by its task.
type SubscriptionsByFilters<C> = HashMap<Vec<String>, Weak<Mutex<LeasedSubscription<C>>>>;

struct LeasedSubscription<C> {
    /// A random id, from which a page detects that its cursor belongs to an earlier subscription.
    epoch: u32,
    collector: C,
    lease_renewed_at: Instant,
    last_throttled_at: Option<Instant>,
    last_error: Option<String>,
}

impl<C: MessageCollector> SubscriptionPool<C> {
    /// Starts the subscription to `filters` or renews its lease. `build_response` receives its collector, and
    /// whether `epoch` identifies this subscription.
    pub fn poll_subscription(
        &self,
        settings: &ProcessSettings,
        filters: Vec<String>,
        epoch: Option<u32>,
        build_response: impl FnOnce(&C, bool) -> Json,
    ) -> ApiResult {
        let mut subscriptions = self.0.lock();
        subscriptions.retain(|_, subscription| subscription.strong_count() > 0);
        let subscription = match subscriptions.get(&filters).and_then(Weak::upgrade) {
            Some(subscription) => subscription,
            None if subscriptions.len() >= C::MAX_SUBSCRIPTIONS => {
                let message = "too many views have subscriptions; each one ends 5 seconds after its view is closed";
                return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, message));
            }
            None => {
                let subscription = start_subscription(settings, &filters)?;
                subscriptions.insert(filters, Arc::downgrade(&subscription));
                subscription
            }
        };
        let mut subscription = subscription.lock();
        subscription.lease_renewed_at = Instant::now();
        let mut response = build_response(&subscription.collector, epoch == Some(subscription.epoch));
        response["epoch"] = subscription.epoch.into();
        response["sampling"] =
            subscription.last_throttled_at.is_some_and(|time| time.elapsed() < LEASE_DURATION).into();
        response["lastError"] = subscription.last_error.clone().into();
        Ok(response)
    }
}

fn start_subscription<C: MessageCollector>(
    settings: &ProcessSettings,
    raw_filters: &[String],
) -> ApiResult<Arc<Mutex<LeasedSubscription<C>>>> {
    let filters = parse_filters(settings, raw_filters).map_err(ApiError::bad_request)?;
    let Some(local_broker) = &settings.local_broker else {
        return Err(ApiError::bad_request("there is no local broker to subscribe to"));
    };
    let merged_filters = merge_overlapping_filters(&filters).iter().map(|filter| filter.as_str().into()).collect();
    let subscriber = PassiveSubscriber::new("console", local_broker, merged_filters);
    let subscription = Arc::new(Mutex::new(LeasedSubscription {
        epoch: fastrand::u32(..),
        collector: C::default(),
        lease_renewed_at: Instant::now(),
        last_throttled_at: None,
        last_error: None,
    }));
    tokio::spawn(receive_messages(subscription.clone(), subscriber, filters));
    Ok(subscription)
}

/// Expands and parses `raw_filters`. It removes a `$share` prefix, because joining a shared subscription would take
/// messages from the routes.
fn parse_filters(settings: &ProcessSettings, raw_filters: &[String]) -> Result<Vec<Filter>, String> {
    if !(1..=MAX_FILTERS).contains(&raw_filters.len()) {
        return Err(format!("filters must have 1 to {MAX_FILTERS} items"));
    }
    let templates = settings.identity.build_templates();
    let mut filters = Vec::new();
    for raw_filter in raw_filters {
        let filter: Filter = templates.expand(raw_filter).parse::<Filter>()?.pattern().parse()?;
        if filter.is_shared() || filter.as_str().starts_with("$queue/") {
            return Err(format!("the console cannot join the shared subscription {raw_filter:?}"));
        }
        filters.push(filter);
    }
    Ok(filters)
}

/// Passes the messages that match `filters` to the collector until the lease expires.
async fn receive_messages<C: MessageCollector>(
    subscription: Arc<Mutex<LeasedSubscription<C>>>,
    mut subscriber: PassiveSubscriber,
    filters: Vec<Filter>,
) {
    let mut tokens = C::BURST_TOKENS;
    let mut last_refill_time = Instant::now();
    while subscription.lock().lease_renewed_at.elapsed() < LEASE_DURATION {
        let mut cost = 0.0;
        let handle_delivery = |delivery: &Delivery| {
            cost += 1.0 + delivery.payload.len() as f64 / 1024.0;
            // Merged filters can match topics that none of the original filters matches.
            if filters.len() == 1 || filters.iter().any(|filter| filter.matches(delivery.topic)) {
                subscription.lock().collector.collect_message(delivery);
            }
        };
        subscriber.receive_messages(RECEIVE_TIMEOUT, handle_delivery).await;
        let now = Instant::now();
        let refill = TOKENS_PER_SECOND * (now - last_refill_time).as_secs_f64();
        last_refill_time = now;
        tokens = (tokens + refill - cost).clamp(-MAX_TOKEN_DEBT, C::BURST_TOKENS);
        if tokens <= 0.0 {
            subscriber.set_suspended(true);
            subscription.lock().last_throttled_at = Some(now);
        } else if tokens >= TOKENS_PER_SECOND {
            subscriber.set_suspended(false);
        }
        subscription.lock().last_error = subscriber.last_error();
        let is_small_read = cost > 0.0 && cost < TOKENS_PER_SECOND * READ_COALESCING_DELAY.as_secs_f64();
        if is_small_read && tokens > TOKENS_PER_SECOND {
            tokio::time::sleep(READ_COALESCING_DELAY).await;
        }
    }
    drop(subscription);
    subscriber.close().await;
}
