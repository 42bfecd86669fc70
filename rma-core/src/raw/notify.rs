//! Notified operations: the data, and then a count that the target can test or wait on.

use rma_data::{Element, Op};
use rma_shm::Counter;

use super::{Access, Request, Sink, Source, Target, Window};
use crate::engine::{Blame, Wait};
use crate::error::{Error, Result};
use crate::protocol::record::Kind;
use crate::protocol::{Action, Operation, reduction};

impl Access {
    /// A [`put`](Self::put) that then adds one to a counter of the target. It needs no flush: a
    /// target that sees the count sees the data, and all that this origin issued to it before.
    ///
    /// # Safety
    /// As [`put`](Self::put).
    #[inline]
    pub unsafe fn put_notify(
        &self,
        source: Source,
        target: Target,
        counter: usize,
    ) -> Result<Request> {
        // SAFETY: the caller's obligation is passed on.
        self.notify(&unsafe { Operation::new(Action::Put, source, Sink::NONE, target) }?, counter)
    }

    /// An [`accumulate`](Self::accumulate) that notifies as [`put_notify`](Self::put_notify) does.
    ///
    /// # Safety
    /// As [`put`](Self::put).
    #[inline]
    pub unsafe fn accumulate_notify(
        &self,
        source: Source,
        target: Target,
        op: Op,
        element: Element,
        counter: usize,
    ) -> Result<Request> {
        let action = Action::Accumulate(reduction(op, element)?);
        // SAFETY: the caller's obligation is passed on.
        self.notify(&unsafe { Operation::new(action, source, Sink::NONE, target) }?, counter)
    }

    fn notify(&self, operation: &Operation, counter: usize) -> Result<Request> {
        let link = self.admit(operation.target.rank)?;
        let counters = self.description(link)?.notifications as usize;
        if counter >= counters {
            return Err(no_counter(link.rank, counter, counters));
        }
        let entry = self.issue(operation, true)?;
        match &link.near {
            Some(near) if !link.is_busy() => {
                if let Some(counter) = near.control.notification(counter) {
                    counter.increment();
                }
                near.presence.wake();
            }
            _ => self.lane(link, self.way(link)?).signal(Kind::Notify, 0, counter as u64, &[])?,
        }
        Ok(Request::new(link.rank, entry))
    }
}

impl Window {
    fn counter(&self, counter: usize) -> Result<&Counter> {
        let missing = || no_counter(self.team().rank(), counter, self.part.hints.notifications);
        self.part.control.notification(counter).ok_or_else(missing)
    }

    /// How many notifications one of this rank's counters has had. It needs no epoch.
    pub fn notifications(&self, counter: usize) -> Result<u64> {
        if self.part.needs_polling() {
            self.part.engine().poll();
        }
        Ok(self.counter(counter)?.get())
    }

    /// Waits until a counter has had `count` notifications in all, and returns how many it has had.
    pub fn wait_notifications(&self, counter: usize, count: u64) -> Result<u64> {
        let counter = self.counter(counter)?;
        let wait =
            Wait { what: "a notification", scope: &self.access, from: None, blame: Blame::Team };
        self.part.engine().wait_until(&wait, || counter.get() >= count)?;
        Ok(counter.get())
    }
}

#[cold]
fn no_counter(rank: usize, counter: usize, counters: usize) -> Error {
    Error::argument(format!(
        "there is no notification counter {counter}: rank {rank} has {counters}"
    ))
}
