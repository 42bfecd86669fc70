//! Progress in both directions: the engine's waits poll the host, and the host's poll the engine.
//!
//! Open MPI and recent MPICH call a hook from their progress loops. For other hosts, `waiting`
//! wraps the calls in which ranks wait. The engine's helper thread serves a rank that is in neither.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};

use crate::error::Result;
use crate::{requests, runtime};

static ATTACHED: AtomicBool = AtomicBool::new(false);
static FINALIZING: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Whether this thread is in the host on behalf of a wait in the engine, which polls for itself.
    static POLLING_HOST: Cell<bool> = const { Cell::new(false) };
}

/// Gives the host's messages a turn.
pub fn poll_host() {
    POLLING_HOST.set(true);
    requests::test_an_unfinished_request();
    POLLING_HOST.set(false);
}

/// Calls [`poll_host`] often enough for a loop that waits, and too seldom to slow one that works.
#[inline]
pub fn poll_host_now_and_then() {
    static CALLS: AtomicU8 = AtomicU8::new(0);
    // Threads may lose each other's counts, which only shifts a poll.
    let calls = CALLS.load(Ordering::Relaxed).wrapping_add(1);
    CALLS.store(calls, Ordering::Relaxed);
    if calls == 0 {
        poll_host();
    }
}

/// Gives the engine a turn and completes finished requests. Returns whether anything happened.
pub fn serve() -> bool {
    let Some(runtime) = runtime::started() else { return false };
    if POLLING_HOST.get() {
        return false;
    }
    let busy = runtime.progress();
    if requests::complete_finished() {
        // The program may be waiting for just that request.
        return true;
    }
    if busy && !requests::any_pending() {
        runtime.linger();
    }
    busy
}

/// Whether `MPI_Finalize` has begun, after which the host may no longer poll the engine.
pub fn is_finalizing() -> bool {
    FINALIZING.load(Ordering::Relaxed)
}

/// Makes the host's progress loop call [`serve`], once there are peers to serve.
pub fn attach_to_host() -> Result<()> {
    if is_finalizing() || ATTACHED.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    hook::register()
}

/// Ends the calls that [`attach_to_host`] asked for.
pub fn detach_from_host() {
    FINALIZING.store(true, Ordering::Relaxed);
    if ATTACHED.swap(false, Ordering::Relaxed) {
        hook::unregister();
    }
}

#[cfg(abi = "open_mpi")]
mod hook {
    use std::ffi::c_int;

    use super::*;
    use crate::host::*;

    type Callback = extern "C" fn() -> c_int;
    const POLL: Callback = poll;

    extern "C" fn poll() -> c_int {
        serve().into()
    }

    pub fn register() -> Result<()> {
        // SAFETY: the signature is that of opal/runtime/opal_progress.h.
        unsafe { call!("opal_progress_register", (POLL: Callback) -> Code) }.check()
    }

    pub fn unregister() {
        // SAFETY: as in `register`.
        let _ = unsafe { call!("opal_progress_unregister", (POLL: Callback) -> Code) };
    }
}

#[cfg(async_hook)]
mod hook {
    use std::ffi::c_int;

    use super::*;
    use crate::host::*;

    type Callback = extern "C" fn(usize) -> c_int;

    extern "C" fn poll(_thing: usize) -> c_int {
        if is_finalizing() {
            return MPIX_ASYNC_DONE;
        }
        serve();
        MPIX_ASYNC_NOPROGRESS
    }

    pub fn register() -> Result<()> {
        let state = 0;
        // SAFETY: the signature is that of mpi.h.
        unsafe { call!("PMPIX_Async_start", (poll: Callback, state: usize, MPIX_STREAM_NULL: c_int) -> Code) }
            .check()
    }

    /// The callback ends itself when `MPI_Finalize` next polls it.
    pub fn unregister() {}
}

#[cfg(not(any(abi = "open_mpi", async_hook)))]
mod hook {
    pub fn register() -> super::Result<()> {
        Ok(())
    }

    pub fn unregister() {}
}
