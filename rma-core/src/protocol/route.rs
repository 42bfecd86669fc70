//! The origin's account of what is unfinished for one window and target.

use std::collections::VecDeque;
use std::mem;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use rma_data::{Layout, Shape, copy_bytes, fetch_bytes, scatter};
use rma_fabric::{Peer, Remote};
use rma_shm::Counter;
use slab::Slab;

use super::Action;
use super::record::{Header, Kind};
use super::setbacks::Setbacks;
use crate::registration::{Registration, Slot};
use crate::transport::{ChannelId, Mark, Switchboard};

/// The number of a route in its engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RouteId(u32);

/// An operation, or a piece of one, that needs an answer or a completion.
pub(crate) enum Pending {
    Done,
    /// `len` bytes will come by message. They go to `base`, or to a position in a layout there.
    /// A null `base` with no layout means that nobody wants them any more.
    Reply {
        base: *mut u8,
        layout: Option<(Arc<Layout>, usize)>,
        len: usize,
        /// The entry of the operation's previous chunk, or 0.
        previous: u64,
    },
    /// Work on the fabric. Afterwards `len` bytes of any bounce buffer go to `result`.
    Transfer {
        bounce: Option<Slot>,
        result: *mut u8,
        len: usize,
        is_write: bool,
        _registration: Option<Arc<Registration>>,
    },
}

impl Pending {
    /// A whole operation's `len` bytes, which are wanted at `base`.
    #[inline(always)]
    pub fn reply(base: *mut u8, len: usize) -> Self {
        Self::Reply { base, layout: None, len, previous: 0 }
    }

    /// A read or atomic into a bounce buffer, of which `len` bytes are wanted at `result`.
    pub fn bounced(bounce: Option<Slot>, result: *mut u8, len: usize) -> Self {
        Self::Transfer { bounce, result, len, is_write: false, _registration: None }
    }
}

// SAFETY: whoever issued the operation keeps its buffers valid, for any thread, until it is done.
unsafe impl Send for Pending {}

/// The window's lock at a target on another node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LockState {
    Free,
    /// This many bytes of records have followed the request, and may be waiting with it.
    Requested(usize),
    Granted,
}

/// What a flush waits for.
#[derive(Clone, Copy)]
pub(crate) struct Goal {
    pub issued: u64,
    pub mark: Mark,
}

pub(crate) struct Route {
    id: RouteId,
    pub channel: ChannelId,
    /// The target's number for the window.
    pub slot: u32,
    /// The fabric's name for the target, unless it is reached through shared memory alone.
    pub peer: Option<Peer>,
    /// Entries are numbered from 1. These follow the first `retired`, which are all done.
    pending: VecDeque<Pending>,
    pub retired: u64,
    /// The last entry that uses the caller's memory.
    pub borrowing: u64,
    pub reply_bytes: usize,
    /// Unfinished work on the fabric, and how much of it is reads and atomics.
    pub transfers: usize,
    pub fetching_transfers: usize,
    /// Whether nothing has yet been started that makes the last write visible.
    pub unflushed: bool,
    /// A byte of the target that a flush can read as long as the window lasts. The last one
    /// written will not do: the target may have seen the write and detached its region.
    pub read_back: Remote,
    /// The last message that a flush needs acknowledged.
    pub updated: Mark,
    /// The last unlock, which nobody waits for until the window is freed.
    pub unlocked: Mark,
    /// The last message that nothing may overtake by rdma.
    pub ordered: Mark,
    /// The last message that no read may overtake, since it stands for the writes before it.
    pub precedes_reads: Mark,
    pub lock: LockState,
    /// How many revocations of attached regions have come.
    pub generation: Arc<Counter>,
    /// If the target can detach memory, the last update that an echo has followed.
    pub echoed: Option<Mark>,
    pub setbacks: Setbacks,
}

impl Route {
    #[inline(always)]
    pub fn issued(&self) -> u64 {
        self.retired + self.pending.len() as u64
    }

    #[inline(always)]
    pub fn unfinished(&self) -> usize {
        self.pending.len()
    }

    /// The ticket of the entry that [`push`](Self::push) adds next.
    #[inline(always)]
    pub fn next_ticket(&self) -> u64 {
        self.ticket(self.issued() + 1)
    }

    /// A ticket that names the route and none of its entries.
    #[inline(always)]
    pub fn plain_ticket(&self) -> u64 {
        self.ticket(self.retired)
    }

    #[inline(always)]
    fn ticket(&self, entry: u64) -> u64 {
        u64::from(self.id.0) << 32 | u64::from(entry as u32)
    }

