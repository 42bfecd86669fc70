//! Mapped ranges of a process's shared file.

pub(crate) mod huge;

use std::io;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::{Pod, Zeroable};
use rustix::fs::{FallocateFlags, fallocate, fstat};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};

use crate::available::check_available;
use huge::HUGE_PAGE;

/// Pages are reserved this much at a time, so that ranks that fill the machine together notice.
const RESERVE_STEP: usize = 128 << 20;

/// A range of whole pages in a shared file. Ranges are never reused, so `offset` names one for good.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Extent {
    /// Where the range starts.
    pub offset: u64,
    /// Its length; 0 stands for no range.
    pub len: u64,
}

/// A mapping of one extent, this process's or a neighbour's.
#[derive(Debug)]
pub struct Segment {
    base: NonNull<u8>,
    extent: Extent,
    file: Arc<OwnedFd>,
    discarded: AtomicBool,
}

// SAFETY: a mapping belongs to the process, not to a thread, and its bytes are only handed out as
// raw pointers.
unsafe impl Send for Segment {}
// SAFETY: as above.
unsafe impl Sync for Segment {}

impl Segment {
    pub(crate) fn map(file: &Arc<OwnedFd>, extent: Extent) -> io::Result<Self> {
        // The file is sealed against shrinking, so a range inside it never raises SIGBUS.
        let size = fstat(file)?.st_size as u64;
        if extent.offset.checked_add(extent.len).is_none_or(|end| end > size) {
            return Err(io::Error::other(format!("{extent:?} is outside a file of {size} bytes")));
        }
        let (len, access) = (extent.len as usize, ProtFlags::READ | ProtFlags::WRITE);
        let (address, flags) = match len >= HUGE_PAGE {
            true => (huge::claim_addresses(len)?, MapFlags::SHARED | MapFlags::FIXED),
            false => (std::ptr::null_mut(), MapFlags::SHARED),
        };
        // SAFETY: nothing is replaced but the addresses just claimed.
        let base = unsafe { mmap(address, len, access, flags, file, extent.offset)? };
        if len >= HUGE_PAGE {
            // SAFETY: the advice covers the new mapping and leaves its contents alone.
            let _ = unsafe { madvise(base, len, Advice::LinuxHugepage) };
        }
        let base = NonNull::new(base.cast()).expect("mmap does not choose address 0");
        Ok(Self { base, extent, file: file.clone(), discarded: AtomicBool::new(false) })
    }

    /// The first byte, which is page-aligned.
    pub fn base(&self) -> NonNull<u8> {
        self.base
    }

    /// The number of bytes mapped.
    pub fn size(&self) -> usize {
        self.extent.len as usize
    }

    /// The range of the file that is mapped.
    pub fn extent(&self) -> Extent {
        self.extent
    }

    /// The address of `len` bytes at `offset`, if they lie inside the segment.
    pub fn range(&self, offset: usize, len: usize) -> Option<NonNull<u8>> {
        // SAFETY: the offset is within the mapping, or just past it.
        (offset.checked_add(len)? <= self.size()).then(|| unsafe { self.base.add(offset) })
    }

    /// Takes pages for a range now, from the caller's NUMA node, so that no later access can fail.
    pub fn reserve(&self, offset: usize, len: usize) -> io::Result<()> {
        let (mut start, end, mut collapses) = (offset, offset + len, true);
        while start < end {
            check_available(end - start)?;
            let stop = end.min((start + 1).next_multiple_of(RESERVE_STEP));
            let huge = huge::seed(self, start..stop);
            // After one refusal, more searching for huge pages would only take time.
            collapses = collapses && huge::collapse(self, huge);
            let (at, step) = (self.extent.offset + start as u64, (stop - start) as u64);
            rustix::io::retry_on_intr(|| {
                fallocate(&self.file, FallocateFlags::KEEP_SIZE, at, step)
            })?;
            start = stop;
        }
        Ok(())
    }

    /// Returns the pages to the system, even if neighbours still map them.
    pub(crate) fn discard(&self) {
        self.discarded.store(true, Ordering::Relaxed);
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // On failure the pages are merely kept until the process ends.
        let _ = fallocate(&self.file, punch, self.extent.offset, self.extent.len);
    }

    /// Whether its owner has freed it, so that whatever is cached about it should go.
    pub fn is_discarded(&self) -> bool {
        self.discarded.load(Ordering::Relaxed)
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: this is the range that `map` created, and its pointers die with `self`.
        let _ = unsafe { munmap(self.base.as_ptr().cast(), self.size()) };
    }
}
