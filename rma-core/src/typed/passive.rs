//! Epochs in which the target makes no call.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use bytemuck::Pod;

use super::access::deref_to_access;
use super::{Access, AnyRank, OneRank, Window};
use crate::error::Result;
use crate::raw::{self, Assert, LockMode};

impl<T: Pod> Window<T> {
    /// Opens an epoch on one rank, during which no other origin has it locked.
    ///
    /// A process may hold locks on several ranks, from any threads, but only one on each. Across
    /// nodes the request travels with the first operations, so the lock is known to be held only
    /// once a flush or a fetch has returned.
    #[inline]
    pub fn lock_exclusive(&self, rank: usize) -> Result<Lock<'_, T>> {
        self.lock(rank, LockMode::Exclusive)
    }

    /// As [`lock_exclusive`](Self::lock_exclusive), but admits other shared locks.
    #[inline]
    pub fn lock_shared(&self, rank: usize) -> Result<Lock<'_, T>> {
        self.lock(rank, LockMode::Shared)
    }

    #[inline]
    fn lock(&self, rank: usize, mode: LockMode) -> Result<Lock<'_, T>> {
        self.raw.lock_among_threads(rank, mode)?;
        // SAFETY: the guard borrows the window.
        let access = unsafe { Access::new(self, &self.raw, OneRank(rank)) };
        Ok(Lock { access, window: PhantomData })
    }

    /// Opens an epoch with a shared lock on every rank. It is a local call.
    pub fn lock_all(&mut self) -> Result<LockAll<'_, T>> {
        self.raw.lock_all(Assert::empty())?;
        // SAFETY: the guard borrows the window.
        let access = unsafe { Access::new(self, &self.raw, AnyRank) };
        Ok(LockAll { access, window: PhantomData })
    }

    /// As [`lock_all`](Self::lock_all), with a guard that owns the window.
    pub fn into_passive(self) -> Result<PassiveWindow<T>> {
        self.raw.lock_all(Assert::empty())?;
        let window = Arc::new(self);
        // SAFETY: the window stays in the `Arc` for as long as the guard lasts.
        let access = unsafe { Access::new(&window, &window.raw, AnyRank) };
        Ok(PassiveWindow { epoch: LockAll { access, window: PhantomData }, window })
    }
}

/// An epoch on one rank, whose [`Access`] needs only displacements. Dropping it unlocks.
///
/// ```
/// # use rma_core::*;
/// # let runtime = Runtime::init()?;
/// # let window = Window::<u64>::allocate(&runtime.world(), 1)?;
/// let epoch = window.lock_exclusive(0)?;
/// let old = epoch.get_one(Disp(0))?;
/// epoch.put(Disp(0), &(3 * old + 1))?;
/// epoch.unlock()?;
/// # Ok::<(), Error>(())
/// ```
///
/// Neither an operation after the unlock compiles, nor one on another rank:
///
/// ```compile_fail,E0382
/// # use rma_core::*;
/// # fn misuse(epoch: Lock<u64>) -> Result<()> {
/// epoch.unlock()?;
/// epoch.put(Disp(0), &7)
/// # }
/// ```
///
/// ```compile_fail,E0277
/// # use rma_core::*;
/// # fn misuse(window: Window<u64>) -> Result<()> {
/// window.lock_shared(0)?.put((1, Disp(0)), &7)
/// # }
/// ```
#[must_use = "dropping the guard ends the epoch"]
pub struct Lock<'w, T> {
    access: Access<'static, T, OneRank>,
    window: PhantomData<&'w ()>,
}

impl<T> Lock<'_, T> {
    /// The rank that is locked.
    pub fn rank(&self) -> usize {
        self.ranks.0
    }

    /// Ends the epoch. Its operations are then complete and visible.
    #[inline]
    pub fn unlock(self) -> Result<()> {
        ManuallyDrop::new(self).end()
    }

    #[inline]
    fn end(&self) -> Result<()> {
        self.window().raw.unlock(self.rank())
    }
}

impl<T> Drop for Lock<'_, T> {
    #[inline]
    fn drop(&mut self) {
        let _ = self.end();
    }
}

