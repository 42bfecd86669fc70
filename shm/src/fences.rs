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

/// Registers this process for `membarrier`, if it has only one thread. Starting a runtime does so too.
///
/// With more threads the kernel takes some milliseconds, for which small operations stay with their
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
        self.asked.call_once(|| drop(spawn_service("rma-membarrier", || _ = self.ask())));
        // A sandbox may have been entered since. Asking again returns at once.
        self.registered.load(Ordering::Acquire) && self.ask()
    }

    fn prepare(&self) {
        // A directory has two links, and one for each directory in it.
        let is_alone = || rustix::fs::stat(c"/proc/self/task").is_ok_and(|it| it.st_nlink == 3);
        if !self.asked.is_completed() && is_alone() {
            self.asked.call_once(|| _ = self.ask());
        }
    }

    fn ask(&self) -> bool {
        let is_registered = membarrier(self.register).is_ok();
        // Pairs with the Acquire in `covers_us`.
        self.registered.store(is_registered, Ordering::Release);
        is_registered
    }

    /// A full fence here, and in each thread within reach.
    pub fn heavy_fence(&self) {
        /// Ten of the slowest timer's ticks, and far more than a store takes to be seen.
        const DRAINED: Duration = Duration::from_millis(100);
        /// Several times a full store buffer of 100 entries, at an estimated 500 ns for each.
        const UNPROMPTED: Duration = Duration::from_micros(200);
        fence(Ordering::SeqCst);
        // A sandbox may forbid this thread the call that it has allowed another.
        if membarrier(self.fence).is_err() {
            std::thread::sleep(DRAINED);
        } else if self.fence == MembarrierCommand::GlobalExpedited {
            // Linux passes over a core on which a thread of the process has just ended, until another
            // process runs there: `membarrier_switch_mm` leaves the state that `exit_mm` cleared.
            std::thread::sleep(UNPROMPTED);
        }
        fence(Ordering::SeqCst);
    }
}

/// Acts as a full fence towards any [`Reach::heavy_fence`].
#[inline(always)]
pub(crate) fn light_fence() {
    compiler_fence(Ordering::SeqCst);
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

    use crossbeam_utils::CachePadded;
    use rustix::process::{Pid, WaitOptions, waitpid};
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    use super::*;
    use crate::spin::back_off;

    #[test]
    fn only_a_process_of_one_thread_registers_ahead_of_need() {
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

    #[test]
    fn a_process_that_is_refused_later_is_no_longer_covered() {
        // This command is refused, for want of its own registration.
        let reach = Box::leak(Box::new(Reach::new(
            MembarrierCommand::PrivateExpeditedSyncCore,
            HOST.fence,
        )));
        reach.asked.call_once(|| reach.registered.store(true, Relaxed));
        assert!(!reach.covers_us());
    }

    /// Each side stores a flag and then loads the other's, so at least one must see a flag.
    #[test]
    fn a_heavy_fence_holds_on_a_core_where_a_thread_has_ended() {
        const ROUNDS: u64 = 3000;
        assert!(HOST.ask());
        let allowed = sched_getaffinity(None).unwrap();
        let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
        let pin = |side: usize| {
            let mut one = CpuSet::new();
            one.set(cores[side % cores.len()]);
            sched_setaffinity(None, &one).unwrap();
        };
        let words: [CachePadded<AtomicU64>; 32] = Default::default();
        let [light, heavy, ready, begun, ballast @ ..] = &words;
        let wait = |word: &AtomicU64, round| {
            (0..)
                .take_while(|_| word.load(Acquire) < round)
                .for_each(|attempt| _ = back_off(attempt));
        };
        let light_side = |round| {
            std::thread::spawn(|| {}).join().unwrap();
            // Pairs with the Acquire in `wait`.
            ready.store(round, Release);
            wait(begun, round);
            // Stores to lines that the other core holds keep the flag in the buffer.
            ballast.iter().for_each(|word| word.store(round, Relaxed));
            light.store(round, Relaxed);
            light_fence();
            heavy.load(Relaxed) >= round
        };
        let heavy_side = |round| {
            wait(ready, round);
            ballast.iter().for_each(|word| word.store(0, Relaxed));
            // Pairs with the Acquire in `wait`.
            begun.store(round, Release);
            (0..round % 32).for_each(|_| std::hint::spin_loop());
            heavy.store(round, Relaxed);
            HOST.heavy_fence();
            light.load(Relaxed) >= round
        };
        let run = |side, step: &(dyn Fn(u64) -> bool + Sync)| {
            pin(side);
            (1..=ROUNDS).map(step).collect::<Vec<_>>()
        };
        let [first, second] = std::thread::scope(|scope| {
            [scope.spawn(|| run(0, &light_side)), scope.spawn(|| run(1, &heavy_side))]
                .map(|side| side.join().unwrap())
        });
        assert_eq!(first.iter().zip(second).filter(|&(&one, other)| !one && !other).count(), 0);
    }
}
