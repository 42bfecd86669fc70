//! The C objects that the library hands out, and the order in which they may go.

use std::collections::HashMap;
use std::ffi::c_int;
use std::ptr;

use rustix::io::Errno;

use super::Adapters;
use crate::sim::site::{Site, StationId};
use crate::sim::world::Handle;

/// What a pointer to a `T` of this library really points to.
#[repr(C)]
struct Object<T> {
    public: T,
    handle: Handle,
}

/// An adapter's live objects, by address.
#[derive(Default)]
pub struct Ties(HashMap<usize, Tie>);

struct Tie {
    uses: Vec<usize>,
    users: usize,
}

impl Ties {
    pub fn is_live(&self, object: usize) -> bool {
        self.0.contains_key(&object)
    }

    fn add(&mut self, object: usize, mut uses: Vec<usize>) {
        uses.retain(|&used| used != 0);
        uses.iter().for_each(|used| self.0.get_mut(used).expect("it is live").users += 1);
        self.0.insert(object, Tie { uses, users: 0 });
    }

    /// Returns whether the object was free to go.
    fn remove(&mut self, object: usize) -> bool {
        let is_free = self.0[&object].users == 0;
        if is_free {
            for used in self.0.remove(&object).into_iter().flat_map(|tie| tie.uses) {
                self.0.entry(used).and_modify(|tie| tie.users -= 1);
            }
        }
        is_free
    }
}

/// # Safety
/// `object` came from [`create`] and has not been destroyed.
pub unsafe fn handle<'a, T>(object: *mut T) -> &'a Handle {
    // SAFETY: promised by the caller.
    unsafe { &(*object.cast::<Object<T>>()).handle }
}

/// Runs one library call.
pub fn call<R>(handle: &Handle, run: impl FnOnce(&mut Adapters, &mut Site, StationId) -> R) -> R {
    handle.enter(|world, station| run(&mut world.verbs, &mut world.site, station))
}

/// Makes an object that depends on those at the addresses `uses`, or else sets `errno`.
pub fn create<T>(
    handle: &Handle,
    uses: &[usize],
    make: impl FnOnce(&mut Adapters, &mut Site, StationId) -> Result<T, Errno>,
) -> *mut T {
    let made = call(handle, |adapters, site, station| {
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
    let was_free = call(unsafe { handle(object) }, |adapters, site, station| {
        let adapter = adapters.adapter(station);
        let name = std::any::type_name::<T>();
        if adapter.unacknowledged != 0 {
            site.violation(station, format_args!("destroying {name} awaits an acknowledgement"));
        }
        let is_free = adapter.ties.remove(object.addr());
        match is_free {
            true => end(adapters, site, station),
            false => site.violation(station, format_args!("{name} is destroyed while in use")),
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
pub unsafe extern "C" fn destroy<T>(object: *mut T) -> c_int {
    // SAFETY: the back end destroys each of its objects once.
    unsafe { destroy_with(object, |_, _, _| {}) }
}
