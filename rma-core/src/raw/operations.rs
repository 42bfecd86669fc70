//! Put, get and the accumulates. On mapped memory each inlines to a few checks and its copy.

use std::mem::MaybeUninit;
use std::slice;
use std::sync::atomic::Ordering;

use rma_data::{Element, Op, Shape, copy_bytes};

use super::Flavor;
use super::direct::longest_direct;
use super::link::{Link, Way};
use super::{Access, Request, Sink, Source, Target};
use crate::error::{Error, Result};
use crate::protocol::{Action, Block, Comparison, Description, Operation, reduction};

const LARGEST_ELEMENT: usize = 32;

impl Access {
    /// Copies `source` to `target`.
    ///
    /// # Safety
    /// The source stays valid and unchanged until the operation is locally complete.
    #[inline(always)]
    pub unsafe fn put(&self, source: Source, target: Target) -> Result<Request> {
        // SAFETY: the caller's obligation is passed on.
        unsafe { self.operate(|| Action::Put, source, Sink::NONE, target) }
    }

    /// Copies `target` to `sink`.
    ///
    /// # Safety
    /// The sink stays valid and unused until the operation is locally complete.
    #[inline(always)]
    pub unsafe fn get(&self, sink: Sink, target: Target) -> Result<Request> {
        // SAFETY: the caller's obligation is passed on.
        unsafe { self.operate(|| Action::Get, Source::NONE, sink, target) }
    }

    /// Combines `source` into `target`, atomically for each element.
    ///
    /// # Safety
    /// As [`put`](Self::put).
    #[inline(always)]
    pub unsafe fn accumulate(
        &self,
        source: Source,
        target: Target,
        op: Op,
        element: Element,
    ) -> Result<Request> {
        let how = reduction(op, element)?;
        // SAFETY: the caller's obligation is passed on.
        unsafe { self.operate(move || Action::Accumulate(how), source, Sink::NONE, target) }
    }

    /// As [`accumulate`](Self::accumulate), and fetches the old elements. [`Op::NoOp`] ignores `source`.
    ///
    /// # Safety
    /// As [`get`](Self::get), and the source is valid now: it is read before the call returns.
    /// If source and sink overlap, the values combined are unspecified.
    #[inline(always)]
    pub unsafe fn get_accumulate(
        &self,
        source: Source,
        sink: Sink,
        target: Target,
        op: Op,
        element: Element,
    ) -> Result<Request> {
        let how = reduction(op, element)?;
        // SAFETY: the caller's obligations are passed on.
        unsafe { self.operate(move || Action::FetchAccumulate(how), source, sink, target) }
    }

    /// [`get_accumulate`](Self::get_accumulate) on one element.
    ///
    /// # Safety
    /// `operand` is valid now, unless `op` is [`Op::NoOp`]. `result`, which may be the same, stays
    /// valid and unused until the operation is locally complete.
    #[inline(always)]
    pub unsafe fn fetch_and_op(
        &self,
        mut operand: *const u8,
        result: *mut u8,
        rank: usize,
        disp: usize,
        op: Op,
        element: Element,
    ) -> Result<Request> {
        let how = reduction(op, element)?;
        let (len, mut copy) = (how.size(), MaybeUninit::<[u8; LARGEST_ELEMENT]>::uninit());
        // SAFETY: the copy holds any element, and accumulates read their operand before they return.
        unsafe {
            if operand == result {
                std::hint::cold_path();
                copy_bytes(copy.as_mut_ptr().cast(), operand, len);
                operand = copy.as_ptr().cast();
            }
            let (source, sink) = (Source::bytes(operand, len), Sink::bytes(result, len));
            self.operate(
                move || Action::FetchAccumulate(how),
                source,
                sink,
                Target::bytes(rank, disp, len),
            )
        }
    }

    /// Replaces one integer or boolean by `new` if it equals `expected`, and fetches it either way.
    ///
    /// # Safety
    /// `new` and `expected` are valid now. `result` stays valid and unused until the operation is
    /// locally complete.
    #[inline(always)]
    pub unsafe fn compare_and_swap(
        &self,
        new: *const u8,
        expected: *const u8,
        result: *mut u8,
        rank: usize,
        disp: usize,
        element: Element,
    ) -> Result<Request> {
        let how = Comparison::on(element).ok_or_else(|| not_comparable(element))?;
        let len = how.size();
        // SAFETY: the operands have the element's size, and are read before the call returns.
        unsafe {
            let both = Comparison::new(new, expected, len);
            let (source, sink) = (Source::bytes(both.as_ptr(), 2 * len), Sink::bytes(result, len));
            self.operate(
                move || Action::CompareSwap(how),
                source,
                sink,
                Target::bytes(rank, disp, len),
            )
        }
    }

