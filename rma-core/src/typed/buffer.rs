//! Owned memory that stays in place.

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use bytemuck::Pod;

use crate::allocator::Allocator;
use crate::error::Result;
use crate::runtime::Runtime;

/// An array that a window or a request can own. It dereferences to a slice.
///
/// One made from a `Vec` keeps that memory. Memory from the [`Allocator`], which
/// [`zeroed`](Self::zeroed) takes too, is faster: neighbours map it, and transfers from and to it
/// need no registration.
pub struct Buffer<T> {
    elements: NonNull<[T]>,
    owner: Owner,
}

enum Owner {
    Heap { capacity: usize },
    Allocator(Runtime),
}

// SAFETY: a buffer owns its elements, which are plain bytes.
unsafe impl<T: Pod> Send for Buffer<T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Sync for Buffer<T> {}

impl<T: Pod> Buffer<T> {
    /// `len` zero elements from the runtime's [`Allocator`].
    pub fn zeroed(runtime: &Runtime, len: usize) -> Result<Self> {
        let size = len.saturating_mul(size_of::<T>());
        let base = runtime.allocator().allocate(size, align_of::<T>())?;
        // SAFETY: the block is new and has this size.
        unsafe { base.write_bytes(0, size) };
        let elements = NonNull::slice_from_raw_parts(base.cast(), len);
        Ok(Self { elements, owner: Owner::Allocator(runtime.clone()) })
    }

    /// The ordinary `Vec` that the buffer was made from, or else a copy of its elements.
    pub fn into_vec(self) -> Vec<T> {
        let Owner::Heap { capacity } = self.owner else { return self.to_vec() };
        let elements = ManuallyDrop::new(self).elements;
        // SAFETY: these are the parts of that `Vec`, and the buffer is gone.
        unsafe { Vec::from_parts(elements.cast(), elements.len(), capacity) }
    }

    /// The address and size of the elements, with no reference to them.
    #[inline]
    pub(super) fn bytes(&self) -> (*mut u8, usize) {
        (self.elements.as_ptr().cast(), self.elements.len() * size_of::<T>())
    }
}

impl<T: Pod> From<Vec<T>> for Buffer<T> {
    fn from(elements: Vec<T>) -> Self {
        let (base, len, capacity) = elements.into_parts();
        Self { elements: NonNull::slice_from_raw_parts(base, len), owner: Owner::Heap { capacity } }
    }
}

impl<T: Pod> From<Vec<T, Allocator<'_>>> for Buffer<T> {
    fn from(elements: Vec<T, Allocator<'_>>) -> Self {
        let (base, len, _, allocator) = elements.into_parts_with_allocator();
        let owner = Owner::Allocator(allocator.0.clone());
        Self { elements: NonNull::slice_from_raw_parts(base, len), owner }
    }
}

impl<T: Pod> From<Box<[T]>> for Buffer<T> {
    fn from(elements: Box<[T]>) -> Self {
        elements.into_vec().into()
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        let base = self.elements.cast::<T>();
        match &self.owner {
            Owner::Heap { capacity } => {
                // SAFETY: these are the parts of a `Vec`, whose elements need no dropping.
                drop(unsafe { Vec::from_parts(base, 0, *capacity) })
            }
            // A `Vec` with no capacity had no block, which is the only way for this to fail.
            // SAFETY: whoever opens a buffer to peers keeps it until they have let go.
            Owner::Allocator(runtime) => drop(unsafe { runtime.allocator().free(base.cast()) }),
        }
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the buffer owns the elements, and is out of the user's hands while others reach it.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { self.elements.as_mut() }
    }
}

impl<T: fmt::Debug> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        (**self).fmt(f)
    }
}
