//! [`KinesisSink`], which sends the requests of a [`RequestQueue`] concurrently, and delivers at least once.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::error::ProvideErrorMetadata;
use aws_sdk_kinesis::primitives::Blob;
use aws_sdk_kinesis::types::PutRecordsRequestEntry;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::runtime::Runtime;
use tokio::time::timeout;
use xxhash_rust::xxh3::xxh3_64;

use super::queue::{QueueEntry, RequestQueue, SAFE_RECORD_BYTES};
use crate::client::build_runtime;
use crate::message::{Arena, reset_arena};
use crate::route::Record;
use crate::sink::{BatchConfig, BatchLimiter, PayloadFormat, Sink, SinkContext, aws};
use crate::state::append_postcard;

const MAX_RECORD_BYTES: usize = 10 << 20;
const MAX_KEY_LENGTH: usize = 256;

/// The settings of a [`KinesisSink`], with templates expanded and defaults applied.
pub struct KinesisOptions {
    /// The stream's name or ARN.
    pub stream_name: String,
    pub region: Option<String>,
    pub endpoint_url: Option<String>,
    pub payload_format: PayloadFormat,
    /// Whether the records of each partition key are delivered in order.
    pub is_ordered: bool,
}

pub struct KinesisSink {
    options: KinesisOptions,
    /// Created on first use. It is dropped when a delivery stores no record, so that credentials are loaded again.
    connection: Option<(Client, Runtime)>,
    limiter: BatchLimiter,
    queue: RequestQueue,
    /// The records above [`SAFE_RECORD_BYTES`] in postcard, by offset, to reject them if the stream's limit is lower.
    large_records: HashMap<u64, Vec<u8>>,
    arena: Arena,
    payload: Vec<u8>,
}

/// The error that Kinesis returned for one record.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{code}: {message}")]
struct RecordError {
    code: String,
    message: String,
}

impl RecordError {
    /// Returns `None` if the response has no error `code`.
    fn from_response(code: Option<&str>, message: Option<&str>) -> Option<Self> {
        Some(RecordError { code: code?.into(), message: message.unwrap_or_default().into() })
    }

    fn is_validation_error(&self) -> bool {
        matches!(self.code.as_str(), "ValidationException" | "InvalidArgumentException")
    }
}

impl KinesisSink {
    pub fn new(options: KinesisOptions, limits: BatchConfig) -> Self {
        KinesisSink {
            options,
            connection: None,
            limiter: BatchLimiter::new(limits),
            queue: RequestQueue::default(),
            large_records: HashMap::new(),
            arena: Arena::new(),
            payload: Vec::new(),
        }
    }

    fn connect(&self) -> anyhow::Result<(Client, Runtime)> {
        let KinesisOptions { region, endpoint_url, .. } = &self.options;
        let runtime = build_runtime()?;
        let sdk_config = runtime.block_on(aws::load_config(region.as_deref(), endpoint_url.as_deref()));
        ensure!(
            sdk_config.region().is_some(),
            r#"no AWS region is configured; set the sink's "region", or AWS_REGION"#
        );
        Ok((Client::new(&sdk_config), runtime))
    }

    /// Sends the queue, and adds the offsets that Kinesis stored to `delivered_offsets`. After an error, it starts no
    /// new request, and waits for the requests in flight.
    async fn send_queue(
        &mut self,
        client: &Client,
        delivered_offsets: &mut Vec<u64>,
        context: &mut SinkContext,
    ) -> anyhow::Result<()> {
        let mut queue = std::mem::take(&mut self.queue);
        let large_records = std::mem::take(&mut self.large_records);
        let stream_name = &self.options.stream_name;
        let mut requests = FuturesUnordered::new();
        let mut failure = None;
        loop {
            while failure.is_none()
                && requests.len() < BatchLimiter::MAX_CONCURRENT_REQUESTS
                && let Some((indexes, entries)) = queue.take_request(&self.limiter.limits)
            {
                let sent: Vec<_> = indexes.into_iter().zip(entries.iter().map(|entry| entry.offset)).collect();
                requests.push(async move { (sent, put_records(client, stream_name, entries).await) });
            }
            if requests.is_empty() {
                return failure.map_or(Ok(()), Err);
            }
            ensure!(!context.is_past_stop_deadline(), "no response before the stop deadline");
            let Ok(Some((sent, response))) = timeout(Duration::from_millis(100), requests.next()).await else {
                continue;
            };
            let record_errors = match response {
                Ok(record_errors) => record_errors,
                Err(error) => {
                    failure = Some(error);
                    continue;
                }
            };
            for ((index, offset), record_error) in sent.into_iter().zip(record_errors) {
                match (record_error, large_records.get(&offset)) {
                    (None, _) => delivered_offsets.push(offset),
                    (Some(error), Some(record)) if error.is_validation_error() => {
                        context.reject_record(&postcard::from_bytes(record)?, &error.to_string());
                    }
                    (Some(error), _) => {
                        failure.get_or_insert_with(|| error.into());
                        continue;
                    }
                }
                queue.complete_entry(index);
            }
        }
    }
}

