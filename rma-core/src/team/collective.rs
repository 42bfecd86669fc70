//! Node-aware collectives: only each node's leader uses the network.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::Team;
use super::circle::{Circle, Merge};
use crate::engine::{Blame, Haste, Scope, Wait};
use crate::error::{Error, ErrorKind, Result};
use crate::group::Group;
use crate::verdict::Verdict;

/// One collective call, on a team or on one of its windows.
pub(crate) struct Collective<'a> {
    pub team: &'a Team,
    pub scope: &'a dyn Scope,
    pub topic: u64,
    pub what: &'static str,
}

impl Collective<'_> {
    #[inline]
    pub fn wait(&self, from: usize) -> Wait<'_> {
        Wait { what: self.what, scope: self.scope, from: Some(from), blame: Blame::Team }
    }

    #[inline]
    pub fn send(&self, rank: usize, letter: &[u8]) -> Result<()> {
        self.send_with(rank, letter, Haste::Now)
    }

    #[inline]
    pub fn send_with(&self, rank: usize, letter: &[u8], haste: Haste) -> Result<()> {
        let (engine, process) = (self.team.engine(), self.team.process(rank)?);
        self.in_step(|| engine.send_letter(&self.wait(rank), (process, self.topic), letter, haste))
    }

    #[inline]
    pub fn receive(&self, rank: usize) -> Result<Vec<u8>> {
        let (engine, process) = (self.team.engine(), self.team.process(rank)?);
        self.in_step(|| engine.receive_letter(&self.wait(rank), process, self.topic))
    }

    /// Letters are matched by their order, so a rank that has left one call early takes part in no
    /// other: its letters would pass for those of the call that the rest are still in.
    #[inline]
    fn in_step<T>(&self, exchange: impl FnOnce() -> Result<T>) -> Result<T> {
        let broken_by = &self.team.members.broken_by;
        if let Some((rank, reason)) = broken_by.get().cloned() {
            return Err(ErrorKind::PeerLost { rank, reason }.into());
        }
        exchange().inspect_err(|error| {
            if let ErrorKind::PeerLost { rank, reason } = error.kind() {
                broken_by.get_or_init(|| (*rank, reason.clone()));
            }
        })
    }

    /// Takes the next letter from a rank if it is here, and says whether it was.
    pub fn try_receive(&self, rank: usize) -> Result<bool> {
        let (engine, process) = (self.team.engine(), self.team.process(rank)?);
        let take = || engine.try_receive_letter(process, self.topic).map(|letter| letter.is_some());
        Ok(take()? || engine.check_lost(&self.wait(rank), || take().unwrap_or_default())?)
    }

    fn circle<'a>(&'a self, ranks: &'a Group) -> Circle<'a> {
        Circle::new(self, ranks).expect("this rank is in the circle")
    }

    /// The circle of the nodes' leaders, if this rank is one.
    pub fn leaders(&self) -> Option<Circle<'_>> {
        Circle::new(self, &self.team.nodes().leaders)
    }

    pub fn barrier(&self) -> Result<()> {
        let node = self.circle(&self.team.nodes().local);
        if self.team.node_count() == 1 {
            return node.barrier();
        }
        node.reduce(Verdict(Vec::new()), &|nothing, _| nothing)?;
        self.leaders().map_or(Ok(()), |leaders| leaders.barrier())?;
        node.broadcast(Vec::new(), 0).map(drop)
    }

    /// Returns the `data` of `root`.
    pub fn broadcast(&self, mut data: Vec<u8>, root: usize) -> Result<Vec<u8>> {
        let (nodes, me) = (self.team.nodes(), self.team.rank());
        let local_root = nodes.local.rank_of(root as u32);
        // The root's node has the data before the others do.
        if let Some(local_root) = local_root {
            data = self.circle(&nodes.local).broadcast(data, local_root)?;
        }
        if let Some(leaders) = self.leaders() {
            data = leaders
                .broadcast(data, self.team.node_of(if local_root.is_some() { me } else { root }))?;
        }
        if local_root.is_some() { Ok(data) } else { self.circle(&nodes.local).broadcast(data, 0) }
    }

    /// Gives every rank what `make` gives at rank 0, or its failure.
    pub fn announce(&self, make: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        let (verdict, own) =
            Verdict::of(0, if self.team.rank() == 0 { make() } else { Ok(Vec::new()) });
        let announced = self.broadcast(verdict.0, 0);
        own.and(Verdict(announced?).into_result())
    }

    fn over_team(&self, own: Verdict, merge: Merge) -> Result<Verdict> {
        let node = self.circle(&self.team.nodes().local);
        if self.team.node_count() == 1 {
            return node.allreduce(own, merge);
        }
        let mut total = node.reduce(own, merge)?;
        if let Some(leaders) = self.leaders() {
            total = leaders.allreduce(total, merge)?;
        }
        node.broadcast(total.0, 0).map(Verdict)
    }

    /// Joins the data of the whole team, or of the ranks `among`. Any failure fails all.
    fn combine(
        &self,
        among: Option<&Group>,
        own: Result<Vec<u8>>,
        join: impl Fn(&mut Vec<u8>, &[u8]) -> Result<()>,
    ) -> Result<Vec<u8>> {
        let merge = |mut lower: Verdict, higher: Verdict| match (lower.data(), higher.data()) {
            (None, _) => lower,
            (_, None) => higher,
            (_, Some(data)) => {
                lower.0.pop();
                Verdict::of(self.team.rank(), join(&mut lower.0, data).map(|()| lower.0)).0
            }
        };
        let (verdict, own) = Verdict::of(self.team.rank(), own);
        let total = match among {
            Some(ranks) => self.circle(ranks).allreduce(verdict, &merge),
            None => self.over_team(verdict, &merge),
        };
        own.and(total?.into_result())
    }

    /// Reduces data of one length.
    pub fn allreduce(
        &self,
        own: Result<Vec<u8>>,
        reduce: impl Fn(&mut [u8], &[u8]),
    ) -> Result<Vec<u8>> {
        self.combine(None, own, |total, operand| {
            check_lengths(total.len(), operand.len()).map(|()| reduce(total, operand))
        })
    }

    pub fn agree<T>(&self, own: Result<T>) -> Result<T> {
        let mut value = None;
        let vote = own.map(|own| {
            value = Some(own);
            Vec::new()
        });
        self.allreduce(vote, |_, _| ())?;
        Ok(value.expect("this rank's failure would have been returned"))
    }

    pub fn allgather<T: Pod>(&self, own: Result<&[T]>) -> Result<Vec<T>> {
        self.gather(None, own)
    }

    /// An allgather among some ranks, in their order.
    pub fn allgather_among<T: Pod>(&self, ranks: &Group, own: &[T]) -> Result<Vec<T>> {
        self.gather(Some(ranks), Ok(own))
    }

    /// Each contribution travels behind its position and length, since nodes join in any order.
    fn gather<T: Pod>(&self, among: Option<&Group>, own: Result<&[T]>) -> Result<Vec<T>> {
        const LABEL: usize = size_of::<[usize; 2]>();
        let (rank, count) = (self.team.rank(), own.as_ref().map_or(0, |own| own.len()));
        let position = among.and_then(|ranks| ranks.rank_of(rank as u32)).unwrap_or(rank);
        let label = |entry: &[u8]| {
            entry.get(..LABEL).map_or([0; 2], bytemuck::pod_read_unaligned::<[usize; 2]>)
        };
        let len = count * size_of::<T>();
        let own = own.map(|own| [cast_slice(&[position, len]), cast_slice::<T, u8>(own)].concat());
        let entries = self.combine(among, own, |all, more| {
            check_lengths(label(all)[1], label(more)[1]).map(|()| all.extend_from_slice(more))
        })?;
        let mut all = vec![T::zeroed(); count * among.map_or(self.team.size(), Group::len)];
        for entry in entries.chunks_exact(LABEL + len) {
            cast_slice_mut(&mut all)[label(entry)[0] * len..][..len]
                .copy_from_slice(&entry[LABEL..]);
        }
        Ok(all)
    }
}

pub(super) fn check_lengths(one: usize, other: usize) -> Result<()> {
    let differ = || format!("one rank gave the collective call {one} bytes, and another {other}");
    if one == other { Ok(()) } else { Err(Error::argument(differ())) }
}
