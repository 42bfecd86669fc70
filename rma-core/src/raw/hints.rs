//! What a program says about a window and its epochs.

use crate::allocator::{MIN_ALIGNMENT, check_alignment};
use crate::error::{Error, Result};

const MAX_NOTIFICATIONS: usize = 1 << 16;

/// How a window got its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// The engine allocated it.
    Allocate,
    /// The engine allocated it, for every rank to load and store.
    Shared,
    /// The caller gave it.
    Create,
    /// The caller attaches and detaches it.
    Dynamic,
}

/// Wishes and promises about a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hints {
    /// The alignment of allocated memory: a power of two. It is never less than 16.
    pub alignment: usize,
    /// The parts of a shared window need not follow each other. It counts if every rank sets it.
    pub noncontiguous: bool,
    /// Accumulates on `i64`, `u64` and `f64` take one CPU or adapter atomic for each element, and no
    /// lock, which suits counters and not arrays. Such elements must then be aligned. It counts if
    /// every rank sets it.
    pub word_atomics: bool,
    /// This rank will not lock the window.
    pub no_locks: bool,
    /// How many notification counters this rank has: 4 by default, and at most 65,536.
    pub notifications: usize,
}

impl Default for Hints {
    fn default() -> Self {
        Self {
            alignment: MIN_ALIGNMENT,
            noncontiguous: false,
            word_atomics: false,
            no_locks: false,
            notifications: 4,
        }
    }
}

impl Hints {
    pub(super) fn check(&self) -> Result<()> {
        let count = self.notifications;
        if count > MAX_NOTIFICATIONS {
            return Err(Error::argument(format!(
                "{count} notification counters exceed the limit of {MAX_NOTIFICATIONS}"
            )));
        }
        check_alignment(self.alignment)
    }
}

bitflags::bitflags! {
    /// MPI's assertions about an epoch. None is ever required.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Assert: u8 {
        /// A lock meets no conflicting one; or a post precedes its start, and both say so.
        const NO_CHECK = 1;
        /// The window was not stored to since the last synchronisation.
        const NO_STORE = 2;
        /// The window will not be put or accumulated to before the next synchronisation.
        const NO_PUT = 4;
        /// The fence completes no operation.
        const NO_PRECEDE = 8;
        /// No operation follows the fence.
        const NO_SUCCEED = 16;
    }
}