    /// `action` is a closure so that each kind gets its own copy of the path for plain bytes.
    ///
    /// # Safety
    /// As [`Operation::new`].
    #[inline(always)]
    unsafe fn operate(
        &self,
        action: impl Fn() -> Action,
        source: Source,
        sink: Sink,
        target: Target,
    ) -> Result<Request> {
        let Target { rank, disp, shape } = target;
        // SAFETY: the site lies in the window, and the caller vouches for the buffers.
        let entry = unsafe {
            match shape {
                Shape::Bytes(len) if action().suits_bytes(source.shape, sink.shape, len) => {
                    let link = self.open_link(rank);
                    if let Some(direct) =
                        link.and_then(|link| link.direct(disp, len, longest_direct(action())))
                        && direct.apply(action(), source.base, sink.base)
                    {
                        return Ok(Request::DONE);
                    }
                    std::hint::cold_path();
                    let buffers = (source.base, sink.base);
                    match link {
                        Some(link) if self.part.flavor == Flavor::Dynamic => {
                            self.reach_attached(action, buffers, link, disp, len)
                        }
                        Some(link) if action().element().is_some() => {
                            self.lock_or_send(action, buffers, link, disp, len)
                        }
                        Some(link) => self.send_bytes(action, buffers, link, disp, len),
                        None => self.issue_bytes(action, buffers, rank, disp, len),
                    }
                }
                _ => {
                    std::hint::cold_path();
                    self.issue(&Operation::new(action(), source, sink, target)?, false)
                }
            }
        };
        Ok(Request::new(rank, entry?))
    }

    /// # Safety
    /// As [`issue_bytes`](Self::issue_bytes).
    #[inline(never)]
    unsafe fn reach_attached(
        &self,
        action: impl Fn() -> Action,
        buffers: (*const u8, *mut u8),
        link: &Link,
        at: usize,
        len: usize,
    ) -> Result<u64> {
        // SAFETY: the caller's obligations are passed on.
        unsafe {
            match self.try_recent_region(link, action(), buffers, (at, len)) {
                Some(()) => Ok(0),
                None => self.issue_bytes(action, buffers, link.rank, at, len),
            }
        }
    }

    /// An accumulate by a thread that is not the favourite, as all are where origins take turns.
    ///
    /// # Safety
    /// As [`issue_bytes`](Self::issue_bytes).
    #[inline(never)]
    unsafe fn lock_or_send(
        &self,
        action: impl Fn() -> Action,
        (from, to): (*const u8, *mut u8),
        link: &Link,
        disp: usize,
        len: usize,
    ) -> Result<u64> {
        // SAFETY: the caller's obligations are passed on.
        unsafe {
            match link.direct(disp, len, longest_direct(action())) {
                Some(direct) if direct.apply_locking(action(), from, to) => Ok(0),
                _ => self.send_bytes(action, (from, to), link, disp, len),
            }
        }
    }

    /// Hands a small put straight to the fabric, or adds an operation to a series of like ones, if
    /// it is in range and nothing is in its way.
    ///
    /// # Safety
    /// As [`issue_bytes`](Self::issue_bytes).
    #[inline(never)]
    unsafe fn send_bytes(
        &self,
        action: impl Fn() -> Action,
        (from, to): (*const u8, *mut u8),
        link: &Link,
        disp: usize,
        size: usize,
    ) -> Result<u64> {
        if let Some(way) = link.used_way()
            && let Description { memory, disp_unit, .. } = &way.description
            && let Some(at) = disp.checked_mul(*disp_unit)
            && memory.size.checked_sub(at).is_some_and(|room| size <= room)
        {
            let injects = size.wrapping_sub(1) < link.inject_size.load(Ordering::Relaxed);
            // SAFETY: the caller vouches for the buffers.
            let entry = unsafe {
                if matches!(action(), Action::Put) && injects {
                    self.inject(link, way, slice::from_raw_parts(from, size), at)
                } else {
                    // Accumulates on words have a flag that this lacks, so they find no series here.
                    let block = Block::of(
                        &Operation::on_bytes(action(), (from, to), link.rank, disp, size),
                        at,
                        false,
                    );
                    block.and_then(|block| way.engine.add_to_series(way.route, block))
                }
            };
            if let Some(entry) = entry {
                return Ok(entry);
            }
        }
        // SAFETY: the caller's obligations are passed on.
        unsafe { self.issue_bytes(action, (from, to), link.rank, disp, size) }
    }

    #[inline(always)]
    fn inject(&self, link: &Link, way: &Way, data: &[u8], at: usize) -> Option<u64> {
        let (endpoint, peer) = way.fabric.as_ref()?;
        endpoint.inject(*peer, data, way.description.memory.remote(at)?).then(|| {
            self.lane(link, way).note_injected(data.len());
            0
        })
    }
}

#[cold]
fn not_comparable(element: Element) -> Error {
    Error::argument(format!(
        "only integers and booleans can be compared and swapped, not {element}"
    ))
}
