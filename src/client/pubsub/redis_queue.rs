//! [`RedisQueue`], which limits the memory of the messages that the Redis transport has received.
//!
//! The redis crate reads its socket into an unbounded channel, so a slow consumer cannot apply backpressure to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::StreamExt;
use redis::Msg;
use redis::aio::PubSubStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::{JoinSet, coop};

/// The limit for all received messages that have not been processed, including those that have left this queue.
const MAX_UNPROCESSED_BYTES: usize = 32 << 20;
/// The approximate size of a message's allocations, apart from the text of its channel name and its payload.
const MESSAGE_OVERHEAD_BYTES: usize = 512;

pub struct RedisQueue {
    receiver: mpsc::UnboundedReceiver<QueuedRedisMessage>,
    discarded_count: Arc<AtomicU64>,
    /// Dropping it aborts the task that fills the queue.
    _task: JoinSet<()>,
}

/// A message that counts toward [`MAX_UNPROCESSED_BYTES`] until it is dropped.
pub struct QueuedRedisMessage {
    pub message: Msg,
    _permit: OwnedSemaphorePermit,
}

impl QueuedRedisMessage {
    /// Returns the payload, which continues to count toward the limit until it is dropped.
    pub fn into_payload(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for QueuedRedisMessage {
    fn as_ref(&self) -> &[u8] {
        self.message.get_payload_bytes()
    }
}

impl RedisQueue {
    /// Starts a task that empties `stream` continuously, and discards the messages that exceed the limit.
    pub fn spawn(mut stream: PubSubStream) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        let discarded_count = Arc::new(AtomicU64::new(0));
        let task_discarded_count = discarded_count.clone();
        let forward_messages = async move {
            let available_bytes = Arc::new(Semaphore::new(MAX_UNPROCESSED_BYTES));
            while let Some(message) = stream.next().await {
                let size_bytes = message.get_channel_name().len() + message.get_payload_bytes().len();
                // A message over the limit is accepted if it is the only one, so that `maxPacketBytes` applies to it.
                let permit_count = (size_bytes + MESSAGE_OVERHEAD_BYTES).min(MAX_UNPROCESSED_BYTES) as u32;
                match available_bytes.clone().try_acquire_many_owned(permit_count) {
                    Ok(permit) => _ = sender.send(QueuedRedisMessage { message, _permit: permit }),
                    Err(_) => _ = task_discarded_count.fetch_add(1, Relaxed),
                }
            }
        };
        let mut task = JoinSet::new();
        // Tokio would otherwise interrupt the task after 128 messages, and the socket could be read faster than that.
        task.spawn(coop::unconstrained(forward_messages));
        RedisQueue { receiver, discarded_count, _task: task }
    }

    /// Returns the next message, or `None` once the connection has closed. It is cancellation safe.
    pub async fn receive_message(&mut self) -> Option<QueuedRedisMessage> {
        self.receiver.recv().await
    }

    /// Returns the number of messages that were discarded since the previous call.
    pub fn take_discarded_count(&self) -> u64 {
        self.discarded_count.swap(0, Relaxed)
    }
}
