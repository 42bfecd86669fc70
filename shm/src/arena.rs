//! The allocator of memory that neighbours can map.

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use foldhash::HashMap;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

use crate::segment::huge::{self, HUGE_PAGE};
use crate::segment::{Extent, Segment};
use crate::spin::SpinLock;

/// From this size on a block has a segment of its own, which is fresh and is returned when freed.
const DEDICATED: usize = 1 << 20;

/// Shared segments start small, because a network pins the whole of each, and double up to a cap.
const FIRST_POOL: usize = 64 << 10;
const LARGEST_POOL: usize = 64 << 20;

/// Where a range of bytes lies in its owner's shared file.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Place {
    /// The segment that holds it; empty if the bytes are not shared.
    pub extent: Extent,
    /// Its offset in that segment.
    pub offset: u64,
}

impl Place {
    /// Whether neighbours can map the bytes.
    pub fn is_shared(&self) -> bool {
        self.extent.len != 0
    }
}

/// A range of a segment, which it keeps mapped.
#[derive(Clone, Debug)]
pub struct Block {
    /// The enclosing segment.
    pub segment: Arc<Segment>,
    /// The offset of the first byte, at most the segment's size.
    pub offset: usize,
}

impl Block {
    /// The first byte.
    pub fn base(&self) -> *mut u8 {
        self.segment.base().as_ptr().wrapping_add(self.offset)
    }

    /// What a neighbour needs to map it.
    pub fn place(&self) -> Place {
        Place { extent: self.segment.extent(), offset: self.offset as u64 }
    }
}

/// One anonymous file, and an allocator over it.
pub struct Arena {
    file: Arc<OwnedFd>,
    heap: SpinLock<Heap>,
}

#[derive(Default)]
struct Heap {
    file_size: u64,
    pools: Box<rlsf::Tlsf<'static, u32, u16, 24, 16>>,
    pooled_bytes: usize,
    /// Every segment, by its address.
    segments: BTreeMap<usize, Arc<Segment>>,
    /// Every live block, by its address.
    live: HashMap<usize, Source>,
}

#[derive(Clone, Copy)]
enum Source {
    Pool { align: usize },
    Dedicated { segment: usize },
}

