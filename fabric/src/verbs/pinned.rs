//! Registered memory for the back end's own use.

use std::ptr;

use bytemuck::Pod;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use super::device::{self, Device, Registration};
use crate::{Access, Result};

/// A zeroed `T` that the adapter may write, and that is therefore reached only by pointer.
/// Fields drop in order, so the adapter loses access before the pages go.
pub struct Pinned<T> {
    pub registration: Registration,
    pages: Pages<T>,
}

/// A mapping of its own, because fork protection hides a region's whole pages from children.
struct Pages<T>(*mut T);

impl<T: Pod> Pinned<T> {
    pub fn new(device: &Device, access: Access) -> Result<Self> {
        let (len, rights) = (size_of::<T>(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the mapping is new, and outlives its registration.
        unsafe {
            let base = mmap_anonymous(ptr::null_mut(), len, rights, MapFlags::PRIVATE)
                .map_err(|error| device::failure("map a buffer", len, error.into()))?;
            let pages = Pages(base.cast());
            Ok(Self { registration: device.register(base.cast(), len, access)?, pages })
        }
    }

    pub fn as_ptr(&self) -> *mut T {
        self.pages.0
    }
}

impl<T> Drop for Pages<T> {
    fn drop(&mut self) {
        // SAFETY: `Pinned::new` mapped this range, and nothing uses it any more.
        let _ = unsafe { munmap(self.0.cast(), size_of::<T>()) };
    }
}
