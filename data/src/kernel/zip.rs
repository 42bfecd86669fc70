//! Walks two layouts in step, and hands a kernel the longest stretches that are regular in both.

use super::vector::RowsFn;
use crate::layout::Leaf;
use crate::{Cursor, Run, Shape};

/// What is done to each stretch of the target.
pub(super) trait Kernel: Copy {
    /// The loop for evenly spaced blocks.
    fn rows(self) -> RowsFn;

    /// Updates one of many irregular blocks.
    ///
    /// # Safety
    ///
    /// `len` bytes, not 0, are writable at `target` and readable at `source`.
    unsafe fn block(self, target: *mut u8, source: *const u8, len: usize);
}

/// Applies `kernel` to two whole shapes of equal size.
///
/// # Safety
///
/// The shapes' blocks are writable at `target` and readable at `source`.
#[inline]
pub(super) unsafe fn shapes(
    kernel: impl Kernel,
    (target, into): (*mut u8, Shape),
    (source, from): (*const u8, Shape),
) {
    debug_assert_eq!(into.size(), from.size());
    // Columns and patches, the usual cases, need no cursor.
    if let (Some(mut into), Some(mut from)) = (into.as_run(), from.as_run()) {
        if into.count == 1 {
            into = Run { offset: into.offset, stride: from.len as isize, ..from };
        } else if from.count == 1 {
            from = Run { offset: from.offset, stride: into.len as isize, ..into };
        }
        if into.len == from.len {
            // SAFETY: these are the shapes' bytes, cut into rows of one length.
            return unsafe { rows(kernel, (target, into), (source, from)) };
        }
    }
    // SAFETY: each cursor covers its shape.
    unsafe {
        cursors(kernel, (target, &mut into.cursor()), (source, &mut from.cursor()), into.size());
    }
}

/// Applies `kernel` to the next `bytes` of two cursors, and advances both.
///
/// # Safety
///
/// Those bytes are writable at `target` and readable at `source`.
///
/// # Panics
///
/// If a cursor has fewer bytes left.
#[inline(never)]
pub(super) unsafe fn cursors(
    kernel: impl Kernel,
    (target, into): (*mut u8, &mut Cursor),
    (source, from): (*const u8, &mut Cursor),
    mut bytes: usize,
) {
    let block = |to: isize, at: isize, len: usize| {
        // SAFETY: `stretch` yields only bytes that both cursors visit.
        unsafe { kernel.block(target.wrapping_offset(to), source.wrapping_offset(at), len) }
    };
    // SAFETY: as above.
    let runs = |to: Run, at: Run| unsafe { rows(kernel, (target, to), (source, at)) };
    while bytes > 0 {
        bytes -= if into.front().1 <= from.front().1 {
            stretch(into, from, bytes, block, runs)
        } else {
            stretch(from, into, bytes, |at, to, len| block(to, at, len), |at, to| runs(to, at))
        };
    }
}

/// # Safety
///
/// The runs have one length and count, and are writable at `target` and readable at `source`.
#[inline]
unsafe fn rows(
    kernel: impl Kernel,
    (target, into): (*mut u8, Run),
    (source, from): (*const u8, Run),
) {
    let (target, source) =
        (target.wrapping_offset(into.offset), source.wrapping_offset(from.offset));
    // SAFETY: the caller vouches for the rows.
    unsafe { kernel.rows()(target, into.stride, source, from.stride, into.len, into.count) }
}

/// Visits between one byte and `limit` bytes of both cursors, and returns how many.
///
/// The current block of `lead` is no longer than that of `other`. Both visitors take the lead's
/// side first.
#[inline(always)]
fn stretch(
    lead: &mut Cursor,
    other: &mut Cursor,
    limit: usize,
    block: impl Fn(isize, isize, usize),
    runs: impl Fn(Run, Run),
) -> usize {
    let ((offset, len), (other_offset, other_len)) = (lead.front(), other.front());
    assert!(len > 0, "a cursor ended {limit} bytes early");
    let room = other_len.min(limit);

    if len < limit
        && let Some(leaf) = lead.whole_blocks().filter(|leaf| leaf.count() > 1)
    {
        // Several of the lead's blocks may fit into the other's one.
        if len < other_len {
            let (count, bytes) = match leaf {
                Leaf::Run(run) => {
                    let run = fit(run, room);
                    runs(run, Run { offset: other_offset, stride: len as isize, ..run });
                    (run.count, run.size())
                }
                Leaf::List { base, blocks } => {
                    let start = blocks[0].position;
                    let (end, origin) = (start + room, other_offset.wrapping_sub_unsigned(start));
                    let mut count = 0;
                    for [this, next] in blocks.array_windows() {
                        if next.position > end {
                            break;
                        }
                        let packed = origin.wrapping_add_unsigned(this.position);
                        block(
                            base.wrapping_add(this.offset),
                            packed,
                            next.position - this.position,
                        );
                        count += 1;
                    }
                    (count, blocks[count].position - start)
                }
            };
            lead.skip_blocks(count);
            other.consume(bytes);
            return bytes;
        }
        // The two may go on block for block.
        if let Some(other_leaf) = other.whole_blocks() {
            let (count, bytes) = pair_blocks(leaf, other_leaf, limit, block, runs);
            lead.skip_blocks(count);
            other.skip_blocks(count);
            return bytes;
        }
    }

    let len = len.min(limit);
    block(offset, other_offset, len);
    lead.consume(len);
    other.consume(len);
    len
}

/// Visits two leaves for as long as their blocks agree in length. Returns the blocks and bytes.
#[inline(always)]
fn pair_blocks(
    lead: Leaf,
    other: Leaf,
    limit: usize,
    block: impl Fn(isize, isize, usize),
    runs: impl Fn(Run, Run),
) -> (usize, usize) {
    let most = lead.count().min(other.count());
    if let (Leaf::Run(lead), Leaf::Run(other)) = (lead, other) {
        let lead = fit(Run { count: most, ..lead }, limit);
        runs(lead, Run { count: lead.count, ..other });
        return (lead.count, lead.size());
    }
    let mut bytes = 0;
    for index in 0..most {
        let ((offset, len), (other_offset, other_len)) = (lead.block(index), other.block(index));
        if len != other_len || bytes + len > limit {
            return (index, bytes);
        }
        block(offset, other_offset, len);
        bytes += len;
    }
    (most, bytes)
}

/// The blocks of `run` that fit `limit` bytes.
#[inline]
fn fit(run: Run, limit: usize) -> Run {
    if run.size() <= limit { run } else { Run { count: limit / run.len, ..run } }
}
