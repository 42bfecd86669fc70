//! Floors between nodes: reads and writes on an endpoint of their own, with no engine above it.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::Result;
use rma_core::Team;
use rma_fabric::{
    Access, Event, Fabric, Flush, Local, MAX_ADDRESS, Options, Payload, Peer, Posted, Remote, Work,
};

use crate::buffer::Buffer;
use crate::pattern::{Operation, Pattern, Turns};
use crate::timing::{Trial, spin_until, time};

/// Any key will do, since the endpoint has one region.
const KEY: u64 = 1;

pub fn describe(pattern: Pattern) -> &'static str {
    match pattern.operation {
        Operation::Put | Operation::Accumulate => "bare write, remotely complete",
        Operation::GetAccumulate => "bare write + bare read",
        Operation::Get | Operation::FetchAndOp | Operation::CompareAndSwap => "bare read",
    }
}

/// An endpoint connected to the other rank's.
pub struct Wire {
    rank: usize,
    endpoint: RefCell<Endpoint>,
}

struct Endpoint {
    // Declared before `memory`, so that it has let go of it when that is freed.
    fabric: Box<dyn Fabric>,
    /// The blocks that work reads and fills, those that the peer accesses, and one message.
    memory: Buffer,
    span: usize,
    descriptor: usize,
    peer: Peer,
    remote: Remote,
    events: Vec<Event>,
    outstanding: usize,
    messages: usize,
}

impl Wire {
    pub fn open(options: &Options, pair: &Team, span: usize) -> Result<Self> {
        let span = span.next_multiple_of(crate::buffer::PAGE);
        let mut fabric = rma_fabric::open(options)?;
        let memory = Buffer::new(2 * span + fabric.limits().message_size, None)?;
        let bytes = memory.bytes();
        // SAFETY: `Endpoint` drops the fabric before the memory, and nobody knows the key earlier.
        let region = unsafe { fabric.register(bytes.base(), bytes.len(), Access::Remote, KEY) }?;

        let mut address = fabric.address().to_vec();
        let own = [address.len() as u64, region.remote.address + span as u64, region.remote.key];
        address.resize(MAX_ADDRESS, 0);
        let other = 1 - pair.rank();
        let [len, first, key] = pair.allgather(&[own])?[other];
        let addresses = pair.allgather(&address)?;
        let peer = fabric.connect(&addresses[other * MAX_ADDRESS..][..len as usize])?;

        let mut endpoint = Endpoint {
            fabric,
            memory,
            span,
            descriptor: region.descriptor,
            peer,
            remote: Remote { address: first, key },
            events: Vec::new(),
            outstanding: 0,
            messages: 0,
        };
        endpoint.post_receive()?;
        endpoint.meet()?;
        Ok(Self { rank: pair.rank(), endpoint: RefCell::new(endpoint) })
    }

    pub fn trial(&self, pattern: Pattern) -> Trial<'_> {
        // The transport has no turns to hand over, so rank 0 takes both.
        let bursts = match (pattern.turns, self.rank) {
            (Turns::Alternating, 0) => 2,
            (Turns::Both, _) | (_, 0) => 1,
            _ => 0,
        };
        Box::new(move |steps| {
            let endpoint = &mut *self.endpoint.borrow_mut();
            let elapsed = time(steps * bursts, || endpoint.burst(pattern))?;
            endpoint.meet()?;
            Ok(if bursts == 0 { Duration::ZERO } else { elapsed })
        })
    }
}

impl Endpoint {
    fn local(&self, offset: usize, len: usize) -> Local {
        let base = self.memory.bytes().part(offset, len).base();
        Local { base, len, descriptor: Some(self.descriptor) }
    }

    fn burst(&mut self, pattern: Pattern) -> Result<()> {
        match pattern.operation {
            Operation::Put | Operation::Accumulate => {
                let needs_read = self.fabric.limits().flush != Flush::Completion;
                self.transfer(pattern, true, needs_read)?;
                if needs_read {
                    self.post(Work::Read(self.local(2 * self.span - 8, 8), self.remote), false)?;
                }
            }
            Operation::GetAccumulate => {
                self.transfer(pattern, true, true)?;
                self.transfer(pattern, false, false)?;
            }
            _ => self.transfer(pattern, false, false)?,
        }
        spin_until(|| self.poll().map(|()| self.outstanding == 0))
    }

    /// Posts the burst's writes or reads as one chain, which stays open if `more` follows.
    fn transfer(&mut self, pattern: Pattern, writes: bool, more: bool) -> Result<()> {
        let limits = self.fabric.limits();
        let (largest, inline_size) = (limits.transfer_size, limits.inline_size);
        let mut offset = 0;
        for block in 1..=pattern.burst {
            while offset < block * pattern.size {
                let local = self.local(offset, largest.min(block * pattern.size - offset));
                let remote = Remote { address: self.remote.address + offset as u64, ..self.remote };
                let work = match (writes, INLINE.get(..local.len)) {
                    (false, _) => Work::Read(local, remote),
                    (true, Some(data)) if data.len() <= inline_size => {
                        Work::Write(Payload::Inline(data), remote)
                    }
                    (true, _) => Work::Write(Payload::Buffer(local), remote),
                };
                offset += local.len;
                self.post(work, more || offset < pattern.span())?;
            }
        }
        Ok(())
    }

    /// Serves the peer's reads and writes until it has got here too.
    fn meet(&mut self) -> Result<()> {
        self.post(Work::Send(Payload::Buffer(self.local(0, 1))), false)?;
        spin_until(|| self.poll().map(|()| self.outstanding == 0 && self.messages > 0))?;
        self.messages -= 1;
        Ok(())
    }

    fn post(&mut self, work: Work<'_>, more: bool) -> Result<()> {
        spin_until(|| {
            // SAFETY: the work's memory outlives the fabric, and its contents matter to nobody.
            match unsafe { self.fabric.post(self.peer, work, 0, more) }? {
                Posted::Accepted => Ok(true),
                Posted::Again => self.poll().map(|()| false),
            }
        })?;
        self.outstanding += 1;
        Ok(())
    }

    fn post_receive(&mut self) -> Result<()> {
        let buffer = self.local(2 * self.span, self.fabric.limits().message_size);
        // SAFETY: as in `post`.
        Ok(unsafe { self.fabric.post_receive(buffer, 0) }?)
    }

    fn poll(&mut self) -> Result<()> {
        self.fabric.poll(&mut self.events)?;
        while let Some(event) = self.events.pop() {
            match event {
                Event::Done(_) => self.outstanding -= 1,
                Event::Received { .. } => {
                    self.messages += 1;
                    self.post_receive()?;
                }
                Event::Serving => {}
                Event::Failed(_, error) | Event::Lost(_, error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

/// The payload of inline writes.
static INLINE: [u8; 256] = [0; 256];
