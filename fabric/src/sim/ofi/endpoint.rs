//! Each station's objects, and the completions that it has yet to report.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::c_void;
use std::ops::{Index, IndexMut};

use super::manners::Manners;
use super::operation::Ticket;
use crate::ofi::sys::*;
use crate::sim::site::{Site, StationId};

/// The kinds of libfabric object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Fabric,
    Domain,
    Queue,
    Events,
    Addresses,
    Endpoint,
    Region,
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
    pub open: [usize; 7],
    pub addresses_are_bound: bool,
    /// For both transmits and receives.
    pub queue_is_bound: bool,
    /// The codes in the event queue, once one is bound.
    pub events: Option<Vec<i32>>,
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
    pub finished: Vec<Finished>,
    /// Transmits that the caller has not seen complete.
    pub transmits: usize,
    /// For how many more polls it refuses all work.
    pub sulks: u8,
    pub has_received: bool,
}

impl Endpoint {
    pub fn new(manners: Manners) -> Self {
        Self {
            manners,
            open: [0; 7],
            addresses_are_bound: false,
            queue_is_bound: false,
            events: None,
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

    /// Reports that a packet of the provider's own has failed.
    pub fn fail_internally(&mut self, site: &mut Site, me: StationId, code: i32) {
        match &mut self.events {
            Some(events) => events.push(code),
            None if self.manners.reports_events => site.violation(me, "no event queue, so abort"),
            None => {}
        }
    }

    /// The context and length of any completion. Results reach their buffers only now.
    pub fn take_completion(
        &mut self,
        site: &mut Site,
        me: StationId,
    ) -> Option<(*mut c_void, usize)> {
        if self.error.is_some() || self.finished.is_empty() || site.dice.dawdles() {
            return None;
        }
        let Finished { ticket, is_receive, outcome } =
            self.finished.swap_remove(site.dice.usize(..self.finished.len()));
        if let Err(what) = ticket.check(&self.manners, &site[me].regions) {
            site.violation(me, format_args!("before its work completed, {what}"));
        }
        self.transmits -= usize::from(!is_receive);
        self.has_received |= is_receive;
        self.error = outcome.as_ref().err().map(|&code| (ticket.context.address(), code));
        let bytes = outcome.ok()?;
        ticket.buffer.span.store(&bytes);
        // The length means nothing for a transmit.
        let len = if is_receive { bytes.len() } else { site.dice.usize(..) };
        Some((ticket.context.base().cast(), len))
    }
}

/// The endpoints of a network, by station.
#[derive(Default)]
pub struct Endpoints(Vec<Option<Endpoint>>);

impl Endpoints {
    pub fn add(&mut self, station: StationId, endpoint: Endpoint) {
        self.0.resize_with(self.0.len().max(station + 1), || None);
        self.0[station] = Some(endpoint);
    }

    pub fn exists(&self, station: StationId) -> bool {
        self.0.get(station).is_some_and(Option::is_some)
    }
}

impl Index<StationId> for Endpoints {
    type Output = Endpoint;

    fn index(&self, station: StationId) -> &Endpoint {
        self.0[station].as_ref().expect("the station has opened its fabric")
    }
}

impl IndexMut<StationId> for Endpoints {
    fn index_mut(&mut self, station: StationId) -> &mut Endpoint {
        self.0[station].as_mut().expect("the station has opened its fabric")
    }
}
