//! Per-thread contexts.

use std::ops::Deref;
use std::sync::atomic::Ordering;

use super::epoch::Mode;
use super::{Access, Window};
use crate::error::Result;

/// One thread's own way to issue and flush operations, in its window's lock-all epoch.
///
/// It shares no ring or endpoint with the window or with other contexts, and no lock but the gate
/// of a neighbour's attached memory. Its operations are not ordered with theirs. Dropping it closes
/// it.
pub struct Context<'w> {
    access: Access,
    window: &'w Window,
}

impl Window {
    /// Opens a context. The lock-all epoch cannot end until it is closed.
    pub fn context(&self) -> Result<Context<'_>> {
        if !matches!(self.stamp.mode(), Mode::LockAll | Mode::LockAllUnchecked) {
            return Err(self.cannot("open a context outside a lock-all epoch"));
        }
        // SAFETY: the context borrows the window.
        let access = unsafe { Access::within(self) };
        access.stamp.begin(Mode::LockAllUnchecked);
        self.contexts.fetch_add(1, Ordering::Relaxed);
        Ok(Context { access, window: self })
    }
}

impl Context<'_> {
    /// Completes the context's operations, and makes them visible.
    pub fn close(self) -> Result<()> {
        let flushed = self.flush_all();
        self.stamp.end();
        flushed
    }
}

impl Drop for Context<'_> {
    fn drop(&mut self) {
        if self.stamp.mode() != Mode::Idle {
            let _ = self.flush_all();
        }
        // Pairs with the Acquire in `unlock_all`.
        self.window.contexts.fetch_sub(1, Ordering::Release);
    }
}

impl Deref for Context<'_> {
    type Target = Access;

    #[inline(always)]
    fn deref(&self) -> &Access {
        &self.access
    }
}
