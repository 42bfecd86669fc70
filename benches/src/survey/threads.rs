//! Many threads of one rank at once. Figures are the elapsed time over everybody's operations.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use rma_core::raw::Access;
use rma_core::{Element, Op};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use super::sheet::{Goal, Survey};
use crate::rig::{Flavor, Rig, Transfer};
use crate::timing::{Effort, on_origin, spin_until, time};

/// What each thread does to the peer.
#[derive(Clone, Copy)]
enum Work {
    PutOwnWord,
    AddToOneCounter,
}

pub fn measure(survey: &mut Survey<'_>) -> Result<()> {
    for count in [2, 4, 8] {
        for (work, own_contexts, what) in [
            (Work::PutOwnWord, true, "Put + flush, with a context each"),
            (Work::PutOwnWord, false, "Put + flush, through the window"),
            (Work::AddToOneCounter, false, "Fetch-and-add + flush on one counter"),
        ] {
            let what = format!("{what}, {count} threads");
            scaling(survey, &what, (work, count, own_contexts), None)?;
        }
    }
    Ok(())
}

pub fn two_contexts(survey: &mut Survey<'_>, goal: Option<Goal>) -> Result<()> {
    let what = "Put + flush from two threads with a context each";
    // Long enough for the waiting rank to have fallen asleep and left its core.
    survey.with_effort(Effort::batches(30_000, 9), |survey| {
        scaling(survey, what, (Work::PutOwnWord, 2, true), goal)
    })
}

const THREAD_SPACING: usize = 1024;

fn scaling(
    survey: &mut Survey<'_>,
    what: &str,
    (work, count, own_contexts): (Work, usize, bool),
    goal: Option<Goal>,
) -> Result<()> {
    let pair = survey.team;
    Rig::with(pair, Flavor::Allocate, count * THREAD_SPACING, |rig| {
        rig.locked(|| {
            let wanted = if own_contexts && pair.rank() == 0 { count } else { 0 };
            let contexts = (0..wanted).map(|_| rig.window.context());
            let contexts = contexts.collect::<Result<Vec<_>, _>>()?;
            let access = |index: usize| contexts.get(index).map_or(&*rig.window, |it| &**it);
            let accesses: Vec<_> = (0..count).map(access).collect();
            let trial = |accesses| {
                on_origin(pair, Box::new(move |steps| in_threads(rig, accesses, work, steps)))
            };
            let baseline = ("one thread", trial(&accesses[..1]));
            survey.beside((what, trial(&accesses)), baseline, goal)?;
            Ok(contexts.into_iter().try_for_each(|context| context.close())?)
        })
    })
}

/// The time from the first thread's start to the last one's end, over the number of threads.
fn in_threads(rig: &Rig, accesses: &[&Access], work: Work, steps: u64) -> Result<Duration> {
    let (home, ready) = (sched_getcpu(), &AtomicUsize::new(0));
    let thread = |index: usize| -> Result<(Instant, Instant)> {
        let placed = place(home, index);
        ready.fetch_add(1, Ordering::Relaxed);
        spin_until(|| anyhow::Ok(ready.load(Ordering::Relaxed) == accesses.len()))?;
        placed?;
        let own = index * THREAD_SPACING;
        let word = rig.contiguous(8).through(accesses[index]);
        let mut trial = match work {
            Work::PutOwnWord => word.shifted(own, own).flushed(Transfer::put),
            Work::AddToOneCounter => {
                word.shifted(own, 0).flushed(|word| word.fetch_and_op(Op::Sum, Element::I64))
            }
        };
        let start = Instant::now();
        Ok((start, start + time(1, || trial(steps))?))
    };
    let spans = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..accesses.len()).map(|i| scope.spawn(move || thread(i))).collect();
        let joined = threads.into_iter().map(|thread| thread.join().expect("a thread panicked"));
        joined.collect::<Result<Vec<_>>>()
    })?;
    let (start, end) = spans.iter().fold(spans[0], |all, one| (all.0.min(one.0), all.1.max(one.1)));
    Ok((end - start) / accesses.len() as u32)
}

/// Moves this thread `index` CPUs on from `home`, among those of the launcher, which may have
/// bound the whole rank to one core.
fn place(home: usize, index: usize) -> Result<()> {
    // The kernel cuts the request down to the CPUs that the job may use.
    sched_setaffinity(None, &sched_getaffinity(rustix::process::getppid())?)?;
    let allowed = sched_getaffinity(None)?;
    let onward = (home..CpuSet::MAX_CPU).chain(0..home).filter(|&cpu| allowed.is_set(cpu));
    let mut own = CpuSet::new();
    own.set(onward.cycle().nth(index).unwrap_or(home));
    Ok(sched_setaffinity(None, &own)?)
}
