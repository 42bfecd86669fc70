//! Carrying requests out. Each is started, then served if it fetches, then finished.
//!
//! Requests start and finish in order. A write is acknowledged while it still lingers on the
//! target's bus, and reads and atomics are served so late that later requests overtake them.

use super::adapter::{Completion, Finished, REMOTE_KEY, Receive};
use super::driver::Adapters;
use super::model::AtomicResults;
use super::pair::{Local, Operation, Pair, Request, Stage};
use crate::sim::regions::{LOCAL_WRITE, REMOTE_ATOMIC, REMOTE_READ, REMOTE_WRITE};
use crate::sim::site::{Site, StationId};
use crate::sim::span::Span;
use crate::verbs::sys::*;
use crate::{Atomic, Remote};

/// The room that a datagram's receive must leave for a global route header.
const ROUTE_HEADER: usize = 40;

/// The count of retries for want of a receive that stands for no limit.
const RETRY_FOR_EVER: u8 = 7;

type Outcome<T> = Result<T, ibv_wc_status>;

impl Adapters {
    /// Lets some time pass on one adapter.
    pub fn work(&mut self, site: &mut Site, station: StationId) {
        let mut busy = Vec::from_iter(self.adapter(station).busy.iter().copied());
        site.dice.shuffle(&mut busy);
        for number in busy {
            while !site.dice.dawdles() && self.step(site, number) {}
        }
        site.stations[station].bus.trickle(&mut site.dice);
    }

    /// Does all that the adapter can do without help from a peer's CPU.
    pub fn finish_work(&mut self, site: &mut Site, station: StationId) {
        for number in self.adapter(station).busy.clone() {
            while self.step(site, number) {}
        }
    }

    /// Takes any one step that is possible, and says whether there was one.
    fn step(&mut self, site: &mut Site, number: u32) -> bool {
        let mut steps = [Self::start, Self::start, Self::serve, Self::finish];
        site.dice.shuffle(&mut steps);
        steps.into_iter().any(|step| step(self, site, number).is_some())
    }

    fn start(&mut self, site: &mut Site, number: u32) -> Option<()> {
        let pair = self.pair(number);
        let (mut index, mut fetches) = (0, 0);
        let next = loop {
            let request = pair.requests.get(index)?;
            match request.stage {
                Stage::Queued => break request,
                Stage::Failed(_) => return None,
                _ => fetches += u8::from(request.operation.fetches()),
            }
            index += 1;
        };
        let operation = next.operation;
        if pair.state != IBV_QPS_RTS
            || (next.fenced && fetches > 0)
            || (operation.fetches() && fetches >= pair.sending.max_rd_atomic)
        {
            return None;
        }
        let stage = match operation {
            Operation::Datagram { .. } => self.send_datagram(site, number, index),
            Operation::Send => self.send(site, number, index).transpose()?,
            Operation::Write(..) => self.write(site, number, index),
            _ => self.target(site, number, index).map(|_| Stage::Waiting),
        };
        self.pair(number).requests[index].stage = stage.unwrap_or_else(Stage::Failed);
        Some(())
    }

    /// Serves the oldest read or atomic, or lets an atomic overtake it.
    fn serve(&mut self, site: &mut Site, number: u32) -> Option<()> {
        let pair = self.pair(number);
        let started = pair.requests.iter().take_while(|it| !matches!(it.stage, Stage::Queued));
        let mut waiting = started.enumerate().filter(|(_, it)| matches!(it.stage, Stage::Waiting));
        let oldest = waiting.next().filter(|_| pair.state == IBV_QPS_RTS)?;
        let atomic = waiting.find(|(_, it)| matches!(it.operation, Operation::Atomic(..)));
        let (index, _) = atomic.filter(|_| site.dice.bool()).unwrap_or(oldest);
        let stage = self.fetch(site, number, index).map_or_else(Stage::Failed, Stage::Answered);
        self.pair(number).requests[index].stage = stage;
        Some(())
    }

