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

// `ofi` and `verbs` are the two libraries. Each keeps its state in a `world`, beside a `site`,
// which is built from the other modules and knows neither library.
mod bell;
mod bus;
mod dice;
mod ofi;
mod profile;
mod regions;
mod site;
mod span;
pub(crate) mod verbs;
mod world;

use std::time::Duration;

pub use profile::Profile;
pub use site::Counts;
use site::Site;
use world::World;

use crate::{Fabric, Options, Result};

/// Any number of endpoints that reach each other. Clones share them.
///
/// An endpoint is named by its [`Fabric::address`]; methods panic if given any other bytes.
#[derive(Clone)]
pub struct Network(Library);

#[derive(Clone)]
enum Library {
    Ofi(World<ofi::Provider>),
    Verbs(World<verbs::Adapters>),
}

impl Network {
    /// A network with no endpoints yet.
    pub fn new(profile: Profile, seed: u64) -> Self {
        Self(match ofi::Provider::imitating(profile) {
            Some(provider) => Library::Ofi(World::new(provider, seed)),
            None => Library::Verbs(World::new(verbs::Adapters::default(), seed)),
        })
    }

    /// Opens an endpoint through the real back end, whatever [`Options::backend`] says.
    pub fn open(&self, options: &Options) -> Result<Box<dyn Fabric>> {
        match &self.0 {
            Library::Ofi(world) => world.open(|handle| ofi::open(handle, options)),
            Library::Verbs(world) => world.open(|handle| verbs::open(handle, options)),
        }
    }

    /// The rules that have been broken so far. A correct program leaves this empty.
    pub fn violations(&self) -> Vec<String> {
        self.with_site(|site| site.violations.clone())
    }

    /// What all endpoints together have done.
    pub fn counts(&self) -> Counts {
        self.with_site(|site| site.stations.iter().map(|station| station.counts).sum())
    }

    /// What one endpoint has done.
    pub fn counts_of(&self, address: &[u8]) -> Counts {
        self.with_site(|site| site[site.find(address)].counts)
    }

    /// Cuts an endpoint off from all others, as if its process had died.
    pub fn kill(&self, address: &[u8]) {
        self.with_site(|site| site.kill(site.find(address)));
    }

    /// Cuts the link between two endpoints, in both directions and for good.
    pub fn cut(&self, one: &[u8], other: &[u8]) {
        self.with_site(|site| site.cut(site.find(one), site.find(other)));
    }

    /// Sets how many bytes each endpoint may pin, on profiles that pin memory.
    pub fn limit_pinned_memory(&self, bytes: usize) {
        self.with_site(|site| site.pinning_limit = bytes);
    }

    /// Makes libfabric's work for a dead peer wait for ever. Endpoints that open afterwards listen
    /// on loopback, so that the real kernel can tell which have been dropped.
    pub fn hide_deaths(&self) {
        self.with_site(|site| site.hides_deaths = true);
    }

    /// Sets how long a call blocks on RoCE when it fails to find a host's Ethernet address.
    pub fn set_resolution_timeout(&self, timeout: Duration) {
        self.with_site(|site| site.resolution_timeout = timeout);
    }

    /// Takes away, or gives back, the memory from which an endpoint's library makes queue pairs or,
    /// on efa, its records of incoming work.
    pub fn exhaust(&self, address: &[u8], is_exhausted: bool) {
        self.with_site(|site| {
            let station = site.find(address);
            site[station].is_exhausted = is_exhausted;
        });
    }

    fn with_site<T>(&self, run: impl FnOnce(&mut Site) -> T) -> T {
        match &self.0 {
            Library::Ofi(world) => world.with_site(run),
            Library::Verbs(world) => world.with_site(run),
        }
    }
}
