//! [`FileRetention`], which enforces the rolling sink's `maxFiles`, `maxTotalBytes` and `maxAgeDays`, and the file list
//! on which it relies.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::bail;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::storage::{Buffer, Disk};

/// The buffer's side file that lists the stream's finished files, as one JSON string per line.
const FILE_LIST_NAME: &str = "tp-files";
/// 2020-01-01 UTC. An earlier time in a file's name is from a clock that was not yet set.
const MIN_VALID_TIMESTAMP_MS: i64 = 1_577_836_800_000;

/// The action when `maxFiles` or `maxTotalBytes` is reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "policy", rename_all = "camelCase")]
pub enum RetentionPolicy {
    /// The oldest file is deleted.
    #[default]
    DropOldest,
    /// Records remain in the buffer until some files are moved or deleted.
    Stop,
}

/// Limits a stream's files. It counts and deletes only the files in the stream's list.
pub struct FileRetention {
    pub max_files: Option<usize>,
    pub max_total_bytes: Option<u64>,
    /// The time from a file's creation to its deletion, which is independent of `policy`.
    pub max_age: Option<Duration>,
    pub policy: RetentionPolicy,
}

struct FinishedFile {
    path: PathBuf,
    size_bytes: u64,
}

impl FileRetention {
    /// Returns whether one more file may be started while `unfinished_count` files are unfinished.
    ///
    /// # Errors
    ///
    /// Fails if a limit is reached and no file is unfinished, because the sink then cannot make progress.
    pub fn can_start_file(&self, unfinished_count: usize, disk: &dyn Disk, buffer: &Buffer) -> anyhow::Result<bool> {
        if self.policy == RetentionPolicy::DropOldest || (self.max_files.is_none() && self.max_total_bytes.is_none()) {
            return Ok(true);
        }
        let files = list_files(disk, buffer)?;
        let reached_limit = match (self.max_files, self.max_total_bytes) {
            (Some(limit), _) if files.len() + unfinished_count >= limit => format!("maxFiles ({limit})"),
            (_, Some(limit)) if sum_sizes(&files) >= limit => format!("maxTotalBytes ({limit})"),
            _ => return Ok(true),
        };
        if unfinished_count == 0 {
            bail!("{reached_limit} is reached and onFull is stop; move or delete some of the files");
        }
        Ok(false)
    }

    /// Deletes the files that have expired at `wall_ms` and, if the policy allows it, the oldest files above the limits.
    /// Also removes missing files from the list.
    pub fn enforce_limits(&self, wall_ms: i64, disk: &dyn Disk, buffer: &Buffer) -> io::Result<()> {
        if self.max_files.is_none() && self.max_total_bytes.is_none() && self.max_age.is_none() {
            return Ok(());
        }
        let files = list_files(disk, buffer)?;
        let (deleted, retained) = files.split_at(self.count_expired(&files, wall_ms).max(self.count_excess(&files)));
        for file in deleted {
            disk.remove(&file.path)?;
        }
        let lines = retained.iter().map(|file| encode_list_entry(&file.path)).collect::<io::Result<Vec<_>>>()?.concat();
        let (list_disk, list_path) = buffer.locate_side_file(FILE_LIST_NAME);
        if list_disk.read(&list_path)?.unwrap_or_default() != lines {
            list_disk.replace(&list_path, &lines)?;
        }
        Ok(())
    }

    /// Returns how many of the oldest `files` have expired. A file without a valid time expires with the next file that
    /// has one, so that setting the clock deletes nothing.
    fn count_expired(&self, files: &[FinishedFile], wall_ms: i64) -> usize {
        let Some(max_age) = self.max_age else { return 0 };
        let cutoff_ms = wall_ms - max_age.as_millis() as i64;
        let mut expired_count = 0;
        for (index, file) in files.iter().enumerate() {
            match parse_timestamp(&file.path) {
                Some(created_ms) if created_ms >= cutoff_ms => break,
                Some(MIN_VALID_TIMESTAMP_MS..) => expired_count = index + 1,
                _ => {}
            }
        }
        expired_count
    }

