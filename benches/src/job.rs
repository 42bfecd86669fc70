//! The job that the benchmarks run in.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rma_core::{Protocol, Runtime, Settings, Stats, Team, bootstrap};
use rma_fabric::Options;

/// How two ranks reach each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Path {
    /// As ranks of one node.
    Node,
    /// Through the network.
    Net,
}

/// The error of a rank whose job has ended for a reason that rank 0 reports.
#[derive(Debug, thiserror::Error)]
#[error("rank 0 has ended the job")]
pub struct Dismissed;

/// A started runtime that remembers how it opened the network, so that floors can do the same.
pub struct Job {
    runtime: Runtime,
    options: Arc<OnceLock<Options>>,
    started: (Instant, Duration),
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
        Ok(Self { runtime, options, started: (Instant::now(), time_queued()) })
    }

    /// All ranks.
    pub fn world(&self) -> Team {
        self.runtime.world()
    }

    /// Whether this is the rank that reports.
    pub fn is_first(&self) -> bool {
        self.runtime.rank() == 0
    }

    /// Runs `work` on rank 0 alone. If it fails the job ends, and the others get [`Dismissed`],
    /// so that the user reads the reason once. Collective.
    pub fn on_first<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        let outcome = self.is_first().then(work).transpose();
        let mut failed = [u8::from(outcome.is_err())];
        self.world().broadcast(&mut failed, 0)?;
        if failed == [0] {
            return outcome;
        }
        self.runtime.clone().finalize()?;
        outcome.and(Err(Dismissed.into()))
    }

    /// A warning, if this thread has had to wait for a core so often that times mean little.
    pub fn crowding(&self) -> Option<String> {
        let (start, queued) = self.started;
        let percent =
            100.0 * time_queued().saturating_sub(queued).div_duration_f64(start.elapsed());
        (percent > 20.0).then(|| {
            format!("The machine is busy: rank 0 waited for a core {percent:.0}% of the time. Measure again when it is idle.")
        })
    }

    /// Leaves the job. Collective.
    pub fn finish(self) -> Result<()> {
        Ok(self.runtime.finalize()?)
    }

    /// All ranks, of which there must be two.
    pub(crate) fn pair(&self) -> Result<Team> {
        let ranks = self.runtime.size();
        if ranks != 2 {
            self.on_first::<()>(|| bail!("this takes exactly two ranks, but the job has {ranks}"))?;
        }
        Ok(self.world())
    }

    pub(crate) fn fabric_options(&self) -> Result<&Options> {
        self.options.get().context("the job has not opened a network")
    }
}

/// How long this thread has been ready to run without running; zero if the kernel does not say.
fn time_queued() -> Duration {
    let counts = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    Duration::from_nanos(counts.split(' ').nth(1).and_then(|it| it.parse().ok()).unwrap_or(0))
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
