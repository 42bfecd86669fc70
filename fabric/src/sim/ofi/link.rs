//! The work on its way from one endpoint to another, and the order in which it takes effect.

use std::collections::VecDeque;

use super::endpoint::{Endpoints, Finished};
use super::manners::Manners;
use super::operation::{Action, Operation};
use crate::Atomics;
use crate::ofi::sys::*;
use crate::sim::regions::{REMOTE_READ, REMOTE_WRITE};
use crate::sim::site::{Site, StationId};

/// How many operations are on the wire together, and so may overtake each other.
const WINDOW: usize = 24;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Handshake {
    /// The origin has yet to poll.
    #[default]
    Wanted,
    /// The target has yet to poll.
    Requested,
    /// The origin has yet to poll again.
    Accepted,
    Done,
}

#[derive(Default)]
pub struct Link {
    handshake: Handshake,
    queue: VecDeque<Operation>,
}

impl Link {
    pub fn is_open(&self) -> bool {
        self.handshake == Handshake::Done
    }

    pub fn is_idle(&self) -> bool {
        self.is_open() && self.queue.is_empty()
    }

    /// Whether the origin waits for anything here.
    pub fn is_awaited(&self) -> bool {
        !self.is_open() || self.queue.iter().any(|work| work.ticket.is_some())
    }

    pub fn push(&mut self, work: Operation) {
        self.queue.push_back(work);
    }

    /// Drops what has not completed. The rest has left the origin, and still arrives.
    pub fn cancel(&mut self) {
        self.handshake = Handshake::Done;
        self.queue.retain(|work| work.ticket.is_none());
    }

    /// Takes some of the steps that a call by `caller`, one of the two ends, allows.
    pub fn advance(
        &mut self,
        endpoints: &mut Endpoints,
        site: &mut Site,
        (origin, target): (StationId, StationId),
        caller: StationId,
    ) {
        let manners = endpoints[origin].manners;
        let is_one_job = endpoints[origin].job_key == endpoints[target].job_key;
        let mut turn = Turn { link: self, endpoints, site, manners, origin, target, caller };
        if !is_one_job || !turn.site.reaches(origin, target) {
            if turn.site.hides_deaths {
                return;
            }
            turn.break_off(libc::EHOSTUNREACH);
        }
        turn.shake_hands();
        turn.release();
        turn.deliver();
    }
}

/// One call's work on one link.
struct Turn<'a> {
    link: &'a mut Link,
    endpoints: &'a mut Endpoints,
    site: &'a mut Site,
    manners: Manners,
    origin: StationId,
    target: StationId,
    caller: StationId,
}

