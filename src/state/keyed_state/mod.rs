//! [`KeyedState`], a map from keys to a stage's [`KeyState`]s. Its timers are in `timer_queue`, and its journal
//! format is in `change_record`.

mod change_record;
mod timer_queue;

use std::hash::BuildHasher;

use anyhow::bail;
use hashbrown::{DefaultHashBuilder, HashTable};
use serde::Serialize;
use serde::de::DeserializeOwned;
use slab::Slab;
use smallvec::SmallVec;

use self::change_record::{ChangeRecord, replay_records};
use self::timer_queue::{TimerHandle, TimerQueue};
use super::PersistentState;
use super::memory_budget::{MemoryPool, MemoryReservation};
use super::serialization::append_postcard;

/// The upper bound of `KeyedState::bytes_per_key`.
const MAX_RESERVED_BYTES_PER_KEY: usize = 1024;
/// The approximate memory of a key in `slot_table`, `timers` and `dirty_slots`.
const INDEX_BYTES_PER_KEY: usize = 96;
/// A state's serialized size is the estimate of its heap allocations. It is counted this many times, because a
/// snapshot or the recovered journal is in memory at the same time.
const SERIALIZED_SIZE_FACTOR: usize = 4;

/// The state that a stage stores for one key.
pub trait KeyState: Serialize + DeserializeOwned {
    /// A small change to the state, which is saved instead of the whole state.
    type Edit: Serialize + DeserializeOwned;

    /// Applies a saved `edit` during recovery.
    fn replay_edit(&mut self, _edit: Self::Edit) {}

    /// Applies a `part` that [`KeyedState::get_mut_with_part`] saved, during recovery.
    fn replay_part(&mut self, _part: &[u8]) -> anyhow::Result<()> {
        bail!("the saved state has a partial update, which this stage does not support")
    }

    /// Adjusts a restored state for the `downtime_ms` during which the processor was not running.
    fn account_for_downtime(&mut self, _downtime_ms: i64) {}
}

/// Stores a state and an optional timer per key. A key is addressed by its slot, which is valid until it is removed.
///
/// Changes are tracked, so the cost of a commit depends on the number of messages and not on the number of keys.
pub struct KeyedState<T> {
    /// A hash of the settings that the states depend on. States that were saved with another hash are not restored.
    settings_hash: u64,
    max_keys: usize,
    entries: Slab<KeyEntry<T>>,
    /// Pairs of a slot and its key's hash. The hash is stored so that resizing the table reads no keys.
    slot_table: HashTable<(u32, u32)>,
    hasher: DefaultHashBuilder,
    timers: TimerQueue,
    /// The slots that were inserted, removed or marked as not clean since the last save.
    dirty_slots: Vec<usize>,
    /// The serialized `Edit` and `Part` records since the last save.
    unsaved_edits: Vec<u8>,
    /// The estimated size of a key's record, from the last save. Reserving it avoids repeated reallocation.
    bytes_per_key: usize,
    /// The sum of the entries' `serialized_bytes`.
    serialized_bytes: usize,
    memory: MemoryReservation,
    /// Names the stage and its key paths in the error for an exhausted memory budget.
    label: String,
}

struct KeyEntry<T> {
    /// Most keys fit inline, which avoids a cache miss.
    key: SmallVec<u8, 88>,
    /// The size of the key and the state when they were last saved whole, or an estimate until then.
    serialized_bytes: u32,
    state: T,
    dirty_state: DirtyState,
    timer: Option<TimerHandle>,
}

/// What the next save must write for an entry. The variants are ordered from the most to the least data.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum DirtyState {
    /// The key and the whole state.
    New,
    /// The whole state.
    Dirty,
    /// Only the edit that [`KeyedState::record_applied_edit`] added to `unsaved_edits`.
    Edited,
    /// Nothing, apart from any records in `unsaved_edits`.
    Clean,
}

