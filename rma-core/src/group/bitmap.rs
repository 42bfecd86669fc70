//! A group of ascending members stored as one bit per process.

const WORD: usize = u64::BITS as usize;

/// A set of small integers.
#[derive(PartialEq, Eq)]
pub(super) struct BitSet(Box<[u64]>);

impl BitSet {
    pub fn new(bits: usize) -> Self {
        Self(vec![0; bits.div_ceil(WORD)].into())
    }

    /// Returns whether `bit` is new.
    #[inline]
    pub fn insert(&mut self, bit: usize) -> bool {
        let new = !self.contains(bit);
        self.0[bit / WORD] |= 1 << (bit % WORD);
        new
    }

    #[inline]
    pub fn contains(&self, bit: usize) -> bool {
        self.0.get(bit / WORD).is_some_and(|word| word >> (bit % WORD) & 1 == 1)
    }
}

#[derive(PartialEq, Eq)]
pub(super) struct Bitmap {
    /// The member of bit 0.
    first: u32,
    len: usize,
    bits: BitSet,
    /// For each word, the number of members before it.
    ranks: Box<[u32]>,
}

const WORD_SIZE: usize = size_of::<u64>() + size_of::<u32>();

/// The bits from the first of ascending `members` to the last.
fn width(members: &[u32]) -> usize {
    (members[members.len() - 1] - members[0]) as usize + 1
}

impl Bitmap {
    pub fn size_for(members: &[u32]) -> usize {
        width(members).div_ceil(WORD) * WORD_SIZE
    }

    pub fn new(members: &[u32]) -> Self {
        let first = members[0];
        let mut bits = BitSet::new(width(members));
        for member in members {
            bits.insert((member - first) as usize);
        }
        let mut len = 0;
        let ranks = bits.0.iter().map(|word| {
            let before = len as u32;
            len += word.count_ones() as usize;
            before
        });
        let ranks = ranks.collect();
        Self { first, len, bits, ranks }
    }

    pub fn heap_size(&self) -> usize {
        self.ranks.len() * WORD_SIZE
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn member(&self, rank: usize) -> u32 {
        let index = self.ranks.partition_point(|&before| before as usize <= rank) - 1;
        let earlier = self.ranks[index] as usize..rank;
        let word = earlier.fold(self.bits.0[index], |word, _| word & (word - 1));
        self.first + (index * WORD) as u32 + word.trailing_zeros()
    }

    /// The first member from `bit` on, which must exist. Moves `bit` past it.
    #[inline]
    pub fn next_member(&self, bit: &mut usize) -> u32 {
        loop {
            if let Some(step) = (self.bits.0[*bit / WORD] >> (*bit % WORD)).lowest_one() {
                let found = *bit + step as usize;
                *bit = found + 1;
                return self.first + found as u32;
            }
            *bit = (*bit + 1).next_multiple_of(WORD);
        }
    }

    pub fn rank_of(&self, member: u32) -> Option<usize> {
        let bit = member.checked_sub(self.first)? as usize;
        self.bits.contains(bit).then(|| {
            let earlier = self.bits.0[bit / WORD] & ((1 << (bit % WORD)) - 1);
            (self.ranks[bit / WORD] + earlier.count_ones()) as usize
        })
    }
}
