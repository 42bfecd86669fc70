//! Queue pairs: their states, and what their queues accept.

use std::collections::VecDeque;

use rustix::io::Errno;

use super::model::{AtomicResults, Link, PARTITIONS, PORT};
use super::{Adapters, Buffer, Completion, Finished, Receive};
use crate::Atomic;
use crate::sim::regions::{LOCAL_READ, LOCAL_WRITE};
use crate::sim::site::{Site, StationId};
use crate::verbs::sys::*;

pub struct Pair {
    pub station: StationId,
    /// The address of its `ibv_qp`.
    pub object: usize,
    pub is_reliable: bool,
    pub state: ibv_qp_state,
    /// The state that the driver last set, and takes it to be in.
    believed: ibv_qp_state,
    capacity: ibv_qp_cap,
    /// The attributes that were given on entering each state.
    pub init: ibv_qp_attr,
    pub receiving: ibv_qp_attr,
    pub sending: ibv_qp_attr,
    /// Where a reliable pair's packets go.
    pub peer: StationId,
    /// Unfinished requests, oldest first.
    pub requests: VecDeque<Request>,
    /// How many requests have been posted, and how many slots polling has freed.
    pub posted: u64,
    freed: u64,
    has_traffic: bool,
    /// A datagram pair's own receives.
    pub receives: VecDeque<Receive>,
}

pub struct Request {
    pub id: u64,
    pub operation: Operation,
    pub local: Source,
    pub signalled: bool,
    pub fenced: bool,
    pub stage: Stage,
}

/// Remote memory is named by address and key.
#[derive(Clone, Copy)]
pub enum Operation {
    Datagram { handle: usize, to: StationId, pair: u32, key: u32 },
    Send,
    Write(u64, u32),
    Read(u64, u32),
    Atomic(u64, u32, Atomic),
}

pub enum Source {
    Inline(Vec<u8>),
    Registered(Buffer),
}

pub enum Stage {
    Queued,
    /// A read or atomic that the responder has accepted and not yet served.
    Waiting,
    /// Executed, with the bytes that it fetched.
    Answered(Vec<u8>),
    Failed(ibv_wc_status),
}

impl Operation {
    pub fn fetches(self) -> bool {
        matches!(self, Self::Read(..) | Self::Atomic(..))
    }
}

impl Source {
    pub fn len(&self) -> usize {
        match self {
            Self::Inline(bytes) => bytes.len(),
            Self::Registered(buffer) => buffer.span.len(),
        }
    }
}

/// The attributes that a transition needs, from ibv_modify_qp(3).
fn required(is_reliable: bool, from: ibv_qp_state, to: ibv_qp_state) -> Option<u32> {
    let on_port = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
    Some(match (from, to, is_reliable) {
        (IBV_QPS_RESET, IBV_QPS_INIT, true) => on_port | IBV_QP_ACCESS_FLAGS,
        (IBV_QPS_RESET, IBV_QPS_INIT, false) => on_port | IBV_QP_QKEY,
        (IBV_QPS_INIT, IBV_QPS_RTR, true) => {
            path | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER
        }
        (IBV_QPS_RTR, IBV_QPS_RTS, true) => IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | retries,
        (IBV_QPS_RTR, IBV_QPS_RTS, false) => IBV_QP_SQ_PSN,
        (IBV_QPS_INIT, IBV_QPS_RTR, false) | (IBV_QPS_SQE, IBV_QPS_RTS, false) => 0,
        _ => return None,
    })
}

/// Records a breach of the rules, and gives the error with which mlx5 answers it.
fn refuse<T>(site: &mut Site, station: StationId, error: Errno, what: &str) -> Result<T, Errno> {
    site.violation(station, what);
    Err(error)
}

