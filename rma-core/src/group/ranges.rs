//! A group stored as stretches of consecutive members.

#[derive(PartialEq, Eq)]
pub(super) struct Ranges {
    /// In the order of their ranks.
    stretches: Box<[Stretch]>,
    /// The indices of the stretches, in ascending order of their members.
    by_member: Box<[u32]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Stretch {
    first: u32,
    last: u32,
    /// The rank of `first`.
    rank: u32,
}

impl Stretch {
    fn member(self, rank: usize) -> u32 {
        self.first + (rank as u32 - self.rank)
    }

    fn rank_of(self, member: u32) -> usize {
        (self.rank + (member - self.first)) as usize
    }
}

const STRETCH_SIZE: usize = size_of::<Stretch>() + size_of::<u32>();

fn consecutive(members: &[u32]) -> impl Iterator<Item = &[u32]> {
    members.chunk_by(|&a, &b| a.checked_add(1) == Some(b))
}

impl Ranges {
    pub fn size_for(members: &[u32]) -> usize {
        consecutive(members).count() * STRETCH_SIZE
    }

    /// Fails with a member that occurs twice.
    pub fn new(members: &[u32]) -> Result<Self, u32> {
        let mut rank = 0;
        let stretches: Box<[Stretch]> = consecutive(members)
            .map(|run| {
                let stretch =
                    Stretch { first: run[0], last: run[run.len() - 1], rank: rank as u32 };
                rank += run.len();
                stretch
            })
            .collect();
        let mut by_member: Box<[u32]> = (0..stretches.len() as u32).collect();
        by_member.sort_unstable_by_key(|&index| stretches[index as usize].first);
        for neighbours in by_member.array_windows() {
            let [lower, upper] = neighbours.map(|index| stretches[index as usize]);
            if upper.first <= lower.last {
                return Err(upper.first);
            }
        }
        Ok(Self { stretches, by_member })
    }

    pub fn heap_size(&self) -> usize {
        self.stretches.len() * STRETCH_SIZE
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.stretches.last().map_or(0, |stretch| stretch.rank_of(stretch.last) + 1)
    }

    pub fn member(&self, rank: usize) -> u32 {
        let after = self.stretches.partition_point(|stretch| stretch.rank as usize <= rank);
        self.stretches[after - 1].member(rank)
    }

    /// The member at `rank`, given the stretch that held the rank before.
    #[inline]
    pub fn next_member(&self, rank: usize, stretch: &mut usize) -> u32 {
        if self.stretches.get(*stretch + 1).is_some_and(|next| next.rank as usize == rank) {
            *stretch += 1;
        }
        self.stretches[*stretch].member(rank)
    }

    pub fn rank_of(&self, member: u32) -> Option<usize> {
        let stretch = |index: &u32| self.stretches[*index as usize];
        let place = self.by_member.partition_point(|index| stretch(index).last < member);
        let found = self.by_member.get(place).map(stretch)?;
        (found.first <= member).then(|| found.rank_of(member))
    }
}
