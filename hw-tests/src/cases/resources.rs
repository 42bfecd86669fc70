//! Memory, descriptors and mappings: bounded, given back, and refused cleanly.

use rma_core::raw::{Assert, Hints, Window};
use rma_core::{Element, Op};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::harness::process::{Footprint, memory_field};
use crate::harness::{
    Case, Effort, Flavor, Issue, Job, Mode, Outcome, allocations_during, at, case, refused,
};

pub(super) const CASES: &[Case] = &[
    case!(small_operations_allocate_nothing).counts_allocations(),
    case!(a_million_gets_between_fences),
    case!(more_than_the_machine_can_back).on(&[Flavor::Allocate, Flavor::Shared]),
    case!(windows_until_refused).once().owns_process(),
    case!(windows_come_and_go),
    case!(post_and_wait_for_long),
];

/// Runs `body` `rounds` times. The first tenth fill the pools; after them nothing may grow.
#[track_caller]
fn stays_flat(job: &Job, rounds: usize, mut body: impl FnMut(usize) -> Outcome) -> Outcome {
    let warm = rounds.div_ceil(10);
    (0..warm).try_for_each(&mut body)?;
    let before = Footprint::measure()?;
    (warm..rounds).try_for_each(&mut body)?;
    let after = Footprint::measure()?;
    // Other ranks' threads, which allocate as they please, would be counted too.
    let flat = after.is_flat_since(&before, 2 << 20, job.size) || !job.owns_process;
    job.check(flat, format_args!("{after:?} to be like {before:?}"));
    Ok(())
}

/// Pools grow to the deepest backlog that timing has produced so far, so one clean run in a few
/// shows the steady state.
fn small_operations_allocate_nothing(job: &Job) -> Outcome {
    let window = job.window(64)?;
    let (data, old, right) = (window.buffer(&[1_u64]), window.zeroed(8), job.right());
    let mut fewest = u64::MAX;
    window.passive(|| {
        for _ in 0..5 {
            job.team.barrier()?;
            let round = |_| -> Outcome {
                window.put(data, at(right, 0))?;
                window.accumulate(data, at(right, 8), Op::Sum, Element::U64)?;
                window.put_notify(data, at(right, 16), 0)?;
                window.wait_request(window.get(old, at(right, 24))?)?;
                window.fetch(Op::Sum, 1_u64, at(right, 32))?;
                window.swap(0_u64, 1, at(right, 40))?;
                window.flush(right)?;
                Ok(())
            };
            let mut outcome = Ok(());
            let rounds = &mut || outcome = (0..job.rounds(400)).try_for_each(round);
            fewest = fewest.min(allocations_during(rounds));
            outcome?;
        }
        Ok(())
    })?;
    job.check_eq("the number of allocations", fewest, 0);
    window.free()
}

fn a_million_gets_between_fences(job: &Job) -> Outcome {
    let gets = if job.rank == 0 { job.rounds(1_000_000) } else { 0 };
    let window = job.window(4 * 1000)?;
    window.local().write(&Vec::from_iter(0..1000_u32));
    let results = window.buffer(&vec![u32::MAX; gets]);
    let before = Footprint::measure()?;
    window.ring_epoch(Mode::Fence, || {
        for index in 0..gets {
            window.get(results.cell::<u32>(index), at(job.last(), 4 * (index % 1000)))?;
        }
        Ok(())
    })?;
    let growth = Footprint::measure()?.resident.saturating_sub(before.resident);
    let bounded = growth <= job.runtime().settings().eager_memory || !job.owns_process;
    job.check(bounded, format_args!("bounded memory, not {growth} bytes more"));
    let expected: Vec<_> = (0..1000_u32).cycle().take(gets).collect();
    job.check_all("the values got", &results.read(), &expected);
    window.free()
}

fn more_than_the_machine_can_back(job: &Job) -> Outcome {
    let memory = |field| memory_field("/proc/meminfo", field);
    let machine = memory("MemTotal")? + memory("SwapTotal")?;
    for len in [2 * machine, usize::MAX / 2] {
        let len = if job.rank == job.last() { len } else { 64 };
        let window = match job.flavor {
            Flavor::Shared => Window::allocate_shared(&job.team, len, 1, Hints::default()),
            _ => Window::allocate(&job.team, len, 1, Hints::default()),
        };
        refused!(job, window, OutOfMemory, "memory");
    }
    job.window(64)?.free()
}

/// The address space runs out, since the machine's memory is not the suite's to exhaust.
fn windows_until_refused(job: &Job) -> Outcome {
    const LEN: usize = 16 << 20;
    let original = getrlimit(Resource::As);
    if job.rank == job.last() {
        let limit = memory_field("/proc/self/status", "VmSize")? + 5 * LEN / 2;
        setrlimit(Resource::As, Rlimit { current: Some(limit as u64), ..original })?;
    }
    let len = if job.rank == job.last() { LEN } else { 64 };
    for _ in 0..2 {
        let mut windows = Vec::new();
        let refusal = loop {
            match Window::allocate(&job.team, len, 1, Hints::default()) {
                Ok(window) => windows.push(window),
                refusal => break refusal,
            }
        };
        refused!(job, refusal, OutOfMemory);
        job.check(!windows.is_empty(), "room for a window");
        windows.into_iter().try_for_each(|window| window.free().map_err(|(_, error)| error))?;
    }
    Ok(setrlimit(Resource::As, original)?)
}

fn windows_come_and_go(job: &Job) -> Outcome {
    let large = if job.effort == Effort::Quick { 1 << 16 } else { 3 << 20 };
    stays_flat(job, job.rounds(10_000).div_ceil(job.size.div_ceil(2)), |round| {
        let window = job.window(if round % 100 == 0 { large } else { 4096 })?;
        window.fence(Assert::NO_PRECEDE)?;
        window.put(window.buffer(&[round]), at(job.right(), 0))?;
        window.fence(Assert::NO_SUCCEED)?;
        job.check_eq("the value put", window.local().load(0), round);
        window.free()
    })
}

fn post_and_wait_for_long(job: &Job) -> Outcome {
    let window = job.window(8)?;
    let value = window.zeroed(8);
    stays_flat(job, job.rounds(100_000).div_ceil(job.size.div_ceil(2)), |round| {
        value.store(0, round);
        window.ring_epoch(Mode::PostStart, || {
            Ok(window.put(value, at(job.right(), 0)).map(drop)?)
        })?;
        job.check_eq("the value put", window.local().load(0), round);
        Ok(())
    })?;
    window.free()
}
