//! The state that stages store between messages, and its serialization for the journal.
//!
//! [`keyed_state::KeyedState`] stores a state and a timer per key. A message borrows from an arena that is reset after
//! each delivery, so a state contains owned copies: [`OwnedValue`], [`OwnedMessage`] and [`ResultTemplate`].

pub mod keyed_state;
pub mod memory_budget;
mod owned_message;
mod owned_value;
mod patch;
mod result_template;
mod serialization;

pub use owned_message::{MessageDelta, OwnedMessage};
pub use owned_value::OwnedValue;
pub use result_template::ResultTemplate;
pub use serialization::append_postcard;

/// State that is saved with each commit. The bytes that `save_state` writes are part of the journal's format.
pub trait PersistentState {
    /// Returns whether the state has changed since the last call of `save_state`.
    fn has_changes(&self) -> bool;

    /// Appends the changes since the last call to `buffer`, or the complete state if `is_snapshot` is true.
    fn save_state(&mut self, is_snapshot: bool, buffer: &mut Vec<u8>);

    /// Restores the state from `saves`, which are a snapshot and the changes saved after it.
    /// `downtime_ms` is the time since the last of them was saved.
    ///
    /// # Errors
    /// Fails if `saves` cannot be decoded.
    fn restore_state(&mut self, saves: &[Vec<u8>], downtime_ms: i64) -> anyhow::Result<()>;
}
