//! [`StageContext`], which the route builder passes to each stage that it compiles.

use std::cell::RefCell;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::StageError;
use super::shorthand::{FullForm, Shorthand};
use crate::config_types::read_text_file_with_limit;
use crate::message::{NamedTimeZone, Path, ProcessorIdentity, TimePath, TimeReader};
use crate::script::ScriptEngine;

const MAX_FILE_MIB: u64 = 64;

/// The route's settings that its stages use, and the files that they have read.
pub struct StageContext<'a> {
    pub identity: &'a ProcessorIdentity,
    pub route_id: &'a str,
    /// The default path of the key for per-key state.
    pub key: &'a Path,
    pub max_keys: usize,
    /// The zone of message times that have no offset.
    pub time_zone: Option<&'a NamedTimeZone>,
    pub engine: ScriptEngine,
    pub scripts_dir: PathBuf,
    pub loaded_files: RefCell<LoadedFiles>,
}

impl StageContext<'_> {
    /// Returns the stage's own `maxKeys` if it is set, and otherwise the route's.
    pub fn resolve_max_keys(&self, stage_max_keys: Option<NonZeroUsize>) -> usize {
        stage_max_keys.map_or(self.max_keys, NonZeroUsize::get)
    }

    /// Returns a reader for a time setting, which is a path or `{path, format}`, with the route's `timeZone`.
    pub fn create_time_reader(&self, setting: &Shorthand<Path, TimePath>) -> TimeReader {
        TimeReader::new(setting.to_full(), self.time_zone)
    }

    /// Reads `file`, relative to `scripts_dir`, and adds it to `loaded_files`. Returns its path and text.
    pub(super) fn read_text(&self, file: &std::path::Path) -> Result<(PathBuf, String), StageError> {
        let path = self.scripts_dir.join(file);
        let hint = if path.exists() { "" } else { "; a relative path starts at scriptsDir" };
        let text = read_text_file_with_limit(MAX_FILE_MIB, &path).map_err(|error| error + hint)?;
        self.loaded_files.borrow_mut().paths.push(path.clone());
        Ok((path, text))
    }
}

impl FullForm for TimePath {
    const KEYS: &[&str] = &["path", "format"];
    const EXPECTED: &str = "a path, or an object with a path and a format";
}

/// The files that were read while a route's stages were compiled.
#[derive(Default)]
pub struct LoadedFiles {
    pub paths: Vec<PathBuf>,
    /// The text of each file that is a script.
    pub script_sources: Vec<String>,
}
