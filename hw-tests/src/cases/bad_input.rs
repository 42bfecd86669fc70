//! Mistakes get an error that names the cause, write nothing, and leave the window usable.

use rma_core::raw::LockMode::{Exclusive, Shared};
use rma_core::raw::{Hints, Request, Window};
use rma_core::{Axis, Element, Error, Group, Layout, Op, Placement};

use crate::harness::{
    At, Case, Fixture, Flavor, Issue, Job, Mode, NONE, Outcome, at, case, refused,
};

pub(super) const CASES: &[Case] = &[
    case!(out_of_range),
    case!(no_such_rank),
    case!(outside_an_epoch),
    case!(epochs_that_do_not_nest),
    case!(freeing_inside_an_epoch),
    case!(undefined_reductions),
    case!(sizes_that_differ),
    case!(broken_promises),
    case!(attaching_to_a_sized_window).on(Flavor::SIZED),
    case!(one_rank_spoils_a_window).on(Flavor::SIZED),
    case!(a_shared_window_needs_one_host).once().ranks(2),
    case!(one_rank_spoils_a_collective).once(),
    case!(bad_groups_and_grids).once(),
    case!(settings_that_disagree).once().ranks(2),
];

const LEN: usize = 1000;

/// Checks that nothing was written, and that the window still works in every kind of epoch.
fn finish(job: &Job, window: Fixture) -> Outcome {
    job.team.barrier()?;
    job.check_all("the window", &window.local().read(), &[0_u8; LEN]);
    let one = window.buffer(&[1_u64]);
    let modes = Mode::ALL.into_iter();
    let modes: Vec<_> =
        modes.filter(|mode| !(mode.is_passive() && window.hints().no_locks)).collect();
    for &mode in &modes {
        window.ring_epoch(mode, || {
            window.accumulate(one, at(job.right(), 0), Op::Sum, Element::U64)?;
            Ok(())
        })?;
    }
    job.check_eq("the sum", window.local().load(0), modes.len());
    job.check_eq("the counter", window.notifications(0)?, 0);
    window.free()
}

/// Tries every operation on eight bytes.
fn attempt_each(window: &Fixture, to: At<'_>, check: impl Fn(rma_core::Result<Request>)) {
    let (data, old) = (window.buffer(&[u64::MAX]), window.zeroed(8));
    let (op, element) = (Op::Sum, Element::U64);
    check(window.put(data, to));
    check(window.put_notify(data, to, 0));
    check(window.get(old, to));
    check(window.accumulate(data, to, op, element));
    check(window.accumulate_notify(data, to, op, element, 0));
    check(window.get_accumulate(data, old, to, op, element));
    check(window.fetch_and_op(data, old, to, op, element));
    check(window.compare_and_swap([data, old, old], to, element));
}

fn out_of_range(job: &Job) -> Outcome {
    let window = job.window(LEN)?;
    let right = job.right();
    window.passive(|| {
        for offset in [LEN - 7, LEN, 1 << 40, usize::MAX - 3] {
            attempt_each(&window, at(right, offset), |issued| match job.flavor.is_dynamic() {
                // Where only the target knows what is attached, the error comes with the flush.
                true => refused!(job, issued.and_then(|_| window.flush(right)), Detached, right),
                false => refused!(job, issued, Range, right, LEN),
            });
        }
        // Only the last block lies outside, behind the end or before the start.
        let data = window.buffer(&[1_u8; 88]);
        for (offset, stride) in [(0, 100), (900, -100)] {
            let layout = Layout::contiguous(8).strided(11, 1, stride)?;
            let put = window.put(data, at(right, offset).through(&layout));
            refused!(job, put.and_then(|_| window.flush(right)), Range | Detached);
        }
        Ok(())
    })?;
    finish(job, window)
}

fn no_such_rank(job: &Job) -> Outcome {
    let window = job.window(LEN)?;
    for rank in [job.size, usize::MAX] {
        refused!(job, window.lock(rank, Shared, NONE), Rank, rank, job.size);
        refused!(job, window.post_ranks(&[0, rank], NONE), Rank | Group, rank);
        refused!(job, window.start_ranks(&[0, rank], NONE), Rank | Group, rank);
        refused!(job, window.shared_query(rank), Rank, rank);
        refused!(job, job.team.broadcast(&mut [0_u8], rank), Rank, rank);
        window.passive(|| {
            attempt_each(&window, at(rank, 0), |issued| {
                refused!(job, issued, Rank, rank, job.size)
            });
            refused!(job, window.flush(rank), Rank, rank);
            Ok(())
        })?;
    }
    refused!(job, window.post_ranks(&[0, 0], NONE), Argument | Group);
    refused!(job, window.post(&Group::range(9000..9001), NONE), Rank | Group | Argument);
    finish(job, window)
}

