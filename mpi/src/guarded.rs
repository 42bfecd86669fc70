//! State that needs a lock only when the program may call MPI from several threads at once.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

static SERIAL: AtomicBool = AtomicBool::new(false);

/// Drops the locks of every [`Guarded`].
///
/// # Safety
/// The host's thread level must be below `MPI_THREAD_MULTIPLE`, so that the program itself orders
/// its MPI calls.
pub unsafe fn assume_serial_calls() {
    SERIAL.store(true, Ordering::Relaxed);
}

/// Locks a mutex. Poison cannot be observed, since a panic aborts the rank.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value used only from the program's own MPI calls, never from a progress hook.
#[derive(Default)]
pub struct Guarded<T> {
    mutex: Mutex<()>,
    in_use: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: `with` excludes other threads by the mutex, or the program does by its thread level.
unsafe impl<T: Send> Sync for Guarded<T> {}

impl<T> Guarded<T> {
    /// Guards `value`.
    pub const fn new(value: T) -> Self {
        Self {
            mutex: Mutex::new(()),
            in_use: AtomicBool::new(false),
            value: UnsafeCell::new(value),
        }
    }

    /// Runs `body` with sole access to the value.
    #[inline]
    pub fn with<R>(&self, body: impl FnOnce(&mut T) -> R) -> R {
        let _guard = (!SERIAL.load(Ordering::Relaxed)).then(|| lock(&self.mutex));
        assert!(!self.in_use.load(Ordering::Relaxed), "MPI was re-entered from a callback");
        self.in_use.store(true, Ordering::Relaxed);
        // SAFETY: other threads are excluded (see `Sync`), and so is this one's re-entry.
        let result = body(unsafe { &mut *self.value.get() });
        self.in_use.store(false, Ordering::Relaxed);
        result
    }
}
