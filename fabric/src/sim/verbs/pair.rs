//! Queue pairs: their states, and what their queues accept.

use std::collections::VecDeque;

use super::adapter::{Buffer, Receive};
use super::model::{AtomicResults, FULL_MEMBER, Model, PARTITIONS, PORT, Port};
use crate::sim::regions::{LOCAL_READ, LOCAL_WRITE, Regions};
use crate::sim::site::StationId;
use crate::verbs::sys::*;
use crate::{Atomic, Remote};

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
    pub freed: u64,
    /// A datagram pair's own receives.
    pub receives: VecDeque<Receive>,
}

pub struct Request {
    pub id: u64,
    pub operation: Operation,
    pub local: Local,
    pub signalled: bool,
    pub fenced: bool,
    pub stage: Stage,
}

#[derive(Clone, Copy)]
pub enum Operation {
    Datagram { handle: usize, to: StationId, pair: u32, key: u32 },
    Send,
    Write(Remote),
    Read(Remote),
    Atomic(Remote, Atomic),
}

/// The bytes that a request sends, or the buffer that it fills.
pub enum Local {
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

impl Local {
    pub fn len(&self) -> usize {
        match self {
            Self::Inline(bytes) => bytes.len(),
            Self::Registered(buffer) => buffer.span.len(),
        }
    }
}

impl Pair {
    pub fn new(station: StationId, is_reliable: bool, capacity: ibv_qp_cap) -> Self {
        Self {
            station,
            object: 0,
            is_reliable,
            state: IBV_QPS_RESET,
            believed: IBV_QPS_RESET,
            capacity,
            init: Default::default(),
            receiving: Default::default(),
            sending: Default::default(),
            peer: station,
            requests: VecDeque::new(),
            posted: 0,
            freed: 0,
            receives: VecDeque::new(),
        }
    }

    /// Why `ibv_modify_qp` would refuse `change`.
    pub fn fault_in_change(&self, port: Port, change: &ibv_qp_attr, mask: u32) -> Option<String> {
        let Self { is_reliable, state, believed, .. } = *self;
        let from = if mask & IBV_QP_CUR_STATE != 0 { change.cur_qp_state } else { believed };
        let to = change.qp_state;
        let needed = required(is_reliable, from, to).map(|needed| needed | IBV_QP_STATE);
        if from != state || needed != Some(mask & !IBV_QP_CUR_STATE) {
            return Some(format!(
                "no way from state {state} to {to} with the attributes {mask:#x}"
            ));
        }
        let partition = PARTITIONS.get(usize::from(change.pkey_index));
        let is_possible = match to {
            IBV_QPS_INIT => {
                change.port_num == PORT && partition.is_some_and(|key| key & FULL_MEMBER != 0)
            }
            IBV_QPS_RTR if is_reliable => {
                change.path_mtu <= port.mtu && change.max_dest_rd_atomic <= port.responder_depth
            }
            IBV_QPS_RTS if is_reliable => {
                (1..=port.initiator_depth).contains(&change.max_rd_atomic) && change.timeout != 0
            }
            _ => true,
        };
        (!is_possible)
            .then(|| format!("the port, partition, MTU, depth or timeout is unfit for state {to}"))
    }

    pub fn change(&mut self, change: &ibv_qp_attr) {
        match change.qp_state {
            IBV_QPS_INIT => self.init = *change,
            IBV_QPS_RTR => self.receiving = *change,
            _ => self.sending = *change,
        }
        (self.state, self.believed) = (change.qp_state, change.qp_state);
    }

    /// Why `ibv_post_send` would refuse `request`, or do harm.
    pub fn fault_in_request(
        &self,
        model: Model,
        regions: &Regions,
        request: &Request,
    ) -> Option<String> {
        let (operation, len) = (request.operation, request.local.len());
        let is_atomic = matches!(operation, Operation::Atomic(..));
        let rights = if operation.fetches() { LOCAL_WRITE } else { LOCAL_READ };
        match &request.local {
            _ if self.believed != IBV_QPS_RTS => Some("the queue pair is not ready to send".into()),
            _ if self.posted - self.freed >= self.capacity.max_send_wr.into() => {
                Some("the send queue is full: only polling a completion frees slots".into())
            }
            _ if len > model.transfer_size as usize => Some(format!("{len} bytes are too many")),
            _ if is_atomic && (len != 8 || model.atomics == AtomicResults::Absent) => {
                Some("the adapter has no such atomic".into())
            }
            Local::Inline(_) => (len > self.capacity.max_inline_data as usize
                || (operation.fetches() && len > 0))
                .then(|| format!("these {len} bytes cannot go inline")),
            // To mlx5 a length of 0 means 2 GiB.
            Local::Registered(_) if len == 0 => Some("a buffer is empty".into()),
            Local::Registered(Buffer { span, key }) => {
                regions.local((*key).into(), *span, rights).err()
            }
        }
    }

    pub fn takes_receive(&self) -> bool {
        self.state != IBV_QPS_RESET && self.receives.len() < self.capacity.max_recv_wr as usize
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
