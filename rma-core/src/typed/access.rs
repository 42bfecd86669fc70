//! What every epoch can do: issue operations and complete them.

use std::fmt;
use std::marker::PhantomData;
use std::mem::DropGuard;
use std::ptr::NonNull;

use bytemuck::Pod;

use super::operand::Operand;
use super::target::Ranks;
use super::view::freeze;
use super::{AnyRank, Disp, OneRank, Position, Request, Sink, Source, Target, View, Window};
use crate::error::{Error, Result};
use crate::raw;

/// The operations of an open epoch. Every epoch dereferences to it, so a function that takes an
/// `&Access<T>` works in all that name ranks.
///
/// Each operation takes a [`Target`], and then a [`Source`] or a [`Sink`]. It comes in two forms:
///
/// - The plain one is done with its buffers on return. A put or accumulate has then been copied or
///   sent, and a get has its data, at the price of a round trip if the target is not mapped.
/// - The `start_` one returns a [`Request`] at once. Its buffers must outlive `'env`: outside a
///   [`scope`](Self::scope) that means owning them.
///
/// Neither says that a write is visible at the target: that takes a flush or the end of the epoch.
/// An operation that is refused as it is issued, such as one that is out of range, writes nothing.
/// One whose memory is detached while it is under way may be cut short, and fails the next flush.
pub struct Access<'env, T, R = AnyRank> {
    raw: NonNull<raw::Access>,
    window: NonNull<Window<T>>,
    pub(super) ranks: R,
    /// Invariant, so that it cannot shrink to admit a buffer that dies within a scope.
    env: PhantomData<fn(&'env ()) -> &'env ()>,
}

// SAFETY: the pointers stand for shared references to types that any thread may use.
unsafe impl<T: Pod, R: Send> Send for Access<'_, T, R> {}
// SAFETY: as above.
unsafe impl<T: Pod, R: Sync> Sync for Access<'_, T, R> {}

impl<T, R> Access<'static, T, R> {
    /// # Safety
    /// Both referents stay in place while the result can be used. Users get it by shared reference only.
    #[inline(always)]
    pub(super) unsafe fn new(window: &Window<T>, raw: &raw::Access, ranks: R) -> Self {
        Self { raw: raw.into(), window: window.into(), ranks, env: PhantomData }
    }
}

impl<T, R> Access<'_, T, R> {
    /// The window that the epoch is on.
    #[inline(always)]
    pub fn window(&self) -> &Window<T> {
        // SAFETY: see `new`.
        unsafe { self.window.as_ref() }
    }

    #[inline(always)]
    pub(super) fn raw(&self) -> &raw::Access {
        // SAFETY: see `new`.
        unsafe { self.raw.as_ref() }
    }
}

