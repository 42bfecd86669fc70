//! The eager and rendezvous protocols, and questions to the target.
//!
//! Both cut an operation into chunks that each describe their own part of the target, so the
//! target keeps no state, and no layout is too long to send. An eager operation joins a batch. A
//! rendezvous writes each chunk straight into a message of its own when the target's credits allow,
//! so that packing, transfer and reducing overlap. Either way the source is free on return.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable, cast_slice};
use rma_data::{Run, Shape};

use super::Lane;
use crate::dispatch::Table;
use crate::engine::State;
use crate::error::Result;
use crate::protocol::record::{HEADER, Header, Kind};
use crate::protocol::{Action, Block, Operation, Pending};

/// The most runs in one record.
const RUNS: usize = 32;

/// The part of an operation that one record carries.
#[derive(Clone, Copy)]
struct Chunk {
    action: Action,
    words: bool,
    at: usize,
    size: usize,
    body_len: usize,
    /// The size of the operation if this is its first part, and otherwise 0.
    counted: usize,
}

impl Lane<'_> {
    /// Issues an operation at byte `at` of the window, and returns the number of its last pending
    /// entry, or 0.
    #[inline(always)]
    pub fn send(
        &self,
        table: &Table,
        operation: &Operation,
        at: usize,
        words: bool,
    ) -> Result<u64> {
        let (action, size) = (operation.action, operation.target.shape.size());
        let body_len = action.operand_len(size);
        if let Some(block) = Block::of(operation, at, words)
            && size <= table.chunk_size
            && body_len <= table.eager_limit
        {
            let mut state = match self.engine.add_or_lock(self.route, block) {
                Break(entry) => return Ok(entry),
                Continue(state) => state,
            };
            let chunk = Chunk { action, words, at: block.at(), size, body_len, counted: size };
            let (fill, reply) =
                (move |body: &mut [u8]| block.write_operand(body), move || block.reply());
            let state = &mut *state;
            if let Some(entry) = self.try_send(state, table, chunk, fill, reply) {
                let State { series, protocols, board, .. } = state;
                if size <= table.eager_limit && self.has_room(&protocols.routes[self.route]) {
                    series.open(&protocols.routes, board, self.route, block);
                }
                return Ok(entry);
            }
        }
        self.send_in_chunks(table, &operation.spilled(), at, words)
    }

    #[inline(never)]
    fn send_in_chunks(
        self,
        table: &Table,
        operation: &Operation,
        at: usize,
        words: bool,
    ) -> Result<u64> {
        let Operation { action, sink, target, .. } = *operation;
        let (total, granule) = (target.shape.size(), action.granule());
        let (mut pack, mut into) = (operation.operand(), target.shape.cursor());
        let (sink_offset, sink_layout) = match (sink.shape.as_contiguous(), sink.shape) {
            (None, Shape::Layout(layout)) => (0, Some(Arc::new(layout.clone()))),
            (offset, _) => (offset.unwrap_or_default(), None),
        };
        let (mut runs, mut position, mut entry) = ([Run::zeroed(); RUNS], 0, 0);
        while position < total {
            let (mut count, mut size) = (0, 0);
            // A message has room for one run beyond its data; the others take theirs from the data.
            while count < RUNS
                && let room = table.chunk_size.saturating_sub(size + count * size_of::<Run>())
                && room >= granule
                && let Some(run) = into.next_run(room - room % granule)
            {
                (runs[count], count, size) = (run, count + 1, size + run.size());
            }
            let (at, runs) = match &runs[..count] {
                [only] if only.count == 1 => (at.wrapping_add_signed(only.offset), &[][..]),
                runs => (at, cast_slice::<Run, u8>(runs)),
            };
            let mut fill = |body: &mut [u8]| {
                let (described, operand) = body.split_at_mut(runs.len());
                described.copy_from_slice(runs);
                pack(operand);
            };
            let previous = entry;
            let reply = || {
                let (base, layout) = match &sink_layout {
                    Some(layout) => (sink.base, Some((layout.clone(), position))),
                    None => (sink.base.wrapping_offset(sink_offset).wrapping_add(position), None),
                };
                Pending::Reply { base, layout, len: size, previous }
            };
            let (body_len, counted) =
                (runs.len() + action.operand_len(size), if position == 0 { total } else { 0 });
            let chunk = Chunk { action, words, at, size, body_len, counted };
            entry =
                self.wait_for_room(|state| self.try_send(state, table, chunk, &mut fill, reply))?;
            position += size;
        }
        Ok(entry)
    }

    /// Sends one record if there is room, and returns its pending entry, or 0.
    #[inline(always)]
    fn try_send(
        &self,
        state: &mut State,
        table: &Table,
        Chunk { action, words, at, size, body_len, counted }: Chunk,
        fill: impl FnOnce(&mut [u8]),
        reply: impl FnOnce() -> Pending,
    ) -> Option<u64> {
        let State { board, protocols, stats, .. } = state;
        let route = &mut protocols.routes[self.route];
        let (channel, alone) = (route.channel, action.operand_len(size) > table.eager_limit);
        // The target has to keep replies that it cannot send, and whatever waits for a lock.
        if action.fetches() && route.reply_bytes + size > board.channel(channel).reply_window {
            return None;
        }
        let len = HEADER + body_len;
        if !self.has_room(route)
            || len > route.room_to_defer(table.chunk_size)
            || !board.is_ready(channel, len, alone)
        {
            return None;
        }
        route.defer(len);
        if counted > 0 {
            stats.count(table.by_message(counted), counted);
        }
        let header = Header { at: at as u64, ..route.operation_header(action, words, size) };
        let mark = header.send_filled((board, channel), body_len, alone, fill);
        let entry = route.note_sent(action, mark, reply);
        self.note_started(state);
        Some(entry)
    }

    /// Asks the target a [`Kind::Describe`] or [`Kind::LookUp`] question, and awaits the answer.
    pub fn ask<T: Pod>(&self, kind: Kind, at: u64, size: usize) -> Result<T> {
        let mut answer = T::zeroed();
        let (base, len) = ((&raw mut answer).cast(), size_of::<T>());
        let mut asked = None;
        // On an error the route lets go of `answer`.
        self.wait_for("a description of its window", |route, board| {
            let entry = *asked.get_or_insert_with(|| {
                let size = u32::try_from(size).unwrap_or(u32::MAX);
                Header { at, size, ticket: route.next_ticket(), ..route.header(kind) }
                    .send(board, route.channel);
                route.push(Pending::reply(base, len), false)
            });
            route.is_done(entry).then(|| route.setbacks.check_entry(entry))
        })??;
        Ok(answer)
    }
}
