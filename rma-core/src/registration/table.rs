//! Looking regions up by address.

use std::collections::btree_map::{BTreeMap, Entry};
use std::ops::Range;

/// Disjoint address ranges, each with a value.
#[derive(Debug)]
pub struct RegionTable<T> {
    /// The end and value of each region, by its start.
    regions: BTreeMap<usize, (usize, T)>,
    /// The values of empty regions, which overlap nothing, by their address.
    empty: BTreeMap<usize, Vec<T>>,
}

impl<T> Default for RegionTable<T> {
    fn default() -> Self {
        Self { regions: BTreeMap::new(), empty: BTreeMap::new() }
    }
}

impl<T> RegionTable<T> {
    /// Adds a region, or returns one that it would overlap.
    pub fn insert(&mut self, range: Range<usize>, value: T) -> Result<(), Range<usize>> {
        match self.regions.range(..range.end).next_back() {
            _ if range.is_empty() => self.empty.entry(range.start).or_default().push(value),
            Some((&start, &(end, _))) if end > range.start => return Err(start..end),
            _ => drop(self.regions.insert(range.start, (range.end, value))),
        }
        Ok(())
    }

    /// Removes a region that begins at `start`: an empty one, if there is any.
    pub fn remove(&mut self, start: usize) -> Option<T> {
        match self.empty.entry(start) {
            Entry::Occupied(last) if last.get().len() == 1 => last.remove().pop(),
            Entry::Occupied(mut several) => several.get_mut().pop(),
            Entry::Vacant(_) => Some(self.regions.remove(&start)?.1),
        }
    }

    /// The region that contains `address`.
    #[inline]
    pub fn find(&mut self, address: usize) -> Option<(Range<usize>, &mut T)> {
        let (&start, (end, value)) = self.regions.range_mut(..=address).next_back()?;
        (address < *end).then_some((start..*end, value))
    }

    /// Whether every address of `range` lies in some region.
    pub fn covers(&mut self, mut range: Range<usize>) -> bool {
        while !range.is_empty() {
            match self.find(range.start) {
                Some((region, _)) => range.start = region.end,
                None => return false,
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regions_may_touch_but_not_overlap() {
        let mut table = RegionTable::default();
        assert_eq!([table.insert(10..20, 'a'), table.insert(20..30, 'b')], [Ok(()), Ok(())]);
        for overlapping in [5..11, 19..20, 10..20] {
            assert_eq!(table.insert(overlapping, 'c'), Err(10..20));
        }
        assert_eq!(table.find(20), Some((20..30, &mut 'b')));
        assert!(table.covers(15..30) && !table.covers(15..31));
        assert_eq!(table.remove(10), Some('a'));
        assert_eq!(table.find(15), None);
    }

    #[test]
    fn empty_regions_overlap_nothing_and_go_first() {
        let mut table = RegionTable::default();
        for (range, value) in [(10..10, 'a'), (10..20, 'b'), (10..10, 'c'), (12..12, 'd')] {
            assert_eq!(table.insert(range, value), Ok(()));
        }
        assert_eq!(table.find(12), Some((10..20, &mut 'b')));
        let removed = [10, 10, 10, 10, 12].map(|start| table.remove(start));
        assert_eq!(removed, [Some('c'), Some('a'), Some('b'), None, Some('d')]);
    }
}
