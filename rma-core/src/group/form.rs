//! The four ways to store a group, and the choice between them.

use std::sync::Arc;

use super::GroupStorage;
use super::bitmap::Bitmap;
use super::ranges::Ranges;

/// A sequence of members has exactly one form, so forms are equal when their sequences are.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Form {
    Strided(Strided),
    Ranges(Arc<Ranges>),
    Bitmap(Arc<Bitmap>),
    Dense(Arc<Dense>),
}

impl Form {
    /// The smallest form of `members`, or one that occurs twice.
    pub fn smallest(mut members: impl Iterator<Item = u32>) -> Result<Self, u32> {
        // A regular group is recognised without ever being listed.
        let mut regular = Strided::new(0, 1, 0);
        let Some(irregular) = members.find(|&member| !regular.extend(member)) else {
            return Ok(Self::Strided(regular));
        };
        let mut list = Vec::with_capacity(regular.len + 1 + members.size_hint().0);
        list.extend(regular.members().chain([irregular]));
        members.for_each(|member| list.push(member));

        let ascending = list.is_sorted_by(|a, b| a < b);
        let dense = Dense::size_for(list.len(), ascending);
        let ranges = Ranges::size_for(&list);
        let bitmap = if ascending { Bitmap::size_for(&list) } else { usize::MAX };
        Ok(if ranges <= bitmap.min(dense) {
            Self::Ranges(Arc::new(Ranges::new(&list)?))
        } else if bitmap < dense {
            Self::Bitmap(Arc::new(Bitmap::new(&list)))
        } else {
            Self::Dense(Arc::new(Dense::new(list, ascending)?))
        })
    }

    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Strided(strided) => strided.len,
            Self::Ranges(ranges) => ranges.len(),
            Self::Bitmap(bitmap) => bitmap.len(),
            Self::Dense(dense) => dense.members.len(),
        }
    }

    /// The member at `rank`, which is in range.
    #[inline]
    pub fn member(&self, rank: usize) -> u32 {
        match self {
            Self::Strided(strided) => strided.member(rank),
            Self::Ranges(ranges) => ranges.member(rank),
            Self::Bitmap(bitmap) => bitmap.member(rank),
            Self::Dense(dense) => dense.members[rank],
        }
    }

    #[inline]
    pub fn rank_of(&self, member: u32) -> Option<usize> {
        match self {
            Self::Strided(strided) => strided.rank_of(member),
            Self::Ranges(ranges) => ranges.rank_of(member),
            Self::Bitmap(bitmap) => bitmap.rank_of(member),
            Self::Dense(dense) => dense.rank_of(member),
        }
    }

    /// Every member, in amortised constant time each.
    #[inline]
    pub fn members(&self) -> impl ExactSizeIterator<Item = u32> + Clone + '_ {
        let mut hint = 0;
        (0..self.len()).map(move |rank| match self {
            Self::Ranges(ranges) => ranges.next_member(rank, &mut hint),
            Self::Bitmap(bitmap) => bitmap.next_member(&mut hint),
            _ => self.member(rank),
        })
    }

    pub fn storage(&self) -> GroupStorage {
        match self {
            Self::Strided(_) => GroupStorage::Strided,
            Self::Ranges(_) => GroupStorage::Ranges,
            Self::Bitmap(_) => GroupStorage::Bitmap,
            Self::Dense(_) => GroupStorage::Dense,
        }
    }

    pub fn heap_size(&self) -> usize {
        match self {
            Self::Strided(_) => 0,
            Self::Ranges(ranges) => ranges.heap_size(),
            Self::Bitmap(bitmap) => bitmap.heap_size(),
            Self::Dense(dense) => size_of_val(&*dense.members) + size_of_val(&*dense.by_member),
        }
    }
}

/// An arithmetic progression.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Strided {
    first: u32,
    stride: i64,
    len: usize,
}

impl Strided {
    pub fn new(first: u32, stride: i64, len: usize) -> Self {
        // What cannot be observed gets one value, to keep the form unique.
        Self {
            first: if len > 0 { first } else { 0 },
            stride: if len > 1 { stride } else { 1 },
            len,
        }
    }

    /// The members at `ranks`.
    pub fn select(self, ranks: Self) -> Self {
        Self::new(self.member(ranks.first as usize), self.stride * ranks.stride, ranks.len)
    }

    pub fn members(self) -> impl Iterator<Item = u32> {
        (0..self.len).map(move |rank| self.member(rank))
    }

    /// Appends `member` if it continues the progression.
    #[inline]
    fn extend(&mut self, member: u32) -> bool {
        let distance = i64::from(member) - i64::from(self.first);
        match self.len {
            0 => self.first = member,
            1 if distance != 0 => self.stride = distance,
            len if distance == len as i64 * self.stride => {}
            _ => return false,
        }
        self.len += 1;
        true
    }

    #[inline]
    fn member(self, rank: usize) -> u32 {
        (i64::from(self.first) + rank as i64 * self.stride) as u32
    }

    #[inline]
    fn rank_of(self, member: u32) -> Option<usize> {
        let distance = i64::from(member) - i64::from(self.first);
        let rank = if self.stride == 1 { distance } else { distance / self.stride };
        (rank * self.stride == distance && (rank as usize) < self.len).then_some(rank as usize)
    }
}

/// A list of members.
#[derive(PartialEq, Eq)]
pub(super) struct Dense {
    members: Box<[u32]>,
    /// The ranks in ascending order of their members; empty if the members ascend already.
    by_member: Box<[u32]>,
}

impl Dense {
    fn size_for(len: usize, ascending: bool) -> usize {
        len * size_of::<u32>() * if ascending { 1 } else { 2 }
    }

    fn new(members: Vec<u32>, ascending: bool) -> Result<Self, u32> {
        let unsorted = if ascending { &[][..] } else { &members };
        // One integer holds the member and its rank, so that the sort follows no pointers.
        let keys = unsorted.iter().zip(0..).map(|(&member, rank)| u64::from(member) << 32 | rank);
        let mut keys: Vec<u64> = keys.collect();
        keys.sort_unstable();
        if let Some([twice, _]) = keys.array_windows().find(|[a, b]| a >> 32 == b >> 32) {
            return Err((twice >> 32) as u32);
        }
        let by_member = keys.iter().map(|&key| key as u32).collect();
        Ok(Self { members: members.into(), by_member })
    }

    fn rank_of(&self, member: u32) -> Option<usize> {
        if self.by_member.is_empty() {
            return self.members.binary_search(&member).ok();
        }
        let found = self.by_member.binary_search_by_key(&member, |&r| self.members[r as usize]);
        found.ok().map(|index| self.by_member[index] as usize)
    }
}
