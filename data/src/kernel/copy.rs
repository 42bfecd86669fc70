//! Copies between layouts.
//!
//! Source and destination may overlap without undefined behaviour, but only between two contiguous
//! shapes is the result then that of `memmove`.

use std::mem::MaybeUninit;
use std::ops::RangeInclusive;
use std::ptr;

use super::vector::{BlockFn, BlockLoop, RowLoop, RowsFn, Versions, each_row, has_wide_vectors};
use super::zip::{self, Kernel};
use crate::{Cursor, Run, Shape};

/// `memmove`, without a call for up to 16 bytes.
///
/// # Safety
///
/// `len` bytes are writable at `dst` and readable at `src`. Either may be null if `len` is 0.
#[inline(always)]
pub unsafe fn copy_bytes(dst: *mut u8, src: *const u8, len: usize) {
    // SAFETY: each arm touches only the first `len` bytes, and its word is no longer than they.
    unsafe {
        if len >= 8 {
            if len <= 16 { both_ends::<u64>(dst, src, len) } else { ptr::copy(src, dst, len) }
        } else if len >= 4 {
            both_ends::<u32>(dst, src, len);
        } else if len >= 2 {
            both_ends::<u16>(dst, src, len);
        } else if len == 1 {
            ptr::copy(src, dst, 1);
        }
    }
}

/// [`copy_bytes`] into a buffer that no other core reads.
///
/// For a few KiB the C library takes a string instruction. That is twice as fast as vectors where
/// another core has the destination in its cache, and 40% slower where this one has.
///
/// # Safety
///
/// As for [`copy_bytes`].
#[inline(always)]
pub unsafe fn fetch_bytes(dst: *mut u8, src: *const u8, len: usize) {
    const BY_VECTORS: RangeInclusive<usize> = 2049..=16 << 10;
    // SAFETY: the caller's obligations are passed on.
    unsafe {
        if BY_VECTORS.contains(&len) {
            by_vectors(dst, src, len)
        } else {
            copy_bytes(dst, src, len)
        }
    }
}

/// # Safety
///
/// As for [`copy_bytes`], and `len` is at least three cache lines.
#[inline(never)]
unsafe fn by_vectors(dst: *mut u8, src: *const u8, len: usize) {
    static VERSIONS: Versions<BlockFn> = Versions::of_block::<AligningCopier>();
    // SAFETY: either way copies the caller's bytes, and the loop gets no overlap.
    unsafe {
        if dst.addr().abs_diff(src.addr()) >= len && has_wide_vectors() {
            VERSIONS.best()(dst, src, len);
        } else {
            ptr::copy(src, dst, len);
        }
    }
}

/// Copies at least three cache lines, by stores that cross none.
struct AligningCopier;

impl BlockLoop for AligningCopier {
    #[inline(always)]
    unsafe fn block(dst: *mut u8, src: *const u8, len: usize) {
        let head = dst.addr().wrapping_neg() % 64;
        // SAFETY: the head is less than a line, so a whole chunk is left behind it.
        unsafe {
            ptr::copy(src, dst, 64);
            chunks::<128>(dst.add(head), src.add(head), len - head);
        }
    }
}

/// Copies from one to two words' worth of bytes as a first and a last word, which may overlap.
///
/// # Safety
///
/// As for [`copy_bytes`], and `len` is at least one word.
#[inline(always)]
unsafe fn both_ends<Word>(dst: *mut u8, src: *const u8, len: usize) {
    let last = len - size_of::<Word>();
    // SAFETY: both words lie within the caller's `len` bytes, which need not be initialised.
    unsafe {
        let head = src.cast::<MaybeUninit<Word>>().read_unaligned();
        let tail = src.add(last).cast::<MaybeUninit<Word>>().read_unaligned();
        dst.cast::<MaybeUninit<Word>>().write_unaligned(head);
        dst.add(last).cast::<MaybeUninit<Word>>().write_unaligned(tail);
    }
}

/// Copies the bytes of `from` at `src` to those of `into` at `dst`, in one pass.
///
/// # Safety
///
/// The shapes have the same size; their blocks are writable at `dst` and readable at `src`.
#[inline]
pub unsafe fn copy(dst: *mut u8, into: Shape, src: *const u8, from: Shape) {
    // SAFETY: the caller vouches for the blocks of both shapes.
    unsafe {
        match (into.as_contiguous(), from.as_contiguous()) {
            (Some(to), Some(at)) => {
                copy_bytes(dst.wrapping_offset(to), src.wrapping_offset(at), into.size());
            }
            _ => copy_blocks(dst, into, src, from),
        }
    }
}

/// # Safety
///
/// As for [`copy`].
unsafe fn copy_blocks(dst: *mut u8, into: Shape, src: *const u8, from: Shape) {
    // SAFETY: as for `copy`.
    unsafe { zip::shapes(Copier, (dst, into), (src, from)) }
}

/// Packs the next `bytes` of `from`, and advances it.
///
/// # Safety
///
/// `bytes` bytes are writable at `packed`, and the cursor's are readable at `base`.
#[inline]
pub unsafe fn gather(packed: *mut u8, base: *const u8, from: &mut Cursor, bytes: usize) {
    // SAFETY: the run is the packed buffer.
    unsafe { copy_run(packed, Run::block(0, bytes), base, from) }
}

/// Unpacks into the next `bytes` of `into`, and advances it.
///
/// # Safety
///
/// `bytes` bytes are readable at `packed`, and the cursor's are writable at `base`.
#[inline]
pub unsafe fn scatter(base: *mut u8, into: &mut Cursor, packed: *const u8, bytes: usize) {
    // SAFETY: the run is the packed buffer.
    unsafe { fetch_run(base, into, packed, Run::block(0, bytes)) }
}

