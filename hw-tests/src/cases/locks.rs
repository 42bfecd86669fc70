//! Passive-target synchronisation: locks and flushes.

use std::thread::sleep;

use rma_core::raw::Assert;
use rma_core::raw::LockMode::{Exclusive, Shared};

use crate::harness::{Case, Issue, Job, NONE, Outcome, PAUSE, at, case};

pub(super) const CASES: &[Case] = &[
    case!(exclusive_locks_exclude),
    case!(shared_locks_overlap),
    case!(readers_never_see_a_writer_at_work).ranks(2),
    case!(unlock_races_lock_all).ranks(2),
    case!(lock_all_survives_exclusive_locks_everywhere).ranks(2),
    case!(a_queued_lock_blocks_nobody_else).ranks(2),
    case!(unchecked_locks),
    case!(flush_shows_data_to_third_parties).ranks(2),
    case!(flush_orders_stores_before_loads).ranks(2),
];

/// The owner takes part with plain loads and stores, so its lock must be held on return.
fn exclusive_locks_exclude(job: &Job) -> Outcome {
    let window = job.window(8)?;
    let rounds = job.rounds(1000);
    for _ in 0..rounds {
        window.lock(0, Exclusive, NONE)?;
        if job.rank == 0 {
            let count: usize = window.local().load(0);
            job.runtime().progress();
            window.local().store(0, count + 1);
        } else {
            let count: usize = window.read(at(0, 0))?;
            window.write(&[count + 1], at(0, 0))?;
        }
        window.unlock(0)?;
    }
    job.team.barrier()?;
    if job.rank == 0 {
        job.check_eq("the count", window.local().load(0), rounds * job.size);
    }
    window.free()
}

fn shared_locks_overlap(job: &Job) -> Outcome {
    let window = job.window(8)?;
    window.local().store(0, 100 + job.rank);
    job.team.barrier()?;
    for target in 0..job.size {
        window.lock(target, Shared, NONE)?;
        job.check_eq("the value got", window.read(at(target, 0))?, 100 + target);
    }
    job.team.barrier()?;
    (0..job.size).try_for_each(|target| window.unlock(target))?;
    window.free()
}

/// The halves are large and small by turns, so writers go both eagerly and by RDMA.
fn readers_never_see_a_writer_at_work(job: &Job) -> Outcome {
    const HALF: usize = 32 << 10;
    let window = job.window(2 * HALF)?;
    let (value, seen) = (window.zeroed(HALF), window.zeroed(2 * HALF));
    for round in 0..job.rounds(600) {
        let len = if round % 4 < 2 { 8 } else { HALF };
        if (round + job.rank).is_multiple_of(2) {
            value.store(0, round * job.size + job.rank);
            window.lock(0, Exclusive, NONE)?;
            window.put(value.bytes(0..len), at(0, 0))?;
            window.put(value.bytes(0..8), at(0, HALF))?;
            window.unlock(0)?;
        } else {
            window.lock(0, Shared, NONE)?;
            window.get(seen.bytes(0..8), at(0, 0))?;
            window.get(seen.bytes(8..8 + len), at(0, HALF))?;
            window.unlock(0)?;
            job.check_eq("the second half", seen.load::<u64>(1), seen.load(0));
        }
    }
    window.free()
}

fn unlock_races_lock_all(job: &Job) -> Outcome {
    let window = job.window(8)?;
    let last = job.last();
    // The ranks in between would only slow the race down.
    let racing = job.rank == 0 || job.rank == last;
    let pair = job.team.split(racing.then_some(0), 0)?;
    for round in 0..job.rounds(10_000) {
        let Some(pair) = &pair else { break };
        let target = [0, last][round % 2];
        if job.rank == 0 {
            window.lock(target, Exclusive, NONE)?;
            window.write(&[round], at(target, 0))?;
            window.flush(target)?;
            pair.barrier()?;
            window.unlock(target)?;
        } else {
            pair.barrier()?;
            window.lock_all(NONE)?;
            job.check_eq("the value got", window.read(at(target, 0))?, round);
            window.unlock_all()?;
        }
        pair.barrier()?;
    }
    window.free()
}

/// Lock-all reaches its targets in opposite orders while writers queue at each of them.
fn lock_all_survives_exclusive_locks_everywhere(job: &Job) -> Outcome {
    let window = job.window(8)?;
    for round in 0..job.rounds(1000) {
        let first = (job.rank / 2 + round) % 2;
        let targets = [first, 1 - first].map(|end| end * job.last());
        if job.rank.is_multiple_of(2) {
            window.lock_all(NONE)?;
            for target in targets {
                job.check_eq("the value got", window.read(at(target, 0))?, 0_u64);
            }
            window.unlock_all()?;
        } else {
            window.lock(targets[0], Exclusive, NONE)?;
            for value in [1_u64, 0] {
                window.write(&[value], at(targets[0], 0))?;
                window.flush(targets[0])?;
            }
            window.unlock(targets[0])?;
        }
    }
    window.free()
}

