//! Passive-target epochs.
//!
//! A rank's lock is a word in its shared memory. Neighbours take it themselves, and hold it on
//! return. For another node the request travels with the epoch's first operations.

use std::sync::atomic::{AtomicU8, Ordering, fence};
use std::time::Instant;

use rma_shm::{LockMode, Turn};

use super::completion::all;
use super::epoch::{Mode, Stamp};
use super::link::{Link, Near};
use super::{Assert, Window};
use crate::engine::{Blame, Wait};
use crate::error::{Error, Result};
use crate::protocol::turn_after;

/// The values of [`Link::hold`].
const FREE: u8 = 0;
const ASSERTED: u8 = 1;
const SHARED: u8 = 2;
const EXCLUSIVE: u8 = 3;

impl Window {
    /// Opens an epoch on one rank, which need make no call. Threads may lock different ranks,
    /// and as in MPI must not race to lock the same one.
    ///
    /// A thread's locks are granted in the order in which it takes them.
    #[inline(always)]
    pub fn lock(&self, rank: usize, mode: LockMode, assert: Assert) -> Result<()> {
        self.lock_with(rank, mode, assert, |word, hold| {
            // Pairs with the Release in `let_go`.
            (word.load(Ordering::Acquire) == FREE)
                .then(|| word.store(hold, Ordering::Relaxed))
                .is_some()
        })
    }

    /// As [`lock`](Self::lock), but of threads that race for one rank all but one are refused. That
    /// takes an atomic instruction, a third of the time of a short epoch.
    #[inline(always)]
    pub(crate) fn lock_among_threads(&self, rank: usize, mode: LockMode) -> Result<()> {
        self.lock_with(rank, mode, Assert::empty(), |word, hold| {
            // Pairs with the Release in `let_go`.
            word.compare_exchange(FREE, hold, Ordering::Acquire, Ordering::Relaxed).is_ok()
        })
    }

    /// `claim` sets [`Link::hold`] if it is free.
    #[inline(always)]
    fn lock_with(
        &self,
        rank: usize,
        mode: LockMode,
        assert: Assert,
        claim: impl FnOnce(&AtomicU8, u8) -> bool,
    ) -> Result<()> {
        let link = self.link(rank)?;
        let hold = match mode {
            _ if assert.contains(Assert::NO_CHECK) => ASSERTED,
            LockMode::Shared => SHARED,
            LockMode::Exclusive => EXCLUSIVE,
        };
        if !self.is_idle() || self.part.hints.no_locks {
            return Err(self.cannot_lock(format_args!("lock rank {}", link.rank)));
        } else if !claim(&link.hold, hold) {
            return Err(self.cannot(format_args!("lock rank {} a second time", link.rank)));
        }
        let taken = self.catch_up().and_then(|()| match hold {
            ASSERTED => Ok(()),
            _ => self.take_lock(link, mode),
        });
        taken.inspect_err(|_| let_go(link))?;
        self.maybe_locked.store(true, Ordering::Relaxed);
        self.stamp.end();
        self.open(link);
        Ok(())
    }

    /// Ends the epoch on one rank. Its operations are then complete and visible.
    #[inline(always)]
    pub fn unlock(&self, rank: usize) -> Result<()> {
        let link = self.link(rank)?;
        if link.open.load(Ordering::Relaxed) != Stamp::IDLE {
            return Err(self.cannot(format_args!(
                "unlock rank {}, which was not locked by itself",
                link.rank
            )));
        }
        link.open.store(0, Ordering::Relaxed);
        let unlocked = match &link.near {
            Some(near) if !link.is_busy() => {
                release_hold(link, near);
                Ok(())
            }
            _ => self.unlock_after_messages(link),
        };
        let_go(link);
        unlocked
    }

    #[inline(always)]
    fn take_lock(&self, link: &Link, mode: LockMode) -> Result<()> {
        self.part.engine().await_earlier_lock(&self.access)?;
        match &link.near {
            Some(near) => self.acquire(link, near, mode),
            None => self.request_lock(link, mode),
        }
    }

    #[inline(never)]
    fn request_lock(&self, link: &Link, mode: LockMode) -> Result<()> {
        self.lane(link, self.way(link)?).request_ordered_lock(mode)
    }

    #[inline(never)]
    fn unlock_after_messages(&self, link: &Link) -> Result<()> {
        let lane = self.used_lane(link);
        let Some(near) = &link.near else {
            return lane
                .map_or(Ok(()), |lane| lane.begin_unlock().and_then(|()| lane.finish_unlock()));
        };
        let flushed = lane.map_or(Ok(()), |lane| lane.flush());
        release_hold(link, near);
        flushed
    }

