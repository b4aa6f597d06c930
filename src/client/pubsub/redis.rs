//! The [`Transport`] for Redis publish/subscribe. As in EdgeX, a `/` in a topic is a `.` in a channel name.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use redis::aio::{MultiplexedConnection, PubSubSink};
use redis::{AsyncConnectionConfig, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo, RedisError};
use tokio::time::{Instant, Interval, interval_at, timeout};

use super::RedisAddress;
use super::redis_queue::RedisQueue;
use super::transport::{ReceivedMessage, SubscriptionId, Transport, TransportEvent, confirm_batch};
use crate::client::Publish;
use crate::message::topic::Filter;

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(15);
const PING_INTERVAL: Duration = Duration::from_secs(15);

pub struct RedisTransport {
    commands: MultiplexedConnection,
    subscriber: PubSubSink,
    messages: RedisQueue,
    /// The subscriptions that use each subscribed pattern, oldest first.
    subscriptions_by_pattern: HashMap<String, Vec<(SubscriptionId, Filter)>>,
    ping_timer: Interval,
}

impl RedisTransport {
    pub async fn connect(address: &RedisAddress) -> io::Result<Self> {
        let RedisAddress { host, port, uses_tls, username, password } = address.clone();
        let server = match uses_tls {
            true => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
            false => ConnectionAddr::Tcp(host, port),
        };
        let mut credentials = RedisConnectionInfo::default();
        if let Some(username) = username {
            credentials = credentials.set_username(username);
        }
        if let Some(password) = password {
            credentials = credentials.set_password(password.expose());
        }
        let connecting = async {
            let client = redis::Client::open(server.into_connection_info()?.set_redis_settings(credentials))?;
            let timeouts = AsyncConnectionConfig::new()
                .set_response_timeout(Some(RESPONSE_TIMEOUT))
                .set_connection_timeout(Some(RESPONSE_TIMEOUT));
            let mut commands = client.get_multiplexed_async_connection_with_config(&timeouts).await?;
            // A server reports a missing password only in response to a command.
            redis::cmd("PING").exec_async(&mut commands).await?;
            Ok((commands, client.get_async_pubsub().await?))
        };
        let (commands, pubsub) = connecting.await.map_err(to_io_error)?;
        let (subscriber, stream) = pubsub.split();
        let messages = RedisQueue::spawn(stream);
        let ping_timer = interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL);
        Ok(RedisTransport { commands, subscriber, messages, subscriptions_by_pattern: HashMap::new(), ping_timer })
    }
}

impl Transport for RedisTransport {
    async fn subscribe(
        &mut self,
        id: SubscriptionId,
        filter: Filter,
        events: &mut Vec<TransportEvent>,
    ) -> io::Result<()> {
        for pattern in build_patterns(&filter) {
            if !self.subscriptions_by_pattern.contains_key(&pattern) {
                timeout(RESPONSE_TIMEOUT, self.subscriber.psubscribe(&pattern)).await?.map_err(to_io_error)?;
            }
            self.subscriptions_by_pattern.entry(pattern).or_default().push((id, filter.clone()));
        }
        events.push(TransportEvent::Subscribed { id, error: None });
        Ok(())
    }

    async fn unsubscribe(&mut self, removed_id: SubscriptionId) -> io::Result<()> {
        for subscriptions in self.subscriptions_by_pattern.values_mut() {
            subscriptions.retain(|(id, _)| *id != removed_id);
        }
        for (pattern, _) in self.subscriptions_by_pattern.extract_if(|_, subscriptions| subscriptions.is_empty()) {
            timeout(RESPONSE_TIMEOUT, self.subscriber.punsubscribe(&pattern)).await?.map_err(to_io_error)?;
        }
        Ok(())
    }

    async fn publish(&mut self, batch: Vec<(u64, Publish)>, events: &mut Vec<TransportEvent>) -> io::Result<()> {
        let mut pipeline = redis::Pipeline::with_capacity(batch.len());
        for (_, publish) in &batch {
            pipeline.publish(publish.topic.replace('/', "."), &publish.payload[..]).ignore();
        }
        pipeline.exec_async(&mut self.commands).await.map_err(to_io_error)?;
        confirm_batch(&batch, events);
        Ok(())
    }

    async fn receive(&mut self, events: &mut Vec<TransportEvent>) -> io::Result<()> {
        if let count @ 1.. = self.messages.take_discarded_count() {
            events.push(TransportEvent::Discarded(count));
            return Ok(());
        }
        let queued = tokio::select! {
            queued = self.messages.receive_message() => {
                queued.ok_or_else(|| io::Error::other("Redis closed the connection"))?
            }
            _ = self.ping_timer.tick() => {
                timeout(RESPONSE_TIMEOUT, self.subscriber.ping::<redis::Value>()).await?.map_err(to_io_error)?;
                return Ok(());
            }
        };
        // Redis sends one copy for each matching pattern, and a pattern can match more than its filters do.
        let topic = queued.message.get_channel_name().replace('.', "/");
        let pattern = queued.message.get_pattern::<String>().unwrap_or_default();
        let mut subscriptions = self.subscriptions_by_pattern.get(&pattern).into_iter().flatten();
        if let Some((id, _)) = subscriptions.find(|(_, filter)| filter.matches(&topic)) {
            let payload = queued.into_payload();
            let message = ReceivedMessage { topic, payload, error: None };
            events.push(TransportEvent::Message { subscription_id: Some(*id), message });
        }
        Ok(())
    }
}

fn to_io_error(error: RedisError) -> io::Error {
    io::Error::other(format!("Redis: {error}"))
}

/// Returns glob patterns that match at least the channels that `filter` matches. No channel matches two of them.
fn build_patterns(filter: &Filter) -> Vec<String> {
    let literal_levels: Vec<_> = filter.as_str().split('/').take_while(|level| !matches!(*level, "+" | "#")).collect();
    let escape = |character: char| ["*?[]\\".contains(character).then_some('\\'), Some(character)];
    let prefix: String = literal_levels.join(".").chars().flat_map(escape).flatten().collect();
    match filter.as_str().split('/').nth(literal_levels.len()) {
        None => vec![prefix],
        Some(_) if literal_levels.is_empty() => vec!["*".into()],
        Some("#") => vec![format!("{prefix}.*"), prefix],
        Some(_) => vec![format!("{prefix}.*")],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_escape_everything_except_the_wildcards() {
        let convert_filter = |filter: &str| build_patterns(&filter.parse().unwrap());
        assert_eq!(convert_filter("a/b"), ["a.b"]);
        assert_eq!(convert_filter("a/#"), ["a.*", "a"]);
        assert_eq!(convert_filter("a*[/+/c/#"), [r"a\*\[.*"]);
        assert_eq!(convert_filter("+/b"), ["*"]);
    }
}
