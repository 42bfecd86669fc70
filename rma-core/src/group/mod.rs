//! Ordered sets of processes, and MPI's algebra on them.

mod bitmap;
mod form;
mod ranges;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::Range;

use bitmap::BitSet;
use form::{Form, Strided};

/// Why a group could not be built.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GroupError {
    /// A rank lies outside the group.
    #[error("rank {rank} is outside a group of {len}")]
    RankOutOfRange {
        /// The rank given.
        rank: usize,
        /// The size of the group.
        len: usize,
    },
    /// A rank was named twice.
    #[error("rank {0} is named twice")]
    DuplicateRank(usize),
    /// A process was named twice.
    #[error("process {0} is named twice")]
    DuplicateMember(u32),
    /// A range's stride is zero or leads away from its last rank.
    #[error("a stride of {} never leads from rank {} to rank {}", .0.stride, .0.first, .0.last)]
    Stride(RankRange),
}

type Result<T, E = GroupError> = std::result::Result<T, E>;

/// The ranks `first`, `first + stride`, and so on, as far as `last` inclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RankRange {
    /// The first rank.
    pub first: usize,
    /// The bound, which belongs to the range if the stride lands on it.
    pub last: usize,
    /// The step, negative to count down.
    pub stride: isize,
}

impl RankRange {
    /// The ranks as a progression, checked against a group of `len`.
    fn within(self, len: usize) -> Result<Strided> {
        let Self { first, last, stride } = self;
        if stride == 0 || (first != last && (first < last) != (stride > 0)) {
            return Err(GroupError::Stride(self));
        }
        let overshoot = first.abs_diff(last) % stride.unsigned_abs();
        let reached = if stride > 0 { last - overshoot } else { last + overshoot };
        if let Some(rank) = [first, reached].into_iter().find(|&rank| rank >= len) {
            return Err(GroupError::RankOutOfRange { rank, len });
        }
        let count = first.abs_diff(last) / stride.unsigned_abs() + 1;
        Ok(Strided::new(first as u32, stride as i64, count))
    }
}

/// How two groups compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Similarity {
    /// The same members in the same order.
    Identical,
    /// The same members in another order.
    Similar,
    /// Different members.
    Unequal,
}

/// How a group is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupStorage {
    /// A first member and a stride.
    Strided,
    /// Stretches of consecutive members.
    Ranges,
    /// A bit for each process between the first member and the last, which ascend.
    Bitmap,
    /// A list of the members.
    Dense,
}

/// An ordered set of processes. A *member* is a process index; its *rank* is its place in the group.
///
/// A group takes whichever [form](GroupStorage) is smallest, so a regular one needs a few bytes
/// whatever its size. Cloning is cheap, look-ups in either direction take logarithmic time at most,
/// and the algebra takes `n log n` at most.
///
/// ```
/// use rma_core::{Group, RankRange};
///
/// let world = Group::range(0..1_000_000);
/// let odd = world.range_include(&[RankRange { first: 1, last: 999_999, stride: 2 }])?;
/// assert_eq!((odd.member(3), odd.rank_of(7), odd.rank_of(8)), (Some(7), Some(3), None));
/// assert_eq!(world.difference(&odd).heap_size(), 0);
/// # Ok::<(), rma_core::GroupError>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Group(Form);

impl Group {
    /// The group with no members.
    pub fn empty() -> Self {
        Self::range(0..0)
    }

    /// Consecutive processes in ascending order.
    pub fn range(members: Range<u32>) -> Self {
        Self(Form::Strided(Strided::new(members.start, 1, members.len())))
    }

    /// The given processes, which must be distinct, in the given order.
    pub fn from_members(members: impl IntoIterator<Item = u32>) -> Result<Self> {
        Form::smallest(members.into_iter()).map(Self).map_err(GroupError::DuplicateMember)
    }

    /// The number of members.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no members.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The process at `rank`.
    #[inline]
    pub fn member(&self, rank: usize) -> Option<u32> {
        (rank < self.len()).then(|| self.0.member(rank))
    }

    /// The rank of process `member`.
    #[inline]
    pub fn rank_of(&self, member: u32) -> Option<usize> {
        self.0.rank_of(member)
    }

    /// Whether process `member` belongs to the group.
    #[inline]
    pub fn contains(&self, member: u32) -> bool {
        self.rank_of(member).is_some()
    }

