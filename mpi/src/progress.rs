//! Having the host's waits poll the engine.
//!
//! Open MPI and recent MPICH call a hook from their progress loops. For other hosts, `waiting`
//! wraps the calls in which ranks wait. The engine's helper thread serves a rank that is in neither.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use rma_core::Runtime;

use crate::error::Result;
use crate::host_requests::is_polling_host;
use crate::process::is_finalizing;
use crate::requests;

static ATTACHED: AtomicBool = AtomicBool::new(false);
static SERVED: OnceLock<&Runtime> = OnceLock::new();

/// Gives the engine a turn and completes finished requests. Returns whether anything happened.
pub fn serve() -> bool {
    let Some(runtime) = SERVED.get() else { return false };
    if is_polling_host() {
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

/// Makes the host's progress loop call [`serve`], once there are peers to serve.
pub fn attach_to_host(runtime: &'static Runtime) -> Result<()> {
    SERVED.get_or_init(|| runtime);
    if is_finalizing() || ATTACHED.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    hook::register()
}

/// Ends the calls that [`attach_to_host`] asked for.
pub fn detach_from_host() {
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
