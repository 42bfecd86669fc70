//! Evenly spaced blocks, and checked arithmetic on ranges of offsets.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::scale;

/// `count` blocks of `len` bytes, the first at `offset` and each `stride` after the one before.
///
/// This is the unit in which layouts cross the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Run {
    /// Where the first block starts, in bytes from the base address.
    pub offset: isize,
    /// The distance between the starts of consecutive blocks.
    pub stride: isize,
    /// The bytes in each block.
    pub len: usize,
    /// The number of blocks.
    pub count: usize,
}

impl Run {
    /// One block.
    #[inline]
    pub const fn block(offset: isize, len: usize) -> Self {
        Self { offset, stride: len as isize, len, count: 1 }
    }

    /// The number of bytes when packed. It cannot overflow if [`Run::checked_span`] succeeds.
    #[inline]
    pub const fn size(&self) -> usize {
        self.len * self.count
    }

    /// The bytes touched, or `None` if there are none or if they or the size overflow an `isize`.
    #[inline]
    pub fn checked_span(&self) -> Option<Range<isize>> {
        let len = isize::try_from(self.len).ok()?;
        scale(self.count, len).filter(|&size| size > 0)?;
        let span = sweep(shift(0..len, self.offset)?, self.count, self.stride)?;
        span.end.checked_sub(span.start).map(|_| span)
    }

    /// The bytes touched by a run that came from a [`Cursor`](super::Cursor).
    ///
    /// # Panics
    ///
    /// If [`Run::checked_span`] fails.
    #[inline]
    pub fn span(&self) -> Range<isize> {
        self.checked_span().expect("a run is not empty and does not overflow")
    }

    /// Where block `index` starts.
    #[inline]
    pub(crate) const fn offset_of(&self, index: usize) -> isize {
        step(self.offset, index, self.stride)
    }
}

/// `start + count * stride`, where the result is known to fit although its terms may not.
#[inline]
pub(super) const fn step(start: isize, count: usize, stride: isize) -> isize {
    start.wrapping_add((count as isize).wrapping_mul(stride))
}

#[inline]
pub(super) fn shift(range: Range<isize>, by: isize) -> Option<Range<isize>> {
    Some(range.start.checked_add(by)?..range.end.checked_add(by)?)
}

/// What `count` copies of `range` cover. There is at least one.
#[inline]
pub(super) fn sweep(range: Range<isize>, count: usize, stride: isize) -> Option<Range<isize>> {
    let reach = scale(count - 1, stride)?;
    Some(range.start.checked_add(reach.min(0))?..range.end.checked_add(reach.max(0))?)
}

#[inline]
pub(super) fn hull(a: Range<isize>, b: Range<isize>) -> Range<isize> {
    a.start.min(b.start)..a.end.max(b.end)
}
