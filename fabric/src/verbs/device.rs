//! An endpoint's share of an adapter: its protection domain, its shared queues, and the
//! creation of regions and queue pairs in them.

use std::ffi::c_int;
use std::time::Duration;
use std::{io, ptr};

use super::address::Address;
use super::port::{Identity, Port};
use super::send_queue;
use super::sys::{self, Library, Owned};
use crate::{Access, Error, Options, Result, pinning};

/// One less than a power of two, because providers add an entry and then round up.
const COMPLETION_DEPTH: c_int = 4095;

const RECEIVE_DEPTH: c_int = 256;

/// More reads in flight on one queue pair gain nothing and use up the responder's resources.
const MAX_READ_DEPTH: c_int = 16;

/// Retries after a lost packet. Soft-RoCE takes the largest value, 7, to mean for ever.
const RETRIES: u8 = 6;

/// A message that finds no receive is retried for ever, every 0.64 ms.
const RNR_RETRY_FOREVER: u8 = 7;
const RNR_TIMER: u8 = 12;

pub type QueuePair = Owned<sys::ibv_qp>;

/// Fields drop in order, so each comes before those it uses.
pub struct Device {
    pub receives: Owned<sys::ibv_srq>,
    pub completions: Owned<sys::ibv_cq>,
    pub channel: Owned<sys::ibv_comp_channel>,
    domain: Owned<sys::ibv_pd>,
    pub port: Port,
    pub identity: Identity,
    pub library: &'static Library,
    /// The functions that verbs.h calls through the context, without a symbol of their own.
    pub operations: sys::ibv_context_ops,
    pub completion_depth: usize,
    pub receive_depth: usize,
    service_level: u8,
    traffic_class: u8,
    ack_timeout: u8,
}

/// Memory that the adapter may use.
pub struct Registration {
    _region: Owned<sys::ibv_mr>,
    pub local_key: u32,
    pub remote_key: u32,
}

impl Device {
    pub fn open(port: Port, identity: Identity, options: &Options) -> Result<Self> {
        let service_level = options.service_level.unwrap_or(0);
        if service_level > 15 {
            return Err(Error::Transport(format!("service level {service_level} is above 15")));
        }
        let (library, context) = (port.adapter.library, port.adapter.context.as_ptr());
        let completion_depth = COMPLETION_DEPTH.min(port.adapter.attributes.max_cqe);
        let receive_depth = RECEIVE_DEPTH.min(port.adapter.attributes.max_srq_wr);
        let mut receive_attributes = sys::ibv_srq_init_attr::default();
        receive_attributes.attr.max_wr = receive_depth as u32;
        receive_attributes.attr.max_sge = 1;

        let failed = |what| move |error| failure(what, 0, error);
        // SAFETY: the context is open, and each object is paired with its destructor.
        unsafe {
            let domain = Owned::new((library.ibv_alloc_pd)(context), library.ibv_dealloc_pd)
                .map_err(failed("allocate a protection domain"))?;
            let channel = (library.ibv_create_comp_channel)(context);
            let channel = Owned::new(channel, library.ibv_destroy_comp_channel)
                .map_err(failed("create a completion channel"))?;
            // The ranks of a node spread their wake-ups over the adapter's interrupts.
            let vector = std::process::id() as c_int % (*context).num_comp_vectors.max(1);
            let (depth, none) = (completion_depth, ptr::null_mut());
            let completions =
                (library.ibv_create_cq)(context, depth, none, channel.as_ptr(), vector);
            let completions = Owned::new(completions, library.ibv_destroy_cq)
                .map_err(failed("create a completion queue"))?;
            let receives = (library.ibv_create_srq)(domain.as_ptr(), &mut receive_attributes);
            let receives = Owned::new(receives, library.ibv_destroy_srq)
                .map_err(failed("create a shared receive queue"))?;
            Ok(Self {
                receives,
                completions,
                channel,
                domain,
                port,
                identity,
                library,
                operations: (*context).ops,
                completion_depth: completion_depth as usize,
                receive_depth: receive_depth as usize,
                service_level,
                traffic_class: options.traffic_class.unwrap_or(0),
                ack_timeout: ack_timeout(options.peer_timeout),
            })
        }
    }

    pub fn has_atomics(&self) -> bool {
        self.port.adapter.attributes.atomic_cap != sys::IBV_ATOMIC_NONE
    }

    /// How many reads and atomics a queue pair serves at once.
    pub fn responder_depth(&self) -> u8 {
        read_depth(self.port.adapter.attributes.max_qp_rd_atom)
    }

