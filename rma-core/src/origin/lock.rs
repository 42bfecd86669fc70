//! The lock of a target on another node, which is asked for without waiting.

use std::sync::atomic::Ordering;
use std::thread;

use rma_shm::LockMode;

use super::Lane;
use crate::engine::{Blame, Engine, Scope, State, Wait};
use crate::error::Result;
use crate::protocol::record::{Header, Kind};
use crate::protocol::{LockState, RouteId};

impl Engine {
    /// Waits for the last lock that this thread has asked for, before it takes another. Programs
    /// avoid deadlock by locking in one order, which only works if grants keep that order.
    #[inline]
    pub fn await_earlier_lock(&self, scope: &dyn Scope) -> Result<()> {
        if self.has_lock_requests.load(Ordering::Relaxed) {
            self.await_grant(scope)
        } else {
            Ok(())
        }
    }

    #[cold]
    fn await_grant(&self, scope: &dyn Scope) -> Result<()> {
        let (thread, mut state) = (thread::current().id(), self.lock());
        let Some(&(_, route)) = state.lock_requests.iter().find(|(asker, _)| *asker == thread)
        else {
            return Ok(());
        };
        let channel = state.protocols.routes[route].channel;
        let target = state.board.channel(channel).process;
        drop(state);
        let from = self.commons.directory.index_of(target).and_then(|it| scope.group().rank_of(it));
        self.wait_for(&Wait { what: "an earlier lock", scope, from, blame: Blame::Team }, |state| {
            let is_listed = state.lock_requests.contains(&(thread, route));
            let is_pending =
                is_listed && matches!(state.protocols.routes[route].lock, LockState::Requested(_));
            (!is_pending || state.board.channel(channel).lost.is_some())
                .then(|| self.forget_request(state, route))
        })
    }

    fn forget_request(&self, state: &mut State, route: RouteId) {
        state.lock_requests.retain(|&(_, other)| other != route);
        self.has_lock_requests.store(!state.lock_requests.is_empty(), Ordering::Relaxed);
    }
}

impl Lane<'_> {
    /// As [`request_lock`](Self::request_lock), for a lock that this thread's next has to follow.
    pub fn request_ordered_lock(&self, mode: LockMode) -> Result<()> {
        self.request_lock(mode)?;
        let mut state = self.engine.lock();
        state.lock_requests.push((thread::current().id(), self.route));
        self.engine.has_lock_requests.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Asks for the lock, unless that has been done. The request leaves with the first operations.
    pub fn request_lock(&self, mode: LockMode) -> Result<()> {
        let state = &mut *self.engine.lock();
        let route = &mut state.protocols.routes[self.route];
        route.setbacks.check_not_lost()?;
        if route.lock == LockState::Free {
            Header { flag: mode == LockMode::Exclusive, ..route.header(Kind::Lock) }
                .send(&mut state.board, route.channel);
            route.lock = LockState::Requested(0);
            self.review_injection(route, &mut state.board);
            self.busy.store(true, Ordering::Relaxed);
            self.engine.keep_ticking(state);
        }
        Ok(())
    }

    /// Sends the unlock behind the epoch's operations, if the lock was asked for.
    pub fn begin_unlock(&self) -> Result<()> {
        self.in_order(|route, board| {
            if route.lock != LockState::Free {
                let is_settled = board.channel(route.channel).has_applied(route.updated);
                route.unlocked = route.header(Kind::Unlock).send(board, route.channel);
                if !is_settled {
                    route.updated = route.unlocked;
                }
                route.begin_flush(board);
            }
        })
    }

    /// Completes the epoch's operations. Nobody needs to wait for the unlock itself.
    pub fn finish_unlock(&self) -> Result<()> {
        let flushed = self.flush();
        let state = &mut *self.engine.lock();
        let route = &mut state.protocols.routes[self.route];
        // After a loss a grant may still come, and has to find the route.
        if route.lock == LockState::Granted {
            route.lock = LockState::Free;
        }
        self.engine.forget_request(state, self.route);
        flushed
    }
}
