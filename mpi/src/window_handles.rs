//! Window handles: empty host windows on `MPI_COMM_SELF`, which never carry data.
//!
//! With a real handle, the host looks after names, error handlers, user attributes and Fortran
//! conversion in every language. Some hosts take a millisecond to make one, so they are reused.

use std::collections::BTreeSet;
use std::sync::Mutex;

use crate::error::{Result, output};
use crate::guarded::lock;
use crate::host::*;
use crate::process::{comm_alone, is_finalizing};

static SPARE: Mutex<Vec<Win>> = Mutex::new(Vec::new());
/// Handles that have had attributes, whose delete callbacks only a real free runs.
static WITH_ATTRIBUTES: Mutex<BTreeSet<Win>> = Mutex::new(BTreeSet::new());

/// A handle in the state of a new window.
pub fn take() -> Result<Win> {
    // The lock also keeps threads from making collective calls on MPI_COMM_SELF at once.
    let mut spare = lock(&SPARE);
    let win = match spare.pop() {
        Some(win) => win,
        // Not MPI_Win_create, which Open MPI 4 refuses on a machine without a network.
        None => output(|win| Win_allocate(0, 1, MPI_INFO_NULL.get(), comm_alone(), &mut 0, win))?,
    };
    Win_set_errhandler(win, MPI_ERRORS_ARE_FATAL.get()).check()?;
    // SAFETY: the name is terminated.
    unsafe { Win_set_name(win, c"".as_ptr()) }.check()?;
    Ok(win)
}

/// Notes that the program is setting an attribute on `win`.
pub fn note_attribute(win: Win) {
    lock(&WITH_ATTRIBUTES).insert(win);
}

/// Ends the program's use of `win`, and runs its attributes' delete callbacks.
pub fn release(mut win: Win) -> Code {
    let had_attributes = lock(&WITH_ATTRIBUTES).remove(&win);
    if had_attributes || is_finalizing() {
        return Win_free(&mut win);
    }
    lock(&SPARE).push(win);
    MPI_SUCCESS
}

/// Gives the unused handles back to the host, before it finalises.
pub fn free_spare_handles() {
    for mut win in lock(&SPARE).drain(..) {
        let _ = Win_free(&mut win);
    }
}