    fn finish(&mut self, site: &mut Site, number: u32) -> Option<()> {
        let pair = self.pair(number);
        let (station, peer) = (pair.station, pair.peer);
        let status = match pair.requests.front()?.stage {
            _ if pair.state != IBV_QPS_RTS => IBV_WC_WR_FLUSH_ERR,
            Stage::Queued | Stage::Waiting => return None,
            Stage::Failed(status) => status,
            // It has taken effect, but the acknowledgement is lost.
            _ if pair.is_reliable && !site.reaches(station, peer) => IBV_WC_RETRY_EXC_ERR,
            Stage::Answered(_) => IBV_WC_SUCCESS,
        };
        let Request { id, operation, local, signalled, stage, .. } = pair.requests.pop_front()?;
        if let Operation::Atomic(..) = operation {
            site[peer].bus.end_atomic();
        }
        match (status, stage, local) {
            (IBV_WC_SUCCESS, Stage::Answered(bytes), Local::Registered(to)) => {
                to.span.store(&bytes)
            }
            (IBV_WC_SUCCESS, ..) => {}
            _ => pair.state = if pair.is_reliable { IBV_QPS_ERR } else { IBV_QPS_SQE },
        }
        let of = Finished::Request(pair.posted - pair.requests.len() as u64);
        if pair.requests.is_empty() {
            self.adapter(station).busy.remove(&number);
        }
        if signalled || status != IBV_WC_SUCCESS {
            self.adapter(station).complete(site, Completion { id, pair: number, status, of });
        }
        Some(())
    }

    /// The bytes of a send or write, which are read only now.
    fn payload(&mut self, number: u32, index: usize) -> Vec<u8> {
        match &self.pair(number).requests[index].local {
            Local::Inline(bytes) => bytes.clone(),
            Local::Registered(buffer) => buffer.span.load(),
        }
    }

    /// The queue pair that answers `number`, if one does.
    fn responder(&mut self, site: &mut Site, number: u32) -> Outcome<&mut Pair> {
        let &mut Pair { station, peer, receiving, sending, .. } = self.pair(number);
        let other = self.pairs.get_mut(&receiving.dest_qp_num);
        let is_there = |other: &&mut Pair| other.station == peer && other.state != IBV_QPS_ERR;
        let other = other.filter(is_there).filter(|_| site.reaches(station, peer));
        let other = other.ok_or(IBV_WC_RETRY_EXC_ERR)?;
        let theirs = &other.receiving;
        let fault = if !matches!(other.state, IBV_QPS_RTR | IBV_QPS_RTS) {
            "the peer's queue pair is not ready to receive"
        } else if (other.peer, theirs.dest_qp_num) != (station, number) {
            "the peer's queue pair is connected to another"
        } else if (theirs.rq_psn, theirs.path_mtu) != (sending.sq_psn, receiving.path_mtu) {
            "the ends of a connection differ on the sequence number or the MTU"
        } else if sending.max_rd_atomic > theirs.max_dest_rd_atomic {
            "more reads may be outstanding than the peer serves"
        } else {
            return Ok(other);
        };
        site.violation(station, fault);
        Err(IBV_WC_RETRY_EXC_ERR)
    }

    /// The peer's memory that a request names: none if it is empty, whatever its key.
    fn target(&mut self, site: &mut Site, number: u32, index: usize) -> Outcome<Option<Span>> {
        let pair = self.pair(number);
        let (station, peer, request) = (pair.station, pair.peer, &pair.requests[index]);
        let len = request.local.len();
        let (Remote { address: at, key }, right, flag) = match request.operation {
            Operation::Write(remote) => (remote, REMOTE_WRITE, IBV_ACCESS_REMOTE_WRITE),
            Operation::Read(remote) => (remote, REMOTE_READ, IBV_ACCESS_REMOTE_READ),
            Operation::Atomic(remote, _) => (remote, REMOTE_ATOMIC, IBV_ACCESS_REMOTE_ATOMIC),
            _ => unreachable!("messages name no memory"),
        };
        let responder = self.responder(site, number)?;
        site[peer].bus.end_atomic();
        let found = if responder.init.qp_access_flags & flag == 0 {
            Err("the peer's queue pair does not allow this operation".into())
        } else if right == REMOTE_ATOMIC && !at.is_multiple_of(8) {
            Err(format!("an atomic at {at:#x} is not aligned"))
        } else if len == 0 {
            Ok(None)
        } else {
            site[peer].regions.remote(key ^ u64::from(REMOTE_KEY), at, len, right).map(Some)
        };
        found.map_err(|fault| {
            site.violation(station, fault);
            self.break_responder(site, number);
            IBV_WC_REM_ACCESS_ERR
        })
    }

    /// A request that a responder refuses ends the connection at its end too.
    fn break_responder(&mut self, site: &mut Site, number: u32) {
        let other = self.pair(number).receiving.dest_qp_num;
        let other = self.pair(other);
        other.state = IBV_QPS_ERR;
        let (station, object) = (other.station, other.object);
        self.adapter(station).raise(IBV_EVENT_QP_ACCESS_ERR, object);
        site[station].bell.ring();
    }

