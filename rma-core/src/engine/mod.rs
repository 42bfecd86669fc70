//! An engine: one mailbox, one endpoint and their protocol state, behind one lock.
//!
//! Whoever waits in the engine drives it. When nobody does, its [`helper`] thread steps in.

mod faults;
mod helper;
mod mail;
mod wait;

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use rma_fabric::Fabric;
use rma_shm::{Arena, BiasedLock, Mailbox, Presence, SpinGuard, pause_polling};

pub(crate) use helper::Running;
pub(crate) use mail::Haste;
pub(crate) use wait::{Blame, Scope, Wait};

use crate::directory::{Card, Directory};
use crate::dispatch::Protocol;
use crate::error::{Error, Result};
use crate::protocol::{Block, Protocols, RouteId, Series};
use crate::settings::Settings;
use crate::stats::Stats;
use crate::transport::{Inbox, Network, RING_CHUNK, Switchboard};

/// What all the engines of one runtime share.
pub(crate) struct Commons {
    pub settings: Settings,
    pub directory: Arc<Directory>,
    pub arena: Arc<Arena>,
    pub wait_hook: OnceLock<extern "C" fn()>,
}

pub(crate) struct Engine {
    state: BiasedLock<State>,
    pub commons: Arc<Commons>,
    pub pid: u32,
    mailbox: Mailbox,
    /// Changes whenever something has arrived or completed.
    activity: AtomicU64,
    /// How many waits have outlasted their first spin, and whether the helper counts on them.
    vigils: AtomicUsize,
    helper_rests: AtomicBool,
    /// How many waiters sleep. The network cannot wake them, so the helper watches it meanwhile.
    sleepers: AtomicUsize,
    /// For how many microseconds a waiter last gave this core away, or 0 if nobody wanted it.
    crowding: AtomicU64,
    /// Whether [`State::lock_requests`] has any, for those who do not hold the lock.
    pub has_lock_requests: AtomicBool,
}

pub(crate) struct State {
    pub board: Switchboard,
    pub protocols: Protocols,
    pub series: Series,
    pub stats: Stats,
    /// The last lock that each thread has asked another node for, until that is unlocked or awaited.
    pub lock_requests: Vec<(ThreadId, RouteId)>,
    inbox: Inbox,
    /// How many more times the helper will wake by its timer; 0 once it sleeps for good.
    ticks_left: u32,
    /// When a caller that polls next looks for lost peers.
    next_check: Instant,
}

impl Engine {
    /// Lane 0 is a process's main engine.
    fn new(commons: Arc<Commons>, lane: u32) -> Result<Self> {
        let mailbox = Mailbox::open(commons.arena.clone());
        let mailbox = mailbox.map_err(|cause| Error::system("open a mailbox", cause))?;
        let Directory { job, me, .. } = &*commons.directory;
        let (id, site) = (crate::directory::ProcessId { lane, ..job.id(*me) }, job.site(*me));
        let card = Card::new(id, site.host, site.node, mailbox.address());
        // Rings shrink as the node fills, to share the memory allowed for messages.
        let neighbours = (0..job.size()).filter(|&rank| job.site(rank).node == site.node).count();
        let share =
            (commons.settings.eager_memory / neighbours).clamp(4 * RING_CHUNK, 16 * RING_CHUNK);
        let state = State {
            board: Switchboard::new(card, commons.directory.clone(), 1 << share.ilog2()),
            protocols: Protocols::new(mailbox.presence().clone()),
            series: Series::default(),
            stats: Stats::default(),
            lock_requests: Vec::new(),
            inbox: Inbox::default(),
            ticks_left: 0,
            next_check: Instant::now(),
        };
        Ok(Self {
            state: BiasedLock::new(state),
            commons,
            pid: std::process::id(),
            mailbox,
            activity: AtomicU64::new(0),
            vigils: AtomicUsize::new(0),
            helper_rests: AtomicBool::new(false),
            sleepers: AtomicUsize::new(0),
            crowding: AtomicU64::new(0),
            has_lock_requests: AtomicBool::new(false),
        })
    }

