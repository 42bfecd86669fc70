//! The ranks of a post/start epoch.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use bytemuck::zeroed_slice_box;

use super::Access;
use super::link::Link;
use crate::error::{Error, Result};
use crate::group::GroupError;

/// The ranks of an epoch, kept without a lock: taking one would stall on the last signal's store.
#[derive(Default)]
pub(super) struct Roster {
    /// Room for the whole team, in zero pages that cost nothing until they are touched.
    ranks: OnceLock<Box<[AtomicU32]>>,
    len: AtomicUsize,
}

impl Roster {
    #[inline]
    fn push(&self, rank: usize, team_size: usize) {
        let ranks = self.ranks.get_or_init(|| zeroed_slice_box(team_size));
        let len = self.len.load(Ordering::Relaxed);
        ranks[len].store(rank as u32, Ordering::Relaxed);
        self.len.store(len + 1, Ordering::Relaxed);
    }

    #[inline]
    fn iter(&self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        let ranks =
            self.ranks.get().map_or(&[][..], |ranks| &ranks[..self.len.load(Ordering::Relaxed)]);
        ranks.iter().map(|rank| rank.load(Ordering::Relaxed) as usize)
    }

    #[inline]
    pub fn pop(&self) {
        self.len.store(self.len.load(Ordering::Relaxed).saturating_sub(1), Ordering::Relaxed);
    }

    #[inline]
    fn clear(&self) {
        self.len.store(0, Ordering::Relaxed);
    }
}

impl Access {
    #[inline]
    pub(super) fn listed<'a>(
        &'a self,
        roster: &'a Roster,
    ) -> impl DoubleEndedIterator<Item = &'a Link> + Clone {
        roster.iter().filter_map(|rank| self.links.get(rank))
    }

    /// Fills a roster. `mark` marks a link, and says whether it was marked before.
    #[inline]
    pub(super) fn enrol(
        &self,
        roster: &Roster,
        ranks: impl Iterator<Item = Result<usize>>,
        mark: impl Fn(&Link) -> bool,
    ) -> Result<()> {
        roster.clear();
        for rank in ranks {
            let link = self.link(rank?)?;
            if mark(link) {
                return Err(Error::from(GroupError::DuplicateRank(link.rank)));
            }
            roster.push(link.rank, self.team().size());
        }
        Ok(())
    }
}
