//! The state of outstanding operations, and the calls that start them.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use super::sys::*;
use crate::{ATOMIC_BUFFER, Atomic, Local, Payload, Peer, Work};

/// The bytes that a request can carry itself.
///
/// They stand in for `FI_INJECT`, whose limit is as low as 16 bytes and which several providers
/// do not combine with delivery completion. Providers still inline small buffers on their own.
pub const INLINE_SIZE: usize = 192;

/// Whom to tell when a request finishes.
#[derive(Clone, Copy)]
pub enum Purpose {
    Work(Peer, u64),
    Receive(u64),
    Probe(Peer),
    Knock(Peer),
}

impl Purpose {
    /// The index of a transmit's peer.
    #[inline]
    fn peer(self) -> Option<usize> {
        match self {
            Self::Work(peer, _) | Self::Probe(peer) | Self::Knock(peer) => Some(peer.0 as usize),
            Self::Receive(_) => None,
        }
    }
}

/// The most transmits that peers together may hold, for each one that a lone peer may.
///
/// A peer takes another only while it holds fewer than it leaves, not counting the last third,
/// which goes one to a peer. So those that are stopped or dead cannot starve the others.
pub const SHARES: usize = 3;

/// What a provider may look at until completion, under `FI_CONTEXT2` and `FI_ASYNC_IOV`.
#[repr(C, align(64))]
struct Request {
    /// The provider's scratch space. Its address identifies the request.
    context: [usize; 8],
    descriptor: *mut c_void,
    /// An `fi_ioc` has the shape of an `iovec`, and an `fi_rma_ioc` that of an `fi_rma_iov`.
    local: [iovec; 3],
    remote: fi_rma_iov,
    inline: [u8; INLINE_SIZE],
}

/// A fixed pool of requests at fixed addresses.
pub struct Requests {
    pool: NonNull<[std::mem::MaybeUninit<Request>]>,
    purposes: Vec<Option<Purpose>>,
    /// The first `transmits` requests transmit, and the rest receive.
    transmits: usize,
    free_transmits: Vec<usize>,
    free_receives: Vec<usize>,
    /// How many transmits each peer holds.
    held: Vec<usize>,
    /// How many are kept for peers that hold none.
    reserve: usize,
    /// The descriptor of [`Self::memory`].
    pub descriptor: Option<usize>,
    /// The completion levels of sends and of writes.
    send_level: u64,
    write_level: u64,
}

impl Requests {
    /// A lone peer may hold `share` transmits.
    pub fn new(share: usize, receives: usize, send_level: u64, write_level: u64) -> Self {
        let transmits = SHARES * share;
        let count = transmits + receives;
        Self {
            pool: Box::into_non_null(Box::new_uninit_slice(count)),
            purposes: vec![None; count],
            transmits,
            free_transmits: (0..transmits).rev().collect(),
            free_receives: (transmits..count).rev().collect(),
            held: Vec::new(),
            reserve: share,
            descriptor: None,
            send_level,
            write_level,
        }
    }

    /// Opens an account for the next peer.
    pub fn add_peer(&mut self) {
        self.held.push(0);
    }

    /// The memory that inline payloads are sent from.
    pub fn memory(&self) -> (*mut u8, usize) {
        (self.pool.as_ptr().cast(), self.transmits * size_of::<Request>())
    }

    fn at(&self, index: usize) -> *mut Request {
        self.pool.as_ptr().cast::<Request>().wrapping_add(index)
    }

    /// Frees the request that a completion names. `None` for the provider's own operations.
    #[inline]
    pub fn finish(&mut self, context: *mut c_void) -> Option<Purpose> {
        let index = context.addr().wrapping_sub(self.at(0).addr()) / size_of::<Request>();
        let purpose = self.purposes.get_mut(index)?.take()?;
        match purpose.peer() {
            Some(peer) => {
                self.held[peer] -= 1;
                self.free_transmits.push(index);
            }
            None => self.free_receives.push(index),
        }
        Some(purpose)
    }

    /// Posts a receive, and returns libfabric's code.
    ///
    /// # Safety
    /// `endpoint` is open, and `buffer` stays valid until completion.
    pub unsafe fn receive(&mut self, endpoint: *mut fid_ep, buffer: Local, token: u64) -> i32 {
        const FI_ADDR_UNSPEC: fi_addr_t = u64::MAX;
        let Some(&index) = self.free_receives.last() else { return -FI_EAGAIN };
        let Local { base, len, .. } = buffer;
        let (descriptor, context) = (descriptor(buffer), self.at(index).cast());
        // SAFETY: the caller's promise; the request is unused and does not move.
        let code = unsafe {
            call!(endpoint, msg => recv(base.cast(), len, descriptor, FI_ADDR_UNSPEC, context))
        };
        if code == 0 {
            self.free_receives.pop();
            self.purposes[index] = Some(Purpose::Receive(token));
        }
        code as i32
    }