/// Sends one `PutRecords` request, and returns for each of the `entries` its error, or `None` if it was stored.
async fn put_records(
    client: &Client,
    stream_name: &str,
    entries: Vec<QueueEntry>,
) -> anyhow::Result<Vec<Option<RecordError>>> {
    let entry_count = entries.len();
    let build_record = |QueueEntry { key, data, .. }| {
        PutRecordsRequestEntry::builder().partition_key(key).data(Blob::new(data)).build()
    };
    let records = entries.into_iter().map(build_record).collect::<Result<_, _>>()?;
    let request = client.put_records().set_records(Some(records));
    let request = if stream_name.starts_with("arn:") {
        request.stream_arn(stream_name)
    } else {
        request.stream_name(stream_name)
    };
    match request.send().await {
        Ok(output) if output.records().len() == entry_count => {
            let results = output.records().iter();
            Ok(results.map(|result| RecordError::from_response(result.error_code(), result.error_message())).collect())
        }
        Ok(output) => Err(anyhow!(
            "the response has {} results for {entry_count} records; check endpointUrl",
            output.records().len()
        )),
        Err(error) => match RecordError::from_response(error.code(), error.message()) {
            Some(error) if error.is_validation_error() => Ok(vec![Some(error); entry_count]),
            Some(error) => Err(error.into()),
            None => Err(error.into()),
        },
    }
}

/// Returns a key of 1 to 256 characters, as Kinesis requires. An empty or longer `key` is replaced by its first 100
/// characters and its hash, so that different keys remain distinct.
fn normalize_partition_key(key: &str) -> String {
    let is_within_limit = key.len() <= MAX_KEY_LENGTH || key.encode_utf16().count() <= MAX_KEY_LENGTH;
    if is_within_limit && !key.is_empty() { key.into() } else { format!("{key:.100}~{:016x}", xxh3_64(key.as_bytes())) }
}

impl Sink for KinesisSink {
    fn recover(&mut self, _: &mut SinkContext) -> anyhow::Result<()> {
        self.queue = RequestQueue::default();
        self.large_records.clear();
        self.limiter.clear();
        Ok(())
    }

    fn add_record(&mut self, offset: u64, record: &Record, context: &mut SinkContext) -> anyhow::Result<bool> {
        reset_arena(&mut self.arena);
        self.payload.clear();
        if let Err(error) = self.options.payload_format.encode(record, &self.arena, &mut self.payload) {
            context.reject_record(record, &error);
            return Ok(true);
        }
        let entry = QueueEntry { offset, key: normalize_partition_key(record.key), data: self.payload.clone() };
        let size_bytes = entry.size_bytes();
        if size_bytes > MAX_RECORD_BYTES {
            context.reject_record(record, &format!("the record has {size_bytes} bytes; the Kinesis limit is 10 MiB"));
            return Ok(true);
        }
        if size_bytes > SAFE_RECORD_BYTES {
            append_postcard(record, self.large_records.entry(offset).or_default());
        }
        self.limiter.add_record(size_bytes);
        self.queue.push(entry, self.options.is_ordered);
        Ok(true)
    }

    fn deliver(&mut self, context: &mut SinkContext) -> anyhow::Result<()> {
        let (client, runtime) = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect()?,
        };
        let mut delivered_offsets = Vec::new();
        let result = runtime.block_on(self.send_queue(&client, &mut delivered_offsets, context));
        self.limiter.finish_delivery(result.is_ok());
        if result.is_ok() || !delivered_offsets.is_empty() {
            self.connection = Some((client, runtime));
        }
        if result.is_err() {
            context.record_partial_delivery(delivered_offsets);
        }
        result.with_context(|| format!("Kinesis stream {}", self.options.stream_name))
    }

    fn batch_limiter(&self) -> Option<&BatchLimiter> {
        Some(&self.limiter)
    }

    fn is_full(&self) -> bool {
        self.limiter.is_full() || self.queue.is_full()
    }
}
