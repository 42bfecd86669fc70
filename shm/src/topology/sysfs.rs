//! The topology as the kernel reports it.

use std::collections::HashMap;
use std::path::Path;
use std::{fs, io};

use super::{Core, Topology};

impl Topology {
    /// The machine that a copy of `/sys/devices/system` describes.
    pub fn from_sysfs(system: &Path) -> io::Result<Self> {
        let list = |name: &str| read_list(&system.join(name));
        let mut nodes = HashMap::new();
        // A kernel built without NUMA has no such folder, and all is node 0.
        for node in list("node/online").unwrap_or_default() {
            let cpus = list(&format!("node/node{node}/cpulist"))?;
            nodes.extend(cpus.into_iter().map(|cpu| (cpu, node as u32)));
        }
        let mut unseen = list("cpu/online")?;
        let mut cores = Vec::new();
        while let Some(&cpu) = unseen.first() {
            let siblings = list(&format!("cpu/cpu{cpu}/topology/thread_siblings_list"))?;
            let cpus = unseen.extract_if(.., |it| *it == cpu || siblings.contains(it)).collect();
            cores.push(Core { numa_node: nodes.get(&cpu).copied().unwrap_or(0), cpus });
        }
        Self::new(cores)
    }
}

/// Reads a list such as `0-3,8`.
fn read_list(path: &Path) -> io::Result<Vec<usize>> {
    let named = |problem: String| io::Error::other(format!("{}: {problem}", path.display()));
    let text = fs::read_to_string(path).map_err(|error| named(error.to_string()))?;
    let mut numbers = Vec::new();
    for run in text.trim().split_terminator(',') {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        let (Ok(first), Ok(last)) = (first.parse::<u16>(), last.parse()) else {
            return Err(named(format!("{run:?} is no range of numbers")));
        };
        numbers.extend((first..=last).map(usize::from));
    }
    Ok(numbers)
}
