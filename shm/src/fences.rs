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

/// Brings this process within reach of both heavy fences at once, if it has only one thread.
///
/// With more, the kernel takes tens of milliseconds, for which small operations stay with their
/// locks (`sync_runqueues_membarrier_state` in Linux).
pub fn prepare_fences() {
    PROCESS.prepare();
    HOST.prepare();
}

impl Reach {
    const fn new(register: MembarrierCommand, fence: MembarrierCommand) -> Self {
        Self { register, fence, asked: Once::new(), registered: AtomicBool::new(false) }
    }

    /// Whether this process is within it, and so may use [`light_fence`]. Short of
    /// [`prepare_fences`], the first call starts asking the kernel in the background.
    pub fn covers_us(&'static self) -> bool {
        self.asked.call_once(|| drop(spawn_service("rma-membarrier", || self.ask())));
        self.registered.load(Ordering::Acquire)
    }

    fn prepare(&self) {
        // A directory has two links, and one for each directory in it.
        if rustix::fs::stat(c"/proc/self/task").is_ok_and(|tasks| tasks.st_nlink == 3) {
            self.asked.call_once(|| self.ask());
        }
    }

    fn ask(&self) {
        // Pairs with the Acquire in `covers_us`.
        self.registered.store(membarrier(self.register).is_ok(), Ordering::Release);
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

#[test]
fn only_a_process_of_one_thread_registers_ahead_of_need() {
    use rustix::process::{Pid, WaitOptions, waitpid};

    let reach = Reach::new(HOST.register, HOST.fence);
    std::thread::scope(|scope| drop(scope.spawn(|| reach.prepare())));
    assert!(!reach.asked.is_completed());
    // SAFETY: the child makes only system calls, and takes a `Once` that no other thread knows.
    let child = unsafe {
        Pid::from_raw(libc::fork()).unwrap_or_else(|| {
            reach.prepare();
            libc::_exit(i32::from(!reach.registered.into_inner()))
        })
    };
    let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));
}
