//! Runs generated programs by the batch, each batch in a job with settings of its own.

use std::ops::Range;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rma_core::dispatch::Table;
use rma_core::{Op, Settings};

use super::Program;
use super::generate::THREADS;
use crate::harness::process::Footprint;
use crate::harness::{Failure, Flavor, Issue, Job, Outcome, Watchdog, abandon, at, pick};

/// How many consecutive seeds share their settings.
const BATCH: u64 = 64;

/// Thresholds beyond this are there to turn a protocol off.
const LARGEST: usize = 1 << 20;

/// The most blocks that one operation may have to send one by one.
const BLOCKS: usize = 256;

/// Timing decides whether most faults show, so a shrunk program gets several chances.
const ATTEMPTS: usize = 5;

/// Which generated programs to run. Every rank must be given the same.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Campaign {
    /// Run this many generated programs instead of the cases
    #[arg(long, value_name = "COUNT")]
    pub programs: Option<u64>,

    /// Run generated programs for this long, in one job, and demand flat memory
    #[arg(long, value_name = "SECONDS", conflicts_with = "programs")]
    pub soak: Option<u64>,

    /// The first program's seed, which decides the program and the job's settings
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
}

impl Campaign {
    /// Whether any programs are asked for.
    pub fn is_wanted(&self) -> bool {
        self.programs.is_some() || self.soak.is_some()
    }

    /// Collective. Returns how many programs ran, or the first wrong one, shrunk. One that
    /// outlasts `timeout` ends the process.
    pub fn run(&self, job: &Job, timeout: Duration) -> Outcome<u64> {
        if let Some(seconds) = self.soak {
            let watchdog = Watchdog::start(job.rank, timeout);
            return soak(job, &watchdog, self.seed, Duration::from_secs(seconds));
        }
        self.batches().try_fold(0, |programs, (_, seeds)| {
            Self::run_batch(job, seeds.clone(), timeout)?;
            Ok(programs + (seeds.end - seeds.start))
        })
    }

    /// The number and the seeds of each batch.
    pub(crate) fn batches(&self) -> impl Iterator<Item = (u64, Range<u64>)> {
        let (first, end) = (self.seed, self.seed.saturating_add(self.programs.unwrap_or(0)));
        let seeds = move |start: u64| first.max(start)..end.min(start.saturating_add(BATCH));
        (first / BATCH..end.div_ceil(BATCH)).map(move |batch| (batch, seeds(batch * BATCH)))
    }

    /// Collective. Runs the programs of one batch.
    pub(crate) fn run_batch(job: &Job, seeds: Range<u64>, timeout: Duration) -> Outcome {
        let (watchdog, batch) = (Watchdog::start(job.rank, timeout), seeds.start / BATCH);
        job.restart(|settings| vary(settings, batch), |job| Ok(explore(job, &watchdog, seeds)))?
    }
}

/// Moves the thresholds, mostly down to where programs are cheap, and tightens the limits.
fn vary(settings: &mut Settings, batch: u64) {
    let rng = &mut Rng::with_seed(batch);
    if batch.is_multiple_of(4) {
        return;
    }
    for limits in [&mut settings.node, &mut settings.net] {
        limits.eager_limit = pick(rng, &[None, Some(64), Some(200), Some(1000)]);
        limits.rdma_threshold = pick(rng, &[None, Some(1), Some(100), Some(2000), Some(1 << 30)]);
        limits.block_threshold = pick(rng, &[None, Some(1), Some(64), Some(1 << 30)]);
    }
    settings.net.bounce_limit = pick(rng, &[None, Some(0), Some(256)]);
    settings.max_pending = pick(rng, &[1, 4, settings.max_pending]);
    settings.cross_memory &= rng.u8(..4) > 0;
    settings.fabric_atomics = pick(rng, &[None, Some(true), Some(false)]);
    settings.barrier_radix = rng.usize(2..=4);
}

