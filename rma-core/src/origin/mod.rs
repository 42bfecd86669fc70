//! The origin's side of the protocols that need more than a mapping.

#[expect(unsafe_code, reason = "it posts work to the fabric")]
mod atomic;
mod completion;
#[expect(unsafe_code, reason = "it has the kernel copy")]
mod cross_memory;
mod lock;
mod messages;
#[expect(unsafe_code, reason = "it posts work to the fabric")]
mod rdma;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

pub(crate) use cross_memory::SHARED_THOUGH_MAPPED;

use crate::engine::{Blame, Engine, Scope, State, Wait};
use crate::error::Result;
use crate::protocol::{Route, RouteId};
use crate::transport::Switchboard;

/// The way from one window, or one of its contexts, to one target.
#[derive(Clone, Copy)]
pub(crate) struct Lane<'a> {
    pub engine: &'a Engine,
    pub route: RouteId,
    pub window: &'a dyn Scope,
    pub target: usize,
    /// Set while a flush has something to wait for, so that it can tell without the lock.
    pub busy: &'a AtomicBool,
    /// The longest put that may go to the fabric without the lock, under which this is written.
    pub inject_size: &'a AtomicUsize,
}

impl Lane<'_> {
    /// Waits until `attempt` gives a value.
    #[inline]
    fn wait_for<T>(
        &self,
        what: &'static str,
        mut attempt: impl FnMut(&mut Route, &mut Switchboard) -> Option<T>,
    ) -> Result<T> {
        self.engine.wait_for(&self.wait(what), |state| {
            attempt(&mut state.protocols.routes[self.route], &mut state.board)
        })
    }

    #[inline]
    pub fn wait(&self, what: &'static str) -> Wait<'_> {
        Wait { what, scope: self.window, from: Some(self.target), blame: Blame::Route(self.route) }
    }

    #[inline(always)]
    fn has_room(&self, route: &Route) -> bool {
        route.unfinished() < self.engine.settings().max_pending
    }

    #[inline(always)]
    fn note_started(&self, state: &mut State) {
        self.busy.store(true, Ordering::Relaxed);
        self.engine.keep_ticking(state);
    }

    /// Waits until `attempt` finds room. This is the back-pressure.
    #[inline]
    fn wait_for_room<T>(&self, mut attempt: impl FnMut(&mut State) -> Option<T>) -> Result<T> {
        let mut state = self.engine.lock_to_issue();
        if let Some(value) = attempt(&mut state) {
            return Ok(value);
        }
        state.stats.credit_stalls += 1;
        drop(state);
        self.engine.keep_trying(&self.wait("room to send"), attempt)
    }

    /// Starts work on the fabric as soon as the route and `attempt` have room for it.
    #[inline]
    fn start<T>(&self, mut attempt: impl FnMut(&mut State) -> Option<T>) -> Result<T> {
        self.wait_for_room(|state| {
            if !self.has_room(&state.protocols.routes[self.route]) {
                return None;
            }
            attempt(state).inspect(|_| self.note_started(state))
        })
    }
}