impl<T: KeyState> KeyedState<T> {
    /// Creates an empty map. Saved states are restored only if they were saved with equal `settings`.
    pub fn new(max_keys: usize, settings: &impl Serialize) -> Self {
        let mut settings_bytes = Vec::new();
        append_postcard(settings, &mut settings_bytes);
        KeyedState {
            settings_hash: xxhash_rust::xxh3::xxh3_64(&settings_bytes),
            max_keys,
            entries: Slab::new(),
            slot_table: HashTable::new(),
            hasher: DefaultHashBuilder::default(),
            timers: TimerQueue::default(),
            dirty_slots: Vec::new(),
            unsaved_edits: Vec::new(),
            bytes_per_key: 0,
            serialized_bytes: 0,
            memory: MemoryReservation::new(MemoryPool::KeyedState, 0),
            label: "the stage".into(),
        }
    }

    /// Sets the text that names the stage and its key paths in errors.
    pub fn with_label(self, label: String) -> Self {
        KeyedState { label, ..self }
    }

    /// Returns the slot of `key`, if the map contains it.
    #[inline]
    pub fn find_slot(&self, key: &[u8]) -> Option<usize> {
        let hash = self.hash_key(key);
        let is_match = |&(slot, stored_hash): &(u32, u32)| stored_hash == hash && self.key(slot as usize) == key;
        self.slot_table.find(widen_hash(hash), is_match).map(|&(slot, _)| slot as usize)
    }

    /// Inserts `key`, which must not be in the map, and returns its slot.
    ///
    /// # Errors
    /// Fails if the map already has `max_keys` keys, or if the memory budget is exhausted.
    pub fn insert(&mut self, key: &[u8], state: T) -> Result<usize, String> {
        if self.entries.len() >= self.max_keys {
            return Err(format_key_limit_error(self.max_keys));
        }
        if !self.memory.can_add_key() {
            return Err(self.memory.format_key_error(&self.label, self.entries.len()));
        }
        Ok(self.insert_entry(key, state))
    }

    /// Returns the slot of `key`, inserting the result of `create_state` if the key is new.
    ///
    /// # Errors
    /// Fails if the key is new and [`Self::insert`] fails.
    #[inline]
    pub fn find_or_insert(&mut self, key: &[u8], create_state: impl FnOnce() -> T) -> Result<usize, String> {
        match self.find_slot(key) {
            Some(slot) => Ok(slot),
            None => self.insert(key, create_state()),
        }
    }

    /// Removes the key in `slot` and its timer, and returns its state.
    pub fn remove(&mut self, slot: usize) -> T {
        let entry = self.entries.remove(slot);
        self.serialized_bytes -= entry.serialized_bytes as usize;
        self.update_reservation();
        if let Some(timer) = entry.timer {
            self.timers.remove(timer);
        }
        let hash = widen_hash(self.hash_key(&entry.key));
        if let Ok(table_entry) = self.slot_table.find_entry(hash, |&(other_slot, _)| other_slot as usize == slot) {
            table_entry.remove();
        }
        if entry.dirty_state == DirtyState::Clean {
            self.dirty_slots.push(slot);
        }
        entry.state
    }

    /// Returns all occupied slots: first those without a timer, then the others in the order of their timers.
    pub fn list_slots(&self) -> Vec<usize> {
        let slots_without_timer = self.entries.iter().filter(|(_, entry)| entry.timer.is_none()).map(|(slot, _)| slot);
        slots_without_timer.chain(self.timers.iter_slots()).collect()
    }

    pub fn key(&self, slot: usize) -> &[u8] {
        &self.entries[slot].key
    }

    #[inline]
    pub fn get(&self, slot: usize) -> &T {
        &self.entries[slot].state
    }

    /// Returns the state in `slot` for modification. The next save writes the whole state.
    #[inline]
    pub fn get_mut(&mut self, slot: usize) -> &mut T {
        self.mark_dirty(slot);
        self.get_mut_untracked(slot)
    }

