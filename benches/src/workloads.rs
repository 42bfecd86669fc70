//! The workloads of `compare/workloads.c`, through the Rust API and at the same sizes.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use rma_core::raw::{Assert, LockMode};
use rma_core::{Element, Layout, Op, Order};

use crate::floor::Distance;
use crate::job::Job;
use crate::osu::step::{exchanged, flushed};
use crate::pattern::Operation::{
    self, Accumulate, CompareAndSwap, FetchAndOp, Get, GetAccumulate, Put,
};
use crate::pattern::{Pattern, Turns};
use crate::rig::{Flavor, Rig};
use crate::timing::{Effort, Trial, measure, on_origin, repeat};

const WORD: usize = 8;
const BURST: usize = 64;

/// The edge of the matrix that patches are taken from.
const EDGE: usize = 256;

/// The bytes that any workload stays within, whatever the seed.
pub(crate) const SPAN: usize = 2 << 20;

/// How the MPI program's window gets its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Memory {
    /// `MPI_Win_allocate`.
    Allocate,
    /// `MPI_Win_create` over memory from malloc.
    Create,
    /// A dynamic window, with memory from `MPI_Alloc_mem` attached.
    Dynamic,
}

impl Memory {
    pub(crate) fn flavor(self) -> Flavor {
        match self {
            Self::Allocate => Flavor::Allocate,
            Self::Create => Flavor::Create,
            Self::Dynamic => Flavor::DynamicMapped,
        }
    }
}

#[derive(Clone, Copy)]
enum Step {
    Flushed(Operation),
    PutBurst,
    GetBurst,
    Scattered,
    Column,
    Patch,
    Locked,
    Fenced,
    Posted,
    BusyTarget,
}

/// One workload.
#[derive(Clone, Copy)]
pub(crate) struct Workload {
    pub name: &'static str,
    step: Step,
    /// Words per operation, or a patch's edge.
    count: usize,
}

const ALL: [(&str, Step, usize); 21] = [
    ("put-8B", Step::Flushed(Put), 1),
    ("put-4K", Step::Flushed(Put), 512),
    ("put-1M", Step::Flushed(Put), 131_072),
    ("get-8B", Step::Flushed(Get), 1),
    ("get-1M", Step::Flushed(Get), 131_072),
    ("put-burst-64", Step::PutBurst, 1),
    ("get-burst-64", Step::GetBurst, 1),
    ("acc-8B", Step::Flushed(Accumulate), 1),
    ("acc-4K", Step::Flushed(Accumulate), 512),
    ("acc-1M", Step::Flushed(Accumulate), 131_072),
    ("get-acc-4K", Step::Flushed(GetAccumulate), 512),
    ("fetch-add", Step::Flushed(FetchAndOp), 1),
    ("compare-swap", Step::Flushed(CompareAndSwap), 1),
    ("scattered-acc-64", Step::Scattered, 1),
    ("column-put-512", Step::Column, 512),
    ("patch-acc-32x32", Step::Patch, 32),
    ("lock-put-8B", Step::Locked, 1),
    ("fence-put-8B", Step::Fenced, 1),
    ("pscw-put-8B", Step::Posted, 1),
    ("pscw-put-4K", Step::Posted, 512),
    ("busy-target-fetch-add", Step::BusyTarget, 1),
];

/// The C program's hash, so that both choose the same sizes and places.
fn mix(x: u64) -> u64 {
    let x = x.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 31).wrapping_mul(0xd6e8_feb8_6659_fd93);
    x ^ x >> 32
}

/// Every workload. Seed 0 gives round sizes, and any other nearby odd ones.
pub(crate) fn all(seed: u64) -> [Workload; ALL.len()] {
    ALL.map(|(name, step, mut count)| {
        if seed != 0 && count > 1 {
            let thousandths = mix(seed.wrapping_add(count as u64)) % 800;
            count = (count as f64 * (0.6 + thousandths as f64 / 1e3)) as usize;
        }
        Workload { name, step, count }
    })
}

impl Workload {
    /// The nearest work on contiguous blocks, for a floor to do.
    pub fn pattern(self) -> Pattern {
        let lone = |operation| Pattern::lone(operation, WORD * self.count);
        match self.step {
            Step::Flushed(operation) => lone(operation),
            Step::PutBurst => Pattern { burst: BURST, ..lone(Put) },
            Step::GetBurst => Pattern { burst: BURST, ..lone(Get) },
            Step::Scattered => Pattern { burst: BURST, ..lone(Accumulate) },
            Step::Column | Step::Locked => lone(Put),
            Step::Patch => Pattern::lone(Accumulate, WORD * self.count.pow(2)),
            Step::Fenced | Step::Posted => Pattern { turns: Turns::Both, ..lone(Put) },
            Step::BusyTarget => lone(FetchAndOp),
        }
    }

    /// `usual`, unless this workload's trial takes a fixed time.
    pub fn effort(self, usual: Effort) -> Effort {
        match (self.step, usual) {
            (Step::BusyTarget, Effort::Batches { .. }) => Effort::Steps(1000),
            _ => usual,
        }
    }

