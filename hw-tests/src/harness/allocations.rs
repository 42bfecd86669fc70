//! Counts the calls of the global allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

/// How many calls of [`allocations_during`] are under way.
static WATCHERS: AtomicU64 = AtomicU64::new(0);

/// Counts only while watched, so that benchmarks in the same program pay for no atomic.
fn count() {
    if WATCHERS.load(Ordering::Relaxed) > 0 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
    }
}

/// The system allocator, counting its calls. The cases about allocation need it to be the
/// program's `#[global_allocator]`.
pub struct CountingAllocator;

// SAFETY: every method passes its arguments, and so its obligations, to `System`.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count();
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count();
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count();
        // SAFETY: as above.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

/// How often any thread allocates through [`CountingAllocator`] while `body` runs.
pub fn allocations_during(body: &mut dyn FnMut()) -> u64 {
    WATCHERS.fetch_add(1, Ordering::Relaxed);
    let before = ALLOCATIONS.load(Ordering::Relaxed);
    body();
    let after = ALLOCATIONS.load(Ordering::Relaxed);
    WATCHERS.fetch_sub(1, Ordering::Relaxed);
    after - before
}

/// Whether [`CountingAllocator`] is in use.
pub(super) fn are_counted() -> bool {
    allocations_during(&mut || drop(black_box(Box::new(0_u8)))) > 0
}
