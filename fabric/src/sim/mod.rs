//! A seeded, hostile network inside one process, for tests.
//!
//! It stands in for the C library beneath a back end, so the back end's own decisions are tested
//! too. It does the worst that the real thing may do, and records every breach of its rules.
//! The seed fixes every choice, so a run from one thread repeats exactly.
//!
//! ```
//! use rma_fabric::{Options, sim};
//!
//! let network = sim::Network::new(sim::Profile::Cxi, 1);
//! let endpoint = network.open(&Options::default())?;
//! assert_eq!(endpoint.limits().name, "ofi/cxi");
//! assert!(network.violations().is_empty());
//! # Ok::<(), rma_fabric::Error>(())
//! ```

mod bell;
mod bus;
mod ofi;
mod regions;
mod site;
pub(crate) mod verbs;
mod world;

use std::fmt;
use std::sync::Arc;

pub use site::Counts;
use world::{Handle, Shared};

use crate::{Fabric, Options, Result};

/// Which hardware and software a [`Network`] imitates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Profile {
    /// libfabric on InfiniBand or RoCE.
    VerbsRxm,
    /// libfabric on Omni-Path.
    Opx,
    /// libfabric on Omni-Path, through PSM2.
    Psm2,
    /// libfabric's PSM3.
    Psm3,
    /// libfabric on Amazon's Elastic Fabric Adapter.
    Efa,
    /// libfabric on Slingshot.
    Cxi,
    /// libfabric's TCP provider, from 1.18.
    Tcp,
    /// libfabric's rxm over its TCP provider.
    TcpRxm,
    /// libfabric's shared-memory provider.
    Shm,
    /// libfabric's old sockets provider.
    Sockets,
    /// Native ibverbs on an mlx5 adapter. The seed picks InfiniBand or RoCE, and the limits.
    /// Its back end repeats lost greetings by the clock, so runs may differ after one is lost.
    Mlx5,
}

impl Profile {
    /// Every profile.
    pub const ALL: &[Self] = &[
        Self::VerbsRxm,
        Self::Opx,
        Self::Psm2,
        Self::Psm3,
        Self::Efa,
        Self::Cxi,
        Self::Tcp,
        Self::TcpRxm,
        Self::Shm,
        Self::Sockets,
        Self::Mlx5,
    ];

    /// A name fit for a command line or a test.
    pub const fn name(self) -> &'static str {
        match self {
            Self::VerbsRxm => "verbs_rxm",
            Self::Opx => "opx",
            Self::Psm2 => "psm2",
            Self::Psm3 => "psm3",
            Self::Efa => "efa",
            Self::Cxi => "cxi",
            Self::Tcp => "tcp",
            Self::TcpRxm => "tcp_rxm",
            Self::Shm => "shm",
            Self::Sockets => "sockets",
            Self::Mlx5 => "mlx5",
        }
    }

    /// The profile with this [`name`](Self::name).
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|profile| profile.name() == name)
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// Any number of endpoints that reach each other. Clones share them.
///
/// An endpoint is named by its [`Fabric::address`]; methods panic if given any other bytes.
#[derive(Clone)]
pub struct Network {
    profile: Profile,
    shared: Arc<Shared>,
}

impl Network {
    /// A network with no endpoints yet.
    pub fn new(profile: Profile, seed: u64) -> Self {
        Self { profile, shared: Shared::new(seed) }
    }

    /// Opens an endpoint through the real back end, whatever [`Options::backend`] says.
    pub fn open(&self, options: &Options) -> Result<Box<dyn Fabric>> {
        let handle = Handle::join(&self.shared, self.profile);
        let open = if self.profile == Profile::Mlx5 { verbs::open } else { ofi::open };
        let fabric = handle.while_opening(|| open(options))?;
        self.shared.lock().site.name(handle.station, fabric.address());
        Ok(fabric)
    }

    /// The rules that have been broken so far. A correct program leaves this empty.
    pub fn violations(&self) -> Vec<String> {
        self.shared.lock().site.violations.clone()
    }

    /// What all endpoints together have done.
    pub fn counts(&self) -> Counts {
        self.shared.lock().site.stations.iter().map(|station| station.counts).sum()
    }

    /// What one endpoint has done.
    pub fn counts_of(&self, address: &[u8]) -> Counts {
        let site = &self.shared.lock().site;
        site[site.find(address)].counts
    }

    /// Cuts an endpoint off from all others, as if its process had died.
    pub fn kill(&self, address: &[u8]) {
        let site = &mut self.shared.lock().site;
        site.kill(site.find(address));
    }

    /// Cuts the link between two endpoints, in both directions and for good.
    pub fn cut(&self, one: &[u8], other: &[u8]) {
        let site = &mut self.shared.lock().site;
        site.cut(site.find(one), site.find(other));
    }

    /// Sets how many bytes each endpoint may pin, on profiles that pin memory.
    pub fn limit_pinned_memory(&self, bytes: usize) {
        self.shared.lock().site.pinning_limit = bytes;
    }
}
