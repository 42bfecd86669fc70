//! libfabric's few exported functions, found at run time.

use std::ffi::{c_char, c_int};
use std::sync::OnceLock;

use libloading::os::unix::{self, RTLD_LOCAL, RTLD_NOW};

use super::sys::fi_info;
use crate::text::{loader_message, text};
use crate::{Error, Result};

const SONAME: &str = "libfabric.so.1";
const OLDEST: u32 = version(1, 17);
/// From 1.18 efa uses the adapter's RDMA; later versions of the API enlarge what we allocate.
const NEWEST_API: u32 = version(1, 18);

/// `FI_VERSION`.
pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

/// The entry points. Everything else is reached through the objects they return.
#[derive(Clone, Copy)]
pub struct Library {
    pub version: u32,
    pub getinfo: unsafe extern "C" fn(
        u32,
        *const c_char,
        *const c_char,
        u64,
        *const fi_info,
        *mut *mut fi_info,
    ) -> c_int,
    pub dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub fabric: unsafe extern "C" fn(
        *mut super::sys::fi_fabric_attr,
        *mut *mut super::sys::fid_fabric,
        *mut std::ffi::c_void,
    ) -> c_int,
    pub strerror: unsafe extern "C" fn(c_int) -> *const c_char,
}

/// The process's copy of libfabric. It is never unloaded.
pub struct Loaded {
    pub library: Library,
    /// Whether the application or its MPI had loaded it already, and so shares it with us.
    pub shared: bool,
}

/// Loads libfabric, once.
pub fn load() -> Result<&'static Loaded> {
    static LOADED: OnceLock<Result<Loaded>> = OnceLock::new();
    let loaded = LOADED.get_or_init(|| {
        // SAFETY: the soname is libfabric's, whose constructors may run at any time.
        let loaded = unsafe { find() }.map_err(|error| {
            let cause = loader_message(&error);
            Error::Unavailable(format!(
                "cannot load libfabric ({cause}): install it, or add its directory to \
                 LD_LIBRARY_PATH"
            ))
        })?;
        if loaded.library.version < OLDEST {
            let found = loaded.library.name();
            return Err(Error::Unavailable(format!("{found} is too old: 1.17 or later is needed")));
        }
        Ok(loaded)
    });
    loaded.as_ref().map_err(Error::clone)
}

/// # Safety
/// The library's constructors may run now.
unsafe fn find() -> std::result::Result<Loaded, libloading::Error> {
    // SAFETY: the caller allows the constructors; the types are those of fabric.h.
    unsafe {
        let flags = RTLD_NOW | RTLD_LOCAL | libc::RTLD_NODELETE;
        let present = unix::Library::open(Some(SONAME), flags | libc::RTLD_NOLOAD);
        let shared = present.is_ok();
        let handle = present.or_else(|_| unix::Library::open(Some(SONAME), flags))?;
        let library = Library {
            version: handle.get::<unsafe extern "C" fn() -> u32>(b"fi_version")?(),
            getinfo: *handle.get(b"fi_getinfo")?,
            dupinfo: *handle.get(b"fi_dupinfo")?,
            freeinfo: *handle.get(b"fi_freeinfo")?,
            fabric: *handle.get(b"fi_fabric")?,
            strerror: *handle.get(b"fi_strerror")?,
        };
        handle.into_raw();
        Ok(Loaded { library, shared })
    }
}

impl Library {
    pub fn name(&self) -> String {
        format!("libfabric {}.{}", self.version >> 16, self.version & 0xffff)
    }

    /// The version of the API to ask for.
    pub fn api(&self) -> u32 {
        self.version.min(NEWEST_API)
    }

    /// The error for `action` having failed with `code`, of either sign.
    #[cold]
    pub fn error(&self, action: &str, code: i32) -> Error {
        // SAFETY: `fi_strerror` returns a C string for any number.
        let cause = unsafe { text((self.strerror)(code.abs())) };
        Error::Transport(format!("{action}: {cause} (libfabric error {})", code.abs()))
    }

    /// Turns a call's return code into a result.
    pub fn check(&self, action: &str, code: i32) -> Result<()> {
        if code == 0 { Ok(()) } else { Err(self.error(action, code)) }
    }
}
