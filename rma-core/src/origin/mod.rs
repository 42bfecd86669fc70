//! The origin's side of the protocols that need more than a mapping.

mod atomic;
mod completion;
mod cross_memory;
mod messages;
mod rdma;

use std::sync::atomic::{AtomicBool, Ordering};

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
}

impl Lane<'_> {
    /// Waits until `attempt` gives a value.
    #[inline]
    fn wait_for<T>(
        &self,
        what: &'static str,
        mut attempt: impl FnMut(&mut Route, &mut Switchboard) -> Option<T>,
    ) -> Result<T> {
        self.wait_for_state(what, |state| {
            attempt(&mut state.protocols.routes[self.route], &mut state.board)
        })
    }

    #[inline]
    fn wait_for_state<T>(
        &self,
        what: &'static str,
        attempt: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<T> {
        self.engine.wait_for(&self.wait(what), attempt)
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

    /// Starts something as soon as `attempt` finds room for it. This is the back-pressure.
    #[inline]
    fn start<T>(&self, mut attempt: impl FnMut(&mut State) -> Option<T>) -> Result<T> {
        let mut stalled = false;
        self.wait_for_state("room to send", |state| {
            let has_room = self.has_room(&state.protocols.routes[self.route]);
            let value = if has_room { attempt(state) } else { None };
            if value.is_some() {
                self.note_started(state);
            } else if !std::mem::replace(&mut stalled, true) {
                state.stats.credit_stalls += 1;
            }
            value
        })
    }
}
