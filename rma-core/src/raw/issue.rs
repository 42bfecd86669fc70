//! The general path of an operation: check it, then hand it to the protocol that the table picks.

use std::ops::Range;

use rma_data::Shape;

use super::link::{Link, Way};
use super::part::Traits;
use super::{Access, Flavor};
use crate::dispatch::{Class, Protocol};
use crate::error::{Error, ErrorKind, Result};
use crate::origin::SHARED_THOUGH_MAPPED;
use crate::protocol::{Action, Memory, Operation};

/// Where an operation's target shape counts from.
#[derive(Clone, Copy)]
pub(super) struct Spot<'a> {
    /// The memory that holds every byte of the operation.
    pub memory: &'a Memory,
    /// That memory in this process.
    pub mapped: Option<*mut u8>,
    /// The distance from its start, which wraps around.
    pub offset: usize,
    /// The same place as the target names it.
    pub at: usize,
    /// If the memory is attached, the target's generation when its key was known to be alive.
    pub generation: Option<u64>,
}

impl Link {
    /// Whether an operation whose target shape counts from `address` takes one atomic for each word.
    #[inline(always)]
    pub(super) fn check_words(&self, operation: &Operation, address: usize) -> Result<bool> {
        let words = self.is_by_words(operation.action);
        if words && !operation.spilled().has_aligned_words(address) {
            return Err(Error::argument(
                "a window with the word_atomics hint needs its 64-bit elements aligned",
            ));
        }
        Ok(words)
    }
}

impl Access {
    /// Issues any operation. Returns the last pending entry that uses the caller's memory, or 0.
    #[inline(never)]
    pub(super) fn issue(&self, operation: &Operation, notifies: bool) -> Result<u64> {
        let link = self.admit_operation(operation.target.rank, operation.target.shape)?;
        self.locate(link, operation, notifies)
    }

    /// As [`issue`](Self::issue) for whole elements in plain bytes, compiled for one kind of action.
    ///
    /// # Safety
    /// As [`Operation::on_bytes`].
    #[inline(never)]
    pub(super) unsafe fn issue_bytes(
        &self,
        action: impl Fn() -> Action,
        buffers: (*const u8, *mut u8),
        rank: usize,
        disp: usize,
        len: usize,
    ) -> Result<u64> {
        let link = self.admit_operation(rank, Shape::Bytes(len))?;
        // SAFETY: the caller's obligation is passed on.
        let operation = unsafe { Operation::on_bytes(action(), buffers, rank, disp, len) };
        self.locate(link, &operation, false)
    }

    #[inline(always)]
    fn locate(&self, link: &Link, operation: &Operation, notifies: bool) -> Result<u64> {
        if operation.target.shape.size() == 0 {
            return Ok(0);
        } else if self.part.flavor == Flavor::Dynamic {
            return self.issue_dynamic(link, operation, notifies);
        }
        let description = self.description(link)?;
        let (disp, span) = (operation.target.disp, operation.target.shape.span());
        let at = disp.checked_mul(description.disp_unit).filter(|at| {
            let end = at.checked_add_signed(span.start).and(at.checked_add_signed(span.end));
            end.is_some_and(|end| end <= description.memory.size)
        });
        let Some(at) = at else {
            return Err(out_of_range(
                link.rank,
                disp,
                description.disp_unit,
                span,
                description.memory.size,
            ));
        };
        let mapped = link.near.as_ref().and_then(|near| near.mapped);
        // SAFETY: the target's side is in range.
        unsafe {
            self.carry(
                link,
                operation,
                Spot { memory: &description.memory, mapped, offset: at, at, generation: None },
                notifies,
            )
        }
    }

