//! The target's side of an operation.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use rma_data::Layout;

use crate::raw;

/// A displacement: how many elements into the target's part of a window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Disp(pub usize);

/// Marks an epoch whose operations each name a rank.
#[derive(Clone, Copy, Debug)]
pub struct AnyRank;

/// Marks a [`Lock`](crate::Lock), whose operations all go to the rank that it has locked.
#[derive(Clone, Copy, Debug)]
pub struct OneRank(pub(super) usize);

/// The ranks that an epoch gives access to.
pub trait Ranks: Copy {
    /// The only one, if there is only one.
    fn only(self) -> Option<usize>;
}

impl Ranks for AnyRank {
    #[inline(always)]
    fn only(self) -> Option<usize> {
        None
    }
}

impl Ranks for OneRank {
    #[inline(always)]
    fn only(self) -> Option<usize> {
        Some(self.0)
    }
}

/// Where an element is attached to a dynamic window: a global pointer.
///
/// It is plain data, so it can be broadcast, or stored in a window. A stale one gives an error.
#[repr(C)]
pub struct Address<T> {
    rank: usize,
    address: usize,
    element: PhantomData<fn() -> T>,
}

impl<T> Address<T> {
    /// The element at `address` in the process of `rank`.
    pub const fn new(rank: usize, address: usize) -> Self {
        Self { rank, address, element: PhantomData }
    }

    /// The rank that has the element.
    pub const fn rank(self) -> usize {
        self.rank
    }

    /// The element's address in that rank's process.
    pub const fn address(self) -> usize {
        self.address
    }

    /// The address `count` elements further on.
    #[inline]
    #[must_use]
    pub const fn offset(self, count: usize) -> Self {
        Self::new(self.rank, self.address.saturating_add(count.saturating_mul(size_of::<T>())))
    }
}

// Deriving these would ask the same of `T`.
impl<T> Clone for Address<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Address<T> {}

impl<T> PartialEq for Address<T> {
    fn eq(&self, other: &Self) -> bool {
        (self.rank, self.address) == (other.rank, other.address)
    }
}

impl<T> Eq for Address<T> {}

// SAFETY: two integers of one type, with no padding.
unsafe impl<T> Zeroable for Address<T> {}
// SAFETY: as above.
unsafe impl<T: 'static> Pod for Address<T> {}

impl<T> fmt::Debug for Address<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#x} at rank {}", self.address, self.rank)
    }
}

/// One element of a window: `(rank, Disp(n))`, in a [`Lock`](crate::Lock) just `Disp(n)`, and in a
/// dynamic window an [`Address`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name an element in this epoch",
    note = "use `(rank, Disp(n))`; in a lock on one rank, `Disp(n)`; in a dynamic window, an `Address`"
)]
pub trait Position<T, R = AnyRank>: Target<T, R> {}

/// The elements that an operation reads or writes at its target.
///
/// A [`Position`] stands for as many consecutive elements as the origin's side has. With a
/// [`Layout`], whose offsets count from that position, it stands for the layout's blocks:
///
/// | Epoch | Consecutive | With a layout |
/// |---|---|---|
/// | Fence, start, lock-all | `(rank, Disp(n))` | `(rank, Disp(n), &layout)` |
/// | Lock | `Disp(n)` | `(Disp(n), &layout)` |
/// | Any, in a dynamic window | `address` | `(address, &layout)` |
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a target in this epoch",
    note = "use `(rank, Disp(n))`; in a lock on one rank, `Disp(n)`; in a dynamic window, an `Address`",
    note = "a `&Layout` may follow, as the last field of a tuple"
)]
pub trait Target<T, R = AnyRank>: Copy {
    /// The bytes named, if the origin's side has `size` of them.
    #[doc(hidden)]
    fn resolve(&self, ranks: R, size: usize) -> raw::Target<'_>;
}

impl<T> Position<T, AnyRank> for (usize, Disp) {}
impl<T> Position<T, OneRank> for Disp {}
impl<T, R> Position<T, R> for Address<T> {}

impl<T> Target<T, AnyRank> for (usize, Disp) {
    #[inline(always)]
    fn resolve(&self, _: AnyRank, size: usize) -> raw::Target<'_> {
        raw::Target::bytes(self.0, self.1.0, size)
    }
}

impl<T> Target<T, AnyRank> for (usize, Disp, &Layout) {
    #[inline(always)]
    fn resolve(&self, _: AnyRank, _: usize) -> raw::Target<'_> {
        raw::Target::layout(self.0, self.1.0, self.2)
    }
}

impl<T> Target<T, OneRank> for Disp {
    #[inline(always)]
    fn resolve(&self, OneRank(rank): OneRank, size: usize) -> raw::Target<'_> {
        raw::Target::bytes(rank, self.0, size)
    }
}

impl<T> Target<T, OneRank> for (Disp, &Layout) {
    #[inline(always)]
    fn resolve(&self, OneRank(rank): OneRank, _: usize) -> raw::Target<'_> {
        raw::Target::layout(rank, self.0.0, self.1)
    }
}

impl<T, R> Target<T, R> for Address<T> {
    #[inline(always)]
    fn resolve(&self, _: R, size: usize) -> raw::Target<'_> {
        raw::Target::bytes(self.rank, self.address, size)
    }
}

impl<T, R> Target<T, R> for (Address<T>, &Layout) {
    #[inline(always)]
    fn resolve(&self, _: R, _: usize) -> raw::Target<'_> {
        raw::Target::layout(self.0.rank, self.0.address, self.1)
    }
}