    /// Opens an epoch with a shared lock on every rank. Ranks on other nodes are locked when they
    /// are first accessed.
    pub fn lock_all(&self, assert: Assert) -> Result<()> {
        if self.part.hints.no_locks {
            return Err(self.cannot_lock(format_args!("lock all ranks")));
        }
        self.check_no_access("lock all ranks")?;
        self.catch_up()?;
        if assert.contains(Assert::NO_CHECK) {
            self.stamp.begin(Mode::LockAllUnchecked);
        } else {
            self.part.engine().await_earlier_lock(&self.access)?;
            self.acquire_neighbours()?;
            self.stamp.begin(Mode::LockAll);
        }
        Ok(())
    }

    /// Ends the epoch on every rank. Its operations are then complete and visible.
    pub fn unlock_all(&self) -> Result<()> {
        let mode = self.stamp.mode();
        if !matches!(mode, Mode::LockAll | Mode::LockAllUnchecked) {
            return Err(self.cannot("unlock all ranks"));
        } else if self.contexts.load(Ordering::Acquire) > 0 {
            return Err(self.cannot("unlock all ranks while a context is open"));
        }
        let far = self.links.iter().filter(|link| link.near.is_none() && self.is_open(link));
        let lanes = far.filter_map(|link| self.used_lane(link));
        let begun = all(lanes.clone().map(|lane| lane.begin_unlock()));
        let finished = all(lanes.map(|lane| lane.finish_unlock())).and(self.complete_all());
        self.stamp.end();
        match mode {
            Mode::LockAll => {
                self.near_links().for_each(|(_, near)| release(near, LockMode::Shared))
            }
            _ => fence(Ordering::SeqCst),
        }
        begun.and(finished)
    }

    fn near_links(&self) -> impl Iterator<Item = (&Link, &Near)> + Clone {
        self.links.iter().filter_map(|link| Some((link, link.near.as_ref()?)))
    }

    /// Holds none while it waits for one, so that it cannot deadlock with those who lock several.
    fn acquire_neighbours(&self) -> Result<()> {
        self.part.neighbours.members().try_for_each(|rank| self.link(rank as usize).map(drop))?;
        let mut awaited = None;
        loop {
            let is_held = |link: &Link| awaited == Some(link.rank);
            let turn = if awaited.is_some() { Turn::Overdue } else { Turn::Fresh };
            let refuses = |(link, near): &(&Link, &Near)| {
                !is_held(link) && !near.control.lock().try_lock(LockMode::Shared, turn)
            };
            let Some((index, (link, near))) =
                self.near_links().enumerate().find(|(_, pair)| refuses(pair))
            else {
                return Ok(());
            };
            let taken = self
                .near_links()
                .enumerate()
                .filter(|(other, (link, _))| *other < index || is_held(link));
            taken.for_each(|(_, (_, near))| release(near, LockMode::Shared));
            self.acquire(link, near, LockMode::Shared)?;
            awaited = Some(link.rank);
        }
    }

    #[inline]
    fn acquire(&self, link: &Link, near: &Near, mode: LockMode) -> Result<()> {
        if near.control.lock().try_lock(mode, Turn::Fresh) {
            Ok(())
        } else {
            self.contend(link, near, mode)
        }
    }

    #[cold]
    fn contend(&self, link: &Link, near: &Near, mode: LockMode) -> Result<()> {
        let (since, blame) = (Instant::now(), Blame::Lock(&near.presence));
        let wait = Wait { what: "the lock", scope: &self.access, from: Some(link.rank), blame };
        self.part
            .engine()
            .wait_until(&wait, || near.control.lock().try_lock(mode, turn_after(since)))
    }

    #[cold]
    fn cannot_lock(&self, action: std::fmt::Arguments) -> Error {
        match self.part.hints.no_locks {
            true => Error::epoch(format!("cannot {action} in a window with the no_locks hint")),
            false => self.cannot(action),
        }
    }
}

#[inline(always)]
fn let_go(link: &Link) {
    // Pairs with the Acquire of the next claim.
    link.hold.store(FREE, Ordering::Release);
}

#[inline(always)]
fn release_hold(link: &Link, near: &Near) {
    match link.hold.load(Ordering::Relaxed) {
        SHARED => release(near, LockMode::Shared),
        EXCLUSIVE => release(near, LockMode::Exclusive),
        _ => fence(Ordering::SeqCst),
    }
}

#[inline]
fn release(near: &Near, mode: LockMode) {
    if near.control.lock().unlock(mode) {
        std::hint::cold_path();
        // The waiter may be a sleeping neighbour, or a request that the owner's helper looks after.
        near.presence.wake();
        near.presence.ring_doorbell();
    }
}
