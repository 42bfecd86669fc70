//! Looking regions up by address.

use std::collections::BTreeMap;
use std::ops::Range;

/// Disjoint address ranges, each with a value.
#[derive(Debug)]
pub struct RegionTable<T> {
    /// The end and value of each region, by its start.
    regions: BTreeMap<usize, (usize, T)>,
}

impl<T> Default for RegionTable<T> {
    fn default() -> Self {
        Self { regions: BTreeMap::new() }
    }
}

impl<T> RegionTable<T> {
    /// Adds a region, or returns one that it would overlap or share its start with.
    pub fn insert(&mut self, range: Range<usize>, value: T) -> Result<(), Range<usize>> {
        let mut before = self.regions.range(..range.end.max(range.start.saturating_add(1)));
        match before.next_back() {
            Some((&start, &(end, _))) if end > range.start || start == range.start => {
                Err(start..end)
            }
            _ => {
                self.regions.insert(range.start, (range.end, value));
                Ok(())
            }
        }
    }

    /// Removes the region that begins at `start`.
    pub fn remove(&mut self, start: usize) -> Option<T> {
        Some(self.regions.remove(&start)?.1)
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
        for overlapping in [5..11, 19..20, 12..12, 10..10] {
            assert_eq!(table.insert(overlapping, 'c'), Err(10..20));
        }
        assert_eq!(table.find(20), Some((20..30, &mut 'b')));
        assert!(table.covers(15..30) && !table.covers(15..31));
        assert_eq!(table.remove(10), Some('a'));
        assert_eq!(table.find(15), None);
    }
}
