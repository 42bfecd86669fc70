//! The endpoint: posting work and turning completions into events.

use std::mem::{self, MaybeUninit};

use slab::Slab;

use super::address::Address;
use super::alarm::{self, Alarm, Mishap};
use super::chain::{self, Chain};
use super::connection::{Connections, Link, Phase};
use super::device::{self, Device, Registration};
use super::mailbox;
use super::request::{Completion, Request};
use super::self_test::{self, AtomicResults};
use super::send_queue::Slot;
use crate::{
    Access, Atomics, Error, Event, Fabric, Flush, Limits, Local, Options, Payload, Peer, Posted,
    Region, Remote, Result, Sleep, Work,
};

const MESSAGE_SIZE: usize = 8 << 10;

/// Completions taken in one call to the provider.
const BATCH: usize = 32;

/// Looking for asynchronous events costs a system call, so few polls do.
const POLLS_PER_EVENT_CHECK: u32 = 1 << 14;

/// Fields drop in order: queue pairs stop before regions go, and the device goes last.
pub struct Endpoint {
    connections: Connections,
    regions: Slab<Registration>,
    alarm: Alarm,
    device: Device,
    limits: Limits,
    chain: Chain,
    /// How many more requests the completion queue has room for. A failure completes every
    /// request, signalled or not, and an overrun would destroy the queue.
    room: usize,
    /// Peers whose send queues may end unsignalled.
    unsignalled: Vec<Peer>,
    /// The token of each posted receive.
    receives: Slab<u64>,
    reverses_atomics: bool,
    /// Events that arose outside `poll`.
    deferred: Vec<Event>,
    /// What ended the endpoint. Every later `poll` repeats it.
    failure: Option<Error>,
    polls: u32,
}

// SAFETY: libibverbs objects may be used from any thread, the chain's pointers stay inside its
// own allocation, and the endpoint holds the only reference to its adapter.
unsafe impl Send for Endpoint {}

