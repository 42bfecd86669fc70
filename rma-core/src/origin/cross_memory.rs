//! The rdma protocol on a node: the kernel copies between two processes.
//!
//! Pinning pages takes it longer than copying them, so a target that is only waiting copies half.
//! It even takes a share of a large copy through a mapping.

use std::time::Duration;

use bytemuck::bytes_of;
use rma_data::copy_bytes;
use rma_shm::Neighbour;

use super::Lane;
use crate::dispatch::Protocol;
use crate::error::{Error, Result};
use crate::protocol::record::{Header, Kind};
use crate::protocol::{Operation, Pending};

/// The shortest block that is shared, and the shortest if the memory is mapped.
const SHARED: usize = 32 << 10;
pub(crate) const SHARED_THOUGH_MAPPED: usize = 768 << 10;
/// The longest that is shared at once, which keeps a target from being held up for long.
const STEP: usize = 16 << 20;
/// Looking whether the target polls takes a small part of the copy: once for so many bytes.
const BYTES_PER_LOOK: usize = 1 << 10;
const MOST_LOOKS: usize = 256;
/// Copying this much through a mapping outlasts two round trips between distant cores.
const WHILE_LOOKING: usize = 96 << 10;

/// Some bytes of a put or get that are contiguous at both ends.
#[derive(Clone, Copy)]
struct Stretch {
    is_get: bool,
    local: *mut u8,
    /// Their distance from where the target's shape counts from.
    offset: isize,
    len: usize,
}

impl Stretch {
    fn split_at(self, len: usize) -> (Self, Self) {
        let (local, offset) = (self.local.wrapping_add(len), self.offset + len as isize);
        (Self { len, ..self }, Self { local, offset, len: self.len - len, ..self })
    }
}

/// Visits a put or get in stretches of at most a [`STEP`].
fn for_each_stretch<E>(
    operation: &Operation,
    mut visit: impl FnMut(Stretch) -> Result<(), E>,
) -> Result<(), E> {
    let is_get = operation.action.fetches();
    let base = if is_get { operation.sink.base } else { operation.source.base.cast_mut() };
    operation.for_each_block(|local, offset, len| {
        let block = Stretch { is_get, local: base.wrapping_offset(local), offset, len };
        (0..len)
            .step_by(STEP)
            .try_for_each(|start| visit(block.split_at(start).1.split_at(STEP.min(len - start)).0))
    })
}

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
        self.await_clearance()?;
        let copy = |Stretch { is_get, local, offset, len }| {
            let theirs = address.wrapping_add_signed(offset);
            // SAFETY: the operation vouches for this side, and the caller for the other.
            unsafe {
                if is_get {
                    neighbour.read(local, theirs, len)
                } else {
                    neighbour.write(local, theirs, len)
                }
            }
        };
        // An error is the lane's, or `None` for the system's refusal.
        let copied = for_each_stretch::<Option<Error>>(operation, |stretch| {
            let is_shared = stretch.len >= SHARED && is_idle(neighbour, stretch.len);
            let done = match is_shared {
                true => self.share(neighbour, stretch, stretch.len / 2, at, copy)?,
                false => copy(stretch),
            };
            done.ok_or(None)
        });
        match copied {
            Ok(()) => self.engine.lock().stats.count(Protocol::Rdma, operation.target.shape.size()),
            Err(error) => return error.map_or(Ok(false), Err),
        }
        Ok(true)
    }

    /// Carries out a put or get of long blocks, whose target shape counts from `mapped` here and
    /// from `at` at the target.
    ///
    /// # Safety
    /// The target's bytes are mapped there.
    pub unsafe fn copy_with_target(
        &self,
        neighbour: &Neighbour,
        operation: &Operation,
        mapped: *mut u8,
        at: usize,
    ) -> Result<()> {
        let copy = |Stretch { is_get, local, offset, len }| {
            let theirs = mapped.wrapping_offset(offset);
            // SAFETY: the operation vouches for this side, and the caller for the other.
            unsafe {
                if is_get { copy_bytes(local, theirs, len) } else { copy_bytes(theirs, local, len) }
            };
            true
        };
        for_each_stretch(operation, |stretch| {
            // The first bytes pass the time that it takes to see whether the target polls.
            let (seen, (first, rest)) =
                (neighbour.presence().polls(), stretch.split_at(WHILE_LOOKING.min(stretch.len)));
            copy(first);
            if stretch.len >= SHARED_THOUGH_MAPPED && neighbour.presence().polls() != seen {
                // The target has to go through the kernel, at a third of this rank's speed.
                self.share(neighbour, rest, rest.len / 5, at, copy)?;
            } else {
                copy(rest);
            }
            Ok(())
        })
    }

    /// Leaves the last `theirs` bytes to the target. Returns whether every `copy` has succeeded.
    fn share(
        &self,
        neighbour: &Neighbour,
        stretch: Stretch,
        theirs: usize,
        at: usize,
        copy: impl Fn(Stretch) -> bool,
    ) -> Result<bool> {
        let ((own, theirs), mut assisted) = (stretch.split_at(stretch.len - theirs), 0);
        // SAFETY: this returns only once the target has answered, or can do nothing any more.
        let entry = unsafe { self.ask_for_assistance(theirs, at, &raw mut assisted) };
        let done = copy(own);
        self.await_entry(entry).inspect_err(|_| {
            // A target that another rank has given up on may only be stopped, and copy later.
            while !self.has_retired(entry) && !neighbour.has_ended() {
                self.engine.poll();
                std::thread::sleep(Duration::from_millis(1));
            }
        })?;
        Ok(done && (assisted != 0 || copy(theirs)))
    }

    /// Returns the entry that awaits the answer, in `assisted`.
    ///
    /// # Safety
    /// That and the stretch's local bytes are valid until the entry retires, or the target ends.
    unsafe fn ask_for_assistance(&self, stretch: Stretch, at: usize, assisted: *mut u8) -> u64 {
        let Stretch { is_get, local, offset, len } = stretch;
        let state = &mut *self.engine.lock();
        let (route, board) = (&mut state.protocols.routes[self.route], &mut state.board);
        let header = Header {
            flag: is_get,
            at: at.wrapping_add_signed(offset) as u64,
            size: len as u32,
            ticket: route.next_ticket(),
            ..route.header(Kind::Assist)
        };
        header.send_with(board, route.channel, bytes_of(&local.expose_provenance()));
        board.expect_wait(route.channel);
        board.pump(route.channel);
        route.push(Pending::reply(assisted, 1), false)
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
