//! The job that the benchmarks run in.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use rma_core::{Protocol, Runtime, Settings, Stats, Team, bootstrap};
use rma_fabric::Options;

/// A started runtime that remembers how it opened the network, so that floors can do the same.
pub struct Job {
    runtime: Runtime,
    options: Arc<OnceLock<Options>>,
}

impl Job {
    /// Joins the job that this process was launched in.
    pub fn start(settings: Settings) -> Result<Self> {
        let options = Arc::new(OnceLock::new());
        let seen = Arc::clone(&options);
        let open = move |options: &Options| {
            seen.get_or_init(|| options.clone());
            rma_fabric::open(options)
        };
        let runtime = Runtime::start_on(settings, bootstrap::detect()?, Arc::new(open))?;
        Ok(Self { runtime, options })
    }

    /// All ranks.
    pub fn world(&self) -> Team {
        self.runtime.world()
    }

    /// Whether this is the rank that reports.
    pub fn is_first(&self) -> bool {
        self.runtime.rank() == 0
    }

    /// Leaves the job. Collective.
    pub fn finish(self) -> Result<()> {
        Ok(self.runtime.finalize()?)
    }

    /// All ranks, of which there must be two.
    pub(crate) fn pair(&self) -> Result<Team> {
        let ranks = self.runtime.size();
        ensure!(ranks == 2, "this benchmark needs exactly two ranks, but the job has {ranks}");
        Ok(self.world())
    }

    pub(crate) fn fabric_options(&self) -> Result<&Options> {
        self.options.get().context("the job has not opened a network")
    }
}

/// Whether all ranks of `team` are on one node.
pub fn shares_node(team: &Team) -> bool {
    team.node_count() == 1
}

/// What carries the traffic of `team`, such as `shared memory` or `ofi/tcp on lo`.
pub fn transport(team: &Team) -> String {
    match team.runtime().fabric() {
        Some(limits) if !shares_node(team) => format!("{} on {}", limits.name, limits.device),
        _ => "shared memory".into(),
    }
}

/// The protocol that carried most of this rank's bytes since `before`.
pub fn protocol_since(team: &Team, before: &Stats) -> Protocol {
    let now = team.runtime().stats();
    let carried = |protocol: &Protocol| now.bytes(*protocol) - before.bytes(*protocol);
    let counted = [Protocol::Rdma, Protocol::Eager, Protocol::Rendezvous, Protocol::Atomic];
    // The engine does not stop to count direct operations.
    counted.into_iter().filter(|p| carried(p) > 0).max_by_key(carried).unwrap_or(Protocol::Direct)
}
