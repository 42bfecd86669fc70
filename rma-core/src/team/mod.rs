//! Teams: ordered sets of ranks that communicate, like MPI's communicators.

mod circle;
mod collective;
mod meeting;

use std::fmt::{self, Display};
use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use rma_data::{Op, Scalar};

pub(crate) use collective::Collective;

use crate::engine::{Engine, Scope};
use crate::error::{Error, ErrorKind, Result};
use crate::group::Group;
use crate::members::{Makers, Members, Nodes};
use crate::protocol::reduction;
use crate::runtime::Runtime;

/// An ordered set of ranks. Clones are handles to the same team, and dropping one is local.
///
/// Every member makes the same collective calls on a team, in the same order. Threads that make
/// them at the same time need a [`duplicate`](Self::duplicate) each.
#[derive(Clone)]
pub struct Team {
    runtime: Runtime,
    members: Arc<Members>,
}

impl Runtime {
    /// The team of all the job's ranks.
    pub fn world(&self) -> Team {
        Team::new(self.clone(), self.world_members().clone())
    }

    /// The team of this rank alone.
    pub fn solo(&self) -> Team {
        Team::new(self.clone(), self.solo_members().clone())
    }
}

impl Team {
    pub(crate) fn new(runtime: Runtime, members: Arc<Members>) -> Self {
        Self { runtime, members }
    }

    pub(crate) fn into_members(self) -> Arc<Members> {
        self.members
    }

    /// The runtime that the team belongs to.
    #[inline]
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// This process's rank.
    #[inline]
    pub fn rank(&self) -> usize {
        self.members.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.members.group.len()
    }

    /// The members. Those of this job are numbered by their rank in the world.
    #[inline]
    pub fn group(&self) -> &Group {
        &self.members.group
    }

    /// The number of nodes that the ranks are on.
    pub fn node_count(&self) -> usize {
        self.nodes().leaders.len()
    }

    /// The node of a rank. Nodes are numbered in the order of their lowest ranks.
    ///
    /// # Panics
    /// If there is no such rank.
    pub fn node_of(&self, rank: usize) -> usize {
        self.nodes().node_of(self.runtime.directory(), self.group(), rank)
    }

    /// Whether this is the lowest rank on its node.
    pub fn is_leader(&self) -> bool {
        self.nodes().local.member(0) == Some(self.rank() as u32)
    }

    /// Waits until every rank has called it. It does not complete operations.
    pub fn barrier(&self) -> Result<()> {
        self.collective("a barrier").barrier()
    }

    /// Copies `data` from `root` to every rank. Collective.
    pub fn broadcast<T: Pod>(&self, data: &mut [T], root: usize) -> Result<()> {
        self.process(root)?;
        let data: &mut [u8] = cast_slice_mut(data);
        let own = if self.rank() == root { data.to_vec() } else { Vec::new() };
        let received = self.collective("a broadcast").broadcast(own, root)?;
        collective::check_lengths(received.len(), data.len())?;
        data.copy_from_slice(&received);
        Ok(())
    }

    /// Every rank's `data`, in the order of the ranks. All give the same amount. Collective.
    pub fn allgather<T: Pod>(&self, data: &[T]) -> Result<Vec<T>> {
        self.collective("an allgather").allgather(Ok(data))
    }

    /// Reduces every rank's `data`, element by element. All ranks get the same bits. Collective.
    pub fn allreduce<T: Scalar>(&self, data: &mut [T], op: Op) -> Result<()> {
        let how = reduction(op, T::ELEMENT);
        let (reduce, own) = (how.as_ref().ok().copied(), how.map(|_| cast_slice(data).to_vec()));
        let total = self.collective("an allreduce").allreduce(own, |total, operand| {
            if let Some(how) = reduce {
                how.apply_slices(total, operand);
            }
        })?;
        cast_slice_mut(data).copy_from_slice(&total);
        Ok(())
    }