impl Adapters {
    pub(super) fn add_pair(
        &mut self,
        station: StationId,
        wish: &ibv_qp_init_attr,
    ) -> Result<u32, Errno> {
        let is_reliable = wish.qp_type == IBV_QPT_RC;
        if wish.cap.max_inline_data > self.model().inline_size || is_reliable == wish.srq.is_null()
        {
            return Err(Errno::INVAL);
        }
        let pair = Pair {
            station,
            object: 0,
            is_reliable,
            state: IBV_QPS_RESET,
            believed: IBV_QPS_RESET,
            capacity: wish.cap,
            init: Default::default(),
            receiving: Default::default(),
            sending: Default::default(),
            peer: station,
            requests: VecDeque::new(),
            posted: 0,
            freed: 0,
            has_traffic: false,
            receives: VecDeque::new(),
        };
        self.last_number += 1;
        self.pairs.insert(self.last_number, pair);
        Ok(self.last_number)
    }

    /// Its requests are cancelled, and its completions and events vanish.
    pub(super) fn remove_pair(&mut self, site: &mut Site, number: u32) {
        let pair = self.pairs.remove(&number).expect("a queue pair is destroyed once");
        let adapter = self.adapter(pair.station);
        adapter.busy.remove(&number);
        adapter.completions.retain(|completion| completion.pair != number);
        adapter.events.retain(|&(_, object)| object != pair.object);
        adapter.wake_starved(site);
    }

    /// The station that `route` leads to. On RoCE, finding its Ethernet address may time out.
    pub(super) fn resolve(
        &mut self,
        site: &mut Site,
        station: StationId,
        route: &ibv_ah_attr,
    ) -> Result<StationId, Errno> {
        let model = self.model();
        let to = model.follow(self.adapter(station).port, route);
        let Some(to) = to.ok().filter(|to| self.adapters.contains_key(to)) else {
            return refuse(site, station, Errno::INVAL, "the route leads nowhere");
        };
        let is_lost = to != station && (!site.reaches(station, to) || site.one_in(8));
        if model.link == Link::Roce && is_lost { Err(Errno::TIMEDOUT) } else { Ok(to) }
    }

    pub(super) fn modify(
        &mut self,
        site: &mut Site,
        number: u32,
        change: &ibv_qp_attr,
        mask: u32,
    ) -> Result<(), Errno> {
        let &mut Pair { station, is_reliable, state, believed, .. } = self.pair(number);
        let from = if mask & IBV_QP_CUR_STATE != 0 { change.cur_qp_state } else { believed };
        let (to, port) = (change.qp_state, self.adapter(station).port);
        let needed = required(is_reliable, from, to).map(|needed| needed | IBV_QP_STATE);
        if from != state || needed != Some(mask & !IBV_QP_CUR_STATE) {
            let what = format!("no way from state {state} to {to} with the attributes {mask:#x}");
            return refuse(site, station, Errno::INVAL, &what);
        }
        let partition = PARTITIONS.get(usize::from(change.pkey_index));
        let is_possible = match to {
            IBV_QPS_INIT => change.port_num == PORT && partition.is_some_and(|key| key >> 15 == 1),
            IBV_QPS_RTR if is_reliable => {
                change.path_mtu <= port.mtu && change.max_dest_rd_atomic <= port.responder_depth
            }
            IBV_QPS_RTS if is_reliable => {
                (1..=port.initiator_depth).contains(&change.max_rd_atomic) && change.timeout != 0
            }
            _ => true,
        };
        if !is_possible {
            let what =
                format!("the port, partition, MTU, depth or timeout is unfit for state {to}");
            return refuse(site, station, Errno::INVAL, &what);
        }
        if is_reliable && to == IBV_QPS_RTR {
            self.pair(number).peer = self.resolve(site, station, &change.ah_attr)?;
        }
        let pair = self.pair(number);
        match to {
            IBV_QPS_INIT => pair.init = *change,
            IBV_QPS_RTR => pair.receiving = *change,
            _ => pair.sending = *change,
        }
        (pair.state, pair.believed) = (to, to);
        Ok(())
    }

