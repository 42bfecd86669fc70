//! Creating and freeing windows, and attaching memory to them.

use std::sync::Mutex;

use rma_core::raw::{self, Flavor, Hints};
use rma_core::{ErrorKind, Team};

use super::attributes::Description;
use super::checks::{checked_size, require_host_memory};
use super::info::HintValues;
use super::{MAPPED, WINDOWS, Window, on_window};
use crate::error::{Error, Object, Result, fail, handled, output};
use crate::export::InOut;
use crate::groups::Translations;
use crate::host::*;
use crate::{requests, runtime, window_handles};

export! {
    fn MPI_Win_create | MPI_Win_create_c(
        base: *mut u8, size: isize, unit: Count, info: Info, comm: Comm, win: Out<Win>
    ) {
        let share = Share::new(size, unit.into()).and_then(|share| require_host_memory(base, share.size).map(|()| share));
        create(CALL, comm, info, share, None, win, |team, share, hints| {
            // SAFETY: MPI requires the memory to outlive the window.
            Ok(unsafe { raw::Window::create(team, base, share.size, share.unit, hints) }?)
        })
    }

    fn MPI_Win_allocate | MPI_Win_allocate_c(
        size: isize, unit: Count, info: Info, comm: Comm, base: Out<*mut u8>, win: Out<Win>
    ) {
        create(CALL, comm, info, Share::new(size, unit.into()), Some(base), win, |team, share, hints| {
            Ok(raw::Window::allocate(team, share.size, share.unit, hints)?)
        })
    }

    fn MPI_Win_allocate_shared | MPI_Win_allocate_shared_c(
        size: isize, unit: Count, info: Info, comm: Comm, base: Out<*mut u8>, win: Out<Win>
    ) {
        create(CALL, comm, info, Share::new(size, unit.into()), Some(base), win, |team, share, hints| {
            raw::Window::allocate_shared(team, share.size, share.unit, hints).map_err(|error| match error.kind() {
                // Every other argument has been checked.
                ErrorKind::Argument(_) => Error::from(error).with_class(MPI_ERR_RMA_SHARED),
                _ => error.into(),
            })
        })
    }

    fn MPI_Win_create_dynamic(info: Info, comm: Comm, win: Out<Win>) {
        create(CALL, comm, info, Share::new(0, 1), None, win, |team, _, hints| Ok(raw::Window::dynamic(team, hints)?))
    }

    fn MPI_Win_attach(win: Win, base: *mut u8, size: isize) {
        on_window(CALL, win, |window| {
            let (engine, size) = (dynamic(window)?, checked_size(size)?);
            require_host_memory(base, size)?;
            // SAFETY: MPI requires the memory to stay until it is detached.
            Ok(unsafe { engine.attach(base, size) }?)
        })
    }

    fn MPI_Win_detach(win: Win, base: *mut u8) {
        on_window(CALL, win, |window| Ok(dynamic(window)?.detach(base)?))
    }

    fn MPI_Win_free(win: InOut<Win>) {
        win.update(CALL, |win| match close(CALL, *win) {
            MPI_SUCCESS => {
                // Delete callbacks may still ask for the predefined attributes.
                let code = Description::withdraw_after(*win, window_handles::release);
                *win = MPI_WIN_NULL.get();
                code
            }
            failure => failure,
        })
    }
}

/// This rank's part of a new window.
#[derive(Clone, Copy)]
struct Share {
    size: usize,
    unit: usize,
}

impl Share {
    fn new(size: isize, unit: i64) -> Result<Self> {
        if unit <= 0 {
            fail!(MPI_ERR_DISP, "the displacement unit {unit} is not positive");
        }
        Ok(Self { size: checked_size(size)?, unit: unit as usize })
    }
}

fn create(
    call: &str,
    comm: Comm,
    info: Info,
    share: Result<Share>,
    base: Option<Out<*mut u8>>,
    win: Out<Win>,
    open: impl FnOnce(&Team, Share, Hints) -> Result<raw::Window>,
) -> Code {
    handled(call, Object::Comm(comm), || {
        let team = runtime::team(comm)?;
        let prepared = share.and_then(|share| {
            win.check()?;
            base.as_ref().map_or(Ok(()), Out::check)?;
            Ok((share, HintValues::read(info)?, window_handles::take()?))
        });
        // If this rank cannot go on, the others must hear of it rather than wait.
        let (share, hints, handle) =
            prepared.inspect_err(|error| raw::Window::decline(&team, error.message()))?;
        let engine = open(&team, share, hints.for_engine())
            .inspect_err(|_| _ = window_handles::release(handle))?;
        base.map_or(Ok(()), |base| base.set(engine.base()))?;
        Description::publish(handle, &engine);
        let group = output(|group| Comm_group(comm, group))?;
        let (origins, targets) = (Translations::default(), Translations::default());
        register(
            handle,
            Window {
                engine,
                group,
                origins,
                targets,
                null_locks: 0.into(),
                hints: Mutex::new(hints),
            },
        );
        win.set(handle)
    })
}

fn register(win: Win, window: Window) {
    let window: &Window = Box::leak(Box::new(window));
    WINDOWS.insert(win, window);
    if window.engine.is_mapped() {
        MAPPED.insert(win, window);
    }
}

/// Frees the engine's window. If the engine refuses, the window stays usable.
fn close(call: &str, win: Win) -> Code {
    let found = on_window(call, win, |window| {
        requests::complete_all_of(&window.engine);
        Ok(())
    });
    if found != MPI_SUCCESS {
        return found;
    }
    handled(call, Object::Window(win), || {
        // SAFETY: MPI forbids other calls on a window that is being freed, and no request is left,
        // so nothing else refers to the box that `register` leaked.
        let mut window = *unsafe {
            MAPPED.remove(win);
            let window = WINDOWS.remove(win).expect("the window was just found");
            Box::from_raw(std::ptr::from_ref(window).cast_mut())
        };
        match window.engine.free() {
            Ok(()) => Group_free(&mut window.group).check(),
            Err((engine, error)) => {
                register(win, Window { engine, ..window });
                Err(error.into())
            }
        }
    })
}

fn dynamic(window: &Window) -> Result<&raw::Window> {
    if window.engine.flavor() != Flavor::Dynamic {
        fail!(
            MPI_ERR_RMA_FLAVOR,
            "only a window from MPI_Win_create_dynamic takes attached memory"
        );
    }
    Ok(&window.engine)
}
