//! The way from an adapter to its host's memory, where acknowledged stores linger unseen.

use std::collections::VecDeque;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;

use super::site::StationId;

/// What fills a buffer whose contents are not yet defined.
const POISON: u8 = 0xdb;

/// Bytes of this process that a device may touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    address: usize,
    len: usize,
}

impl Span {
    /// # Safety
    /// The bytes are valid whenever this span, or a part of it, is loaded or stored.
    pub unsafe fn new(base: *const u8, len: usize) -> Self {
        Self { address: base.expose_provenance(), len }
    }

    pub fn address(self) -> usize {
        self.address
    }

    pub fn len(self) -> usize {
        self.len
    }

    pub fn base(self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address)
    }

    /// `None` unless all of it lies within this span.
    pub fn part(self, offset: usize, len: usize) -> Option<Self> {
        (offset.checked_add(len)? <= self.len).then(|| Self { address: self.address + offset, len })
    }

    pub fn contains(self, other: Self) -> bool {
        self.part(other.address.wrapping_sub(self.address), other.len).is_some()
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.address.max(other.address) < (self.address + self.len).min(other.address + other.len)
    }

    pub fn load(self) -> Vec<u8> {
        let mut bytes = vec![0; self.len];
        // SAFETY: the promise of `new`.
        unsafe { self.base().copy_to_nonoverlapping(bytes.as_mut_ptr(), self.len) };
        bytes
    }

    /// Stores `bytes` at the start.
    pub fn store(self, bytes: &[u8]) {
        assert!(bytes.len() <= self.len);
        // SAFETY: the promise of `new`.
        unsafe { self.base().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }

    pub fn poison(self) {
        // SAFETY: the promise of `new`.
        unsafe { self.base().write_bytes(POISON, self.len) };
    }

    fn word(&self) -> &AtomicU64 {
        assert!(self.len == 8 && self.address.is_multiple_of(8));
        // SAFETY: the promise of `new`, and the check above.
        unsafe { AtomicU64::from_ptr(self.base().cast()) }
    }
}

struct Store {
    origin: StationId,
    place: Span,
    bytes: Vec<u8>,
}

/// One station's stores that its CPU cannot see yet.
#[derive(Default)]
pub struct Bus {
    stores: VecDeque<Store>,
    /// The word and new value of an atomic that has loaded but not stored.
    atomic: Option<(Span, u64)>,
}

impl Bus {
    /// Accepts a write, which stays unseen until it is landed. Its tail often lands first.
    pub fn write(&mut self, dice: &mut Rng, origin: StationId, place: Span, mut bytes: Vec<u8>) {
        // Words are not torn.
        let cut = ((place.address + dice.usize(..=place.len)) & !7).saturating_sub(place.address);
        let (head, tail) = (place.part(0, cut), place.part(cut, place.len - cut));
        for (place, bytes) in [(tail, bytes.split_off(cut)), (head, bytes)] {
            let place = place.expect("the cut lies within the write");
            self.stores.extend((place.len > 0).then_some(Store { origin, place, bytes }));
        }
    }

    /// Lands, oldest first, the writes that `due` picks by origin and place.
    pub fn land(&mut self, mut due: impl FnMut(StationId, Span) -> bool) {
        self.stores.retain(|store| {
            let lands = due(store.origin, store.place);
            if lands {
                store.place.store(&store.bytes);
            }
            !lands
        });
    }

    /// Lets time pass: now and then lands some of one origin's oldest writes.
    pub fn trickle(&mut self, dice: &mut Rng) {
        if !self.stores.is_empty() && dice.u32(..64) == 0 {
            let lucky = self.stores[dice.usize(..self.stores.len())].origin;
            let mut left = dice.usize(1..=self.stores.len());
            self.land(|origin, _| {
                let lands = origin == lucky && left > 0;
                left -= usize::from(lands);
                lands
            });
        }
    }

    /// Loads an aligned word and returns it. The update is stored only by
    /// [`end_atomic`](Self::end_atomic), so whatever a CPU or another adapter does meanwhile is lost.
    pub fn begin_atomic(&mut self, word: Span, update: impl FnOnce(u64) -> u64) -> u64 {
        self.end_atomic();
        let old = word.word().load(Ordering::SeqCst);
        self.atomic = Some((word, update(old)));
        old
    }

    /// Due before the atomic completes, and before the adapter next touches its word.
    pub fn end_atomic(&mut self) {
        if let Some((word, new)) = self.atomic.take() {
            word.word().store(new, Ordering::SeqCst);
        }
    }
}
