//! The rdma protocol over a fabric: inline, through a bounce buffer, or with no copy, by size.

use std::sync::Arc;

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

impl Route {
    /// Whether the target's memory may be touched behind its CPU's back.
    #[inline]
    fn is_clear(&mut self, board: &mut Switchboard) -> bool {
        if board.channel(self.channel).has_applied(self.ordered) {
            self.ordered = 0;
        }
        self.is_known_clear()
    }

    #[inline(always)]
    fn is_known_clear(&self) -> bool {
        self.ordered == 0 && !matches!(self.lock, LockState::Requested(_))
    }

    /// Whether work may be held back. A lone operation starts at once; a burst shares doorbells.
    #[inline(always)]
    pub(super) fn may_chain(&self) -> bool {
        self.transfers > 0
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
        board.channel(self.channel).lost.is_none().then_some(())?;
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
    /// Whether an operation may go by rdma now. If not, a `small` one had better travel with the
    /// messages that are in its way; any other waits for them.
    #[inline]
    pub fn clear_for_rdma(&self, small: bool) -> Result<bool> {
        self.wait_for("the lock or an acknowledgement", |route, board| {
            if route.is_clear(board) {
                return Some(true);
            }
            board.request_acknowledgement(route.channel, route.ordered);
            small.then_some(false)
        })
    }

    /// Issues a put of at most [`Table::inline_size`] bytes if nothing is in its way, and returns
    /// whether it did. Whatever can wait until the adapter has the request does.
    #[inline(always)]
    pub fn put_inline(&self, bytes: &[u8], remote: Remote) -> bool {
        let Some(mut state) = self.engine.try_lock() else { return false };
        let State { board, protocols, stats, .. } = &mut *state;
        let route = &mut protocols.routes[self.route];
        let (Some(network), Some(peer)) = (&mut board.network, route.peer) else { return false };
        let (token, more) = (Token::Transfer(route.next_ticket()), route.may_chain());
        if !(route.is_known_clear()
            && self.has_room(route)
            && network.write_inline(peer, bytes, remote, token, more))
        {
            return false;
        }
        let (result, len) = (std::ptr::null_mut(), bytes.len());
        route.push(
            Pending::Transfer { bounce: None, result, len, is_write: true, _registration: None },
            false,
        );
        route.unflushed = true;
        stats.count(Protocol::Rdma, len);
        self.note_started(&mut state);
        true
    }

    /// Issues a put or get whose target shape counts from `remote`, block by block. Returns the
    /// number of the last pending entry that uses the caller's memory, or 0; or `None` if the
    /// operation had better go by message.
    ///
    /// # Safety
    /// The local buffer is valid until that entry has retired.
    pub unsafe fn transfer(
        &self,
        table: &Table,
        operation: &Operation,
        remote: Remote,
    ) -> Result<Option<u64>> {
        let Operation { action, source, sink, target } = *operation;
        if !self.clear_for_rdma(target.shape.size() <= table.eager_limit)? {
            return Ok(None);
        }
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
        Ok(Some(entry))
    }

    /// Registers the caller's buffer if the fabric needs that. Memory that cannot be pinned is copied.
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
