//! A mutex that its busiest thread takes with plain stores.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use crate::bias::Bias;
use crate::fences::PROCESS;
use crate::spin::{PRIVATE, SpinGuard, back_off};
use crate::thread::thread_address;
use crate::words::{Occupied, SpinWord};

/// How many turns in a row make a favourite. They save about as much as deposing it costs.
const STREAK: u32 = 1 << 8;
/// Each thread that has to wait for a favourite doubles that, up to this many times.
const MOST_DOUBLINGS: u32 = 16;

/// As [`SpinLock`](crate::SpinLock), but a thread that [bids](Self::lock_often) and has long had it
/// to itself becomes its favourite, until another thread wants it.
pub struct BiasedLock<T> {
    bias: Bias<16>,
    word: SpinWord,
    /// These are written under the word.
    last_holder: AtomicUsize,
    streak: AtomicU32,
    doublings: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: the word and the bias together admit one thread at a time to the value.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

impl<T> BiasedLock<T> {
    /// Wraps `value`.
    pub fn new(value: T) -> Self {
        Self {
            bias: Bias::default(),
            word: SpinWord::default(),
            last_holder: AtomicUsize::new(0),
            streak: AtomicU32::new(0),
            doublings: AtomicU32::new(0),
            value: UnsafeCell::new(value),
        }
    }

    /// Takes the lock if it is free.
    #[inline]
    pub fn try_lock(&self) -> Option<SpinGuard<'_, T>> {
        self.enter().or_else(|| self.try_word()).map(|held| self.guard(held))
    }

    /// Takes the lock.
    #[inline]
    pub fn lock(&self) -> SpinGuard<'_, T> {
        self.guard(self.enter().unwrap_or_else(|| self.take_word(false)))
    }

    /// Takes the lock, for a thread that may do so millions of times a second.
    #[inline(always)]
    pub fn lock_often(&self) -> SpinGuard<'_, T> {
        self.guard(self.enter().unwrap_or_else(|| self.take_word(true)))
    }

    /// Takes the lock if that needs only plain stores.
    #[inline(always)]
    pub fn lock_as_favourite(&self) -> Option<SpinGuard<'_, T>> {
        self.enter().map(|held| self.guard(held))
    }

    #[inline(always)]
    fn enter(&self) -> Option<Occupied<'_>> {
        self.bias.enter(thread_address() as u64)
    }

    #[inline(always)]
    fn guard<'a>(&'a self, held: Occupied<'a>) -> SpinGuard<'a, T> {
        SpinGuard { value: &self.value, _held: held }
    }

    #[inline(never)]
    fn try_word(&self) -> Option<Occupied<'_>> {
        let held = self.word.take(0, PRIVATE).then(|| Occupied(&self.word))?;
        if self.bias.is_granted() {
            self.bias.depose(|| PROCESS.heavy_fence());
            if !self.bias.settle(|_| false) {
                return None;
            }
        }
        self.note_holder();
        Some(held)
    }

    #[inline(never)]
    fn take_word(&self, bids: bool) -> Occupied<'_> {
        self.word.lock(PRIVATE);
        let held = Occupied(&self.word);
        if self.bias.is_granted() {
            self.depose();
        }
        self.note_holder();
        // A new favourite moves inside, or it could enter a second time.
        (bids && self.bid()).then(|| self.enter()).flatten().unwrap_or(held)
    }

    #[cold]
    fn depose(&self) {
        if self.bias.depose(|| PROCESS.heavy_fence()) {
            self.doublings.store(MOST_DOUBLINGS.min(self.doublings.load(Relaxed) + 1), Relaxed);
        }
        let waits = (0..).take_while(|_| !self.bias.settle(|_| false));
        waits.for_each(|attempt| _ = back_off(attempt));
    }

    #[inline]
    fn note_holder(&self) {
        if self.last_holder.load(Relaxed) != thread_address() {
            self.last_holder.store(thread_address(), Relaxed);
            self.streak.store(0, Relaxed);
        }
    }

    #[inline]
    fn bid(&self) -> bool {
        let streak = self.streak.load(Relaxed) + 1;
        let is_earned = streak >= STREAK << self.doublings.load(Relaxed);
        self.streak.store(if is_earned { 0 } else { streak }, Relaxed);
        is_earned && PROCESS.covers_us() && self.bias.grant(thread_address() as u64, |_| false)
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;

    /// Returns the guard of the turn on which that happens.
    fn become_favourite(lock: &BiasedLock<u64>) -> SpinGuard<'_, u64> {
        let began = Instant::now();
        lock.doublings.store(0, Relaxed);
        loop {
            let guard = lock.lock_often();
            if lock.bias.is_granted() {
                return guard;
            }
            assert!(began.elapsed() < Duration::from_secs(30), "membarrier is not available");
        }
    }

    #[test]
    fn a_favourite_excludes_itself_and_others() {
        let lock = BiasedLock::new(0);
        let guard = become_favourite(&lock);
        assert!(lock.try_lock().is_none());
        std::thread::scope(|scope| _ = scope.spawn(|| assert!(lock.try_lock().is_none())));
        drop(guard);
        assert!(lock.try_lock().is_some());
    }

    #[test]
    fn a_favourite_and_those_who_depose_it_lose_no_update() {
        let (lock, mut expected) = (BiasedLock::new(0), 0);
        let add = |mut total: SpinGuard<u64>| *total = std::hint::black_box(*total) + 1;
        for round in 0..300 {
            drop(become_favourite(&lock));
            let tried = || std::iter::repeat_with(|| lock.try_lock()).flatten().next().unwrap();
            let take = || if round % 2 == 0 { lock.lock() } else { tried() };
            std::thread::scope(|scope| {
                let rival = scope.spawn(|| (0..100).for_each(|_| add(take())));
                while !rival.is_finished() {
                    add(lock.lock_often());
                    expected += 1;
                }
            });
            expected += 100;
        }
        assert_eq!(*lock.lock(), expected);
    }
}