    /// A header for a record about this route's window.
    #[inline(always)]
    pub fn header(&self, kind: Kind) -> Header {
        Header { slot: self.slot, ticket: self.plain_ticket(), ..Header::new(kind) }
    }

    /// Adds an entry, which `borrows` the caller's memory or not, and returns its number.
    #[inline(always)]
    pub fn push(&mut self, entry: Pending, borrows: bool) -> u64 {
        match entry {
            Pending::Reply { len, .. } => self.reply_bytes += len,
            Pending::Transfer { is_write, .. } => {
                self.transfers += 1;
                self.fetching_transfers += usize::from(!is_write);
            }
            Pending::Done => {}
        }
        // Written in place: passing a fresh entry by value stalls on reading it back.
        mem::forget(mem::replace(self.pending.push_back_mut(Pending::Done), entry));
        if borrows {
            self.borrowing = self.issued();
        }
        self.issued()
    }

    /// The header of an operation on `size` bytes, but for its place.
    #[inline(always)]
    pub fn operation_header(&self, action: Action, words: bool, size: usize) -> Header {
        let ticket = if action.fetches() { self.next_ticket() } else { self.plain_ticket() };
        Header { flag: words, slot: self.slot, size: size as u32, ticket, ..action.header() }
    }

    /// Accounts for an operation's record, and returns its pending entry, or 0.
    #[inline(always)]
    pub fn note_sent(
        &mut self,
        action: Action,
        mark: Mark,
        reply: impl FnOnce() -> Pending,
    ) -> u64 {
        // A reply is its own acknowledgement.
        if action.fetches() {
            return self.push(reply(), true);
        }
        self.updated = mark;
        0
    }

    /// How many more bytes of records may be sent, if the target keeps at most `limit` waiting.
    #[inline(always)]
    pub fn room_to_defer(&self, limit: usize) -> usize {
        match self.lock {
            LockState::Requested(deferred) => limit.saturating_sub(deferred),
            _ => usize::MAX,
        }
    }

    /// Counts bytes of records that may have to wait at the target.
    #[inline(always)]
    pub fn defer(&mut self, len: usize) {
        if let LockState::Requested(deferred) = &mut self.lock {
            *deferred += len;
        }
    }

    /// Where a ticket's entry is among the pending ones.
    #[inline(always)]
    fn position(&self, ticket: u64) -> usize {
        (ticket as u32).wrapping_sub(self.retired as u32).wrapping_sub(1) as usize
    }

    /// The number of a ticket's pending entry.
    #[inline(always)]
    fn number(&self, ticket: u64) -> u64 {
        self.retired + 1 + self.position(ticket) as u64
    }

    #[inline(always)]
    fn entry(&mut self, ticket: u64) -> Option<&mut Pending> {
        self.pending.get_mut(self.position(ticket))
    }

    /// Whether one entry is done, whatever the state of those before it.
    pub fn is_done(&mut self, entry: u64) -> bool {
        entry <= self.retired || matches!(self.entry(entry), Some(Pending::Done))
    }

    #[inline(always)]
    fn retire(&mut self) {
        while let Some(Pending::Done) = self.pending.front() {
            mem::forget(self.pending.pop_front());
            self.retired += 1;
        }
    }

    /// Whether everything up to `goal` has happened at the target.
    #[inline(always)]
    pub fn has_reached(&self, board: &mut Switchboard, goal: Goal) -> bool {
        self.retired >= goal.issued
            && !matches!(self.lock, LockState::Requested(_))
            && board.channel(self.channel).has_applied(goal.mark)
    }

    /// Whether the fabric itself may still use the caller's memory.
    pub fn lends_memory(&self, inline_size: usize) -> bool {
        self.pending.iter().any(|entry| {
            matches!(*entry, Pending::Transfer { bounce: None, len, is_write, .. }
                if !is_write || len > inline_size)
        })
    }

