//! Reads the input spool's buffer for the engine, which performs no I/O itself.

use crate::engine::{InputSpool, SpoolRead};
use crate::storage::buffer::BufferReader;

/// Loads the next chunk for each spooling route that needs one. A failed read is reported and retried later.
pub fn load_spool_chunks(spool: &mut InputSpool, now_ms: i64) {
    let Some(buffer) = spool.active_buffer() else { return };
    for read in spool.list_reads(now_ms) {
        if let Err(error) = read_chunk(spool, &read, BufferReader::starting_at(buffer.clone(), read.position)) {
            buffer.emit_event("buffer-damaged", format_args!("cannot read the input spool: {error}; retrying"));
            spool.fail_read(&read, now_ms);
        }
    }
}

fn read_chunk(spool: &mut InputSpool, read: &SpoolRead, mut reader: BufferReader) -> anyhow::Result<()> {
    match reader.read_chunk()? {
        Some(chunk) => spool.complete_read(read, chunk.bytes, chunk.start, chunk.end),
        // The rest of the buffer is damaged, which the reader has reported.
        None => spool.complete_read(read, &[], reader.position(), reader.position()),
    }
}
