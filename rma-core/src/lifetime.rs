//! Joining a job and leaving it, which takes teams and connections as well as the runtime.

use std::sync::Arc;

use crate::bootstrap::{self, Bootstrap};
use crate::engine::Engine;
use crate::error::Result;
use crate::runtime::{OpenFabric, Runtime};
use crate::settings::Settings;

impl Runtime {
    /// Joins the job that this process was launched in, with [`Settings::load`]. Collective.
    ///
    /// A process that no launcher has started is a job of one rank.
    pub fn init() -> Result<Self> {
        // Before PMIx starts its thread.
        rma_shm::prepare_fences();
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
        let runtime = Self::join(settings, bootstrap, open, 0)?;
        runtime.meet_parent()?;
        Ok(runtime)
    }

    /// Starts a job of one rank inside another runtime, which knows this process as `host_rank`.
    ///
    /// It is local. Ranks then meet by [`Team::from_allgather`](crate::Team::from_allgather).
    pub fn embedded(settings: Settings, host_rank: usize) -> Result<Self> {
        let alone = bootstrap::in_process(1).remove(0);
        Self::join(settings, alone, Arc::new(rma_fabric::open), host_rank as u32)
    }

    /// Leaves the job, once every rank has got this far. Collective.
    ///
    /// A rank that ends without it is lost to those who still need it.
    pub fn finalize(self) -> Result<()> {
        if self.mark_finalized() {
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
}
