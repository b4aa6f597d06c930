//! The fuzz target for the frames of the journal and the buffers.

use std::io;
use std::path::Path;
use std::sync::Arc;

use telemetry_processor::observability::Events;
use telemetry_processor::storage::buffer::{BufferConfig, BufferReader, BufferSpec};
use telemetry_processor::storage::disk::{Disk, MemoryDisk};
use telemetry_processor::storage::{Batch, Commit, Store};

const RECORD_COUNT: u8 = 12;

/// Corrupts a stored journal and buffer, and checks that recovery returns records in order.
///
/// After the first byte of `input`, each three bytes are one edit: the operation and file, the offset, and the new
/// byte. If the first byte is odd, the checksums are recomputed so that the corruption reaches the content parsers.
/// Recovery may then fail, but must not panic.
pub fn check_frames(input: &[u8]) {
    let Some((mode, edits)) = input.split_first() else { return };
    let recomputes_checksums = mode % 2 == 1;
    let disk: Arc<dyn Disk> = Arc::new(MemoryDisk::default());
    let mut store = open_store(&disk).unwrap();
    for record in (0..RECORD_COUNT).step_by(2) {
        commit_records(&mut store, &[record, record + 1], record == 0);
    }
    drop(store);

    let directory = Path::new("/buffers/s");
    let files: Vec<_> =
        disk.list(directory).unwrap().iter().map(|name| directory.join(name)).chain(["/journal".into()]).collect();
    for &[selector, offset, byte] in edits.as_chunks().0 {
        let path = &files[usize::from(selector & 0xf) % files.len()];
        let Some(mut bytes) = disk.read(path).unwrap().filter(|bytes| !bytes.is_empty()) else { continue };
        let offset = usize::from(offset) % bytes.len();
        match selector >> 4 {
            0 => bytes.truncate(offset),
            1 => bytes.insert(offset, byte),
            _ => bytes[offset] = byte,
        }
        if recomputes_checksums {
            recompute_checksums(&mut bytes);
        }
        disk.replace(path, &bytes).unwrap();
    }

    let result = open_store(&disk).and_then(|mut store| {
        commit_records(&mut store, &[RECORD_COUNT], true);
        let mut reader = BufferReader::new(store.buffers().remove(0));
        let mut records = Vec::new();
        while let Some(chunk) = reader.read_chunk()? {
            records.extend_from_slice(chunk.bytes);
        }
        Ok(records)
    });
    if !recomputes_checksums {
        let records = result.unwrap();
        assert!(records.is_sorted_by(|a, b| a < b) && records.last() == Some(&RECORD_COUNT), "{records:?}");
    }
}

fn open_store(disk: &Arc<dyn Disk>) -> io::Result<Store> {
    // The journal's id is random, so a fixed seed makes each input reproducible.
    fastrand::seed(1);
    let config = BufferConfig { segment_bytes: 60, ..BufferConfig::default() };
    let directory = Path::new("/");
    let buffer = BufferSpec::new("s", &config, directory, &Default::default(), disk);
    Ok(Store::open(disk.clone(), directory, vec![buffer], &Events::default())?.0)
}

/// Commits each byte of `records` as one record.
fn commit_records(store: &mut Store, records: &[u8], is_snapshot: bool) {
    let mut batch = Batch::default();
    for record in records {
        batch.push(1, |output| output.push(*record));
    }
    store.commit(&Commit { batches: vec![batch], is_snapshot, ..Commit::default() }).unwrap();
}

fn recompute_checksums(mut bytes: &mut [u8]) {
    while let Some((header, rest)) = bytes.split_first_chunk_mut::<12>()
        && let Some((content, rest)) = rest.split_at_mut_checked(usize::from(header[4]))
    {
        let checksum = crc32fast::hash(&[&header[3..4], content].concat());
        header[8..].copy_from_slice(&checksum.to_le_bytes());
        bytes = rest;
    }
}
