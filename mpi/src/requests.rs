//! The engine's requests as the host's, so that programs can wait for both kinds in one call.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rma_core::raw::{self, Window};

use crate::error::{Error, Result};
use crate::guarded::lock;
use crate::host::*;
use crate::host_requests::{Outcome, completed, poll_host, start};
use crate::process::is_finalizing;

/// Operations mostly finish in order, so one poll gives up after this many unfinished ones.
const MISSES_PER_POLL: usize = 4;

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
    if is_finalizing() {
        window.wait_request(operation)?;
        return completed();
    }
    let outcome = Arc::new(Outcome::new());
    let request = start(outcome.clone())?;
    let mut pending = lock(&PENDING);
    pending.push_back(Pending { window, call, operation, request, outcome });
    ANY_PENDING.store(true, Ordering::Relaxed);
    Ok(request)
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
        poll_host();
    }
}

impl Pending {
    fn try_complete(&self) -> bool {
        let code = match self.window.test_request(self.operation) {
            Ok(false) => return false,
            Ok(true) => MPI_SUCCESS,
            Err(error) => {
                // The host raises the code from the program's wait, and knows nothing of the cause.
                let (class, message) = Error::from(error).record(self.call);
                print(&message);
                class
            }
        };
        let _ = self.outcome.set(code);
        let _ = Grequest_complete(self.request);
        true
    }
}
