//! The bitmap from which regions get their key indices.

use bitvec::vec::BitVec;

/// Indices per bit of the summary.
const BLOCK: usize = 512;

/// Hands out the lowest free index, so that freed ones are reused and the bitmap stays small.
#[derive(Debug, Default)]
pub struct KeyAllocator {
    used: BitVec,
    /// Which blocks of `used` have no free index, so that a search skips them.
    full: BitVec,
}

impl KeyAllocator {
    /// Takes the lowest free index, growing the bitmap if there is none.
    pub fn allocate(&mut self) -> usize {
        let block = self.full.first_zero().unwrap_or_else(|| {
            self.used.resize(self.used.len() + BLOCK, false);
            self.full.push(false);
            self.full.len() - 1
        });
        let bits = &mut self.used[block * BLOCK..][..BLOCK];
        let index = bits.first_zero().expect("the block is not full");
        bits.set(index, true);
        self.full.set(block, bits[index..].all());
        block * BLOCK + index
    }

    /// Frees an index.
    ///
    /// # Panics
    /// If it is not in use.
    pub fn free(&mut self, index: usize) {
        assert!(self.used.replace(index, false), "key {index} is not in use");
        self.full.set(index / BLOCK, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_keys_are_reused_lowest_first_before_the_bitmap_grows() {
        let mut keys = KeyAllocator::default();
        assert!((0..2000).all(|expected| keys.allocate() == expected));
        for index in [1999, 3, 512, 511] {
            keys.free(index);
        }
        assert_eq!([(); 5].map(|()| keys.allocate()), [3, 511, 512, 1999, 2000]);
    }
}
