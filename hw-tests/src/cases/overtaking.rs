//! Work that takes different ways must not overtake where the model orders it.

use std::thread::sleep;

use rma_core::raw::LockMode::{Exclusive, Shared};

use crate::harness::{Case, Flavor, Issue, Job, NONE, Outcome, PAUSE, at, case};

pub(super) const CASES: &[Case] = &[
    case!(a_fence_completes_gets_into_the_window).ranks(2),
    case!(order_keeps_a_put_behind_a_get),
    case!(a_fence_keeps_a_get_behind_a_put).on(&[Flavor::Create]),
    case!(locks_in_one_order_do_not_deadlock).ranks(2),
    case!(a_region_is_attached_again_under_a_lock).on(Flavor::DYNAMIC).ranks(2),
];

/// Enough to go by rdma on every path.
const LARGE: usize = 256 << 10;

/// The last rank fetches a word into its window, from which rank 0 takes it in the next epoch.
fn a_fence_completes_gets_into_the_window(job: &Job) -> Outcome {
    let window = job.window(LARGE)?;
    let seen = window.zeroed(LARGE);
    for round in 1..=job.rounds(400).max(10) {
        window.local().store(1, round);
        window.fence(NONE)?;
        if job.rank == job.last() {
            window.get(window.local().cell::<usize>(0), at(0, 8))?;
        }
        window.fence(NONE)?;
        if job.rank == 0 {
            window.get(seen, at(job.last(), 0))?;
        }
        window.fence(NONE)?;
        if job.rank == 0 {
            job.check_eq("the word passed back", seen.load(0), round);
        }
    }
    window.free()
}

fn order_keeps_a_put_behind_a_get(job: &Job) -> Outcome {
    let window = job.window(LARGE)?;
    let (data, old, right) = (window.zeroed(LARGE), window.zeroed(8), job.right());
    window.passive(|| {
        for round in 1..=4_usize {
            data.store(0, round);
            window.get(old, at(right, 0))?;
            window.order(right)?;
            window.put(data, at(right, 0))?;
            window.flush(right)?;
            job.check_eq("the value before the put", old.load(0), round - 1);
        }
        Ok(())
    })?;
    window.free()
}

/// Two ranks fence without a flush, and `order` never has one.
fn a_fence_keeps_a_get_behind_a_put(job: &Job) -> Outcome {
    let window = job.window(LARGE)?;
    let (data, seen, right) = (window.zeroed(LARGE), window.zeroed(LARGE), job.right());
    window.fence(NONE)?;
    for round in 1..=job.rounds(2000).max(20) {
        data.store(0, round);
        window.put(data, at(right, 0))?;
        if round % 2 == 0 { window.fence(NONE) } else { window.order(right) }?;
        window.get(seen, at(right, 0))?;
        window.fence(NONE)?;
        job.check_eq("the value after the put", seen.load(0), round);
    }
    window.free()
}

/// Each of the two ranks would get its own lock at once, and the other's never.
fn locks_in_one_order_do_not_deadlock(job: &Job) -> Outcome {
    let (window, targets, rounds) = (job.window(8)?, [0, job.last()], job.rounds(200).max(4));
    for _ in 0..rounds {
        job.team.barrier()?;
        targets.iter().try_for_each(|&target| window.lock(target, Exclusive, NONE))?;
        for target in targets {
            let count: usize = window.read(at(target, 0))?;
            window.write(&[count + 1], at(target, 0))?;
        }
        targets.iter().try_for_each(|&target| window.unlock(target))?;
    }
    job.team.barrier()?;
    let expected = if targets.contains(&job.rank) { rounds * job.size } else { 0 };
    job.check_eq("the count", window.local().load(0), expected);
    window.free()
}

/// The origin is already waiting for the lock when the region's key dies.
fn a_region_is_attached_again_under_a_lock(job: &Job) -> Outcome {
    let (window, target) = (job.window(LARGE)?, job.last());
    if job.rank == target {
        window.lock(target, Exclusive, NONE)?;
    }
    job.team.barrier()?;
    if job.rank == target {
        sleep(PAUSE);
        window.detach(window.local().base())?;
        window.attach(window.local())?;
        window.unlock(target)?;
    } else if job.rank == 0 {
        window.lock(target, Shared, NONE)?;
        window.put(window.buffer(&vec![7_u8; LARGE]), at(target, 0))?;
        window.unlock(target)?;
    }
    job.team.barrier()?;
    if job.rank == target {
        job.check_all("the window", &window.local().read(), &vec![7_u8; LARGE]);
    }
    window.free()
}
