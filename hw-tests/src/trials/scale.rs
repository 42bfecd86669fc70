//! What a rank's memory, connections and messages come to as the job grows.

use rma_core::raw::Assert;
use rma_core::{Op, Runtime, Team};
use rma_fabric::sim::Profile;

use super::simulation::{parse_profile, simulate};
use crate::harness::process::memory_field;
use crate::harness::{Fixture, Issue, at};
use crate::{Failure, Job, Outcome};

const NONE: Assert = Assert::empty();

/// The arguments of `rma-trials scale`.
#[derive(clap::Args)]
pub struct Scale {
    /// Simulate this many ranks, each a node, instead of being one rank of a real job
    #[arg(long, value_name = "RANKS")]
    simulate: Option<usize>,
    /// The hardware to imitate
    #[arg(long, value_parser = parse_profile, default_value = "mlx5")]
    profile: Profile,
}

impl Scale {
    pub(super) fn run(&self) -> Outcome {
        let before = Memory::measure()?;
        if let Some(ranks) = self.simulate {
            return simulate(self.profile, 0, (ranks, 1), |job| measure(job, before));
        }
        let runtime = Runtime::init()?;
        measure(&Job::new(&runtime)?, before)?;
        Ok(runtime.finalize()?)
    }
}

/// The memory of this process, in bytes.
#[derive(Clone, Copy)]
struct Memory {
    heap: usize,
    resident: usize,
}

impl Memory {
    fn measure() -> Outcome<Self> {
        // SAFETY: the call has no preconditions.
        let heap = unsafe { libc::mallinfo2() };
        // Pages of files, such as code, are the same for any number of ranks.
        let resident = |field| memory_field("/proc/self/status", field);
        let resident = resident("RssAnon")? + resident("RssShmem")?;
        Ok(Self { heap: heap.uordblks + heap.hblkhd, resident })
    }

    /// Collective. The growth for each rank, in the process that has most.
    fn since(earlier: Self, job: &Job) -> Outcome<Self> {
        let sharers = if job.owns_process { 1 } else { job.size };
        let mut most = [0; 2];
        job.team.barrier()?;
        if job.owns_process || job.rank == 0 {
            let now = Self::measure()?;
            most = [now.heap - earlier.heap, now.resident.saturating_sub(earlier.resident)]
                .map(|bytes| (bytes / sharers) as u64);
        }
        job.team.allreduce(&mut most, Op::Max)?;
        Ok(Self { heap: most[0] as usize, resident: most[1] as usize })
    }
}

fn most(team: &Team, own: u64) -> Outcome<u64> {
    let mut most = [own];
    team.allreduce(&mut most, Op::Max)?;
    Ok(most[0])
}

/// The messages that this rank sends during `step` and the two barriers that keep it apart.
fn messages_around(job: &Job, step: impl FnOnce() -> Outcome) -> Outcome<u64> {
    let before = job.runtime().stats().messages;
    job.team.barrier()?;
    step()?;
    job.team.barrier()?;
    Ok(job.runtime().stats().messages - before)
}

/// Prints the figures of the rank that has most, and fails if one grows faster than it should.
fn measure(job: &Job, before: Memory) -> Outcome {
    let (ranks, nodes) = (job.size, job.team.node_count());
    let levels = |count: usize| u64::from(count.next_power_of_two().ilog2());
    let tree = levels(nodes) + levels(ranks.div_ceil(nodes)) + 2;
    let row = |name: &str, value: u64, limit: u64| {
        if job.rank == 0 {
            println!("{name:<34}{value:>8}");
        }
        let excess = || Failure::new(format!("{name}: {value} exceeds {limit}"));
        (value <= limit).then_some(()).ok_or_else(excess)
    };
    row("ranks", ranks as u64, u64::MAX)?;
    row("nodes", nodes as u64, u64::MAX)?;

    // First contacts cost a message of their own, so they are made beforehand.
    let (left, right) = (job.left(), job.right());
    let window = job.window(8)?;
    window.passive(|| Ok(window.write(&[1_u64], at(right, 0))?))?;
    let barriers = messages_around(job, || Ok(()))?;
    let count = |name, limit, step: &mut dyn FnMut() -> Outcome| {
        let own = messages_around(job, step)?.saturating_sub(barriers);
        row(name, most(&job.team, own)?, limit)
    };
    let (one, mut second) = (window.buffer(&[1_u64]), None::<Fixture>);
    count("messages: window creation", 2 * tree, &mut || {
        job.window(8).map(|it| second = Some(it))
    })?;
    count("messages: fence", tree, &mut || Ok(window.fence(Assert::NO_SUCCEED)?))?;
    count("messages: lock-all, put, unlock", 4, &mut || {
        window.lock_all(NONE)?;
        window.put(one, at(right, 0))?;
        Ok(window.unlock_all()?)
    })?;
    count("messages: post/start, put", 4, &mut || {
        window.post_ranks(&[left], NONE)?;
        window.start_ranks(&[right], NONE)?;
        window.put(one, at(right, 0))?;
        window.complete()?;
        Ok(window.wait()?)
    })?;
    row("connections", most(&job.team, job.runtime().stats().connections)?, 3 * tree)?;

    let Memory { heap, resident } = Memory::since(before, job)?;
    let cap = job.runtime().settings().eager_memory as u64 >> 10;
    row("heap, KiB", heap as u64 >> 10, if job.owns_process { u64::MAX } else { cap })?;
    row("resident, KiB", resident as u64 >> 10, u64::MAX)?;
    second.map_or(Ok(()), Fixture::free)?;
    window.free()
}