    /// Returns how many of the oldest `files` the policy deletes to satisfy the limits. It never deletes the newest.
    fn count_excess(&self, files: &[FinishedFile]) -> usize {
        if self.policy == RetentionPolicy::Stop {
            return 0;
        }
        let mut excess_count = self.max_files.map_or(0, |limit| files.len().saturating_sub(limit));
        let mut total_bytes = sum_sizes(&files[excess_count..]);
        while excess_count + 1 < files.len() && self.max_total_bytes.is_some_and(|limit| total_bytes > limit) {
            total_bytes -= files[excess_count].size_bytes;
            excess_count += 1;
        }
        excess_count
    }
}

fn sum_sizes(files: &[FinishedFile]) -> u64 {
    files.iter().map(|file| file.size_bytes).sum()
}

/// Returns the time in a file name of the form `part-{unixMs}-{seq}`.
fn parse_timestamp(path: &Path) -> Option<i64> {
    path.file_name()?.to_str()?.split('-').nth(1)?.parse().ok()
}

/// Durably appends `path` to the file list of `buffer`.
pub fn register_file(path: &Path, buffer: &Buffer) -> io::Result<()> {
    let (list_disk, list_path) = buffer.locate_side_file(FILE_LIST_NAME);
    list_disk.append_lines(&list_path, &encode_list_entry(path)?)
}

/// Returns the files in the list of `buffer` that still exist on `disk`, oldest first and without duplicates.
fn list_files(disk: &dyn Disk, buffer: &Buffer) -> io::Result<Vec<FinishedFile>> {
    let (list_disk, list_path) = buffer.locate_side_file(FILE_LIST_NAME);
    let content = list_disk.read(&list_path)?.unwrap_or_default();
    let mut seen_paths = HashSet::new();
    let mut files = Vec::new();
    for line in content.split(|byte| *byte == b'\n') {
        if let Ok(path) = serde_json::from_slice::<PathBuf>(line)
            && seen_paths.insert(path.clone())
        {
            match disk.query_size(&path) {
                Ok(size_bytes) => files.push(FinishedFile { path, size_bytes }),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(files)
}

fn encode_list_entry(path: &Path) -> io::Result<Vec<u8>> {
    Ok((serde_json::to_string(path)? + "\n").into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW_MS: i64 = 1_800_000_000_000;

    fn build_files(timestamps_ms: &[i64]) -> Vec<FinishedFile> {
        let build_file = |ms| FinishedFile { path: format!("a-b/part-{ms}-0.parquet").into(), size_bytes: 10 };
        timestamps_ms.iter().map(build_file).collect()
    }

    fn build_retention(max_total_bytes: u64) -> FileRetention {
        FileRetention {
            max_files: Some(3),
            max_total_bytes: Some(max_total_bytes),
            max_age: Some(Duration::from_secs(1)),
            policy: RetentionPolicy::DropOldest,
        }
    }

    #[test]
    fn file_from_an_unset_clock_expires_with_the_next_file() {
        let count_expired = |timestamps_ms| build_retention(100).count_expired(&build_files(timestamps_ms), NOW_MS);
        assert_eq!(count_expired(&[5000]), 0);
        assert_eq!(count_expired(&[NOW_MS - 2000, 5000, NOW_MS]), 1);
        assert_eq!(count_expired(&[5000, NOW_MS - 2000, NOW_MS]), 2);
    }

    #[test]
    fn stricter_limit_applies_and_the_newest_file_remains() {
        let files = build_files(&[NOW_MS; 4]);
        assert_eq!([100, 20, 19, 1].map(|limit| build_retention(limit).count_excess(&files)), [1, 2, 3, 3]);
    }
}