    fn remote_rights(&self) -> u32 {
        let atomics = if self.has_atomics() { sys::IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
        sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_REMOTE_WRITE | atomics
    }

    /// # Safety
    /// The memory stays mapped until the registration is dropped.
    pub unsafe fn register(
        &self,
        base: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<Registration> {
        // Never with relaxed ordering, which would let writes pass each other.
        let rights = match access {
            Access::Source => 0,
            Access::Local => sys::IBV_ACCESS_LOCAL_WRITE,
            Access::Remote => sys::IBV_ACCESS_LOCAL_WRITE | self.remote_rights(),
        };
        let (library, domain) = (self.library, self.domain.as_ptr());
        // SAFETY: the domain is live, and the caller vouches for the memory.
        unsafe {
            let region = (library.ibv_reg_mr)(domain, base.cast(), len, rights as c_int);
            let region = Owned::new(region, library.ibv_dereg_mr).map_err(|error| {
                failure(&format!("register {len} bytes at {base:p}"), len, error)
            })?;
            let sys::ibv_mr { lkey, rkey, .. } = *region.as_ptr();
            Ok(Registration { _region: region, local_key: lkey, remote_key: rkey })
        }
    }

    /// A reliable queue pair, ready for [`connect`](Self::connect).
    pub fn reliable_pair(&self, inline_size: usize) -> Result<QueuePair> {
        let capacity = sys::ibv_qp_cap {
            max_send_wr: send_queue::DEPTH,
            max_send_sge: 1,
            max_inline_data: inline_size as u32,
            ..Default::default()
        };
        let pair = self.queue_pair(sys::IBV_QPT_RC, self.receives.as_ptr(), capacity)?;
        let rights = sys::ibv_qp_attr { qp_access_flags: self.remote_rights(), ..self.on_port() };
        let mask = sys::IBV_QP_PORT | sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_ACCESS_FLAGS;
        self.modify(&pair, sys::IBV_QPS_INIT, rights, mask)
            .map_err(|error| failure("initialise a queue pair", 0, error))?;
        Ok(pair)
    }

    /// Makes `pair` ready to exchange packets with the queue pair `number` at `peer`. `sequence`
    /// holds the first packet sequence numbers that each will send, ours first.
    ///
    /// On RoCE this resolves the peer's Ethernet address. If that times out, nothing has changed.
    pub fn connect(
        &self,
        pair: &QueuePair,
        (own, peer): (&Address, &Address),
        number: u32,
        sequence: (u32, u32),
    ) -> io::Result<()> {
        let initiator_depth = read_depth(self.port.adapter.attributes.max_qp_init_rd_atom);
        let attributes = sys::ibv_qp_attr {
            ah_attr: self.route(own, peer),
            path_mtu: own.mtu.min(peer.mtu).into(),
            dest_qp_num: number,
            rq_psn: sequence.1,
            max_dest_rd_atomic: own.read_depth,
            min_rnr_timer: RNR_TIMER,
            sq_psn: sequence.0,
            max_rd_atomic: initiator_depth.min(peer.read_depth),
            timeout: self.ack_timeout,
            retry_cnt: RETRIES,
            rnr_retry: RNR_RETRY_FOREVER,
            ..Default::default()
        };
        let to_receive = sys::IBV_QP_AV
            | sys::IBV_QP_PATH_MTU
            | sys::IBV_QP_DEST_QPN
            | sys::IBV_QP_RQ_PSN
            | sys::IBV_QP_MAX_DEST_RD_ATOMIC
            | sys::IBV_QP_MIN_RNR_TIMER;
        let to_send = sys::IBV_QP_SQ_PSN
            | sys::IBV_QP_MAX_QP_RD_ATOMIC
            | sys::IBV_QP_TIMEOUT
            | sys::IBV_QP_RETRY_CNT
            | sys::IBV_QP_RNR_RETRY;
        self.modify(pair, sys::IBV_QPS_RTR, attributes, to_receive)?;
        self.modify(pair, sys::IBV_QPS_RTS, attributes, to_send)
    }

    /// A datagram queue pair with `depth` requests each way, ready to send and receive.
    pub fn datagram_pair(&self, depth: u32, key: u32) -> Result<QueuePair> {
        let capacity = sys::ibv_qp_cap {
            max_send_wr: depth,
            max_recv_wr: depth,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let pair = self.queue_pair(sys::IBV_QPT_UD, ptr::null_mut(), capacity)?;
        let attributes = sys::ibv_qp_attr { qkey: key, ..self.on_port() };
        let mask = sys::IBV_QP_PORT | sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_QKEY;
        let steps = [
            (sys::IBV_QPS_INIT, mask),
            (sys::IBV_QPS_RTR, 0),
            (sys::IBV_QPS_RTS, sys::IBV_QP_SQ_PSN),
        ];
        for (state, mask) in steps {
            self.modify(&pair, state, attributes, mask)
                .map_err(|error| failure("start a datagram queue pair", 0, error))?;
        }
        Ok(pair)
    }

    /// Restarts the send queue of a datagram queue pair, which a failed request has stopped.
    pub fn resume(&self, pair: &QueuePair) -> io::Result<()> {
        // The adapter changed the state itself, so the driver has to be told what it is.
        let stopped = sys::ibv_qp_attr { cur_qp_state: sys::IBV_QPS_SQE, ..Default::default() };
        self.modify(pair, sys::IBV_QPS_RTS, stopped, sys::IBV_QP_CUR_STATE)
    }

    /// Where datagrams to `peer` go. On RoCE this resolves the peer's Ethernet address.
    pub fn destination(&self, own: &Address, peer: &Address) -> Result<Owned<sys::ibv_ah>> {
        let (library, mut route) = (self.library, self.route(own, peer));
        // SAFETY: the domain is live, and the handle is paired with its destructor.
        unsafe {
            let handle = (library.ibv_create_ah)(self.domain.as_ptr(), &mut route);
            Owned::new(handle, library.ibv_destroy_ah)
        }
        .map_err(|error| failure("find a route", 0, error))
    }

    fn modify(
        &self,
        pair: &QueuePair,
        state: sys::ibv_qp_state,
        mut attributes: sys::ibv_qp_attr,
        mask: sys::ibv_qp_attr_mask,
    ) -> io::Result<()> {
        attributes.qp_state = state;
        let mask = (mask | sys::IBV_QP_STATE) as c_int;
        // SAFETY: the queue pair is live.
        sys::check(unsafe { (self.library.ibv_modify_qp)(pair.as_ptr(), &mut attributes, mask) })
    }

    fn queue_pair(
        &self,
        kind: sys::ibv_qp_type,
        receives: *mut sys::ibv_srq,
        capacity: sys::ibv_qp_cap,
    ) -> Result<QueuePair> {
        let mut attributes = sys::ibv_qp_init_attr {
            send_cq: self.completions.as_ptr(),
            recv_cq: self.completions.as_ptr(),
            srq: receives,
            cap: capacity,
            qp_type: kind,
            ..Default::default()
        };
        // SAFETY: the domain and queues are live, and the pair is paired with its destructor.
        unsafe {
            let pair = (self.library.ibv_create_qp)(self.domain.as_ptr(), &mut attributes);
            Owned::new(pair, self.library.ibv_destroy_qp)
        }
        .map_err(|error| failure("create a queue pair", 0, error))
    }

    fn on_port(&self) -> sys::ibv_qp_attr {
        let pkey_index = self.identity.partition_index;
        sys::ibv_qp_attr { port_num: self.port.number, pkey_index, ..Default::default() }
    }

    fn route(&self, own: &Address, peer: &Address) -> sys::ibv_ah_attr {
        sys::ibv_ah_attr {
            dlid: peer.lid,
            sl: self.service_level,
            port_num: self.port.number,
            is_global: own.routes_globally(peer).into(),
            grh: sys::ibv_global_route {
                dgid: sys::ibv_gid { raw: peer.gid },
                sgid_index: self.identity.gid.index,
                hop_limit: u8::MAX,
                traffic_class: self.traffic_class,
                flow_label: 0,
            },
            ..Default::default()
        }
    }
}

/// The number by which peers name a queue pair.
pub fn number(pair: &QueuePair) -> u32 {
    // SAFETY: the queue pair is live and its number never changes.
    unsafe { (*pair.as_ptr()).qp_num }
}

/// Explains a refused call that would pin `len` bytes. Queues count as locked memory, as regions do.
#[cold]
pub fn failure(what: &str, len: usize, error: io::Error) -> Error {
    let message = format!("ibverbs cannot {what}: {error}");
    match error.raw_os_error() {
        Some(libc::ENOMEM | libc::EPERM) => pinning::exhausted(&message, len),
        Some(libc::EFAULT) => Error::Transport(format!(
            "{message}; the memory must be mapped, writable unless it is only a source, \
             and not a device's"
        )),
        _ => Error::Transport(message),
    }
}

/// Adapters keep read depths as powers of two, and round other values up.
fn read_depth(device_limit: c_int) -> u8 {
    1 << device_limit.clamp(1, MAX_READ_DEPTH).ilog2()
}

/// The longest acknowledgement timeout, coded as 4.096 µs × 2ⁿ, whose tries fit `peer_timeout`
/// twice over, since adapters wait longer than they are told.
fn ack_timeout(peer_timeout: Duration) -> u8 {
    let units = peer_timeout.as_nanos() / (2 * u128::from(RETRIES + 1) * 4096);
    units.max(1).ilog2().clamp(12, 31) as u8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ack_timeout_follows_the_peer_timeout_and_is_never_disabled() {
        let seconds = [0, 1, 30, u64::MAX];
        assert_eq!(seconds.map(Duration::from_secs).map(ack_timeout), [12, 14, 18, 31]);
    }
}
