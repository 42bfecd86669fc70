//! libibverbs: its types, its functions loaded on first use, and ownership of its objects.

#[rustfmt::skip]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
mod functions;
#[rustfmt::skip]
#[allow(dead_code, nonstandard_style, clippy::all, clippy::undocumented_unsafe_blocks)]
mod generated;

use std::ffi::c_int;
use std::io;
use std::ptr::NonNull;
use std::sync::LazyLock;

pub use functions::Library;
pub use generated::*;

use crate::{Error, Result, loader_message};

const SONAME: &str = "libibverbs.so.1";

/// The system's libibverbs. It is never unloaded.
pub fn system() -> Result<&'static Library> {
    static LIBRARY: LazyLock<Result<Library>> = LazyLock::new(load);
    LIBRARY.as_ref().map_err(Error::clone)
}

fn load() -> Result<Library> {
    // SAFETY: the library's initialisers have no preconditions, and its soname fixes the ABI.
    let library = unsafe { Library::new(SONAME) }.map_err(|error| {
        let cause = loader_message(&error);
        Error::Unavailable(format!(
            "cannot load {SONAME} ({cause}); install rdma-core 35 or later \
             (Debian: libibverbs1 and ibverbs-providers)"
        ))
    })?;
    // Before Linux 5.12, a fork can leave the parent with copies of its pinned pages while the
    // adapter keeps the originals. `ibv_fork_init` prevents that, and is refused only if another
    // library has registered memory already, which has then made the choice for the process.
    // SAFETY: neither call has preconditions.
    unsafe {
        if (library.ibv_is_fork_initialized)() == IBV_FORK_DISABLED {
            (library.ibv_fork_init)();
        }
    }
    Ok(library)
}

/// An object of the library, destroyed on drop. Holders drop it before the objects it uses.
pub struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
    creator: u32,
}

impl<T> Owned<T> {
    /// Takes what a constructor has just returned, or its `errno`.
    ///
    /// # Safety
    /// `object` is null, or lives until it is passed to `destroy`.
    pub unsafe fn new(
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> io::Result<Self> {
        let object = NonNull::new(object).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { object, destroy, creator: std::process::id() })
    }

    /// The object, to pass to the library or to read a field that never changes.
    pub fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // A forked child shares the kernel's objects, and must leave them to its parent.
        if self.creator == std::process::id() {
            // SAFETY: promised to `new`.
            unsafe { (self.destroy)(self.as_ptr()) };
        }
    }
}

/// The outcome of a call that returns 0 or an error number. Some providers return -1 instead.
pub fn check(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(status.abs())),
    }
}
