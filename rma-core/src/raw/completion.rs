//! Completing operations: flushes, ordering and requests.

use std::sync::atomic::{Ordering, fence};

use super::Access;
use super::epoch::Mode;
use super::link::Link;
use crate::error::Result;
use crate::origin::Lane;

/// Names an operation, so that its local completion can be awaited alone. It may be ignored, and
/// means something only to the window or context that returned it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    rank: usize,
    /// The last pending entry that uses the caller's memory, or 0.
    entry: u64,
}

impl Request {
    pub(super) const DONE: Self = Self::new(0, 0);

    #[inline(always)]
    pub(super) const fn new(rank: usize, entry: u64) -> Self {
        Self { rank, entry }
    }

    /// Whether the operation was locally complete as soon as it had been issued.
    #[inline(always)]
    pub fn is_done(self) -> bool {
        self.entry == 0
    }
}

impl Access {
    /// Completes the operations on `rank`, and makes them visible there.
    #[inline(always)]
    pub fn flush(&self, rank: usize) -> Result<()> {
        if !self.try_flush(rank) {
            std::hint::cold_path();
            self.on_busy_lane(rank, |lane| lane.flush())?;
            finish_stores();
        }
        Ok(())
    }

    /// [`flush`](Self::flush), if that has nothing to wait for and cannot fail. Returns whether so.
    #[inline(always)]
    pub fn try_flush(&self, rank: usize) -> bool {
        let is_settled = self.open_link(rank).is_some_and(|link| !link.is_busy());
        if is_settled {
            finish_stores();
        }
        is_settled
    }

    /// Completes the operations on `rank` locally.
    #[inline(always)]
    pub fn flush_local(&self, rank: usize) -> Result<()> {
        finish_loads();
        match self.open_link(rank) {
            Some(link) if !link.is_busy() => Ok(()),
            _ => self.on_busy_lane(rank, |lane| lane.flush_local()),
        }
    }

    /// Makes the operations on `rank` so far take effect before later ones. Unlike a flush, it takes
    /// no round trip unless the fabric has to be waited for.
    #[inline]
    pub fn order(&self, rank: usize) -> Result<()> {
        // Pairs with the fence in the target's `sync`.
        fence(Ordering::Release);
        self.on_busy_lane(rank, |lane| {
            match self.links.get(rank).and_then(|link| link.near.as_ref()?.mapped) {
                // Loads and stores cannot queue behind the fabric's atomics.
                Some(_) => lane.settle(),
                None => lane.order(),
            }
        })
    }

    #[inline(never)]
    fn on_busy_lane(&self, rank: usize, finish: impl FnOnce(Lane) -> Result<()>) -> Result<()> {
        let link =
            self.open_link(rank).map_or_else(|| self.admitted(rank), |link| Ok(Some(link)))?;
        link.and_then(|link| self.busy_lane(link)).map_or(Ok(()), finish)
    }

    /// [`Lane::settle`], if there is anything to wait for.
    pub(super) fn settle(&self, link: &Link) -> Result<()> {
        self.busy_lane(link).map_or(Ok(()), |lane| lane.settle())
    }

    /// [`flush`](Self::flush) for every target.
    #[inline]
    pub fn flush_all(&self) -> Result<()> {
        self.check_in_epoch()?;
        self.catch_up()?;
        self.complete_all()?;
        finish_stores();
        Ok(())
    }

    /// [`flush_local`](Self::flush_local) for every target. It covers all, even if one fails.
    #[inline]
    pub fn flush_local_all(&self) -> Result<()> {
        self.check_in_epoch()?;
        self.release_buffers(None)
    }

    /// Completes the operations on one rank, or on all, locally, whatever has become of the epoch.
    #[inline]
    pub(crate) fn release_buffers(&self, rank: Option<usize>) -> Result<()> {
        finish_loads();
        match rank {
            Some(rank) => {
                let lane = self.links.get(rank).and_then(|link| self.busy_lane(link));
                lane.map_or(Ok(()), |lane| lane.flush_local())
            }
            None => all(self.busy_lanes().map(|lane| lane.flush_local())),
        }
    }

