//! Active-target epochs on groups: post, start, complete and wait.
//!
//! Neighbours number their epochs with each other in shared words. Other ranks exchange letters.

use std::sync::atomic::Ordering;

use super::completion::all;
use super::early::POSTED;
use super::epoch::{Mode, advance};
use super::link::Link;
use super::{Assert, Window};
use crate::engine::Haste;
use crate::error::Result;
use crate::group::Group;
use crate::protocol::Description;
use crate::protocol::record::Kind;

/// The window's topic for completes.
const COMPLETED: u64 = 2;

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

    /// Opens an epoch on `targets`, a part of the team's group. No operation takes effect at one
    /// before it has posted to this rank. This call, or a later one, waits for that.
    pub fn start(&self, targets: &Group, assert: Assert) -> Result<()> {
        self.begin_access(targets.members().map(|process| self.team().rank_of(process)), assert)
    }

    /// As [`start`](Self::start), for ranks of the team.
    #[inline]
    pub fn start_ranks(&self, targets: &[usize], assert: Assert) -> Result<()> {
        self.begin_access(targets.iter().map(|&rank| Ok(rank)), assert)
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
        self.listed(&self.origins).try_for_each(|link| self.tell_post(link, assert))
    }

    #[inline]
    fn tell_post(&self, link: &Link, assert: Assert) -> Result<()> {
        let (engine, epoch) = (self.part.engine(), advance(&link.posts));
        let Description { slot, memory, .. } = &self.part.description;
        let may_be_ahead =
            link.near.as_ref().is_none_or(|near| near.neighbour.is_some() && !memory.is_mappable());
        if may_be_ahead {
            // Whoever hears of the post takes it that nothing of theirs is waiting any more.
            engine.expose_to(self.team().process(link.rank)?, *slot, epoch)?;
        }
        match &link.near {
            Some(near) => {
                match may_be_ahead {
                    true => self.part.control.seat(near.position).posted_unmapped.announce(epoch),
                    false => near.signals(&self.part).0.posted.announce(epoch),
                }
                near.presence.wake();
                Ok(())
            }
            None if assert.contains(Assert::NO_CHECK) => Ok(()),
            None => self.collective("room to post", POSTED).send_with(
                link.rank,
                &[],
                Haste::WithNextMessage,
            ),
        }
    }

    #[inline]
    fn begin_access(
        &self,
        targets: impl Iterator<Item = Result<usize>>,
        assert: Assert,
    ) -> Result<()> {
        self.check_no_access("start")?;
        self.catch_up()?;
        self.stamp.begin(Mode::Started);
        let is_checked = !assert.contains(Assert::NO_CHECK);
        let enrolled = self.enrol(&self.targets, targets, |link| {
            let was_enrolled = self.is_open(link) || self.is_early(link);
            if is_checked && self.may_run_ahead(link) {
                self.run_ahead(link)
            } else {
                self.open(link)
            }
            was_enrolled
        });
        let await_post = |link: &Link| {
            advance(&link.starts);
            if !is_checked && link.near.is_none() {
                link.awaited.assume();
            }
            if is_checked && self.is_open(link) { self.await_post(link) } else { Ok(()) }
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
            all(targets.filter_map(|link| self.busy_lane(link)).map(|lane| lane.finish_locally()));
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
            (Some(_), Some(lane)) => {
                let posts = link.posts.load(Ordering::Relaxed);
                lane.signal(Kind::Complete, position as u32, epoch, &posts.to_ne_bytes())
            }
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
            Some(_) => self
                .part
                .await_word(&call.wait(link.rank), || self.has_completed(link))
                .map(|()| true),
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
