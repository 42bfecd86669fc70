//! Active-target epochs on groups: post, start, complete and wait.
//!
//! Neighbours number their epochs with each other in shared words. Other ranks exchange letters.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use super::completion::all;
use super::epoch::{Mode, advance};
use super::link::Link;
use super::part::Traits;
use super::{Assert, Window};
use crate::error::{Error, Result};
use crate::group::{Group, GroupError};
use crate::protocol::record::Kind;

/// The window's topics.
const POSTED: u64 = 1;
const COMPLETED: u64 = 2;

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
        // SAFETY: zero bits are a valid integer.
        let ranks =
            self.ranks.get_or_init(|| unsafe { Box::new_zeroed_slice(team_size).assume_init() });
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
    fn pop(&self) {
        self.len.store(self.len.load(Ordering::Relaxed).saturating_sub(1), Ordering::Relaxed);
    }

    #[inline]
    fn clear(&self) {
        self.len.store(0, Ordering::Relaxed);
    }
}

impl Window {
    /// Exposes this rank's memory to `origins`, a part of the team's group, until [`wait`](Self::wait).
    pub fn post(&self, origins: &Group, assert: Assert) -> Result<()> {
        self.expose(origins.members().map(|process| self.team().rank_of(process)), assert)
    }

    /// As [`post`](Self::post), for ranks of the team.
    #[inline]
    pub fn post_ranks(&self, origins: &[usize], assert: Assert) -> Result<()> {
        self.expose(origins.iter().map(|&rank| Ok(rank)), assert)
    }

    /// Opens an epoch on `targets`, a part of the team's group, once each has posted to this rank.
    pub fn start(&self, targets: &Group, assert: Assert) -> Result<()> {
        self.begin_access(targets.members().map(|process| self.team().rank_of(process)), assert)
    }

    /// As [`start`](Self::start), for ranks of the team.
    #[inline]
    pub fn start_ranks(&self, targets: &[usize], assert: Assert) -> Result<()> {
        self.begin_access(targets.iter().map(|&rank| Ok(rank)), assert)
    }

