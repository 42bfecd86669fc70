//! The thread that drives an engine while the application does not.
//!
//! It sleeps until a neighbour rings or the network has something. While the application is polling
//! anyway it ignores the network and wakes by a slow timer instead, since being woken for every
//! message would take the core away for nothing. The same timer sends batches that were left open.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rma_fabric::Sleep;
use rma_shm::spawn_service;

use super::{Commons, Engine, State};
use crate::error::{Error, Result};

const TICK: Duration = Duration::from_millis(2);
/// The timer outlives the last operation by this many ticks, since restarting it is a system call.
const IDLE_TICKS: u32 = 16;
/// How long to keep polling after serving a busy application's peer, who probably has more.
const LINGER: Duration = Duration::from_micros(40);
const PATROL_PERIOD: Duration = Duration::from_millis(400);
/// How long a closing engine waits to hear that its last messages have been read.
const FAREWELL: Duration = Duration::from_millis(200);

/// An engine with its helper. Dropping it sends what is left and stops the thread.
pub(crate) struct Running {
    pub engine: Arc<Engine>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Running {
    pub fn start(commons: Arc<Commons>, lane: u32) -> Result<Self> {
        let (engine, stop) = (Arc::new(Engine::new(commons, lane)?), Arc::<AtomicBool>::default());
        let shared = (engine.clone(), stop.clone());
        let thread = spawn_service("rma-helper", move || shared.0.help(&shared.1));
        let thread = thread.map_err(|cause| Error::system("start the helper thread", cause))?;
        Ok(Self { engine, stop, thread: Some(thread) })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.engine.drain();
        }
        self.stop.store(true, Ordering::Relaxed);
        self.engine.presence().ring_doorbell();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl Engine {
    /// Makes sure that whatever has just been started is seen through, even with no further call.
    #[inline]
    pub fn keep_ticking(&self, state: &mut State) {
        if std::mem::replace(&mut state.ticks_left, IDLE_TICKS) == 0 {
            self.presence().ring_doorbell();
        }
    }

    /// Runs a long wait, during which the helper may [`stretch`](Self::stretch) its timer.
    #[inline]
    pub(super) fn relieve_helper<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.vigils.fetch_add(1, Ordering::Relaxed);
        let outcome = wait();
        // With the accesses in `stretch`: either this sees the rest, or that sees the wait end.
        self.vigils.fetch_sub(1, Ordering::SeqCst);
        if self.helper_rests.load(Ordering::SeqCst) {
            self.helper_rests.store(false, Ordering::SeqCst);
            self.presence().ring_doorbell();
        }
        outcome
    }

    /// Keeps the timer in proportion to a waiter's turns: those of many helpers can fill a core.
    fn stretch(&self, timeout: Duration) -> Duration {
        let rest =
            Duration::from_micros(self.crowding.load(Ordering::Relaxed) / 8).min(PATROL_PERIOD);
        if timeout.is_zero()
            || rest <= timeout.max(TICK)
            || self.vigils.load(Ordering::Relaxed) == 0
        {
            return timeout;
        }
        self.helper_rests.store(true, Ordering::SeqCst);
        if self.vigils.load(Ordering::SeqCst) > 0 { rest } else { timeout }
    }

    fn help(&self, stop: &AtomicBool) {
        let presence = self.presence();
        let (mut polls_seen, mut last_patrol) = (presence.polls(), Instant::now());
        let (mut watched_network, mut last_activity) = (false, Instant::now());
        while !stop.load(Ordering::Relaxed) {
            let attended =
                presence.has_polled(&mut polls_seen) && self.sleepers.load(Ordering::Relaxed) == 0;
            let Some(mut state) = self.try_lock() else {
                // If the holder has lost its core, asking again and again only keeps it from one.
                let nap = (last_activity.elapsed() / 4).clamp(LINGER, TICK);
                presence
                    .await_doorbell(None, Some(self.stretch(if attended { TICK } else { nap })));
                continue;
            };
            // A software provider serves reads and writes inside a poll, with no event to show.
            let mut worked = std::mem::take(&mut watched_network);
            if worked {
                self.note_activity(&mut state);
            }
            worked |= self.drive_until(&mut state, |_, worked| worked);
            polls_seen = presence.polls();
            let now = Instant::now();
            if worked {
                last_activity = now;
            }
            if !attended && now - last_activity < LINGER && !self.is_crowded() {
                continue;
            }
            if now - last_patrol >= PATROL_PERIOD {
                state.patrol_locks();
                last_patrol = now;
            }
            state.board.nudge();
            let (network, timeout) = state.plan_sleep(attended, now - last_activity);
            drop(state);
            watched_network = presence.await_doorbell(network, timeout.map(|it| self.stretch(it)));
        }
    }

    /// Waits until the last messages are out of this process's hands.
    pub fn drain(&self) {
        let began = Instant::now();
        let mut next_probe = Duration::from_millis(5);
        loop {
            self.progress();
            let mut state = self.lock();
            let board = &mut state.board;
            let mut unread =
                board.channels().filter(|&id| !board.is_settled(id)).collect::<Vec<_>>();
            let waited = began.elapsed();
            let limit = if board.has_unsent() { self.settings().peer_timeout } else { FAREWELL };
            if unread.is_empty() || waited >= limit {
                return;
            }
            if waited >= next_probe {
                unread.drain(..).for_each(|id| board.probe(id));
                next_probe = waited + PATROL_PERIOD;
            }
            board.nudge();
            drop(state);
            std::thread::sleep(waited / 8);
        }
    }
}

impl State {
    /// What to watch besides the doorbell, and for how long.
    fn plan_sleep(&mut self, attended: bool, idle: Duration) -> (Option<RawFd>, Option<Duration>) {
        let board = &self.board;
        let unfinished = board.has_unsent()
            || board.has_unconfirmed()
            || self.protocols.exposures.is_contended();
        self.ticks_left = self.ticks_left.saturating_sub(1).max(unfinished.into());
        let tick = (self.ticks_left > 0).then_some(TICK);
        match &board.network {
            None => (None, tick),
            Some(_) if attended => (None, Some(TICK)),
            Some(network) => match network.endpoint.fabric().arm() {
                Sleep::Until(file) => (Some(file), tick),
                Sleep::Busy => (None, Some(Duration::ZERO)),
                Sleep::Briefly => (None, Some((idle / 8).clamp(LINGER, 2 * TICK))),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Runtime, Settings, bootstrap};

    #[test]
    fn the_timer_slows_only_while_a_crowded_waiter_stands_in() {
        let runtime = Runtime::start(Settings::default(), bootstrap::in_process(1).remove(0));
        // With no helper of its own, nothing else calls `stretch`.
        let engine = Engine::new(runtime.unwrap().engine().commons.clone(), 1).unwrap();
        let timer_after_yield = |away: Duration| {
            engine.crowding.store(away.as_micros() as u64, Ordering::Relaxed);
            engine.stretch(TICK)
        };
        assert_eq!(timer_after_yield(80 * TICK), TICK);
        engine.relieve_helper(|| {
            assert_eq!(timer_after_yield(TICK), TICK);
            assert_eq!(timer_after_yield(80 * TICK), 10 * TICK);
            assert_eq!(timer_after_yield(Duration::from_secs(60)), PATROL_PERIOD);
            assert_eq!(engine.stretch(Duration::ZERO), Duration::ZERO);
        });
        assert!(!engine.helper_rests.load(Ordering::Relaxed), "the helper was left resting");
        assert_eq!(timer_after_yield(80 * TICK), TICK);
    }
}
