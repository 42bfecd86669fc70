//! The direct protocol for contiguous bytes: loads and stores, with nothing that can fail or wait.

use std::hint::cold_path;

use rma_data::{Element, Op, Reduction};

use super::link::Link;
use super::part::Traits;
use super::{Access, Flavor};
use crate::origin::SHARED_THOUGH_MAPPED;
use crate::protocol::{Action, Comparison, TURN};

/// Bytes of a rank's window that this process can load and store.
///
/// It serves wrappers for which every instruction counts: they try this, and otherwise leave the
/// whole call to the methods of [`Access`], which report any error. A method that returns `false`
/// has done nothing. One that has acted is locally complete, and visible after a flush.
///
/// # Safety
/// Each method needs the epoch to be open still, and its buffers to be as long as these bytes.
#[derive(Clone, Copy)]
pub struct Direct<'a> {
    link: &'a Link,
    at: usize,
    len: usize,
}

impl Access {
    /// Whether [`direct`](Self::direct) is worth trying: it may reach another rank, if there is one.
    pub fn is_mapped(&self) -> bool {
        let part = &self.part;
        let has_neighbours = part.neighbours.len() > 1 || part.team.size() == 1;
        has_neighbours && part.traits.contains(Traits::MAPPABLE) && part.flavor != Flavor::Dynamic
    }

    /// The `len` bytes at `disp`, if they are in range and mapped, and the epoch has admitted
    /// their rank. It may be `None` for other reasons too, such as a length that is worth sharing.
    #[inline(always)]
    pub fn direct(&self, rank: usize, disp: usize, len: usize) -> Option<Direct<'_>> {
        self.open_link(rank)?.direct(disp, len, longest_direct(Action::Put))
    }
}

/// The most bytes for inlined code. A longer copy is shared with the target, and a longer
/// accumulate gives others their turns.
#[inline(always)]
pub(super) fn longest_direct(action: Action) -> usize {
    if action.element().is_some() { TURN } else { SHARED_THOUGH_MAPPED - 1 }
}

impl Link {
    /// Whether an action takes one atomic instruction for each word.
    #[inline(always)]
    pub(super) fn is_by_words(&self, action: Action) -> bool {
        self.word_atomics && {
            cold_path();
            action.is_on_words()
        }
    }

    #[inline(always)]
    pub(super) fn direct(&self, disp: usize, len: usize, longest: usize) -> Option<Direct<'_>> {
        // The first two tests keep the third from overflowing.
        if len <= longest
            && disp < self.inline_size
            && let at = disp * self.inline_unit
            && at + len <= self.inline_size
        {
            return Some(Direct { link: self, at, len });
        }
        cold_path();
        None
    }
}

impl Direct<'_> {
    /// As [`Access::put`].
    ///
    /// # Safety
    /// See [`Direct`].
    #[inline(always)]
    pub unsafe fn put(self, from: *const u8) {
        // SAFETY: the caller's obligations are passed on.
        unsafe { self.apply(Action::Put, from, std::ptr::null_mut()) };
    }

    /// As [`Access::get`].
    ///
    /// # Safety
    /// See [`Direct`].
    #[inline(always)]
    pub unsafe fn get(self, into: *mut u8) {
        // SAFETY: the caller's obligations are passed on.
        unsafe { self.apply(Action::Get, std::ptr::null(), into) };
    }

    /// As [`Access::accumulate`], if that takes no lock.
    ///
    /// # Safety
    /// See [`Direct`].
    #[inline(always)]
    pub unsafe fn try_accumulate(self, from: *const u8, op: Op, element: Element) -> bool {
        let Some(how) = Reduction::new(op, element) else { return false };
        // SAFETY: the caller's obligations are passed on.
        unsafe { self.apply_as_favourite(Action::Accumulate(how), from, std::ptr::null_mut()) }
    }

    /// As [`Access::get_accumulate`], if that takes no lock and the buffers differ.
    ///
    /// # Safety
    /// See [`Direct`].
    #[inline(always)]
    pub unsafe fn try_get_accumulate(
        self,
        from: *const u8,
        into: *mut u8,
        op: Op,
        element: Element,
    ) -> bool {
        let Some(how) = Reduction::new(op, element) else { return false };
        // SAFETY: the caller's obligations are passed on.
        from != into && unsafe { self.apply_as_favourite(Action::FetchAccumulate(how), from, into) }
    }

    /// As [`Access::compare_and_swap`], if that takes no lock.
    ///
    /// # Safety
    /// See [`Direct`].
    #[inline(always)]
    pub unsafe fn try_compare_and_swap(
        self,
        new: *const u8,
        expected: *const u8,
        result: *mut u8,
        element: Element,
    ) -> bool {
        let Some(how) = Comparison::on(element).filter(|how| how.size() == self.len) else {
            return false;
        };
        // SAFETY: the caller's obligations are passed on, and both operands have the element's size.
        unsafe {
            let operands = Comparison::new(new, expected, self.len);
            self.apply_as_favourite(Action::CompareSwap(how), operands.as_ptr(), result)
        }
    }

    /// Leaves out the code for word atomics, which would slow the rest.
    ///
    /// # Safety
    /// The pointers are valid for what the action reads and writes.
    #[inline(always)]
    unsafe fn apply_as_favourite(
        self,
        action: Action,
        operand: *const u8,
        result: *mut u8,
    ) -> bool {
        !self.link.word_atomics
            && action.is_whole(self.len)
            // SAFETY: the caller vouches for the pointers, and the elements are whole.
            && unsafe { self.apply(action, operand, result) }
    }

    /// Accumulates under the stripes, unless there are no bytes or they take word atomics.
    ///
    /// # Safety
    /// As [`apply`](Self::apply).
    #[inline(always)]
    pub(super) unsafe fn apply_locking(
        self,
        action: Action,
        operand: *const u8,
        result: *mut u8,
    ) -> bool {
        let takes_stripes = self.len > 0 && !self.link.is_by_words(action);
        if takes_stripes {
            let site = self.link.inline_site(self.at, false);
            // SAFETY: the site lies in the window, and the caller vouches for the buffers.
            unsafe { site.apply_locking(action, operand, result, self.len) };
        }
        takes_stripes
    }

    /// # Safety
    /// The pointers are valid for what the action reads and writes, on whole elements.
    #[inline(always)]
    pub(super) unsafe fn apply(self, action: Action, operand: *const u8, result: *mut u8) -> bool {
        let site = |words| self.link.inline_site(self.at, words);
        // SAFETY: the site lies in the window, and the caller vouches for the buffers.
        unsafe {
            if self.link.is_by_words(action) {
                site(true).try_bytes(action, operand, result, self.len)
            } else {
                site(false).try_bytes(action, operand, result, self.len)
            }
        }
    }
}
