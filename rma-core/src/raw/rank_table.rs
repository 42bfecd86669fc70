//! A pointer for each rank of a team.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicPtr, Ordering};

use bytemuck::{Zeroable, zeroed_slice_box};

/// Enough for a team on one node.
const LOW_RANKS: usize = 256;

pub(super) struct RankTable<T> {
    /// Held in place, since each pointer to follow adds to the time between two flushes' fences.
    low: [AtomicPtr<T>; LOW_RANKS],
    /// Zero pages cost nothing until they are touched.
    high: Box<[AtomicPtr<T>]>,
}

impl<T> RankTable<T> {
    pub fn new(ranks: usize) -> Self {
        Self { low: Zeroable::zeroed(), high: zeroed_slice_box(ranks.saturating_sub(LOW_RANKS)) }
    }

    /// What has been set for `rank`, which may be any number.
    #[inline(always)]
    pub fn get(&self, rank: usize) -> Option<NonNull<T>> {
        // With one load after the match, the compiler would keep the slot's address on the stack.
        // Both pair with the Release in `set`.
        match self.low.get(rank) {
            Some(slot) => NonNull::new(slot.load(Ordering::Acquire)),
            None => {
                std::hint::cold_path();
                NonNull::new(self.high.get(rank - LOW_RANKS)?.load(Ordering::Acquire))
            }
        }
    }

    /// `rank` is one of the team's.
    pub fn set(&self, rank: usize, pointer: NonNull<T>) {
        let slot = self.low.get(rank).unwrap_or_else(|| &self.high[rank - LOW_RANKS]);
        // Pairs with the loads in `get`.
        slot.store(pointer.as_ptr(), Ordering::Release);
    }
}

#[test]
fn each_rank_has_a_pointer_of_its_own() {
    for ranks in [1, LOW_RANKS, LOW_RANKS + 1, 1000] {
        let (table, values) = (RankTable::new(ranks), vec![0u8; ranks]);
        for (rank, value) in values.iter().enumerate() {
            assert_eq!(table.get(rank), None);
            table.set(rank, value.into());
        }
        for rank in (0..2000).chain([usize::MAX]) {
            assert_eq!(table.get(rank), values.get(rank).map(NonNull::from));
        }
    }
}
