//! [`PublishJournal`], which stores unconfirmed local publishes in the journal.
//!
//! A publish is stored by the commit that it was held for, or by the first commit that finds it unconfirmed.
//! After a crash it is sent again, unless a later commit recorded its confirmation.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::Deserialize;

use crate::client::{Outbox, Publish};
use crate::state::append_postcard;
use crate::storage::{RecoveredState, StateSet};

const STATE_NAME: &str = "outgoing";

/// One commit's entry. The field order is part of the journal's format.
#[derive(Deserialize)]
struct PublishDelta {
    /// Every publish before this sequence number is complete.
    completed_sequence_number: u64,
    added: Vec<(u64, Publish)>,
    /// These have no sequence numbers yet. The next commit stores them again in `added`, so only the last commit's
    /// are restored.
    held: Vec<Publish>,
}

#[derive(Default)]
pub struct PublishJournal {
    /// The sequence numbers that the journal may contain, including those of the commit in progress.
    stored: Range<u64>,
    /// Every publish before this sequence number is complete or is stored by a completed commit.
    durable_sequence_number: u64,
    /// The publishes that are sent when the commit in progress completes.
    held: Arc<Vec<Publish>>,
    has_stored_held: bool,
}

impl PublishJournal {
    /// Returns the publishes that were unconfirmed at the last commit, in order.
    pub fn restore_publishes(recovered: &mut RecoveredState) -> anyhow::Result<Vec<Publish>> {
        let mut unconfirmed = BTreeMap::new();
        let mut held = Vec::new();
        for saved in recovered.remove(STATE_NAME).unwrap_or_default() {
            let delta: PublishDelta = postcard::from_bytes(&saved)?;
            unconfirmed.extend(delta.added);
            unconfirmed = unconfirmed.split_off(&delta.completed_sequence_number);
            held = delta.held;
        }
        Ok(unconfirmed.into_values().chain(held).collect())
    }

    /// Adds a [`PublishDelta`] to `states`, and returns whether it contains any publish.
    pub fn save(&mut self, is_snapshot: bool, outbox: &Outbox, held: Vec<Publish>, states: &mut StateSet) -> bool {
        let added = Vec::from_iter(outbox.incomplete_from(if is_snapshot { 0 } else { self.stored.end }));
        let has_publishes = !added.is_empty() || !held.is_empty();
        self.stored = outbox.completed_sequence_number()..outbox.next_sequence_number();
        self.has_stored_held = !held.is_empty();
        self.held = Arc::new(held);
        // A window emits all its results at once. To limit the memory peak, the buffer is allocated once, and the
        // commit shares the held publishes instead of copying them.
        let mut prefix = Vec::with_capacity(added.iter().map(|(_, publish)| publish.size_bytes()).sum());
        append_postcard(&(self.stored.start, added), &mut prefix);
        states.add_with_suffix(STATE_NAME, prefix, self.held.clone());
        has_publishes
    }

    /// Moves the publishes that were held for the completed commit into `outbox`.
    pub fn handle_commit(&mut self, outbox: &mut Outbox) {
        self.durable_sequence_number = self.stored.end;
        for publish in Arc::unwrap_or_clone(std::mem::take(&mut self.held)) {
            outbox.push(publish);
        }
    }

    pub fn durable_sequence_number(&self) -> u64 {
        self.durable_sequence_number
    }

    /// Returns whether the journal may contain publishes that have since been confirmed.
    pub fn is_outdated(&self, outbox: &Outbox) -> bool {
        self.has_stored_held || (!self.stored.is_empty() && outbox.completed_sequence_number() > self.stored.start)
    }
}
