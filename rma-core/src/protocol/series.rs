//! Small eager operations that follow a like one, gathered into one record.
//!
//! A put or accumulate adds only its place and operand. So does a get, if its buffer follows that
//! of the one before. Nothing else is touched until the series is closed, which whoever takes the
//! engine's lock for any other purpose does first.

use rma_data::copy_bytes;

use super::record::{HEADER, Header, PLACE};
use super::{Action, Operation, Pending, RouteId, Routes};
use crate::transport::Switchboard;

/// The most bytes in a series, and in its reply.
const LONGEST: usize = 2048;
/// The largest operation that gains from one.
const LARGEST: usize = 256;

/// An operation that is one block at each end.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    action: Action,
    words: bool,
    at: usize,
    size: usize,
    from: *const u8,
    to: *mut u8,
}

impl Block {
    /// An operation whose target shape counts from `at`, if it is one block at each end.
    #[inline(always)]
    pub fn of(operation: &Operation, at: usize, words: bool) -> Option<Self> {
        let (offset, from, to) = operation.as_contiguous()?;
        let (action, size) = (operation.action, operation.target.shape.size());
        Some(Self { action, words, at: at.wrapping_add_signed(offset), size, from, to })
    }

    /// Where it is in the window.
    #[inline(always)]
    pub fn at(self) -> usize {
        self.at
    }

    /// Copies the operand to the start of `bytes`.
    #[inline(always)]
    pub fn write_operand(self, bytes: &mut [u8]) {
        let operand = &mut bytes[..self.action.operand_len(self.size)];
        // SAFETY: the operation's source holds the whole operand.
        unsafe { copy_bytes(operand.as_mut_ptr(), self.from, operand.len()) };
    }

    /// The entry that awaits what it fetches.
    #[inline(always)]
    pub fn reply(self) -> Pending {
        Pending::reply(self.to, self.size)
    }

    /// Equal for operations that differ in nothing but their window, place and buffers.
    #[inline(always)]
    fn signature(self) -> (u32, usize) {
        let Header { kind, op, element, .. } = self.action.header();
        (u32::from_ne_bytes([kind as u8, op, element, self.words.into()]), self.size)
    }
}

pub(crate) struct Series {
    /// The route and its last operation, until the series is closed.
    model: Option<(RouteId, Block)>,
    signature: (u32, usize),
    /// How many bytes of the body are used, and may be.
    len: usize,
    limit: usize,
    /// The pending entry that its gets will share, and the buffer of the next one.
    entry: u64,
    next_sink: *mut u8,
    body: Box<[u8; LONGEST]>,
}

// SAFETY: whoever issued the operations keeps their buffers valid, for any thread.
unsafe impl Send for Series {}

impl Default for Series {
    fn default() -> Self {
        Self {
            model: None,
            signature: (0, 0),
            len: 0,
            limit: 0,
            entry: 0,
            next_sink: std::ptr::null_mut(),
            body: Box::new([0; _]),
        }
    }
}

impl Series {
    /// Invites operations like `block`, which has just been batched, as far as the route has room.
    #[inline(always)]
    pub fn open(&mut self, routes: &Routes, board: &mut Switchboard, id: RouteId, block: Block) {
        if block.size > LARGEST || block.action.header().kind.series().is_none() {
            return;
        }
        let (route, channel) = (&routes[id], board.channel(routes[id].channel));
        let longest = LONGEST.min(channel.chunk_size);
        self.limit = longest.min(route.room_to_defer(channel.chunk_size).saturating_sub(HEADER));
        if block.action.fetches() {
            let replies = longest.min(channel.reply_window.saturating_sub(route.reply_bytes));
            self.limit = self.limit.min(replies / block.size.next_power_of_two() * PLACE);
            (self.entry, self.next_sink) = (route.issued() + 1, block.to.wrapping_add(block.size));
        }
        (self.model, self.signature) = (Some((id, block)), block.signature());
    }

    /// Adds an operation if it suits the series, and returns its pending entry, or 0.
    #[inline(always)]
    pub fn add(&mut self, route: RouteId, block: Block) -> Option<u64> {
        let end = self.len + PLACE + block.action.operand_len(block.size);
        let suits = matches!(self.model, Some((open, _)) if open == route)
            && self.signature == block.signature()
            && (!block.action.fetches() || block.to == self.next_sink);
        if !suits || end > self.limit {
            return None;
        }
        let (place, operand) =
            self.body.get_mut(self.len..end)?.split_first_chunk_mut::<PLACE>()?;
        *place = (block.at as u64).to_ne_bytes();
        block.write_operand(operand);
        self.len = end;
        if !block.action.fetches() {
            return Some(0);
        }
        self.next_sink = block.to.wrapping_add(block.size);
        Some(self.entry)
    }

    /// Batches what has been added, and returns how many operations and bytes that was.
    #[inline(always)]
    pub fn close(
        &mut self,
        routes: &mut Routes,
        board: &mut Switchboard,
    ) -> Option<(usize, usize)> {
        let closed = (self.len > 0).then(|| self.send(routes, board)).flatten();
        self.model = None;
        closed
    }

    #[inline(never)]
    fn send(&mut self, routes: &mut Routes, board: &mut Switchboard) -> Option<(usize, usize)> {
        let (id, Block { action, words, size, to, .. }) = self.model?;
        let (route, body) = (&mut routes[id], &self.body[..std::mem::take(&mut self.len)]);
        let count = body.len() / (PLACE + action.operand_len(size));
        let header = route.operation_header(action, words, size);
        let header = Header { kind: header.kind.series()?, ..header };
        route.defer(HEADER + body.len());
        let mark = header.send_with(board, route.channel, body);
        let reply = || Pending::reply(to.wrapping_add(size), count * size);
        route.note_sent(action, mark, reply);
        Some((count, count * size))
    }
}