impl<'env, T: Pod, R: Ranks> Access<'env, T, R> {
    /// This rank's part of the window.
    #[inline]
    pub fn local(&self) -> View<'_, T> {
        self.window().local()
    }

    /// Copies `source` to `target`.
    #[inline(always)]
    pub fn put(&self, target: impl Target<T, R>, source: impl Source<T>) -> Result<()> {
        self.blocking(|now| now.start_put(target, source))
    }

    /// Copies `target` to `sink`.
    #[inline(always)]
    pub fn get(&self, target: impl Target<T, R>, sink: impl Sink<T>) -> Result<()> {
        self.blocking(|now| now.start_get(target, sink))
    }

    /// [`get`](Self::get) for one element.
    #[inline(always)]
    pub fn get_one(&self, position: impl Position<T, R>) -> Result<T> {
        let mut value = T::zeroed();
        self.get(position, std::slice::from_mut(&mut value)).map(|()| value)
    }

    /// A [`put`](Self::put) that then adds one to a counter of the target, which sees the data once
    /// it [sees the count](Window::wait_notifications). It needs no flush.
    #[inline(always)]
    pub fn put_notify(
        &self,
        target: impl Target<T, R>,
        source: impl Source<T>,
        counter: usize,
    ) -> Result<()> {
        self.blocking(|now| {
            // SAFETY: `write` sees to the source.
            now.write(target, source, |raw, from, to| unsafe { raw.put_notify(from, to, counter) })
        })
    }

    /// Starts a [`put`](Self::put).
    #[inline(always)]
    pub fn start_put<S: Source<T, Memory: 'env>>(
        &self,
        target: impl Target<T, R>,
        source: S,
    ) -> Result<Request<'_, S::Memory>> {
        // SAFETY: `write` sees to the source.
        self.write(
            target,
            source,
            #[inline(always)]
            |raw, from, to| unsafe { raw.put(from, to) },
        )
    }

    /// Starts a [`get`](Self::get).
    #[inline(always)]
    pub fn start_get<S: Sink<T, Memory: 'env>>(
        &self,
        target: impl Target<T, R>,
        sink: S,
    ) -> Result<Request<'_, S::Memory>> {
        let sink = Operand::new(sink)?;
        let target = self.resolve(&target, sink.shape.size())?;
        // SAFETY: the sink is writable, and is the request's or outlives `'env`.
        self.read(
            sink,
            #[inline(always)]
            |raw, into| unsafe { raw.get(into, target) },
        )
    }

    /// Runs `body`, whose `start_` operations may borrow from outside it, and then waits until all
    /// operations are locally complete. It waits even if `body` fails or panics.
    ///
    /// ```
    /// # use rma_core::*;
    /// # let runtime = Runtime::init()?;
    /// # let mut window = Window::<f64>::allocate(&runtime.world(), 200)?;
    /// # let epoch = window.lock_all()?;
    /// let (mut first, mut second) = ([0.0; 100], [0.0; 100]);
    /// epoch.scope(|epoch| {
    ///     epoch.start_get((0, Disp(0)), &mut first)?;
    ///     epoch.start_get((0, Disp(100)), &mut second)?;
    ///     Ok(())
    /// })?;
    /// assert_eq!(first, second);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// Until then, only [`Request::wait`] gives a buffer back:
    ///
    /// ```compile_fail,E0502
    /// # use rma_core::*;
    /// # fn misuse(epoch: &Access<f64>) -> Result<()> {
    /// let mut row = [0.0; 100];
    /// epoch.scope(|epoch| {
    ///     std::mem::forget(epoch.start_get((0, Disp(0)), &mut row)?);
    ///     println!("{row:?}");
    ///     Ok(())
    /// })
    /// # }
    /// ```
    ///
    /// A buffer cannot die before the scope ends, nor be lent outside one:
    ///
    /// ```compile_fail,E0597
    /// # use rma_core::*;
    /// # fn misuse(epoch: &Access<f64>) -> Result<()> {
    /// epoch.scope(|epoch| {
    ///     let mut row = [0.0; 100];
    ///     epoch.start_get((0, Disp(0)), &mut row)?;
    ///     Ok(())
    /// })
    /// # }
    /// ```
    ///
    /// ```compile_fail,E0597
    /// # use rma_core::*;
    /// # fn misuse(epoch: LockAll<f64>) -> Result<()> {
    /// let mut row = [0.0; 100];
    /// epoch.start_get((0, Disp(0)), &mut row)?;
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn scope<'inner, V>(
        &'inner self,
        body: impl FnOnce(&Access<'inner, T, R>) -> Result<V>,
    ) -> Result<V> {
        let value = self.settling_on_panic(|| body(&self.with_env()));
        let settled = self.raw().release_buffers(self.ranks.only());
        value.and_then(|value| settled.map(|()| value))
    }

    /// Makes the operations so far complete and visible at every target.
    #[inline(always)]
    pub fn flush_all(&self) -> Result<()> {
        match self.ranks.only() {
            Some(rank) => self.raw().flush(rank),
            None => self.raw().flush_all(),
        }
    }

    /// Keeps a lock's operations to its own rank, the only one that its scopes wait for.
    #[inline(always)]
    pub(super) fn resolve<'t>(
        &self,
        target: &'t impl Target<T, R>,
        size: usize,
    ) -> Result<raw::Target<'t>> {
        let target = target.resolve(self.ranks, size);
        match self.ranks.only() {
            Some(locked) if locked != target.rank => Err(not_locked(target.rank, locked)),
            _ => Ok(target),
        }
    }

    /// The same epoch, for a caller that will wait for what is started through it.
    #[inline(always)]
    fn with_env<'inner>(&self) -> Access<'inner, T, R> {
        Access { raw: self.raw, window: self.window, ranks: self.ranks, env: PhantomData }
    }

    /// A scope for one operation.
    #[inline(always)]
    pub(super) fn blocking<'inner, M>(
        &self,
        start: impl for<'a> FnOnce(&'a Access<'inner, T, R>) -> Result<Request<'a, M>>,
    ) -> Result<()> {
        self.settling_on_panic(
            #[inline(always)]
            || start(&self.with_env())?.wait().map(drop),
        )
    }

    /// Keeps a panic from freeing buffers that are in use.
    #[inline(always)]
    fn settling_on_panic<V>(&self, body: impl FnOnce() -> V) -> V {
        #[cold]
        #[inline(never)]
        fn settle(raw: &raw::Access, rank: Option<usize>) {
            let _ = raw.release_buffers(rank);
        }

        let guard =
            DropGuard::new((self.raw(), self.ranks.only()), |(raw, rank)| settle(raw, rank));
        let value = body();
        DropGuard::dismiss(guard);
        value
    }

    /// Issues an operation whose source is valid until it is locally complete.
    #[inline(always)]
    pub(super) fn write<S: Source<T, Memory: 'env>>(
        &self,
        target: impl Target<T, R>,
        source: S,
        issue: impl FnOnce(&raw::Access, raw::Source, raw::Target) -> Result<raw::Request>,
    ) -> Result<Request<'_, S::Memory>> {
        let source = Operand::new(source)?;
        let target = self.resolve(&target, source.shape.size())?;
        let request = self.settling_on_panic(
            #[inline(always)]
            || issue(self.raw(), source.source(), target),
        )?;
        // SAFETY: an operand's memory is initialised.
        Ok(unsafe { Request::new(self.raw(), request, source.into_memory()) })
    }

    /// Issues an operation that fills `sink`.
    #[inline(always)]
    pub(super) fn read<M: 'env>(
        &self,
        sink: Operand<M>,
        issue: impl FnOnce(&raw::Access, raw::Sink) -> Result<raw::Request>,
    ) -> Result<Request<'_, M>> {
        let request = self.settling_on_panic(
            #[inline(always)]
            || issue(self.raw(), sink.sink()),
        )?;
        freeze(sink.base);
        // SAFETY: an operand's memory is initialised.
        Ok(unsafe { Request::new(self.raw(), request, sink.into_memory()) })
    }
}

