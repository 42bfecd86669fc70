//! Work requests to one peer, gathered so that one doorbell starts them all.

use std::{io, ptr};

use super::device::{Device, QueuePair};
use super::sys;
use crate::{Atomic, Local, Payload, Peer, Remote, Work};

const LENGTH: usize = 32;

/// The entry after those of the chain stands ready as an inline write.
const ALONE: usize = LENGTH;

type Entries = [Entry; LENGTH + 1];

/// The most inline data that leaves an mlx5 write within four 64-byte blocks.
pub const MAX_INLINE: usize = 220;

#[repr(C)]
struct Entry {
    request: sys::ibv_send_wr,
    buffer: sys::ibv_sge,
    /// A copy of inline data that is held back.
    inline: [u8; MAX_INLINE],
}

pub struct Chain {
    /// [`Entries`], linked once and for all. A raw pointer, since they point at each other.
    entries: *mut Entry,
    len: usize,
    atomic_flags: u32,
    /// Whom the requests are for, if there are any.
    pub peer: Peer,
    /// Whether a request holds a buffer or is a message, so that its end should be seen soon.
    pub awaited: bool,
}

impl Chain {
    /// An adapter may let an atomic overtake earlier ones unless it is fenced. Software devices
    /// keep the order anyway, and Soft-RoCE's fence can leave a request waiting for ever.
    pub fn new(is_hardware: bool) -> Self {
        let atomic_flags = if is_hardware { sys::IBV_SEND_FENCE } else { 0 };
        // SAFETY: zeros are valid for C structures and bytes.
        let entries: Box<Entries> = unsafe { Box::new_zeroed().assume_init() };
        let entries = Box::into_raw(entries).cast::<Entry>();
        for index in 0..LENGTH {
            // SAFETY: in bounds. `post` cuts the chain where it ends.
            unsafe {
                let entry = entries.add(index);
                (*entry).request.next = entry.add(1).cast();
                (*entry).request.sg_list = &raw mut (*entry).buffer;
            }
        }
        // SAFETY: in bounds.
        unsafe {
            let alone = entries.add(ALONE);
            (*alone).carry(sys::IBV_WR_RDMA_WRITE, Payload::Inline(&[]), false);
            (*alone).request.sg_list = &raw mut (*alone).buffer;
        }
        Self { entries, len: 0, atomic_flags, peer: Peer(0), awaited: false }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.len == LENGTH
    }

    /// Appends `work`. With `held`, inline data is copied.
    ///
    /// # Safety
    /// The chain is not full, and inline data is at most [`MAX_INLINE`] bytes.
    #[inline(always)]
    pub unsafe fn push(&mut self, id: u64, work: Work<'_>, held: bool) {
        // SAFETY: the chain is not full, and the adapter does not keep entries after `post`.
        let entry = unsafe { &mut *self.entries.add(self.len) };
        self.len += 1;
        entry.request.wr_id = id;
        match work {
            Work::Send(payload) => {
                entry.carry(sys::IBV_WR_SEND, payload, held);
                self.awaited = true;
            }
            Work::Write(payload, remote) => {
                entry.carry(sys::IBV_WR_RDMA_WRITE, payload, held);
                entry.aim(remote);
                self.awaited |= matches!(payload, Payload::Buffer(_));
            }
            Work::Read(local, remote) => {
                entry.describe(sys::IBV_WR_RDMA_READ, 0, segment(local));
                entry.aim(remote);
                self.awaited = true;
            }
            Work::Atomic(atomic, local, remote) => {
                let (opcode, compare_add, swap) = match atomic {
                    Atomic::Add(value) => (sys::IBV_WR_ATOMIC_FETCH_AND_ADD, value, 0),
                    Atomic::CompareSwap { expected, new } => {
                        (sys::IBV_WR_ATOMIC_CMP_AND_SWP, expected, new)
                    }
                };
                entry.describe(opcode, self.atomic_flags, segment(Local { len: 8, ..local }));
                entry.request.wr.atomic.remote_addr = remote.address;
                entry.request.wr.atomic.rkey = remote.key as u32;
                entry.request.wr.atomic.compare_add = compare_add;
                entry.request.wr.atomic.swap = swap;
                self.awaited = true;
            }
        }
    }

