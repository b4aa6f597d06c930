//! [`BufferPlan`], which changes a [`Store`]'s set of buffers during a reload.

use std::io;

use super::Store;
use super::buffer::{BufferSpec, BufferWriter};
use crate::observability::Events;

/// The buffers that a store has after a reload, in order. Dropping the plan leaves the store unchanged.
pub struct BufferPlan(Vec<BufferAction>);

/// How one buffer of a [`BufferPlan`] is obtained. Each `usize` is the index of a current buffer.
enum BufferAction {
    Keep(usize),
    Reopen(usize, Box<BufferSpec>),
    Create(Box<BufferWriter>),
}

impl BufferPlan {
    /// Returns, for each planned buffer, its current index if it is kept unchanged.
    pub fn kept_indexes(&self) -> impl Iterator<Item = Option<usize>> {
        self.0.iter().map(|action| match action {
            BufferAction::Keep(index) => Some(*index),
            _ => None,
        })
    }

    /// Returns the current indexes of the buffers to reopen. Their readers must stop before the plan is applied.
    pub fn reopened_indexes(&self) -> impl Iterator<Item = usize> {
        self.0.iter().filter_map(|action| match action {
            BufferAction::Reopen(index, _) => Some(*index),
            _ => None,
        })
    }
}

impl Store {
    /// Plans the change to `specs`, and opens the buffers that are new.
    ///
    /// A spec with the name, directory and type of a current buffer keeps that buffer if
    /// `is_unchanged(old_index, new_index)` returns true, and reopens it otherwise.
    pub fn plan_buffers(
        &self,
        specs: Vec<BufferSpec>,
        is_unchanged: impl Fn(usize, usize) -> bool,
        events: &Events,
    ) -> io::Result<BufferPlan> {
        let mut actions = Vec::new();
        for (new_index, spec) in specs.into_iter().enumerate() {
            actions.push(match self.writers.iter().position(|writer| writer.buffer.spec().has_same_log(&spec)) {
                Some(old_index) if is_unchanged(old_index, new_index) => BufferAction::Keep(old_index),
                Some(old_index) => BufferAction::Reopen(old_index, Box::new(spec)),
                None => BufferAction::Create(Box::new(self.open_new_buffer(spec, events)?)),
            });
        }
        Ok(BufferPlan(actions))
    }

    fn open_new_buffer(&self, spec: BufferSpec, events: &Events) -> io::Result<BufferWriter> {
        if let Some(writer) = self.writers.iter().find(|writer| writer.buffer.spec().has_same_lock(&spec)) {
            return Err(io::Error::other(format!(
                "{} is in use by the running stream {:?}; give the new buffer another path, or restart",
                spec.directory.display(),
                writer.buffer.name()
            )));
        }
        BufferWriter::open(spec, self.journal.id(), None, events.clone())
    }

    /// Replaces the buffers with those of `plan`. No commit may be in progress, and the next commit must be a snapshot
    /// without records.
    ///
    /// # Errors
    ///
    /// After an error the store is unusable.
    pub fn apply_buffer_plan(&mut self, plan: BufferPlan, events: &Events) -> io::Result<()> {
        self.sync()?;
        let mut old_writers: Vec<_> = self.writers.drain(..).map(Some).collect();
        let mut take_writer =
            |index: usize| old_writers[index].take().expect("buffer names are unique, so each index occurs once");
        for action in plan.0 {
            self.writers.push(match action {
                BufferAction::Keep(index) => take_writer(index),
                BufferAction::Reopen(index, spec) => take_writer(index).reopen(*spec, events.clone())?,
                BufferAction::Create(writer) => *writer,
            });
        }
        Ok(())
    }
}
