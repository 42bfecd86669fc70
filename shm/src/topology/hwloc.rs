//! The topology as hwloc reports it.

use std::io;

use hwloc2::{ObjectType, TopologyObject, TypeDepthError};

use super::{Core, Topology};

impl Topology {
    /// The machine as hwloc sees it, which obeys `HWLOC_XMLFILE` and `HWLOC_SYNTHETIC`.
    pub fn from_hwloc() -> io::Result<Self> {
        let failed = |_: TypeDepthError| io::Error::other("hwloc shows neither cores nor CPUs");
        let machine = hwloc2::Topology::new();
        let machine = machine.ok_or_else(|| io::Error::other("hwloc cannot load the topology"))?;
        // Some virtual machines show CPUs but no cores.
        let cores = machine.objects_with_type(&ObjectType::Core);
        let cores = cores.or_else(|_| machine.objects_with_type(&ObjectType::PU));
        let core = |object: &TopologyObject| Core {
            // Nodes without CPUs, such as high-bandwidth memory, are numbered after the others.
            numa_node: object.nodeset().into_iter().flatten().next().unwrap_or(0),
            cpus: object.cpuset().into_iter().flatten().map(|cpu| cpu as usize).collect(),
        };
        Self::new(cores.map_err(failed)?.into_iter().map(core))
    }
}
