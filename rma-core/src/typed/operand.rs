//! The origin's side of an operation.

use std::mem::MaybeUninit;
use std::ptr;

use bytemuck::Pod;
use rma_data::{Layout, Shape};

use super::{Buffer, View};
use crate::error::{Error, Result};
use crate::raw;

/// Local elements that an operation reads.
///
/// | Form | Elements |
/// |---|---|
/// | `&x` or `&mut x` | Those of a `T`, or of a slice, array, `Vec` or [`Buffer`] of them |
/// | A `Vec` or a [`Buffer`] | The same, owned: a [`Request`](crate::Request) hands it back |
/// | A [`View`] | Those of a window |
/// | `(any of these, &layout)` | The blocks of a [`Layout`], which must lie within them |
///
/// To hand over a `Vec` in the [`Allocator`](crate::Allocator), make it a [`Buffer`] with `into`.
/// The layout is not needed once the operation has been issued.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a source of `{T}`",
    note = "use a reference to elements, an ordinary `Vec`, a `Buffer` or a `View`, alone or paired with a `&Layout`"
)]
pub trait Source<T>: Sized {
    /// The source less its layout.
    type Memory: Readable<T>;

    /// Takes the source apart.
    #[doc(hidden)]
    fn split<'a>(self) -> (Self::Memory, Option<&'a Layout>)
    where
        Self: 'a;
}

/// Local elements that an operation fills: any [`Source`] but a shared reference.
pub trait Sink<T>: Source<T, Memory: Writable<T>> {}

impl<T, S: Source<T, Memory: Writable<T>>> Sink<T> for S {}

/// What a reference can lend as a slice.
pub trait Elements<T> {
    fn slice(&self) -> &[T];
    fn slice_mut(&mut self) -> &mut [T];
}

impl<T> Elements<T> for T {
    #[inline(always)]
    fn slice(&self) -> &[T] {
        std::slice::from_ref(self)
    }

    #[inline(always)]
    fn slice_mut(&mut self) -> &mut [T] {
        std::slice::from_mut(self)
    }
}

macro_rules! elements {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<T, $($generics)*> Elements<T> for $type {
            #[inline(always)]
            fn slice(&self) -> &[T] {
                self
            }

            #[inline(always)]
            fn slice_mut(&mut self) -> &mut [T] {
                self
            }
        }
    )*};
}

elements! {
    [] [T];
    [const N: usize] [T; N];
    [A: std::alloc::Allocator] Vec<T, A>;
    [A: std::alloc::Allocator] Box<[T], A>;
    [] Buffer<T>;
}

/// A handle to elements.
///
/// # Safety
/// The elements lie outside the handle. They stay valid until it is dropped or, if it needs no
/// dropping, for as long as its type's lifetimes last.
pub unsafe trait Readable<T> {
    fn locate(&mut self) -> *mut [T];
}

/// # Safety
/// For as long, the elements may be written, and no other reference to them can be used.
#[diagnostic::on_unimplemented(message = "`{Self}` cannot be written to", note = "use `&mut`")]
pub unsafe trait Writable<T>: Readable<T> {}

macro_rules! memories {
    ($([$($generics:tt)*] $type:ty: $($writable:ident)? |$this:ident| $elements:expr;)*) => {$(
        // SAFETY: each type below borrows its elements, or owns them at a fixed address.
        unsafe impl<$($generics)*> Readable<T> for $type {
            #[inline(always)]
            fn locate(&mut self) -> *mut [T] {
                let $this = self;
                $elements
            }
        }

        memories!(@ $($writable)? [$($generics)*] $type);

        impl<$($generics)*> Source<T> for $type {
            type Memory = Self;

            #[inline(always)]
            fn split<'a>(self) -> (Self, Option<&'a Layout>) where Self: 'a {
                (self, None)
            }
        }

        impl<$($generics)*> Source<T> for ($type, &Layout) {
            type Memory = $type;

            #[inline(always)]
            fn split<'a>(self) -> ($type, Option<&'a Layout>) where Self: 'a {
                (self.0, Some(self.1))
            }
        }
    )*};
    (@ [$($generics:tt)*] $type:ty) => {};
    (@ writable [$($generics:tt)*] $type:ty) => {
        // SAFETY: each type marked so is unique, or is a view of memory that has no references.
        unsafe impl<$($generics)*> Writable<T> for $type {}
    };
}

memories! {
    ['m, T: Pod, E: Elements<T> + ?Sized] &'m E: |it| ptr::from_ref(E::slice(it)).cast_mut();
    ['m, T: Pod, E: Elements<T> + ?Sized] &'m mut E: writable |it| E::slice_mut(it);
    ['m, T: Pod] View<'m, T>: writable |it| it.as_ptr();
    [T: Pod] Vec<T>: writable |it| it.as_mut_slice();
    [T: Pod] Buffer<T>: writable |it| &mut it[..];
}

/// One side of an operation that is about to be issued.
pub(super) struct Operand<'a, M> {
    memory: MaybeUninit<M>,
    pub base: *mut u8,
    pub shape: Shape<'a>,
}

impl<'a, M> Operand<'a, M> {
    /// Checks that the layout, if any, lies within the elements.
    #[inline(always)]
    pub fn new<T>(source: impl Source<T, Memory = M> + 'a) -> Result<Self>
    where
        M: Readable<T>,
    {
        let (memory, layout) = source.split();
        // Moving a bare `&mut` would claim that nothing else uses its elements.
        let mut operand = Self {
            memory: MaybeUninit::new(memory),
            base: ptr::null_mut(),
            shape: Shape::Bytes(0),
        };
        // SAFETY: it has just been initialised.
        let elements = unsafe { operand.memory.assume_init_mut() }.locate();
        let size = elements.len() * size_of::<T>();
        operand.base = elements.cast();
        operand.shape = match layout {
            None => Shape::Bytes(size),
            Some(layout) if layout.span().start >= 0 && layout.span().end as usize <= size => {
                layout.into()
            }
            Some(layout) => return Err(outside(layout, size)),
        };
        Ok(operand)
    }

    #[inline(always)]
    pub fn source(&self) -> raw::Source<'a> {
        raw::Source { base: self.base, shape: self.shape }
    }

    #[inline(always)]
    pub fn sink(&self) -> raw::Sink<'a> {
        raw::Sink { base: self.base, shape: self.shape }
    }

    /// The memory, which is initialised, for a request to keep.
    #[inline(always)]
    pub fn into_memory(self) -> MaybeUninit<M> {
        // SAFETY: the operand is forgotten, so its memory has one owner.
        unsafe { ptr::read(&std::mem::ManuallyDrop::new(self).memory) }
    }
}

impl<M> Drop for Operand<'_, M> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: it is initialised. An operand is dropped only if its operation failed or is over.
        unsafe { self.memory.assume_init_drop() }
    }
}

#[cold]
fn outside(layout: &Layout, size: usize) -> Error {
    let span = layout.span();
    Error::argument(format!("the layout touches bytes {span:?} of a local buffer that has {size}"))
}
