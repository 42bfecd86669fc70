//! Registered memory for the back end's own use.

use std::mem::ManuallyDrop;

use bytemuck::Pod;

use super::device::{Device, Registration};
use crate::{Access, Result};

/// Whole pages, because fork protection hides every page of a region from child processes.
#[repr(C, align(4096))]
struct Pages<T>(T);

/// A zeroed `T` that the adapter may write, and that is therefore reached only by pointer.
pub struct Pinned<T> {
    pub registration: ManuallyDrop<Registration>,
    pages: *mut Pages<T>,
}

impl<T: Pod> Pinned<T> {
    pub fn new(device: &Device, access: Access) -> Result<Self> {
        let pages = Box::into_raw(Box::new(Pages(T::zeroed())));
        // SAFETY: `drop` ends the registration before it frees the pages.
        match unsafe { device.register(pages.cast(), size_of::<T>(), access) } {
            Ok(registration) => Ok(Self { registration: ManuallyDrop::new(registration), pages }),
            Err(error) => {
                // SAFETY: nothing else has the pointer.
                drop(unsafe { Box::from_raw(pages) });
                Err(error)
            }
        }
    }

    pub fn as_ptr(&self) -> *mut T {
        self.pages.cast()
    }
}

impl<T> Drop for Pinned<T> {
    fn drop(&mut self) {
        // SAFETY: neither is used again, and the adapter loses access before the pages go.
        unsafe {
            ManuallyDrop::drop(&mut self.registration);
            drop(Box::from_raw(self.pages));
        }
    }
}
