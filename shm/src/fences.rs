//! A pair of fences of which one costs nothing, because the other interrupts its processor.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence, fence};
use std::time::Duration;

use rustix::thread::{MembarrierCommand, membarrier};

use crate::thread::spawn_service;

/// Whom a heavy fence interrupts: the running threads of this process, or of all that have asked.
pub(crate) struct Reach {
    register: MembarrierCommand,
    fence: MembarrierCommand,
    asked: Once,
    registered: AtomicBool,
}

pub(crate) static PROCESS: Reach =
    Reach::new(MembarrierCommand::RegisterPrivateExpedited, MembarrierCommand::PrivateExpedited);
pub(crate) static HOST: Reach =
    Reach::new(MembarrierCommand::RegisterGlobalExpedited, MembarrierCommand::GlobalExpedited);

impl Reach {
    const fn new(register: MembarrierCommand, fence: MembarrierCommand) -> Self {
        Self { register, fence, asked: Once::new(), registered: AtomicBool::new(false) }
    }

    /// Whether this process is within it, and so may use [`light_fence`]. The first call starts
    /// asking the kernel, which takes some milliseconds in the background.
    pub fn covers_us(&'static self) -> bool {
        self.asked.call_once(|| {
            let _ = spawn_service("rma-membarrier", || {
                // Pairs with the Acquire below.
                self.registered.store(membarrier(self.register).is_ok(), Ordering::Release);
            });
        });
        self.registered.load(Ordering::Acquire)
    }

    /// A full fence here, and in each thread within reach.
    pub fn heavy_fence(&self) {
        /// Ten of the slowest timer's ticks, and far more than a store takes to be seen.
        const DRAINED: Duration = Duration::from_millis(100);
        fence(Ordering::SeqCst);
        // A sandbox may forbid this thread the call that it has allowed another.
        if membarrier(self.fence).is_err() {
            std::thread::sleep(DRAINED);
        }
        fence(Ordering::SeqCst);
    }
}

/// Acts as a full fence towards any [`Reach::heavy_fence`].
#[inline(always)]
pub(crate) fn light_fence() {
    compiler_fence(Ordering::SeqCst);
}