fn outside_an_epoch(job: &Job) -> Outcome {
    let window = job.window(LEN)?;
    let shut_out =
        |rank| attempt_each(&window, at(rank, 0), |issued| refused!(job, issued, Epoch, "epoch"));
    shut_out(job.right());
    for mode in Mode::ALL {
        window.ring_epoch(mode, || {
            if job.size > 1 && matches!(mode, Mode::PostStart | Mode::Lock(_)) {
                shut_out(job.rank);
            }
            Ok(())
        })?;
        shut_out(job.right());
    }
    refused!(job, window.unlock(job.right()), Epoch);
    refused!(job, window.unlock_all(), Epoch);
    refused!(job, window.flush(job.right()), Epoch);
    refused!(job, window.flush_local_all(), Epoch);
    refused!(job, window.complete(), Epoch);
    refused!(job, window.wait(), Epoch);
    refused!(job, window.test(), Epoch);
    refused!(job, window.context(), Epoch);
    finish(job, window)
}

fn epochs_that_do_not_nest(job: &Job) -> Outcome {
    let window = job.window(LEN)?;
    let right = job.right();
    for mode in Mode::ALL {
        window.ring_epoch(mode, || {
            // A fence opens its epoch only when an operation follows.
            window.get(window.zeroed(8), at(right, 0))?;
            refused!(job, window.lock(right, Exclusive, NONE), Epoch);
            refused!(job, window.lock_all(NONE), Epoch);
            refused!(job, window.start_ranks(&[right], NONE), Epoch);
            match mode {
                Mode::Fence => {}
                Mode::PostStart => refused!(job, window.post_ranks(&[right], NONE), Epoch),
                Mode::Lock(_) => refused!(job, window.unlock_all(), Epoch),
                Mode::LockAll => refused!(job, window.unlock(right), Epoch),
            }
            if mode != Mode::Fence {
                refused!(job, window.fence(NONE), Epoch);
            }
            Ok(())
        })?;
    }
    finish(job, window)
}

fn freeing_inside_an_epoch(job: &Job) -> Outcome {
    let window = job.window(LEN)?;
    let culprit = job.rank == job.last();
    if culprit {
        window.lock(0, Shared, NONE)?;
    }
    let (window, error) = window.refuse_to_free()?;
    if culprit {
        refused!(job, Err::<(), _>(error), Epoch);
        window.unlock(0)?;
    } else {
        refused!(job, Err::<(), _>(error), Remote, job.last());
    }
    finish(job, window)
}

fn undefined_reductions(job: &Job) -> Outcome {
    let window = job.window(LEN)?;
    let (data, old) = (window.buffer(&[1_u8; 16]), window.zeroed(16));
    let to = at(job.right(), 0);
    window.passive(|| {
        for (op, element) in [
            (Op::BitAnd, Element::F64),
            (Op::Min, Element::Complex64),
            (Op::MaxLoc, Element::I32),
            (Op::Sum, Element::DoubleInt),
        ] {
            refused!(job, window.accumulate(data, to, op, element), Unsupported, op, element);
            refused!(job, window.get_accumulate(data, old, to, op, element), Unsupported, op);
            refused!(job, window.fetch_and_op(data, old, to, op, element), Unsupported, element);
        }
        let swap = window.compare_and_swap([data, old, old], to, Element::Complex64);
        refused!(job, swap, Unsupported | Argument, Element::Complex64);
        Ok(())
    })?;
    refused!(job, job.team.allreduce(&mut [1.0_f64], Op::BitOr), Unsupported, Op::BitOr);
    finish(job, window)
}

fn sizes_that_differ(job: &Job) -> Outcome {
    let window = job.window(LEN)?;
    let data = window.buffer(&[1_u8; 48]);
    let forty = Layout::contiguous(8).strided(5, 1, 16)?;
    let halves = Layout::contiguous(4).strided(12, 1, 8)?;
    let (plain, op, element) = (at(job.right(), 0), Op::Sum, Element::U64);
    let to = plain.through(&forty);
    window.passive(|| {
        refused!(job, window.put(data, to), SizeMismatch, 48, 40);
        refused!(job, window.get(data.bytes(0..32), to), SizeMismatch, 32, 40);
        refused!(job, window.accumulate(data, to, op, element), SizeMismatch, 48, 40);
        for (from, old) in [(48, 40), (40, 32)] {
            let (from, old) = (data.bytes(0..from), window.zeroed(old));
            refused!(job, window.get_accumulate(from, old, to, op, element), SizeMismatch, 40);
        }
        refused!(job, window.put(data, plain.bytes(0)), SizeMismatch, 48, 0);
        refused!(job, window.accumulate(data, plain.bytes(0), op, element), SizeMismatch, 48, 0);
        let ragged = window.accumulate(data.bytes(0..12), plain, op, element);
        refused!(job, ragged, SizeMismatch | Argument, 12);
        let split = window.accumulate(data, plain.through(&halves), op, element);
        refused!(job, split, SizeMismatch | Argument);
        Ok(())
    })?;
    let overflow = forty.strided(usize::MAX / 2, 1, 1 << 20);
    job.check(overflow.is_err(), "a layout that overflows to be refused");
    job.check_all("the buffer", &data.read(), &[1_u8; 48]);
    finish(job, window)
}