/// The sizes at which a peer's protocol changes, or a transfer needs another message.
fn thresholds(job: &Job) -> Outcome<Vec<usize>> {
    let (settings, fabric) = (job.runtime().settings(), job.runtime().fabric());
    let network = fabric.as_ref().map(|limits| Table::network(settings, limits));
    let sizes_of = |table: Table| {
        let Table { eager_limit, rdma_threshold, block_threshold, bounce_limit, .. } = table;
        [eager_limit, rdma_threshold, block_threshold, bounce_limit, table.chunk_size]
    };
    let mut tables = [sizes_of(Table::node(settings)), network.map_or([0; 5], sizes_of)];
    let mut inline = [fabric.map_or(0, |limits| limits.inline_size)];
    // Adapters may differ, but the programs must not.
    job.team.broadcast(&mut tables, 0)?;
    job.team.broadcast(&mut inline, 0)?;
    // A transfer that is cut into thousands of blocks takes long and shows no more than hundreds.
    let blocks = tables.map(|[_, _, block_threshold, ..]| block_threshold);
    let block = blocks.into_iter().filter(|&size| size > 0).fold(LARGEST, usize::min);
    let largest = LARGEST.min(BLOCKS * block);
    let sizes = tables.into_iter().flatten().chain(inline);
    Ok(sizes.filter(|size| (2..=largest).contains(size)).chain([64]).collect())
}

fn explore(job: &Job, watchdog: &Watchdog, seeds: Range<u64>) -> Outcome {
    let thresholds = thresholds(job)?;
    for seed in seeds {
        let step = format!("program {seed}");
        watchdog.watch(&step);
        let member = job.with_flavor(pick(&mut Rng::with_seed(!seed), Flavor::ALL));
        let program = Program::generate(seed, member.size, &thresholds);
        let attempt = |program: &Program| {
            watchdog.watch(format!("{step}, on {:?}: {program}\n", member.flavor));
            let findings = program.run(&member).and_then(|()| member.take_findings());
            findings.unwrap_or_else(|error| abandon(job.rank, &step, format!("{error}\n{program}")))
        };
        let mut findings = attempt(&program);
        if !findings.is_empty() {
            let small = program.shrink(|candidate| {
                let mut attempts = (0..ATTEMPTS).map(|_| attempt(candidate));
                let again = attempts.find(|again| !again.is_empty());
                Ok(again.map(|again| findings = again).is_some())
            })?;
            if member.rank == 0 {
                let (flavor, findings) = (member.flavor.name(), findings.join("\n  "));
                job.fail(format_args!("{step}, {flavor}: {small}\n  {findings}"));
            }
        }
        if let Some(report) = job.take_findings()?.first() {
            return Err(Failure::new(report));
        }
    }
    Ok(())
}

/// A context's endpoint and connections are made on first use, and stay. That is no leak.
fn open_every_context(job: &Job) -> Outcome {
    let window = job.window(8)?;
    window.passive(|| {
        let contexts: Vec<_> = (0..THREADS).map(|_| window.context()).collect::<Result<_, _>>()?;
        for context in &contexts {
            (0..job.size).try_for_each(|rank| context.read::<u64>(at(rank, 0)).map(drop))?;
        }
        Ok(contexts.into_iter().try_for_each(|context| context.close())?)
    })?;
    window.free()
}

/// The first quarter of the time fills the pools; after it nothing may grow.
fn soak(job: &Job, watchdog: &Watchdog, first: u64, duration: Duration) -> Outcome<u64> {
    open_every_context(&job.with_flavor(Flavor::Create))?;
    let began = Instant::now();
    let mut next = first;
    let mut run_until = |deadline: Duration| loop {
        explore(job, watchdog, next..next + BATCH)?;
        next += BATCH;
        let mut late = [u8::from(began.elapsed() >= deadline)];
        job.team.allreduce(&mut late, Op::Max)?;
        if late == [1] {
            return Footprint::measure();
        }
    };
    let (warm, end) = (run_until(duration / 4)?, run_until(duration)?);
    println!("rank {}: {warm:?} when warm, {end:?} at the end", job.rank);
    job.check(end.is_flat_since(&warm, 16 << 20, job.size), "flat memory");
    match job.take_findings()?.first() {
        Some(growth) => Err(Failure::new(growth)),
        None => Ok(next - first),
    }
}
