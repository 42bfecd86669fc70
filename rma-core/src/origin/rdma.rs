//! The rdma protocol over a fabric: inline, through a bounce buffer, or with no copy, by size.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use rma_data::copy_bytes;
use rma_fabric::{Access, Local, Payload, Peer, Posted, Remote, Work};

use super::Lane;
use crate::dispatch::{Protocol, Table};
use crate::engine::State;
use crate::error::Result;
use crate::protocol::{Action, LockState, Operation, Pending, Route};
use crate::registration::{Registration, Slot};
use crate::transport::{Network, Switchboard, Token};

/// Work up to this size may wait for the next, to share its doorbell.
const CHAINED: usize = 1 << 10;
const CLEARANCE: &str = "the lock or an acknowledgement";

impl Route {
    /// Whether the target's memory may be touched behind its CPU's back.
    #[inline]
    fn is_clear(&self, board: &mut Switchboard) -> bool {
        !matches!(self.lock, LockState::Requested(_))
            && board.channel(self.channel).has_applied(self.ordered)
    }

    /// As [`is_clear`](Self::is_clear), and a read also has to stay behind ordered writes. If it
    /// is not, asks for the acknowledgement that is missing.
    #[inline]
    fn seek_clearance(&self, board: &mut Switchboard, is_read: bool) -> bool {
        let writes = if is_read { self.precedes_reads } else { 0 };
        let is_clear = self.is_clear(board) && board.channel(self.channel).has_applied(writes);
        if !is_clear {
            board.request_acknowledgement(self.channel, self.ordered.max(writes));
        }
        is_clear
    }

    /// Whether work may be held back. A lone operation starts at once; a burst shares doorbells.
    #[inline(always)]
    pub(super) fn may_chain(&self) -> bool {
        self.transfers > 0
    }

    /// Posts a read that makes earlier writes visible, if the fabric has room.
    pub(super) fn read_back(&mut self, board: &mut Switchboard) -> Option<()> {
        let byte = self.read_back;
        let prepare = |network: &Network, bounce: Option<_>| {
            let buffer = network.bounce.buffer(bounce.expect("a buffer was asked for"), 1);
            (Work::Read(buffer, byte), Pending::bounced(bounce, std::ptr::null_mut(), 0), false)
        };
        // SAFETY: the work uses the bounce buffer alone.
        unsafe { self.post(board, (true, false), prepare) }.map(drop)
    }

    /// Posts the work that `prepare` makes of a bounce buffer, if it `bounces`, and adds the entry
    /// that it returns. Gives the entry's number, or `None` if the fabric has no room or has failed.
    ///
    /// # Safety
    /// The work's other buffers are valid until the entry retires.
    #[inline]
    pub(super) unsafe fn post<'w>(
        &mut self,
        board: &mut Switchboard,
        (bounces, more): (bool, bool),
        prepare: impl FnOnce(&Network, Option<Slot>) -> (Work<'w>, Pending, bool),
    ) -> Option<u64> {
        let peer: Peer = self.peer?;
        if board.channel(self.channel).lost.is_some() {
            return None;
        }
        let network = board.network.as_mut()?;
        let slot = if bounces { Some(network.bounce.take(&network.endpoint)?) } else { None };
        let (work, entry, borrows) = prepare(network, slot);
        // SAFETY: the entry keeps the slot until completion, and the caller vouches for the rest.
        let posted = unsafe { network.post(peer, work, Token::Transfer(self.next_ticket()), more) };
        if let Ok(Posted::Accepted) = posted {
            return Some(self.push(entry, borrows));
        }
        slot.into_iter().for_each(|slot| network.bounce.give_back(slot));
        if let Err(error) = posted {
            board.channel(self.channel).lose(error);
        }
        None
    }
}

/// How the local side of a transfer reaches the adapter.
enum Staging {
    Copied,
    InPlace(Option<Arc<Registration>>),
}

