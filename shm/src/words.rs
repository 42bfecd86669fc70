//! Words that processes synchronise through. Zeroed memory is a valid start for each.

use crate::sync::{AtomicU32, AtomicU64, Ordering};

/// A lock that never waits by itself. It holds its holder's name, which is not 0.
#[repr(transparent)]
#[derive(Debug, Default)]
pub(crate) struct SpinWord(AtomicU32);

impl SpinWord {
    /// Takes the lock for `holder` if `from` has it; 0 stands for nobody.
    #[inline]
    pub(crate) fn take(&self, from: u32, holder: u32) -> bool {
        // Pairs with the Release in `unlock`.
        self.0.compare_exchange(from, holder, Ordering::Acquire, Ordering::Relaxed).is_ok()
    }

    /// Takes a lock that no other thread ever takes, if it is free.
    #[inline(always)]
    pub(crate) fn occupy_unopposed(&self) -> Option<Occupied<'_>> {
        (self.0.load(Ordering::Relaxed) == 0).then(|| {
            self.0.store(1, Ordering::Relaxed);
            Occupied(self)
        })
    }

    pub(crate) fn holder(&self) -> u32 {
        // Pairs with the Release in `unlock`.
        self.0.load(Ordering::Acquire)
    }

    /// Frees the lock.
    #[inline]
    pub fn unlock(&self) {
        // Pairs with the Acquire in `take` and in `holder`.
        self.0.store(0, Ordering::Release);
    }
}

/// A taken lock, which is freed with this.
pub struct Occupied<'a>(pub(crate) &'a SpinWord);

impl Drop for Occupied<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.unlock();
    }
}

/// A count that only grows, and publishes whatever its writer stored before.
#[repr(transparent)]
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// Sets the count. For counters with one writer at a time.
    #[inline]
    pub fn announce(&self, count: u64) {
        // Pairs with the Acquire in `get`.
        self.0.store(count, Ordering::Release);
    }

    /// Adds one. For counters with many writers.
    #[inline]
    pub fn increment(&self) {
        // Pairs with the Acquire in `get`.
        self.0.fetch_add(1, Ordering::Release);
    }

    /// The count.
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Acquire)
    }
}

/// How a lock on a window is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    /// Together with other shared holders.
    Shared,
    /// Alone.
    Exclusive,
}

/// How long a contender for an [`EpochLock`] has waited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// Not long, so it stands back for overdue contenders.
    Fresh,
    /// Long enough to make fresh contenders stand back.
    Overdue,
}

/// A reader-writer lock that is fair in the long run.
///
/// A strict queue would deadlock programs whose shared holders wait for each other while an
/// exclusive request stands between them, and would stall behind a descheduled waiter. Here
/// contenders only stand back until they are overdue themselves.
#[repr(transparent)]
#[derive(Debug, Default)]
pub struct EpochLock(AtomicU64);

impl EpochLock {
    const EXCLUSIVE: u64 = 1 << 62;
    const WANTED: u64 = 1 << 63;

    #[inline]
    fn weight(mode: LockMode) -> u64 {
        match mode {
            LockMode::Shared => 1,
            LockMode::Exclusive => Self::EXCLUSIVE,
        }
    }

    /// Takes the lock if its holders admit `mode` and it is the caller's turn.
    #[inline]
    pub fn try_lock(&self, mode: LockMode, turn: Turn) -> bool {
        let conflicts = match mode {
            LockMode::Shared => Self::EXCLUSIVE,
            LockMode::Exclusive => !Self::WANTED,
        };
        let obstacles = conflicts | if turn == Turn::Fresh { Self::WANTED } else { 0 };
        let take =
            |word| (word & obstacles == 0).then(|| (word & !Self::WANTED) + Self::weight(mode));
        // Both pair with the Release in `unlock`. A guess that it is free saves fetching the line twice.
        let is_free = || {
            self.0
                .compare_exchange(0, Self::weight(mode), Ordering::Acquire, Ordering::Relaxed)
                .is_ok()
        };
        if turn == Turn::Fresh && is_free() {
            return true;
        }
        let Err(word) = self.0.try_update(Ordering::Acquire, Ordering::Relaxed, take) else {
            return true;
        };
        if turn == Turn::Overdue && word & Self::WANTED == 0 {
            self.0.fetch_or(Self::WANTED, Ordering::Relaxed);
        }
        false
    }

    /// Gives up one hold. Returns whether an overdue contender is waiting.
    #[inline]
    pub fn unlock(&self, mode: LockMode) -> bool {
        // Its Release half pairs with the Acquire in `try_lock`; SeqCst because unlocking flushes.
        self.0.fetch_sub(Self::weight(mode), Ordering::SeqCst) & Self::WANTED != 0
    }

    /// Whether an overdue contender is waiting.
    pub fn is_wanted(&self) -> bool {
        self.0.load(Ordering::Relaxed) & Self::WANTED != 0
    }
}
