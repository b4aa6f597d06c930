//! [`ChangeRecord`], the journal format of a `KeyedState`, and [`replay_records`], which decodes it.

use anyhow::bail;
use serde::{Deserialize, Serialize};

use super::KeyState;

const ENTRIES_PER_SHRINK: usize = 1 << 14;

/// One change to a key, whose state has type `T` and whose edits have type `E`. Stored in the journal.
/// The first field is the key's slot, which identifies it from its `Insert` until its `Remove` or the next snapshot.
#[derive(Serialize, Deserialize)]
pub enum ChangeRecord<'a, T, E> {
    Insert(usize, #[serde(with = "serde_bytes")] &'a [u8], T),
    Update(usize, T),
    Edit(usize, E),
    Remove(usize),
    Part(usize, #[serde(with = "serde_bytes")] &'a [u8]),
}

impl<T, E> ChangeRecord<'_, T, E> {
    fn slot(&self) -> usize {
        use ChangeRecord::*;
        let (Insert(slot, ..) | Update(slot, _) | Edit(slot, _) | Remove(slot) | Part(slot, _)) = self;
        *slot
    }
}

/// Replays the records in `saves`, and returns the resulting keys and states in slot order.
///
/// # Errors
/// Fails if a record cannot be decoded or changes an empty slot.
pub fn replay_records<T: KeyState>(
    saves: Vec<&[u8]>,
    mut replay_edit: impl FnMut(&mut T, T::Edit),
) -> anyhow::Result<impl Iterator<Item = (&[u8], T)>> {
    let mut entries: Vec<Option<(&[u8], T)>> = Vec::new();
    for mut bytes in saves {
        while !bytes.is_empty() {
            let (record, remaining_bytes) = postcard::take_from_bytes::<ChangeRecord<T, T::Edit>>(bytes)?;
            bytes = remaining_bytes;
            let slot = record.slot();
            if slot >= entries.len() {
                entries.resize_with(slot + 1, || None);
            }
            match (&mut entries[slot], record) {
                (entry, ChangeRecord::Insert(_, key, state)) => *entry = Some((key, state)),
                (entry, ChangeRecord::Remove(_)) => *entry = None,
                (Some((_, state)), ChangeRecord::Update(_, new_state)) => *state = new_state,
                (Some((_, state)), ChangeRecord::Edit(_, edit)) => replay_edit(state, edit),
                (Some((_, state)), ChangeRecord::Part(_, part)) => state.replay_part(part)?,
                (None, _) => bail!("a record changes slot {slot}, which has no saved key"),
            }
        }
    }
    // The caller moves the states into its map. Shrinking the vector meanwhile avoids having each in memory twice.
    entries.reverse();
    let pop_entry = move || {
        if entries.len().is_multiple_of(ENTRIES_PER_SHRINK) {
            entries.shrink_to_fit();
        }
        entries.pop()
    };
    Ok(std::iter::from_fn(pop_entry).flatten())
}
