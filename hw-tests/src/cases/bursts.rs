//! Many like operations in a row, which share records and take no locks.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rma_core::raw::LockMode;
use rma_core::{Element, Op};

use crate::harness::{Case, Issue, Job, Mode, NONE, Outcome, PAUSE, at, case, refused};

pub(super) const CASES: &[Case] = &[
    case!(bursts_of_every_size_arrive_whole),
    case!(a_burst_keeps_its_order_and_its_bounds),
    case!(a_burst_waits_for_its_lock).ranks(2),
    case!(a_lone_origin_is_interrupted).ranks(2),
];

/// More than one record holds.
const BURST: usize = 300;

/// Each is put in reverse order, added to and got back, into buffers with a gap now and then.
fn bursts_of_every_size_arrive_whole(job: &Job) -> Outcome {
    let sizes = [1, 8, 24, 256, 257];
    for (size, mode) in sizes.into_iter().zip(Mode::ALL) {
        let (window, right) = (job.window(BURST * size)?, job.right());
        let bytes = Vec::from_iter((0..BURST * size).map(|index| (index % 101) as u8));
        let (data, seen) = (window.buffer(&bytes), window.zeroed(2 * BURST * size));
        let item = |index: usize| index * size..(index + 1) * size;
        let place = |index: usize| at(right, (BURST - 1 - index) * size);
        let burst = |issue: &dyn Fn(usize) -> rma_core::Result<_>| {
            window.ring_epoch(mode, || Ok((0..BURST).try_for_each(|index| issue(index).map(drop))?))
        };
        burst(&|index| window.put(data.bytes(item(index)), place(index)))?;
        burst(&|index| {
            window.accumulate(data.bytes(item(index)), place(index), Op::Sum, Element::U8)
        })?;
        burst(&|index| window.get(seen.bytes(item(index + index / 100)), place(index)))?;
        let mut expected = vec![0; 2 * BURST * size];
        for index in 0..BURST {
            let doubled = bytes[item(index)].iter().map(|byte| 2 * byte);
            expected.splice(item(index + index / 100), doubled);
        }
        job.check_all("the bytes got", &seen.read(), &expected);
        window.free()?;
    }
    Ok(())
}

fn a_burst_keeps_its_order_and_its_bounds(job: &Job) -> Outcome {
    let (window, right) = (job.window(8)?, job.right());
    let values = window.buffer(&Vec::from_iter(0..BURST as u64));
    let replace = |index, offset| {
        window.accumulate(values.cell::<u64>(index), at(right, offset), Op::Replace, Element::U64)
    };
    window.passive(|| {
        for index in 0..BURST {
            replace(index, 0)?;
            if index % 50 == 49 {
                refused!(job, replace(0, 8), Range | Detached);
                job.check_eq(
                    "the last value",
                    window.fetch(Op::NoOp, 0, at(right, 0))?,
                    index as u64,
                );
            }
        }
        Ok(())
    })?;
    window.free()
}

fn a_burst_waits_for_its_lock(job: &Job) -> Outcome {
    let (window, target) = (job.window(8)?, job.last());
    let one = window.buffer(&[1_u64]);
    if job.rank == target {
        window.lock(target, LockMode::Exclusive, NONE)?;
    }
    job.team.barrier()?;
    if job.rank == target {
        sleep(PAUSE);
        job.check_eq("the sum under the lock", window.local().load(0), 0_u64);
        window.unlock(target)?;
    } else if job.rank == 0 {
        window.lock(target, LockMode::Shared, NONE)?;
        for _ in 0..20 * BURST {
            window.accumulate(one, at(target, 0), Op::Sum, Element::U64)?;
        }
        window.unlock(target)?;
    }
    job.team.barrier()?;
    if job.rank == target {
        job.check_eq("the sum", window.local().load(0), 20 * BURST);
    }
    window.free()
}

/// Rank 0 adds for long enough to be spared the locks, while the owner joins in now and then.
fn a_lone_origin_is_interrupted(job: &Job) -> Outcome {
    let (window, target) = (job.window(8 * 64)?, job.last());
    let ones = window.buffer(&[1_u64; 64]);
    let duration = Duration::from_millis(job.rounds(1000) as u64).max(5 * PAUSE);
    let mut added = [0_u64];
    window.passive(|| {
        let began = Instant::now();
        while added == [0] || began.elapsed() < duration {
            if job.rank != 0 {
                sleep(PAUSE / 4);
            }
            for _ in 0..if job.rank == 0 { BURST } else { 1 } {
                window.accumulate(ones, at(target, 0), Op::Sum, Element::U64)?;
                added[0] += 1;
            }
            window.flush(target)?;
        }
        Ok(())
    })?;
    job.team.allreduce(&mut added, Op::Sum)?;
    if job.rank == target {
        job.check_all("the sums", &window.local().read(), &[added[0]; 64]);
    }
    window.free()
}
