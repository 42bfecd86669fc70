//! [`Fabric`] on a libfabric endpoint.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::ptr::null_mut;

use bytemuck::{bytes_of, pod_read_unaligned};

use super::info::Info;
use super::knock::{Attention, Knocker};
use super::library::Library;
use super::liveness::{Beacon, Liveness, Pulse};
use super::objects::{Objects, blame_pinning};
use super::process::Snapshot;
use super::provider::{ACCESS_ORDER, ATOMIC_ORDER, Class, Provider, WRITE_ORDER};
use super::requests::{INLINE_SIZE, Purpose, Requests, SHARES};
use super::sys::*;
use crate::text::text;
use crate::*;

/// The most transmits to one peer, and the most receives, that are outstanding at once.
const DEPTH: usize = 256;
/// The most completions that one poll takes.
const BATCH: usize = 64;

struct Contact {
    address: fi_addr_t,
    pulse: Pulse,
    knocker: Knocker,
}

pub struct Endpoint {
    /// First, so that the provider lets go of the other fields before they are freed.
    objects: Objects,
    requests: Requests,
    liveness: Liveness,
    /// `None` where targets need no knock.
    attention: Option<Attention>,
    limits: Limits,
    address: Vec<u8>,
    contacts: Vec<Contact>,
    peers: HashMap<Box<[u8]>, Peer>,
    /// Receives that the provider has turned away, as cxi does during flow control.
    deferred: Vec<(Local, u64)>,
    /// What the next poll reports besides completions.
    events: Vec<Event>,
    /// Whether the provider has turned work away since the last `arm`.
    refused: bool,
    /// Whether naming a peer can make the provider install signal handlers.
    guards_connect: bool,
}

// SAFETY: under `FI_THREAD_DOMAIN` any thread may use the objects, one at a time, and every
// pointer here is to memory that the endpoint owns or has been lent.
unsafe impl Send for Endpoint {}

impl Endpoint {
    pub fn open(
        library: Library,
        provider: &'static Provider,
        mut info: Info,
        options: &Options,
        guess_ip: fn() -> Option<IpAddr>,
    ) -> Result<Self> {
        if provider.takes_job_key && options.job_key != [0; 16] {
            info.set_job_key(&options.job_key);
        }
        let (share, receives) = (info.transmit().size.min(DEPTH), info.receive().size.min(DEPTH));
        // TCP has no cheaper proof of arrival than a reply.
        let send_level =
            if provider.class == Class::Tcp { FI_INJECT_COMPLETE } else { FI_TRANSMIT_COMPLETE };
        let write_level =
            if provider.flush == Flush::Completion { FI_DELIVERY_COMPLETE } else { send_level };
        let objects =
            Objects::open(library, provider, info, options.peers, SHARES * share + receives)?;
        let naps = !provider.offloads_rma && !provider.wakes;
        let mut endpoint = Self {
            limits: limits(&objects, provider, receives),
            address: objects.name(MAX_ADDRESS - size_of::<Beacon>())?,
            objects,
            requests: Requests::new(share, receives, send_level, write_level),
            liveness: Liveness::new(),
            attention: naps.then(Attention::default),
            contacts: Vec::new(),
            peers: HashMap::new(),
            deferred: Vec::new(),
            events: Vec::new(),
            refused: false,
            guards_connect: provider.class == Class::OnRequest,
        };
        let (base, len) = endpoint.requests.memory();
        // SAFETY: the requests outlive the objects.
        let region = unsafe { endpoint.objects.register_own(base, len, Access::Source) }?;
        endpoint.requests.descriptor = Some(region.descriptor);
        let guess = || provider.retries_for_ever.then(guess_ip).flatten();
        // SAFETY: so does the liveness.
        let beacon =
            unsafe { endpoint.liveness.light_beacon(&mut endpoint.objects, guess, naps, options) }?;
        endpoint.address.extend(bytes_of(&beacon));
        Ok(endpoint)
    }

