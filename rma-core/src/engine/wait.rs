//! Waiting: spin briefly, then yield, then sleep, serving peers all the while.

use std::fmt::Display;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rma_shm::{Presence, pause_polling};

use super::{Engine, State};
use crate::error::Result;
use crate::group::Group;
use crate::protocol::RouteId;

/// Rounds of polling before the first yield, on a core that nobody else wants.
const SPINS: u32 = 8;
/// Looks at a word before anything else is polled: enough for a neighbour that is keeping pace.
const LOOKS: u32 = 32;
/// A yield that takes longer than this has let another thread run.
const LONE_YIELD: Duration = Duration::from_micros(3);
/// How often a waiter looks whether neighbours need waking.
const NUDGE_PERIOD: Duration = Duration::from_micros(4);
/// How long a waiter yields, with nothing happening, before it sleeps.
const YIELDING: Duration = Duration::from_millis(2);
const FAULT_CHECK_PERIOD: Duration = Duration::from_millis(250);

/// The team or window in which something is awaited. Its `Display` names it.
pub(crate) trait Scope: Display {
    /// Its processes, by rank.
    fn group(&self) -> &Group;
    /// The ranks on this node.
    fn neighbours(&self) -> &Group;
}

/// Whose loss makes a wait hopeless, besides that of the rank awaited.
#[derive(Clone, Copy)]
pub(crate) enum Blame<'a> {
    /// Any member's.
    Team,
    /// Any member's. The wait is for a lock of this neighbour, who knows its holders.
    Lock(&'a Presence),
    /// Nobody's, unless the route is waiting for a lock.
    Route(RouteId),
}

/// What is awaited, for diagnosis.
#[derive(Clone, Copy)]
pub(crate) struct Wait<'a> {
    pub what: &'static str,
    pub scope: &'a dyn Scope,
    /// The rank in the scope from which it must come, if there is one.
    pub from: Option<usize>,
    pub blame: Blame<'a>,
}

/// A step of a wait: it may poll, and says whether the wait is over.
type Step<'a> = &'a mut dyn FnMut() -> bool;

impl Engine {
    /// Waits until `done`, which needs no lock.
    #[inline]
    pub fn wait_until(&self, wait: &Wait, mut done: impl FnMut() -> bool) -> Result<()> {
        if done() { Ok(()) } else { self.keep_trying(wait, |_| done().then_some(())) }
    }

    /// As [`wait_until`](Self::wait_until), for something that a neighbour's store will bring about.
    #[inline]
    pub fn wait_for_word(&self, wait: &Wait, mut done: impl FnMut() -> bool) -> Result<()> {
        let looks = if self.is_crowded() { 1 } else { LOOKS };
        let look = |_| {
            let is_done = done();
            if !is_done {
                pause_polling();
            }
            is_done
        };
        if (0..looks).any(look) { Ok(()) } else { self.wait_until(wait, done) }
    }

