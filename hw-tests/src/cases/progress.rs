//! Ranks that compute or sleep instead of calling the engine.

use std::hint::spin_loop;
use std::thread::sleep;
use std::time::Duration;

use rma_core::raw::LockMode;
use rma_core::{Element, Layout, Op};

use crate::harness::{Case, Flavor, Issue, Job, NONE, Outcome, at, case};

pub(super) const CASES: &[Case] = &[
    case!(a_busy_target_is_served).ranks(2),
    case!(a_batch_leaves_without_another_call).ranks(2),
    case!(mapped_windows_need_no_target),
];

/// The target computes, without a call, until the origin has finished and says so.
fn a_busy_target_is_served(job: &Job) -> Outcome {
    let window = job.window(8 * 32)?;
    window.local().store(1, 42_u64);
    job.team.barrier()?;
    let target = job.last();
    if job.rank == target {
        while window.local().load::<u8>(0) == 0 {
            spin_loop();
        }
    } else if job.rank == 0 {
        let (ones, seen) = (window.buffer(&[1_u64; 8]), window.zeroed(8));
        let column = Layout::contiguous(8).strided(8, 1, 16)?;
        window.lock(target, LockMode::Exclusive, NONE)?;
        window.get(seen, at(target, 8))?;
        window.accumulate(ones.cell::<u64>(0), at(target, 16), Op::Max, Element::U64)?;
        window.put(ones, at(target, 64).through(&column))?;
        window.unlock(target)?;
        job.check_eq("the value got", seen.load(0), 42_u64);
        window.lock(target, LockMode::Exclusive, NONE)?;
        window.write(&[1_u8], at(target, 0))?;
        window.unlock(target)?;
    }
    job.team.barrier()?;
    if job.rank == target {
        job.check_eq("the maximum", window.local().load(2), 1_u64);
        let column = window.local().bytes(64..192).read();
        job.check_all("the column", &column, &[1_u64, 0].repeat(8));
    }
    window.free()
}

fn a_batch_leaves_without_another_call(job: &Job) -> Outcome {
    let window = job.window(8)?;
    let one = window.buffer(&[1_u8]);
    window.passive(|| {
        window.accumulate(one, at(job.right(), 0), Op::Sum, Element::U8)?;
        window.put(one, at(job.left(), 1))?;
        while window.local().load::<[u8; 2]>(0) != [1, 1] {
            sleep(Duration::from_micros(200));
        }
        Ok(())
    })?;
    window.free()
}

fn mapped_windows_need_no_target(job: &Job) -> Outcome {
    let window = job.window(8)?;
    for rank in 0..job.size {
        let expected = match job.flavor {
            Flavor::Allocate | Flavor::Shared | Flavor::CreateMapped => {
                job.team.node_of(rank) == job.team.node_of(job.rank)
            }
            Flavor::Create => rank == job.rank,
            Flavor::Dynamic | Flavor::DynamicMapped => false,
        };
        let mapped = window.mapped(rank)?.is_some();
        job.check_eq(format_args!("whether rank {rank} is mapped"), mapped, expected);
        let independent = window.progresses_without_target(rank)?;
        job.check(independent || !mapped, format_args!("mapped rank {rank} to be independent"));
    }
    window.free()
}