impl Turn<'_> {
    /// Whether to take a step that is possible. Either way, the caller has reason to poll again.
    fn ventures(&mut self) -> bool {
        self.endpoints[self.caller].restless = true;
        !self.site.dice.dawdles()
    }

    fn wake(&mut self, station: StationId) {
        self.endpoints[station].wake(self.site, station);
    }

    fn complete(&mut self, work: &mut Operation, outcome: Result<Vec<u8>, i32>) {
        if let Some(ticket) = work.ticket.take() {
            let finished = Finished { ticket, is_receive: false, outcome };
            self.endpoints[self.origin].finish(self.site, self.origin, finished);
        }
    }

    /// Fails all that has not completed. Work that asked for no proof may seem to succeed.
    fn break_off(&mut self, code: i32) {
        self.link.handshake = Handshake::Done;
        self.site[self.target].bus.end_atomic();
        // What has completed did arrive, but is lost with an earlier operation that it must follow.
        let mut arrives = self.endpoints[self.target].enabled;
        for mut work in std::mem::take(&mut self.link.queue) {
            if work.ticket.is_some() {
                arrives &= work.fetches() || !self.manners.connects;
                self.endpoints[self.origin].fail_internally(self.site, self.origin, code);
                let is_silent = work.level == FI_INJECT_COMPLETE && self.site.dice.bool();
                self.complete(&mut work, if is_silent { Ok(Vec::new()) } else { Err(code) });
            } else if arrives {
                self.link.queue.push_back(work);
            }
        }
    }

    fn shake_hands(&mut self) {
        let (actor, next, other) = match self.link.handshake {
            Handshake::Wanted if self.manners.connects => {
                (self.origin, Handshake::Requested, self.target)
            }
            Handshake::Requested => (self.target, Handshake::Accepted, self.origin),
            Handshake::Wanted | Handshake::Accepted => (self.origin, Handshake::Done, self.origin),
            Handshake::Done => return,
        };
        if self.caller == actor && self.ventures() {
            self.link.handshake = next;
            self.wake(other);
        }
    }

    /// The origin's part: lets work leave, and reports sends and writes that have not arrived.
    fn release(&mut self) {
        if self.caller != self.origin {
            return;
        }
        let (mut queue, mut needs_target) = (std::mem::take(&mut self.link.queue), false);
        // A connection carries payloads in order, so none completes before an earlier one.
        let mut is_first = true;
        for work in queue.iter_mut().take(WINDOW) {
            work.held = work.held && !self.ventures();
            if work.ticket.is_some() && !work.fetches() {
                let may_complete = is_first && !work.held && !work.completes_late(&self.manners);
                if may_complete && self.ventures() {
                    work.payload();
                    self.complete(work, Ok(Vec::new()));
                } else {
                    is_first = !self.manners.connects;
                }
            }
            needs_target |= !work.held && !work.is_offloaded(&self.manners);
        }
        self.link.queue = queue;
        if needs_target && self.target != self.origin {
            self.wake(self.target);
        }
    }

    /// The target's part, or the adapters': carries out work that nothing holds back.
    fn deliver(&mut self) {
        let (mut index, mut looked) = (0, 0);
        while looked < WINDOW
            && let Some(work) = self.link.queue.get(index)
        {
            looked += 1;
            let starves = matches!(work.action, Action::Send)
                && self.endpoints[self.target].receives.is_empty();
            if starves && self.manners.connects {
                return;
            }
            let is_possible = !starves
                && !work.held
                && (self.caller == self.target || work.is_offloaded(&self.manners))
                && !self.link.queue.range(..index).any(|it| work.follows(it, &self.manners));
            if !is_possible || !self.ventures() {
                index += 1;
                continue;
            }
            let mut work = self.link.queue.remove(index).expect("it was just looked at");
            match self.execute(&mut work) {
                Ok(Some(result)) => self.complete(&mut work, Ok(result)),
                Ok(None) => {
                    self.link.queue.insert(index, work);
                    index += 1;
                    continue;
                }
                Err(what) => {
                    let target = self.target;
                    self.site.violation(self.origin, format_args!("at endpoint {target}, {what}"));
                    self.complete(&mut work, Err(libc::EACCES));
                    if self.manners.connects {
                        return self.break_off(libc::ECANCELED);
                    }
                }
            }
            // The window has moved on, perhaps to work that only the other end can start.
            if self.link.queue.len() >= WINDOW || !work.is_offloaded(&self.manners) {
                self.wake(self.origin);
            }
        }
    }

    /// Applies work at the target, and returns what it fetched; `None` if it is only half done.
    fn execute(&mut self, work: &mut Operation) -> Result<Option<Vec<u8>>, String> {
        let (origin, manners) = (self.origin, self.manners);
        let station = &mut self.site.stations[self.target];
        let (bus, remote, len) = (&mut station.bus, work.remote, work.len);
        let place = |rights| station.regions.remote(remote.key, remote.address, len, rights);
        match work.action {
            Action::Send => {
                bus.land(|from, _| from == origin && manners.keeps(FI_ORDER_SAW));
                return self.receive(std::mem::take(work.payload())).map(|()| Some(Vec::new()));
            }
            Action::Write => {
                let bytes = std::mem::take(work.payload());
                bus.write(&mut self.site.dice, origin, place(REMOTE_WRITE)?, bytes);
                bus.land(|from, _| from == origin && work.completes_late(&manners));
            }
            Action::Read => {
                let place = place(REMOTE_READ)?;
                let flushes = manners.wire_order & FI_ORDER_RAW != 0
                    || (manners.keeps(FI_ORDER_RAW) && bus.holds(origin, place));
                bus.land(|from, _| from == origin && flushes);
                return Ok(Some(place.load()));
            }
            Action::Atomic { .. } if work.bytes.is_some() => {
                // An adapter's store may linger like any other.
                if manners.atomics != Atomics::Adapter || work.level & FI_DELIVERY_COMPLETE != 0 {
                    bus.end_atomic();
                }
                return Ok(work.bytes.take());
            }
            Action::Atomic { operand, compare } => {
                let word = place(REMOTE_READ | REMOTE_WRITE)?;
                if !word.address().is_multiple_of(8) {
                    return Err(format!("the atomic at {:#x} is not aligned", remote.address));
                }
                let old = bus.begin_atomic(word, |old| match compare {
                    None => old.wrapping_add(operand.word()),
                    Some(compare) if compare.word() == old => operand.word(),
                    Some(_) => old,
                });
                work.bytes = Some(old.to_ne_bytes().into());
                return Ok(None);
            }
        }
        Ok(Some(Vec::new()))
    }

    fn receive(&mut self, message: Vec<u8>) -> Result<(), String> {
        let endpoint = &mut self.endpoints[self.target];
        let ticket = endpoint.receives.pop_front().expect("the message does not starve");
        let (len, room) = (message.len(), ticket.buffer.span.len());
        let outcome = if len <= room { Ok(message) } else { Err(FI_ETRUNC as i32) };
        endpoint.finish(self.site, self.target, Finished { ticket, is_receive: true, outcome });
        (len <= room).ok_or_else(|| format!("{len} bytes met a receive of {room}"))
    }
}