    #[inline]
    pub fn lock(&self) -> SpinGuard<'_, State> {
        close_series(self.state.lock())
    }

    /// The lock, for issuing an operation.
    #[inline(always)]
    pub fn lock_to_issue(&self) -> SpinGuard<'_, State> {
        close_series(self.state.lock_often())
    }

    #[inline]
    fn try_lock(&self) -> Option<SpinGuard<'_, State>> {
        self.state.try_lock().map(close_series)
    }

    /// [`Series::add`], if this thread has the engine to itself.
    #[inline(always)]
    pub fn add_to_series(&self, route: RouteId, block: Block) -> Option<u64> {
        self.state.lock_as_favourite()?.series.add(route, block)
    }

    /// [`Series::add`], or else [`lock_to_issue`](Self::lock_to_issue).
    #[inline(always)]
    pub fn add_or_lock(
        &self,
        route: RouteId,
        block: Block,
    ) -> ControlFlow<u64, SpinGuard<'_, State>> {
        let mut state = self.state.lock_often();
        match state.series.add(route, block) {
            Some(entry) => ControlFlow::Break(entry),
            None => ControlFlow::Continue(close_series(state)),
        }
    }

    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.commons.settings
    }

    #[inline]
    pub fn presence(&self) -> &Arc<Presence> {
        self.mailbox.presence()
    }

    pub fn card(&self) -> Card {
        self.lock().board.card
    }

    /// Starts using an endpoint that may come to have `peers` peers.
    pub fn connect_network(&self, fabric: Box<dyn Fabric>, peers: usize) -> Result<()> {
        let address = fabric.address().to_vec();
        let network =
            Network::new(fabric, self.commons.arena.clone(), self.settings().eager_memory, peers)?;
        let board = &mut self.lock().board;
        board.card.set_fabric_address(&address);
        board.network = Some(network);
        self.presence().ring_doorbell();
        Ok(())
    }

    /// Sends what is due and handles what has arrived. Returns whether anything had.
    #[inline]
    fn drive(&self, state: &mut State) -> bool {
        let State { board, protocols, inbox, .. } = state;
        board.pump_all();
        let mut worked = inbox.poll(&self.mailbox, board, protocols);
        if protocols.exposures.is_contended() {
            worked |= protocols.exposures.grant_locks(board);
        }
        if worked {
            board.pump_all();
            self.note_activity(state);
            if state.board.has_unsent() || state.protocols.exposures.is_contended() {
                self.keep_ticking(state);
            }
        }
        worked
    }

    /// Has waiters look again, and poll for a while.
    #[inline]
    fn note_activity(&self, _locked: &mut State) {
        self.activity.store(self.activity.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
        self.presence().wake();
    }

    /// Polls for one round, or until `done`, which is told whether anything had arrived.
    #[inline(always)]
    fn drive_until(
        &self,
        state: &mut State,
        mut done: impl FnMut(&mut State, bool) -> bool,
    ) -> bool {
        /// Rings take nanoseconds to poll, so the lock is kept for many polls.
        const RING_POLLS: u32 = 16;
        let polls = if state.board.network.is_some() || self.is_crowded() { 1 } else { RING_POLLS };
        self.presence().note_polling(true);
        let is_done = (0..polls).any(|poll| {
            if poll > 0 {
                pause_polling();
            }
            let worked = self.drive(state);
            done(state, worked)
        });
        self.presence().note_polling(false);
        is_done
    }

    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.crowding.load(Ordering::Relaxed) > 0
    }

    /// Drives the engine once, unless another thread is at it. Returns whether anything arrived.
    pub fn progress(&self) -> bool {
        let mut worked = false;
        if let Some(mut state) = self.try_lock() {
            self.drive_until(&mut state, |_, found| {
                worked = found;
                true
            });
        }
        worked
    }

    /// Serves peers for as long as they keep it busy, up to a limit.
    pub fn linger(&self) {
        /// An origin's next operation usually follows its last one this closely.
        const QUIET: Duration = Duration::from_micros(3);
        const TURN: Duration = Duration::from_micros(100);
        let began = Instant::now();
        let mut last_work = began;
        while let Some(mut state) = self.try_lock() {
            let worked = self.drive_until(&mut state, |_, worked| worked);
            drop(state);
            let now = Instant::now();
            if worked {
                last_work = now;
            }
            if now - last_work > QUIET || now - began > TURN {
                break;
            }
        }
    }

    /// [`progress`](Self::progress) for a caller that polls instead of waiting. If that goes on in
    /// vain, it does what a wait would: wakes the peers that it may depend on, and yields.
    pub fn poll(&self) {
        const PERIOD: u64 = 64;
        if !self.progress() && (self.presence().polls() / 2).is_multiple_of(PERIOD) {
            self.lock().board.nudge();
            self.yield_core();
        }
    }

    pub fn stats(&self) -> Stats {
        let state = self.lock();
        let mut stats = state.stats.clone();
        stats.messages = state.board.messages();
        stats.connections = state.board.channels().len() as u64;
        stats.registrations =
            state.board.network.as_ref().map_or(0, |network| network.endpoint.registrations());
        stats
    }
}

#[inline(always)]
fn close_series(mut state: SpinGuard<State>) -> SpinGuard<State> {
    let State { series, protocols, board, stats, .. } = &mut *state;
    if let Some((operations, bytes)) = series.close(&mut protocols.routes, board) {
        stats.count_many(Protocol::Eager, operations, bytes);
    }
    state
}