    /// Tells a peer that it has `bytes` more to serve.
    fn knock(&mut self, peer: Peer, bytes: usize) {
        let Contact { address, pulse, knocker } = &mut self.contacts[peer.0 as usize];
        let endpoint = self.objects.endpoint.get();
        knocker.announce(bytes, |word| {
            let write = Work::Write(Payload::Inline(word), pulse.door());
            // SAFETY: the write has no buffer of ours.
            unsafe { self.requests.transmit(endpoint, *address, write, Purpose::Knock(peer)) == 0 }
        });
    }

    /// Notes the peers that the watch has lost, for the next poll to report.
    #[inline]
    fn look_at_watch(&mut self) {
        if let Some(watch) = &mut self.liveness.watch {
            watch.look(|peer, why| {
                lose(&mut self.contacts, peer, Error::Transport(why), &mut self.events);
            });
        }
    }

    /// Takes the error at the head of the completion queue.
    #[cold]
    fn take_error(&mut self, events: &mut Vec<Event>) -> Result<()> {
        let (library, queue) = (self.objects.library, self.objects.queue.get());
        // Some providers copy out their own, longer version of the entry.
        let mut entries = [fi_cq_err_entry::default(); 2];
        // SAFETY: `err_data_size` is 0, so the provider keeps the details in its own buffer.
        let code = unsafe { call!(queue, ops => readerr(entries.as_mut_ptr(), 0)) } as i32;
        match code {
            1.. => {}
            _ if code == 0 || code == -FI_EAGAIN => return Ok(()),
            _ => return library.check("fi_cq_readerr", code),
        }
        let [entry, _] = entries;
        let error = || {
            let mut action = format!("{} failed", self.limits.name);
            // Over sockets the provider's code is a stale `errno`.
            if entry.prov_errno != 0 && self.objects.provider.class != Class::Tcp {
                // SAFETY: `err_data` is valid until the queue is next read.
                let detail = unsafe {
                    let (number, data) = (entry.prov_errno, entry.err_data);
                    text(call!(queue, ops => strerror(number, data, null_mut(), 0)))
                };
                action += &format!(" with \"{detail}\"");
            }
            blame_pinning(self.objects.provider, -entry.err, 0, library.error(&action, entry.err))
        };
        match self.requests.finish(entry.op_context) {
            Some(Purpose::Work(_, token)) => events.push(Event::Failed(token, error())),
            Some(Purpose::Receive(token)) => events.push(Event::Received { token, len: 0 }),
            Some(Purpose::Probe(peer)) => lose(&mut self.contacts, peer, error(), events),
            // The work that it announced fails too.
            Some(Purpose::Knock(peer)) => self.contacts[peer.0 as usize].knocker.knocked(),
            None if entry.err == FI_EOVERRUN as i32 => return Err(error()),
            // rxm reports the loss of its own buffers when any peer disconnects.
            None => {}
        }
        Ok(())
    }

    #[cold]
    fn not_posted(&mut self, code: i32, token: u64) -> Posted {
        if code == -FI_EAGAIN {
            self.refused = true;
            return Posted::Again;
        }
        let error = self.objects.library.error(&format!("{} failed", self.limits.name), code);
        // rxm pins its own buffers when they are first needed.
        let error = blame_pinning(self.objects.provider, code, 0, error);
        self.events.push(Event::Failed(token, error));
        Posted::Accepted
    }
}

impl Fabric for Endpoint {
    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn address(&self) -> &[u8] {
        &self.address
    }