    /// Keeps late answers away from buffers that the caller takes back after a loss.
    #[cold]
    pub fn abandon(&mut self) {
        for entry in &mut self.pending {
            match entry {
                Pending::Reply { base, layout, .. } => {
                    (*base, *layout) = (std::ptr::null_mut(), None)
                }
                Pending::Transfer { result, .. } => *result = std::ptr::null_mut(),
                Pending::Done => {}
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Routes(Slab<Route>);

impl Routes {
    pub fn open(&mut self, channel: ChannelId, peer: Option<Peer>) -> RouteId {
        let id = RouteId(self.0.vacant_key() as u32);
        self.0.insert(Route {
            id,
            channel,
            slot: 0,
            peer,
            pending: VecDeque::new(),
            retired: 0,
            borrowing: 0,
            reply_bytes: 0,
            transfers: 0,
            fetching_transfers: 0,
            unflushed: false,
            read_back: Remote::default(),
            updated: 0,
            unlocked: 0,
            ordered: 0,
            precedes_reads: 0,
            lock: LockState::Free,
            generation: Arc::default(),
            echoed: None,
            setbacks: Setbacks::default(),
        });
        id
    }

    /// Frees a route. One that still expects answers keeps its number, so that they find it.
    pub fn close(&mut self, id: RouteId) {
        self[id].abandon();
        if self[id].pending.is_empty() && self[id].lock == LockState::Free {
            self.0.remove(id.0 as usize);
        }
    }

    /// The route that a peer's ticket names, if it leads to that peer.
    #[inline(always)]
    fn named(&mut self, from: ChannelId, ticket: u64) -> Option<&mut Route> {
        self.0.get_mut((ticket >> 32) as usize).filter(|route| route.channel == from)
    }

    #[inline(always)]
    pub(super) fn on_reply(&mut self, from: ChannelId, ticket: u64, bytes: &[u8]) -> Option<()> {
        let route = self.named(from, ticket)?;
        let entry = route.entry(ticket)?;
        let &mut Pending::Reply { base, ref mut layout, len, previous } = entry else {
            return None;
        };
        if len != bytes.len() {
            return None;
        }
        // SAFETY: the issuer keeps the buffer valid, and asked for this many bytes of it.
        unsafe {
            match layout.take() {
                Some((layout, position)) => scatter(
                    base,
                    &mut Shape::Layout(&layout).cursor_at(position),
                    bytes.as_ptr(),
                    len,
                ),
                None if base.is_null() => {}
                None => fetch_bytes(base, bytes.as_ptr(), len),
            }
        }
        // Nothing is left in it to drop.
        mem::forget(mem::replace(entry, Pending::Done));
        if previous != 0 {
            route.setbacks.note_chunk(previous, route.number(ticket));
        }
        route.reply_bytes -= bytes.len();
        route.retire();
        Some(())
    }

    #[cold]
    pub(super) fn on_refusal(
        &mut self,
        board: &mut Switchboard,
        from: ChannelId,
        ticket: u64,
    ) -> Option<()> {
        let Some(route) = self.named(from, ticket) else { return Some(()) };
        let mut refused = None;
        if let Some(entry @ &mut Pending::Reply { len, .. }) = route.entry(ticket) {
            *entry = Pending::Done;
            refused = Some(route.number(ticket));
            route.reply_bytes -= len;
            route.retire();
        }
        route.setbacks.note_refusal(board.channel(from).process.rank as usize, refused);
        Some(())
    }

    pub(super) fn on_grant(&mut self, from: ChannelId, ticket: u64) -> Option<()> {
        self.named(from, ticket)?.lock = LockState::Granted;
        Some(())
    }

    pub(super) fn on_revocation(&mut self, from: ChannelId, ticket: u64) -> Option<()> {
        // The route may have closed since it looked the region up.
        self.named(from, ticket).inspect(|route| route.generation.increment());
        Some(())
    }

    pub(super) fn on_transfer(
        &mut self,
        board: &mut Switchboard,
        ticket: u64,
        outcome: rma_fabric::Result<()>,
    ) {
        let route = &mut self.0[(ticket >> 32) as usize];
        let entry = route.entry(ticket).map(|entry| mem::replace(entry, Pending::Done));
        let (Some(Pending::Transfer { bounce, result, len, is_write, .. }), Some(network)) =
            (entry, &mut board.network)
        else {
            unreachable!("each transfer completes once");
        };
        if let Some(slot) = bounce {
            if outcome.is_ok() && !result.is_null() {
                // SAFETY: the issuer keeps `result` valid, and the fabric has filled the buffer.
                unsafe { copy_bytes(result, network.bounce.buffer(slot, len).base, len) };
            }
            network.bounce.give_back(slot);
        }
        route.transfers -= 1;
        route.fetching_transfers -= usize::from(!is_write);
        route.retire();
        if let Err(error) = outcome {
            // It may or may not have taken effect, so it is never tried again.
            let channel = board.channel(route.channel);
            route.setbacks.note_loss(channel.process, &error);
            channel.lose(error);
        }
    }
}

impl Index<RouteId> for Routes {
    type Output = Route;

    #[inline(always)]
    fn index(&self, id: RouteId) -> &Route {
        &self.0[id.0 as usize]
    }
}

impl IndexMut<RouteId> for Routes {
    #[inline(always)]
    fn index_mut(&mut self, id: RouteId) -> &mut Route {
        &mut self.0[id.0 as usize]
    }
}
