//! This machine's cores and NUMA nodes, and how ranks are spread over them.

#[cfg(feature = "hwloc")]
mod hwloc;
mod sysfs;

use std::io;
use std::ops::Range;

use rustix::thread::{CpuSet, sched_getaffinity};

/// One core.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Core {
    /// The NUMA node nearest to it.
    pub numa_node: u32,
    /// The kernel's numbers for its hardware threads, ascending.
    pub cpus: Vec<usize>,
}

/// Cores, in the order of their NUMA nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    cores: Vec<Core>,
}

/// What each rank is bound to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    /// An equal share of the cores: whole NUMA nodes or part of one. If there are more ranks than
    /// cores, as [`Numa`](Self::Numa).
    Share,
    /// One core, taken in order, and from the start again when all are taken.
    Core,
    /// One NUMA node. Consecutive ranks fill each node in proportion to its cores.
    Numa,
}

impl Topology {
    /// What [`discover`](Self::discover) asks in this build.
    pub const SOURCE: &str = if cfg!(feature = "hwloc") { "hwloc" } else { "the kernel" };

    /// The part of this machine on which the calling thread may run.
    pub fn discover() -> io::Result<Self> {
        let allowed = sched_getaffinity(None)?;
        #[cfg(feature = "hwloc")]
        let machine = Self::from_hwloc()?;
        #[cfg(not(feature = "hwloc"))]
        let machine = Self::from_sysfs("/sys/devices/system".as_ref())?;
        machine.within(|cpu| cpu < CpuSet::MAX_CPU && allowed.is_set(cpu))
    }

    /// Fails if no core has a CPU.
    pub fn new(cores: impl IntoIterator<Item = Core>) -> io::Result<Self> {
        let mut cores: Vec<_> = cores.into_iter().filter(|core| !core.cpus.is_empty()).collect();
        cores.sort_unstable();
        if cores.is_empty() {
            return Err(io::Error::other("the topology shows no CPU that this process may use"));
        }
        Ok(Self { cores })
    }

    /// Only the CPUs that are `allowed`.
    pub fn within(mut self, allowed: impl Fn(usize) -> bool) -> io::Result<Self> {
        self.cores.iter_mut().for_each(|core| core.cpus.retain(|&cpu| allowed(cpu)));
        Self::new(self.cores)
    }

    /// All cores.
    pub fn cores(&self) -> &[Core] {
        &self.cores
    }

    /// The cores of each NUMA node that has any.
    pub fn numa_nodes(&self) -> impl Iterator<Item = &[Core]> {
        self.cores.chunk_by(|a, b| a.numa_node == b.numa_node)
    }

    /// The cores for each of `ranks` ranks.
    pub fn place(&self, binding: Binding, ranks: usize) -> Vec<&[Core]> {
        if binding == Binding::Core {
            return self.cores.chunks(1).cycle().take(ranks).collect();
        }
        // Each node as the range of its cores.
        let mut end = 0;
        let advance = |node: &[Core]| {
            end += node.len();
            end - node.len()..end
        };
        let nodes: Vec<_> = self.numa_nodes().map(advance).collect();
        if binding == Binding::Share && ranks <= nodes.len() {
            let span = |part: Range<usize>| nodes[part.start].start..nodes[part.end - 1].end;
            return divide(0..nodes.len(), ranks).map(|part| &self.cores[span(part)]).collect();
        }
        let ranks_before = |core: usize| (core * ranks).div_ceil(self.cores.len());
        let mut places = Vec::with_capacity(ranks);
        for node in nodes {
            let here = ranks_before(node.end) - ranks_before(node.start);
            if binding == Binding::Share && ranks <= self.cores.len() {
                places.extend(divide(node, here).map(|part| &self.cores[part]));
            } else {
                places.extend(std::iter::repeat_n(&self.cores[node], here));
            }
        }
        places
    }
}

/// `range` in `parts` nearly equal parts.
fn divide(range: Range<usize>, parts: usize) -> impl Iterator<Item = Range<usize>> {
    let edge = move |part| range.start + part * range.len() / parts;
    (0..parts).map(move |part| edge(part)..edge(part + 1))
}

/// The CPUs of `cores` as the kernel writes lists, such as `0-3,8-11`.
pub fn cpu_list(cores: &[Core]) -> String {
    let mut cpus: Vec<_> = cores.iter().flat_map(|core| core.cpus.clone()).collect();
    cpus.sort_unstable();
    let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

/// The NUMA node on which the calling thread runs now, and stays if it is bound.
pub fn current_numa_node() -> Option<u32> {
    let (mut cpu, mut node) = (0_u32, 0_u32);
    // SAFETY: the kernel writes the two integers, and ignores the third argument.
    let status = unsafe { libc::syscall(libc::SYS_getcpu, &raw mut cpu, &raw mut node, 0_usize) };
    (status == 0).then_some(node)
}