fn broken_promises(job: &Job) -> Outcome {
    let hints = Hints { word_atomics: true, no_locks: true, notifications: 2, ..Hints::default() };
    let window = job.window_with(LEN, hints)?;
    let (data, right) = (window.buffer(&[1_u8; 16]), job.right());
    refused!(job, window.lock(right, Shared, NONE), Epoch | Argument, "no_locks");
    refused!(job, window.notifications(2), Argument, 2);
    window.ring_epoch(Mode::Fence, || {
        let unaligned = window.accumulate(data, at(right, 4), Op::Sum, Element::U64);
        refused!(job, unaligned, Argument, "word_atomics");
        refused!(job, window.put_notify(data, at(right, 0), 2), Argument, 2);
        Ok(())
    })?;
    finish(job, window)
}

fn attaching_to_a_sized_window(job: &Job) -> Outcome {
    let window = job.window(LEN)?;
    refused!(job, window.attach(window.zeroed(8)), Flavor, "dynamic");
    refused!(job, window.detach(window.base()), Flavor, "dynamic");
    finish(job, window)
}

#[expect(unsafe_code, reason = "a fixture would hide the kind of error")]
fn one_rank_spoils_a_window(job: &Job) -> Outcome {
    let block = job.flavor.block(&job.team, LEN)?;
    let make = |unit, hints| match job.flavor {
        Flavor::Allocate => Window::allocate(&job.team, LEN, unit, hints),
        Flavor::Shared => Window::allocate_shared(&job.team, LEN, unit, hints),
        // SAFETY: the block outlives the window, which is dropped at once.
        _ => unsafe { Window::create(&job.team, block.view().base(), LEN, unit, hints) },
    };
    let crooked = Hints { alignment: 48, ..Hints::default() };
    for (unit, hints, word) in [(0, Hints::default(), "unit"), (1, crooked, "48")] {
        match job.rank == job.last() {
            true => refused!(job, make(unit, hints), Argument, word),
            false => refused!(job, make(1, Hints::default()), Remote, job.last(), word),
        }
    }
    finish(job, job.window(LEN)?)
}

fn a_shared_window_needs_one_host(job: &Job) -> Outcome {
    let window = Window::allocate_shared(&job.team, LEN, 1, Hints::default());
    let hosts = job.team.allgather(&[rma_shm::host_key()?])?;
    match hosts.iter().all(|&host| host == hosts[0]) {
        true => window?.free().map_err(|(_, error)| error)?,
        false => refused!(job, window, Argument, "node"),
    }
    finish(job, job.window(LEN)?)
}

fn one_rank_spoils_a_collective(job: &Job) -> Outcome {
    let own = match job.rank == job.last() {
        true => job.runtime().allocator().allocate(usize::MAX / 4, 16).map(drop),
        false => Ok(()),
    };
    refused!(job, job.team.agree(own), OutOfMemory, usize::MAX / 4);
    job.check_eq("what all agree on", job.team.agree(Ok(job.rank))?, job.rank);
    Ok(())
}

fn bad_groups_and_grids(job: &Job) -> Outcome {
    let group = job.team.group();
    for (ranks, word) in [([0, 0], 0), ([0, job.size], job.size)] {
        refused!(job, group.include(&ranks).map_err(Error::from), Group, word);
    }
    let strangers = Group::range(9000..9002);
    refused!(job, job.team.from_group(&strangers), Rank | Group | Argument | Remote);
    let beyond = Axis::open(job.size + 1);
    for axes in [[beyond, Axis::open(1)], [beyond, Axis::open(0)]] {
        let grid = job.team.cartesian(&axes, Placement::InOrder);
        refused!(job, grid, Argument, beyond.len, job.size);
    }
    Ok(job.team.barrier()?)
}

fn settings_that_disagree(job: &Job) -> Outcome {
    let mut settings = job.runtime().settings().clone();
    settings.barrier_radix = if job.rank == job.last() { 5 } else { 2 };
    refused!(job, job.start_beside(settings), Settings | Argument | Remote, 5);
    Ok(())
}
