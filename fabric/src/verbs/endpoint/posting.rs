//! Handing work to the adapter: what it accepts, when the doorbell rings, and what is signalled.

use super::{Endpoint, MESSAGE_SIZE, fail, link};
use crate::verbs::chain::Chain;
use crate::verbs::connection::{Link, Phase};
use crate::verbs::device::Device;
use crate::verbs::request::Request;
use crate::verbs::send_queue::Slot;
use crate::{
    ATOMIC_BUFFER, Atomics, Error, Limits, Local, Payload, Peer, Posted, Remote, Result, Work,
};

impl Endpoint {
    /// Whether the adapter would take `work`. Anything else would break the connection.
    #[inline(always)]
    fn accepts(&self, work: &Work<'_>) -> bool {
        let limits = &self.limits;
        let buffer = |local: &Local, most| local.descriptor.is_some() && fits(local.len, most);
        match work {
            Work::Send(Payload::Inline(bytes)) | Work::Write(Payload::Inline(bytes), _) => {
                fits(bytes.len(), limits.inline_size)
            }
            Work::Send(Payload::Buffer(local)) => buffer(local, MESSAGE_SIZE),
            Work::Write(Payload::Buffer(local), _) | Work::Read(local, _) => {
                buffer(local, limits.transfer_size)
            }
            Work::Atomic(_, local, remote) => {
                limits.atomics != Atomics::Absent
                    && local.descriptor.is_some()
                    && local.len >= ATOMIC_BUFFER
                    && (local.base as u64 | remote.address).is_multiple_of(8)
            }
        }
    }

    /// Posts `work` if that is possible now.
    ///
    /// # Safety
    /// As for [`Fabric::post`](crate::Fabric::post).
    #[inline(always)]
    pub(super) unsafe fn submit(
        &mut self,
        peer: Peer,
        work: Work<'_>,
        slot: Slot,
        more: bool,
    ) -> bool {
        if self.chain.peer != peer {
            self.start_held();
            self.chain.peer = peer;
        }
        if self.room == 0 || !self.accepts(&work) {
            return false;
        }
        let link = self.connections.established(peer);
        let Some(link) = link.filter(|link| !link.queue.is_full()) else { return false };
        let position = link.queue.push(slot);
        self.room -= 1;
        let Self { chain, device, room, unsignalled, failure, .. } = self;
        // SAFETY: a full chain is posted at once, `accepts` has bounded inline data, which is
        // live or copied, and the caller vouches for the buffers.
        unsafe {
            chain.push(Request::Work(peer, position).id(), work, more);
            if !more || chain.is_full() {
                ring(chain, link, device, *room, unsignalled, failure);
            }
        }
        true
    }

    /// Does [`Fabric::inject`](crate::Fabric::inject).
    #[inline(always)]
    pub(super) fn submit_injected(&mut self, peer: Peer, bytes: &[u8], to: Remote) -> bool {
        let Some(link) = self.connections.established(peer) else { return false };
        // The last of the room is for a signalled request.
        if !link.queue.is_empty() || self.room <= 1 || !fits(bytes.len(), self.limits.inline_size) {
            return self.inject_held(peer, bytes, to);
        }
        // The doorbell comes first, and the accounts after it.
        let id = Request::Work(peer, link.queue.next_position()).id();
        if let Err(error) = self.chain.post_alone(&self.device, &link.pair, id, bytes, to) {
            refused(&mut self.failure, error);
        }
        link.queue.push(Slot::Silent);
        self.room -= 1;
        link.note_unsignalled(peer, &mut self.unsignalled);
        true
    }

    #[inline(never)]
    fn inject_held(&mut self, peer: Peer, bytes: &[u8], to: Remote) -> bool {
        // SAFETY: the work has no `Local`.
        unsafe { self.submit(peer, Work::Write(Payload::Inline(bytes), to), Slot::Silent, true) }
    }

    /// Explains why `work` was not posted, and starts whatever will let it be.
    #[cold]
    #[inline(never)]
    pub(super) fn refuse(&mut self, peer: Peer, work: &Work<'_>) -> Result<Posted> {
        if !self.accepts(work) {
            let Limits { device, inline_size, transfer_size, atomics, .. } = &self.limits;
            return Err(Error::Transport(format!(
                "{device} cannot do {work:?}: it takes 1 to {inline_size} bytes inline, \
                 {MESSAGE_SIZE} in a message and {transfer_size} in a transfer, from registered \
                 buffers; atomics ({atomics:?}) need {ATOMIC_BUFFER}, aligned to 8"
            )));
        }
        self.start_held();
        let Some(connection) = self.connections.named.get(peer.0 as usize) else {
            return Err(Error::Transport(format!("{peer:?} has not been named")));
        };
        if let Some(error) = &connection.lost {
            return Err(Error::clone(error));
        }
        if connection.link.as_ref().is_none_or(|link| link.phase != Phase::Established) {
            self.connections.prepare(&self.device, peer)?;
            self.connections.dial(&self.device, peer, &mut self.deferred);
        }
        Ok(Posted::Again)
    }

    #[inline]
    pub(super) fn start_held(&mut self) {
        if !self.chain.is_empty() {
            self.ring_held();
        }
    }

    #[inline(never)]
    pub(super) fn ring_held(&mut self) {
        let link = link(&mut self.connections, self.chain.peer);
        let Self { chain, device, room, unsignalled, failure, .. } = self;
        // SAFETY: held requests own their inline data, and `post`'s caller vouches for the rest.
        unsafe { ring(chain, link, device, *room, unsignalled, failure) };
    }

    /// Posts a request that does nothing but complete. There must be room, and no held work.
    pub(super) fn post_marker(&mut self, peer: Peer) {
        let position = link(&mut self.connections, peer).queue.push(Slot::Silent);
        self.room -= 1;
        self.chain.peer = peer;
        self.chain.push_marker(Request::Work(peer, position).id());
        self.ring_held();
    }

    /// Makes sure that unsignalled requests are reported even if nothing more is posted. While
    /// a completion is due anyway, the marker waits: later work may yet make it needless.
    pub(super) fn confirm_unsignalled(&mut self) {
        let mut index = 0;
        while let Some(&peer) = self.unsignalled.get(index) {
            let link = link(&mut self.connections, peer);
            if !link.queue.ends_unsignalled() {
                link.noted = false;
                self.unsignalled.swap_remove(index);
            } else if link.queue.expects_completion() || self.room == 0 {
                index += 1;
            } else {
                self.post_marker(peer);
            }
        }
    }
}

/// Posts the chain. The request that takes the last of the `room` is signalled, so that a
/// marker can always follow the others.
///
/// # Safety
/// As for [`Chain::post`].
#[inline(always)]
unsafe fn ring(
    chain: &mut Chain,
    link: &mut Link,
    device: &Device,
    room: usize,
    unsignalled: &mut Vec<Peer>,
    failure: &mut Option<Error>,
) {
    let signal = link.queue.signal(chain.awaited || room == 0);
    // SAFETY: promised by the caller.
    if let Err(error) = unsafe { chain.post(device, &link.pair, signal) } {
        refused(failure, error);
    }
    if !signal {
        link.note_unsignalled(chain.peer, unsignalled);
    }
}

#[inline(always)]
fn fits(len: usize, most: usize) -> bool {
    len.wrapping_sub(1) < most
}

#[cold]
#[inline(never)]
fn refused(failure: &mut Option<Error>, error: std::io::Error) {
    fail(failure, Error::Transport(format!("ibverbs refused a work request: {error}")));
}