    /// Records `edit` and returns the state in `slot`, to which the caller must apply it. Only the edit is saved.
    #[inline]
    pub fn get_mut_with_edit(&mut self, slot: usize, edit: &T::Edit) -> &mut T {
        if self.entries[slot].dirty_state >= DirtyState::Edited {
            append_postcard(&ChangeRecord::<(), _>::Edit(slot, edit), &mut self.unsaved_edits);
        }
        self.get_mut_untracked(slot)
    }

    /// Records `part` and returns the state in `slot`, in which the caller must replace that part.
    /// Only the part is saved, and [`KeyState::replay_part`] restores it.
    pub fn get_mut_with_part(&mut self, slot: usize, part: &impl Serialize) -> &mut T {
        if self.entries[slot].dirty_state >= DirtyState::Edited {
            let mut part_bytes = Vec::new();
            append_postcard(part, &mut part_bytes);
            append_postcard(&ChangeRecord::<(), ()>::Part(slot, &part_bytes), &mut self.unsaved_edits);
        }
        self.get_mut_untracked(slot)
    }

    /// Returns the state in `slot` without recording a change, so a crash may undo the caller's modification.
    #[inline]
    pub fn get_mut_untracked(&mut self, slot: usize) -> &mut T {
        &mut self.entries[slot].state
    }

    /// Makes the next save write the whole state in `slot`.
    #[inline]
    pub fn mark_dirty(&mut self, slot: usize) {
        let entry = &mut self.entries[slot];
        if entry.dirty_state == DirtyState::Clean {
            self.dirty_slots.push(slot);
        }
        entry.dirty_state = entry.dirty_state.min(DirtyState::Dirty);
    }

    /// Records an `edit` that the caller has already applied. This suits edits that are not much smaller than the
    /// state: after a second edit between two saves, the whole state is saved instead of further edits.
    #[inline]
    pub fn record_applied_edit(&mut self, slot: usize, edit: &T::Edit) {
        let entry = &mut self.entries[slot];
        if entry.dirty_state == DirtyState::Clean {
            append_postcard(&ChangeRecord::<(), _>::Edit(slot, edit), &mut self.unsaved_edits);
            entry.dirty_state = DirtyState::Edited;
            self.dirty_slots.push(slot);
        } else {
            self.mark_dirty(slot);
        }
    }

    /// Sets the timer of `slot` to `deadline_ms`, unless it has an earlier deadline. Timers therefore rarely move,
    /// and one may expire before its key is due, in which case the caller schedules it again.
    #[inline]
    pub fn schedule_timer(&mut self, slot: usize, deadline_ms: i64) {
        let entry = &mut self.entries[slot];
        if let Some(timer) = entry.timer {
            if timer.deadline_ms <= deadline_ms {
                return;
            }
            self.timers.remove(timer);
        }
        entry.timer = Some(self.timers.insert(slot, deadline_ms));
    }

    /// Returns the earliest deadline of all timers.
    #[inline]
    pub fn deadline(&self) -> Option<i64> {
        self.timers.next_deadline_ms()
    }

    /// Removes the earliest timer if its deadline is at or before `now_ms`. Returns its slot and its deadline.
    #[inline]
    pub fn pop_due(&mut self, now_ms: i64) -> Option<(usize, i64)> {
        let (slot, deadline_ms) = self.timers.pop_due(now_ms)?;
        self.entries[slot].timer = None;
        Some((slot, deadline_ms))
    }

