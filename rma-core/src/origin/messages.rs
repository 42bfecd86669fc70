//! The eager and rendezvous protocols, and questions to the target.
//!
//! Both cut an operation into chunks that each describe their own part of the target, so the
//! target keeps no state, and no layout is too long to send. An eager operation joins a batch. A
//! rendezvous writes each chunk straight into a message of its own when the target's credits allow,
//! so that packing, transfer and reducing overlap. Either way the source is free on return.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable, cast_slice};
use rma_data::{Run, Shape, copy_bytes, gather};

use super::Lane;
use crate::dispatch::Table;
use crate::engine::State;
use crate::error::Result;
use crate::protocol::record::{HEADER, Header, Kind};
use crate::protocol::{Action, LockState, Operation, Pending};

/// The most runs in one record.
const RUNS: usize = 32;

impl Lane<'_> {
    /// Issues an operation at byte `at` of the window, and returns the number of its last pending
    /// entry, or 0.
    ///
    /// # Safety
    /// The source is valid now, and the sink until that entry has retired.
    #[inline(always)]
    pub unsafe fn send(
        &self,
        table: &Table,
        operation: &Operation,
        at: usize,
        words: bool,
    ) -> Result<u64> {
        let Operation { action, source, sink, target } = *operation;
        let size = target.shape.size();
        let header = Header { flag: words, ..action.header() };
        match (
            target.shape.as_contiguous(),
            source.shape.as_contiguous(),
            sink.shape.as_contiguous(),
        ) {
            (Some(offset), Some(from), Some(to)) if size <= table.chunk_size => {
                let header = Header {
                    at: at.wrapping_add_signed(offset) as u64,
                    size: size as u32,
                    ..header
                };
                let operand = source.base.wrapping_offset(from);
                // SAFETY: the source holds the whole operand.
                let fill = move |body: &mut [u8]| unsafe {
                    copy_bytes(body.as_mut_ptr(), operand, body.len())
                };
                let reply = move || Pending::Reply {
                    base: sink.base.wrapping_offset(to),
                    layout: None,
                    len: size,
                };
                self.send_chunk(
                    table,
                    (action, size),
                    header,
                    action.operand_len(size),
                    fill,
                    reply,
                )
            }
            // SAFETY: the caller's obligations are passed on.
            _ => unsafe { self.send_in_chunks(table, *operation, at, header) },
        }
    }

    #[inline(never)]
    unsafe fn send_in_chunks(
        &self,
        table: &Table,
        operation: Operation,
        at: usize,
        header: Header,
    ) -> Result<u64> {
        let Operation { action, source, sink, target } = operation;
        let (total, granule) = (target.shape.size(), action.granule());
        let (mut from, mut into) = (source.shape.cursor(), target.shape.cursor());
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
            let fill = |body: &mut [u8]| {
                let (described, operand) = body.split_at_mut(runs.len());
                described.copy_from_slice(runs);
                // SAFETY: the source holds an operand for each byte of the target.
                unsafe { gather(operand.as_mut_ptr(), source.base, &mut from, operand.len()) };
            };
            let reply = || match &sink_layout {
                Some(layout) => Pending::Reply {
                    base: sink.base,
                    layout: Some((layout.clone(), position)),
                    len: size,
                },
                None => {
                    let base = sink.base.wrapping_offset(sink_offset).wrapping_add(position);
                    Pending::Reply { base, layout: None, len: size }
                }
            };
            let header = Header { at: at as u64, size: size as u32, ..header };
            let counted = if position == 0 { total } else { 0 };
            entry = self.send_chunk(
                table,
                (action, counted),
                header,
                runs.len() + action.operand_len(size),
                fill,
                reply,
            )?;
            position += size;
        }
        Ok(entry)
    }

    /// Sends one record. If it is the first of its operation, `counted` is that operation's size.
    #[inline(always)]
    fn send_chunk(
        &self,
        table: &Table,
        (action, counted): (Action, usize),
        header: Header,
        body_len: usize,
        mut fill: impl FnMut(&mut [u8]),
        reply: impl Fn() -> Pending,
    ) -> Result<u64> {
        let (size, alone) = (header.size as usize, body_len > table.eager_limit);
        self.start(
            #[inline(always)]
            move |State { board, protocols, stats, .. }| {
                let route = &mut protocols.routes[self.route];
                // The target has to keep whatever waits for a lock, and replies that it cannot send.
                let deferred = match route.lock {
                    LockState::Requested(bytes) => Some(bytes + HEADER + body_len),
                    _ => None,
                };
                let replies = if action.fetches() { route.reply_bytes + size } else { 0 };
                if deferred.is_some_and(|bytes| bytes > table.chunk_size)
                    || replies > board.channel(route.channel).reply_window
                    || !board.is_ready(route.channel, HEADER + body_len, alone)
                {
                    return None;
                }
                route.lock = deferred.map_or(route.lock, LockState::Requested);
                if counted > 0 {
                    stats.count(table.by_message(counted), counted);
                }
                if alone && counted == size && !action.fetches() {
                    board.expect_wait(route.channel);
                }
                let ticket =
                    if action.fetches() { route.next_ticket() } else { route.plain_ticket() };
                let header = Header { slot: route.slot, ticket, ..header };
                let mark = header.send_filled((board, route.channel), body_len, alone, &mut fill);
                // A reply is its own acknowledgement.
                if action.fetches() {
                    return Some(route.push(reply(), true));
                }
                route.updated = mark;
                Some(0)
            },
        )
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
                route.push(Pending::Reply { base, layout: None, len }, false)
            });
            route.is_done(entry).then(|| route.fault.take().map_or(Ok(()), Err))
        })??;
        Ok(answer)
    }
}