    /// Lends `body` the workload's trial, inside the epoch that it needs. Collective.
    pub fn with_trial<T>(self, rig: &Rig, body: impl FnOnce(Trial<'_>) -> Result<T>) -> Result<T> {
        let (window, peer, count) = (&rig.window, rig.peer, self.count);
        let (data, plain) = (rig.contiguous(WORD * count), Assert::empty());
        let word = rig.contiguous(WORD);
        let column = Layout::contiguous(WORD).strided(count, 1, 8 * WORD as isize)?;
        let mut updates = 0..;
        let passive = match self.step {
            Step::Flushed(_) => flushed(rig, self.pattern()),
            Step::PutBurst => word.flushed(|word| {
                (0..BURST).try_for_each(|i| word.shifted(WORD * i, 2 * WORD * i).put().map(drop))
            }),
            Step::GetBurst => word.flushed(|word| {
                (0..BURST).try_for_each(|i| word.shifted(WORD * i, 2 * WORD * i).get().map(drop))
            }),
            Step::Scattered => word.flushed(move |word| {
                updates.by_ref().take(BURST).try_for_each(|update| {
                    let place = word.shifted(0, WORD * (mix(update) % 32_768) as usize);
                    place.accumulate(Op::Sum, Element::I64).map(drop)
                })
            }),
            Step::Column => rig.transfer(WORD * count, &column).flushed(|column| column.put()),
            // As Global Arrays does it: a new layout for every patch.
            Step::Patch => word.flushed(move |_| {
                let double = Layout::contiguous(WORD);
                let patch = double.subarray(&[EDGE; 2], &[count; 2], &[0; 2], Order::RowMajor)?;
                rig.transfer(patch.size(), &patch).accumulate(Op::Sum, Element::F64)
            }),
            Step::BusyTarget => return rig.locked(|| body(busy_target(rig))),
            Step::Locked => {
                let locked = repeat(move || {
                    window.lock(peer, LockMode::Exclusive, plain)?;
                    data.put()?;
                    window.unlock(peer)
                });
                return body(on_origin(rig.team(), locked));
            }
            Step::Fenced => {
                window.fence(plain)?;
                let value = body(repeat(move || data.put().and_then(|_| window.fence(plain))))?;
                window.fence(Assert::NO_SUCCEED)?;
                return Ok(value);
            }
            Step::Posted => return body(repeat(move || exchanged(rig, || data.put().map(drop)))),
        };
        rig.locked(|| body(on_origin(rig.team(), passive)))
    }
}

/// Fetches and adds for 80 ms while the target computes for 100 ms, and scales the mean.
fn busy_target(rig: &Rig) -> Trial<'_> {
    let mut add = flushed(rig, Pattern::lone(FetchAndOp, WORD));
    Box::new(move |steps| {
        let (start, mut done) = (Instant::now(), 0);
        if rig.team().rank() == 1 {
            while start.elapsed() < Duration::from_millis(100) {}
            return Ok(Duration::ZERO);
        }
        while done == 0 || start.elapsed() < Duration::from_millis(80) {
            add(16)?;
            done += 16;
        }
        Ok(start.elapsed().mul_f64(steps as f64 / f64::from(done)))
    })
}

/// The MPI program's arguments.
#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// How the window gets its memory
    memory: Memory,
    /// 0 gives round sizes, and any other number nearby odd ones
    #[arg(default_value_t = 0)]
    seed: u64,
    /// Run only the workloads whose name contains this
    #[arg(default_value = "")]
    only: String,
}

/// Does what the MPI program does, and writes the same lines to `out`. Collective.
pub fn run(job: &Job, options: &Options, out: &mut dyn Write) -> Result<()> {
    let pair = job.pair()?;
    let distance = Distance::open(&pair)?;
    Rig::with(&pair, options.memory.flavor(), SPAN, |rig| {
        for workload in all(options.seed).into_iter().filter(|w| w.name.contains(&options.only)) {
            let (effort, before) = (workload.effort(Effort::batches(8000, 5)), distance.nanos()?);
            let timings = workload.with_trial(rig, |trial| measure(&pair, effort, &mut [trial]))?;
            let apart = before.midpoint(distance.nanos()?);
            writeln!(out, "{} {:.1} {apart:.1}", workload.name, timings[0].nanos)?;
        }
        Ok(())
    })?;
    distance.close()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mpi_program_has_the_same_workloads() {
        let program = include_str!("compare/workloads.c");
        let (busy, listed) = ALL.split_last().unwrap();
        let rows = program.lines().filter_map(|line| line.strip_prefix("    {\""));
        let rows = rows.map(|row| row.split(", ").collect::<Vec<_>>());
        let rows: Vec<_> =
            rows.map(|row| (row[0].trim_matches('"'), row[2].parse().unwrap())).collect();
        assert_eq!(rows, listed.iter().map(|&(name, _, count)| (name, count)).collect::<Vec<_>>());
        assert!(program.contains(busy.0));
    }
}
