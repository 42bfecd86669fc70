//! Logarithmic exchanges of letters among some of a team's ranks.

use super::Collective;
use crate::error::Result;
use crate::group::Group;
use crate::settings::Allgather;
use crate::verdict::Verdict;

/// Joins what lower ranks have said with what higher ones have.
pub(super) type Merge<'a> = &'a dyn Fn(Verdict, Verdict) -> Verdict;

/// Ranks that include this one. Positions count within the circle.
pub(crate) struct Circle<'a> {
    call: &'a Collective<'a>,
    ranks: &'a Group,
    me: usize,
    size: usize,
}

impl<'a> Circle<'a> {
    /// `None` if this rank is not one of `ranks`.
    pub(super) fn new(call: &'a Collective<'a>, ranks: &'a Group) -> Option<Self> {
        Some(Self { call, ranks, me: ranks.rank_of(call.team.rank() as u32)?, size: ranks.len() })
    }

    fn rank(&self, position: usize) -> usize {
        self.ranks.member(position % self.size).expect("the position is in the circle") as usize
    }

    fn send(&self, position: usize, letter: &[u8]) -> Result<()> {
        self.call.send(self.rank(position), letter)
    }

    fn receive(&self, position: usize) -> Result<Vec<u8>> {
        self.call.receive(self.rank(position))
    }

    /// A dissemination barrier.
    pub fn barrier(&self) -> Result<()> {
        let (radix, mut step) = (self.call.team.runtime().settings().barrier_radix, 1);
        while step < self.size {
            let distances = (step..self.size).step_by(step).take(radix - 1);
            distances.clone().try_for_each(|distance| self.send(self.me + distance, &[]))?;
            for distance in distances {
                self.receive(self.me + self.size - distance)?;
            }
            step *= radix;
        }
        Ok(())
    }

    /// The distance to the parent in a binomial tree, and those to the children, nearest first.
    fn family(
        &self,
        position: usize,
    ) -> (Option<usize>, impl DoubleEndedIterator<Item = usize> + use<>) {
        let (depth, size) = (position.trailing_zeros(), self.size);
        let children = (0..depth.min(size.ilog2() + 1)).map(|level| 1 << level);
        (
            (position > 0).then(|| 1 << depth),
            children.filter(move |distance| position + distance < size),
        )
    }

    /// Gives everyone the `data` of position `root`.
    pub(super) fn broadcast(&self, mut data: Vec<u8>, root: usize) -> Result<Vec<u8>> {
        let (parent, children) = self.family((self.me + self.size - root) % self.size);
        if let Some(distance) = parent {
            data = self.receive(self.me + self.size - distance)?;
        }
        children.rev().try_for_each(|distance| self.send(self.me + distance, &data))?;
        Ok(data)
    }

    /// Merges everything at position 0. What the others get is partial.
    pub(super) fn reduce(&self, mut total: Verdict, merge: Merge) -> Result<Verdict> {
        let (parent, children) = self.family(self.me);
        for distance in children {
            total = merge(total, Verdict(self.receive(self.me + distance)?));
        }
        parent.map_or(Ok(()), |distance| self.send(self.me - distance, &total.0))?;
        Ok(total)
    }

    /// Merges everything everywhere, in the same order.
    pub(super) fn allreduce(&self, own: Verdict, merge: Merge) -> Result<Verdict> {
        match self.call.team.runtime().settings().allgather {
            Allgather::Tree => self.broadcast(self.reduce(own, merge)?.0, 0).map(Verdict),
            Allgather::Doubling => self.double(own, merge),
        }
    }

    /// Recursive doubling. The first positions pair up, until a power of two take part.
    fn double(&self, mut total: Verdict, merge: Merge) -> Result<Verdict> {
        let (me, rounds) = (self.me, self.size.ilog2());
        let pairs = self.size - (1 << rounds);
        let is_paired = me < 2 * pairs;
        if is_paired && me % 2 == 1 {
            self.send(me - 1, &total.0)?;
            return self.receive(me - 1).map(Verdict);
        } else if is_paired {
            total = merge(total, Verdict(self.receive(me + 1)?));
        }
        let seat = if is_paired { me / 2 } else { me - pairs };
        for other in (0..rounds).map(|round| seat ^ (1 << round)) {
            let partner = other + other.min(pairs);
            self.send(partner, &total.0)?;
            let theirs = Verdict(self.receive(partner)?);
            total = if seat < other { merge(total, theirs) } else { merge(theirs, total) };
        }
        if is_paired {
            self.send(me + 1, &total.0)?;
        }
        Ok(total)
    }
}
