//! [`RequestLimiter`]: rate-limits the requests that decoders publish, such as Sparkplug rebirth
//! commands. One limiter serves all routes.

use hashbrown::HashMap;

/// The minimum time between two requests on the same topic of the same source.
const MIN_INTERVAL_MS: i64 = 5000;

#[derive(Default)]
pub struct RequestLimiter {
    /// The time of the last request, by source name and topic.
    sent_ms: HashMap<(String, String), i64>,
    /// Expired entries are removed when `sent_ms` exceeds this length.
    cleanup_threshold: usize,
}

pub enum RateDecision {
    Send,
    /// A request has been sent at or after `since_ms`, so this one is redundant.
    AlreadySent,
    /// The caller must retry at this time, in Unix milliseconds.
    WaitUntil(i64),
}

impl RequestLimiter {
    /// Decides whether a request that has been needed since `since_ms` may be sent at `now_ms`. If
    /// it may, it is recorded as sent.
    pub fn check_request(&mut self, source: &str, topic: &str, since_ms: i64, now_ms: i64) -> RateDecision {
        let key = (source.to_owned(), topic.to_owned());
        match self.sent_ms.get(&key).filter(|sent_ms| **sent_ms <= now_ms) {
            Some(&sent_ms) if sent_ms >= since_ms => return RateDecision::AlreadySent,
            Some(&sent_ms) if now_ms < sent_ms + MIN_INTERVAL_MS => {
                return RateDecision::WaitUntil(sent_ms + MIN_INTERVAL_MS);
            }
            _ => {}
        }
        if self.sent_ms.len() > self.cleanup_threshold {
            self.sent_ms.retain(|_, sent_ms| now_ms < *sent_ms + MIN_INTERVAL_MS);
            self.cleanup_threshold = 1024 + 2 * self.sent_ms.len();
        }
        self.sent_ms.insert(key, now_ms);
        RateDecision::Send
    }
}