impl Endpoint {
    pub fn open(device: Device, options: &Options) -> Result<Self> {
        let alarm = Alarm::new(&device).map_err(|error| {
            Error::Transport(format!("cannot watch {} for events: {error}", device.port.name()))
        })?;
        let connections = Connections::open(&device, options.peer_timeout)?;
        let reserved = device.receive_depth + mailbox::COMPLETIONS;
        if device.completion_depth <= reserved {
            let (port, depth) = (device.port.name(), device.completion_depth);
            return Err(Error::Unavailable(format!(
                "completion queues on {port} hold {depth} entries; more than {reserved} are needed"
            )));
        }
        let limits = Limits {
            name: super::NAME.into(),
            device: device.port.name(),
            offloads_rma: true,
            registers_local: true,
            pins_memory: true,
            key_bits: None,
            inline_size: connections.inline_size,
            message_size: MESSAGE_SIZE,
            transfer_size: device.port.attributes.max_msg_sz as usize,
            receive_depth: device.receive_depth,
            flush: Flush::ReadBack,
            orders_writes: true,
            atomics: if device.has_atomics() { Atomics::Adapter } else { Atomics::Absent },
            orders_atomics: device.has_atomics(),
        };
        let mut endpoint = Self {
            connections,
            regions: Slab::new(),
            alarm,
            limits,
            chain: Chain::new(),
            room: device.completion_depth - reserved,
            unsignalled: Vec::new(),
            receives: Slab::with_capacity(device.receive_depth),
            reverses_atomics: false,
            deferred: Vec::new(),
            failure: None,
            polls: 0,
            device,
        };
        if endpoint.device.has_atomics() {
            match self_test::run(&mut endpoint, options.peer_timeout)? {
                AtomicResults::HostOrder => {}
                AtomicResults::Reversed => endpoint.reverses_atomics = true,
                AtomicResults::Wrong => {
                    (endpoint.limits.atomics, endpoint.limits.orders_atomics) =
                        (Atomics::Absent, false)
                }
            }
            endpoint.connections.forget_names();
        }
        Ok(endpoint)
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Whether the adapter would take `work`. Anything else would break the connection.
    #[inline(always)]
    fn accepts(&self, work: &Work<'_>) -> bool {
        let limits = &self.limits;
        let fits = |len: usize, most: usize| len.wrapping_sub(1) < most;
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
                    && local.len >= 8
                    && (local.base as u64 | remote.address).is_multiple_of(8)
            }
        }
    }

    /// Posts `work` if that is possible now.
    ///
    /// # Safety
    /// As for [`Fabric::post`].
    #[inline(always)]
    unsafe fn submit(&mut self, peer: Peer, work: Work<'_>, token: u64, more: bool) -> bool {
        if self.chain.peer != peer {
            self.start_held();
            self.chain.peer = peer;
        }
        let possible = self.room != 0 && self.accepts(&work);
        let connection = self.connections.named.get_mut(peer.0 as usize);
        let link = match connection.and_then(|connection| connection.link.as_deref_mut()) {
            Some(link) if possible && link.phase == Phase::Established && !link.queue.is_full() => {
                link
            }
            _ => return false,
        };
        let position = link.queue.push(match work {
            Work::Atomic(_, result, _) if self.reverses_atomics => {
                Slot::Reversed(token, result.base.cast())
            }
            _ => Slot::Work(token),
        });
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

    /// Explains why `work` was not posted, and starts whatever will let it be.
    #[cold]
    #[inline(never)]
    fn refuse(&mut self, peer: Peer, work: &Work<'_>) -> Result<Posted> {
        if !self.accepts(work) {
            let Limits { device, inline_size, transfer_size, atomics, .. } = &self.limits;
            return Err(Error::Transport(format!(
                "{device} cannot do {work:?}: it takes 1 to {inline_size} bytes inline, \
                 {MESSAGE_SIZE} in a message and {transfer_size} in a transfer, from registered \
                 buffers; atomics ({atomics:?}) must be aligned to 8 bytes"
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
            self.connections.dial(&self.device, peer)?;
            self.connections.redial(&self.device, &mut self.deferred);
        }
        Ok(Posted::Again)
    }

    #[inline]
    fn start_held(&mut self) {
        if !self.chain.is_empty() {
            self.ring_held();
        }
    }

    #[inline(never)]
    fn ring_held(&mut self) {
        let link = link(&mut self.connections, self.chain.peer);
        let Self { chain, device, room, unsignalled, failure, .. } = self;
        // SAFETY: held requests own their inline data, and `post`'s caller vouches for the rest.
        unsafe { ring(chain, link, device, *room, unsignalled, failure) };
    }

    /// Posts a request that does nothing but complete. There must be room, and no held work.
    fn post_marker(&mut self, peer: Peer) {
        let position = link(&mut self.connections, peer).queue.push(Slot::Marker);
        self.room -= 1;
        self.chain.peer = peer;
        self.chain.push_marker(Request::Work(peer, position).id());
        self.ring_held();
    }

    /// Makes sure that unsignalled requests are reported even if nothing more is posted. While
    /// a completion is due anyway, the marker waits: later work may yet make it needless.
    fn confirm_unsignalled(&mut self) {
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

    /// Does everything that is due, and says whether there were completions.
    #[inline]
    fn advance(&mut self, events: &mut Vec<Event>) -> bool {
        if !self.chain.is_empty() {
            // The caller is waiting, and a signal now saves a marker and its doorbell.
            self.chain.awaited = true;
            self.ring_held();
        }
        let mut space = [const { MaybeUninit::uninit() }; BATCH];
        let completions = self.device.poll(&mut space).unwrap_or_else(|error| {
            fail(&mut self.failure, device::failure("poll a completion queue", 0, error));
            &[]
        });
        for completion in completions {
            // SAFETY: it has just been polled.
            if let Err(error) = self.complete(unsafe { Completion::read(completion) }, events) {
                fail(&mut self.failure, error);
            }
        }
        if !self.unsignalled.is_empty() {
            self.confirm_unsignalled();
        }
        // An answer may be among the completions not yet taken.
        if self.connections.is_dialling() && completions.len() < BATCH {
            self.connections.redial(&self.device, events);
        }
        !completions.is_empty()
    }

    #[inline]
    fn complete(&mut self, completion: Completion, events: &mut Vec<Event>) -> Result<()> {
        let (device, mailbox) = (&self.device, &mut self.connections.mailbox);
        match completion.request {
            Request::Work(peer, position) => self.finish(peer, position, completion, events),
            Request::Receive(slot) => {
                let len = if completion.succeeded() { completion.detail as usize } else { 0 };
                events.push(Event::Received { token: self.receives.remove(slot as usize), len });
            }
            Request::GreetingOut(slot) => mailbox.sent(device, slot, completion)?,
            Request::GreetingIn(slot) => {
                if let Some(greeting) = mailbox.received(device, slot, completion)? {
                    self.connections.greeted(device, &greeting, events)?;
                }
            }
        }
        Ok(())
    }

    /// Reports the request at `position`, and the unsignalled ones before it, which succeeded.
    #[inline]
    fn finish(&mut self, peer: Peer, position: u32, end: Completion, events: &mut Vec<Event>) {
        let queue = &mut link(&mut self.connections, peer).queue;
        let mut failed = None;
        while let Some((slot, is_last)) = queue.pop(position) {
            self.room += 1;
            match slot {
                _ if is_last && !end.succeeded() => failed = Some(slot),
                Slot::Marker => {}
                Slot::Work(token) => events.push(Event::Done(token)),
                Slot::Reversed(token, result) => {
                    // SAFETY: the buffer is aligned, and ours until the event is reported.
                    unsafe { *result = (*result).swap_bytes() };
                    events.push(Event::Done(token));
                }
            }
        }
        if let Some(slot) = failed {
            let connection = &mut self.connections.named[peer.0 as usize];
            let error = connection.lose(Some(peer), &end.cause(&self.device), events);
            if let Slot::Work(token) | Slot::Reversed(token, _) = slot {
                events.push(Event::Failed(token, error));
            }
        }
    }

    #[cold]
    fn check_events(&mut self) {
        while let Some(mishap) = alarm::next_mishap(&self.device) {
            match mishap {
                Mishap::Connection(pair, cause) => {
                    self.connections.broke(pair, &cause, &mut self.deferred);
                }
                Mishap::Endpoint(cause) => {
                    let message = format!("{} has failed: {cause}", self.limits.device);
                    fail(&mut self.failure, Error::Transport(message));
                }
            }
        }
    }
}

/// The link of a peer to which work has been posted.
#[inline]
fn link(connections: &mut Connections, peer: Peer) -> &mut Link {
    connections.named[peer.0 as usize].link.as_mut().expect("work is posted only on a link")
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
        fail(failure, Error::Transport(format!("ibverbs refused a work request: {error}")));
    }
    if !signal && !mem::replace(&mut link.noted, true) {
        unsignalled.push(chain.peer);
    }
}

#[cold]
fn fail(failure: &mut Option<Error>, error: Error) {
    failure.get_or_insert(error);
}

impl Fabric for Endpoint {
    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn address(&self) -> &[u8] {
        bytemuck::bytes_of(&self.connections.address)
    }

    fn connect(&mut self, address: &[u8]) -> Result<Peer> {
        let peer = self.connections.name(Address::parse(address)?, &mut self.deferred)?;
        self.unsignalled.reserve(self.connections.named.len() - self.unsignalled.len());
        Ok(peer)
    }

    unsafe fn register(
        &mut self,
        base: *mut u8,
        len: usize,
        access: Access,
        _key: u64,
    ) -> Result<Region> {
        // SAFETY: promised by the caller.
        let registration = unsafe { self.device.register(base, len, access) }?;
        let descriptor = registration.local_key as usize;
        let remote = Remote { address: base as u64, key: registration.remote_key.into() };
        Ok(Region { handle: self.regions.insert(registration), descriptor, remote })
    }

    fn deregister(&mut self, region: Region) {
        self.regions.remove(region.handle);
    }

    unsafe fn post(
        &mut self,
        peer: Peer,
        work: Work<'_>,
        token: u64,
        more: bool,
    ) -> Result<Posted> {
        // SAFETY: promised by the caller.
        let accepted = unsafe { self.submit(peer, work, token, more) };
        if accepted { Ok(Posted::Accepted) } else { self.refuse(peer, &work) }
    }

    fn write_inline(
        &mut self,
        peer: Peer,
        bytes: &[u8],
        to: Remote,
        token: u64,
        more: bool,
    ) -> bool {
        // SAFETY: the work has no `Local`.
        unsafe { self.submit(peer, Work::Write(Payload::Inline(bytes), to), token, more) }
    }

    unsafe fn post_receive(&mut self, buffer: Local, token: u64) -> Result<()> {
        let depth = self.limits.receive_depth;
        if self.receives.len() == depth || buffer.descriptor.is_none() || buffer.len < MESSAGE_SIZE
        {
            return Err(Error::Transport(format!(
                "cannot receive into {buffer:?}: the limit is {depth} registered buffers of \
                 {MESSAGE_SIZE} bytes, and {} are posted",
                self.receives.len()
            )));
        }
        let slot = self.receives.vacant_entry();
        let segment = chain::segment(Local { len: MESSAGE_SIZE, ..buffer });
        // SAFETY: promised by the caller.
        unsafe { self.device.post_receive(None, Request::Receive(slot.key() as u32), segment) }
            .map_err(|error| Error::Transport(format!("ibverbs refused a receive: {error}")))?;
        slot.insert(token);
        Ok(())
    }

    fn poll(&mut self, events: &mut Vec<Event>) -> Result<()> {
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(POLLS_PER_EVENT_CHECK) {
            self.check_events();
        }
        if !self.deferred.is_empty() {
            events.append(&mut self.deferred);
        }
        self.advance(events);
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn arm(&mut self) -> Sleep {
        self.check_events();
        let alarm = self.alarm.set(&self.device, self.connections.deadline());
        let mut deferred = mem::take(&mut self.deferred);
        let completed = self.advance(&mut deferred);
        self.deferred = deferred;
        match alarm {
            _ if completed || !self.deferred.is_empty() || self.failure.is_some() => Sleep::Busy,
            Ok(descriptor) => Sleep::Until(descriptor),
            Err(_) => Sleep::Briefly,
        }
    }

    fn probe(&mut self, peer: Peer) {
        self.start_held();
        self.check_events();
        let Some(connection) = self.connections.named.get(peer.0 as usize) else { return };
        match connection.link.as_deref() {
            Some(Link { phase: Phase::Broken, .. }) => {}
            Some(Link { phase: Phase::Established, queue, .. }) => {
                // Outstanding work is a probe already.
                if queue.is_empty() && self.room != 0 {
                    self.post_marker(peer);
                }
            }
            _ => match self.connections.dial(&self.device, peer) {
                Ok(()) => self.connections.redial(&self.device, &mut self.deferred),
                Err(error) => fail(&mut self.failure, error),
            },
        }
    }
}
