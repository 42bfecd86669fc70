//! The locks that processes take around their accesses to each other's memory.
//!
//! Taking a lock costs a small operation more than its own work. So a thread that has long had
//! them to itself becomes their favourite, and takes none until another thread wants one.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

use crate::bias::Bias;
use crate::fences::HOST;
use crate::spin::{back_off, has_ended};
use crate::thread::thread_address;
use crate::words::{Occupied, SpinWord};

/// How many turns in a row make a favourite. Few, so that short runs gain too.
const STREAK: u32 = 1 << 10;
/// Each revocation doubles that, up to this many times, so that threads that take turns stop trying.
const MOST_DOUBLINGS: u32 = 14;

/// Who takes stripes: a name that nobody else on this host uses at the same time.
#[derive(Clone, Copy)]
pub struct Holder(u64);

impl Holder {
    /// Linux has no process id that is wider.
    const PID_BITS: u32 = 22;

    /// The calling thread of process `pid`, which is this one.
    #[inline(always)]
    pub fn thread(pid: u32) -> Self {
        Self::at(thread_address(), pid)
    }

    /// Whichever thread of process `pid` has `owner` to itself, which is at least 64 bytes long.
    #[inline(always)]
    pub fn owner_of<T>(owner: &mut T, pid: u32) -> Self {
        const { assert!(size_of::<T>() >= 64) };
        Self::at(std::ptr::from_mut(owner).addr(), pid)
    }

    /// Addresses that name different holders are at least 64 bytes apart, and below 2^48.
    #[inline(always)]
    fn at(address: usize, pid: u32) -> Self {
        Self((address as u64 / 64) << Self::PID_BITS | u64::from(pid))
    }

    fn pid(self) -> u32 {
        (self.0 % (1 << Self::PID_BITS)) as u32
    }
}

/// Which thread of this process was last found to be the favourite of one set of locks, and in
/// which seat. It spares that thread the search.
#[derive(Default)]
pub struct SeatHint(AtomicU64);

impl SeatHint {
    /// A hint is this plus the seat. Thread addresses are not 0, and below 2^48.
    #[inline(always)]
    fn caller() -> u64 {
        (thread_address() as u64) << u8::BITS
    }
}

/// Up to 32 padded locks that share a favourite. Zeroed memory is a valid start.
#[repr(C)]
pub struct Locks<const COUNT: usize, const SEATS: usize> {
    bias: CachePadded<Bias<SEATS>>,
    revocations: CachePadded<AtomicU32>,
    stripes: [CachePadded<Stripe>; COUNT],
}

/// Locks that each lie over every 32nd span of the owner's addresses.
pub type Stripes = Locks<32, 256>;

/// A single lock, which one process takes all the time and another seldom.
pub type Gate = Locks<1, 8>;

impl<const COUNT: usize, const SEATS: usize> Default for Locks<COUNT, SEATS> {
    fn default() -> Self {
        let stripes = std::array::from_fn(|_| CachePadded::default());
        Self { bias: CachePadded::default(), revocations: CachePadded::default(), stripes }
    }
}

#[repr(C)]
#[derive(Default)]
struct Stripe {
    word: SpinWord,
    /// How many times in a row the last holder has had it.
    streak: AtomicU32,
    last_holder: AtomicU64,
}

/// Some of the stripes, as one bit each.
#[derive(Clone, Copy, Default)]
pub struct StripeSet(u32);

impl StripeSet {
    /// Those over a non-empty range of the owner's addresses.
    #[inline]
    pub fn over(addresses: Range<usize>) -> Self {
        let (first, last) = (addresses.start / Stripes::SPAN, (addresses.end - 1) / Stripes::SPAN);
        let count = (last - first + 1).min(Stripes::COUNT) as u32;
        Self((u32::MAX >> (u32::BITS - count)).rotate_left((first % Stripes::COUNT) as u32))
    }

    /// How many there are.
    #[inline]
    pub fn count(self) -> usize {
        self.0.count_ones() as usize
    }

    /// Whether all of `other` are among these.
    #[inline]
    pub fn contains(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }

