//! [`ConsoleStorage`] stores the token, the saved draft and past releases in `stateDir/console`, with mode 0700.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::access::generate_token;
use crate::state::append_postcard;
use crate::storage::Disk;
use crate::storage::disk::RealDisk;

/// No sink can write a file with this header, so a route cannot forge a draft or a release.
const FILE_HEADER: &[u8] = b"\0tp-console 1\n";

#[derive(Clone)]
pub struct ConsoleStorage {
    directory: PathBuf,
}

impl ConsoleStorage {
    pub fn new(state_dir: &Path) -> Self {
        ConsoleStorage { directory: state_dir.join("console") }
    }

    /// Returns the token in the file `name`, or generates one and tries to store it there for the next start.
    pub fn load_or_create_token(&self, name: &str) -> String {
        let stored_token = fs::read_to_string(self.directory.join(name)).unwrap_or_default();
        if stored_token.trim().len() >= 32 {
            return stored_token.trim().into();
        }
        let new_token = generate_token();
        if let Err(error) = self.write_file(name, format!("{new_token}\n").as_bytes()) {
            tracing::warn!("console: cannot store the {name}, so it will change at the next start: {error}");
        }
        new_token
    }

    pub fn write_value(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        let mut bytes = FILE_HEADER.to_vec();
        append_postcard(value, &mut bytes);
        self.write_file(name, &bytes)
    }

    pub fn read_value<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        postcard::from_bytes(fs::read(self.directory.join(name)).ok()?.strip_prefix(FILE_HEADER)?).ok()
    }

    pub fn remove_file(&self, name: &str) -> io::Result<()> {
        RealDisk.remove(&self.directory.join(name))
    }

    pub fn list_files(&self) -> Vec<String> {
        RealDisk.list(&self.directory).unwrap_or_default()
    }

    fn write_file(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
        RealDisk.replace(&self.directory.join(name), bytes).map(drop)
    }
}
