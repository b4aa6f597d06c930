//! Replaces the config file atomically at a release.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use crate::config::provider::ConfigProvider;
use crate::config_types::read_text_file;
use crate::console::error::{ApiError, ApiResult};
use crate::storage::Disk;
use crate::storage::disk::{RealDisk, parent_directory};

/// Returns the canonical path of the config file, or the reason why a release cannot replace it.
pub fn get_writable_path(provider: &ConfigProvider) -> Result<PathBuf, String> {
    let [Some(path), _] = provider.file_paths() else { return Err("the config does not come from a file".into()) };
    resolve_writable_path(path).map_err(|error| format!("{} cannot be written: {error}", path.display()))
}

fn resolve_writable_path(path: &Path) -> io::Result<PathBuf> {
    let path = path.canonicalize()?;
    rustix::fs::access(&path, Access::WRITE_OK)?;
    rustix::fs::access(parent_directory(&path), Access::WRITE_OK)?;
    // Root passes the access checks for any mode, but a mode without write bits is respected anyway.
    if path.metadata()?.permissions().readonly() {
        return Err(io::Error::other("it is read-only"));
    }
    Ok(path)
}

/// Returns `text` with CRLF line endings if `old_content` has any.
pub fn match_line_endings(text: &str, old_content: &[u8]) -> Vec<u8> {
    let has_crlf = memchr::memmem::find(old_content, b"\r\n").is_some();
    if has_crlf { text.replace('\n', "\r\n").into() } else { text.into() }
}

/// Atomically replaces the file at `path` with `content`, preserving its owner and mode. Fails with status 409 if
/// the file no longer contains `expected_text`.
pub fn replace_file(path: &Path, expected_text: &str, content: &[u8]) -> ApiResult<()> {
    let metadata = path.metadata()?;
    let temporary_path = path.with_added_extension(format!("{:08x}", fastrand::u32(..)));
    let write_and_rename = || {
        let mut file = fs::File::options().write(true).create_new(true).mode(0o600).open(&temporary_path)?;
        file.write_all(content)?;
        // Only root can change the owner, but other users may still be able to set the group.
        if fchown(&file, Some(metadata.uid()), Some(metadata.gid())).is_err() {
            fchown(&file, None, Some(metadata.gid())).ok();
        }
        file.set_permissions(metadata.permissions())?;
        file.sync_all()?;
        if read_text_file(path).as_deref() != Ok(expected_text) {
            return Err(ApiError::stale_revision());
        }
        RealDisk.rename(&temporary_path, path)?;
        Ok(RealDisk.sync_dir(parent_directory(path))?)
    };
    let result = write_and_rename();
    if result.is_err() {
        fs::remove_file(&temporary_path).ok();
    }
    result
}