    /// Appends the changes since the last call to `buffer`, or all keys if `is_snapshot` is true.
    pub fn write_changes(&mut self, is_snapshot: bool, buffer: &mut Vec<u8>) {
        if is_snapshot {
            self.unsaved_edits.clear();
            self.dirty_slots.clear();
            for (slot, entry) in &mut self.entries {
                entry.dirty_state = DirtyState::New;
                self.dirty_slots.push(slot);
            }
        }
        let dirty_count = self.dirty_slots.len();
        buffer.reserve(self.unsaved_edits.len() + dirty_count * self.bytes_per_key);
        // Edits come first: an edit to a removed key must precede the `Insert` that reuses its slot.
        buffer.append(&mut self.unsaved_edits);
        let start_offset = buffer.len();
        for slot in self.dirty_slots.drain(..) {
            let Some(entry) = self.entries.get_mut(slot) else {
                append_postcard(&ChangeRecord::<(), ()>::Remove(slot), buffer);
                continue;
            };
            let (record, omitted_key_bytes) = match std::mem::replace(&mut entry.dirty_state, DirtyState::Clean) {
                DirtyState::New => (ChangeRecord::<_, ()>::Insert(slot, &entry.key, &entry.state), 0),
                DirtyState::Dirty => (ChangeRecord::Update(slot, &entry.state), entry.key.len()),
                DirtyState::Edited | DirtyState::Clean => continue,
            };
            let record_offset = buffer.len();
            append_postcard(&record, buffer);
            self.serialized_bytes -= entry.serialized_bytes as usize;
            entry.serialized_bytes = (buffer.len() - record_offset + omitted_key_bytes) as u32;
            self.serialized_bytes += entry.serialized_bytes as usize;
        }
        self.update_reservation();
        if let Some(mean_bytes) = (buffer.len() - start_offset).checked_div(dirty_count) {
            self.bytes_per_key = (mean_bytes * 9 / 8).min(MAX_RESERVED_BYTES_PER_KEY);
        }
    }

    /// Restores the keys from `saves`, which are a snapshot and the changes written after it.
    /// Every restored key's timer is due immediately. Slots are reassigned, so the next save must be a snapshot.
    ///
    /// # Errors
    /// Fails if `saves` cannot be decoded.
    pub fn read_changes(&mut self, saves: Vec<&[u8]>, replay_edit: impl FnMut(&mut T, T::Edit)) -> anyhow::Result<()> {
        for (key, state) in replay_records(saves, replay_edit)? {
            let slot = self.insert_entry(key, state);
            self.schedule_timer(slot, 0);
        }
        Ok(())
    }

    #[inline]
    fn hash_key(&self, key: &[u8]) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    fn update_reservation(&mut self) {
        let fixed_bytes = self.entries.len() * (size_of::<KeyEntry<T>>() + INDEX_BYTES_PER_KEY);
        self.memory.resize(fixed_bytes + self.serialized_bytes * SERIALIZED_SIZE_FACTOR);
    }

    fn insert_entry(&mut self, key: &[u8], state: T) -> usize {
        let serialized_bytes = key.len().max(self.bytes_per_key) as u32;
        let entry = KeyEntry { key: key.into(), serialized_bytes, state, dirty_state: DirtyState::New, timer: None };
        let slot = self.entries.insert(entry);
        self.serialized_bytes += serialized_bytes as usize;
        self.update_reservation();
        let hash = self.hash_key(key);
        self.slot_table.insert_unique(widen_hash(hash), (slot as u32, hash), |&(_, hash)| widen_hash(hash));
        self.dirty_slots.push(slot);
        slot
    }
}

/// Returns the error for a message whose key is new when a stage already has `max_keys` keys.
pub fn format_key_limit_error(max_keys: usize) -> String {
    format!("the stage has reached its limit of {max_keys} keys; increase maxKeys, or use a key path with fewer values")
}

