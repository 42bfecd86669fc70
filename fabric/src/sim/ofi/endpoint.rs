//! Endpoints: what they accept, what they report, and when they may sleep.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ffi::c_void;

use super::link::Link;
use super::manners::Manners;
use super::objects::refuse;
use super::operation::{Action, Operation, Ticket};
use crate::ofi::sys::*;
use crate::sim::regions::LOCAL_WRITE;
use crate::sim::site::{Site, StationId};

/// The kinds of libfabric object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Fabric,
    Domain,
    Queue,
    Addresses,
    Endpoint,
    Region,
}

/// The limits that the seed has drawn for every endpoint of a network.
#[derive(Clone, Copy)]
pub struct Build {
    pub transmits: usize,
    pub receives: usize,
    pub largest: usize,
    /// Whether providers take the modes that they could do without.
    pub takes_options: bool,
}

/// Work that is over, though the caller has not been told.
pub struct Finished {
    pub ticket: Ticket,
    pub is_receive: bool,
    /// The bytes for the ticket's buffer, or an error code.
    pub outcome: Result<Vec<u8>, i32>,
}

/// All the objects of one station.
pub struct Endpoint {
    /// Cut down to what was agreed, once the domain is open.
    pub manners: Manners,
    /// How many objects of each class are open.
    pub open: [usize; 6],
    /// Whether an address vector and a completion queue are bound.
    pub bound: [bool; 2],
    pub enabled: bool,
    pub job_key: Option<Vec<u8>>,
    pub addresses: Vec<StationId>,
    pub first_address: fi_addr_t,
    pub queue_size: usize,
    /// The context and code of the error at the head of the completion queue.
    pub error: Option<(usize, i32)>,
    pub receives: VecDeque<Ticket>,
    /// The peers to which, and from which, something is on its way.
    pub outgoing: BTreeSet<StationId>,
    pub incoming: BTreeSet<StationId>,
    /// Whether a poll might do something.
    pub restless: bool,
    finished: Vec<Finished>,
    /// Transmits that the caller has not seen complete.
    transmits: usize,
    /// For how many more polls it refuses all work.
    sulks: u8,
    has_received: bool,
}

impl Endpoint {
    pub fn new(manners: Manners) -> Self {
        Self {
            manners,
            open: [0; 6],
            bound: [false; 2],
            enabled: false,
            job_key: None,
            addresses: Vec::new(),
            first_address: 0,
            queue_size: 0,
            error: None,
            receives: VecDeque::new(),
            outgoing: BTreeSet::new(),
            incoming: BTreeSet::new(),
            restless: false,
            finished: Vec::new(),
            transmits: 0,
            sulks: 0,
            has_received: false,
        }
    }

    pub fn wake(&mut self, site: &mut Site, me: StationId) {
        self.restless = true;
        site[me].bell.ring();
    }

    pub fn finish(&mut self, site: &mut Site, me: StationId, finished: Finished) {
        self.finished.push(finished);
        if self.finished.len() > self.queue_size {
            site.violation(me, "the completion queue has overrun");
            self.error = Some((0, FI_EOVERRUN as i32));
        }
        self.wake(site, me);
    }

    /// The context and length of any completion. Results reach their buffers only now.
    pub fn take_completion(
        &mut self,
        site: &mut Site,
        me: StationId,
    ) -> Option<(*mut c_void, usize)> {
        if self.error.is_some() || self.finished.is_empty() || site.dawdles() {
            return None;
        }
        let Finished { ticket, is_receive, outcome } =
            self.finished.swap_remove(site.dice.usize(..self.finished.len()));
        if let Err(what) = ticket.check(&self.manners, &site[me].regions) {
            site.violation(me, format_args!("before its work completed, {what}"));
        }
        self.transmits -= usize::from(!is_receive);
        self.has_received |= is_receive;
        let bytes =
            outcome.map_err(|code| self.error = Some((ticket.context.address(), code))).ok()?;
        ticket.buffer.span.store(&bytes);
        // The length means nothing for a transmit.
        let len = if is_receive { bytes.len() } else { site.dice.usize(..) };
        Some((ticket.context.base().cast(), len))
    }
}

