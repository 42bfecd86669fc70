//! This process's place in the job, whether the program began with `MPI_Init` or with a session.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::{Result, output};
use crate::host::*;

/// Ends the engine along with the host, which its argument ends.
pub type Finalize = fn(&dyn Fn() -> Code) -> Code;

struct Process {
    rank: c_int,
    alone: Comm,
}

static PROCESS: OnceLock<Process> = OnceLock::new();
static FINALIZING: AtomicBool = AtomicBool::new(false);

/// This process's rank in the world. Called once, as the engine starts. In a program with
/// sessions, `finalize` runs when the process exits.
pub fn process_rank(finalize: Finalize) -> Result<usize> {
    if PROCESS.get().is_none() {
        let _ = PROCESS.set(if output(Initialized)? != 0 {
            in_the_world()?
        } else {
            session::join(finalize)?
        });
    }
    Ok(process().rank as usize)
}

/// Whether `MPI_Finalize` has begun, after which the host may no longer poll the engine.
pub fn is_finalizing() -> bool {
    FINALIZING.load(Ordering::Relaxed)
}

/// Notes that it has.
pub fn begin_finalizing() {
    FINALIZING.store(true, Ordering::Relaxed);
}

/// A communicator of this process alone.
#[inline]
pub fn comm_alone() -> Comm {
    process().alone
}

#[inline]
fn process() -> &'static Process {
    PROCESS.get().expect("the engine has started")
}

fn in_the_world() -> Result<Process> {
    Ok(Process {
        rank: output(|rank| Comm_rank(MPI_COMM_WORLD.get(), rank))?,
        alone: MPI_COMM_SELF.get(),
    })
}

/// The program's sessions may end in any order, so we keep one of our own until it exits.
#[cfg(sessions)]
#[allow(non_snake_case)]
mod session {
    use std::ffi::{CStr, c_char};

    use super::*;

    type Session = RawHandle;

    static FINALIZE: OnceLock<Finalize> = OnceLock::new();

    declare! {
        fn Session_init(info: Info, handler: Errhandler, session: &mut Session);
        fn Session_finalize(session: &mut Session);
        @unsafe fn Group_from_session_pset(session: Session, name: *const c_char, group: &mut Group);
        fn Group_rank(group: Group, rank: &mut c_int);
        @unsafe fn Comm_create_from_group(
            group: Group, tag: *const c_char, info: Info, handler: Errhandler, comm: &mut Comm
        );
        fn Comm_free(comm: &mut Comm);
    }

    unsafe extern "C" {
        safe fn on_exit(function: extern "C" fn(c_int, usize), argument: usize) -> c_int;
    }

    #[allow(clippy::unnecessary_cast, reason = "the width depends on the host")]
    pub(super) fn join(finalize: Finalize) -> Result<Process> {
        FINALIZE.get_or_init(|| finalize);
        let (info, fatal) = (MPI_INFO_NULL.get(), MPI_ERRORS_ARE_FATAL.get());
        let session = output(|session| Session_init(info, fatal, session))?;
        let rank = from_set(session, c"mpi://WORLD", Group_rank)?;
        let alone = from_set(session, c"mpi://SELF", |group, comm| {
            // SAFETY: the tag is terminated.
            unsafe { Comm_create_from_group(group, c"rma".as_ptr(), info, fatal, comm) }
        })?;
        on_exit(leave, session as usize);
        Ok(Process { rank, alone })
    }

    /// The output of `call` on the group of the process set `name`.
    fn from_set<T: Default>(
        session: Session,
        name: &CStr,
        call: impl FnOnce(Group, &mut T) -> Code,
    ) -> Result<T> {
        // SAFETY: the name is terminated.
        let mut group =
            output(|group| unsafe { Group_from_session_pset(session, name.as_ptr(), group) })?;
        let value = output(|value| call(group, value));
        Group_free(&mut group).check().and(value)
    }

    #[allow(clippy::unnecessary_cast, reason = "the width depends on the host")]
    extern "C" fn leave(status: c_int, session: usize) {
        // Finalising waits for the other ranks, which a failing one must not do.
        if let (0, Some(finalize)) = (status, FINALIZE.get()) {
            let _ = finalize(&|| {
                let _ = Comm_free(&mut comm_alone());
                Session_finalize(&mut (session as Session))
            });
        }
    }
}

#[cfg(not(sessions))]
mod session {
    pub(super) fn join(_: super::Finalize) -> super::Result<super::Process> {
        crate::error::fail!(MPI_ERR_OTHER, "MPI_Init must come first")
    }
}
