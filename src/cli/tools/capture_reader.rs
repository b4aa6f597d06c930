//! [`CaptureReaderThread`] parses the capture for `replay` on a separate thread, because unescaping a message costs as
//! much CPU time as routing it.

use std::io::Read;
use std::thread::{self, JoinHandle};

use serde::{Deserialize, Serialize};

use super::batch_channel::{BatchReceiver, BatchSender, create_batch_channel};
use crate::codec::capture;
use crate::codec::{pack, unpack};
use crate::message::{Arena, Delivery, Value, reset_arena};

/// A serializable [`Delivery`], whose `meta` is encoded with [`pack`].
#[derive(Serialize, Deserialize)]
struct PackedDelivery<'a> {
    topic: &'a str,
    #[serde(with = "serde_bytes")]
    payload: &'a [u8],
    #[serde(with = "serde_bytes")]
    meta: &'a [u8],
    recv_ms: i64,
    retained: bool,
}

pub struct CaptureReaderThread {
    receiver: BatchReceiver,
    arena: Arena,
    thread: JoinHandle<anyhow::Result<()>>,
}

impl CaptureReaderThread {
    pub fn spawn(source: impl Read + Send + 'static) -> Self {
        let (sender, receiver) = create_batch_channel();
        let thread = thread::spawn(|| read_capture(capture::CaptureReader::new(source), sender));
        CaptureReaderThread { receiver, arena: Arena::new(), thread }
    }

    /// Waits for the next batch, calls `on_delivery` for each of its deliveries, and returns their number. Returns
    /// `None` at the end of the capture or after a read error.
    pub fn read_batch(&mut self, mut on_delivery: impl FnMut(&Delivery)) -> Option<u64> {
        let mut delivery_count = 0;
        for PackedDelivery { topic, payload, meta, recv_ms, retained } in self.receiver.receive_batch()? {
            on_delivery(&Delivery { topic, payload, meta: unpack(&self.arena, meta).fields(), recv_ms, retained });
            delivery_count += 1;
        }
        reset_arena(&mut self.arena);
        Some(delivery_count)
    }

    /// Returns the read error, if there was one. Call it only after [`Self::read_batch`] has returned `None`.
    pub fn join(self) -> anyhow::Result<()> {
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn read_capture(mut reader: capture::CaptureReader, mut sender: BatchSender) -> anyhow::Result<()> {
    let mut packed_meta = Vec::new();
    while sender.is_connected()
        && let Some(Delivery { topic, payload, meta, recv_ms, retained }) = reader.read_delivery()?
    {
        packed_meta.clear();
        pack(Value::Map(meta), &mut packed_meta);
        sender.push(&PackedDelivery { topic, payload, meta: &packed_meta, recv_ms, retained });
        // The next read may block on a pipe, which must not delay the deliveries that are already parsed.
        if reader.is_buffer_empty() {
            sender.flush();
        }
    }
    Ok(())
}
