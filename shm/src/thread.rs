//! Telling threads apart, and background threads that stay out of the application's way.

use std::io;
use std::mem::MaybeUninit;
use std::thread::{Builder, JoinHandle};

/// The address of the calling thread's control block. A thread-local would cost a call in a shared
/// library.
#[inline(always)]
pub(crate) fn thread_address() -> usize {
    let block: usize;
    // SAFETY: the ELF ABI keeps the block's address in its first word, and the call has no
    // preconditions.
    unsafe {
        cfg_select! {
            target_arch = "x86_64" => {
                std::arch::asm!("mov {}, fs:0", out(reg) block, options(pure, nomem, nostack, preserves_flags));
            }
            _ => { block = libc::pthread_self() as usize; }
        }
    }
    block
}

/// Starts a thread that takes none of the application's signals and is scheduled promptly.
pub fn spawn_service(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is written before it is read. The new thread inherits the mask.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let thread = Builder::new().name(name.into()).spawn(|| {
        ask_for_short_slices();
        body();
    });
    // SAFETY: `before` was filled in above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    thread
}

/// Since Linux 6.12 a waking thread preempts a computing one only if its time slice is shorter.
/// Its share of the core stays the same, and older kernels ignore the field.
fn ask_for_short_slices() {
    const SLICE_NS: u64 = 100_000;
    let size = size_of::<libc::sched_attr>();
    // SAFETY: zero is a valid `sched_attr`, and both calls get one of the stated size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0 {
            attributes.sched_runtime = SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
