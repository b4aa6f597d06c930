//! The budget that `maxMemoryBytes` sets, and [`MemoryReservation`], with which keyed state and queues use it.
//!
//! The budget belongs to the current thread, because stages and queues never leave the thread that runs their routes.
//! It is unlimited until [`set_memory_limit`] is called. Sizes are estimates, and not measurements of the allocator.

use std::cell::Cell;
use std::marker::PhantomData;

/// A stage may use this much in any case, so that another stage's keys cannot stop it completely.
const GUARANTEED_STAGE_BYTES: usize = 256 << 10;

thread_local! {
    static LIMIT_BYTES: Cell<usize> = const { Cell::new(usize::MAX) };
    /// The sum of the reservations in each [`MemoryPool`].
    static RESERVED_BYTES: [Cell<usize>; 2] = const { [Cell::new(0), Cell::new(0)] };
}

/// Sets the current thread's budget. Existing reservations remain valid, even if they exceed `limit_bytes`.
pub fn set_memory_limit(limit_bytes: usize) {
    LIMIT_BYTES.set(limit_bytes);
}

/// A fixed part of the budget. The parts are separate so that a full queue cannot cause keys to be rejected.
#[derive(Clone, Copy)]
pub enum MemoryPool {
    /// Three quarters of the budget.
    KeyedState,
    /// One quarter of the budget.
    Queues,
}

impl MemoryPool {
    fn get_limit_bytes(self) -> usize {
        let quarter_bytes = LIMIT_BYTES.get() / 4;
        match self {
            MemoryPool::KeyedState => quarter_bytes * 3,
            MemoryPool::Queues => quarter_bytes,
        }
    }

    pub fn is_full(self) -> bool {
        RESERVED_BYTES.with(|reserved| reserved[self as usize].get()) >= self.get_limit_bytes()
    }
}

/// A number of bytes that count toward a pool until this value is dropped.
pub struct MemoryReservation {
    pool: MemoryPool,
    size_bytes: usize,
    /// Prevents a move to another thread, which has a different budget.
    _not_send: PhantomData<*const ()>,
}

impl MemoryReservation {
    pub fn new(pool: MemoryPool, size_bytes: usize) -> Self {
        let mut reservation = MemoryReservation { pool, size_bytes: 0, _not_send: PhantomData };
        reservation.resize(size_bytes);
        reservation
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// Changes the size, even if that exceeds the pool's limit.
    pub fn resize(&mut self, size_bytes: usize) {
        RESERVED_BYTES.with(|reserved| reserved[self.pool as usize].update(|sum| sum - self.size_bytes + size_bytes));
        self.size_bytes = size_bytes;
    }

    /// Returns whether the stage that owns this reservation may add a key.
    pub fn can_add_key(&self) -> bool {
        self.size_bytes < GUARANTEED_STAGE_BYTES || !self.pool.is_full()
    }

    /// Returns the error for a new key when [`Self::can_add_key`] is false. `stage_label` names the stage and its `by`.
    #[cold]
    pub fn format_key_error(&self, stage_label: &str, key_count: usize) -> String {
        format!(
            "{stage_label} cannot add a key, because keyed state has reached its share of maxMemoryBytes ({}); its \
             {key_count} keys use {} KiB; use a key path with fewer values, or increase \
             component.global.maxMemoryBytes",
            LIMIT_BYTES.get(),
            self.size_bytes >> 10
        )
    }
}

impl Drop for MemoryReservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}
