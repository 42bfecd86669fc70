//! A mutex for short sections, at half the uncontended cost of one that wakes its waiters.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::words::{Occupied, SpinWord};

/// The holder of any lock that only one process sees.
pub(crate) const PRIVATE: u32 = 1;

/// A mutex whose unlock is a plain store. Waiters spin, then yield, then nap.
#[derive(Default)]
pub struct SpinLock<T> {
    word: SpinWord,
    value: UnsafeCell<T>,
}

// SAFETY: the word admits one thread at a time to the value.
unsafe impl<T: Send> Sync for SpinLock<T> {}

impl<T> SpinLock<T> {
    /// Wraps `value`.
    pub fn new(value: T) -> Self {
        Self { word: SpinWord::default(), value: UnsafeCell::new(value) }
    }

    /// Takes the lock if it is free.
    #[inline]
    pub fn try_lock(&self) -> Option<SpinGuard<'_, T>> {
        self.word
            .take(0, PRIVATE)
            .then(|| SpinGuard { value: &self.value, _held: Occupied(&self.word) })
    }

    /// Takes the lock.
    #[inline]
    pub fn lock(&self) -> SpinGuard<'_, T> {
        self.word.lock(PRIVATE);
        SpinGuard { value: &self.value, _held: Occupied(&self.word) }
    }
}

impl SpinWord {
    /// Takes a lock that processes share, for the process `pid`. If its holder has been killed,
    /// the lock is taken over.
    #[inline]
    pub fn lock(&self, pid: u32) {
        if !self.take(0, pid) {
            self.contend(pid);
        }
    }

    #[cold]
    fn contend(&self, pid: u32) {
        for attempt in 0.. {
            let is_long = back_off(attempt);
            let holder = self.holder();
            let abandoned = || is_long && holder != pid && has_ended(holder);
            if (holder == 0 || abandoned()) && self.take(holder, pid) {
                return;
            }
        }
    }
}

/// Leaves a polled cache line alone for some tens of nanoseconds.
///
/// A poller that does not takes the line back between its peer's load and store, and doubles the
/// transfers. On cores that are far apart that costs a round trip a quarter more.
#[inline(always)]
pub fn pause_polling() {
    std::hint::spin_loop();
    std::hint::spin_loop();
}

/// Spins, yields or naps, by the number of the attempt. Returns whether it has come to napping.
pub(crate) fn back_off(attempt: u64) -> bool {
    const NAPPING: u64 = 256;
    match attempt {
        ..64 => std::hint::spin_loop(),
        64..NAPPING => std::thread::yield_now(),
        _ => std::thread::sleep(Duration::from_micros((attempt / 8).min(2000))),
    }
    attempt >= NAPPING
}

/// Whether no process has this id.
pub(crate) fn has_ended(pid: u32) -> bool {
    Pid::from_raw((pid as i32).max(0)).map(test_kill_process) == Some(Err(Errno::SRCH))
}

/// The holder's access to a lock's value.
pub struct SpinGuard<'a, T> {
    pub(crate) value: &'a UnsafeCell<T>,
    pub(crate) _held: Occupied<'a>,
}

impl<T> Deref for SpinGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the word.
        unsafe { &*self.value.get() }
    }
}

impl<T> DerefMut for SpinGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the word, and is borrowed exclusively.
        unsafe { &mut *self.value.get() }
    }
}
