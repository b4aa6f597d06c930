//! The [`Arena`] that a message's decoded and derived values are allocated in.

pub use bumpalo::Bump as Arena;

/// An arena that has grown beyond this size is freed instead of reused.
const MAX_RETAINED_BYTES: usize = 4 << 20;

/// Empties `arena` for the next message, and releases its memory if an unusually large message enlarged it.
pub fn reset_arena(arena: &mut Arena) {
    if arena.allocated_bytes() > MAX_RETAINED_BYTES {
        *arena = Arena::new();
    } else {
        arena.reset();
    }
}
