//! Loads and stores of memory that peers may be writing.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::ptr::{self, NonNull};

use bytemuck::Pod;

/// Elements of a window that this process can load and store.
///
/// Peers may write them at any time, so a view lends no references: like a slice of `Cell`s, it
/// copies values in and out. A load that races with a write gives some mixture of old and new
/// bytes. Epochs say when there is no race.
///
/// A view is also a [`Source`](crate::Source) and a [`Sink`](crate::Sink), so data moves between
/// windows with no copy on the way.
#[derive(Clone, Copy)]
pub struct View<'a, T> {
    elements: *mut [T],
    memory: PhantomData<&'a ()>,
}

// SAFETY: other processes access the memory at will, so other threads may too.
unsafe impl<T: Pod> Send for View<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Sync for View<'_, T> {}

impl<'a, T: Pod> View<'a, T> {
    /// A view of ordinary memory. Unlike the `&mut`, it can be lent to several gets at once, each
    /// with its own layout, and nothing then stops a load before they are complete.
    #[inline]
    pub fn from_mut(elements: &'a mut [T]) -> Self {
        Self { elements, memory: PhantomData }
    }

    /// # Safety
    /// The `size` bytes at `base` stay valid for the view's lifetime.
    #[inline]
    pub(super) unsafe fn new(base: *mut u8, size: usize) -> Self {
        let len = size / size_of::<T>();
        let base = if len == 0 { NonNull::<T>::dangling().as_ptr() } else { base.cast() };
        assert!(base.is_aligned(), "the ranks of a shared window disagree on its element type");
        Self { elements: ptr::slice_from_raw_parts_mut(base, len), memory: PhantomData }
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.elements.len()
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The elements, for code that knows when it may make a slice of them.
    #[inline]
    pub fn as_ptr(&self) -> *mut [T] {
        self.elements
    }

    /// A part of the view.
    ///
    /// # Panics
    /// If `range` does not lie within it.
    #[inline]
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Self {
        let bounds: (Bound<_>, Bound<_>) =
            (range.start_bound().cloned(), range.end_bound().cloned());
        // A slice of units lends its bounds checks and their messages.
        let units = &[(); usize::MAX][..self.len()];
        let (len, start) =
            (units[bounds].len(), self.len() - units[(bounds.0, Bound::Unbounded)].len());
        let base = self.elements.cast::<T>().wrapping_add(start);
        Self { elements: ptr::slice_from_raw_parts_mut(base, len), ..*self }
    }

    #[inline]
    #[track_caller]
    fn element(&self, index: usize) -> *mut T {
        let len = self.len();
        assert!(index < len, "element {index} is outside a view of {len}");
        self.elements.cast::<T>().wrapping_add(index)
    }

    /// Loads one element.
    ///
    /// # Panics
    /// If there is no such element.
    #[inline]
    #[track_caller]
    pub fn get(&self, index: usize) -> T {
        // SAFETY: the element is valid and aligned, and any bits are a `T`.
        unsafe { self.element(index).read_volatile() }
    }

    /// Stores one element.
    ///
    /// # Panics
    /// If there is no such element.
    #[inline]
    #[track_caller]
    pub fn set(&self, index: usize, value: T) {
        // SAFETY: the element is valid and aligned, and nothing refers to it.
        unsafe { self.element(index).write_volatile(value) }
    }

    /// Loads the elements one by one.
    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = T> + ExactSizeIterator {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Loads all elements into `values`.
    ///
    /// # Panics
    /// If the lengths differ.
    #[inline]
    #[track_caller]
    pub fn copy_to_slice(&self, values: &mut [T]) {
        assert_eq!(self.len(), values.len(), "the view and the slice differ in length");
        // SAFETY: both hold that many elements, and a unique reference overlaps nothing.
        unsafe { values.as_mut_ptr().copy_from_nonoverlapping(self.elements.cast(), values.len()) };
        freeze(values.as_mut_ptr().cast());
    }

    /// Stores `values` into all elements.
    ///
    /// # Panics
    /// If the lengths differ.
    #[inline]
    #[track_caller]
    pub fn copy_from_slice(&self, values: &[T]) {
        assert_eq!(self.len(), values.len(), "the view and the slice differ in length");
        // SAFETY: both hold that many elements, and no reference leads into a view.
        unsafe { values.as_ptr().copy_to_nonoverlapping(self.elements.cast(), values.len()) };
    }

    /// Stores `value` into every element.
    #[inline]
    pub fn fill(&self, value: T) {
        // SAFETY: as in `set`. The stores are not volatile, so that they can be vectorised.
        (0..self.len()).for_each(|index| unsafe { self.element(index).write(value) });
    }

    /// A copy of the elements.
    pub fn to_vec(&self) -> Vec<T> {
        let mut values = bytemuck::zeroed_vec(self.len());
        self.copy_to_slice(&mut values);
        values
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for View<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// Makes the optimiser forget that `copy` was copied from a window. It might otherwise read the
/// window again in its place, and find a value other than the one that the program has checked.
#[inline(always)]
pub(super) fn freeze(copy: *mut u8) {
    // SAFETY: the block has no instruction.
    unsafe { std::arch::asm!("/* {0} */", in(reg) copy, options(nostack, preserves_flags)) }
}
