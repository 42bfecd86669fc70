//! One piece of work, what it borrows from the caller, and what it may overtake.

use std::ffi::c_void;

use super::manners::{ACCESS_ORDER, ATOMIC_ORDER, Manners};
use crate::ofi::sys::*;
use crate::sim::regions::{LOCAL_READ, LOCAL_WRITE, Regions, Rights};
use crate::sim::span::Span;
use crate::{Atomics, Remote};

const CONTEXT_SIZE: usize = 32;
const CONTEXT2_SIZE: usize = 64;

/// Local bytes as the caller described them.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub span: Span,
    /// The region that the descriptor names.
    pub key: Option<u64>,
    /// The `iovec` itself.
    pub vector: Option<Span>,
}

impl Buffer {
    pub fn check(
        &self,
        manners: &Manners,
        regions: &Regions,
        rights: Rights,
    ) -> Result<(), String> {
        match self.key {
            Some(key) => regions.local(key, self.span, rights),
            None if manners.mr_mode & FI_MR_LOCAL != 0 => Err("a buffer has no descriptor".into()),
            None => Ok(()),
        }
    }

    pub fn word(&self) -> u64 {
        bytemuck::pod_read_unaligned(&self.span.load())
    }
}

/// The caller's claim on a completion, and what it lends until then.
pub struct Ticket {
    pub context: Span,
    pub buffer: Buffer,
    /// Memory that the caller must leave alone, with its contents.
    sealed: Vec<(Span, Vec<u8>)>,
}

impl Ticket {
    /// # Safety
    /// If the provider's mode asks for a context, `context` is one, and valid until completion.
    pub unsafe fn new(context: *mut c_void, buffer: Buffer) -> Self {
        // SAFETY: the caller's promise; `seal` uses only as much as the mode allows.
        let context = unsafe { Span::new(context.cast(), CONTEXT2_SIZE) };
        Self { context, buffer, sealed: Vec::new() }
    }

    /// Uses what `mode` lets a provider use: scribbles on the context, and keeps the vector.
    pub fn seal(&mut self, mode: u64, scribble: u64) {
        let len = if mode & FI_CONTEXT2 != 0 { CONTEXT2_SIZE } else { CONTEXT_SIZE };
        let context = self.context.part(0, len).filter(|_| mode & (FI_CONTEXT | FI_CONTEXT2) != 0);
        if let Some(context) = context {
            context.store(&bytemuck::bytes_of(&[scribble; CONTEXT2_SIZE / 8])[..len]);
        }
        let vector = self.buffer.vector.filter(|_| mode & FI_ASYNC_IOV != 0);
        self.sealed.extend(context.into_iter().chain(vector).map(|span| (span, span.load())));
    }

    /// Whether all that was lent is still as it was.
    pub fn check(&self, manners: &Manners, regions: &Regions) -> Result<(), String> {
        if self.sealed.iter().any(|(span, contents)| span.load() != *contents) {
            return Err("a context or vector changed".into());
        }
        self.buffer.check(manners, regions, 0)
    }
}

#[derive(Clone, Copy)]
pub enum Action {
    Send,
    Write,
    Read,
    /// A compare-and-swap, or else a sum.
    Atomic {
        operand: Buffer,
        compare: Option<Buffer>,
    },
}

pub struct Operation {
    pub action: Action,
    /// `None` once the origin has been told that it is complete.
    pub ticket: Option<Ticket>,
    pub remote: Remote,
    pub len: usize,
    /// The completion level asked for.
    pub level: u64,
    /// Whether it waits for the origin to poll.
    pub held: bool,
    /// The payload once it has been read, or the old value of an atomic that has begun.
    pub bytes: Option<Vec<u8>>,
}

impl Operation {
    pub fn new(action: Action, ticket: Ticket, remote: Remote, level: u64) -> Self {
        let len = ticket.buffer.span.len();
        Self { action, ticket: Some(ticket), remote, len, level, held: true, bytes: None }
    }

    pub fn fetches(&self) -> bool {
        matches!(self.action, Action::Read | Action::Atomic { .. })
    }

    /// Why a provider would refuse it, or do harm.
    pub fn check(
        &self,
        manners: &Manners,
        regions: &Regions,
        largest: usize,
    ) -> Result<(), String> {
        let buffer = self.ticket.as_ref().expect("new work has its ticket").buffer;
        buffer.check(manners, regions, if self.fetches() { LOCAL_WRITE } else { LOCAL_READ })?;
        if !(1..=largest).contains(&self.len) {
            return Err(format!("work of {} bytes, where 1 to {largest} are allowed", self.len));
        }
        if let Action::Atomic { operand, compare } = self.action {
            if manners.atomics == Atomics::Absent {
                return Err("an atomic on an endpoint that has none".into());
            }
            let mut sources = compare.iter().chain([&operand]);
            sources.try_for_each(|source| source.check(manners, regions, LOCAL_READ))?;
        }
        Ok(())
    }

    /// Reads the source of a send or write, unless that has been done.
    pub fn payload(&mut self) -> &mut Vec<u8> {
        let source = || self.ticket.as_ref().expect("read before completion").buffer.span.load();
        self.bytes.get_or_insert_with(source)
    }

    /// Whether it is carried out without the target's CPU.
    pub fn is_offloaded(&self, manners: &Manners) -> bool {
        match self.action {
            Action::Atomic { .. } => manners.atomics == Atomics::Adapter,
            _ => manners.offloads,
        }
    }

    /// Whether its completion proves that it has taken effect.
    pub fn completes_late(&self, manners: &Manners) -> bool {
        self.fetches() || (self.level & FI_DELIVERY_COMPLETE != 0 && manners.honours_delivery)
    }

    /// Whether it must take effect after `earlier`.
    pub fn follows(&self, earlier: &Self, manners: &Manners) -> bool {
        let [raw, war, waw] = manners.order_sizes;
        let (bit, largest) = match (self.action, earlier.action) {
            (Action::Send, Action::Send) => return manners.order & FI_ORDER_SAS != 0,
            (Action::Send, Action::Write) => return manners.keeps(FI_ORDER_SAW),
            (Action::Read, Action::Write) => (FI_ORDER_RAW, raw),
            (Action::Write, Action::Read) => (FI_ORDER_WAR, war),
            (Action::Write, Action::Write) => (FI_ORDER_WAW, waw),
            (Action::Atomic { .. }, Action::Atomic { .. }) => {
                let plain = manners.order & ATOMIC_ORDER == 0;
                (if plain { ACCESS_ORDER } else { ATOMIC_ORDER }, raw.min(war).min(waw))
            }
            _ => return false,
        };
        let (one, other) = (self.remote, earlier.remote);
        let overlaps = one.key == other.key
            && one.address < other.address.saturating_add(earlier.len as u64)
            && other.address < one.address.saturating_add(self.len as u64);
        manners.wire_order & bit == bit
            || (manners.keeps(bit) && overlaps && self.len.max(earlier.len) <= largest)
    }
}