impl Arena {
    /// Creates the file. It has no name, so nothing outlives the processes that map it.
    pub fn new() -> io::Result<Self> {
        let file = memfd_create("rma", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
        Ok(Self { file: Arc::new(file), heap: SpinLock::default() })
    }

    pub(crate) fn file(&self) -> &Arc<OwnedFd> {
        &self.file
    }

    /// Maps `len > 0` fresh, zero bytes that the allocator does not manage.
    pub fn segment(&self, len: usize) -> io::Result<Segment> {
        self.grow(&mut self.heap.lock(), len)
    }

    fn grow(&self, heap: &mut Heap, len: usize) -> io::Result<Segment> {
        let granule = if len >= HUGE_PAGE { HUGE_PAGE } else { page_size() };
        let offset = heap.file_size.next_multiple_of(granule as u64);
        let len = len.next_multiple_of(page_size()) as u64;
        // Growing past the limit would raise SIGXFSZ.
        if let Some(limit) = getrlimit(Resource::Fsize).current.filter(|&max| offset + len > max) {
            let cause = format!("shared memory exceeds the file size limit (ulimit -f) of {limit}");
            return Err(io::Error::new(io::ErrorKind::OutOfMemory, cause));
        }
        ftruncate(&self.file, offset + len)?;
        // The file cannot shrink, so the range is spent even if it cannot be mapped.
        heap.file_size = offset + len;
        Segment::map(&self.file, Extent { offset, len })
    }

    /// Whether [`allocate`](Self::allocate) serves `layout` with fresh pages, which are zero and
    /// not yet reserved.
    pub fn is_dedicated(layout: Layout) -> bool {
        layout.size() + layout.align() > DEDICATED
    }

    /// Allocates a block, which lives until [`free`](Self::free) or the arena's end.
    pub fn allocate(&self, layout: Layout) -> io::Result<NonNull<u8>> {
        let heap = &mut *self.heap.lock();
        let (base, source) = if Self::is_dedicated(layout) {
            let slack = layout.align().saturating_sub(page_size());
            let start = self.add_segment(heap, layout.size().max(1) + slack)?.cast::<u8>();
            // SAFETY: the segment is page-aligned, so the step is at most `slack`.
            let base = unsafe { start.add(start.align_offset(layout.align())) };
            (base, Source::Dedicated { segment: start.addr().get() })
        } else {
            (self.allocate_pooled(heap, layout)?, Source::Pool { align: layout.align() })
        };
        heap.live.insert(base.addr().get(), source);
        Ok(base)
    }

    fn allocate_pooled(&self, heap: &mut Heap, layout: Layout) -> io::Result<NonNull<u8>> {
        loop {
            if let Some(base) = heap.pools.allocate(layout) {
                return Ok(base);
            }
            let len = heap.pooled_bytes.clamp(FIRST_POOL, LARGEST_POOL);
            let pool = self.add_segment(heap, len.max(2 * (layout.size() + layout.align())))?;
            heap.pooled_bytes += pool.len();
            // SAFETY: the segment is new, and `heap` keeps it as long as the allocator.
            unsafe { heap.pools.insert_free_block_ptr(pool) };
        }
    }

    fn add_segment(&self, heap: &mut Heap, len: usize) -> io::Result<NonNull<[u8]>> {
        let segment = self.grow(heap, len)?;
        let bytes = NonNull::slice_from_raw_parts(segment.base(), segment.size());
        heap.segments.insert(bytes.addr().get(), Arc::new(segment));
        Ok(bytes)
    }

    /// Frees a block. Returns whether its segment was discarded, or `None` if `base` is no block.
    ///
    /// # Safety
    /// Nobody accesses the block afterwards.
    pub unsafe fn free(&self, base: NonNull<u8>) -> Option<bool> {
        let mut heap = self.heap.lock();
        match heap.live.remove(&base.addr().get())? {
            Source::Pool { align } => {
                // SAFETY: `live` shows that the pools gave out `base` with this alignment.
                unsafe { heap.pools.deallocate(base, align) };
                Some(false)
            }
            Source::Dedicated { segment } => {
                let segment = heap.segments.remove(&segment)?;
                drop(heap);
                segment.discard();
                Some(true)
            }
        }
    }

    /// The place of `len` bytes at `base`, if they lie within one of the allocator's segments.
    pub fn find(&self, base: *const u8, len: usize) -> Option<Block> {
        let heap = self.heap.lock();
        let (start, segment) = heap.segments.range(..=base.addr()).next_back()?;
        let offset = base.addr() - start;
        segment.range(offset, len)?;
        Some(Block { segment: segment.clone(), offset })
    }
}

/// Whether large blocks of shared memory get huge pages on this machine, as it is now.
pub fn gives_huge_pages() -> bool {
    let trial = || Arena::new().and_then(|arena| arena.segment(HUGE_PAGE));
    huge::are_granted() || trial().is_ok_and(|segment| huge::can_collapse(&segment))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_found_and_freed_once() {
        let arena = Arena::new().unwrap();
        for (size, align) in [(0, 1), (24, 16), (4097, 4096), (900_000, 64), (3 << 20, 1 << 21)] {
            let layout = Layout::from_size_align(size, align).unwrap();
            let base = arena.allocate(layout).unwrap();
            assert_eq!(base.addr().get() % align, 0);
            assert_eq!(arena.find(base.as_ptr(), size).unwrap().base(), base.as_ptr());
            // SAFETY: the block is never accessed.
            let freed = unsafe { [arena.free(base), arena.free(base)] };
            assert_eq!(freed, [Some(Arena::is_dedicated(layout)), None]);
        }
        assert!(arena.find(&0u8, 1).is_none());
    }
}