    /// Posts `work`, and returns libfabric's code.
    ///
    /// # Safety
    /// `endpoint` is open and knows `addr`; the buffers of `work` stay valid until completion.
    #[inline]
    pub unsafe fn transmit(
        &mut self,
        endpoint: *mut fid_ep,
        addr: fi_addr_t,
        work: Work<'_>,
        purpose: Purpose,
    ) -> i32 {
        let peer = purpose.peer().expect("a transmit has a peer");
        let (held, free) = (self.held[peer], self.free_transmits.len());
        let may_take = held + self.reserve < free || held == 0;
        let Some(&index) = self.free_transmits.last().filter(|_| may_take) else {
            return -FI_EAGAIN;
        };
        // SAFETY: the caller's promise, and the request is unused.
        let code = unsafe { self.start(self.at(index), endpoint, addr, work) };
        if code == 0 {
            self.free_transmits.pop();
            self.held[peer] = held + 1;
            self.purposes[index] = Some(purpose);
        }
        code as i32
    }

    /// # Safety
    /// As for [`transmit`](Self::transmit), and `request` is an unused one of the pool.
    #[inline]
    unsafe fn start(
        &self,
        request: *mut Request,
        endpoint: *mut fid_ep,
        addr: fi_addr_t,
        work: Work<'_>,
    ) -> isize {
        // SAFETY: `request` is ours to fill and does not move. The buffers are valid by the
        // caller's promise, and an atomic's is checked for length and alignment.
        unsafe {
            let stage = |payload| match payload {
                Payload::Buffer(local) => local,
                Payload::Inline(bytes) => {
                    assert!(bytes.len() <= INLINE_SIZE, "{} inline bytes", bytes.len());
                    let base = (&raw mut (*request).inline).cast::<u8>();
                    base.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                    Local { base, len: bytes.len(), descriptor: self.descriptor }
                }
            };
            let (local, remote) = match work {
                Work::Send(payload) => (stage(payload), Default::default()),
                Work::Write(payload, remote) => (stage(payload), remote),
                Work::Read(local, remote) => (local, remote),
                Work::Atomic(_, Local { base, len, .. }, _)
                    if len < ATOMIC_BUFFER || !base.cast::<u64>().is_aligned() =>
                {
                    return -libc::EINVAL as isize;
                }
                // Atomics count elements, not bytes.
                Work::Atomic(_, local, remote) => (Local { len: 1, ..local }, remote),
            };
            let piece =
                |offset| iovec { iov_base: local.base.add(offset).cast(), iov_len: local.len };
            let msg_iov = (&raw mut (*request).local).cast::<iovec>();
            let desc = &raw mut (*request).descriptor;
            let rma_iov = &raw mut (*request).remote;
            msg_iov.write(piece(0));
            desc.write(descriptor(local));
            rma_iov.write(fi_rma_iov { addr: remote.address, len: local.len, key: remote.key });
            let (context, iov_count, rma_iov_count, data) = (request.cast(), 1, 1, 0);
            let rma = fi_msg_rma {
                msg_iov,
                desc,
                iov_count,
                addr,
                rma_iov,
                rma_iov_count,
                context,
                data,
            };
            match work {
                Work::Send(_) => {
                    let message = fi_msg { msg_iov, desc, iov_count, addr, context, data };
                    call!(endpoint, msg => sendmsg(&message, FI_COMPLETION | self.send_level))
                }
                Work::Write(..) => {
                    call!(endpoint, rma => writemsg(&rma, FI_COMPLETION | self.write_level))
                }
                Work::Read(..) => call!(endpoint, rma => readmsg(&rma, FI_COMPLETION)),
                Work::Atomic(atomic, ..) => {
                    let (op, operands) = match atomic {
                        Atomic::Add(operand) => (FI_SUM, [operand, 0]),
                        Atomic::CompareSwap { expected, new } => (FI_CSWAP, [new, expected]),
                    };
                    local.base.add(8).cast::<[u64; 2]>().write(operands);
                    msg_iov.add(1).cast::<[iovec; 2]>().write([piece(8), piece(16)]);
                    let [result, operand, compare] = [0, 1, 2].map(|n| msg_iov.add(n).cast());
                    let message = fi_msg_atomic {
                        msg_iov: operand,
                        desc,
                        iov_count,
                        addr,
                        rma_iov: rma_iov.cast(),
                        rma_iov_count,
                        datatype: FI_UINT64,
                        op,
                        context,
                        data,
                    };
                    // cxi returns the old value before the new one has reached memory, unless asked.
                    let flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
                    if op == FI_SUM {
                        call!(endpoint, atomic => readwritemsg(&message, result, desc, 1, flags))
                    } else {
                        call!(endpoint, atomic =>
                            compwritemsg(&message, compare, desc, 1, result, desc, 1, flags))
                    }
                }
            }
        }
    }
}

impl Drop for Requests {
    fn drop(&mut self) {
        // SAFETY: `new` leaked this box, and the endpoint that used it is closed.
        drop(unsafe { Box::from_non_null(self.pool) });
    }
}

fn descriptor(local: Local) -> *mut c_void {
    ptr::with_exposed_provenance_mut(local.descriptor.unwrap_or(0))
}
