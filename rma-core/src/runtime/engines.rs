//! A runtime's engines, and opening the network for them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rma_fabric::Options;
use rma_shm::topology::current_numa_node;

use super::OpenFabric;
use crate::directory::digest;
use crate::engine::{Commons, Engine, Running};
use crate::error::{Error, Result};

/// Variables that tell one batch job from another.
const BATCH_JOB: [&str; 4] = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"];

/// The main engine, and one for each context that is open at the same time.
pub(crate) struct Engines {
    main: Running,
    open: OpenFabric,
    others: Mutex<Others>,
}

#[derive(Default)]
struct Others {
    /// How the main engine's endpoint was opened.
    options: Option<Options>,
    running: Vec<Running>,
    spare: Vec<Arc<Engine>>,
}

impl Engines {
    pub(super) fn start(commons: Commons, open: OpenFabric) -> Result<Self> {
        Ok(Self { main: Running::start(Arc::new(commons), 0)?, open, others: Mutex::default() })
    }

    #[inline]
    pub fn main(&self) -> &Arc<Engine> {
        &self.main.engine
    }

    fn others(&self) -> MutexGuard<'_, Others> {
        self.others.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn for_each(&self, mut visit: impl FnMut(&Engine)) {
        visit(self.main());
        self.others().running.iter().for_each(|other| visit(&other.engine));
    }

    /// Opens the network for about `peers` processes, unless it is open. Returns the fabric's name.
    pub fn open_network(&self, one_machine: bool, peers: usize) -> Result<String> {
        let (mut others, settings) = (self.others(), self.main().settings());
        if others.options.as_ref().is_some_and(|options| options.one_machine && !one_machine) {
            return Err(Error::argument(
                "this job's network listens on loopback, since RMA_RANKS_PER_NODE has divided one \
                 machine into nodes; unset it to reach other hosts",
            ));
        }
        let options = others.options.clone().unwrap_or_else(|| Options {
            one_machine,
            peers,
            job_key: job_key(),
            numa_node: current_numa_node(),
            ..settings.fabric_options()
        });
        let name = self.connect(self.main(), &options)?;
        others.options = Some(options);
        Ok(name)
    }

    fn connect(&self, engine: &Engine, options: &Options) -> Result<String> {
        if let Some(network) = &engine.lock().board.network {
            return Ok(network.limits().name.clone());
        }
        let fabric = (self.open)(options)?;
        let name = fabric.limits().name.clone();
        engine.settings().check_fabric(&name)?;
        engine.connect_network(fabric, options.peers)?;
        Ok(name)
    }

    /// An engine for one context, until it is given back.
    pub fn lease(&self) -> Result<Arc<Engine>> {
        let others = &mut *self.others();
        if others.spare.is_empty() {
            let running =
                Running::start(self.main().commons.clone(), others.running.len() as u32 + 1)?;
            others.spare.push(running.engine.clone());
            others.running.push(running);
        }
        let last = others.spare.len() - 1;
        if let Some(options) = &others.options {
            self.connect(&others.spare[last], options)?;
        }
        Ok(others.spare.remove(last))
    }

    pub fn give_back(&self, engine: Arc<Engine>) {
        self.others().spare.push(engine);
    }
}

/// The same for all processes that may come to meet: those of one user in one batch job.
fn job_key() -> [u8; 16] {
    let owner = (rustix::process::getuid().as_raw(), BATCH_JOB.map(std::env::var_os));
    bytemuck::cast([0, 1].map(|half| digest((&owner, half))))
}
