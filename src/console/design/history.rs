//! The release history. Each [`Release`] is one file in [`ConsoleStorage`], with the full text of the config.

use std::io;

use serde::{Deserialize, Serialize};

use crate::console::storage::ConsoleStorage;
use crate::message::time::read_wall_clock_ms;

const MAX_RELEASES: usize = 50;

/// A released config. It is stored with postcard, so the field order must not change.
#[derive(Serialize, Deserialize)]
pub struct Release {
    pub timestamp_ms: i64,
    pub note: String,
    pub text: String,
}

/// Returns the numbers of the stored releases, newest first.
pub fn list_release_numbers(storage: &ConsoleStorage) -> Vec<u32> {
    let mut numbers: Vec<u32> =
        storage.list_files().iter().filter_map(|name| name.strip_prefix("release-")?.parse().ok()).collect();
    numbers.sort_unstable_by(|a, b| b.cmp(a));
    numbers
}

pub fn read_release(storage: &ConsoleStorage, number: u32) -> Option<Release> {
    storage.read_value(&format_file_name(number))
}

/// Adds `text` as a release unless it equals the newest one, and deletes the releases beyond [`MAX_RELEASES`].
pub fn record_release(storage: &ConsoleStorage, text: &str, note: &str) -> io::Result<()> {
    let numbers = list_release_numbers(storage);
    let newest_number = numbers.first().copied().unwrap_or(0);
    if read_release(storage, newest_number).is_some_and(|release| release.text == text) {
        return Ok(());
    }
    let release = Release { timestamp_ms: read_wall_clock_ms(), note: format!("{note:.200}"), text: text.into() };
    storage.write_value(&format_file_name(newest_number.saturating_add(1)), &release)?;
    for &number in numbers.iter().skip(MAX_RELEASES - 1) {
        storage.remove_file(&format_file_name(number))?;
    }
    Ok(())
}

fn format_file_name(number: u32) -> String {
    format!("release-{number}")
}
