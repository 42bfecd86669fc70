//! Awaiting a target's post, and issuing ahead of it.
//!
//! If operations on a target go by message anyway, `start` does not wait for it. The first few
//! travel at once, and wait at the target. Anything else awaits the post, and so does the next
//! epoch. An exchange then takes one message each way instead of two in a row.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rma_data::{Run, Shape};

use super::completion::all;
use super::link::{Link, Near};
use super::{Access, Flavor};
use crate::error::Result;
use crate::protocol::record::HEADER;

/// The window's topic for posts.
pub(super) const POSTED: u64 = 1;

/// A link's account of the target's posts.
#[derive(Default)]
pub(super) struct Posts {
    /// The stamp of the last epoch that began without one.
    early_in: AtomicU64,
    account: Mutex<Account>,
}

#[derive(Default)]
struct Account {
    /// How many have come from another node.
    received: u64,
    /// The last epoch in which records went ahead of one, and their bytes.
    epoch: u64,
    ahead: usize,
}

impl Posts {
    fn lock(&self) -> MutexGuard<'_, Account> {
        self.account.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts one that an assertion has replaced.
    pub fn assume(&self) {
        self.lock().received += 1;
    }
}

impl Access {
    /// Whether operations on a link may be issued before its post.
    #[inline]
    pub(super) fn may_run_ahead(&self, link: &Link) -> bool {
        let takes_messages = link
            .near
            .as_ref()
            .is_none_or(|near| near.mapped.is_none() && self.part.flavor != Flavor::Dynamic);
        takes_messages && !link.word_atomics && link.used_way().is_some()
    }

    /// Takes a link into the epoch without opening it.
    #[inline]
    pub(super) fn run_ahead(&self, link: &Link) {
        link.awaited.early_in.store(self.stamp.get(), Ordering::Relaxed);
        self.is_ahead.store(true, Ordering::Relaxed);
    }

    /// Whether the present epoch has taken in a link without its post.
    #[inline]
    pub(super) fn is_early(&self, link: &Link) -> bool {
        link.awaited.early_in.load(Ordering::Relaxed) == self.stamp.get()
    }

    /// Lets an operation on `shape` go to an early link now, if there is room for it at the target.
    pub(super) fn admit_early(&self, link: &Link, shape: Shape) -> bool {
        let Some(way) = link.used_way() else { return false };
        let (epoch, mut account) = (link.starts.load(Ordering::Relaxed), link.awaited.lock());
        let runs = if shape.as_run().is_some() { 1 } else { shape.block_count() };
        let len = runs.saturating_mul(HEADER + size_of::<Run>()).saturating_add(shape.size());
        let is_first = account.epoch != epoch;
        let ahead = if is_first { 0 } else { account.ahead };
        // The first operation does not look for the post, since that takes as long as waiting.
        if len > way.table.chunk_size - ahead
            || shape.size() >= way.table.rdma_threshold
            || (!is_first && link.near.as_ref().is_some_and(|near| self.has_posted(near, epoch)))
        {
            return false;
        }
        if is_first {
            self.lane(link, way).start_early(epoch);
        }
        (account.epoch, account.ahead) = (epoch, ahead + len);
        true
    }

    #[inline]
    fn has_posted(&self, near: &Near, epoch: u64) -> bool {
        let part = &self.part;
        if near.mapped.is_some() || part.flavor == Flavor::Dynamic {
            return near.signals(part).1.posted.get() >= epoch;
        }
        part.control.seat(near.position).posted_by_message.get() >= epoch
            || near.control.seat(part.position).posted_unmapped.get() >= epoch
    }

    /// Waits until a link's target has posted as often as this rank has started.
    #[inline]
    pub(super) fn await_post(&self, link: &Link) -> Result<()> {
        let (call, epoch) =
            (self.collective("a post", POSTED), link.starts.load(Ordering::Relaxed));
        if let Some(near) = &link.near {
            return self.part.await_word(&call.wait(link.rank), || self.has_posted(near, epoch));
        }
        let mut account = link.awaited.lock();
        while account.received < epoch {
            call.receive(link.rank)?;
            account.received += 1;
        }
        Ok(())
    }

    /// Awaits the posts that the last start has not, so that nothing waits at a target any more.
    #[inline]
    pub(super) fn catch_up(&self) -> Result<()> {
        if self.is_ahead.load(Ordering::Relaxed) { self.await_early_posts() } else { Ok(()) }
    }

    #[inline(never)]
    fn await_early_posts(&self) -> Result<()> {
        let early = self.listed(&self.targets).filter(|link| self.may_run_ahead(link));
        let awaited = all(early.map(|link| self.await_post(link)));
        self.is_ahead.store(false, Ordering::Relaxed);
        awaited
    }
}
