//! The CPUs that each rank gets.

use anyhow::{Context, Result};
use rma_shm::topology::{Binding, Core, Topology};
use rustix::thread::CpuSet;

/// The choices of `--bind`.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Bind {
    /// An equal share of the cores, or a NUMA node if there are more ranks than cores
    #[default]
    Share,
    /// One core
    Core,
    /// One NUMA node
    Numa,
    /// Nothing
    None,
}

impl Bind {
    /// A set for each of `ranks` ranks, or none at all if they are to float.
    pub fn places(self, ranks: usize) -> Result<Vec<CpuSet>> {
        let binding = match self {
            Self::Share => Binding::Share,
            Self::Core => Binding::Core,
            Self::Numa => Binding::Numa,
            Self::None => return Ok(Vec::new()),
        };
        let machine = Topology::discover().context("cannot bind ranks; try --bind none")?;
        Ok(machine.place(binding, ranks).into_iter().map(cpu_set).collect())
    }
}

fn cpu_set(cores: &[Core]) -> CpuSet {
    let mut set = CpuSet::new();
    cores.iter().flat_map(|core| &core.cpus).for_each(|&cpu| set.set(cpu));
    set
}
