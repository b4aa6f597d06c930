//! [`PathMonitor`], with which a stage reports the configured paths that match nothing, such as misspelled ones.

use super::{InputWarning, StageOutput};
use crate::message::{Message, Path};

/// The number of messages before the first report. Each further report follows ten times as many.
const FIRST_REPORT_COUNT: u64 = 100;

/// Checks each path until it has matched once. After that it costs one branch per message.
#[derive(Clone)]
pub struct PathMonitor {
    unmatched_paths: Vec<Path>,
    message_count: u64,
    next_report_count: u64,
}

impl PathMonitor {
    pub fn new<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Self {
        let unmatched_paths = paths.into_iter().cloned().collect();
        PathMonitor { unmatched_paths, message_count: 0, next_report_count: FIRST_REPORT_COUNT }
    }

    #[inline]
    pub fn check_message(&mut self, message: &Message, next: &mut dyn StageOutput) {
        if !self.unmatched_paths.is_empty() {
            self.check_unmatched_paths(message, next);
        }
    }

    #[cold]
    fn check_unmatched_paths(&mut self, message: &Message, next: &mut dyn StageOutput) {
        self.unmatched_paths.retain(|path| !path.has_match(message, |_| true));
        self.message_count += 1;
        if self.message_count == self.next_report_count {
            self.next_report_count *= 10;
            for path in &self.unmatched_paths {
                next.report_warning(&InputWarning::UnmatchedPath {
                    path,
                    message_count: self.message_count,
                    topic: message.delivery.topic,
                    found: path.find_deepest_value(message),
                });
            }
        }
    }
}
