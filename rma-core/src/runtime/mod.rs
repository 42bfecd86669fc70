//! A process's membership of its job.

mod engines;
mod startup;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use rma_fabric::{Fabric, Limits, Options};

use engines::Engines;
pub(crate) use startup::{check_same_fabric, check_same_settings, shared_settings};

use crate::allocator::Allocator;
use crate::bootstrap::{self, Bootstrap};
use crate::directory::{Directory, digest};
use crate::engine::Engine;
use crate::error::Result;
use crate::group::Group;
use crate::settings::Settings;
use crate::spawn::{Connection, Parent};
use crate::stats::Stats;
use crate::team::{Members, Team};

/// Opens an endpoint, as [`rma_fabric::open`] does.
pub type OpenFabric = Arc<dyn Fn(&Options) -> rma_fabric::Result<Box<dyn Fabric>> + Send + Sync>;

/// One rank. Clones are handles to the same one, which lasts until the last of them is dropped.
///
/// Nothing is global, so one process can run many ranks.
#[derive(Clone)]
pub struct Runtime(Arc<Inner>);

struct Inner {
    engines: Engines,
    world: Arc<Members>,
    solo: Arc<Members>,
    parent: OnceLock<Option<Parent>>,
    windows_created: AtomicU64,
    finalized: AtomicBool,
}

impl Runtime {
    /// Joins the job that this process was launched in, with [`Settings::load`]. Collective.
    ///
    /// A process that no launcher has started is a job of one rank.
    pub fn init() -> Result<Self> {
        Self::start(Settings::load()?, bootstrap::detect()?)
    }

    /// Joins the job of `bootstrap`. Collective.
    pub fn start(settings: Settings, bootstrap: Box<dyn Bootstrap>) -> Result<Self> {
        Self::start_on(settings, bootstrap, Arc::new(rma_fabric::open))
    }

    /// As [`start`](Self::start), on the network that `open` gives, such as a simulated one.
    pub fn start_on(
        settings: Settings,
        bootstrap: Box<dyn Bootstrap>,
        open: OpenFabric,
    ) -> Result<Self> {
        let runtime = Self::new(startup::join(settings, bootstrap, open, 0)?);
        let _ = runtime.0.parent.set(Parent::find(&runtime)?);
        Ok(runtime)
    }

    /// Starts a job of one rank inside another runtime, which knows this process as `host_rank`.
    ///
    /// It is local. Ranks then meet by [`Team::from_allgather`].
    pub fn embedded(settings: Settings, host_rank: usize) -> Result<Self> {
        let alone = bootstrap::in_process(1).remove(0);
        startup::join(settings, alone, Arc::new(rma_fabric::open), host_rank as u32).map(Self::new)
    }

    fn new(engines: Engines) -> Self {
        let directory = &engines.main().commons.directory;
        let Directory { job, me, .. } = &**directory;
        let team = |members, name: &str| {
            Members::new(directory, Group::range(members), digest((job.key, name)))
        };
        let (world, solo) = (team(0..job.size(), "world"), team(*me..me + 1, "solo"));
        let (parent, windows_created, finalized) = Default::default();
        Self(Arc::new(Inner { engines, world, solo, parent, windows_created, finalized }))
    }

    /// Leaves the job, once every rank has got this far. Collective.
    ///
    /// A rank that ends without it is lost to those who still need it.
    pub fn finalize(self) -> Result<()> {
        if self.0.finalized.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        let everyone = self.world().barrier();
        self.for_each_engine(Engine::drain);
        if self.settings().stats {
            let rank = self.directory().job.id(self.directory().me).rank;
            let stats = self.stats().to_string();
            let lines: String =
                stats.lines().map(|line| format!("rma: rank {rank}: {line}\n")).collect();
            eprint!("{lines}");
        }
        everyone?;
        Ok(self.directory().bootstrap().finalize()?)
    }

    /// This process's rank in its job.
    pub fn rank(&self) -> usize {
        self.directory().me as usize
    }

    /// The number of ranks in the job.
    pub fn size(&self) -> usize {
        self.directory().job.size() as usize
    }

    /// The team of all the job's ranks.
    pub fn world(&self) -> Team {
        Team::new(self.clone(), self.0.world.clone())
    }

    /// The team of this rank alone.
    pub fn solo(&self) -> Team {
        Team::new(self.clone(), self.0.solo.clone())
    }

    /// The connection of the [`world`](Self::world) to the team that [spawned](Team::spawn) this
    /// job, if one did.
    pub fn parent(&self) -> Option<Connection> {
        Some(self.0.parent.get()?.as_ref()?.connection(self))
    }

    /// The settings in force.
    #[inline]
    pub fn settings(&self) -> &Settings {
        self.engine().settings()
    }

    /// The allocator for user buffers.
    pub fn allocator(&self) -> Allocator<'_> {
        Allocator(self)
    }

    /// The network in use. None is opened until a peer is on another node.
    pub fn fabric(&self) -> Option<Limits> {
        self.engine().lock().board.network.as_ref().map(|network| network.limits().clone())
    }

    /// Serves peers and sends started batches, once. Returns whether anything had arrived.
    ///
    /// It is never required, but a rank that calls it while it waits answers sooner than its helper
    /// thread would.
    #[inline]
    pub fn progress(&self) -> bool {
        self.engine().progress()
    }

    /// Keeps serving peers until they have been quiet for a few microseconds, but for 100 at most.
    ///
    /// It suits a loop that has slower things to poll as well, once [`progress`](Self::progress)
    /// has found work.
    pub fn linger(&self) {
        self.engine().linger();
    }

    /// Has long waits call `hook` now and then, with no lock held. Only the first hook counts.
    pub fn set_wait_hook(&self, hook: fn()) {
        let _ = self.engine().commons.wait_hook.set(hook);
    }

    /// What this rank has done so far.
    pub fn stats(&self) -> Stats {
        let mut total = Stats::default();
        self.for_each_engine(|engine| total += engine.stats());
        total
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine> {
        self.0.engines.main()
    }

    pub(crate) fn engines(&self) -> &Engines {
        &self.0.engines
    }

    pub(crate) fn for_each_engine(&self, visit: impl FnMut(&Engine)) {
        self.0.engines.for_each(visit);
    }

    pub(crate) fn directory(&self) -> &Directory {
        &self.engine().commons.directory
    }

    /// The number by which messages name the next window.
    pub(crate) fn next_window_number(&self) -> u64 {
        self.0.windows_created.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub(crate) fn is_finalized(&self) -> bool {
        self.0.finalized.load(Ordering::Relaxed)
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if !*self.finalized.get_mut() && !std::thread::panicking() {
            let _ = self.engines.main().commons.directory.bootstrap().finalize();
        }
    }
}