    /// Waits until `attempt`, which runs under the lock, gives a value.
    #[inline(always)]
    pub fn wait_for<T>(
        &self,
        wait: &Wait,
        mut attempt: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<T> {
        let first = attempt(&mut self.lock());
        first.map_or_else(|| self.keep_trying(wait, attempt), Ok)
    }

    /// As [`wait_for`](Self::wait_for), but it polls before the first attempt.
    #[inline(never)]
    pub fn keep_trying<T>(
        &self,
        wait: &Wait,
        mut attempt: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<T> {
        let mut value = None;
        let mut step = || {
            self.drive_until(&mut self.lock(), |state, _| {
                value = attempt(state);
                value.is_some()
            })
        };
        if !(0..self.spins()).any(|_| step()) {
            self.persevere(wait, &mut step)?;
        }
        Ok(value.expect("the wait ended with a value"))
    }

    #[inline]
    fn spins(&self) -> u32 {
        if self.is_crowded() { 1 } else { SPINS }
    }

    pub(super) fn yield_core(&self) {
        let before = Instant::now();
        std::thread::yield_now();
        let away = before.elapsed();
        let crowding = if away > LONE_YIELD { away.as_micros() as u64 } else { 0 };
        self.crowding.store(crowding, Ordering::Relaxed);
    }

    /// For a caller that polls: now and then, fails if the wait is hopeless and still not `done`.
    /// Returns whether it is done after all.
    pub fn check_lost(&self, wait: &Wait, mut done: impl FnMut() -> bool) -> Result<bool> {
        let (now, mut state) = (Instant::now(), self.lock());
        if now < state.next_check {
            return Ok(false);
        }
        state.next_check = now + FAULT_CHECK_PERIOD;
        drop(state);
        let mut step = || {
            self.progress();
            done()
        };
        self.end_if_hopeless(wait, &mut step).map_or(Ok(false), |outcome| outcome.map(|()| true))
    }

    /// How the wait ends, if a peer that it needs is lost.
    fn end_if_hopeless(&self, wait: &Wait, step: Step) -> Option<Result<()>> {
        let (loss, began) = (self.diagnose(wait)?, Instant::now());
        // The peer may have said its last word just before it ended.
        loop {
            let activity = self.activity();
            if step() {
                return Some(Ok(()));
            } else if self.activity() == activity || began.elapsed() > FAULT_CHECK_PERIOD {
                return Some(Err(self.give_up(wait, loss)));
            }
        }
    }

    fn activity(&self) -> u64 {
        self.activity.load(Ordering::Relaxed)
    }

    #[cold]
    fn persevere(&self, wait: &Wait, step: Step) -> Result<()> {
        let began = Instant::now();
        let mut vigil =
            Vigil { engine: self, wait, began, next_check: FAULT_CHECK_PERIOD / 8, warned: false };
        let outcome = self.relieve_helper(|| {
            loop {
                if let Some(outcome) = vigil.stay_awake(step).or_else(|| vigil.sleep(step)) {
                    break outcome;
                }
            }
        });
        self.lock().stats.waiting += began.elapsed();
        outcome
    }
}

/// A wait that has outlasted its first spin. Each phase returns `None` to hand over to the other.
struct Vigil<'a> {
    engine: &'a Engine,
    wait: &'a Wait<'a>,
    began: Instant,
    next_check: Duration,
    warned: bool,
}

impl Vigil<'_> {
    fn stay_awake(&mut self, step: Step) -> Option<Result<()>> {
        let engine = self.engine;
        let (mut activity, mut now) = (self.engine.activity(), Instant::now());
        let (mut last_activity, mut last_nudge) = (now, now - NUDGE_PERIOD);
        while now - last_activity < YIELDING {
            if now - last_nudge >= NUDGE_PERIOD {
                engine.lock().board.nudge();
                last_nudge = now;
            }
            engine.commons.wait_hook.get().inspect(|hook| hook());
            let is_serving = std::mem::replace(&mut activity, self.engine.activity()) != activity;
            if is_serving {
                last_activity = now;
            }
            if !is_serving || engine.is_crowded() {
                engine.yield_core();
            }
            if (0..engine.spins()).any(|_| step()) {
                return Some(Ok(()));
            }
            now = Instant::now();
            if let Some(outcome) = self.check(now - self.began, step) {
                return Some(outcome);
            }
        }
        None
    }

    fn sleep(&mut self, step: Step) -> Option<Result<()>> {
        let (engine, activity, fell_asleep) = (self.engine, self.engine.activity(), Instant::now());
        let hook = engine.commons.wait_hook.get();
        // Not every event wakes a sleeper, so naps stay a small part of the time already waited.
        let longest =
            if hook.is_some() { Duration::from_millis(1) } else { FAULT_CHECK_PERIOD / 4 };
        let bed =
            if let Blame::Lock(owner) = self.wait.blame { owner } else { &**engine.presence() };
        let mut outcome = None;
        engine.sleepers.fetch_add(1, Ordering::Relaxed);
        if engine.lock().board.network.is_some() {
            engine.presence().ring_doorbell();
        }
        bed.doze(|| {
            hook.inspect(|hook| hook());
            outcome = if step() { Some(Ok(())) } else { self.check(self.began.elapsed(), step) };
            engine.lock().board.nudge();
            let nap = (fell_asleep.elapsed() / 8).clamp(Duration::from_micros(50), longest);
            (outcome.is_none() && self.engine.activity() == activity).then_some(nap)
        });
        engine.sleepers.fetch_sub(1, Ordering::Relaxed);
        outcome
    }

    /// Now and then, ends a wait that cannot succeed, and reports one that is suspiciously long.
    fn check(&mut self, waited: Duration, step: Step) -> Option<Result<()>> {
        if waited < self.next_check {
            return None;
        }
        self.next_check = waited + FAULT_CHECK_PERIOD;
        if let Some(outcome) = self.engine.end_if_hopeless(self.wait, step) {
            return Some(outcome);
        }
        let Wait { what, scope, from, .. } = self.wait;
        let from = from.map_or_default(|rank| format!(" from rank {rank}"));
        let (directory, what) =
            (&self.engine.commons.directory, format_args!("{what}{from} in {scope}"));
        self.warned = self.warned || directory.report_stall(waited, what);
        None
    }
}