    /// Appends an empty write, which needs no key and which the peer's adapter acknowledges alone.
    pub fn push_marker(&mut self, id: u64) {
        assert!(!self.is_full());
        // SAFETY: there is room, and the entry just pushed is in bounds.
        unsafe {
            self.push(id, Work::Write(Payload::Inline(&[]), Remote::default()), false);
            let request = &mut (*self.entries.add(self.len - 1)).request;
            (request.num_sge, request.send_flags) = (0, 0);
        }
        self.awaited = true;
    }

    /// Posts one unsignalled inline write, whatever the chain holds.
    #[inline(always)]
    pub fn post_alone(
        &mut self,
        device: &Device,
        pair: &QueuePair,
        id: u64,
        bytes: &[u8],
        to: Remote,
    ) -> io::Result<()> {
        // SAFETY: the entry is in bounds and well formed, and its data is copied during the call.
        unsafe {
            let entry = self.entries.add(ALONE);
            (*entry).request.wr_id = id;
            (*entry).buffer.addr = bytes.as_ptr() as u64;
            (*entry).buffer.length = bytes.len() as u32;
            (*entry).aim(to);
            device.post_send(pair, entry.cast())
        }
    }

    /// Posts the requests, the last one with a completion if `signal`, and empties the chain.
    ///
    /// # Safety
    /// The chain is not empty, inline data that was not held is still live, and every other
    /// buffer stays valid until its request completes.
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        device: &Device,
        pair: &QueuePair,
        signal: bool,
    ) -> io::Result<()> {
        // SAFETY: the last entry is in bounds, and the caller vouches for the buffers.
        unsafe {
            let last = self.entries.add(self.len - 1);
            (self.len, self.awaited) = (0, false);
            if signal {
                (*last).request.send_flags |= sys::IBV_SEND_SIGNALED;
            }
            (*last).request.next = ptr::null_mut();
            let posted = device.post_send(pair, self.entries.cast());
            (*last).request.next = last.add(1).cast();
            posted
        }
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        // SAFETY: `new` made this pointer from such a box.
        drop(unsafe { Box::from_raw(self.entries.cast::<Entries>()) });
    }
}

impl Entry {
    #[inline(always)]
    fn describe(&mut self, opcode: sys::ibv_wr_opcode, flags: u32, buffer: sys::ibv_sge) {
        (self.request.num_sge, self.request.opcode, self.request.send_flags) = (1, opcode, flags);
        self.buffer = buffer;
    }

    #[inline(always)]
    fn carry(&mut self, opcode: sys::ibv_wr_opcode, payload: Payload<'_>, held: bool) {
        match payload {
            Payload::Buffer(local) => self.describe(opcode, 0, segment(local)),
            Payload::Inline(bytes) => {
                let mut addr = bytes.as_ptr() as u64;
                if held {
                    self.inline[..bytes.len()].copy_from_slice(bytes);
                    addr = self.inline.as_ptr() as u64;
                }
                let buffer = sys::ibv_sge { addr, length: bytes.len() as u32, lkey: 0 };
                self.describe(opcode, sys::IBV_SEND_INLINE, buffer);
            }
        }
    }

    #[inline(always)]
    fn aim(&mut self, remote: Remote) {
        self.request.wr.rdma.remote_addr = remote.address;
        self.request.wr.rdma.rkey = remote.key as u32;
    }
}

/// `local` as the adapter wants it. The endpoint has checked its length and descriptor.
#[inline(always)]
pub fn segment(local: Local) -> sys::ibv_sge {
    let lkey = local.descriptor.unwrap_or_default() as u32;
    sys::ibv_sge { addr: local.base as u64, length: local.len as u32, lkey }
}