/// One thread piles operations up behind a lock. The lock's holder will not let go before another
/// thread of that rank has got through on a second window.
fn a_queued_lock_blocks_nobody_else(job: &Job) -> Outcome {
    const CELLS: usize = 4000;
    let (locked, free) = (job.window(8 * CELLS)?, job.window(8)?);
    let target = job.size / 2;
    if job.rank == job.last() {
        locked.lock(target, Exclusive, NONE)?;
        locked.read::<u64>(at(target, 0))?;
    }
    free.passive(|| {
        if job.rank == 0 {
            job.threads(2, |thread| {
                if thread == 0 {
                    let one = locked.buffer(&[1_u64]);
                    locked.lock(target, Exclusive, NONE)?;
                    for cell in 0..CELLS {
                        locked.put(one, at(target, 8 * cell))?;
                    }
                    return Ok(locked.unlock(target)?);
                }
                sleep(PAUSE);
                free.read::<u64>(at(target, 0))?;
                free.put_notify(free.buffer(&[1_u64]), at(job.last(), 0), 0)?;
                Ok(free.flush(job.last())?)
            });
        } else if job.rank == job.last() {
            free.wait_notifications(0, 1)?;
            locked.write(&[2_u64; CELLS], at(target, 0))?;
            locked.unlock(target)?;
        }
        Ok(())
    })?;
    if job.rank == target {
        job.check_all("the window", &locked.local().read(), &[1_u64; CELLS]);
    }
    locked.free()?;
    free.free()
}

fn unchecked_locks(job: &Job) -> Outcome {
    let window = job.window(24)?;
    let right = job.right();
    for (cell, mode) in [Exclusive, Shared].into_iter().enumerate() {
        window.lock(right, mode, Assert::NO_CHECK)?;
        window.write(&[7_u64], at(right, 8 * cell))?;
        window.unlock(right)?;
        job.team.barrier()?;
    }
    window.lock_all(Assert::NO_CHECK)?;
    window.write(&[7_u64], at(right, 16))?;
    window.unlock_all()?;
    job.team.barrier()?;
    // They must have left the lock free.
    window.lock(job.rank, Exclusive, NONE)?;
    window.sync()?;
    job.check_all("the window", &window.local().read(), &[7_u64; 3]);
    window.unlock(job.rank)?;
    window.free()
}

/// The news of each flush goes round by another rank, so no connection's order can stand in for it.
fn flush_shows_data_to_third_parties(job: &Job) -> Outcome {
    const WORDS: usize = 4096;
    let window = job.window(8 * WORDS)?;
    let (data, nothing) = (window.zeroed(8 * WORDS), window.zeroed(0));
    let (witness, target) = (job.size / 2, job.last());
    window.passive(|| {
        for round in 1..=job.rounds(1000) as u64 {
            let words = [1, 100, WORDS][round as usize % 3];
            let tell = |rank, counter| -> Outcome {
                window.put_notify(nothing, at(rank, 0), counter)?;
                Ok(window.flush(rank)?)
            };
            if job.rank == 0 {
                data.write(&vec![round; words]);
                window.put(data.bytes(0..8 * words), at(target, 0))?;
                window.flush(target)?;
                tell(witness, 0)?;
                window.wait_notifications(2, round)?;
            }
            if job.rank == witness {
                window.wait_notifications(0, round)?;
                job.check_eq("the last word", window.read(at(target, 8 * words - 8))?, round);
                tell(target, 1)?;
            }
            if job.rank == target {
                window.wait_notifications(1, round)?;
                window.sync()?;
                let seen = window.local().bytes(0..8 * words).read();
                job.check_all("the window", &seen, &vec![round; words]);
                tell(0, 2)?;
            }
        }
        Ok(())
    })?;
    window.free()
}

/// Dekker's pattern: of two ranks that each raise a flag and read the other's, one must see it.
fn flush_orders_stores_before_loads(job: &Job) -> Outcome {
    let rounds = job.rounds(4000);
    let window = job.window(rounds)?;
    let mut seen = vec![0_u8; rounds];
    let racing = job.rank == 0 || job.rank == job.last();
    let pair = job.team.split(racing.then_some(0), 0)?;
    window.passive(|| {
        let Some(pair) = &pair else { return Ok(()) };
        let other = job.last() - job.rank;
        for (round, seen) in seen.iter_mut().enumerate() {
            pair.barrier()?;
            window.write(&[1_u8], at(other, round))?;
            window.flush(other)?;
            *seen = window.local().load(round);
        }
        pair.allreduce(&mut seen, rma_core::Op::Max)?;
        job.check_all("whether either saw the flag", &seen, &vec![1; rounds]);
        Ok(())
    })?;
    window.free()
}
