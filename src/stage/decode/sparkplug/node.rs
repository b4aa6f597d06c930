//! [`NodeState`] is the decoder's state for one edge node. Every type here is stored in the journal with postcard.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::birth::BirthCertificate;
use super::sequence::SequenceTracker;
use crate::codec::sparkplug::Payload;
use crate::state::keyed_state::KeyState;

#[derive(Default, Serialize, Deserialize)]
pub struct NodeState {
    /// The `bdSeq` metric of the node's birth, which identifies its MQTT session.
    bd_seq: Option<u64>,
    /// The timestamp of the node's birth. It gives identical NDEATH payloads of different sessions different `uuid`s.
    pub birth_ms: i64,
    /// The birth of each device, by device name. The node's own birth has the empty name.
    pub devices: BTreeMap<Box<str>, BirthCertificate>,
    /// The sum of [`BirthCertificate::size`] over `devices`.
    size: usize,
    pub progress: NodeProgress,
}

/// The part of [`NodeState`] that every message changes. It is journaled separately from the births.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct NodeProgress {
    sequence: SequenceTracker,
    pub pending_rebirth: Option<PendingRebirth>,
}

/// A rebirth request that has not been sent yet.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct PendingRebirth {
    /// The receive time of the message that revealed the missing birth or `seq` number.
    pub since_ms: i64,
    /// The earliest time at which to send the request.
    pub due_ms: i64,
    /// The only cause is a gap in `seq`, so the request is cancelled if the missing messages arrive.
    is_gap: bool,
}

impl KeyState for NodeState {
    type Edit = NodeProgress;

    fn replay_edit(&mut self, progress: NodeProgress) {
        self.progress = progress;
    }

    fn replay_part(&mut self, part: &[u8]) -> anyhow::Result<()> {
        let (device, birth) = postcard::from_bytes(part)?;
        self.set_birth(device, birth);
        Ok(())
    }
}

impl NodeState {
    /// Returns the state of the session that the NBIRTH `payload` starts, with no metrics declared yet.
    pub fn from_birth(payload: &Payload) -> Self {
        let birth_ms = payload.timestamp_ms.unwrap_or_default();
        NodeState { bd_seq: payload.find_bd_seq(), birth_ms, ..NodeState::default() }
    }

    pub fn has_node_birth(&self) -> bool {
        self.devices.contains_key("")
    }

    /// Returns false if the `bdSeq` of `death` belongs to another session. The NDEATH of an earlier connection can
    /// arrive after the NBIRTH of the current one.
    pub fn matches_session(&self, death: &Payload) -> bool {
        self.bd_seq.zip(death.find_bd_seq()).is_none_or(|(birth_seq, death_seq)| birth_seq == death_seq)
    }

    /// Replaces the birth of `device`, or removes it if `birth` is `None`. Returns the previous birth.
    pub fn set_birth(&mut self, device: &str, birth: Option<BirthCertificate>) -> Option<BirthCertificate> {
        self.size = self.compute_size_with(device, birth.as_ref());
        match birth {
            Some(birth) => self.devices.insert(device.into(), birth),
            None => self.devices.remove(device),
        }
    }

    /// Returns the size that the node would have if `birth` replaced the birth of `device`.
    pub fn compute_size_with(&self, device: &str, birth: Option<&BirthCertificate>) -> usize {
        let replaced_size = self.devices.get(device).map_or_default(BirthCertificate::size);
        self.size + birth.map_or_default(BirthCertificate::size) - replaced_size
    }
}

impl NodeProgress {
    /// Records a message's `seq` number and updates the pending rebirth request. The request is due at `recv_ms` if
    /// `has_valid_births` is false, and `reorder_timeout_ms` after the start of a gap in `seq` otherwise.
    pub fn record_message(&mut self, seq: Option<u8>, has_valid_births: bool, recv_ms: i64, reorder_timeout_ms: i64) {
        if let Some(seq) = seq {
            self.sequence.record_number(seq);
        }
        let new_gap = PendingRebirth { since_ms: recv_ms, due_ms: recv_ms + reorder_timeout_ms, is_gap: true };
        let pending = self.pending_rebirth.unwrap_or(new_gap);
        if !pending.is_gap {
            return;
        }
        self.pending_rebirth = if has_valid_births {
            self.sequence.has_gap().then_some(pending)
        } else {
            Some(PendingRebirth { due_ms: recv_ms, is_gap: false, ..pending })
        };
    }

    /// Removes the pending rebirth request and the gaps that caused it.
    pub fn clear_pending_rebirth(&mut self) {
        self.sequence.clear_gaps();
        self.pending_rebirth = None;
    }
}
