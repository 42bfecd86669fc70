//! Naming work requests, and handing them to the adapter.

use std::mem::MaybeUninit;
use std::{io, ptr};

use super::device::{Device, QueuePair};
use super::sys;
use crate::Peer;
use crate::text::text;

/// What a completion is about. A failed one says nothing else, so all of it is in the `wr_id`.
#[derive(Clone, Copy)]
pub enum Request {
    /// Work on a peer, with its position in that peer's send queue.
    Work(Peer, u32),
    /// A slot of the shared receive queue.
    Receive(u32),
    /// Slots of the mailbox.
    GreetingIn(u32),
    GreetingOut(u32),
}

const RECEIVE: u32 = u32::MAX;
const GREETING_IN: u32 = u32::MAX - 1;
const GREETING_OUT: u32 = u32::MAX - 2;

impl Request {
    #[inline]
    pub fn id(self) -> u64 {
        let (queue, slot) = match self {
            Self::Work(Peer(peer), position) => (peer, position),
            Self::Receive(slot) => (RECEIVE, slot),
            Self::GreetingIn(slot) => (GREETING_IN, slot),
            Self::GreetingOut(slot) => (GREETING_OUT, slot),
        };
        u64::from(queue) << 32 | u64::from(slot)
    }

    #[inline]
    pub fn from_id(id: u64) -> Self {
        match ((id >> 32) as u32, id as u32) {
            (RECEIVE, slot) => Self::Receive(slot),
            (GREETING_IN, slot) => Self::GreetingIn(slot),
            (GREETING_OUT, slot) => Self::GreetingOut(slot),
            (peer, position) => Self::Work(Peer(peer), position),
        }
    }
}

/// Stands in for the inline functions of verbs.h. libibverbs fills every entry of a context's
/// table that they use, with a stub if the provider has none, so `unwrap` never fails.
impl Device {
    /// Posts a list of requests and rings the doorbell once.
    ///
    /// # Safety
    /// The list is well formed, and its memory stays valid until each request completes.
    #[inline]
    pub unsafe fn post_send(
        &self,
        pair: &QueuePair,
        list: *mut sys::ibv_send_wr,
    ) -> io::Result<()> {
        let mut refused = MaybeUninit::uninit();
        let post = self.operations.post_send.unwrap();
        // SAFETY: promised by the caller.
        sys::check(unsafe { post(pair.as_ptr(), list, refused.as_mut_ptr()) })
    }

    /// Offers `buffer` to `pair`, or else to the shared receive queue.
    ///
    /// # Safety
    /// The buffer stays valid until the request completes.
    pub unsafe fn post_receive(
        &self,
        pair: Option<&QueuePair>,
        request: Request,
        mut buffer: sys::ibv_sge,
    ) -> io::Result<()> {
        let (wr_id, next) = (request.id(), ptr::null_mut());
        let request = &mut sys::ibv_recv_wr { wr_id, next, sg_list: &mut buffer, num_sge: 1 };
        let refused = &mut ptr::null_mut();
        let sys::ibv_context_ops { post_recv, post_srq_recv, .. } = &self.operations;
        // SAFETY: the queues are live, and the caller vouches for the buffer.
        sys::check(unsafe {
            match pair {
                Some(pair) => post_recv.unwrap()(pair.as_ptr(), request, refused),
                None => post_srq_recv.unwrap()(self.receives.as_ptr(), request, refused),
            }
        })
    }

    /// Moves the oldest completions into `space`.
    #[inline]
    pub fn poll<'a>(
        &self,
        space: &'a mut [MaybeUninit<sys::ibv_wc>],
    ) -> io::Result<&'a [MaybeUninit<sys::ibv_wc>]> {
        let (poll, queue) = (self.operations.poll_cq.unwrap(), self.completions.as_ptr());
        // SAFETY: the queue is live, and `space` has the length stated.
        let count = unsafe { poll(queue, space.len() as i32, space.as_mut_ptr().cast()) };
        match usize::try_from(count) {
            Ok(count) => Ok(&space[..count]),
            Err(_) => Err(io::Error::other(format!("status {count}"))),
        }
    }

    /// Asks for one event on the completion channel when the next completion arrives.
    pub fn request_notification(&self) -> io::Result<()> {
        let notify = self.operations.req_notify_cq.unwrap();
        // SAFETY: the queue is live.
        sys::check(unsafe { notify(self.completions.as_ptr(), 0) })
    }
}

/// The fields of a completion that are defined whatever it is about, and a receive's length.
#[derive(Clone, Copy)]
pub struct Completion {
    pub request: Request,
    pub status: sys::ibv_wc_status,
    /// The vendor's code after a failure, and the length of a message that was received.
    pub detail: u32,
}

impl Completion {
    /// # Safety
    /// [`Device::poll`] returned `entry`. Providers leave its other fields unwritten.
    #[inline]
    pub unsafe fn read(entry: &MaybeUninit<sys::ibv_wc>) -> Self {
        let entry = entry.as_ptr();
        // SAFETY: these are the fields that ibv_poll_cq(3) defines in each case.
        unsafe {
            let (request, status) = (Request::from_id((*entry).wr_id), (*entry).status);
            let detail = match request {
                _ if status != sys::IBV_WC_SUCCESS => (*entry).vendor_err,
                Request::Receive(_) | Request::GreetingIn(_) => (*entry).byte_len,
                _ => 0,
            };
            Self { request, status, detail }
        }
    }

    pub fn succeeded(&self) -> bool {
        self.status == sys::IBV_WC_SUCCESS
    }

    /// Why the request failed.
    #[cold]
    pub fn cause(&self, device: &Device) -> String {
        // SAFETY: the library returns a static string for every value.
        let status = unsafe { text((device.library.ibv_wc_status_str)(self.status)) };
        let meaning = match self.status {
            sys::IBV_WC_RETRY_EXC_ERR => ": the peer has ended or cannot be reached",
            sys::IBV_WC_REM_ACCESS_ERR => ": the key is stale or the range is outside its region",
            _ => "",
        };
        format!("{status} (vendor code {:#x}){meaning}", self.detail)
    }
}
