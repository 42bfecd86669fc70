//! Measures and restricts the running process.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs;
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::{Failure, Outcome};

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
pub(crate) fn counts_allocations() -> bool {
    allocations_during(&mut || drop(black_box(Box::new(0_u8)))) > 0
}

/// A field of `/proc/meminfo` or `/proc/self/status`, in bytes.
pub(crate) fn memory_field(file: &str, field: &str) -> Outcome<usize> {
    fs::read_to_string(file)?
        .lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1))
        .and_then(|kib| Some(kib.parse::<usize>().ok()? << 10))
        .ok_or_else(|| Failure::new(format!("{file} has no {field}")))
}

/// What the process holds that could leak.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Footprint {
    pub resident: usize,
    pub descriptors: usize,
    pub mappings: usize,
}

impl Footprint {
    pub fn measure() -> Outcome<Self> {
        // What malloc keeps of freed blocks is no leak.
        #[cfg(target_env = "gnu")]
        // SAFETY: the call has no preconditions.
        let _ = unsafe { libc::malloc_trim(0) };
        Ok(Self {
            resident: memory_field("/proc/self/status", "VmRSS")?,
            descriptors: fs::read_dir("/proc/self/fd")?.count(),
            mappings: fs::read_to_string("/proc/self/maps")?.lines().count(),
        })
    }

    /// Whether nothing has grown by more than a late connection or a pool's next slab would add,
    /// or the probes of some `peers` that were slow.
    pub fn is_flat_since(&self, earlier: &Self, spare_bytes: usize, peers: usize) -> bool {
        self.resident <= earlier.resident + spare_bytes
            && self.descriptors <= earlier.descriptors + 8 + 4 * peers
            && self.mappings <= earlier.mappings + 32 + 4 * peers
    }
}

/// Makes cross-memory attach fail with `EPERM`, as containers do, in this thread and in the
/// threads it starts.
pub(crate) fn forbid_cross_memory() -> Outcome {
    let calls = [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev];
    let filter = SeccompFilter::new(
        calls.map(|call| (call, Vec::new())).into(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        std::env::consts::ARCH.try_into()?,
    )?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?;
    match can_read(std::process::id() as i32, (&raw const ALLOCATIONS).addr()) {
        true => Err(Failure::new("the filter let process_vm_readv through")),
        false => Ok(()),
    }
}

/// Whether cross-memory attach reads the byte at `address` in a process.
pub(crate) fn can_read(pid: i32, address: usize) -> bool {
    let mut byte = 0_u8;
    let local = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    let remote = libc::iovec { iov_base: std::ptr::without_provenance_mut(address), iov_len: 1 };
    // SAFETY: the call writes only `byte`.
    unsafe { libc::process_vm_readv(pid, &local, 1, &remote, 1, 0) == 1 }
}

/// Exits without running destructors, which could wait for threads that hang.
pub(crate) fn exit_now(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}
