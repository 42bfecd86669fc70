//! The fence: completing every operation, then a barrier.

use std::sync::atomic::Ordering;

use super::epoch::{Mode, advance};
use super::part::Traits;
use super::{Assert, Window};
use crate::error::Result;

impl Window {
    /// Ends one epoch of the whole team and begins the next. Collective.
    ///
    /// On return this rank's operations are locally complete, and those on its memory are visible.
    /// If no operation follows, no epoch is open.
    #[inline]
    pub fn fence(&self, assert: Assert) -> Result<()> {
        if self.stamp.mode() != Mode::Fence {
            self.check_no_access("fence")?;
            self.catch_up()?;
        }
        self.check_no_exposure("fence")?;
        let is_mapped =
            self.part.neighbours.len() == 2 && self.part.traits.contains(Traits::MAPPABLE);
        let outcome = if self.team().size() == 2 && !is_mapped {
            self.fence_pair()
        } else {
            self.fence_team()
        };
        self.fence_used.store(false, Ordering::Relaxed);
        if assert.contains(Assert::NO_SUCCEED) || outcome.is_err() {
            self.stamp.end();
        } else {
            self.stamp.begin(Mode::Fence);
        }
        outcome
    }

    /// With no third rank to overtake them, operations only have to stay ahead of a letter.
    fn fence_pair(&self) -> Result<()> {
        let (call, other) = (self.collective("a fence", 0), 1 - self.team().rank());
        let lane = |rank| self.links.get(rank).and_then(|link| self.busy_lane(link));
        let flushed = lane(self.team().rank()).map_or(Ok(()), |lane| lane.flush());
        // A get may be filling this rank's window, which the other is free to access after the letter.
        let ordered = lane(other).map_or(Ok(()), |lane| lane.await_replies().and(lane.order()));
        let met = call.send(other, &[]).and_then(|()| call.receive(other));
        flushed
            .and(ordered)
            .and(met.map(drop))
            .and(lane(other).map_or(Ok(()), |lane| lane.finish_locally()))
    }

    #[inline]
    fn fence_team(&self) -> Result<()> {
        let completed = self.complete_all();
        self.meet_neighbours()?;
        if self.part.neighbours.len() < self.team().size() {
            self.collective("a fence", 0).leaders().map_or(Ok(()), |leaders| leaders.barrier())?;
            self.meet_neighbours()?;
        }
        completed
    }

    /// A dissemination barrier on shared words.
    #[inline]
    fn meet_neighbours(&self) -> Result<()> {
        let (part, arrival) = (&*self.part, advance(&self.arrivals));
        let count = part.neighbours.len();
        let wrap = |position| if position < count { position } else { position - count };
        let neighbour = |position| {
            let link = self
                .link(part.neighbours.member(position).expect("a neighbour's position") as usize)?;
            Result::<_>::Ok((link.rank, link.near.as_ref().expect("a neighbour is near")))
        };
        let mut distance = 1;
        while distance < count {
            let (_, next) = neighbour(wrap(part.position + distance))?;
            next.signals(part).0.arrived.announce(arrival);
            next.presence.wake();
            let (rank, previous) = neighbour(wrap(part.position + count - distance))?;
            let (call, arrived) =
                (self.collective("a fence", 0), &previous.signals(part).1.arrived);
            part.await_word(&call.wait(rank), || arrived.get() >= arrival)?;
            distance *= 2;
        }
        Ok(())
    }
}
