//! Attaching and detaching. Without attached memory, a displacement is an address.

use std::mem::ManuallyDrop;
use std::time::Instant;

use rma_core::{Element, Layout, Op};

use crate::harness::{
    Case, Fixture, Flavor, Issue, Job, NONE, Outcome, PAUSE, View, at, case, refused,
};

pub(super) const CASES: &[Case] = &[
    case!(many_regions_to_a_page).on(Flavor::DYNAMIC),
    case!(a_layout_spans_regions).on(Flavor::DYNAMIC),
    case!(a_detached_region_gives_an_error).on(Flavor::DYNAMIC),
    case!(one_address_is_attached_again).on(Flavor::DYNAMIC),
    case!(detaching_needs_no_call_by_origins).on(Flavor::DYNAMIC),
    case!(a_detach_stops_a_stream_of_puts).on(Flavor::DYNAMIC).among_neighbours(),
    case!(overlapping_attaches_are_refused).on(Flavor::DYNAMIC),
];

/// A window with nothing attached, memory for it, and the right neighbour's address for that.
fn unattached<'a>(job: &Job, window: &'a Fixture, len: usize) -> Outcome<(View<'a>, usize)> {
    let memory = window.adopt(job.flavor.block(&job.team, len)?);
    Ok((memory, right_address(job, window, memory)?))
}

fn right_address(job: &Job, window: &Fixture, memory: View<'_>) -> Outcome<usize> {
    let address = job.team.allgather(&[memory.base().addr()])?[job.right()];
    Ok(address.wrapping_sub(window.base_of(job.right())))
}

fn many_regions_to_a_page(job: &Job) -> Outcome {
    let regions = job.rounds(10_000).max(100);
    let window = job.window(0)?;
    let (memory, remote) = unattached(job, &window, 16 * regions)?;
    let region = |index: usize| memory.cell::<u64>(2 * index);
    (0..regions).try_for_each(|index| window.attach(region(index)))?;
    let values = window.buffer(&Vec::from_iter(1..=regions));
    window.passive(|| {
        for index in 0..regions {
            window.put(values.cell::<u64>(index), at(job.right(), remote + 16 * index))?;
        }
        Ok(())
    })?;
    let expected: Vec<_> = (1..=regions).flat_map(|value| [value, 0]).collect();
    job.check_all("the memory", &memory.read(), &expected);
    // Freeing the window detaches the other half.
    (0..regions / 2).try_for_each(|index| window.detach(region(2 * index).base()))?;
    window.free()
}

/// MPI lets one datatype name several regions, with unattached memory between them.
fn a_layout_spans_regions(job: &Job) -> Outcome {
    let window = job.window(0)?;
    let (memory, remote) = unattached(job, &window, 48)?;
    (0..3).try_for_each(|index| window.attach(memory.cell::<u64>(2 * index)))?;
    let layout = Layout::contiguous(8).strided(3, 1, 16)?;
    let (values, seen) = (window.buffer(&[1_u64, 2, 3]), window.zeroed(24));
    window.passive(|| {
        let to = at(job.right(), remote).through(&layout);
        window.put(values, to)?;
        window.flush(job.right())?;
        window.get_accumulate(values, seen, to, Op::Sum, Element::U64)?;
        Ok(())
    })?;
    job.check_all("the old values", &seen.read(), &[1_u64, 2, 3]);
    job.check_all("the memory", &memory.read(), &[2_u64, 0, 4, 0, 6, 0]);
    window.free()
}

fn a_detached_region_gives_an_error(job: &Job) -> Outcome {
    const LEN: usize = 256 << 10;
    let window = job.window(0)?;
    let (memory, remote) = unattached(job, &window, LEN)?;
    let (to, data) = (at(job.right(), remote), window.buffer(&vec![1_u8; LEN]));
    // Only the target may know, so the error can come as late as the flush.
    let flushed = |issued: rma_core::Result<_>| issued.and_then(|_| window.flush(job.right()));
    for _ in 0..2 {
        window.attach(memory)?;
        window.passive(|| Ok(flushed(window.put(data, to))?))?;
        job.check_all("the memory", &memory.read::<u8>(), &data.read());
        window.detach(memory.base())?;
        memory.fill(0);
        window.passive(|| {
            for data in [data.bytes(0..8), data] {
                let add = || window.accumulate(data, to, Op::Sum, Element::U8);
                refused!(job, flushed(window.put(data, to)), Detached);
                refused!(job, flushed(window.get(data, to)), Detached);
                refused!(job, flushed(add()), Detached);
            }
            Ok(())
        })?;
        job.check_all("the memory", &memory.read(), &vec![0_u8; LEN]);
        job.check_all("the buffer", &data.read(), &vec![1_u8; LEN]);
    }
    window.free()
}

