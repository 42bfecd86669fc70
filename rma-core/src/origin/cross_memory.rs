//! The rdma protocol on a node: the kernel copies between two processes.
//!
//! Pinning pages takes it longer than copying them, so a target that is only waiting copies half.

use bytemuck::bytes_of;
use rma_shm::Neighbour;

use super::Lane;
use crate::dispatch::Protocol;
use crate::error::{Error, Result};
use crate::protocol::record::{Header, Kind};
use crate::protocol::{Operation, Pending};

/// The sizes of block that are shared. The largest keeps a target from being held up for long.
const SHARED: std::ops::RangeInclusive<usize> = 32 << 10..=16 << 20;
/// Looking whether the target polls takes a small part of the copy: once for so many bytes.
const BYTES_PER_LOOK: usize = 1 << 10;
const MOST_LOOKS: usize = 256;

impl Lane<'_> {
    /// Carries out a put or get whose target shape counts from `address`, which the target calls
    /// `at`. Returns false if the system forbids that, in which case any part may have been done.
    ///
    /// # Safety
    /// The neighbour has exposed the target's bytes.
    pub unsafe fn cross_memory(
        &self,
        neighbour: &Neighbour,
        operation: &Operation,
        address: usize,
        at: usize,
    ) -> Result<bool> {
        if !neighbour.allows_cross_memory() {
            return Ok(false);
        }
        self.clear_for_rdma(false, 0)?;
        let is_get = operation.action.fetches();
        let base = if is_get { operation.sink.base } else { operation.source.base.cast_mut() };
        // An error is the lane's, or `None` for the system's refusal.
        let copied = operation.for_each_block::<Option<Error>>(|local, offset, len| {
            let copy = |from: usize, len| {
                let (own, theirs) = (
                    base.wrapping_offset(local).wrapping_add(from),
                    address.wrapping_add_signed(offset) + from,
                );
                // SAFETY: the caller vouches for each block.
                unsafe {
                    if is_get {
                        neighbour.read(own, theirs, len)
                    } else {
                        neighbour.write(own, theirs, len)
                    }
                }
            };
            for start in (0..len).step_by(*SHARED.end()) {
                let len = (len - start).min(*SHARED.end());
                let (own, mut assisted) = (len / 2, 0);
                let done = if SHARED.contains(&len) && is_idle(neighbour, len) {
                    let rest = (
                        base.wrapping_offset(local).wrapping_add(start + own),
                        at.wrapping_add_signed(offset) + start + own,
                    );
                    let entry = self.ask_for_assistance(is_get, rest, len - own, &raw mut assisted);
                    let done = copy(start, own);
                    self.await_entry(entry).map_err(Some)?;
                    done && (assisted != 0 || copy(start + own, len - own))
                } else {
                    copy(start, len)
                };
                done.then_some(()).ok_or(None)?;
            }
            Ok(())
        });
        match copied {
            Ok(()) => self.engine.lock().stats.count(Protocol::Rdma, operation.target.shape.size()),
            Err(error) => return error.map_or(Ok(false), Err),
        }
        Ok(true)
    }

    /// Returns the entry that has to be awaited before `assisted` is read or goes away.
    fn ask_for_assistance(
        &self,
        is_get: bool,
        (own, at): (*mut u8, usize),
        len: usize,
        assisted: *mut u8,
    ) -> u64 {
        let state = &mut *self.engine.lock();
        let (route, board) = (&mut state.protocols.routes[self.route], &mut state.board);
        let header = Header {
            flag: is_get,
            at: at as u64,
            size: len as u32,
            ticket: route.next_ticket(),
            ..route.header(Kind::Assist)
        };
        header.send_with(board, route.channel, bytes_of(&own.expose_provenance()));
        board.expect_wait(route.channel);
        board.pump(route.channel);
        route.push(Pending::Reply { base: assisted, layout: None, len: 1 }, false)
    }
}

/// Whether the target is polling just now, on a core of its own.
fn is_idle(neighbour: &Neighbour, len: usize) -> bool {
    let seen = neighbour.presence().polls();
    (0..MOST_LOOKS.min(len / BYTES_PER_LOOK)).any(|_| {
        std::hint::spin_loop();
        neighbour.presence().polls() != seen
    })
}
