//! Windows: from the program's handle to the engine's window.

mod attributes;
mod checks;
mod info;
mod lifetime;
mod queries;

use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;

pub use checks::checked_size;
pub use info::alignment;
use rma_core::raw;

use crate::error::{Error, Object, Result, fail, handled};
use crate::groups::Translations;
use crate::handle_map::{HandleMap, Search};
use crate::host::*;

/// A window of the program.
pub struct Window {
    /// The engine's window, which does all the work.
    pub engine: raw::Window,
    /// The host's group of the window's communicator.
    pub group: Group,
    /// Groups given to `MPI_Win_post`.
    pub origins: Translations,
    /// Groups given to `MPI_Win_start`.
    pub targets: Translations,
    /// How many locks on `MPI_PROC_NULL` are open, of which the engine knows nothing.
    pub null_locks: AtomicUsize,
    hints: Mutex<info::HintValues>,
}

/// Every live window. The references are boxes that `MPI_Win_free` takes back, and MPI forbids any
/// other use of a window from then on.
static WINDOWS: HandleMap<Win, &'static Window, 2048> = HandleMap::new();

/// Those of them that are worth a shortcut.
static MAPPED: HandleMap<Win, &'static Window, 2048> = HandleMap::new();

/// The window behind `win`, if it is mapped and a glance finds it.
#[inline(always)]
pub fn glance_at(win: Win) -> Option<&'static Window> {
    MAPPED.read(win, Search::Glance, |window| *window)
}

/// Runs the body of `call` on the window behind `win`, raising its error on that window.
#[inline(always)]
pub fn on_window(call: &str, win: Win, body: impl FnOnce(&'static Window) -> Result<()>) -> Code {
    match WINDOWS.get(win) {
        Some(window) => handled(
            call,
            Object::Window(win),
            #[inline(always)]
            || body(window),
        ),
        None => no_such_window(call),
    }
}

#[cold]
#[inline(never)]
fn no_such_window(call: &str) -> Code {
    Error::new(MPI_ERR_WIN, "the window is null or was freed".into()).raise(call, Object::None)
}

/// The engine's rank for the program's, or `None` for `MPI_PROC_NULL`.
#[inline(always)]
pub fn target_rank(rank: c_int) -> Result<Option<usize>> {
    #[cold]
    fn check_null(rank: c_int) -> Result<()> {
        if rank != MPI_PROC_NULL {
            fail!(MPI_ERR_RANK, "rank {rank} is negative");
        }
        Ok(())
    }
    if rank >= 0 { Ok(Some(rank as usize)) } else { check_null(rank).map(|()| None) }
}
