//! A process's membership of its job.

mod agreement;
mod engines;
mod startup;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use rma_fabric::{Fabric, Limits, Options};

pub(crate) use agreement::{check_same_fabric, check_same_settings, shared_settings};
use engines::Engines;

use crate::bootstrap::Bootstrap;
use crate::directory::{Directory, digest};
use crate::engine::Engine;
use crate::error::Result;
use crate::group::Group;
use crate::members::{Members, Parent};
use crate::settings::Settings;
use crate::stats::Stats;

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
    parent: OnceLock<Parent>,
    windows_created: AtomicU64,
    finalized: AtomicBool,
}

impl Runtime {
    /// Starts the engine in the job of `bootstrap`, whose rank 0 users know as `first_rank`.
    pub(crate) fn join(
        settings: Settings,
        bootstrap: Box<dyn Bootstrap>,
        open: OpenFabric,
        first_rank: u32,
    ) -> Result<Self> {
        let engines = startup::join(settings, bootstrap, open, first_rank)?;
        let directory = &engines.main().commons.directory;
        let Directory { job, me, .. } = &**directory;
        let team = |members, name: &str| {
            Members::new(directory, Group::range(members), digest((job.key, name)))
        };
        let (world, solo) = (team(0..job.size(), "world"), team(*me..me + 1, "solo"));
        Ok(Self(Arc::new(Inner {
            engines,
            world,
            solo,
            parent: OnceLock::new(),
            windows_created: AtomicU64::new(0),
            finalized: AtomicBool::new(false),
        })))
    }

    /// This process's rank in its job.
    pub fn rank(&self) -> usize {
        self.directory().me as usize
    }

    /// The number of ranks in the job.
    pub fn size(&self) -> usize {
        self.directory().job.size() as usize
    }

    /// The settings in force.
    #[inline]
    pub fn settings(&self) -> &Settings {
        self.engine().settings()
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
    ///
    /// Its ABI cannot unwind, which would free buffers that the wait's operations still use.
    pub fn set_wait_hook(&self, hook: extern "C" fn()) {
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

    pub(crate) fn world_members(&self) -> &Arc<Members> {
        &self.0.world
    }

    pub(crate) fn solo_members(&self) -> &Arc<Members> {
        &self.0.solo
    }

    /// Filled as a spawned job starts.
    pub(crate) fn parent_cell(&self) -> &OnceLock<Parent> {
        &self.0.parent
    }

    /// Returns whether it had been already.
    pub(crate) fn mark_finalized(&self) -> bool {
        self.0.finalized.swap(true, Ordering::Relaxed)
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
