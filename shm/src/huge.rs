//! Huge pages for shared memory.
//!
//! They make a large window several times cheaper to create, and spare each neighbour 511 of every
//! 512 first faults. Most systems give them to shared memory only if asked to *collapse* a range,
//! which Linux can since 6.1. Wherever that fails, small pages remain.

use std::ffi::c_void;
use std::io;
use std::ptr::null_mut;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::arena::Arena;

pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// libc has it for glibc alone.
const MADV_COLLAPSE: i32 = 25;

/// Claims `len` bytes of addresses, whole pages, that start on a huge page.
pub(crate) fn claim_addresses(len: usize) -> io::Result<*mut c_void> {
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

/// Asks for the mapped range to be moved to huge pages, and returns whether all of it was. Each
/// must have a small page already, whose NUMA node it takes.
pub(crate) fn collapse(base: *mut u8, len: usize) -> bool {
    // SAFETY: the call changes no contents and no addresses, whatever the range.
    unsafe { libc::madvise(base.cast(), len, MADV_COLLAPSE) == 0 }
}

/// Whether large blocks of shared memory get huge pages on this machine, as it is now.
pub fn gives_huge_pages() -> bool {
    let policy = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/shmem_enabled");
    let is_granted = |policy: String| !policy.contains("[never]") && !policy.contains("[deny]");
    let trial = || Arena::new()?.segment(HUGE_PAGE)?.reserve_huge(0, HUGE_PAGE);
    policy.is_ok_and(is_granted) || trial().unwrap_or(false)
}