    fn write(&mut self, site: &mut Site, number: u32, index: usize) -> Outcome<Stage> {
        if let Some(place) = self.target(site, number, index)? {
            let &mut Pair { station, peer, .. } = self.pair(number);
            let bus = &mut site.stations[peer].bus;
            bus.write(&mut site.dice, station, place, self.payload(number, index));
            bus.trickle(&mut site.dice);
        }
        Ok(Stage::Answered(Vec::new()))
    }

    fn fetch(&mut self, site: &mut Site, number: u32, index: usize) -> Outcome<Vec<u8>> {
        // An empty read touches no memory, and so flushes nothing.
        let Some(place) = self.target(site, number, index)? else { return Ok(Vec::new()) };
        let (model, pair) = (self.model(), self.pair(number));
        let bus = &mut site[pair.peer].bus;
        bus.land(|origin, _| origin == pair.station);
        let Operation::Atomic(.., atomic) = pair.requests[index].operation else {
            return Ok(place.load());
        };
        let old = bus.begin_atomic(place, |old| match atomic {
            Atomic::Add(value) => old.wrapping_add(value),
            Atomic::CompareSwap { expected, new } if old == expected => new,
            Atomic::CompareSwap { .. } => old,
        });
        let old = if model.atomics == AtomicResults::Reversed { old.swap_bytes() } else { old };
        Ok(old.to_ne_bytes().into())
    }

    /// Gives `None` while the peer has no receive.
    fn send(&mut self, site: &mut Site, number: u32, index: usize) -> Outcome<Option<Stage>> {
        self.responder(site, number)?;
        let &mut Pair { station, peer, receiving, sending, .. } = self.pair(number);
        let adapter = self.adapter(peer);
        let Some(receive) = adapter.receives.pop_front() else {
            adapter.starved.insert(station);
            let waits = sending.rnr_retry == RETRY_FOR_EVER;
            return if waits { Ok(None) } else { Err(IBV_WC_RNR_RETRY_EXC_ERR) };
        };
        site[peer].bus.end_atomic();
        site[peer].bus.land(|origin, _| origin == station);
        let bytes = self.payload(number, index);
        let of = Finished::Message(bytes.len());
        if self.deliver(site, receiving.dest_qp_num, receive, &bytes, of) {
            return Ok(Some(Stage::Answered(Vec::new())));
        }
        self.break_responder(site, number);
        Err(IBV_WC_REM_INV_REQ_ERR)
    }

    /// Datagrams get lost, and now and then one fails and stops its send queue.
    fn send_datagram(&mut self, site: &mut Site, number: u32, index: usize) -> Outcome<Stage> {
        let sender = self.pair(number);
        let station = sender.station;
        let Operation::Datagram { handle, to, pair, key } = sender.requests[index].operation else {
            unreachable!("only datagrams are sent this way");
        };
        let (payload, adapter) = (self.payload(number, index), self.adapter(station));
        if !adapter.ties.is_live(handle) || payload.len() > adapter.port.mtu_bytes() {
            site.violation(station, "a datagram exceeds the MTU or has lost its address handle");
            return Err(IBV_WC_LOC_QP_OP_ERR);
        } else if site.dice.one_in(32) {
            return Err(IBV_WC_LOC_QP_OP_ERR);
        }
        let arrives = site.reaches(station, to) && !site.dice.one_in(12);
        let listens = |it: &&mut Pair| it.station == to && it.init.qkey == key && arrives;
        let listener = self.pairs.get_mut(&pair).filter(listens);
        if let Some(receive) = listener.and_then(|listener| listener.receives.pop_front()) {
            let bytes = [&[site.dice.u8(..); ROUTE_HEADER], &payload[..]].concat();
            self.deliver(site, pair, receive, &bytes, Finished::Datagram(bytes.len()));
        }
        Ok(Stage::Answered(Vec::new()))
    }

    /// Fills and completes a receive of the queue pair `number`, and says whether that went well.
    fn deliver(
        &mut self,
        site: &mut Site,
        number: u32,
        Receive { id, buffer }: Receive,
        bytes: &[u8],
        of: Finished,
    ) -> bool {
        let station = self.pair(number).station;
        let place = buffer.span.part(0, bytes.len());
        let place = place.ok_or_else(|| format!("a message of {} bytes does not fit", bytes.len()));
        let stored = place.and_then(|place| {
            site[station].regions.local(buffer.key.into(), place, LOCAL_WRITE)?;
            place.store(bytes);
            Ok(())
        });
        let status = match stored {
            Ok(()) => IBV_WC_SUCCESS,
            Err(fault) => {
                site.violation(station, fault);
                IBV_WC_LOC_LEN_ERR
            }
        };
        self.adapter(station).complete(site, Completion { id, pair: number, status, of });
        status == IBV_WC_SUCCESS
    }
}
