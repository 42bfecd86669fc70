//! Finding the host's symbols at run time.
//!
//! The library does not link the host, so that it can be preloaded into a shell, and resolves each
//! symbol when it is first needed.

use std::ffi::{CStr, CString, c_int, c_void};
use std::mem::{MaybeUninit, transmute};
use std::ptr::NonNull;
use std::sync::Once;

const OPEN_MPI: &str = "Open MPI";
const MPICH: &str = "MPICH or a derivative";
const STANDARD: &str = "the MPI standard ABI";
const BUILT_FOR: &str = cfg_select! {
    abi = "open_mpi" => { OPEN_MPI }
    abi = "mpich" => { MPICH }
    _ => { STANDARD }
};

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = check_linked_host;

/// Reports a wrong host now rather than at the first window, hours into the job. A host that the
/// program loads later, as Python does, is checked at the first call.
extern "C" fn check_linked_host() {
    if look_up(libc::RTLD_NEXT, c"PMPI_Init").is_some() {
        require_matching_host();
    }
}

/// The address of the host's function `name`. Stops the program if there is none.
#[cold]
pub fn function(name: &CStr) -> usize {
    require_matching_host();
    next(name).unwrap_or_else(|| missing(name))
}

/// The address of the host's global `name`, or 0 for an optional datatype that it lacks.
#[cold]
pub fn global(name: &CStr) -> usize {
    require_matching_host();
    // A program that mentions the global holds the only copy in use, ahead of us.
    look_up(libc::RTLD_DEFAULT, name).or_else(|| next(name)).unwrap_or(0)
}

/// Stops the program unless its MPI has the ABI that we were built for.
pub fn require_matching_host() {
    static CHECK: Once = Once::new();
    CHECK.call_once(|| {
        let running = running_abi();
        if running != BUILT_FOR {
            stop(&format!("this program runs on {running}"));
        }
    });
}

fn running_abi() -> &'static str {
    if let Some(address) = next(c"PMPI_Abi_get_version") {
        type GetVersion = extern "C" fn(&mut c_int, &mut c_int) -> c_int;
        // SAFETY: the standard gives this signature, and allows the call at any time.
        let get_version = unsafe { transmute::<usize, GetVersion>(address) };
        let (mut major, mut minor) = (-1, -1);
        if get_version(&mut major, &mut minor) == 0 && major > 0 {
            return STANDARD;
        }
    }
    let marks = [(c"ompi_mpi_comm_world", OPEN_MPI), (c"MPIR_Dup_fn", MPICH)];
    marks.into_iter().find(|(mark, _)| next(mark).is_some()).map_or("another MPI", |(_, abi)| abi)
}

fn missing(name: &CStr) -> ! {
    stop(&format!("this program's MPI lacks {}", name.to_string_lossy()))
}

fn stop(reason: &str) -> ! {
    super::print(&format!(
        "librma_mpi.so was built for {BUILT_FOR}, but {reason}; \
         rebuild it with MPICC set to the mpicc of the program's MPI"
    ));
    std::process::exit(1)
}

/// The definition of `name` that ours hides.
fn next(name: &CStr) -> Option<usize> {
    // Python and other plug-in hosts load MPI with RTLD_LOCAL, out of RTLD_NEXT's sight.
    look_up(libc::RTLD_NEXT, name).or_else(|| {
        let ours = library_of(next as *const () as usize);
        loaded_libraries().iter().find_map(|library| {
            // SAFETY: RTLD_NOLOAD runs no code; it only counts one more user of a loaded library.
            let handle =
                unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
            let handle = NonNull::new(handle)?.as_ptr();
            let found = look_up(handle, name).filter(|&address| library_of(address) != ours);
            if found.is_none() {
                // SAFETY: gives back the reference taken above. The host's own is kept for good.
                unsafe { libc::dlclose(handle) };
            }
            found
        })
    })
}

fn look_up(scope: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: `scope` is a pseudo-handle or an open library, and `name` is terminated.
    let address = unsafe { libc::dlsym(scope, name.as_ptr()) };
    (!address.is_null()).then(|| address.expose_provenance())
}

/// The load address of the library that holds `address`.
fn library_of(address: usize) -> Option<usize> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: dladdr only compares the address, and fills `info` when it returns non-zero.
    unsafe {
        (libc::dladdr(address as *const c_void, info.as_mut_ptr()) != 0)
            .then(|| info.assume_init().dli_fbase.addr())
    }
}

fn loaded_libraries() -> Vec<CString> {
    unsafe extern "C" fn note(
        info: *mut libc::dl_phdr_info,
        _: usize,
        names: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a terminated name, and `names` is the vector below.
        unsafe { (*names.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).into()) };
        0
    }
    let mut names = Vec::<CString>::new();
    // SAFETY: `names` outlives the iteration.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut names).cast()) };
    names
}
