//! Windows used from several threads.

use rma_core::Op;
use rma_core::raw::LockMode;

use crate::harness::{Case, Issue, Job, Mode, NONE, Outcome, at, case};

pub(super) const CASES: &[Case] = &[
    case!(threads_share_a_window),
    case!(threads_have_contexts),
    case!(threads_share_an_exclusive_lock),
    case!(threads_lock_different_targets),
    case!(threads_run_collectives_on_their_own_teams),
];

const THREADS: usize = 4;

/// Adds 1 to every rank's counter in each round.
fn add_in_rotation(job: &Job, issuer: &impl Issue, thread: usize, rounds: usize) -> Outcome {
    for turn in 0..rounds * job.size {
        let target = (job.rank + thread + turn) % job.size;
        issuer.fetch(Op::Sum, 1_u64, at(target, 0))?;
        issuer.access().flush(target)?;
    }
    Ok(())
}

fn count_in_rotation(job: &Job, contexts: bool) -> Outcome {
    let window = job.window(8)?;
    let rounds = job.rounds(1000).div_ceil(job.size);
    window.passive(|| {
        job.threads(THREADS, |thread| {
            if !contexts {
                return add_in_rotation(job, &window, thread, rounds);
            }
            let context = window.context()?;
            add_in_rotation(job, &context, thread, rounds)?;
            Ok(context.close()?)
        });
        Ok(())
    })?;
    job.check_eq("the count", window.local().load(0), THREADS * rounds * job.size);
    window.free()
}

fn threads_share_a_window(job: &Job) -> Outcome {
    count_in_rotation(job, false)
}

fn threads_have_contexts(job: &Job) -> Outcome {
    count_in_rotation(job, true)
}

/// An exclusive lock keeps other ranks out, but not the holder's other threads.
fn threads_share_an_exclusive_lock(job: &Job) -> Outcome {
    let window = job.window(8 * 512)?;
    let (ones, rounds) = (window.buffer(&[1_u64; 512]), job.rounds(2000));
    window.ring_epoch(Mode::Lock(LockMode::Exclusive), || {
        job.threads(THREADS, |_| {
            for _ in 0..rounds {
                window.accumulate(ones, at(job.right(), 0), Op::Sum, rma_core::Element::U64)?;
            }
            Ok(())
        });
        Ok(())
    })?;
    job.check_all("the sums", &window.local().read(), &[THREADS * rounds; 512]);
    window.free()
}

fn threads_lock_different_targets(job: &Job) -> Outcome {
    let window = job.window(8)?;
    let (targets, rounds) = (job.size.min(THREADS), job.rounds(200));
    job.threads(targets, |target| {
        for _ in 0..rounds {
            window.lock(target, LockMode::Exclusive, NONE)?;
            let count: usize = window.read(at(target, 0))?;
            window.write(&[count + 1], at(target, 0))?;
            window.unlock(target)?;
        }
        Ok(())
    });
    job.team.barrier()?;
    let expected = if job.rank < targets { rounds * job.size } else { 0 };
    job.check_eq("the count", window.local().load(0), expected);
    window.free()
}

fn threads_run_collectives_on_their_own_teams(job: &Job) -> Outcome {
    let jobs = [job.on(job.team.duplicate()?), job.on(job.team.duplicate()?)];
    job.threads(jobs.len(), |thread| {
        for round in 0..job.rounds(100) {
            let window = jobs[thread].window(16)?;
            window.ring_epoch(Mode::Fence, || {
                window.put(window.buffer(&[thread, round]), at(job.right(), 0))?;
                Ok(())
            })?;
            job.check_all("the window", &window.local().read(), &[thread, round]);
            window.free()?;
        }
        Ok(())
    });
    Ok(())
}
