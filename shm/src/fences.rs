//! A pair of fences of which one costs nothing, because the other interrupts its processor.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence, fence};
use std::time::Duration;

use rustix::thread::{MembarrierCommand, membarrier};

use crate::thread::spawn_service;

/// Whether this process may use [`light_fence`]. The first call starts asking the kernel, which
/// takes some milliseconds in the background.
pub(crate) fn may_fence_lightly() -> bool {
    static ASKED: Once = Once::new();
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    ASKED.call_once(|| {
        let _ = spawn_service("rma-membarrier", || {
            let registered = membarrier(MembarrierCommand::RegisterGlobalExpedited);
            // Pairs with the Acquire below.
            REGISTERED.store(registered.is_ok(), Ordering::Release);
        });
    });
    REGISTERED.load(Ordering::Acquire)
}

/// Acts as a full fence towards any [`heavy_fence`] on this machine.
#[inline(always)]
pub(crate) fn light_fence() {
    compiler_fence(Ordering::SeqCst);
}

/// A full fence here, and in each running thread of a process that [`may_fence_lightly`].
pub(crate) fn heavy_fence() {
    /// Ten of the slowest timer's ticks, and millions of times what a store takes to be seen.
    const DRAINED: Duration = Duration::from_millis(100);
    fence(Ordering::SeqCst);
    // A sandbox may forbid this process the call that it has allowed its neighbour.
    if membarrier(MembarrierCommand::GlobalExpedited).is_err() {
        std::thread::sleep(DRAINED);
    }
    fence(Ordering::SeqCst);
}