    fn connect(&mut self, address: &[u8]) -> Result<Peer> {
        if let Some(&peer) = self.peers.get(address) {
            return Ok(peer);
        }
        let (found, expected) = (address.len(), self.address.len());
        let (name, beacon) = address.split_at(found.saturating_sub(size_of::<Beacon>()));
        let is_whole = match self.objects.info.has_text_names() {
            true => found <= MAX_ADDRESS && name.last() == Some(&0),
            false => found == expected,
        };
        if !is_whole {
            return Err(Error::Transport(format!(
                "a peer's address of {found} bytes does not suit {} on {}; ours has {expected}",
                self.limits.name, self.limits.device
            )));
        }
        let _snapshot = self.guards_connect.then(Snapshot::take);
        // SAFETY: the name is terminated text, or as long as ours.
        let inserted = unsafe { self.objects.insert(name) }?;
        let peer = Peer(self.contacts.len() as u32);
        self.contacts.push(Contact {
            address: inserted,
            pulse: Pulse::new(pod_read_unaligned(beacon), self.objects.provider.aborts_connecting),
            knocker: Knocker::default(),
        });
        self.requests.add_peer();
        self.peers.insert(address.into(), peer);
        Ok(peer)
    }

    unsafe fn register(
        &mut self,
        base: *mut u8,
        len: usize,
        access: Access,
        key: u64,
    ) -> Result<Region> {
        // SAFETY: the caller's promise.
        unsafe { self.objects.register(base, len, access, key) }
    }

    unsafe fn deregister(&mut self, region: Region) {
        self.objects.deregister(region);
    }

    // `FI_MORE` would oblige us to post again, which a mere poll cannot do, so `more` is unused.
    unsafe fn post(&mut self, peer: Peer, work: Work<'_>, token: u64, _: bool) -> Result<Posted> {
        let contact = &mut self.contacts[peer.0 as usize];
        let code = match work {
            _ if contact.pulse.is_lost => -libc::EHOSTUNREACH,
            Work::Atomic(..) if self.limits.atomics == Atomics::Absent => -libc::EOPNOTSUPP,
            // SAFETY: the caller's promise; the address came from this endpoint's vector.
            _ => unsafe {
                let endpoint = self.objects.endpoint.get();
                self.requests.transmit(endpoint, contact.address, work, Purpose::Work(peer, token))
            },
        };
        if code != 0 {
            return Ok(self.not_posted(code, token));
        }
        contact.pulse.is_hazardous = false;
        if self.attention.is_some() {
            match work {
                Work::Send(_) => {}
                Work::Write(Payload::Inline(bytes), _) => self.knock(peer, bytes.len()),
                Work::Write(Payload::Buffer(local), _)
                | Work::Read(local, _)
                | Work::Atomic(_, local, _) => self.knock(peer, local.len),
            }
        }
        Ok(Posted::Accepted)
    }

    unsafe fn post_receive(&mut self, buffer: Local, token: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        let code = unsafe { self.requests.receive(self.objects.endpoint.get(), buffer, token) };
        if code == -FI_EAGAIN {
            self.deferred.push((buffer, token));
            return Ok(());
        }
        self.objects.library.check("fi_recv", code)
    }