    /// Makes a local failure collective: gives `own` back if every rank's is a success.
    pub fn agree<T>(&self, own: Result<T>) -> Result<T> {
        self.collective("an agreement").agree(own)
    }

    /// A team of the same ranks, whose collectives are apart from this one's. Collective, though
    /// it waits for nobody.
    pub fn duplicate(&self) -> Result<Self> {
        Ok(self.derive(self.group().clone()).expect("this rank is a member"))
    }

    /// A team for each colour, ordered by key and then by rank. A rank with no colour joins none.
    /// Collective.
    pub fn split(&self, color: Option<u32>, key: i64) -> Result<Option<Self>> {
        let own = [color.map_or(-1, i64::from), key];
        let all = self.allgather(&[own])?;
        let mut ranks: Vec<_> =
            (0..all.len()).filter(|&rank| color.is_some() && all[rank][0] == own[0]).collect();
        ranks.sort_by_key(|&rank| all[rank][1]);
        Ok(self.derive(self.group().include(&ranks)?))
    }

    /// The team of `group`, a part of this team's, for its members. Collective over this whole
    /// team; ranks may give different groups if those are disjoint.
    pub fn from_group(&self, group: &Group) -> Result<Option<Self>> {
        self.agree(group.members().try_for_each(|process| self.rank_of(process).map(drop)))?;
        Ok(self.derive(group.clone()))
    }

    /// The team of the ranks on this node. Collective over those ranks, though it waits for nobody.
    pub fn split_by_node(&self) -> Result<Self> {
        Ok(self.derive_among(&self.nodes().local, Makers::Node)?.expect("this rank is on its node"))
    }

    /// The team of each node's lowest rank. Collective over those ranks, though it waits for nobody.
    /// The others get `None`, and need not call it.
    pub fn leaders(&self) -> Result<Option<Self>> {
        self.derive_among(&self.nodes().leaders, Makers::Leaders)
    }

    /// Only the `makers`, who are `ranks`, need call it.
    fn derive_among(&self, ranks: &Group, makers: Makers) -> Result<Option<Self>> {
        let processes = ranks.members().filter_map(|rank| self.group().member(rank as usize));
        let topic = self.members.next_topic(makers);
        Ok(self.of_group(Group::from_members(processes)?, topic))
    }

    /// Every rank calls it, but no message is needed.
    pub(crate) fn derive(&self, group: Group) -> Option<Self> {
        self.of_group(group, self.next_topic())
    }

    fn of_group(&self, group: Group, topic: u64) -> Option<Self> {
        let directory = self.runtime.directory();
        group
            .contains(directory.me)
            .then(|| Self::new(self.runtime.clone(), Members::new(directory, group, topic)))
    }

    /// The topic of the next team or window.
    pub(crate) fn next_topic(&self) -> u64 {
        self.members.next_topic(Makers::All)
    }

    pub(crate) fn collective(&self, what: &'static str) -> Collective<'_> {
        Collective { team: self, scope: self, topic: self.members.topic, what }
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine> {
        self.runtime.engine()
    }

    #[inline]
    pub(crate) fn nodes(&self) -> &Nodes {
        &self.members.nodes
    }

    /// The process that has a rank.
    #[inline]
    pub(crate) fn process(&self, rank: usize) -> Result<u32> {
        self.group().member(rank).ok_or_else(|| ErrorKind::Rank { rank, size: self.size() }.into())
    }

    /// The rank that a process has.
    pub(crate) fn rank_of(&self, process: u32) -> Result<usize> {
        let stranger =
            || Error::argument(format!("process {process} of the group is not in {self}"));
        self.group().rank_of(process).ok_or_else(stranger)
    }
}

impl Scope for Team {
    fn group(&self) -> &Group {
        &self.members.group
    }

    fn neighbours(&self) -> &Group {
        &self.nodes().local
    }
}

impl Display for Team {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a team of {}", self.size())
    }
}

impl fmt::Debug for Team {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "rank {} of {self}", self.rank())
    }
}
