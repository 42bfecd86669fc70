//! What a rank's memory, connections and messages come to as the job grows.

use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering};

use rma_core::raw::Assert;
use rma_core::{Op, Runtime};
use rma_fabric::sim::Profile;

use super::simulation::{parse_profile, simulate};
use crate::harness::process::{heap_in_use, memory_field};
use crate::harness::{Fixture, Issue, NONE, at};
use crate::{Failure, Job, Outcome};

/// The arguments of `rma-trials scale`.
#[derive(clap::Args)]
pub struct Scale {
    /// Simulate this many ranks, each a node, instead of being one rank of a real job
    #[arg(long, value_name = "RANKS")]
    simulate: Option<usize>,
    /// The hardware to imitate
    #[arg(long, value_parser = parse_profile, default_value = "verbs_rxm")]
    profile: Profile,
}

impl Scale {
    pub(super) fn run(&self) -> Outcome {
        let before = Memory::measure()?;
        if let Some(ranks) = self.simulate {
            let threads = Threads { barrier: Barrier::new(ranks), most: AtomicU64::new(0) };
            let run = |job: &Job| measure(job, before, &|own| Ok(threads.most(own)));
            return simulate(self.profile, 0, (ranks, 1), run);
        }
        let runtime = Runtime::init()?;
        measure(&Job::new(&runtime)?, before, &|own| {
            let mut most = [own];
            runtime.world().allreduce(&mut most, Op::Max)?;
            Ok(most[0])
        })?;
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
        // Pages of files, such as code, are the same for any number of ranks.
        let resident = |field| memory_field("/proc/self/status", field);
        let resident = resident("RssAnon")? + resident("RssShmem")?;
        Ok(Self { heap: heap_in_use(), resident })
    }
}

/// Waits for all ranks, and gives each the greatest of their values.
type Most<'a> = &'a dyn Fn(u64) -> Outcome<u64>;

/// Simulated ranks meet outside the engine, which is much cheaper with thousands on a few cores.
struct Threads {
    barrier: Barrier,
    most: AtomicU64,
}

impl Threads {
    fn most(&self, own: u64) -> u64 {
        self.most.fetch_max(own, Ordering::Relaxed);
        self.barrier.wait();
        let most = self.most.load(Ordering::Relaxed);
        if self.barrier.wait().is_leader() {
            self.most.store(0, Ordering::Relaxed);
        }
        self.barrier.wait();
        most
    }
}

/// The messages that this rank sends during `step` and the two meetings that keep it apart.
fn messages_around(job: &Job, most: Most, step: impl FnOnce() -> Outcome) -> Outcome<u64> {
    let before = job.runtime().stats().messages;
    most(0)?;
    step()?;
    most(0)?;
    Ok(job.runtime().stats().messages - before)
}

/// Prints the figures of the rank that has most, and fails if one grows faster than it should.
fn measure(job: &Job, before: Memory, most: Most) -> Outcome {
    let (ranks, nodes) = (job.size, job.team.node_count());
    let levels = |count: usize| u64::from(count.next_power_of_two().ilog2());
    let tree = levels(nodes) + levels(ranks.div_ceil(nodes)) + 2;
    let row = |name: &str, value: u64, limit: u64| {
        if job.rank == 0 {
            println!("{name:<34}{value:>8}");
        }
        let excess = || Failure::new(format!("{name}: {value} exceeds {limit}"));
        (value <= limit).ok_or_else(excess)
    };
    row("ranks", ranks as u64, u64::MAX)?;
    row("nodes", nodes as u64, u64::MAX)?;

    // First contacts cost a message of their own, so they are made beforehand.
    let (left, right) = (job.left(), job.right());
    let window = job.window(8)?;
    window.fence(NONE)?;
    window.write(&[1_u64], at(right, 0))?;
    window.fence(Assert::NO_SUCCEED)?;
    most(0)?;
    let barriers = messages_around(job, most, || Ok(()))?;
    let count = |name, limit, step: &mut dyn FnMut() -> Outcome| {
        let own = messages_around(job, most, step)?.saturating_sub(barriers);
        row(name, most(own)?, limit)
    };
    let (one, mut second) = (window.buffer(&[1_u64]), None::<Fixture>);
    count("messages: window creation", 2 * tree, &mut || {
        job.window(8).map(|it| second = Some(it))
    })?;
    count("messages: fence", tree, &mut || Ok(window.fence(Assert::NO_SUCCEED)?))?;
    count("messages: lock-all, put, unlock", 6, &mut || {
        window.lock_all(NONE)?;
        window.put(one, at(right, 0))?;
        Ok(window.unlock_all()?)
    })?;
    count("messages: post/start, put", 6, &mut || {
        window.post_ranks(&[left], NONE)?;
        window.start_ranks(&[right], NONE)?;
        window.put(one, at(right, 0))?;
        window.complete()?;
        Ok(window.wait()?)
    })?;
    row("connections", most(job.runtime().stats().connections)?, 3 * tree)?;

    let (mut now, sharers) = (before, if job.owns_process { 1 } else { job.size });
    if job.owns_process || job.rank == 0 {
        now = Memory::measure()?;
    }
    let growth = |now: usize, then| most((now.saturating_sub(then) / sharers) as u64 >> 10);
    let cap = job.runtime().settings().eager_memory as u64 >> 10;
    row(
        "heap, KiB",
        growth(now.heap, before.heap)?,
        if job.owns_process { u64::MAX } else { cap },
    )?;
    row("resident, KiB", growth(now.resident, before.resident)?, u64::MAX)?;
    second.map_or(Ok(()), Fixture::free)?;
    window.free()
}