    fn poll(&mut self, events: &mut Vec<Event>) -> Result<()> {
        if !self.deferred.is_empty() {
            for (buffer, token) in std::mem::take(&mut self.deferred) {
                // SAFETY: the promise made when the buffer was first offered.
                unsafe { self.post_receive(buffer, token) }?;
            }
        }
        let mut entries = [MaybeUninit::<fi_cq_msg_entry>::uninit(); BATCH];
        // SAFETY: the queue has this format, and there is room for `BATCH` entries.
        let count = unsafe {
            call!(self.objects.queue.get(), ops => read(entries.as_mut_ptr().cast(), BATCH))
        };
        for entry in &entries[..count.max(0) as usize] {
            let entry = entry.as_ptr();
            // SAFETY: the provider filled the entry, though the length only for a receive.
            match self.requests.finish(unsafe { (*entry).op_context }) {
                Some(Purpose::Work(_, token)) => events.push(Event::Done(token)),
                Some(Purpose::Receive(token)) => {
                    // SAFETY: as above.
                    events.push(Event::Received { token, len: unsafe { (*entry).len } });
                }
                Some(Purpose::Probe(peer)) => {
                    self.liveness.read_finished(peer, &mut self.contacts[peer.0 as usize].pulse)
                }
                Some(Purpose::Knock(peer)) => {
                    self.contacts[peer.0 as usize].knocker.knocked();
                    self.knock(peer, 0);
                }
                None => {}
            }
        }
        if count <= 0 {
            match -count as i32 {
                0 | FI_EAGAIN => {}
                code if code == FI_EAVAIL as i32 => self.take_error(events)?,
                code => return Err(self.objects.library.error("fi_cq_read", code)),
            }
            self.look_at_watch();
            if let Some(mishaps) = &mut self.objects.mishaps {
                mishaps.look(&self.objects.library)?;
            }
            if self.attention.as_mut().is_some_and(|it| it.is_wanted(self.liveness.door())) {
                events.push(Event::Serving);
            }
        }
        if !self.events.is_empty() {
            events.append(&mut self.events);
        }
        Ok(())
    }

    fn arm(&mut self) -> Sleep {
        if !self.events.is_empty() {
            return Sleep::Busy;
        }
        // Nothing signals that a connection is up or a full queue has room.
        match (self.objects.arm(), std::mem::take(&mut self.refused) || !self.deferred.is_empty()) {
            (Sleep::Until(_), true) => Sleep::Briefly,
            (sleep, _) => sleep,
        }
    }

    fn probe(&mut self, peer: Peer) {
        let Contact { address, pulse, .. } = &mut self.contacts[peer.0 as usize];
        if pulse.is_lost {
            return;
        }
        if let Some(read) = self.liveness.probe(peer, pulse) {
            let endpoint = self.objects.endpoint.get();
            // SAFETY: the read's buffer outlives the endpoint, and nobody looks at it.
            match -unsafe { self.requests.transmit(endpoint, *address, read, Purpose::Probe(peer)) }
            {
                0 => pulse.read_started(),
                FI_EAGAIN | FI_ENOMEM => {}
                code => {
                    let error = self.objects.library.error("probing it", code);
                    lose(&mut self.contacts, peer, error, &mut self.events);
                }
            }
        }
        self.look_at_watch();
    }
}

fn lose(contacts: &mut [Contact], peer: Peer, error: Error, events: &mut Vec<Event>) {
    if !std::mem::replace(&mut contacts[peer.0 as usize].pulse.is_lost, true) {
        events.push(Event::Lost(peer, error));
    }
}

fn limits(objects: &Objects, provider: &Provider, receive_depth: usize) -> Limits {
    let (device, sizes) = (objects.info.device(), objects.info.endpoint());
    let orders = |bits| objects.info.transmit().msg_order & provider.order & bits == bits;
    let transfer_size = sizes.max_msg_size.min(1 << 30);
    let ordered_size = sizes.max_order_raw_size.min(sizes.max_order_war_size);
    let atomics = if provider.atomics != Atomics::Absent && objects.has_atomics() {
        provider.atomics
    } else {
        Atomics::Absent
    };
    Limits {
        name: device.transport,
        device: device.name,
        offloads_rma: provider.offloads_rma,
        registers_local: objects.info.needs(FI_MR_LOCAL),
        pins_memory: provider.pins_memory,
        key_bits: objects.key_bits(),
        inline_size: INLINE_SIZE,
        message_size: provider.message_size.min(transfer_size),
        transfer_size,
        receive_depth,
        flush: provider.flush,
        orders_writes: orders(WRITE_ORDER) && sizes.max_order_waw_size >= transfer_size,
        atomics,
        orders_atomics: atomics != Atomics::Absent
            && (orders(ATOMIC_ORDER) || orders(ACCESS_ORDER))
            && ordered_size.min(sizes.max_order_waw_size) >= 8,
    }
}