    /// The processes in the order of their ranks.
    #[inline]
    pub fn members(&self) -> impl ExactSizeIterator<Item = u32> + Clone + '_ {
        self.0.members()
    }

    /// The form in which the group is stored.
    pub fn storage(&self) -> GroupStorage {
        self.0.storage()
    }

    /// The bytes of the tables that the group and its clones share.
    pub fn heap_size(&self) -> usize {
        self.0.heap_size()
    }

    /// The members at `ranks`, in that order.
    pub fn include(&self, ranks: &[usize]) -> Result<Self> {
        self.check(ranks)?;
        self.pick(ranks.iter().copied())
    }

    /// All members but those at `ranks`, in this group's order.
    pub fn exclude(&self, ranks: &[usize]) -> Result<Self> {
        self.check(ranks)?;
        self.omit(ranks.iter().copied())
    }

    /// The members at the ranks of `ranges`, in that order.
    pub fn range_include(&self, ranges: &[RankRange]) -> Result<Self> {
        if let (Form::Strided(members), [range]) = (&self.0, ranges) {
            return Ok(Self(Form::Strided(members.select(range.within(self.len())?))));
        }
        // One more rank than the group has is enough to contain a duplicate.
        self.pick(self.expand(ranges)?.take(self.len() + 1))
    }

    /// All members but those at the ranks of `ranges`, in this group's order.
    pub fn range_exclude(&self, ranges: &[RankRange]) -> Result<Self> {
        self.omit(self.expand(ranges)?)
    }

    /// This group, followed by the members of `other` that it lacks.
    pub fn union(&self, other: &Self) -> Self {
        Self::distinct(self.members().chain(other.members().filter(|&m| !self.contains(m))))
    }

    /// The members that `other` has too, in this group's order.
    pub fn intersection(&self, other: &Self) -> Self {
        Self::distinct(self.members().filter(|&member| other.contains(member)))
    }

    /// The members that `other` lacks, in this group's order.
    pub fn difference(&self, other: &Self) -> Self {
        Self::distinct(self.members().filter(|&member| !other.contains(member)))
    }

    /// Whether `other` has the same members, and in the same order.
    pub fn compare(&self, other: &Self) -> Similarity {
        if self == other {
            Similarity::Identical
        } else if self.len() == other.len() && self.members().all(|m| other.contains(m)) {
            Similarity::Similar
        } else {
            Similarity::Unequal
        }
    }

    /// For each of this group's `ranks`, the rank of the same process in `other`.
    pub fn translate(&self, ranks: &[usize], other: &Self) -> Result<Vec<Option<usize>>> {
        self.check(ranks)?;
        Ok(ranks.iter().map(|&rank| other.rank_of(self.0.member(rank))).collect())
    }

    fn check(&self, ranks: &[usize]) -> Result<()> {
        let len = self.len();
        match ranks.iter().find(|&&rank| rank >= len) {
            Some(&rank) => Err(GroupError::RankOutOfRange { rank, len }),
            None => Ok(()),
        }
    }

    fn expand(&self, ranges: &[RankRange]) -> Result<impl Iterator<Item = usize>> {
        let ranges: Vec<_> = ranges.iter().map(|r| r.within(self.len())).collect::<Result<_>>()?;
        Ok(ranges.into_iter().flat_map(Strided::members).map(|rank| rank as usize))
    }

    fn pick(&self, ranks: impl Iterator<Item = usize>) -> Result<Self> {
        Form::smallest(ranks.map(|rank| self.0.member(rank))).map(Self).map_err(|twice| {
            GroupError::DuplicateRank(self.rank_of(twice).expect("it was picked from this group"))
        })
    }

    fn omit(&self, ranks: impl Iterator<Item = usize>) -> Result<Self> {
        let mut omitted = BitSet::new(self.len());
        for rank in ranks {
            if !omitted.insert(rank) {
                return Err(GroupError::DuplicateRank(rank));
            }
        }
        let kept = self.members().enumerate().filter(|&(rank, _)| !omitted.contains(rank));
        Ok(Self::distinct(kept.map(|(_, member)| member)))
    }

    fn distinct(members: impl Iterator<Item = u32>) -> Self {
        Self(Form::smallest(members).expect("set operations yield each member once"))
    }
}

impl Default for Group {
    fn default() -> Self {
        Self::empty()
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        write!(f, "Group of {} ", self.len())?;
        let mut list = f.debug_list();
        list.entries(self.members().take(SHOWN));
        if self.len() > SHOWN { list.finish_non_exhaustive() } else { list.finish() }
    }
}
