//! Computes how far a buffer may grow on its disk.
//!
//! A buffer without `maxDiskBytes` follows a dynamic threshold: its backlog may be a fixed multiple of the disk's
//! remaining spare space. One backlog therefore takes at most 80% of the spare space, two take 44% each, and some is
//! always left for another stream or program.

use crate::storage::disk::DiskSpace;
use crate::storage::reserve::DiskReserve;

/// The maximum ratio of a backlog to the spare space that remains.
const BACKLOG_TO_SPARE_RATIO: u64 = 4;
/// The backlog that any buffer may have within the reserve, so that a working sink continues on a nearly full disk.
const MAX_GUARANTEED_BYTES: u64 = 1 << 20;

/// Returns how many bytes a buffer with `backlog_bytes` may add to a disk with `space`. If `has_fixed_limit` is set,
/// the buffer may use all spare space, because `maxDiskBytes` limits it.
pub fn compute_disk_allowance(space: DiskSpace, backlog_bytes: u64, has_fixed_limit: bool) -> u64 {
    let reserve = DiskReserve::new(space);
    let spare_bytes = space.free_bytes.saturating_sub(reserve.backlog_floor_bytes);
    let share_bytes = if has_fixed_limit {
        spare_bytes
    } else {
        // Solves `backlog + x = ratio * (spare - x)` for `x`.
        spare_bytes.saturating_mul(BACKLOG_TO_SPARE_RATIO).saturating_sub(backlog_bytes) / (BACKLOG_TO_SPARE_RATIO + 1)
    };
    let guaranteed_bytes = (reserve.backlog_floor_bytes / 16).min(MAX_GUARANTEED_BYTES).saturating_sub(backlog_bytes);
    share_bytes.max(guaranteed_bytes.min(space.free_bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn compute_allowance_mib(free_mib: u64, backlog_mib: u64, has_fixed_limit: bool) -> u64 {
        let space = DiskSpace { free_bytes: free_mib * MIB, total_bytes: 32_000 * MIB };
        compute_disk_allowance(space, backlog_mib * MIB, has_fixed_limit) / MIB
    }

    #[test]
    fn one_backlog_takes_four_fifths_of_the_spare_space() {
        assert_eq!(compute_allowance_mib(10_256, 0, false), 8000);
        assert_eq!(compute_allowance_mib(2256, 8000, false), 0);
        assert_eq!(compute_allowance_mib(2256, 0, false), 1600, "a second buffer still has space");
        assert_eq!(compute_allowance_mib(2256, 8000, true), 2000);
    }

    #[test]
    fn only_a_small_backlog_may_use_the_reserve() {
        assert_eq!(compute_allowance_mib(100, 0, false), 1);
        assert_eq!(compute_allowance_mib(100, 1, false), 0);
        assert_eq!(compute_allowance_mib(0, 0, false), 0);
    }
}