/// An epoch on every rank, in which flushes complete operations. Dropping it unlocks.
///
/// No other epoch can be opened meanwhile:
///
/// ```compile_fail,E0502
/// # use rma_core::*;
/// # fn misuse(mut window: Window<u64>) -> Result<()> {
/// let epoch = window.lock_all()?;
/// window.lock_exclusive(0)?;
/// epoch.unlock()
/// # }
/// ```
#[must_use = "dropping the guard ends the epoch"]
pub struct LockAll<'w, T> {
    access: Access<'static, T>,
    window: PhantomData<&'w mut ()>,
}

impl<T> LockAll<'_, T> {
    /// Opens a context, for one thread to work in.
    pub fn context(&self) -> Result<Context<'_, T>> {
        let raw = Arc::new(self.window().raw.context()?);
        // SAFETY: the guard borrows the window, and keeps the raw context in its `Arc`.
        Ok(Context { access: unsafe { Access::new(self.window(), &raw, AnyRank) }, raw })
    }

    /// Ends the epoch. Its operations are then complete and visible.
    pub fn unlock(self) -> Result<()> {
        ManuallyDrop::new(self).window().raw.unlock_all()
    }
}

impl<T> Drop for LockAll<'_, T> {
    fn drop(&mut self) {
        let _ = self.window().raw.unlock_all();
    }
}

/// A window together with its [`LockAll`] epoch, to which it dereferences. It borrows nothing, so a
/// distributed data structure can keep one in a field.
pub struct PassiveWindow<T> {
    /// Dropped first. Its lifetime is a fiction, which nothing that it lends out carries.
    epoch: LockAll<'static, T>,
    window: Arc<Window<T>>,
}

impl<T: Pod> PassiveWindow<T> {
    /// Ends the epoch, and gives the window back.
    pub fn unlock(self) -> Result<Window<T>> {
        self.epoch.unlock()?;
        Ok(Arc::into_inner(self.window).expect("the window has one owner"))
    }

    /// Ends the epoch and frees the window. Collective.
    pub fn free(self) -> Result<()> {
        self.unlock()?.free()
    }
}

impl<T> std::ops::Deref for PassiveWindow<T> {
    type Target = LockAll<'static, T>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.epoch
    }
}

impl<T> std::fmt::Debug for PassiveWindow<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.epoch.fmt(f)
    }
}

/// One thread's own [`Access`] in a lock-all epoch. Dropping it closes it.
///
/// Threads can share an epoch, but then contend for its rings and endpoint. A context has its
/// own. Its flushes cover only its own operations, which are not ordered with those of others.
///
/// ```
/// # use rma_core::*;
/// # let runtime = Runtime::init()?;
/// # let mut window = Window::<u64>::allocate(&runtime.world(), 1)?;
/// let epoch = window.lock_all()?;
/// let count = || {
///     let context = epoch.context()?;
///     context.accumulate((0, Disp(0)), &1, Op::Sum)?;
///     context.close()
/// };
/// std::thread::scope(|threads| {
///     let workers = [threads.spawn(count), threads.spawn(count)];
///     workers.into_iter().try_for_each(|worker| worker.join().unwrap())
/// })?;
/// assert_eq!(epoch.get_one((0, Disp(0)))?, 2);
/// # Ok::<(), Error>(())
/// ```
///
/// It cannot outlive the epoch:
///
/// ```compile_fail,E0505
/// # use rma_core::*;
/// # fn misuse(epoch: LockAll<u64>) -> Result<()> {
/// let context = epoch.context()?;
/// epoch.unlock()?;
/// context.close()
/// # }
/// ```
pub struct Context<'e, T> {
    access: Access<'static, T>,
    raw: Arc<raw::Context<'e>>,
}

impl<T> Context<'_, T> {
    /// Makes the context's operations complete and visible.
    pub fn close(self) -> Result<()> {
        Arc::into_inner(self.raw).expect("the context has one owner").close()
    }
}

deref_to_access!(Lock<'_, T>, OneRank);
deref_to_access!(LockAll<'_, T>, AnyRank);
deref_to_access!(Context<'_, T>, AnyRank);