    pub(super) fn enqueue(
        &mut self,
        site: &mut Site,
        number: u32,
        request: Request,
    ) -> Result<(), Errno> {
        let (model, pair) = (self.model(), self.pair(number));
        let (station, operation, len) = (pair.station, request.operation, request.local.len());
        let is_atomic = matches!(operation, Operation::Atomic(..));
        let rights = if operation.fetches() { LOCAL_WRITE } else { LOCAL_READ };
        let fault = match &request.local {
            _ if pair.believed != IBV_QPS_RTS => Some("the queue pair is not ready to send".into()),
            _ if pair.posted - pair.freed >= pair.capacity.max_send_wr.into() => {
                Some("the send queue is full: only polling a completion frees slots".into())
            }
            _ if len > model.transfer_size as usize => Some(format!("{len} bytes are too many")),
            _ if is_atomic && (len != 8 || model.atomics == AtomicResults::Absent) => {
                Some("the adapter has no such atomic".into())
            }
            Source::Inline(_) => (len > pair.capacity.max_inline_data as usize
                || (operation.fetches() && len > 0))
                .then(|| format!("these {len} bytes cannot go inline")),
            // To mlx5 a length of 0 means 2 GiB.
            Source::Registered(_) if len == 0 => Some("a buffer is empty".into()),
            Source::Registered(Buffer { span, key }) => {
                site[station].regions.local((*key).into(), *span, rights).err()
            }
        };
        if let Some(fault) = fault {
            return refuse(site, station, Errno::NOMEM, &fault);
        }
        if let (true, Source::Registered(buffer)) = (operation.fetches(), &request.local) {
            buffer.span.poison();
        }
        let counts = &mut site[station].counts;
        match operation {
            Operation::Datagram { .. } => {}
            Operation::Send => counts.messages += 1,
            Operation::Write(..) => counts.writes += 1,
            Operation::Read(..) => counts.reads += 1,
            Operation::Atomic(..) => counts.atomics += 1,
        }
        counts.connections += u64::from(pair.is_reliable && !pair.has_traffic);
        pair.has_traffic = true;
        pair.posted += 1;
        pair.requests.push_back(request);
        self.adapter(station).busy.insert(number);
        Ok(())
    }

    /// Adds a receive to a datagram pair, or else to the shared queue.
    pub(super) fn offer(
        &mut self,
        site: &mut Site,
        station: StationId,
        pair: Option<u32>,
        receive: Receive,
    ) -> Result<(), Errno> {
        let Buffer { span, key } = receive.buffer;
        if let Err(fault) = site[station].regions.local(key.into(), span, LOCAL_WRITE) {
            return refuse(site, station, Errno::INVAL, &fault);
        }
        span.poison();
        if let Some(pair) = pair.map(|number| self.pair(number)) {
            if pair.state == IBV_QPS_RESET
                || pair.receives.len() >= pair.capacity.max_recv_wr as usize
            {
                return refuse(site, station, Errno::NOMEM, "the queue pair takes no receive");
            }
            pair.receives.push_back(receive);
            return Ok(());
        }
        let adapter = self.adapter(station);
        if adapter.receive_room == 0 {
            return refuse(site, station, Errno::NOMEM, "the shared receive queue is full");
        }
        adapter.receive_room -= 1;
        adapter.receives.push_back(receive);
        adapter.wake_starved(site);
        Ok(())
    }

    /// Takes the oldest completion, which frees the slots that it stands for.
    pub(super) fn take_completion(
        &mut self,
        site: &mut Site,
        station: StationId,
    ) -> Option<Completion> {
        let completion = self.adapter(station).completions.pop_front()?;
        match completion.of {
            Finished::Request(count) => {
                let pair = self.pair(completion.pair);
                pair.freed = count;
                site[station].counts.completions += u64::from(pair.is_reliable);
            }
            Finished::Message(_) => self.adapter(station).receive_room += 1,
            Finished::Datagram(_) => {}
        }
        Some(completion)
    }

    /// Fails the requests that still use a region which is being closed.
    pub(super) fn check_unused(&mut self, site: &mut Site, station: StationId, key: u32) {
        for number in self.adapter(station).busy.clone() {
            for request in &mut self.pair(number).requests {
                if matches!(request.local, Source::Registered(buffer) if buffer.key == key) {
                    site.violation(station, "a region is closed while a request uses it");
                    request.stage = Stage::Failed(IBV_WC_LOC_PROT_ERR);
                }
            }
        }
    }
}
