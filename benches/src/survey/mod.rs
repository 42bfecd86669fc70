//! Every feature of the engine beside a floor, a baseline or a goal, as Markdown tables.

mod contention;
mod features;
mod goals;
mod layouts;
mod reductions;
mod sheet;
mod signals;
mod threads;
mod typed;
mod windows;

use std::io::Write;

use anyhow::Result;
use clap::ValueEnum;

use self::sheet::{Sheet, Survey};
use crate::floor::Floor;
use crate::job::{Job, Path, transport};
use crate::osu::name;
use crate::rig::Rig;
use crate::table::duration;
use crate::timing::{Effort, percentile, time};
use crate::workloads::{self, Memory};

/// What to measure.
#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// Measure only the rows whose name or section has all these words. The sections are goals,
    /// workloads, features, typed, layouts, reductions, threads and contention
    #[arg(value_name = "WORD")]
    pub words: Vec<String>,
    /// Run everything, but too briefly for the figures to mean anything
    #[arg(long)]
    pub quick: bool,
}

impl Options {
    fn effort(&self, microseconds: u64, rounds: usize) -> Effort {
        if self.quick { Effort::Steps(2) } else { Effort::batches(microseconds, rounds) }
    }
}

/// The most bytes that one step of the survey moves contiguously.
const SPAN: usize = 6 << 20;

/// The small and the large size of an operation.
const SIZES: [usize; 2] = [8, 1 << 20];

/// Counts the process's heap allocations while it runs its argument.
pub type Counter = fn(&mut dyn FnMut()) -> u64;

type Section = fn(&mut Survey<'_>) -> Result<()>;

/// The sections for two ranks: a name, the length of a batch in µs, and the number of batches.
const SECTIONS: [(&str, u64, usize, Section); 7] = [
    ("Goals", 1000, 41, goals::measure),
    ("Workloads", 1000, 21, workloads),
    ("Features", 1000, 15, features::measure),
    ("Typed", 1000, 15, typed::measure),
    ("Layouts", 1000, 11, layouts::measure),
    ("Reductions", 300, 7, reductions::measure),
    ("Threads", 20_000, 5, threads::measure),
];

/// Writes a table to `out` for each section. A job of other than two ranks measures only their
/// contention. Collective.
pub fn run(job: &Job, options: &Options, allocations: Counter, out: &mut dyn Write) -> Result<()> {
    let team = job.world();
    let over = format!("over {}", transport(&team));
    if team.size() == 2 {
        let floor = Floor::open(job, &team, SPAN)?;
        for (section, microseconds, rounds, measure) in SECTIONS {
            let sheet = Sheet::new(options, section, &over);
            let effort = options.effort(microseconds, rounds);
            let mut survey =
                Survey { team: &team, floor: Some(&floor), effort, allocations, sheet };
            measure(&mut survey)?;
            write!(out, "{}", survey.sheet)?;
        }
        floor.close(&team)?;
    }
    let sheet = Sheet::new(options, "Contention", &format!("{} ranks {over}", team.size()));
    let mut survey =
        Survey { team: &team, floor: None, effort: options.effort(10_000, 5), allocations, sheet };
    contention::measure(&mut survey)?;
    Ok(write!(out, "{}", survey.sheet)?)
}

/// Times `launch`, which runs an empty job of two ranks, and writes a table to `out`.
pub fn start_up(
    options: &Options,
    path: Path,
    mut launch: impl FnMut() -> Result<()>,
    out: &mut dyn Write,
) -> Result<()> {
    let place = if path == Path::Node { "on one node" } else { "as two nodes" };
    let mut sheet = Sheet::new(options, "Goals", &format!("start-up {place}"));
    let goal = (path == Path::Node).then_some(20e6);
    sheet.bounded("Start and end a job of two ranks", goal, duration, || {
        let sample = |_| Ok(time(1, &mut launch)?.as_nanos() as f64);
        let samples = (0..if options.quick { 1 } else { 9 }).map(sample);
        Ok(percentile(&mut samples.collect::<Result<Vec<_>>>()?, 50))
    })?;
    Ok(write!(out, "{sheet}")?)
}

fn workloads(survey: &mut Survey<'_>) -> Result<()> {
    Memory::value_variants().iter().try_for_each(|&memory| {
        Rig::with(survey.team, memory.flavor(), workloads::SPAN, |rig| {
            workloads::all(0).into_iter().try_for_each(|workload| {
                let what = format!("{}, {}", workload.name, name(memory));
                survey.with_effort(workload.effort(survey.effort), |survey| {
                    workload.with_trial(rig, |trial| {
                        survey.beside_floor(rig, (&what, trial), workload.pattern(), None)
                    })
                })
            })
        })
    })
}