    #[inline]
    fn listed<'a>(
        &'a self,
        roster: &'a Roster,
    ) -> impl DoubleEndedIterator<Item = &'a Link> + Clone {
        roster.iter().filter_map(|rank| self.links.get(rank))
    }

    /// Fills a roster. `mark` marks a link, and says whether it was marked before.
    #[inline]
    fn enrol(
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

    #[inline]
    fn expose(&self, origins: impl Iterator<Item = Result<usize>>, assert: Assert) -> Result<()> {
        self.check_no_exposure("post")?;
        if self.stamp.mode() == Mode::Fence {
            self.check_no_access("post")?;
            self.stamp.end();
        }
        let enrolled = self.enrol(&self.origins, origins, |link| {
            let was_origin = link.is_origin.load(Ordering::Relaxed);
            link.is_origin.store(true, Ordering::Relaxed);
            was_origin
        });
        self.listed(&self.origins).for_each(|link| link.is_origin.store(false, Ordering::Relaxed));
        enrolled?;
        self.exposed.store(true, Ordering::Relaxed);
        self.listed(&self.origins).try_for_each(|link| match &link.near {
            Some(near) => {
                near.signals(&self.part).0.posted.announce(advance(&link.posts));
                near.presence.wake();
                Ok(())
            }
            None if assert.contains(Assert::NO_CHECK) => Ok(()),
            None => self.collective("room to post", POSTED).send(link.rank, &[]),
        })
    }

    #[inline]
    fn begin_access(
        &self,
        targets: impl Iterator<Item = Result<usize>>,
        assert: Assert,
    ) -> Result<()> {
        self.check_no_access("start")?;
        self.stamp.begin(Mode::Started);
        let enrolled = self.enrol(&self.targets, targets, |link| {
            let was_open = self.is_open(link);
            self.open(link);
            was_open
        });
        let call = self.collective("a post", POSTED);
        let await_post = |link: &Link| match (&link.near, advance(&link.starts)) {
            _ if assert.contains(Assert::NO_CHECK) => Ok(()),
            (Some(near), epoch) => {
                let posted = &near.signals(&self.part).1.posted;
                self.part.engine().wait_for_word(&call.wait(link.rank), || posted.get() >= epoch)
            }
            (None, _) => call.receive(link.rank).map(drop),
        };
        enrolled
            .and_then(|()| self.listed(&self.targets).try_for_each(await_post))
            .inspect_err(|_| self.stamp.end())
    }

    /// Ends the epoch that [`start`](Self::start) opened. Its operations are then locally complete.
    #[inline]
    pub fn complete(&self) -> Result<()> {
        if self.stamp.mode() != Mode::Started {
            return Err(self.cannot("complete without a start"));
        }
        let targets = self.listed(&self.targets);
        let told = all(targets.clone().map(|link| self.tell_complete(link)));
        let done =
            all(targets.filter_map(|link| self.busy_lane(link)).map(|lane| lane.flush_local()));
        self.stamp.end();
        told.and(done)
    }

    #[inline]
    fn tell_complete(&self, link: &Link) -> Result<()> {
        let (position, epoch) = (self.part.position, link.starts.load(Ordering::Relaxed));
        match (&link.near, self.busy_lane(link)) {
            (Some(near), None) => {
                near.signals(&self.part).0.completed.announce(epoch);
                near.presence.wake();
                Ok(())
            }
            (Some(_), Some(lane)) => lane.signal(Kind::Complete, position as u32, epoch),
            (None, lane) => {
                lane.map_or(Ok(()), |lane| lane.order())?;
                self.collective("room to complete", COMPLETED).send(link.rank, &[])
            }
        }
    }

    /// Ends the exposure epoch, once every origin has completed. Their operations are then visible.
    #[inline]
    pub fn wait(&self) -> Result<()> {
        let call = self.collective("a complete", COMPLETED);
        let ended = self.end_exposure(|link| match &link.near {
            Some(_) => {
                let (engine, wait, done) =
                    (self.part.engine(), call.wait(link.rank), || self.has_completed(link));
                match self.part.traits.contains(Traits::MAPPABLE) {
                    true => engine.wait_for_word(&wait, done).map(|()| true),
                    false => engine.wait_until(&wait, done).map(|()| true),
                }
            }
            None => call.receive(link.rank).map(|_| true),
        });
        ended.map(drop)
    }

    /// As [`wait`](Self::wait) if that would not block. Returns whether the exposure has ended.
    pub fn test(&self) -> Result<bool> {
        let (engine, call) = (self.part.engine(), self.collective("a complete", COMPLETED));
        engine.poll();
        self.end_exposure(|link| match &link.near {
            _ if self.has_completed(link) => Ok(true),
            Some(_) => engine.check_lost(&call.wait(link.rank), || self.has_completed(link)),
            None => call.try_receive(link.rank),
        })
    }

    #[inline]
    fn has_completed(&self, origin: &Link) -> bool {
        let epoch = origin.posts.load(Ordering::Relaxed);
        origin.near.as_ref().is_some_and(|near| {
            near.signals(&self.part).1.completed.get() >= epoch
                || self.part.control.seat(near.position).completed_by_message.get() >= epoch
        })
    }

    /// Strikes origins off the roster while they are `done`, and ends the epoch if that is all.
    #[inline]
    fn end_exposure(&self, done: impl Fn(&Link) -> Result<bool>) -> Result<bool> {
        if !self.exposed.load(Ordering::Relaxed) {
            return Err(self.cannot("wait or test without a post"));
        }
        for link in self.listed(&self.origins).rev() {
            if !done(link)? {
                return Ok(false);
            }
            self.origins.pop();
        }
        self.exposed.store(false, Ordering::Relaxed);
        Ok(true)
    }
}
