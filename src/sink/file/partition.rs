//! [`Partitioner`], which expands the rolling sink's `partitionBy` pattern.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;

const HOUR_MS: i64 = 3_600_000;
/// Each placeholder with its `strftime` format. None has a finer resolution than an hour.
const PLACEHOLDERS: [(&str, &str); 5] =
    [("{yyyy-MM-dd}", "%Y-%m-%d"), ("{yyyy}", "%Y"), ("{MM}", "%m"), ("{dd}", "%d"), ("{HH}", "%H")];

/// Maps a record's time, in UTC, to its output directory.
pub struct Partitioner {
    root: PathBuf,
    pattern: String,
    /// The most recently requested hour since the epoch, and its directory.
    cached_directory: Option<(i64, Arc<Path>)>,
}

impl Partitioner {
    pub fn new(root: PathBuf, pattern: String) -> Self {
        Partitioner { root, pattern, cached_directory: None }
    }

    #[inline]
    pub fn resolve_directory(&mut self, epoch_ms: i64) -> &Arc<Path> {
        let hour = epoch_ms.div_euclid(HOUR_MS);
        if self.cached_directory.as_ref().is_some_and(|(cached_hour, _)| *cached_hour != hour) {
            self.cached_directory = None;
        }
        let (_, directory) =
            self.cached_directory.get_or_insert_with(|| (hour, expand_pattern(&self.root, &self.pattern, epoch_ms)));
        directory
    }
}

fn expand_pattern(root: &Path, pattern: &str, epoch_ms: i64) -> Arc<Path> {
    let time = Timestamp::from_millisecond(epoch_ms).unwrap_or_default();
    let mut relative_path = pattern.to_owned();
    for (placeholder, format) in PLACEHOLDERS {
        relative_path = relative_path.replace(placeholder, &time.strftime(format).to_string());
    }
    // Collecting the components removes repeated and trailing separators.
    root.join(relative_path).components().collect::<PathBuf>().into()
}
