//! The file sinks, which write each record exactly once.
//!
//! `rolling` writes a sequence of files in any `format`, and `append` appends JSON Lines to a single file. Both
//! recover from a crash through `checkpoint`.

mod append;
#[cfg(feature = "streaming-file-avro")]
mod avro;
mod checkpoint;
mod config;
mod deferred;
mod format;
mod jsonl;
#[cfg(feature = "streaming-file-parquet")]
mod parquet;
mod partition;
mod retention;
mod rolling;
mod writer;

pub use config::FileConfig;