/// Allocators hand a freed address out again, for large blocks with new pages behind it.
fn one_address_is_attached_again(job: &Job) -> Outcome {
    let window = job.window(0)?;
    window.lock_all(NONE)?;
    for (len, used) in [(64, 64), (256 << 10, 256 << 10), (33 << 20, 256 << 10)] {
        let seen = window.zeroed(used);
        for round in 1..=3_u8 {
            let len = if job.flavor == Flavor::Dynamic { len } else { used };
            // An early return must not free what is still attached.
            let block = ManuallyDrop::new(job.flavor.block(&job.team, len)?);
            let memory = block.view().bytes(0..used);
            memory.fill(round);
            window.attach(memory)?;
            let remote = at(job.right(), right_address(job, &window, memory)?);
            window.wait_request(window.get(seen, remote)?)?;
            job.check_all("the data got", &seen.read(), &vec![round; used]);
            window.write(&vec![!round; used], remote)?;
            window.flush(job.right())?;
            job.team.barrier()?;
            job.check_all("the data put", &memory.read(), &vec![!round; used]);
            window.detach(memory.base())?;
            drop(ManuallyDrop::into_inner(block));
        }
    }
    window.unlock_all()?;
    window.free()
}

/// Rank 0 has used the region, and then makes no call until it is told of the detach.
fn detaching_needs_no_call_by_origins(job: &Job) -> Outcome {
    let (window, signal) = (job.window(256 << 10)?, job.window(1)?);
    let target = job.last();
    window.passive(|| {
        window.get(window.zeroed(256 << 10), at(target, 0))?;
        Ok(())
    })?;
    signal.passive(|| {
        if job.rank == target {
            window.detach(window.local().base())?;
            signal.write(&[1_u8], at(0, 0))?;
            signal.flush(0)?;
        }
        while job.rank == 0 && signal.local().load::<u8>(0) == 0 {
            std::thread::yield_now();
        }
        Ok(())
    })?;
    signal.free()?;
    window.free()
}

/// Rank 0 puts for long enough to be spared the gate's lock, and until it is refused.
fn a_detach_stops_a_stream_of_puts(job: &Job) -> Outcome {
    const PUTS: u64 = 5000;
    let (window, target) = (job.window(8)?, 1);
    let (is_target, began) = (job.rank == target, Instant::now());
    window.passive(|| {
        if is_target {
            while window.local().load::<u64>(0) < PUTS || began.elapsed() < 2 * PAUSE {
                window.sync()?;
                std::thread::yield_now();
            }
            window.detach(window.local().base())?;
            window.local().fill(0);
        } else if job.rank == 0 {
            let stream = (1_u64..).try_for_each(|count| {
                window.write(&[count], at(target, 0))?;
                if count % 100 == 0 { window.flush(target) } else { Ok(()) }
            });
            refused!(job, stream, Detached | Remote);
            // Puts that were under way are refused too.
            let _ = window.flush(target);
        }
        Ok(())
    })?;
    if is_target {
        job.check_eq("the detached memory", window.local().load(0), 0_u64);
    }
    window.free()
}

fn overlapping_attaches_are_refused(job: &Job) -> Outcome {
    let window = job.window(0)?;
    let (memory, remote) = unattached(job, &window, 96)?;
    window.attach(memory.bytes(32..64))?;
    for overlap in [32..64, 0..33, 63..96, 40..48, 0..96] {
        refused!(job, window.attach(memory.bytes(overlap)), Attach, "overlap");
    }
    for unattached in [0, 40] {
        let base = memory.bytes(unattached..96).base();
        refused!(job, window.detach(base), Attach, format!("{:x}", base.addr()));
    }
    window.attach(memory.bytes(0..32))?;
    window.passive(|| {
        let beyond = window.write(&[2_u64; 2], at(job.right(), remote + 56));
        refused!(job, beyond.and_then(|()| window.flush(job.right())), Detached);
        Ok(window.write(&[1_u64], at(job.right(), remote + 32))?)
    })?;
    let expected = [0_u64, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0];
    job.check_all("the memory", &memory.read(), &expected);
    window.free()
}
