//! Making requests of the host's, and polling the host through one.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, OnceLock};

use crate::error::{Result, output};
use crate::host::*;
use crate::process::comm_alone;

/// How an operation ended, shared with the host's generalised request.
pub type Outcome = OnceLock<Code>;

/// A request that `MPI_Grequest_complete` completes, with the outcome set by then.
pub fn start(outcome: Arc<Outcome>) -> Result<Request> {
    let state = Arc::into_raw(outcome).cast();
    // SAFETY: the callbacks read `state` as that `Arc`, and `free` gives it up.
    output(|request| unsafe { Grequest_start(query, free, cancel, state, request) })
}

/// Hosts answer a send to nobody with a ready-made request, far sooner than they build one.
pub fn completed() -> Result<Request> {
    let (byte, comm) = (MPI_BYTE.get(), comm_alone());
    // SAFETY: no byte is read.
    output(|request| unsafe { Isend(std::ptr::null(), 0, byte, MPI_PROC_NULL, 0, comm, request) })
}

thread_local! {
    /// Whether this thread is in the host on behalf of a wait in the engine, which polls for itself.
    static POLLING_HOST: Cell<bool> = const { Cell::new(false) };
}

/// Gives the host's messages a turn.
pub extern "C" fn poll_host() {
    POLLING_HOST.set(true);
    test_an_unfinished_request();
    POLLING_HOST.set(false);
}

/// Whether this thread is in [`poll_host`].
pub fn is_polling_host() -> bool {
    POLLING_HOST.get()
}

/// Calls [`poll_host`] once in `PERIOD` calls: often enough for a loop that waits for a peer, who
/// may be waiting for a message, and too seldom to slow one that works.
#[inline(always)]
pub fn poll_host_every<const PERIOD: u16>() {
    if put_off_polling::<PERIOD>().is_none() {
        std::hint::cold_path();
        clock().store(0, Ordering::Relaxed);
        poll_host();
    }
}

/// Counts as a call of [`poll_host_every`], unless that would poll.
#[inline(always)]
pub fn put_off_polling<const PERIOD: u16>() -> Option<()> {
    let clock = clock();
    clock.store(clock.load(Ordering::Relaxed).checked_add(u16::MAX / PERIOD)?, Ordering::Relaxed);
    Some(())
}

/// This thread's progress towards a poll. A thread-local costs a call in a shared library, so its
/// stack picks a clock. Threads that share one may lose each other's counts, which shifts a poll.
#[inline(always)]
fn clock() -> &'static AtomicU16 {
    #[repr(align(128))]
    struct Padded(AtomicU16);
    static CLOCKS: [Padded; 64] = [const { Padded(AtomicU16::new(0)) }; 64];
    let on_stack = MaybeUninit::<u8>::uninit();
    &CLOCKS[(on_stack.as_ptr().addr() >> 21) % CLOCKS.len()].0
}

/// Runs the host's progress loop once. A probe would need a communicator with other ranks in it,
/// since MPICH answers one on `MPI_COMM_SELF` without polling.
fn test_an_unfinished_request() {
    let Ok(mut request) = start(Arc::default()) else { return };
    // SAFETY: both pointers are to live locals.
    let _ = unsafe { Test(&mut request, &mut 0, Status::IGNORE) };
    let _ = Grequest_complete(request);
    let _ = Request_free(&mut request);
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
