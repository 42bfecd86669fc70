//! Who is timed, and how each is told to take a path.

use super::hosts::{Host, Variables};
use crate::job::Path;

/// What carries out the workloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// An MPI library on its own.
    Peer(Host),
    /// The engine, preloaded in front of an MPI library.
    Preloaded(Host),
    /// The engine, through its Rust API.
    Native,
}

pub struct Contender {
    pub name: &'static str,
    pub role: Role,
    pub variables: &'static [Variables],
}

const OMPI_UCX: Variables = &[
    ("OMPI_MCA_osc", "ucx"),
    ("OMPI_MCA_pml", "ucx"),
    ("OMPI_MCA_opal_common_ucx_tls", "any"),
    ("OMPI_MCA_opal_common_ucx_devices", "any"),
];
const UCX_TCP: Variables = &[("UCX_TLS", "tcp,self"), ("UCX_NET_DEVICES", "lo")];
const OFI_TCP: Variables = &[("FI_PROVIDER", "tcp")];
const MPICH_OFI: Variables = &[("MPIR_CVAR_NOLOCAL", "1"), ("MPIR_CVAR_CH4_NETMOD", "ofi")];
const MPICH_UCX: Variables = &[("MPIR_CVAR_NOLOCAL", "1"), ("MPIR_CVAR_CH4_NETMOD", "ucx")];
const ENGINE_NODE: Variables = &[("RMA_RANKS_PER_NODE", "auto")];
const ENGINE_NET: Variables = &[("RMA_RANKS_PER_NODE", "1"), ("RMA_FABRIC", "ofi")];

/// Four peers, the engine on `host`, and the engine alone.
pub fn on(path: Path, host: Host) -> [Contender; 6] {
    use Host::{Intelmpi, Mpich, Openmpi};
    use Role::{Native, Peer, Preloaded};
    let contenders: [(_, _, &[Variables]); 6] = match path {
        Path::Node => [
            ("Open MPI", Peer(Openmpi), &[]),
            ("Open MPI, UCX", Peer(Openmpi), &[OMPI_UCX]),
            ("MPICH", Peer(Mpich), &[]),
            ("Intel MPI", Peer(Intelmpi), &[&[("I_MPI_FABRICS", "shm:ofi")], OFI_TCP]),
            ("Engine", Preloaded(host), &[ENGINE_NODE]),
            ("Rust API", Native, &[ENGINE_NODE]),
        ],
        Path::Net => [
            ("Open MPI, UCX", Peer(Openmpi), &[OMPI_UCX, UCX_TCP]),
            ("MPICH, OFI", Peer(Mpich), &[MPICH_OFI, OFI_TCP]),
            ("MPICH, UCX", Peer(Mpich), &[MPICH_UCX, UCX_TCP]),
            ("Intel MPI", Peer(Intelmpi), &[&[("I_MPI_FABRICS", "ofi")], OFI_TCP]),
            ("Engine", Preloaded(host), &[ENGINE_NET, OFI_TCP]),
            // It loads the system's libfabric, in which `tcp` may name a slower stack.
            ("Rust API", Native, &[ENGINE_NET]),
        ],
    };
    contenders.map(|(name, role, variables)| Contender { name, role, variables })
}
