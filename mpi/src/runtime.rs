//! Starting and ending the engine, and the team behind each communicator.
//!
//! Fortran programs initialise MPI without passing through our symbols, so the engine starts at the
//! first call that needs it. Starting is local: ranks meet only over a window's communicator.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::{Mutex, OnceLock};

use rma_core::{Runtime, Settings, Team};

use crate::error::{Result, fail, output};
use crate::guarded::{assume_serial_calls, lock};
use crate::host::*;
use crate::host_requests::poll_host;
use crate::{datatype, process, progress, window_handles};

struct Engine {
    runtime: Runtime,
    /// The attribute under which a communicator keeps its team.
    team_key: c_int,
}

static ENGINE: OnceLock<Engine> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = before_threads;

/// The host starts threads in `MPI_Init`, long before the engine starts.
extern "C" fn before_threads() {
    rma_core::raw::prepare_fences();
}

/// The runtime, if this rank has started one.
#[inline]
fn started() -> Option<&'static Runtime> {
    ENGINE.get().map(|engine| &engine.runtime)
}

/// The runtime, started if need be.
#[inline]
pub fn get() -> Result<&'static Runtime> {
    started().map_or_else(|| Ok(&engine()?.runtime), Ok)
}

#[cold]
fn engine() -> Result<&'static Engine> {
    static STARTING: Mutex<()> = Mutex::new(());
    let _alone = lock(&STARTING);
    if let Some(engine) = ENGINE.get() {
        return Ok(engine);
    }
    let rank = process::process_rank(finalize)?;
    if output(Initialized)? != 0 && output(Query_thread)? < MPI_THREAD_MULTIPLE {
        // SAFETY: the host has just reported the level.
        unsafe { assume_serial_calls() };
    }
    let settings = Settings::load().map_err(rma_core::Error::from)?;
    let runtime = Runtime::embedded(settings, rank)?;
    runtime.set_wait_hook(poll_host);
    datatype::register_operators();
    let team_key = output(|key| Comm_create_keyval(copy_no_team, drop_team, key, 0))?;
    Ok(ENGINE.get_or_init(|| Engine { runtime, team_key }))
}

/// The team of `comm`. Collective the first time; afterwards it is an attribute of `comm`.
pub fn team(comm: Comm) -> Result<Team> {
    let Engine { runtime, team_key } = engine()?;
    if comm == MPI_COMM_NULL.get() || output(|flag| Comm_test_inter(comm, flag))? != 0 {
        fail!(MPI_ERR_COMM, "a window needs an intracommunicator");
    }
    let mut kept = null_mut();
    if output(|found| Comm_get_attr(comm, *team_key, &mut kept, found))? != 0 {
        // SAFETY: the attribute is the box stored below, which lives as long as `comm`.
        return Ok(unsafe { &*kept.cast::<Team>() }.clone());
    }
    let rank = output(|rank| Comm_rank(comm, rank))? as usize;
    let size = output(|size| Comm_size(comm, size))? as usize;
    let team = Team::from_allgather(runtime, rank, size, |mine, all| allgather(comm, mine, all))?;
    // SAFETY: `drop_team` takes the box back.
    unsafe { Comm_set_attr(comm, *team_key, Box::into_raw(Box::new(team.clone())).cast()) }
        .check()?;
    progress::attach_to_host(runtime)?;
    Ok(team)
}

fn allgather(comm: Comm, mine: &[u8], all: &mut [u8]) -> std::result::Result<(), String> {
    let count = c_int::try_from(mine.len()).map_err(|error| error.to_string())?;
    let byte = MPI_BYTE.get();
    // SAFETY: the engine sizes `all` for one contribution from each rank.
    match unsafe { Allgather(mine.as_ptr(), count, byte, all.as_mut_ptr(), count, byte, comm) } {
        MPI_SUCCESS => Ok(()),
        Code(code) => Err(format!("the host's MPI_Allgather returned error code {code}")),
    }
}

/// A duplicate gets a team of its own, since threads may create windows on both at once.
extern "C" fn copy_no_team(
    _: Comm,
    _: c_int,
    _: usize,
    _: usize,
    _: usize,
    copied: Out<c_int>,
) -> Code {
    copied.set(0).map_or(MPI_ERR_ARG, |()| MPI_SUCCESS)
}

unsafe extern "C" fn drop_team(_: Comm, _: c_int, team: *mut c_void, _: usize) -> Code {
    // SAFETY: the host passes the box that `team` stored, once.
    drop(unsafe { Box::from_raw(team.cast::<Team>()) });
    MPI_SUCCESS
}

/// Ends the engine along with the host, which `finalize_host` ends.
///
/// The engine outlives the host: libraries free their windows from the attribute callbacks that the
/// host runs as it ends, and slower ranks may still need us.
fn finalize(finalize_host: &dyn Fn() -> Code) -> Code {
    process::begin_finalizing();
    progress::detach_from_host();
    window_handles::free_spare_handles();
    let code = finalize_host();
    match started().map(|runtime| runtime.clone().finalize()) {
        Some(Err(error)) => {
            print(&format!("cannot finalise: {error}"));
            MPI_ERR_OTHER
        }
        _ => code,
    }
}

export! {
    fn MPI_Finalize() {
        finalize(&Finalize)
    }
}
