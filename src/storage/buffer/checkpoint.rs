//! [`Checkpoint`], the file from which a buffer's sink resumes after a restart.

use std::io;

use serde::{Deserialize, Serialize};

use super::position::Position;
use super::spec::BufferSpec;
use crate::observability::Events;
use crate::storage::frame;

const CHECKPOINT_FILE_NAME: &str = "tp-checkpoint";

/// The delivery progress of one buffer. It is stored as a single frame.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The id of the journal that records this buffer's end position, and the buffer's name in that journal.
    pub owner: Option<(u64, String)>,
    pub cursor: Position,
    #[serde(with = "serde_bytes")]
    pub sink_state: Vec<u8>,
    /// Whether the last [`Self::update`] failed, so that the file may contain either this value or the updated one.
    #[serde(skip)]
    pub is_uncertain: bool,
}

impl Checkpoint {
    /// Reads the checkpoint of the buffer `spec`. Returns the default if the file is missing or corrupt, and reports
    /// corruption to `events`.
    pub fn read(spec: &BufferSpec, events: &Events) -> io::Result<Self> {
        let path = spec.directory.join(CHECKPOINT_FILE_NAME);
        if !spec.checkpoint_disk.exists(&path)? {
            return Ok(Checkpoint::default());
        }
        let file = spec.checkpoint_disk.open(&path, false)?;
        let mut content = Vec::new();
        if frame::read(&*file, 0, file.size()?, &mut content)?.is_some() {
            return frame::parse(&content);
        }
        let message = "the checkpoint is corrupt; delivery restarts at the oldest record, so some may be duplicated";
        events.emit("buffer-damaged", &[("stream", &spec.name)], message);
        Ok(Checkpoint::default())
    }

    /// Returns whether the file was written earlier and no longer exists.
    pub fn is_file_removed(&self, spec: &BufferSpec) -> io::Result<bool> {
        Ok(self.owner.is_some() && !spec.checkpoint_disk.exists(&spec.directory.join(CHECKPOINT_FILE_NAME))?)
    }

    /// Applies `modify` and durably replaces the file. If the write fails, only `is_uncertain` changes.
    pub fn update(&mut self, spec: &BufferSpec, modify: impl FnOnce(&mut Checkpoint)) -> io::Result<()> {
        let mut updated = Checkpoint { is_uncertain: false, ..self.clone() };
        modify(&mut updated);
        let mut bytes = Vec::new();
        frame::append(&updated, &mut bytes)?;
        self.is_uncertain = true;
        spec.checkpoint_disk.replace(&spec.directory.join(CHECKPOINT_FILE_NAME), &bytes)?;
        *self = updated;
        Ok(())
    }
}
