//! Lets one thread, the *favourite*, into a critical section with plain stores.
//!
//! It is Dekker's handshake with one side's fence moved to the other: the favourite says that it is
//! inside and looks whether it is still favoured, and whoever ends that has the kernel fence it.

use crate::sync::{AtomicU8, AtomicU64, Ordering, light_fence};
use crate::words::{Occupied, SpinWord};

/// The seat that no thread has.
const NOBODY: u8 = 0;

/// The same reference. The compiler would otherwise keep its base and its index for as long as the
/// critical section lasts, and spill a value of the caller's to do so.
#[inline(always)]
fn in_one_register(word: &SpinWord) -> &SpinWord {
    let mut address = std::ptr::from_ref(word);
    // SAFETY: no instruction changes the address.
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) address, options(pure, readonly, nostack, preserves_flags));
        &*address
    }
}

/// The favourite among the threads that share some locks. Zeroed memory is a valid start.
///
/// A thread that has lost the favour may still be about to say that it is inside. So each has a
/// seat that no other writes, and keeps it for life. `SEATS` is a power of two, at most 256.
#[repr(C)]
pub(crate) struct Bias<const SEATS: usize> {
    inside: [SpinWord; SEATS],
    favourite: AtomicU8,
    /// The favourite, until it is known to have left for good.
    unsettled: AtomicU8,
    threads: [AtomicU64; SEATS],
}

impl<const SEATS: usize> Default for Bias<SEATS> {
    fn default() -> Self {
        Self {
            inside: std::array::from_fn(|_| SpinWord::default()),
            favourite: AtomicU8::new(NOBODY),
            unsettled: AtomicU8::new(NOBODY),
            threads: std::array::from_fn(|_| AtomicU64::new(0)),
        }
    }
}

impl<const SEATS: usize> Bias<SEATS> {
    /// Lets `thread` in if it is the favourite and not inside yet. No thread is called 0.
    #[inline(always)]
    pub fn enter(&self, thread: u64) -> Option<Occupied<'_>> {
        let Some(seat) = self.favoured_seat(thread) else {
            std::hint::cold_path();
            return None;
        };
        self.enter_from(seat)
    }

    /// The seat of `thread`, if that is the favourite.
    #[inline(always)]
    pub fn favoured_seat(&self, thread: u64) -> Option<u8> {
        let seat = self.favourite.load(Ordering::Relaxed);
        (self.threads[seat as usize % SEATS].load(Ordering::Relaxed) == thread).then_some(seat)
    }

    /// As [`enter`](Self::enter), for a thread that has been found in `seat` at any time.
    #[inline(always)]
    pub fn enter_from(&self, seat: u8) -> Option<Occupied<'_>> {
        let inside = in_one_register(&self.inside[seat as usize % SEATS]).occupy_unopposed()?;
        // Pairs with the heavy fence in `depose`.
        light_fence();
        (self.favourite.load(Ordering::Relaxed) == seat).then_some(inside)
    }

    /// Whether whoever has taken a lock must [`depose`](Self::depose) a favourite before going on.
    #[inline]
    pub fn is_granted(&self) -> bool {
        // Pairs with the Release in `settle`.
        self.unsettled.load(Ordering::Acquire) != NOBODY
    }

    /// Keeps the favourite from entering again, for a caller that holds a lock. Several may do so
    /// at once. Each goes on only when it has been able to [`settle`](Self::settle).
    ///
    /// Returns whether the caller was the first to do so.
    pub fn depose(&self, heavy_fence: impl FnOnce()) -> bool {
        let is_first = self.favourite.swap(NOBODY, Ordering::Relaxed) != NOBODY;
        heavy_fence();
        is_first
    }

    /// Ends the favour if the deposed thread is outside, or `has_died`. Returns whether it has.
    pub fn settle(&self, has_died: impl FnOnce(u64) -> bool) -> bool {
        let seat = usize::from(self.unsettled.load(Ordering::Acquire)) % SEATS;
        let has_left =
            self.inside[seat].holder() == 0 || has_died(self.threads[seat].load(Ordering::Relaxed));
        if has_left {
            // Pairs with the Acquire loads here and in `is_granted`.
            self.unsettled.store(NOBODY, Ordering::Release);
        }
        has_left
    }

    /// Favours the calling `thread`, which holds every lock, if it has a seat or one `is_vacant`.
    pub fn grant(&self, thread: u64, is_vacant: impl Fn(u64) -> bool) -> bool {
        let find = |suits: &dyn Fn(u64) -> bool| {
            (1..SEATS).find(|&seat| suits(self.threads[seat].load(Ordering::Relaxed)))
        };
        let seat = find(&|owner| owner == thread || owner == 0).or_else(|| find(&is_vacant));
        seat.inspect(|&seat| {
            self.threads[seat].store(thread, Ordering::Relaxed);
            self.inside[seat].unlock();
            self.unsettled.store(seat as u8, Ordering::Relaxed);
            self.favourite.store(seat as u8, Ordering::Relaxed);
        })
        .is_some()
    }
}
