//! The way from an adapter to its host's memory, where acknowledged stores linger unseen.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;

use super::dice::Dice;
use super::span::Span;

struct Store<Origin> {
    origin: Origin,
    place: Span,
    bytes: Vec<u8>,
}

/// One station's stores that its CPU cannot see yet.
#[derive(Default)]
pub struct Bus<Origin> {
    stores: VecDeque<Store<Origin>>,
    /// The word and new value of an atomic that has loaded but not stored.
    atomic: Option<(Span, u64)>,
}

impl<Origin: Copy + Eq> Bus<Origin> {
    /// Accepts a write, which stays unseen until it is landed. Its tail often lands first.
    pub fn write(&mut self, dice: &mut Dice, origin: Origin, place: Span, mut bytes: Vec<u8>) {
        // Words are not torn.
        let cut =
            ((place.address() + dice.usize(..=place.len())) & !7).saturating_sub(place.address());
        let (head, tail) = (place.part(0, cut), place.part(cut, place.len() - cut));
        for (place, bytes) in [(tail, bytes.split_off(cut)), (head, bytes)] {
            let place = place.expect("the cut lies within the write");
            self.stores.extend((place.len() > 0).then_some(Store { origin, place, bytes }));
        }
    }

    /// Whether a write from `origin` to any of `place` has yet to land.
    pub fn holds(&self, origin: Origin, place: Span) -> bool {
        self.stores.iter().any(|store| store.origin == origin && store.place.overlaps(place))
    }

    /// Lands, oldest first, the writes that `due` picks by origin and place.
    pub fn land(&mut self, mut due: impl FnMut(Origin, Span) -> bool) {
        self.stores.retain(|store| {
            let lands = due(store.origin, store.place);
            if lands {
                store.place.store(&store.bytes);
            }
            !lands
        });
    }

    /// Forgets every store to any of `place`, which must not be touched again.
    pub fn discard(&mut self, place: Span) {
        self.stores.retain(|store| !store.place.overlaps(place));
        self.atomic.take_if(|(word, _)| word.overlaps(place));
    }

    /// Lets time pass: now and then lands some of one origin's oldest writes.
    pub fn trickle(&mut self, dice: &mut Dice) {
        if !self.stores.is_empty() && dice.one_in(64) {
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
    /// [`end_atomic`](Self::end_atomic), so whatever a CPU or another adapter does meanwhile is
    /// lost.
    pub fn begin_atomic(&mut self, word: Span, update: impl FnOnce(u64) -> u64) -> u64 {
        self.end_atomic();
        let old = word.word().load(Ordering::SeqCst);
        self.atomic = Some((word, update(old)));
        old
    }

    /// Stores the update of the atomic that has begun, if there is one.
    pub fn end_atomic(&mut self) {
        if let Some((word, new)) = self.atomic.take() {
            word.word().store(new, Ordering::SeqCst);
        }
    }
}