/// Repeats `hash` in both halves of a `u64`, because `HashTable` uses both the low and the high bits.
#[inline]
fn widen_hash(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl<T: KeyState> PersistentState for KeyedState<T> {
    fn has_changes(&self) -> bool {
        !self.dirty_slots.is_empty() || !self.unsaved_edits.is_empty()
    }

    fn save_state(&mut self, is_snapshot: bool, buffer: &mut Vec<u8>) {
        append_postcard(&self.settings_hash, buffer);
        self.write_changes(is_snapshot, buffer);
    }

    fn restore_state(&mut self, saves: &[Vec<u8>], downtime_ms: i64) -> anyhow::Result<()> {
        let saves = saves.iter().map(|save| postcard::take_from_bytes::<u64>(save));
        let (settings_hashes, changes): (Vec<u64>, _) = saves.collect::<Result<_, _>>()?;
        if settings_hashes.last() == Some(&self.settings_hash) {
            self.read_changes(changes, T::replay_edit)?;
            for (_, entry) in &mut self.entries {
                entry.state.account_for_downtime(downtime_ms);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::memory_budget::set_memory_limit;

    impl KeyState for u32 {
        type Edit = u32;

        fn replay_edit(&mut self, increment: u32) {
            *self += increment;
        }
    }

    #[test]
    fn restored_state_equals_saved_state() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut states = KeyedState::<u32>::new(8, &());
            let mut model = [None; 8];
            let mut saves = Vec::new();
            for step in 0..=200 {
                let key = random.u8(..8);
                let slot = states.find_or_insert(&[key], || 0).unwrap();
                let expected = &mut model[usize::from(key)];
                match (random.u8(..5), expected.get_or_insert(0)) {
                    (0, _) => assert_eq!(Some(states.remove(slot)), expected.take()),
                    (1, expected) => {
                        *states.get_mut(slot) = step;
                        *expected = step;
                    }
                    (2, expected) if step % 2 == 0 => {
                        *states.get_mut_untracked(slot) += step;
                        states.record_applied_edit(slot, &step);
                        *expected += step;
                    }
                    (_, expected) => {
                        *states.get_mut_with_edit(slot, &step) += step;
                        *expected += step;
                    }
                }
                if step == 200 || random.u8(..5) == 0 {
                    let is_snapshot = random.u8(..10) == 0;
                    if is_snapshot {
                        saves.clear();
                    }
                    states.save_state(is_snapshot, saves.push_mut(Vec::new()));
                }
            }
            let mut restored = KeyedState::<u32>::new(8, &());
            restored.restore_state(&saves, 0).unwrap();
            let actual = std::array::from_fn(|key| restored.find_slot(&[key as u8]).map(|slot| *restored.get(slot)));
            assert_eq!(actual, model);
        }
    }

    #[test]
    fn memory_budget_rejects_only_new_keys_and_restores_all_saved_ones() {
        const KEY_BYTES: usize = 10_000;
        let build_key = |number: u8| [number; KEY_BYTES];
        set_memory_limit(1 << 20);
        let mut states = KeyedState::<u32>::new(1000, &()).with_label("alarm by id".into());
        let key_count = (0..=255).take_while(|number| states.insert(&build_key(*number), 7).is_ok()).count();
        assert_eq!(key_count, 20);
        assert!(states.insert(b"new", 0).unwrap_err().starts_with("alarm by id cannot add a key"));
        let slot = states.find_or_insert(&build_key(0), || 0).unwrap();
        assert_eq!(*states.get(slot), 7);
        assert!(KeyedState::<u32>::new(1, &()).insert(b"other stage", 0).is_ok());

        let mut snapshot = Vec::new();
        states.save_state(true, &mut snapshot);
        states.remove(slot);
        assert!(states.insert(b"new", 0).is_ok());
        drop(states);
        assert!(!MemoryPool::KeyedState.is_full());

        set_memory_limit(0);
        let mut restored = KeyedState::<u32>::new(1000, &());
        restored.restore_state(&[snapshot], 0).unwrap();
        assert_eq!(restored.list_slots().len(), key_count);
        set_memory_limit(usize::MAX);
    }

    #[test]
    fn timers_expire_by_deadline_and_are_never_postponed() {
        let mut states = KeyedState::<u32>::new(8, &());
        let [first, second, third, removed] = [0, 1, 2, 3].map(|key| states.insert(&[key], 0).unwrap());
        for (slot, deadline_ms) in [(third, 20), (first, 30), (second, 20), (first, 10), (first, 40), (removed, 5)] {
            states.schedule_timer(slot, deadline_ms);
        }
        states.remove(removed);
        assert_eq!(states.deadline(), Some(10));
        assert_eq!(states.pop_due(9), None);
        let expired = Vec::from_iter(std::iter::from_fn(|| states.pop_due(20)));
        assert_eq!(expired, [(first, 10), (third, 20), (second, 20)]);
        assert_eq!(states.deadline(), None);
    }
}
