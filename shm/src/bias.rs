//! Lets one thread, the *favourite*, into a critical section with plain stores.
//!
//! It is Dekker's handshake with one side's fence moved to the other: the favourite says that it is
//! inside and looks whether it is still favoured, and whoever ends that has the kernel fence it.

use crate::sync::{AtomicU8, AtomicU64, Ordering, heavy_fence, light_fence};

/// The seat that no thread has.
const NOBODY: u8 = 0;

/// The favourite among the threads that share some locks. Zeroed memory is a valid start.
///
/// A thread that has lost the favour may still be about to say that it is inside. So each has a
/// seat that no other writes, and keeps it for life. `SEATS` is a power of two, at most 256.
#[repr(C)]
pub(crate) struct Bias<const SEATS: usize> {
    favourite: AtomicU8,
    /// The favourite, until it is known to have left for good.
    unsettled: AtomicU8,
    threads: [AtomicU64; SEATS],
    inside: [AtomicU8; SEATS],
}

/// The favourite's stay in the critical section.
pub struct Inside<'a>(&'a AtomicU8);

impl Drop for Inside<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // Pairs with the Acquire in `Bias::revoke`.
        self.0.store(0, Ordering::Release);
    }
}

impl<const SEATS: usize> Default for Bias<SEATS> {
    fn default() -> Self {
        Self {
            favourite: AtomicU8::new(NOBODY),
            unsettled: AtomicU8::new(NOBODY),
            threads: std::array::from_fn(|_| AtomicU64::new(0)),
            inside: std::array::from_fn(|_| AtomicU8::new(0)),
        }
    }
}

impl<const SEATS: usize> Bias<SEATS> {
    /// Lets `thread` in if it is the favourite. No thread is called 0.
    #[inline(always)]
    pub fn enter(&self, thread: u64) -> Option<Inside<'_>> {
        let favourite = self.favourite.load(Ordering::Relaxed);
        let seat = usize::from(favourite) % SEATS;
        if self.threads[seat].load(Ordering::Relaxed) != thread {
            return None;
        }
        let inside = Inside(&self.inside[seat]);
        inside.0.store(1, Ordering::Relaxed);
        // Pairs with the heavy fence in `revoke`.
        light_fence();
        (self.favourite.load(Ordering::Relaxed) == favourite).then_some(inside)
    }

    /// Whether whoever has taken a lock must [`revoke`](Self::revoke) before going on.
    #[inline]
    pub fn is_granted(&self) -> bool {
        // Pairs with the Release in `revoke`.
        self.unsettled.load(Ordering::Acquire) != NOBODY
    }

    /// Ends the favour, for a caller that holds a lock. Several may do so at once.
    ///
    /// While the favourite is inside, `await_thread` is called with its name, and says whether
    /// waiting still makes sense.
    pub fn revoke(&self, mut await_thread: impl FnMut(u64) -> bool) {
        let seat = usize::from(self.unsettled.load(Ordering::Acquire)) % SEATS;
        self.favourite.store(NOBODY, Ordering::Relaxed);
        heavy_fence();
        let thread = self.threads[seat].load(Ordering::Relaxed);
        while self.inside[seat].load(Ordering::Acquire) != 0 && await_thread(thread) {}
        self.unsettled.store(NOBODY, Ordering::Release);
    }

    /// Favours the calling `thread`, which holds every lock, if it has a seat or one `is_vacant`.
    pub fn grant(&self, thread: u64, is_vacant: impl Fn(u64) -> bool) -> bool {
        let find = |suits: &dyn Fn(u64) -> bool| {
            (1..SEATS).find(|&seat| suits(self.threads[seat].load(Ordering::Relaxed)))
        };
        let seat = find(&|owner| owner == thread || owner == 0).or_else(|| find(&is_vacant));
        seat.inspect(|&seat| {
            self.threads[seat].store(thread, Ordering::Relaxed);
            self.inside[seat].store(0, Ordering::Relaxed);
            self.unsettled.store(seat as u8, Ordering::Relaxed);
            self.favourite.store(seat as u8, Ordering::Relaxed);
        })
        .is_some()
    }
}
