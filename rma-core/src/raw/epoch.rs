//! Which access epoch is open, and whether it admits a target.
//!
//! Every epoch has its own stamp. A link that bears the present stamp has been admitted, so an
//! operation checks its epoch with one comparison, and closing an epoch visits no link.
//!
//! Epochs are opened and closed with plain loads and stores, since a program that does so from two
//! threads at once, other than by locking different targets, has no meaning anyway.

use std::sync::atomic::{AtomicU64, Ordering};

use rma_data::Shape;
use rma_shm::LockMode;

use super::link::Link;
use super::{Access, Window};
use crate::error::{Error, Result};

/// A kind of access epoch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// None, but for the targets that are locked one by one.
    Idle,
    LockAll,
    /// Lock-all with no lock taken: by assertion, or because a context's window has them.
    LockAllUnchecked,
    Fence,
    Started,
}

/// A count of epochs above the mode's three bits. All idle times share one value.
pub(super) struct Stamp {
    value: AtomicU64,
    epochs: AtomicU64,
}

impl Default for Stamp {
    fn default() -> Self {
        Self { value: Self::IDLE.into(), epochs: 1.into() }
    }
}

impl Stamp {
    /// A new link bears 0, which is no stamp.
    pub const IDLE: u64 = 1 << 3;

    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.value.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn mode(&self) -> Mode {
        match self.get() & 7 {
            0 => Mode::Idle,
            1 => Mode::LockAll,
            2 => Mode::LockAllUnchecked,
            3 => Mode::Fence,
            _ => Mode::Started,
        }
    }

    /// Begins an epoch to which no link is admitted yet.
    #[inline]
    pub fn begin(&self, mode: Mode) {
        self.value.store(advance(&self.epochs) << 3 | mode as u64, Ordering::Relaxed);
    }

    #[inline]
    pub fn end(&self) {
        self.value.store(Self::IDLE, Ordering::Relaxed);
    }
}

/// Adds one to a count that one thread at a time writes, and returns the sum.
#[inline]
pub(super) fn advance(count: &AtomicU64) -> u64 {
    let next = count.load(Ordering::Relaxed) + 1;
    count.store(next, Ordering::Relaxed);
    next
}

impl Access {
    #[inline(always)]
    pub(super) fn is_open(&self, link: &Link) -> bool {
        link.open.load(Ordering::Acquire) == self.stamp.get()
    }

    #[inline]
    pub(super) fn open(&self, link: &Link) {
        // Pairs with the Acquire in `is_open`, so that no thread's operation overtakes the lock.
        link.open.store(self.stamp.get(), Ordering::Release);
    }

    /// The link to a rank, if that needs no more checks.
    #[inline(always)]
    pub(super) fn open_link(&self, rank: usize) -> Option<&Link> {
        self.links.get(rank).filter(|link| self.is_open(link))
    }

    /// The link to a rank that the epoch admits.
    #[inline(always)]
    pub(super) fn admit(&self, rank: usize) -> Result<&Link> {
        match self.open_link(rank) {
            Some(link) => Ok(link),
            None => self.admit_first(rank),
        }
    }

    /// As [`admit`](Self::admit), for one operation on `shape`, which may not need the rank's post.
    #[inline(always)]
    pub(super) fn admit_operation(&self, rank: usize, shape: Shape) -> Result<&Link> {
        match self.links.get(rank) {
            Some(link)
                if self.is_open(link) || (self.is_early(link) && self.admit_early(link, shape)) =>
            {
                Ok(link)
            }
            _ => self.admit_first(rank),
        }
    }

    #[inline(never)]
    fn admit_first(&self, rank: usize) -> Result<&Link> {
        let link = self.link(rank)?;
        match self.stamp.mode() {
            Mode::Fence => self.fence_used.store(true, Ordering::Relaxed),
            Mode::LockAll if link.near.is_none() => {
                self.lane(link, self.way(link)?).request_lock(LockMode::Shared)?
            }
            Mode::LockAll => {}
            // A context's messages do not wait for its window's lock, so that has to be granted.
            Mode::LockAllUnchecked => {
                self.parent().map_or(Ok(()), |window| window.settle(window.admit(rank)?))?
            }
            Mode::Started if self.is_early(link) => self.await_post(link)?,
            Mode::Idle | Mode::Started => return Err(self.shut_out(rank)),
        }
        self.open(link);
        Ok(link)
    }

    /// The link to a rank that the epoch admits, if the rank has been accessed. It asks for no lock.
    pub(super) fn admitted(&self, rank: usize) -> Result<Option<&Link>> {
        self.team().process(rank)?;
        match self.open_link(rank) {
            None if self.links.get(rank).is_some_and(|link| self.is_early(link)) => {
                self.admit(rank).map(Some)
            }
            None if matches!(self.stamp.mode(), Mode::Idle | Mode::Started) => {
                Err(self.shut_out(rank))
            }
            link => Ok(link),
        }
    }

    #[cold]
    fn shut_out(&self, rank: usize) -> Error {
        Error::epoch(format!("no open epoch gives access to rank {rank} in {self}"))
    }

    /// A rank that is locked by itself.
    pub(super) fn locked_rank(&self) -> Option<usize> {
        self.links
            .iter()
            .find(|link| link.open.load(Ordering::Relaxed) == Stamp::IDLE)
            .map(|link| link.rank)
    }

    pub(super) fn epoch_name(&self) -> &'static str {
        match self.stamp.mode() {
            Mode::Idle if self.locked_rank().is_some() => "in a lock epoch",
            Mode::Idle => "outside any access epoch",
            Mode::LockAll | Mode::LockAllUnchecked => "in a lock-all epoch",
            Mode::Fence => "in a fence epoch",
            Mode::Started => "in a start epoch",
        }
    }

    #[cold]
    pub(super) fn cannot(&self, action: impl std::fmt::Display) -> Error {
        Error::epoch(format!("cannot {action}: this is {self}"))
    }
}

impl Window {
    /// Whether the only epochs open, if any, are locks on single targets. A fence that no operation
    /// has followed opened none.
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.stamp.get() == Stamp::IDLE
            || (self.stamp.mode() == Mode::Fence && !self.fence_used.load(Ordering::Relaxed))
    }

    #[inline]
    pub(super) fn check_no_lock(&self, action: &str) -> Result<()> {
        if self.maybe_locked.load(Ordering::Relaxed) {
            if self.locked_rank().is_some() {
                return Err(self.cannot(action));
            }
            self.maybe_locked.store(false, Ordering::Relaxed);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn check_no_access(&self, action: &str) -> Result<()> {
        if self.is_idle() { self.check_no_lock(action) } else { Err(self.cannot(action)) }
    }

    #[inline]
    pub(super) fn check_no_exposure(&self, action: &str) -> Result<()> {
        match self.exposed.load(Ordering::Relaxed) {
            true => Err(self.cannot(format_args!("{action} before the exposure epoch ends"))),
            false => Ok(()),
        }
    }
}