    /// Orders this rank's loads and stores of window memory with the operations of others.
    #[inline]
    pub fn sync(&self) -> Result<()> {
        // Programs poll their own memory around this call, for data that may be waiting in a ring.
        if self.part.needs_polling() {
            self.part.engine().poll();
        }
        fence(Ordering::SeqCst);
        Ok(())
    }

    #[inline]
    fn check_in_epoch(&self) -> Result<()> {
        let is_idle = self.stamp.mode() == Mode::Idle && self.locked_rank().is_none();
        if is_idle { Err(self.cannot("flush")) } else { Ok(()) }
    }

    #[inline]
    fn busy_lanes(&self) -> impl Iterator<Item = Lane<'_>> + Clone {
        self.links.iter().filter_map(|link| self.busy_lane(link))
    }

    /// Flushes every lane, with all their round trips at once.
    #[inline]
    pub(super) fn complete_all(&self) -> Result<()> {
        self.busy_lanes().skip(1).for_each(|lane| lane.begin_flush());
        all(self.busy_lanes().map(|lane| lane.flush()))
    }

    pub(super) fn for_each_lane(&self, visit: impl FnMut(Lane) -> Result<()>) -> Result<()> {
        all(self.links.iter().filter_map(|link| self.used_lane(link)).map(visit))
    }

    /// The lane on which a request is pending, unless it never was.
    #[inline]
    fn lane_of(&self, request: Request) -> Option<Lane<'_>> {
        finish_loads();
        if request.is_done() { None } else { self.used_lane(self.links.get(request.rank)?) }
    }

    /// Whether an operation is locally complete.
    #[inline]
    pub fn test_request(&self, request: Request) -> Result<bool> {
        let Some(lane) = self.lane_of(request) else { return Ok(true) };
        if !lane.has_retired(request.entry) {
            lane.engine.poll();
            let is_over = || lane.has_retired(request.entry);
            if !is_over()
                && !lane.engine.check_lost(&lane.wait("the completion of a request"), is_over)?
            {
                return Ok(false);
            }
        }
        lane.await_entry(request.entry).map(|()| true)
    }

    /// Waits until an operation is locally complete.
    #[inline]
    pub fn wait_request(&self, request: Request) -> Result<()> {
        self.lane_of(request).map_or(Ok(()), |lane| lane.await_entry(request.entry))
    }

    /// Waits until all are locally complete. It covers all, even if one fails.
    pub fn wait_all(&self, requests: &[Request]) -> Result<()> {
        all(requests.iter().map(|&request| self.wait_request(request)))
    }

    /// Waits until one is locally complete, and returns its index; `None` if there are none.
    /// If that one has failed, [`test_request`](Self::test_request) tells which it is.
    pub fn wait_any(&self, requests: &[Request]) -> Result<Option<usize>> {
        let index = (!requests.is_empty()).then(|| self.first_over(requests));
        index.map(|index| self.wait_request(requests[index]).map(|()| index)).transpose()
    }

    /// Waits until one of some requests is complete or has failed, and returns its index.
    pub(crate) fn first_over(&self, requests: &[Request]) -> usize {
        let Some(first) = self.lane_of(requests[0]) else { return 0 };
        let found = first.engine.wait_for(&first.wait("the completion of a request"), |state| {
            let is_over = |&request: &Request| {
                self.lane_of(request).is_none_or(|lane| lane.is_over(state, request.entry))
            };
            requests.iter().position(is_over)
        });
        // A wait that is given up fails the first request's route for good.
        found.unwrap_or(0)
    }
}

/// Makes earlier stores visible before any later load.
#[inline(always)]
fn finish_stores() {
    fence(Ordering::SeqCst);
}

/// Completes gets from mapped memory: no later store may tell a peer so before they have loaded.
#[inline(always)]
fn finish_loads() {
    fence(Ordering::Acquire);
}

/// Runs through every outcome, and gives the first error.
#[inline]
pub(super) fn all(outcomes: impl Iterator<Item = Result<()>>) -> Result<()> {
    let mut first = Ok(());
    outcomes.for_each(|outcome| {
        if first.is_ok() {
            first = outcome;
        }
    });
    first
}