/// A network's endpoints, and the links between them.
#[derive(Default)]
pub struct Endpoints {
    build: Option<Build>,
    all: Vec<Option<Endpoint>>,
    /// By origin and target.
    links: HashMap<(StationId, StationId), Link>,
}

impl Endpoints {
    pub fn build(&mut self, site: &mut Site) -> Build {
        *self.build.get_or_insert_with(|| Build {
            transmits: [4, 32, 1024, 1024][site.dice.usize(..4)],
            receives: [8, 32, 1024, 1024][site.dice.usize(..4)],
            largest: [8 << 10, 100_000, usize::MAX, usize::MAX][site.dice.usize(..4)],
            takes_options: !site.one_in(3),
        })
    }

    pub fn add(&mut self, station: StationId, endpoint: Endpoint) {
        self.all.resize_with(self.all.len().max(station + 1), || None);
        self.all[station] = Some(endpoint);
    }

    pub fn exists(&self, station: StationId) -> bool {
        self.all.get(station).is_some_and(Option::is_some)
    }

    pub fn at(&mut self, station: StationId) -> &mut Endpoint {
        self.all[station].as_mut().expect("the station has opened its fabric")
    }

    pub fn reaches(&mut self, site: &Site, from: StationId, to: StationId) -> bool {
        let key = |station: StationId| self.all[station].as_ref().map(|it| &it.job_key);
        site.reaches(from, to) && key(from) == key(to)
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
        let endpoint = self.at(me);
        let index = to.wrapping_sub(endpoint.first_address) as usize;
        let Some(&target) = endpoint.addresses.get(index).filter(|_| endpoint.enabled) else {
            return refuse(site, me, "work for an unknown address, or before fi_enable");
        };
        if let Err(what) = work.check(&endpoint.manners, &site[me].regions, build.largest) {
            return refuse(site, me, &what);
        }
        if endpoint.sulks == 0 && site.one_in(32) {
            endpoint.sulks = site.dice.u8(1..4);
        }
        if endpoint.sulks > 0 || endpoint.transmits == build.transmits {
            return -FI_EAGAIN;
        }
        let manners = endpoint.manners;
        endpoint.restless = true;
        endpoint.outgoing.insert(target);
        self.at(target).incoming.insert(me);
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
        let leaves = !site.dawdles();
        work.held = !leaves;
        link.push(work);
        self.at(me).transmits += 1;
        if leaves && !(manners.offloads && site.dawdles()) {
            self.advance(site, (me, target), me);
        }
        0
    }

    /// Accepts a receive, or returns libfabric's code.
    pub fn receive(&mut self, site: &mut Site, me: StationId, mut ticket: Ticket) -> i32 {
        let depth = self.build(site).receives;
        let endpoint = self.at(me);
        if let Err(what) = ticket.buffer.check(&endpoint.manners, &site[me].regions, LOCAL_WRITE) {
            return refuse(site, me, &what);
        } else if endpoint.receives.len() == depth
            || (endpoint.manners.defers_receives && site.one_in(8))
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
        let endpoint = self.at(me);
        endpoint.restless = false;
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
        let mut link = self.links.remove(&(origin, target)).expect("posting made the link");
        link.advance(self, site, (origin, target), me);
        if link.is_idle() {
            self.at(origin).outgoing.remove(&target);
            self.at(target).incoming.remove(&origin);
        }
        self.links.insert((origin, target), link);
    }

    /// Arms the bell, unless a poll has something to do.
    pub fn try_sleep(&mut self, site: &mut Site, me: StationId) -> bool {
        let Self { all, links, .. } = self;
        let endpoint = all[me].as_ref().expect("the station has opened its fabric");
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
        let endpoint = self.at(me);
        endpoint.enabled = false;
        endpoint.receives.clear();
        endpoint.finished.clear();
        let (outgoing, incoming) = (endpoint.outgoing.clone(), endpoint.incoming.clone());
        for target in outgoing {
            self.links.get_mut(&(me, target)).expect("posting made the link").cancel();
            self.at(target).wake(site, target);
        }
        for origin in incoming {
            self.at(origin).wake(site, origin);
        }
    }
}
