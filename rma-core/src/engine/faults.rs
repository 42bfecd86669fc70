//! Finding out that a peer is lost.
//!
//! Nobody sends heartbeats. A rank probes the one that it has long waited for, in a way that a
//! stopped process passes. A peer that ends when nobody needs it is no fault.

use std::time::{Duration, Instant};

use super::{Blame, Engine, State, Wait};
use crate::directory::{ENDED, ProcessId};
use crate::error::Error;
use crate::protocol::{LockState, RouteId};
use crate::transport::{ChannelId, Switchboard};

/// How long work for a lost peer has to end by itself.
const LAST_CALL: Duration = Duration::from_millis(500);

/// A lost process, and how that showed.
type Loss = (ProcessId, String);

impl Engine {
    /// The loss that makes `wait` hopeless, if any is known yet.
    pub(super) fn diagnose(&self, wait: &Wait) -> Option<Loss> {
        let State { board, protocols, .. } = &mut *self.lock();
        let group = wait.scope.group();
        let awaited = wait.from.and_then(|rank| group.member(rank));
        let needs_everyone = match wait.blame {
            Blame::Team => true,
            Blame::Lock(owner) => {
                owner.ring_doorbell();
                true
            }
            Blame::Route(route) => matches!(protocols.routes[route].lock, LockState::Requested(_)),
        };
        let matters = |process| {
            Some(process) == awaited || (needs_everyone && group.rank_of(process).is_some())
        };
        let mut failures = protocols.failures.iter();
        if let Some(loss) =
            failures.find(|(id, _)| board.directory.index_of(*id).is_some_and(matters))
        {
            return Some(loss.clone());
        }
        // With no rank in particular to wait for, any member may be the one.
        let everyone = awaited.is_none().then(|| group.members()).into_iter().flatten();
        awaited.into_iter().chain(everyone).find_map(|process| {
            if Some(process) != awaited && board.directory.site(process).node == board.card.node {
                return find_ended(board, process);
            }
            let id = board.channel_to(process).ok()?;
            probe(board, id)
        })
    }

    /// Frees what is held for neighbours of other jobs that have ended, so that a server does not
    /// grow with the clients that it has had.
    pub fn release_departed(&self) {
        let State { board, protocols, inbox, .. } = &mut *self.lock();
        inbox.release_departed(board, protocols);
        board.directory.forget_departed();
    }

    /// Ends a wait with an error, and spreads the news.
    pub(super) fn give_up(&self, wait: &Wait, (process, reason): Loss) -> Error {
        let state = &mut *self.lock();
        if let Blame::Route(route) = wait.blame {
            let route = &mut state.protocols.routes[route];
            route.abandon();
            route.setbacks.note_loss(process, &reason);
        }
        // Neighbours that synchronise through shared words alone have no channel yet.
        for neighbour in wait.scope.neighbours().members() {
            let _ = wait
                .scope
                .group()
                .member(neighbour as usize)
                .map(|process| state.board.channel_to(process));
        }
        state.protocols.declare_lost(&mut state.board, process, &reason);
        state.board.pump_all();
        if let Blame::Route(route) = wait.blame {
            self.reclaim_buffers(state, route, process);
        }
        self.keep_ticking(state);
        process.lost(format!("{reason} (awaiting {} in {})", wait.what, wait.scope))
    }

    /// The caller is about to take its buffers back. No fabric can cancel a transfer, and one over a
    /// cut link resumes if that heals; so unless it ends soon, the whole endpoint has to close.
    fn reclaim_buffers(&self, state: &mut State, route: RouteId, lost: ProcessId) {
        let Some(endpoint) = state.board.network.as_ref().map(|it| it.endpoint.clone()) else {
            return;
        };
        let began = Instant::now();
        while endpoint.is_open()
            && state.protocols.routes[route].lends_memory(endpoint.limits.inline_size)
        {
            if began.elapsed() > LAST_CALL {
                let cause =
                    format!("the network was closed to end a transfer with rank {}", lost.rank);
                endpoint.close(cause);
            }
            self.drive(state);
            std::thread::yield_now();
        }
    }
}

impl State {
    /// Probes those who may hold a lock of ours that is in demand: its waiters cannot know them.
    pub(super) fn patrol_locks(&mut self) {
        let Self { board, protocols, .. } = self;
        let (holders, neighbours) = protocols.exposures.possible_holders();
        let mut losses = Vec::from_iter(holders.into_iter().filter_map(|id| probe(board, id)));
        losses.extend(neighbours.into_iter().filter_map(|process| find_ended(board, process)));
        for (process, reason) in losses {
            protocols.declare_lost(board, process, &reason);
        }
    }
}

fn probe(board: &mut Switchboard, id: ChannelId) -> Option<Loss> {
    board.probe(id);
    let channel = board.channel(id);
    Some((channel.process, channel.lost.clone()?))
}

/// Probes a neighbour without opening a ring, which would wait for one that is stopped.
fn find_ended(board: &Switchboard, process: u32) -> Option<Loss> {
    let card = board.directory.card(process).ok()?;
    card.mailbox.is_closed().then(|| (card.id, ENDED.to_owned()))
}