/// Fills `run` with the next bytes of `from`, and advances it.
///
/// # Safety
///
/// The run is writable at `base`, and as many of the cursor's bytes are readable at `src_base`.
pub unsafe fn copy_run(base: *mut u8, run: Run, src_base: *const u8, from: &mut Cursor) {
    // SAFETY: the caller vouches for both sides.
    unsafe { zip::cursors(Copier, (base, &mut run.into()), (src_base, from), run.size()) }
}

/// Copies `run` to the next bytes of `into`, and advances it.
///
/// # Safety
///
/// The run is readable at `base`, and as many of the cursor's bytes are writable at `dst_base`.
pub unsafe fn fetch_run(dst_base: *mut u8, into: &mut Cursor, base: *const u8, run: Run) {
    // SAFETY: the caller vouches for both sides.
    unsafe { zip::cursors(Copier, (dst_base, into), (base, &mut run.into()), run.size()) }
}

#[derive(Clone, Copy)]
struct Copier;

static VERSIONS: Versions<RowsFn> = Versions::of_rows::<Copier>();

/// Longer rows repay a call to `memmove`, which aligns its stores.
const INLINE_ROW_LIMIT: usize = 1024;

impl Kernel for Copier {
    #[inline]
    fn rows(self) -> RowsFn {
        VERSIONS.best()
    }

    #[inline(always)]
    unsafe fn block(self, target: *mut u8, source: *const u8, len: usize) {
        // SAFETY: each arm copies exactly `len` bytes.
        unsafe {
            match len {
                8 => ptr::copy(source, target, 8),
                17..=64 => chunks::<16>(target, source, len),
                _ => copy_bytes(target, source, len),
            }
        }
    }
}

impl RowLoop for Copier {
    #[inline(always)]
    unsafe fn rows(
        target: *mut u8,
        target_stride: isize,
        source: *const u8,
        source_stride: isize,
        len: usize,
        count: usize,
    ) {
        // The width is chosen once, outside the loop.
        macro_rules! each {
            ($copy:expr, $len:expr) => {
                each_row(
                    (target, target_stride),
                    (source, source_stride),
                    count,
                    #[inline(always)]
                    // SAFETY: each arm below copies exactly one of the caller's rows.
                    |to, from| unsafe { $copy(to, from, $len) },
                )
            };
        }
        match len {
            0 => {}
            1 => each!(chunks::<1>, 1),
            2..4 => each!(both_ends::<u16>, len),
            4 => each!(chunks::<4>, 4),
            5..8 => each!(both_ends::<u32>, len),
            8 => each!(chunks::<8>, 8),
            9..16 => each!(both_ends::<u64>, len),
            16 => each!(chunks::<16>, 16),
            17..32 => each!(chunks::<16>, len),
            32 => each!(chunks::<32>, 32),
            33..64 => each!(chunks::<32>, len),
            64 => each!(chunks::<64>, 64),
            128 => each!(chunks::<64>, 128),
            256 => each!(chunks::<64>, 256),
            _ if len <= INLINE_ROW_LIMIT => each!(chunks::<64>, len),
            _ => each!(copy_bytes, len),
        }
    }
}

/// Copies at least `N` bytes, `N` at a time. The last chunk may overlap the one before.
///
/// # Safety
///
/// As for [`copy_bytes`], and `len` is at least `N`.
#[inline(always)]
unsafe fn chunks<const N: usize>(dst: *mut u8, src: *const u8, len: usize) {
    let last = len - N;
    let mut at = 0;
    // SAFETY: no chunk starts after `last`, so all lie within the caller's `len` bytes.
    unsafe {
        while at < last {
            ptr::copy(src.add(at), dst.add(at), N);
            at += N;
        }
        ptr::copy(src.add(last), dst.add(last), N);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fetches_are_memmove_at_any_alignment_and_overlap() {
        let original: Vec<u8> = (0..40_000u32).map(|i| (i % 251) as u8).collect();
        for len in [2048, 2049, 4096, 5001, 16 << 10, (16 << 10) + 1] {
            for (from, to) in (0..70).flat_map(|at| [(3, 20_000 + at), (at, 35), (len + at, 64)]) {
                let (mut copied, mut expected) = (original.clone(), original.clone());
                expected.copy_within(from..from + len, to);
                let base = copied.as_mut_ptr();
                // SAFETY: `copy_within` has checked both ranges.
                unsafe { fetch_bytes(base.add(to), base.add(from), len) };
                assert!(copied == expected, "{len} bytes from {from} to {to}");
            }
        }
    }

    #[test]
    fn every_instruction_set_copies_rows_of_every_width() {
        let source: Vec<u8> = (0..4000u32).map(|i| (i % 251) as u8 + 1).collect();
        for rows in VERSIONS.supported() {
            for len in 0..INLINE_ROW_LIMIT + 70 {
                let (mut target, mut expected) = (vec![0; 4000], vec![0; 4000]);
                for row in 0..3 {
                    expected[1 + row * 1200..][..len].copy_from_slice(&source[row * 1101..][..len]);
                }
                // SAFETY: the rows were just sliced from buffers of these sizes.
                unsafe { rows(target.as_mut_ptr().add(1), 1200, source.as_ptr(), 1101, len, 3) };
                assert_eq!(target, expected, "rows of {len} bytes");
            }
        }
    }
}
