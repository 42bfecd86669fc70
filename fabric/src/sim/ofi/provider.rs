//! What a network's endpoints accept, what a poll moves, and when they may sleep.

use std::collections::HashMap;
use std::ffi::c_int;

use super::endpoint::Endpoints;
use super::link::Link;
use super::manners::{self, Manners};
use super::operation::{Action, Operation, Ticket};
use crate::ofi::sys::*;
use crate::sim::profile::Profile;
use crate::sim::regions::LOCAL_WRITE;
use crate::sim::site::{Site, StationId};

/// The limits that the seed has drawn for every endpoint of a network.
#[derive(Clone, Copy)]
pub struct Build {
    pub transmits: usize,
    pub receives: usize,
    pub largest: usize,
    /// Whether providers take the modes that they could do without.
    pub takes_options: bool,
}

/// A network's endpoints, and the links between them.
pub struct Provider {
    pub manners: Manners,
    build: Option<Build>,
    pub endpoints: Endpoints,
    /// By origin and target.
    links: HashMap<(StationId, StationId), Link>,
}

impl Provider {
    /// `None` for a profile that is not libfabric's.
    pub fn imitating(profile: Profile) -> Option<Self> {
        let manners = manners::of(profile)?;
        Some(Self { manners, build: None, endpoints: Endpoints::default(), links: HashMap::new() })
    }

    pub fn build(&mut self, site: &mut Site) -> Build {
        *self.build.get_or_insert_with(|| Build {
            transmits: site.dice.pick([4, 32, 1024, 1024]),
            receives: site.dice.pick([8, 32, 1024, 1024]),
            largest: site.dice.pick([8 << 10, 100_000, usize::MAX, usize::MAX]),
            takes_options: !site.dice.one_in(3),
        })
    }

    /// Accepts a transmit, or returns libfabric's code.
    pub fn post(
        &mut self,
        site: &mut Site,
        me: StationId,
        to: fi_addr_t,
        mut work: Operation,
    ) -> i32 {
        let build = self.build(site);
        let endpoint = &mut self.endpoints[me];
        let index = to.wrapping_sub(endpoint.first_address) as usize;
        let Some(&target) = endpoint.addresses.get(index).filter(|_| endpoint.enabled) else {
            return refuse(site, me, "work for an unknown address, or before fi_enable");
        };
        if let Err(what) = work.check(&endpoint.manners, &site[me].regions, build.largest) {
            return refuse(site, me, &what);
        }
        if endpoint.sulks == 0 && site.dice.one_in(32) {
            endpoint.sulks = site.dice.u8(1..4);
        }
        if endpoint.sulks > 0 || endpoint.transmits == build.transmits {
            return -FI_EAGAIN;
        }
        let manners = endpoint.manners;
        endpoint.restless = true;
        endpoint.outgoing.insert(target);
        self.endpoints[target].incoming.insert(me);
        let link = self.links.entry((me, target)).or_insert_with(|| {
            site[me].counts.connections += 1;
            Link::default()
        });
        if !link.is_open() {
            return -FI_EAGAIN;
        }
        let counts = &mut site[me].counts;
        *match work.action {
            Action::Send => &mut counts.messages,
            Action::Write => &mut counts.writes,
            Action::Read => &mut counts.reads,
            Action::Atomic { .. } => &mut counts.atomics,
        } += 1;
        let fetches = work.fetches();
        let ticket = work.ticket.as_mut().expect("new work has its ticket");
        ticket.seal(manners.mode, site.dice.u64(..));
        if fetches {
            ticket.buffer.span.poison();
        }
        let leaves = !site.dice.dawdles();
        work.held = !leaves;
        link.push(work);
        self.endpoints[me].transmits += 1;
        if leaves && !(manners.offloads && site.dice.dawdles()) {
            self.advance(site, (me, target), me);
        }
        0
    }

    /// Accepts a receive, or returns libfabric's code.
    pub fn receive(&mut self, site: &mut Site, me: StationId, mut ticket: Ticket) -> i32 {
        let depth = self.build(site).receives;
        let endpoint = &mut self.endpoints[me];
        if let Err(what) = ticket.buffer.check(&endpoint.manners, &site[me].regions, LOCAL_WRITE) {
            return refuse(site, me, &what);
        } else if endpoint.receives.len() == depth
            || (endpoint.manners.defers_receives && site.dice.one_in(8))
        {
            return -FI_EAGAIN;
        }
        ticket.seal(endpoint.manners.mode, site.dice.u64(..));
        // Buffers that were never filled stay untouched, so that thousands of endpoints fit.
        let span = ticket.buffer.span;
        if let Some(start) = span.part(0, span.len().min(256)).filter(|_| endpoint.has_received) {
            start.poison();
        }
        endpoint.receives.push_back(ticket);
        if !endpoint.incoming.is_empty() {
            endpoint.wake(site, me);
        }
        0
    }

    /// Moves some of what a poll by `me` can move.
    pub fn drive(&mut self, site: &mut Site, me: StationId) {
        let endpoint = &mut self.endpoints[me];
        endpoint.restless = false;
        if site[me].is_exhausted && !endpoint.incoming.is_empty() {
            endpoint.fail_internally(site, me, libc::ENOBUFS);
        }
        endpoint.sulks = endpoint.sulks.saturating_sub(1);
        let outgoing = endpoint.outgoing.iter().map(|&target| (me, target));
        let incoming = endpoint.incoming.iter().map(|&origin| (origin, me));
        let mut pairs: Vec<_> = outgoing.chain(incoming).collect();
        site.dice.shuffle(&mut pairs);
        for pair in pairs {
            self.advance(site, pair, me);
        }
        site.stations[me].bus.trickle(&mut site.dice);
    }

    fn advance(
        &mut self,
        site: &mut Site,
        (origin, target): (StationId, StationId),
        me: StationId,
    ) {
        let link = self.links.get_mut(&(origin, target)).expect("posting made the link");
        link.advance(&mut self.endpoints, site, (origin, target), me);
        if link.is_idle() {
            self.endpoints[origin].outgoing.remove(&target);
            self.endpoints[target].incoming.remove(&origin);
        }
    }

    /// Arms the bell, unless a poll has something to do.
    pub fn try_sleep(&mut self, site: &mut Site, me: StationId) -> bool {
        let (endpoint, links) = (&self.endpoints[me], &self.links);
        let is_doomed = |&to: &StationId| !site.reaches(me, to) && links[&(me, to)].is_awaited();
        let busy = endpoint.restless
            || endpoint.error.is_some()
            || !endpoint.finished.is_empty()
            || endpoint.outgoing.iter().any(is_doomed);
        if !busy {
            site[me].bell.silence();
            site[me].bell.arm();
        }
        !busy
    }

    /// Takes an endpoint off the network, and forgets all that it has lent.
    pub fn shut_down(&mut self, site: &mut Site, me: StationId) {
        site.unplug(me);
        let endpoint = &mut self.endpoints[me];
        endpoint.enabled = false;
        endpoint.receives.clear();
        endpoint.finished.clear();
        let (outgoing, incoming) = (endpoint.outgoing.clone(), endpoint.incoming.clone());
        for target in outgoing {
            self.links.get_mut(&(me, target)).expect("posting made the link").cancel();
            self.endpoints[target].wake(site, target);
        }
        for origin in incoming {
            self.endpoints[origin].wake(site, origin);
        }
    }
}

/// Records a violation, and returns the code for it.
pub fn refuse(site: &mut Site, station: StationId, what: &str) -> c_int {
    site.violation(station, what);
    -libc::EINVAL
}
