//! The endpoint: its set-up, and turning completions into events.

mod posting;

use std::mem::{self, MaybeUninit};

use slab::Slab;

use super::address::Address;
use super::alarm::{self, Alarm, Mishap};
use super::chain::{self, Chain};
use super::connection::{Connections, Link, Phase};
use super::device::{self, Device, Registration};
use super::mailbox;
use super::pinned::Pinned;
use super::request::{Completion, Request};
use super::self_test::{self, AtomicResults};
use super::send_queue::Slot;
use crate::{
    Access, Atomics, Error, Event, Fabric, Flush, Limits, Local, Options, Peer, Posted, Region,
    Remote, Result, Sleep, Work,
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
            return Err(Error::Transport(format!(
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
            chain: Chain::new(device.port.is_hardware()),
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
            let memory = Pinned::new(&endpoint.device, Access::Remote)?;
            match self_test::run(&mut endpoint, memory, options.peer_timeout)? {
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
                    self.connections.greeted(device, &greeting, events);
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
                Slot::Silent => {}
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

    unsafe fn deregister(&mut self, region: Region) {
        self.regions.remove(region.handle);
    }

    unsafe fn post(
        &mut self,
        peer: Peer,
        work: Work<'_>,
        token: u64,
        more: bool,
    ) -> Result<Posted> {
        let slot = match work {
            Work::Atomic(_, result, _) if self.reverses_atomics => {
                Slot::Reversed(token, result.base.cast())
            }
            _ => Slot::Work(token),
        };
        // SAFETY: promised by the caller.
        let accepted = unsafe { self.submit(peer, work, slot, more) };
        if accepted { Ok(Posted::Accepted) } else { self.refuse(peer, &work) }
    }

    fn inject(&mut self, peer: Peer, bytes: &[u8], to: Remote) -> bool {
        self.submit_injected(peer, bytes, to)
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
            _ => self.connections.dial(&self.device, peer, &mut self.deferred),
        }
    }
}
