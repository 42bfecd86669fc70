//! The nine one-sided benchmarks of the OSU suite, with its options and its output.

mod plan;
mod results;
pub(crate) mod step;
mod text;
mod validate;

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use rma_core::Team;

pub use self::plan::{Benchmark, Datatype, Options, Plan, SyncMode};
pub use self::results::{FloorPoint, Point, Report, Series};
pub(crate) use crate::buffer::physical_memory;
use crate::floor::Floor;
use crate::job::{Job, protocol_since, transport};
use crate::pattern::Pattern;
pub use crate::rig::Flavor;
use crate::rig::Rig;
pub(crate) use crate::table::name;
use crate::timing::{Effort, Trial, batch, measure, percentile};

/// Runs what `options` ask for on a job of two ranks, writing each line to `out` as it is
/// measured. Collective.
pub fn run(job: &Job, options: &Options, out: &mut dyn Write) -> Result<Report> {
    let pair = job.pair()?;
    let plans = options.plans()?;
    let span = |plan: &Plan| plan.sizes.last().map_or(0, |size| size * plan.burst);
    let largest = plans.iter().map(span).max().unwrap_or(0);
    let floor = options.floor.then(|| Floor::open(job, &pair, largest)).transpose()?;

    let mut series = Vec::new();
    for plan in plans {
        let transport = transport(&pair);
        write!(out, "{}", text::heading(options, &plan, &transport, series.is_empty()))?;
        let points = Rig::with(&pair, plan.window, span(&plan), |rig| {
            let point = |&size| {
                let point = point(rig, floor.as_ref(), options, &plan, size)?;
                write!(out, "{}", text::row(options, &plan, &point))?;
                Ok(point)
            };
            plan.sizes.iter().map(point).collect()
        })?;
        series.push(Series { unit: plan.benchmark.unit().into(), plan, transport, points });
    }
    floor.map(|floor| floor.close(&pair)).transpose()?;
    Ok(Report::new(series))
}

fn point(
    rig: &Rig,
    floor: Option<&Floor>,
    options: &Options,
    plan: &Plan,
    size: usize,
) -> Result<Point> {
    let team = rig.team();
    let pattern = Pattern {
        operation: plan.benchmark.operation(),
        element: plan.datatype.element(),
        size,
        burst: plan.burst,
        turns: plan.benchmark.turns(plan.sync),
    };
    let origins = pattern.turns.origins() as f64;
    let figure = |nanos: f64| match plan.benchmark.is_bandwidth() {
        true => origins * pattern.span() as f64 * 1e3 / nanos,
        false => nanos / origins / 1e3,
    };

    let mut trials = vec![step::trial(rig, pattern, plan.sync)];
    trials.extend(floor.map(|floor| floor.trial(rig, pattern)).transpose()?);
    let effort = match &options.iterations {
        Some(counts) => Effort::Steps(counts.at(size)),
        None => Effort::batches(300, if options.is_tour() { 21 } else { 31 }),
    };
    let warmup = match (&options.warmup, effort) {
        (Some(counts), _) => counts.at(size),
        (None, Effort::Steps(steps)) => steps.div_ceil(10).min(200),
        (None, Effort::Batches { .. }) => 0,
    };
    for trial in &mut trials {
        batch(team, trial, warmup)?;
    }

    let before = team.runtime().stats();
    let timings = measure(team, effort, &mut trials)?;
    let protocol = protocol_since(team, &before).to_string();
    let trial = &mut trials[0];
    let percentiles = tails(team, trial, timings[0].steps, &options.percentiles, figure)?;
    Ok(Point {
        size,
        value: figure(timings[0].nanos),
        iterations: timings[0].steps,
        protocol,
        floor: floor.map(|floor| FloorPoint {
            name: floor.describe(pattern),
            value: figure(timings[1].nanos),
        }),
        valid: options.validate.then(|| validate::validate(rig, pattern, trial)).transpose()?,
        percentiles,
    })
}

/// Percentiles of single steps, taken in a pass of their own because each reads the clock twice.
fn tails(
    team: &Team,
    trial: &mut Trial<'_>,
    steps: u64,
    percents: &[u8],
    figure: impl Fn(f64) -> f64,
) -> Result<BTreeMap<u8, f64>> {
    if percents.is_empty() {
        return Ok(BTreeMap::new());
    }
    let sample = |_| Ok(figure(trial(1)?.as_nanos() as f64));
    let mut samples = (0..steps.min(10_000)).map(sample).collect::<Result<Vec<_>>>()?;
    let mut values: Vec<_> = percents.iter().map(|&p| percentile(&mut samples, p)).collect();
    team.broadcast(&mut values, 0)?;
    Ok(percents.iter().copied().zip(values).collect())
}