impl Lane<'_> {
    /// Waits until the target's memory may be touched behind its CPU's back.
    #[inline]
    pub(super) fn await_clearance(&self) -> Result<()> {
        self.wait_for(CLEARANCE, |route, board| route.seek_clearance(board, false).then_some(()))
    }

    /// Whether a put or get may go by rdma now. If not, a small one had better travel with the
    /// messages that are in its way; any other waits for them. If so, puts that fit inline need
    /// not ask again.
    #[inline]
    pub fn clear_for_rdma(&self, table: &Table, operation: &Operation) -> Result<bool> {
        let is_small = operation.target.shape.size() <= table.eager_limit;
        self.wait_for(CLEARANCE, |route, board| {
            if route.seek_clearance(board, operation.action.fetches()) {
                self.inject_size.store(table.inline_size, Ordering::Relaxed);
                return Some(true);
            }
            is_small.then_some(false)
        })
    }

    /// Stops puts from being injected if a lock request or an ordered message is now in their way.
    #[inline]
    pub(super) fn review_injection(&self, route: &Route, board: &mut Switchboard) {
        if self.inject_size.load(Ordering::Relaxed) != 0 && !route.is_clear(board) {
            self.inject_size.store(0, Ordering::Relaxed);
        }
    }

    /// Accounts for a put that the fabric has taken by [`inject`](rma_fabric::Fabric::inject).
    #[inline]
    pub fn note_injected(&self, len: usize) {
        let state = &mut *self.engine.lock_to_issue();
        state.protocols.routes[self.route].unflushed = true;
        state.stats.count(Protocol::Rdma, len);
        self.note_started(state);
    }

    /// Issues a put or get whose target shape counts from `remote`, block by block, once it is
    /// [clear](Self::clear_for_rdma). Returns the last pending entry that uses the caller's memory,
    /// or 0.
    pub fn transfer(&self, table: &Table, operation: &Operation, remote: Remote) -> Result<u64> {
        let Operation { action, source, sink, target, .. } = *operation;
        let is_write = matches!(action, Action::Put);
        let (base, shape) =
            if is_write { (source.base.cast_mut(), source.shape) } else { (sink.base, sink.shape) };
        let staging = match shape.size() <= table.bounce_limit {
            true => Staging::Copied,
            // SAFETY: the pending entries hold the registration no longer than the buffer.
            false => unsafe { self.stage_in_place(base, shape.span(), is_write) },
        };
        let (mut counted, mut entry) = (shape.size(), 0);
        let mut block = |local: isize, offset: isize, len: usize| {
            let mut done = 0;
            while done < len {
                let local = base.wrapping_offset(local).wrapping_add(done);
                let address =
                    remote.address.wrapping_add_signed(offset as i64).wrapping_add(done as u64);
                let ends = (local, Remote { address, ..remote });
                // SAFETY: the piece lies within the caller's buffer.
                let piece = |state: &mut State| unsafe {
                    self.post_piece(state, ends, len - done, is_write, &staging, counted)
                };
                let (posted, borrowing) = self.start(piece)?;
                (done, entry, counted) = (done + posted, borrowing.max(entry), 0);
            }
            Result::<()>::Ok(())
        };
        if let (Some(local), Some(offset)) = (shape.as_contiguous(), target.shape.as_contiguous()) {
            block(local, offset, shape.size())?;
        } else {
            operation.for_each_block(block)?;
        }
        Ok(entry)
    }

    /// Registers the caller's buffer if the fabric needs that. Memory that cannot be pinned is copied.
    ///
    /// # Safety
    /// The buffer stays mapped as long as the result.
    unsafe fn stage_in_place(
        &self,
        base: *mut u8,
        span: std::ops::Range<isize>,
        is_write: bool,
    ) -> Staging {
        let mut state = self.engine.lock();
        let Some(network) =
            state.board.network.as_mut().filter(|network| network.limits().registers_local)
        else {
            return Staging::InPlace(None);
        };
        let access = if is_write { Access::Source } else { Access::Local };
        // SAFETY: the caller's obligation is passed on.
        let registration =
            unsafe { network.cache.register(base.wrapping_offset(span.start), span.len(), access) };
        registration.map_or(Staging::Copied, |registration| Staging::InPlace(Some(registration)))
    }

    /// Posts as much of `len` bytes as one request takes. Returns how much that was, and the
    /// entry's number if it uses the caller's memory.
    ///
    /// # Safety
    /// The `len` local bytes are valid until that entry has retired.
    #[inline]
    unsafe fn post_piece(
        &self,
        State { board, protocols, stats, .. }: &mut State,
        (local, remote): (*mut u8, Remote),
        len: usize,
        is_write: bool,
        staging: &Staging,
        counted: usize,
    ) -> Option<(usize, u64)> {
        let (route, limits) = (&mut protocols.routes[self.route], board.network.as_ref()?.limits());
        let inline = is_write && len <= limits.inline_size;
        let (bounces, registration) = match staging {
            Staging::Copied => (!inline, None),
            Staging::InPlace(registration) => (false, registration.as_ref()),
        };
        let len =
            len.min(limits.transfer_size).min(if bounces { limits.message_size } else { len });
        let borrows = !is_write || !(inline || bounces);
        let prepare = |network: &Network, bounce: Option<Slot>| {
            let in_place = || Local {
                base: local,
                len,
                descriptor: registration.and_then(|it| it.descriptor()),
            };
            let buffer = bounce.map_or_else(in_place, |slot| network.bounce.buffer(slot, len));
            let work = if !is_write {
                Work::Read(buffer, remote)
            } else if inline {
                // SAFETY: the caller's bytes are valid, and are copied before the post returns.
                Work::Write(
                    Payload::Inline(unsafe { std::slice::from_raw_parts(local, len) }),
                    remote,
                )
            } else {
                if bounces {
                    // SAFETY: the slot is ours, and holds a message.
                    unsafe { copy_bytes(buffer.base, local, len) };
                }
                Work::Write(Payload::Buffer(buffer), remote)
            };
            let result = if is_write { std::ptr::null_mut() } else { local };
            let _registration = registration.cloned();
            (work, Pending::Transfer { bounce, result, len, is_write, _registration }, borrows)
        };
        let more = len <= CHAINED && route.may_chain();
        // SAFETY: the caller's obligation is passed on.
        let entry = unsafe { route.post(board, (bounces, more), prepare)? };
        route.unflushed |= is_write;
        if counted > 0 {
            stats.count(Protocol::Rdma, counted);
        }
        Some((len, if borrows { entry } else { 0 }))
    }
}
