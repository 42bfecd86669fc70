//! The C objects that the library hands out.

use std::ffi::c_int;
use std::ptr;

use rustix::io::Errno;

use super::driver::Adapters;
use crate::sim::site::{Site, StationId};
use crate::sim::world::Handle;

/// What a pointer to a `T` of this library really points to.
#[repr(C)]
struct Object<T> {
    public: T,
    handle: Handle<Adapters>,
}

/// # Safety
/// `object` came from [`create`] and has not been destroyed.
pub unsafe fn handle<'a, T>(object: *mut T) -> &'a Handle<Adapters> {
    // SAFETY: promised by the caller.
    unsafe { &(*object.cast::<Object<T>>()).handle }
}

/// Makes an object that depends on those at the addresses `uses`, or else sets `errno`.
pub fn create<T>(
    handle: &Handle<Adapters>,
    uses: &[usize],
    make: impl FnOnce(&mut Adapters, &mut Site, StationId) -> Result<T, Errno>,
) -> *mut T {
    let made = handle.enter(|adapters, site, station| {
        let public = make(adapters, site, station)?;
        let object = Box::into_raw(Box::new(Object { public, handle: handle.clone() }));
        adapters.adapter(station).ties.add(object.addr(), uses.to_vec());
        Ok(object.cast())
    });
    made.unwrap_or_else(|error: Errno| {
        // SAFETY: every thread has an `errno`.
        unsafe { *libc::__errno_location() = error.raw_os_error() };
        ptr::null_mut()
    })
}

/// Frees an object after `end`, unless others still depend on it.
///
/// # Safety
/// As for [`handle`].
pub unsafe fn destroy_with<T>(
    object: *mut T,
    end: impl FnOnce(&mut Adapters, &mut Site, StationId),
) -> c_int {
    // SAFETY: promised by the caller.
    let was_free = unsafe { handle(object) }.enter(|adapters, site, station| {
        let adapter = adapters.adapter(station);
        let name = std::any::type_name::<T>();
        if adapter.unacknowledged != 0 {
            site.violation(station, format_args!("destroying {name} awaits an acknowledgement"));
        }
        let is_free = adapter.ties.remove(object.addr());
        if is_free {
            end(adapters, site, station);
        } else {
            site.violation(station, format_args!("{name} is destroyed while in use"));
        }
        is_free
    });
    if !was_free {
        return libc::EBUSY;
    }
    // SAFETY: `create` made the pointer from such a box.
    drop(unsafe { Box::from_raw(object.cast::<Object<T>>()) });
    0
}

/// The destructor of an object that leaves nothing behind.
///
/// # Safety
/// As for [`handle`].
pub unsafe extern "C" fn destroy<T>(object: *mut T) -> c_int {
    // SAFETY: promised by the caller.
    unsafe { destroy_with(object, |_, _, _| {}) }
}