    /// In the order in which everybody takes them.
    #[inline]
    fn members(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || {
            let lowest = self.0.lowest_one().map(|bit| bit as usize);
            self.0 &= self.0.wrapping_sub(1);
            lowest
        })
    }
}

impl Stripes {
    /// The number of locks.
    pub const COUNT: usize = u32::BITS as usize;
    /// The bytes in a row under one lock, and the most to update before others get a turn.
    pub const SPAN: usize = 32 << 10;
}

impl Gate {
    /// Keeps everybody else out. `holder` must not be inside already.
    #[inline(always)]
    pub fn close(&self, holder: Holder) -> Held<'_, 1> {
        self.hold(holder, StripeSet(1))
    }
}

impl<const COUNT: usize, const SEATS: usize> Locks<COUNT, SEATS> {
    /// Gives `holder` all the memory, if it is the favourite.
    #[inline(always)]
    pub fn enter(&self, holder: Holder) -> Option<Occupied<'_>> {
        self.bias.enter(holder.0)
    }

    /// As [`enter`](Self::enter) for the calling thread, if `hint` names it. The hint must have been
    /// [updated](Self::update_hint) by no other locks.
    #[inline(always)]
    pub fn enter_by_hint(&self, hint: &SeatHint) -> Option<Occupied<'_>> {
        self.bias.enter_from(u8::try_from(hint.0.load(Relaxed) ^ SeatHint::caller()).ok()?)
    }

    /// Makes `hint` name the calling thread, which is `holder`, if that is the favourite. If not it
    /// names nobody, since an attempt to enter writes to a line that every contender reads.
    #[inline]
    pub fn update_hint(&self, hint: &SeatHint, holder: Holder) {
        let seat = self.bias.favoured_seat(holder.0);
        let word = seat.map_or(0, |seat| SeatHint::caller() | u64::from(seat));
        if hint.0.load(Relaxed) != word {
            hint.0.store(word, Relaxed);
        }
    }

    /// Gives `holder` the memory under `set`. It must hold no other.
    #[inline(always)]
    pub fn hold(&self, holder: Holder, set: StripeSet) -> Held<'_, COUNT> {
        match self.enter(holder) {
            Some(inside) => {
                Held { stripes: &self.stripes, locked: StripeSet(0), _inside: Some(inside) }
            }
            None => self.lock(holder, set),
        }
    }

    #[inline(always)]
    fn lock(&self, holder: Holder, set: StripeSet) -> Held<'_, COUNT> {
        set.members().for_each(|stripe| self.stripes[stripe].word.lock(holder.pid()));
        let mut held = Held { stripes: &self.stripes, locked: set, _inside: None };
        let Some(first) = set.members().next().map(|first| &self.stripes[first]) else {
            return held;
        };
        if self.bias.is_granted() {
            self.revoke();
        }
        let goes_on = first.last_holder.load(Relaxed) == holder.0;
        let streak = if goes_on { first.streak.load(Relaxed).wrapping_add(1) } else { 1 };
        first.last_holder.store(holder.0, Relaxed);
        first.streak.store(streak, Relaxed);
        if streak.is_multiple_of(STREAK) && self.bid(holder, streak, &mut held.locked) {
            first.streak.store(0, Relaxed);
        }
        held
    }

    #[cold]
    fn revoke(&self) {
        if self.bias.depose(|| HOST.heavy_fence()) {
            self.revocations.fetch_add(1, Relaxed);
        }
        let has_died = |attempt, name| back_off(attempt) && has_ended(Holder(name).pid());
        (0..).any(|attempt| self.bias.settle(|name| has_died(attempt, name)));
    }

    /// Tries to become the favourite, which takes every lock, and says whether it has.
    #[cold]
    fn bid(&self, holder: Holder, streak: u32, locked: &mut StripeSet) -> bool {
        let needed = STREAK << self.revocations.load(Relaxed).min(MOST_DOUBLINGS);
        if streak < needed || !HOST.covers_us() {
            return false;
        }
        for stripe in StripeSet(!locked.0).members().take_while(|&stripe| stripe < COUNT) {
            // Waiting for one out of order could deadlock.
            if !self.stripes[stripe].word.take(0, holder.pid()) {
                return false;
            }
            locked.0 |= 1 << stripe;
        }
        let is_seated = self.bias.grant(holder.0, |name| has_ended(Holder(name).pid()));
        // Looking for a seat takes system calls, so a thread that finds none soon stops looking.
        self.revocations.fetch_add(u32::from(!is_seated), Relaxed);
        is_seated
    }
}

