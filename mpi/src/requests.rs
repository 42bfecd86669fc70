//! The engine's requests as the host's, so that programs can wait for both kinds in one call.

use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use rma_core::raw;

use crate::error::{Error, Result};
use crate::guarded::lock;
use crate::host::*;
use crate::progress;
use crate::window::Window;

/// Operations mostly finish in order, so one poll gives up after this many unfinished ones.
const MISSES_PER_POLL: usize = 4;

/// How an operation ended, shared with the host's generalised request.
type Outcome = OnceLock<Code>;

struct Pending {
    /// Live until `complete_all_of` has run for it.
    window: &'static Window,
    call: &'static str,
    operation: raw::Request,
    request: Request,
    outcome: Arc<Outcome>,
}

static PENDING: Mutex<VecDeque<Pending>> = Mutex::new(VecDeque::new());
/// Whether `PENDING` holds anything. Only a hint that spares idle polls the lock.
static ANY_PENDING: AtomicBool = AtomicBool::new(false);

/// A host request that completes when `operation` does; `None` stands for one with nothing to do.
pub fn track(
    call: &'static str,
    window: &'static Window,
    operation: Option<raw::Request>,
) -> Result<Request> {
    let Some(operation) = operation.filter(|operation| !operation.is_done()) else {
        return completed();
    };
    if progress::is_finalizing() {
        window.engine.wait_request(operation)?;
        return completed();
    }
    let outcome = Arc::new(Outcome::new());
    let request = start(outcome.clone())?;
    let mut pending = lock(&PENDING);
    pending.push_back(Pending { window, call, operation, request, outcome });
    ANY_PENDING.store(true, Ordering::Relaxed);
    Ok(request)
}

fn start(outcome: Arc<Outcome>) -> Result<Request> {
    let state = Arc::into_raw(outcome).cast();
    // SAFETY: the callbacks read `state` as that `Arc`, and `free` gives it up.
    output(|request| unsafe { Grequest_start(query, free, cancel, state, request) })
}

/// Runs the host's progress loop once. A probe would need a communicator with other ranks in it,
/// since MPICH answers one on `MPI_COMM_SELF` without polling.
pub fn test_an_unfinished_request() {
    let Ok(mut request) = start(Arc::default()) else { return };
    // SAFETY: both pointers are to live locals.
    let _ = unsafe { Test(&mut request, &mut 0, Status::IGNORE) };
    let _ = Grequest_complete(request);
    let _ = Request_free(&mut request);
}

/// Hosts answer a send to nobody with a ready-made request, far sooner than they build one.
fn completed() -> Result<Request> {
    let (byte, comm) = (MPI_BYTE.get(), comm_alone());
    // SAFETY: no byte is read.
    output(|request| unsafe { Isend(std::ptr::null(), 0, byte, MPI_PROC_NULL, 0, comm, request) })
}

/// Whether the program has requests that are not complete yet.
#[inline]
pub fn any_pending() -> bool {
    ANY_PENDING.load(Ordering::Relaxed)
}

/// Completes the requests of finished operations. Returns whether there were any.
pub fn complete_finished() -> bool {
    if !any_pending() {
        return false;
    }
    let Ok(mut pending) = PENDING.try_lock() else { return false };
    let before = pending.len();
    let mut misses = 0;
    while misses < MISSES_PER_POLL.min(pending.len()) {
        if pending[0].try_complete() {
            pending.pop_front();
        } else {
            pending.rotate_left(1);
            misses += 1;
        }
    }
    ANY_PENDING.store(!pending.is_empty(), Ordering::Relaxed);
    pending.len() < before
}

/// Completes the requests of a window that is about to be freed. Unless the program has left an
/// epoch open, their operations have all finished.
pub fn complete_all_of(window: &Window) {
    let is_ours = |entry: &Pending| std::ptr::eq(entry.window, window);
    loop {
        let mut pending = lock(&PENDING);
        pending.retain(|entry| !(is_ours(entry) && entry.try_complete()));
        if !pending.iter().any(is_ours) {
            return;
        }
        drop(pending);
        progress::poll_host();
    }
}

impl Pending {
    fn try_complete(&self) -> bool {
        let code = match self.window.engine.test_request(self.operation) {
            Ok(false) => return false,
            Ok(true) => MPI_SUCCESS,
            Err(error) => {
                // The host raises the code from the program's wait, and knows nothing of the cause.
                let (class, message) = Error::from(error).record(self.call);
                crate::error::print(&message);
                class
            }
        };
        let _ = self.outcome.set(code);
        let _ = Grequest_complete(self.request);
        true
    }
}

unsafe extern "C" fn query(state: *const c_void, status: Status) -> Code {
    let _ = Status_set_elements(status, MPI_BYTE.get(), 0);
    let _ = Status_set_cancelled(status, 0);
    // SAFETY: the host queries a request only before it frees it.
    unsafe { &*state.cast::<Outcome>() }.get().copied().unwrap_or(MPI_SUCCESS)
}

unsafe extern "C" fn free(state: *const c_void) -> Code {
    // SAFETY: the host frees a request once.
    drop(unsafe { Arc::from_raw(state.cast::<Outcome>()) });
    MPI_SUCCESS
}

/// The standard does not let RMA requests be cancelled; they complete as usual.
extern "C" fn cancel(_: *const c_void, _complete: c_int) -> Code {
    MPI_SUCCESS
}
