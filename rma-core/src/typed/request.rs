//! Operations that are under way.

use std::fmt;
use std::mem::{self, ManuallyDrop, MaybeUninit};

use crate::error::Result;
use crate::raw;

/// An operation that may still be using its buffer `M`, which [`wait`](Self::wait) hands back.
///
/// Dropping a request that owns its buffer waits for the operation. Dropping one that borrows it
/// leaves that to the end of the [`scope`](crate::Access::scope). A request borrows its epoch:
///
/// ```compile_fail,E0505
/// # use rma_core::*;
/// # fn misuse(window: Window<u64>) -> Result<()> {
/// let epoch = window.lock_shared(0)?;
/// let request = epoch.start_get(Disp(0), vec![0; 8])?;
/// epoch.unlock()?;
/// request.wait()?;
/// # Ok(()) }
/// ```
pub struct Request<'a, M> {
    access: &'a raw::Access,
    request: raw::Request,
    /// Always initialised. The wrapper keeps moves of a `&mut` from claiming that it is unique.
    memory: MaybeUninit<M>,
}

impl<'a, M> Request<'a, M> {
    /// # Safety
    /// `memory` is initialised.
    #[inline(always)]
    pub(super) unsafe fn new(
        access: &'a raw::Access,
        request: raw::Request,
        memory: MaybeUninit<M>,
    ) -> Self {
        Self { access, request, memory }
    }

    /// Whether [`wait`](Self::wait) would return at once.
    #[inline]
    pub fn test(&self) -> Result<bool> {
        self.access.test_request(self.request)
    }

    /// Waits until the operation is locally complete: a put's data need not be visible yet.
    #[inline(always)]
    pub fn wait(self) -> Result<M> {
        let this = ManuallyDrop::new(self);
        let outcome = this.finish();
        // SAFETY: the operation has let go of the memory, even if it failed, and `this` is not used again.
        let memory = unsafe { this.memory.assume_init_read() };
        outcome.map(|()| memory)
    }

    #[inline(always)]
    fn finish(&self) -> Result<()> {
        #[inline(never)]
        fn wait(access: &raw::Access, request: raw::Request) -> Result<()> {
            access.wait_request(request)
        }

        if self.request.is_done() { Ok(()) } else { wait(self.access, self.request) }
    }

    /// Waits for every request, and gives their buffers in order.
    pub fn wait_all(requests: impl IntoIterator<Item = Self>) -> Result<Vec<M>> {
        // A lazy iterator must start all its operations before the first is awaited.
        Vec::from_iter(requests).into_iter().map(Self::wait).collect()
    }

    /// Waits until one request is complete and removes it, keeping the others in order. Gives the
    /// index that it had and its buffer, or `None` if there are no requests. One that has failed is
    /// removed too, and gives its error.
    pub fn wait_any(requests: &mut Vec<Self>) -> Result<Option<(usize, M)>> {
        let Some(access) = requests.first().map(|first| first.access) else { return Ok(None) };
        let index = if requests.iter().all(|it| std::ptr::eq(it.access, access)) {
            access.first_over(&Vec::from_iter(requests.iter().map(|it| it.request)))
        } else {
            Self::poll_in_turn(requests)
        };
        Ok(Some((index, requests.remove(index).wait()?)))
    }

    /// Requests of several windows or contexts have no one engine to wait in.
    fn poll_in_turn(requests: &[Self]) -> usize {
        loop {
            if let Some(index) = requests.iter().position(|it| it.test().unwrap_or(true)) {
                return index;
            }
            std::thread::yield_now();
        }
    }
}

impl<M> Drop for Request<'_, M> {
    #[inline(always)]
    fn drop(&mut self) {
        if mem::needs_drop::<M>() {
            let _ = self.finish();
            // SAFETY: as in `wait`.
            unsafe { self.memory.assume_init_drop() };
        }
    }
}

impl<M> fmt::Debug for Request<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a request in {}", self.access)
    }
}
