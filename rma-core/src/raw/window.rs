//! A window's attributes and its end.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use super::part::Part;
use super::roster::Roster;
use super::{Access, Flavor, Hints};
use crate::error::{Error, ErrorKind, Result};

/// Memory that each rank of a team opens to the others. Any thread may use it.
///
/// Dropping a window stands in for [`free`](Self::free) without waiting: the memory goes once every
/// rank has let go of the window. If an epoch is open, the memory is leaked, and stays exposed.
pub struct Window {
    pub(super) access: Access,
    /// Set by every lock, so that other epochs know when to look for one.
    pub(super) maybe_locked: AtomicBool,
    pub(super) contexts: AtomicUsize,
    /// The barriers that this rank has reached among its neighbours.
    pub(super) arrivals: AtomicU64,
    /// The ranks of the exposure epoch.
    pub(super) origins: Roster,
    pub(super) exposed: AtomicBool,
    needs_closing: bool,
}

/// A rank's part of a window, as this process can load and store it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    /// Its first byte.
    pub base: *mut u8,
    /// Its size in bytes.
    pub size: usize,
    /// Its displacement unit.
    pub disp_unit: usize,
}

impl Window {
    pub(super) fn new(part: Part) -> Self {
        Self::over(Access::new(Arc::new(part)))
    }

    fn over(access: Access) -> Self {
        Self {
            access,
            maybe_locked: AtomicBool::new(false),
            contexts: AtomicUsize::new(0),
            arrivals: AtomicU64::new(0),
            origins: Roster::default(),
            exposed: AtomicBool::new(false),
            needs_closing: true,
        }
    }

    /// How the window got its memory.
    #[inline]
    pub fn flavor(&self) -> Flavor {
        self.part.flavor
    }

    /// The hints that this rank gave.
    pub fn hints(&self) -> Hints {
        self.part.hints
    }

    /// The first byte of this rank's part; null if the window is dynamic.
    #[inline]
    pub fn base(&self) -> *mut u8 {
        self.part.description.memory.base()
    }

    /// The size of this rank's part, in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.part.description.memory.size
    }

    /// This rank's displacement unit, in bytes.
    pub fn disp_unit(&self) -> usize {
        self.part.description.disp_unit
    }

    /// The size of a rank's part, in bytes.
    pub fn size_of(&self, rank: usize) -> Result<usize> {
        Ok(self.description(self.link(rank)?)?.memory.size)
    }

    /// A rank's part, if this process can load and store it: always in a shared window, and in
    /// others if the rank is this one, or is on this node and has its memory from the engine.
    pub fn shared_query(&self, rank: usize) -> Result<Option<Share>> {
        let link = self.link(rank)?;
        let near = link.near.as_ref().filter(|_| self.flavor() != Flavor::Dynamic);
        Ok(near.and_then(|near| {
            let (size, disp_unit) = (near.description.memory.size, near.description.disp_unit);
            Some(Share { base: near.mapped?, size, disp_unit })
        }))
    }

    /// Whether puts and gets to a rank complete without any work by its process. If not, they still
    /// need no call there: a helper thread serves them while the rank computes.
    pub fn progresses_without_target(&self, rank: usize) -> Result<bool> {
        Ok(match &self.link(rank)?.near {
            Some(near) => near.mapped.is_some(),
            None => {
                self.flavor() != Flavor::Dynamic
                    && self.team().runtime().fabric().is_some_and(|it| it.offloads_rma)
            }
        })
    }

    /// Keeps `owner` until no rank can reach the window's memory, which may be for ever.
    pub fn keep(&self, owner: impl Send + 'static) {
        self.part.holdings.keep(owner);
    }

    /// Frees the window, and detaches what is attached. Collective.
    ///
    /// If any rank has an epoch open, all get the window back with the error.
    #[expect(clippy::result_large_err, reason = "the window is moved once, and only on an error")]
    pub fn free(mut self) -> Result<(), (Self, Error)> {
        let closed = self.close();
        self.needs_closing = closed.is_err();
        closed.map_err(|error| (self, error))
    }

    fn check_unused(&self) -> Result<()> {
        self.check_no_access("free the window")?;
        self.check_no_exposure("free the window")
    }

    fn close(&self) -> Result<()> {
        let quiet = self
            .check_unused()
            .and_then(|()| self.catch_up())
            .and_then(|()| self.for_each_lane(|lane| lane.flush_for_good()));
        self.collective("the freeing of the window", 0).agree(quiet)?;
        self.part.holdings.in_reach.store(false, Ordering::Relaxed);
        Ok(())
    }
}

impl Drop for Window {
    /// Waiting here would hang a rank that is on its way out with an error.
    fn drop(&mut self) {
        let is_over = std::thread::panicking() || self.team().runtime().is_finalized();
        if !self.needs_closing || is_over || self.check_unused().is_err() {
            return;
        }
        let vacant = Access::new(self.part.clone());
        let mut orphan = Self::over(std::mem::replace(&mut self.access, vacant));
        orphan.needs_closing = false;
        // A rank that gets its window back will try again, and must not find this one gone.
        let may_pass = |error: Error| matches!(error.kind(), ErrorKind::Remote { .. });
        let close = move || while orphan.close().is_err_and(may_pass) {};
        if self.team().size() == 1 {
            close();
        } else {
            let _ = rma_shm::spawn_service("rma-free", close);
        }
    }
}

impl Deref for Window {
    type Target = Access;

    #[inline(always)]
    fn deref(&self) -> &Access {
        &self.access
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.access, f)
    }
}