/// Sole access to the memory under some stripes.
pub struct Held<'a, const COUNT: usize = { Stripes::COUNT }> {
    stripes: &'a [CachePadded<Stripe>; COUNT],
    locked: StripeSet,
    _inside: Option<Occupied<'a>>,
}

impl<const COUNT: usize> Drop for Held<'_, COUNT> {
    #[inline]
    fn drop(&mut self) {
        self.locked.members().for_each(|stripe| self.stripes[stripe].word.unlock());
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;

    const FIRST: StripeSet = StripeSet(1);

    fn become_favourite(stripes: &Stripes, pid: u32) {
        let began = Instant::now();
        while stripes.enter(Holder::thread(pid)).is_none() {
            drop(stripes.hold(Holder::thread(pid), FIRST));
            assert!(began.elapsed() < Duration::from_secs(30), "membarrier is not available");
        }
    }

    #[test]
    fn a_favourite_and_those_who_depose_it_lose_no_update() {
        let (stripes, pid) = (Stripes::default(), std::process::id());
        let (total, expected) = (AtomicU64::new(0), AtomicU64::new(0));
        let add = || {
            let _held = stripes.hold(Holder::thread(pid), FIRST);
            total.store(std::hint::black_box(total.load(Relaxed)) + 1, Relaxed);
        };
        for _ in 0..300 {
            stripes.revocations.store(0, Relaxed);
            become_favourite(&stripes, pid);
            std::thread::scope(|scope| {
                let rival = scope.spawn(|| (0..100).for_each(|_| add()));
                let own = std::iter::repeat_with(add).take_while(|()| !rival.is_finished()).count();
                expected.fetch_add(own as u64 + 101, Relaxed);
            });
            assert_ne!(stripes.revocations.load(Relaxed), 0);
        }
        assert_eq!(total.into_inner(), expected.into_inner());
    }

    #[test]
    fn each_revocation_doubles_the_streak_that_makes_a_favourite() {
        let (stripes, pid) = (Stripes::default(), std::process::id());
        become_favourite(&stripes, pid);
        for doublings in 1..4 {
            std::thread::scope(|scope| {
                _ = scope.spawn(|| drop(stripes.hold(Holder::thread(pid), FIRST)))
            });
            let turns = std::iter::repeat_with(|| drop(stripes.hold(Holder::thread(pid), FIRST)));
            let before =
                turns.take_while(|()| stripes.enter(Holder::thread(pid)).is_none()).count();
            assert_eq!(before + 1, (STREAK << doublings) as usize);
        }
    }

    #[test]
    fn a_hint_admits_only_the_thread_that_it_names_and_only_while_that_is_favoured() {
        let (stripes, hint, pid) = (Stripes::default(), SeatHint::default(), std::process::id());
        let is_admitted = || stripes.enter_by_hint(&hint).is_some();
        let update = || stripes.update_hint(&hint, Holder::thread(pid));
        update();
        assert!(!is_admitted());
        become_favourite(&stripes, pid);
        update();
        let inside = stripes.enter_by_hint(&hint).expect("the hint names this thread");
        assert!(!is_admitted(), "a thread entered twice");
        drop(inside);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                assert!(!is_admitted());
                become_favourite(&stripes, pid);
            });
        });
        assert!(!is_admitted());
        update();
        assert_eq!(hint.0.load(Relaxed), 0);
    }

    #[test]
    fn a_favourite_that_has_died_inside_blocks_nobody() {
        let mut child = std::process::Command::new("true").spawn().unwrap();
        child.wait().unwrap();
        let stripes = Stripes::default();
        become_favourite(&stripes, child.id());
        std::mem::forget(stripes.enter(Holder::thread(child.id())));
        become_favourite(&stripes, std::process::id());
        assert!(stripes.enter(Holder::thread(child.id())).is_none());
    }
}
