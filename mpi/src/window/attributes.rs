//! Attributes. The predefined ones describe our window, not the host's empty one; the rest are the
//! host's to keep.
//!
//! Fortran sees attributes differently from C, so its bindings bypass the C calls, and each host
//! needs entry points of its own.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use rma_core::raw::{self, Flavor};

use crate::error::{Object, handled};
use crate::guarded::lock;
use crate::host::*;
use crate::window_handles;

/// The predefined attributes of one window, in the C types that programs get pointers to.
pub(super) struct Description {
    base: usize,
    size: isize,
    unit: c_int,
    flavor: c_int,
    model: c_int,
}

static DESCRIPTIONS: Mutex<BTreeMap<Win, Arc<Description>>> = Mutex::new(BTreeMap::new());

/// C gets a pointer to each attribute but the base; Fortran gets values.
#[derive(Clone, Copy)]
#[cfg_attr(abi = "standard", allow(dead_code, reason = "the standard ABI has no Fortran calls"))]
enum Language {
    C,
    Fortran,
}

impl Description {
    pub fn publish(win: Win, engine: &raw::Window) {
        let description = Self {
            base: engine.base().expose_provenance(),
            size: engine.size() as isize,
            unit: engine.disp_unit().try_into().unwrap_or(MPI_UNDEFINED),
            flavor: match engine.flavor() {
                Flavor::Create => MPI_WIN_FLAVOR_CREATE,
                Flavor::Allocate => MPI_WIN_FLAVOR_ALLOCATE,
                Flavor::Shared => MPI_WIN_FLAVOR_SHARED,
                Flavor::Dynamic => MPI_WIN_FLAVOR_DYNAMIC,
            },
            model: MPI_WIN_UNIFIED,
        };
        lock(&DESCRIPTIONS).insert(win, Arc::new(description));
    }

    /// Forgets the description of `win` once `release` has run.
    pub fn withdraw_after(win: Win, release: fn(Win) -> Code) -> Code {
        let ours = lock(&DESCRIPTIONS)[&win].clone();
        let code = release(win);
        // Another thread may have made a window with the same handle meanwhile.
        let mut descriptions = lock(&DESCRIPTIONS);
        if descriptions.get(&win).is_some_and(|current| Arc::ptr_eq(current, &ours)) {
            descriptions.remove(&win);
        }
        code
    }

    fn get(&self, key: c_int, language: Language) -> Option<usize> {
        let integer =
            |field: &c_int| (std::ptr::from_ref(field).expose_provenance(), *field as usize);
        let (address, value) = match key {
            MPI_WIN_BASE => (self.base, self.base),
            MPI_WIN_SIZE => ((&raw const self.size).expose_provenance(), self.size as usize),
            MPI_WIN_DISP_UNIT => integer(&self.unit),
            MPI_WIN_CREATE_FLAVOR => integer(&self.flavor),
            MPI_WIN_MODEL => integer(&self.model),
            _ => return None,
        };
        Some(match language {
            Language::C => address,
            Language::Fortran => value,
        })
    }
}

/// Answers a query if it is for a predefined attribute of one of our windows.
fn answer(
    win: Win,
    key: c_int,
    language: Language,
    value: &Out<usize>,
    found: &Out<c_int>,
) -> Option<Code> {
    let attribute = lock(&DESCRIPTIONS).get(&win)?.get(key, language)?;
    Some(handled("MPI_Win_get_attr", Object::Window(win), || {
        value.set(attribute).and(found.set(1))
    }))
}

export! {
    fn MPI_Win_get_attr(win: Win, key: c_int, value: Out<usize>, found: Out<c_int>) {
        answer(win, key, Language::C, &value, &found).unwrap_or_else(|| Win_get_attr(win, key, value, found))
    }

    fn MPI_Win_set_attr(win: Win, key: c_int, value: usize) {
        window_handles::note_attribute(win);
        Win_set_attr(win, key, value)
    }
}

/// MPICH's bindings go through two functions that also take the kind of value.
#[cfg(abi = "mpich")]
mod fortran {
    use super::*;

    /// `MPIR_ATTR_PTR`.
    const C_POINTER: c_int = 0;

    #[unsafe(no_mangle)]
    extern "C" fn MPII_Win_get_attr(
        win: Win,
        key: c_int,
        value: Out<usize>,
        found: Out<c_int>,
        kind: c_int,
    ) -> Code {
        let language = if kind == C_POINTER { Language::C } else { Language::Fortran };
        answer(win, key, language, &value, &found)
            // In Fortran, each predefined key is one more than in C.
            .or_else(|| answer(win, key.wrapping_sub(1), Language::Fortran, &value, &found))
            // SAFETY: the signature is that of MPICH's mpir_attr_generic.h.
            .unwrap_or_else(|| unsafe {
                call!("MPII_Win_get_attr", (win: Win, key: c_int, value: Out<usize>, found: Out<c_int>, kind: c_int) -> Code)
            })
    }

    #[unsafe(no_mangle)]
    extern "C" fn MPII_Win_set_attr(win: Win, key: c_int, value: usize, kind: c_int) -> Code {
        window_handles::note_attribute(win);
        // SAFETY: the signature is that of MPICH's mpir_attr_generic.h.
        unsafe {
            call!("MPII_Win_set_attr", (win: Win, key: c_int, value: usize, kind: c_int) -> Code)
        }
    }
}

/// Open MPI's bindings reach into the window's structure, so we replace the Fortran calls
/// themselves, under each name that a compiler or the `mpi_f08` module may use.
#[cfg(abi = "open_mpi")]
mod fortran {
    use super::*;

    fn from_fortran(win: c_int) -> Win {
        // SAFETY: the signature is the standard's, and any integer may be converted.
        unsafe { call!("PMPI_Win_f2c", (win: c_int) -> Win) }
    }

    macro_rules! under_names {
        ([$($name:literal)*] $signature:tt $body:block) => {$(
            const _: () = {
                #[unsafe(export_name = $name)]
                extern "C" fn binding $signature $body
            };
        )*};
    }

    under_names! {
        ["mpi_win_get_attr" "mpi_win_get_attr_" "mpi_win_get_attr__" "MPI_WIN_GET_ATTR" "ompi_win_get_attr_f"
         "pmpi_win_get_attr" "pmpi_win_get_attr_" "pmpi_win_get_attr__" "PMPI_WIN_GET_ATTR"]
        (win: &c_int, key: &c_int, value: Out<usize>, found: Out<c_int>, code: Out<Code>) {
            match answer(from_fortran(*win), *key, Language::Fortran, &value, &found) {
                Some(outcome) => _ = code.set(outcome),
                // SAFETY: the signature is the standard's.
                None => unsafe {
                    call!(
                        "pmpi_win_get_attr_",
                        (win: &c_int, key: &c_int, value: Out<usize>, found: Out<c_int>, code: Out<Code>) -> ()
                    )
                },
            }
        }
    }

    under_names! {
        ["mpi_win_set_attr" "mpi_win_set_attr_" "mpi_win_set_attr__" "MPI_WIN_SET_ATTR" "ompi_win_set_attr_f"
         "pmpi_win_set_attr" "pmpi_win_set_attr_" "pmpi_win_set_attr__" "PMPI_WIN_SET_ATTR"]
        (win: &c_int, key: &c_int, value: &usize, code: Out<Code>) {
            window_handles::note_attribute(from_fortran(*win));
            // SAFETY: the signature is the standard's.
            unsafe { call!("pmpi_win_set_attr_", (win: &c_int, key: &c_int, value: &usize, code: Out<Code>) -> ()) }
        }
    }
}