    /// # Safety
    /// The target's bytes lie within the spot's memory.
    #[inline(always)]
    pub(super) unsafe fn carry(
        &self,
        link: &Link,
        operation: &Operation,
        spot: Spot,
        notifies: bool,
    ) -> Result<u64> {
        let (size, address) =
            (operation.target.shape.size(), spot.memory.address.wrapping_add(spot.offset));
        let words = link.check_words(operation, address)?;
        if let Some(base) = spot.mapped
            && !(words && self.part.traits.contains(Traits::FABRIC_ATOMICS))
        {
            let base = base.wrapping_add(spot.offset);
            // SAFETY: the caller vouches for the target's shape, and words are aligned.
            unsafe {
                if size < SHARED_THOUGH_MAPPED
                    || !self.copy_with_target(link, &operation.spilled(), base, spot.at)?
                {
                    link.site(base, address, words).apply(operation);
                }
            }
            if self.part.engine().settings().stats {
                self.count(if words { Protocol::Atomic } else { Protocol::Direct }, size);
            }
            return Ok(0);
        }
        let way = self.way(link)?;
        let class = match operation.action {
            Action::Put if notifies => Class::AccompaniedPut,
            Action::Put => Class::Put,
            Action::Get => Class::Get,
            _ if words => Class::WordAtomic,
            _ => Class::Accumulate,
        };
        let protocol = way.table.select(class, size, operation.block_count());
        if matches!(protocol, Protocol::Rdma | Protocol::Atomic)
            // SAFETY: the caller's obligation is passed on.
            && let Some(entry) = unsafe { self.bypass_target(link, way, &operation.spilled(), spot, protocol) }?
        {
            return Ok(entry);
        }
        self.lane(link, way).send(&way.table, operation, spot.at, words)
    }

    /// Carries out a large put or get on mapped memory with the target's help, if it suits that.
    ///
    /// # Safety
    /// The target's shape is mapped from `base`.
    #[inline(never)]
    unsafe fn copy_with_target(
        &self,
        link: &Link,
        operation: &Operation,
        base: *mut u8,
        at: usize,
    ) -> Result<bool> {
        // A shared window's neighbours need have no ring, and a context no engine.
        let suits = operation.action.element().is_none()
            && operation.block_count() == 1
            && self.part.flavor != Flavor::Shared
            && self.parent().is_none()
            && self.part.engine().settings().cross_memory;
        let neighbour = link.near.as_ref().and_then(|near| near.neighbour.as_ref());
        let Some(neighbour) = neighbour.filter(|_| suits) else { return Ok(false) };
        let lane = self.lane(link, self.way(link)?);
        // SAFETY: the caller's obligation is passed on.
        unsafe { lane.copy_with_target(neighbour, operation, base, at) }.map(|()| true)
    }

    /// Carries an operation without the target's CPU, or gives `None` if messages have to.
    ///
    /// # Safety
    /// As [`carry`](Self::carry).
    #[inline(never)]
    unsafe fn bypass_target(
        &self,
        link: &Link,
        way: &Way,
        operation: &Operation,
        spot: Spot,
        protocol: Protocol,
    ) -> Result<Option<u64>> {
        let (lane, size) = (self.lane(link, way), operation.target.shape.size());
        let neighbour = link.near.as_ref().and_then(|near| near.neighbour.as_ref());
        match (protocol, neighbour, spot.memory.remote(spot.offset)) {
            (Protocol::Atomic, _, Some(remote)) => {
                self.count(protocol, size);
                lane.update_words(operation, remote).map(Some)
            }
            (_, Some(neighbour), _) => {
                let address = spot.memory.address.wrapping_add(spot.offset);
                // SAFETY: the neighbour has exposed the spot's memory.
                Ok(unsafe { lane.cross_memory(neighbour, operation, address, spot.at) }?
                    .then_some(0))
            }
            // Before it let go of a lock that was awaited here, the target may have detached.
            (_, None, Some(remote)) => (lane.clear_for_rdma(&way.table, operation)?
                && spot.generation.is_none_or(|known| known == way.generation.get()))
            .then(|| lane.transfer(&way.table, operation, remote))
            .transpose(),
            (_, None, None) => Ok(None),
        }
    }

    fn count(&self, protocol: Protocol, bytes: usize) {
        self.part.engine().lock().stats.count(protocol, bytes);
    }
}

#[cold]
fn out_of_range(rank: usize, disp: usize, unit: usize, span: Range<isize>, size: usize) -> Error {
    let at = (disp as isize as i128).saturating_mul(unit as i128);
    let [start, end] = [span.start, span.end].map(|offset| at.saturating_add(offset as i128));
    ErrorKind::Range { rank, start, end, size }.into()
}
