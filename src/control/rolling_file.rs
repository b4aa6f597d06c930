//! [`RollingFile`] rotates the log file and the metrics file by size.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

/// A file that is rotated to `<path>.1`, `<path>.2` and so on before it would exceed `max_bytes`.
pub struct RollingFile {
    pub path: PathBuf,
    pub max_bytes: u64,
    pub backup_count: u8,
}

impl RollingFile {
    /// Appends `lines`. The file is reopened on each call, so another program may move or delete it at any time.
    pub fn append(&self, lines: &str) -> io::Result<()> {
        match self.path.metadata() {
            Ok(metadata) if metadata.len() == 0 || metadata.len() + lines.len() as u64 <= self.max_bytes => {}
            Ok(_) => self.rotate()?,
            Err(_) => self.path.parent().map_or(Ok(()), fs::create_dir_all)?,
        }
        fs::File::options().append(true).create(true).open(&self.path)?.write_all(lines.as_bytes())
    }

    fn rotate(&self) -> io::Result<()> {
        if self.backup_count == 0 {
            return fs::remove_file(&self.path);
        }
        let get_backup_path = |number: u8| self.path.with_added_extension(number.to_string());
        for number in (1..self.backup_count).rev() {
            // The backup may not exist yet.
            fs::rename(get_backup_path(number), get_backup_path(number + 1)).ok();
        }
        fs::rename(&self.path, get_backup_path(1))
    }
}
