//! Timing work that all ranks of a team do together.

use std::time::{Duration, Instant};

use anyhow::Result;
use rma_core::{Op, Team};

/// Runs some work the given number of times, and returns how long this rank took over it.
///
/// Only the batch is a dynamic call. The loop inside is compiled around its step.
pub type Trial<'a> = Box<dyn FnMut(u64) -> Result<Duration> + 'a>;

/// Times `steps` calls of `step`, reading the clock twice in all.
#[inline(always)]
pub fn time<T, E>(steps: u64, mut step: impl FnMut() -> Result<T, E>) -> Result<Duration>
where
    anyhow::Error: From<E>,
{
    let start = Instant::now();
    for _ in 0..steps {
        step()?;
    }
    Ok(start.elapsed())
}

/// A trial in which every rank repeats `step`.
pub fn repeat<'a, T>(mut step: impl FnMut() -> rma_core::Result<T> + 'a) -> Trial<'a> {
    Box::new(move |steps| time(steps, &mut step))
}

/// Runs `trial` on rank 0 only. The others go on to wait in the engine.
pub fn on_origin<'a>(team: &Team, trial: Trial<'a>) -> Trial<'a> {
    if team.rank() == 0 { trial } else { Box::new(|_| Ok(Duration::ZERO)) }
}

/// Polls until `ready`, letting others run if that takes long: the peer may need this core.
#[inline(always)]
pub fn spin_until<E>(mut ready: impl FnMut() -> Result<bool, E>) -> Result<(), E> {
    let mut polls = 0u32;
    while !ready()? {
        polls = polls.wrapping_add(1);
        if polls.is_multiple_of(2048) {
            std::thread::yield_now();
        }
    }
    Ok(())
}

/// How long to measure.
#[derive(Clone, Copy, Debug)]
pub enum Effort {
    /// The mean over exactly this many steps.
    Steps(u64),
    /// The median of `rounds` batches, each about as long as `batch`.
    Batches { batch: Duration, rounds: usize },
}

impl Effort {
    pub const fn batches(microseconds: u64, rounds: usize) -> Self {
        Self::Batches { batch: Duration::from_micros(microseconds), rounds }
    }
}

/// What [`measure`] found for one trial.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// Nanoseconds for one step.
    pub nanos: f64,
    /// How many steps were timed.
    pub steps: u64,
}

/// The time of the slowest rank for `steps` steps, in nanoseconds. Collective.
pub fn batch(team: &Team, trial: &mut Trial<'_>, steps: u64) -> Result<f64> {
    team.barrier()?;
    slowest(team, trial(steps)?)
}

/// The longest of all ranks' times, in nanoseconds. Collective.
pub fn slowest(team: &Team, own: Duration) -> Result<f64> {
    let mut nanos = [own.as_nanos() as f64];
    team.allreduce(&mut nanos, Op::Max)?;
    Ok(nanos[0])
}

/// Times the trials in turns, so that a machine whose speed drifts treats them alike.
/// Collective, and every rank gets the same answer.
pub fn measure(team: &Team, effort: Effort, trials: &mut [Trial<'_>]) -> Result<Vec<Timing>> {
    match effort {
        Effort::Steps(steps) => {
            // Shorter slices would let the clock and the barrier's skew show in the figure.
            let slices = if trials.len() > 1 { (steps / 1000).clamp(1, 8) } else { 1 };
            let mut totals = vec![0.0; trials.len()];
            for slice in 0..slices {
                let share = steps / slices + u64::from(slice < steps % slices);
                for (trial, total) in trials.iter_mut().zip(&mut totals) {
                    *total += batch(team, trial, share)?;
                }
            }
            Ok(totals.iter().map(|total| Timing { nanos: total / steps as f64, steps }).collect())
        }
        Effort::Batches { batch: length, rounds } => {
            let sizes = trials.iter_mut().map(|trial| calibrate(team, trial, length));
            let sizes = sizes.collect::<Result<Vec<_>>>()?;
            let mut samples = vec![Vec::with_capacity(rounds); trials.len()];
            for _ in 0..rounds {
                for ((trial, &steps), samples) in trials.iter_mut().zip(&sizes).zip(&mut samples) {
                    samples.push(batch(team, trial, steps)? / steps as f64);
                }
            }
            let summary = |(mut samples, steps): (Vec<f64>, u64)| Timing {
                nanos: percentile(&mut samples, 50),
                steps: steps * rounds as u64,
            };
            Ok(samples.into_iter().zip(sizes).map(summary).collect())
        }
    }
}

/// The number of steps that take about `length`. Also serves as the warm-up.
fn calibrate(team: &Team, trial: &mut Trial<'_>, length: Duration) -> Result<u64> {
    let wanted = length.as_nanos() as f64;
    let mut steps = 1;
    loop {
        // A first step pays for connections and page faults, and any batch may lose its core.
        let best =
            (0..3).try_fold(f64::MAX, |best, _| batch(team, trial, steps).map(|n| best.min(n)));
        let growth = wanted / best?.max(1.0);
        if growth < 4.0 {
            return Ok((steps as f64 * growth).ceil() as u64);
        }
        steps = (steps as f64 * (growth / 2.0).min(30.0)) as u64;
    }
}

/// The smallest sample that `percent` of the samples do not exceed.
pub fn percentile(samples: &mut [f64], percent: u8) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * usize::from(percent)).div_ceil(100).max(1) - 1]
}

/// The geometric mean of at least one ratio.
pub fn geometric_mean(ratios: &[f64]) -> f64 {
    (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_nearest_ranks() {
        let mut samples = [5.0, 1.0, 4.0, 2.0, 3.0];
        assert_eq!([1, 50, 80, 99].map(|p| percentile(&mut samples, p)), [1.0, 3.0, 4.0, 5.0]);
    }
}