#[cold]
fn not_locked(rank: usize, locked: usize) -> Error {
    Error::epoch(format!("a lock on rank {locked} gives no access to rank {rank}"))
}

impl<T: Pod> Access<'_, T, AnyRank> {
    /// Makes the operations so far on `rank` complete and visible there.
    #[inline(always)]
    pub fn flush(&self, rank: usize) -> Result<()> {
        self.raw().flush(rank)
    }

    /// A [`put_notify`](Self::put_notify) with no data.
    #[inline]
    pub fn notify(&self, rank: usize, counter: usize) -> Result<()> {
        self.put_notify((rank, Disp(0)), &[] as &[T], counter)
    }

    /// Makes the operations so far on `rank` take effect before later ones, without the round trip
    /// of a flush wherever the fabric allows.
    #[inline]
    pub fn order(&self, rank: usize) -> Result<()> {
        self.raw().order(rank)
    }
}

impl<T: Pod> Access<'_, T, OneRank> {
    /// Makes the operations so far complete and visible at the locked rank.
    #[inline(always)]
    pub fn flush(&self) -> Result<()> {
        self.flush_all()
    }

    /// A [`put_notify`](Self::put_notify) with no data.
    #[inline]
    pub fn notify(&self, counter: usize) -> Result<()> {
        self.put_notify(Disp(0), &[] as &[T], counter)
    }

    /// Makes the operations so far take effect before later ones, without the round trip of a flush
    /// wherever the fabric allows.
    #[inline]
    pub fn order(&self) -> Result<()> {
        self.raw().order(self.ranks.0)
    }
}

impl<T, R> fmt::Debug for Access<'_, T, R> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self.raw(), f)
    }
}

/// Makes a guard dereference to its field `access`.
macro_rules! deref_to_access {
    ($guard:ty, $ranks:ty) => {
        impl<T> std::ops::Deref for $guard {
            type Target = Access<'static, T, $ranks>;

            #[inline(always)]
            fn deref(&self) -> &Self::Target {
                &self.access
            }
        }

        impl<T> std::fmt::Debug for $guard {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                self.access.fmt(f)
            }
        }
    };
}

pub(super) use deref_to_access;
