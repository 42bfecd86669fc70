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

    /// Starts something as soon as `attempt` finds room for it. This is the back-pressure.
    #[inline(always)]
    fn start<T>(&self, mut attempt: impl FnMut(&mut State) -> Option<T>) -> Result<T> {
        let first = self.try_start(&mut self.engine.lock(), &mut attempt);
        if let Some(value) = first {
            return Ok(value);
        }
        std::hint::cold_path();
        self.engine.lock().stats.credit_stalls += 1;
        let lane = *self;
        self.engine.keep_trying(&self.wait("room to send"), move |state| {
            lane.try_start(state, &mut attempt)
        })
    }

    #[inline(always)]
    fn try_start<T>(
        &self,
        state: &mut State,
        attempt: &mut impl FnMut(&mut State) -> Option<T>,
    ) -> Option<T> {
        self.has_room(&state.protocols.routes[self.route]).then_some(())?;
        attempt(state).inspect(|_| self.note_started(state))
    }
}
