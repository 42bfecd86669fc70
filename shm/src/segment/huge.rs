//! Huge pages for shared memory.
//!
//! They make a large window several times cheaper to create, and spare each neighbour 511 of every
//! 512 first faults. Most systems give them to shared memory only if asked to *collapse* a range,
//! which Linux can since 6.1. Wherever that fails, small pages remain.

use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use rustix::param::page_size;

use super::Segment;

pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// libc has it for glibc alone.
const MADV_COLLAPSE: i32 = 25;

/// Claims `len` bytes of addresses, whole pages, that start on a huge page.
pub(super) fn claim_addresses(len: usize) -> io::Result<*mut c_void> {
    // SAFETY: the kernel chooses the address, and only the ends of that new range are unmapped.
    unsafe {
        let wide = len.checked_add(HUGE_PAGE).ok_or(io::ErrorKind::OutOfMemory)?;
        let start = mmap_anonymous(null_mut(), wide, ProtFlags::empty(), MapFlags::PRIVATE)?;
        let lead = start.addr().wrapping_neg() % HUGE_PAGE;
        // Neither failure, of which one is an empty range, costs more than addresses.
        let _ = munmap(start, lead);
        let _ = munmap(start.byte_add(lead + len), HUGE_PAGE - lead);
        Ok(start.byte_add(lead))
    }
}

/// Faults in one small page of each huge page that lies wholly in `bytes`, and returns their
/// numbers. That settles their NUMA node, and under the policy `advise` it is all that they need.
pub(super) fn seed(segment: &Segment, bytes: Range<usize>) -> Range<usize> {
    let pages = bytes.start.div_ceil(HUGE_PAGE)..bytes.end / HUGE_PAGE;
    for page in pages.clone() {
        // A different one of each, or a policy that interleaves would always pick the same node.
        let offset = page * HUGE_PAGE + page * page_size() % HUGE_PAGE;
        advise(segment, offset, page_size(), libc::MADV_POPULATE_WRITE);
    }
    pages
}

/// Asks for the [seeded](seed) `pages` to become huge, and returns whether they all did.
pub(super) fn collapse(segment: &Segment, pages: Range<usize>) -> bool {
    pages.is_empty()
        || advise(segment, pages.start * HUGE_PAGE, pages.len() * HUGE_PAGE, MADV_COLLAPSE)
}

fn advise(segment: &Segment, offset: usize, len: usize, advice: i32) -> bool {
    // SAFETY: the range is mapped, and neither advice changes contents or addresses.
    let call = |base: NonNull<u8>| unsafe { libc::madvise(base.as_ptr().cast(), len, advice) };
    segment.range(offset, len).map(call) == Some(0)
}

/// Whether the system gives huge pages to shared memory that asks for them, with no collapsing.
pub(crate) fn are_granted() -> bool {
    let policy = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/shmem_enabled");
    policy.is_ok_and(|policy| !policy.contains("[never]") && !policy.contains("[deny]"))
}

/// Tries to make the start of a fresh `segment` one huge page, and returns whether that worked.
pub(crate) fn can_collapse(segment: &Segment) -> bool {
    collapse(segment, seed(segment, 0..HUGE_PAGE))
}
