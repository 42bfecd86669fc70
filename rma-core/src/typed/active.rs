//! Epochs in which the target takes part.
//!
//! A guard that a panic drops does not wait for other ranks, who may never come.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::thread::panicking;

use bytemuck::Pod;

use super::access::deref_to_access;
use super::{Access, AnyRank, Window};
use crate::error::Result;
use crate::raw::{self, Assert};

impl<T: Pod> Window<T> {
    /// Opens an epoch of the whole team. Collective.
    #[inline]
    pub fn fence(&mut self) -> Result<Fence<'_, T>> {
        self.raw.fence(Assert::empty())?;
        // SAFETY: the guard borrows the window.
        Ok(Fence { access: unsafe { Access::new(self, &self.raw, AnyRank) }, window: PhantomData })
    }

    /// Opens this rank's part to the ranks `origins`, each of which must [`start`](Self::start) on
    /// it. It does not wait for them.
    #[inline]
    pub fn post(&self, origins: &[usize]) -> Result<Exposure<'_>> {
        self.raw.post_ranks(origins, Assert::empty())?;
        Ok(Exposure { window: &self.raw, has_ended: false })
    }

    /// Opens an epoch on the ranks `targets`. No operation takes effect at one before it has
    /// [posted](Self::post) to this rank. This call, or a later one, waits for that.
    #[inline]
    pub fn start(&self, targets: &[usize]) -> Result<Start<'_, T>> {
        self.raw.start_ranks(targets, Assert::empty())?;
        // SAFETY: the guard borrows the window.
        Ok(Start { access: unsafe { Access::new(self, &self.raw, AnyRank) }, window: PhantomData })
    }
}

/// An epoch of the whole team. Dropping it closes it, which waits for the other ranks.
///
/// No other epoch can be open at the same time:
///
/// ```compile_fail,E0502
/// # use rma_core::*;
/// # fn misuse(mut window: Window<u64>) -> Result<()> {
/// let lock = window.lock_shared(0)?;
/// window.fence()?;
/// lock.unlock()
/// # }
/// ```
#[must_use = "dropping the guard ends the epoch"]
pub struct Fence<'w, T> {
    access: Access<'static, T>,
    window: PhantomData<&'w mut ()>,
}

impl<T> Fence<'_, T> {
    /// Ends the epoch and opens the next, for the price of one fence. Collective.
    #[inline]
    pub fn advance(&mut self) -> Result<()> {
        self.window().raw.fence(Assert::empty())
    }

    /// Ends the epoch. Every rank's operations on this one are then visible. Collective.
    #[inline]
    pub fn close(self) -> Result<()> {
        ManuallyDrop::new(self).end()
    }

    #[inline]
    fn end(&self) -> Result<()> {
        self.window().raw.fence(Assert::NO_SUCCEED)
    }
}

impl<T> Drop for Fence<'_, T> {
    fn drop(&mut self) {
        if !panicking() {
            let _ = self.end();
        }
    }
}

/// An epoch on the ranks that have posted to this one. Dropping it completes it.
///
/// ```
/// # use rma_core::*;
/// # let runtime = Runtime::init()?;
/// # let (rank, ranks) = (runtime.rank(), runtime.size());
/// # let window = Window::<usize>::allocate(&runtime.world(), 1)?;
/// let (left, right) = ((rank + ranks - 1) % ranks, (rank + 1) % ranks);
/// let exposure = window.post(&[left])?;
/// let epoch = window.start(&[right])?;
/// epoch.put((right, Disp(0)), &rank)?;
/// epoch.complete()?;
/// exposure.wait()?;
/// assert_eq!(window.local().get(0), left);
/// # Ok::<(), Error>(())
/// ```
#[must_use = "dropping the guard ends the epoch"]
pub struct Start<'w, T> {
    access: Access<'static, T>,
    window: PhantomData<&'w ()>,
}

impl<T> Start<'_, T> {
    /// Ends the epoch. Its operations are visible at a target once that has [waited](Exposure::wait).
    #[inline]
    pub fn complete(self) -> Result<()> {
        ManuallyDrop::new(self).window().raw.complete()
    }
}

impl<T> Drop for Start<'_, T> {
    fn drop(&mut self) {
        // After a panic, targets must not take half an epoch for a whole one.
        if !panicking() {
            let _ = self.window().raw.complete();
        }
    }
}

deref_to_access!(Fence<'_, T>, AnyRank);
deref_to_access!(Start<'_, T>, AnyRank);

/// The time for which this rank's part is open to some origins. Dropping it waits for them.
#[derive(Debug)]
#[must_use = "dropping the guard waits for the origins"]
pub struct Exposure<'w> {
    window: &'w raw::Window,
    has_ended: bool,
}

impl Exposure<'_> {
    /// Waits until every origin has completed. Their operations are then visible.
    #[inline]
    pub fn wait(self) -> Result<()> {
        ManuallyDrop::new(self).end()
    }

    /// Whether every origin has completed, in which case the exposure has ended.
    pub fn test(&mut self) -> Result<bool> {
        self.has_ended = self.has_ended || self.window.test()?;
        Ok(self.has_ended)
    }

    #[inline]
    fn end(&self) -> Result<()> {
        if self.has_ended { Ok(()) } else { self.window.wait() }
    }
}

impl Drop for Exposure<'_> {
    fn drop(&mut self) {
        if !panicking() {
            let _ = self.end();
        }
    }
}
