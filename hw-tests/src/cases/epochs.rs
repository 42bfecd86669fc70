//! Active-target synchronisation.

use std::thread::{sleep, yield_now};

use rma_core::raw::Assert;
use rma_core::{Element, Group, Op};

use crate::harness::{Case, Flavor, Issue, Job, Mode, NONE, Outcome, PAUSE, at, case};

pub(super) const CASES: &[Case] = &[
    case!(fences_separate_rounds),
    case!(nothing_reaches_a_target_before_its_fence).ranks(2),
    case!(an_unused_fence_opens_no_epoch),
    case!(assertions_keep_results),
    case!(an_early_post_is_kept).ranks(3),
    case!(posts_match_their_epochs).ranks(2),
    case!(nothing_reaches_a_target_before_its_post).ranks(2),
    case!(a_region_is_attached_just_before_the_post).on(Flavor::DYNAMIC).ranks(2),
    case!(empty_groups),
    case!(test_polls_for_the_end).ranks(2),
    case!(everyone_adds_to_one_double),
    case!(windows_keep_separate_epochs),
];

/// Each round reads the cell that the last one wrote, with a single fence between them.
fn fences_separate_rounds(job: &Job) -> Outcome {
    let window = job.window(16)?;
    let (value, seen) = (window.zeroed(8), window.zeroed(8));
    let far = (job.rank + job.size / 2) % job.size;
    window.fence(Assert::NO_PRECEDE)?;
    for round in 1..=job.rounds(2000) {
        value.store(0, round);
        window.put(value, at(job.right(), 8 * (round % 2)))?;
        window.get(seen, at(far, 8 * (1 - round % 2)))?;
        window.fence(NONE)?;
        job.check_eq("the last round's cell", seen.load(0), round - 1);
        job.check_eq("this round's cell", window.local().load(round % 2), round);
    }
    window.free()
}

fn nothing_reaches_a_target_before_its_fence(job: &Job) -> Outcome {
    let window = job.window(24)?;
    let (one, seen) = (window.buffer(&[1_u64]), window.zeroed(8));
    for assert in [NONE, Assert::NO_PRECEDE] {
        if job.rank == job.last() {
            sleep(PAUSE);
            window.local().write(&[7_u64; 3]);
        }
        window.fence(assert)?;
        if job.rank == 0 {
            window.put(one, at(job.last(), 0))?;
            window.accumulate(one, at(job.last(), 8), Op::Sum, Element::U64)?;
            window.get(seen, at(job.last(), 16))?;
        }
        window.fence(Assert::NO_SUCCEED)?;
        if job.rank == 0 {
            job.check_eq("the value got", seen.load(0), 7_u64);
        } else if job.rank == job.last() {
            job.check_all("the window", &window.local().read(), &[1_u64, 8, 7]);
            window.local().fill(0);
        }
    }
    window.free()
}

fn an_unused_fence_opens_no_epoch(job: &Job) -> Outcome {
    let window = job.window(8)?;
    let one = window.buffer(&[1_u64]);
    for mode in Mode::ALL {
        window.fence(NONE)?;
        window.ring_epoch(mode, || {
            window.accumulate(one, at(job.right(), 0), Op::Sum, Element::U64)?;
            Ok(())
        })?;
    }
    job.check_eq("the sum", window.local().load(0), Mode::ALL.len());
    window.fence(NONE)?;
    window.free()
}

fn assertions_keep_results(job: &Job) -> Outcome {
    let window = job.window(8)?;
    let (value, seen) = (window.buffer(&[5_u64]), window.zeroed(8));
    let (left, right) = (job.left(), job.right());

    window.fence(Assert::NO_PRECEDE | Assert::NO_STORE)?;
    window.put(value, at(right, 0))?;
    window.fence(Assert::NO_STORE | Assert::NO_PUT)?;
    window.get(seen, at(left, 0))?;
    window.fence(Assert::NO_STORE | Assert::NO_PUT | Assert::NO_SUCCEED)?;
    job.check_eq("the value got", seen.load(0), 5_u64);

    // Unchecked epochs between checked ones must leave the matching in step.
    let unchecked = Assert::NO_CHECK;
    for (round, assert) in [unchecked, NONE, unchecked, NONE].into_iter().enumerate() {
        value.store(0, round);
        window.post_ranks(&[left], assert | Assert::NO_STORE)?;
        if assert == unchecked {
            job.team.barrier()?;
        }
        window.start_ranks(&[right], assert)?;
        window.put(value, at(right, 0))?;
        window.complete()?;
        window.wait()?;
        job.check_eq("the value put", window.local().load(0), round);
    }
    window.free()
}

fn an_early_post_is_kept(job: &Job) -> Outcome {
    let window = job.window(8)?;
    let only = |rank| job.team.group().include(&[rank]);
    match job.rank {
        0 => {
            let seen = window.zeroed(8);
            for (target, expected) in [(1, 42_u64), (2, 43)] {
                window.start(&only(target)?, NONE)?;
                window.get(seen, at(target, 0))?;
                window.complete()?;
                job.check_eq("the value got", seen.load(0), expected);
            }
        }
        1 | 2 => {
            if job.rank == 1 {
                sleep(PAUSE);
            }
            window.local().store(0, 41 + job.rank);
            window.post(&only(0)?, NONE)?;
            window.wait()?;
        }
        _ => {}
    }
    window.free()
}

/// The target exposes itself to one origin after another, while all are eager to start.
fn posts_match_their_epochs(job: &Job) -> Outcome {
    let window = job.window(8)?;
    let value = window.zeroed(8);
    for turn in 0..job.rounds(1000) {
        let origin = 1 + turn % (job.size - 1);
        if job.rank == 0 {
            window.post_ranks(&[origin], NONE)?;
            window.wait()?;
            job.check_eq("the value put", window.local().load(0), turn);
        } else if job.rank == origin {
            value.store(0, turn);
            window.start_ranks(&[0], NONE)?;
            window.put(value, at(0, 0))?;
            window.complete()?;
        }
    }
    window.free()
}

/// The origin is epochs ahead, with operations that can wait at the target and some that cannot.
fn nothing_reaches_a_target_before_its_post(job: &Job) -> Outcome {
    const SIZES: [usize; 6] = [8, 8, 4 << 10, 256 << 10, 8, 8];
    let (window, target) = (job.window(16 + (256 << 10))?, job.last());
    let (one, seen) = (window.buffer(&[1_u64]), window.zeroed(8));
    for (round, size) in (1_u8..).zip(SIZES) {
        if job.rank == 0 {
            window.start_ranks(&[target], NONE)?;
            window.accumulate(one, at(target, 0), Op::Sum, Element::U64)?;
            window.put(window.buffer(&vec![round; size]), at(target, 16))?;
            if round % 2 == 0 {
                window.get(seen, at(target, 8))?;
            }
            window.complete()?;
            job.check_eq("the value got", seen.load(0), u64::from(round - round % 2));
        } else if job.rank == target {
            window.local().fill(0);
            sleep(PAUSE);
            window.sync()?;
            job.check(window.local().read::<u64>().iter().all(|&word| word == 0), "no early byte");
            window.local().write(&[10, u64::from(round)]);
            window.post_ranks(&[0], NONE)?;
            window.wait()?;
            job.check_eq("the sum", window.local().load(0), 11_u64);
            job.check_all(
                "the bytes put",
                &window.local().bytes(16..16 + size).read(),
                &vec![round; size],
            );
        }
    }
    window.free()
}

/// The origin knows a shorter region at the same address, and then none.
fn a_region_is_attached_just_before_the_post(job: &Job) -> Outcome {
    let (window, target) = (job.window(32)?, job.last());
    let base = window.local().base();
    for (round, (attached, written)) in
        [(0..8, 0..8), (0..16, 0..16), (16..32, 24..32)].into_iter().enumerate()
    {
        let data = vec![1 + round as u8; written.len()];
        if job.rank == 0 {
            window.start_ranks(&[target], NONE)?;
            window.put(window.buffer(&data), at(target, written.start))?;
            window.complete()?;
        } else if job.rank == target {
            sleep(PAUSE);
            window.detach(base)?;
            window.attach(window.local().bytes(attached))?;
            window.post_ranks(&[0], NONE)?;
            window.wait()?;
            job.check_all("the bytes put", &window.local().bytes(written).read(), &data);
        }
    }
    window.free()
}

fn empty_groups(job: &Job) -> Outcome {
    let window = job.window(8)?;
    window.post(&Group::empty(), NONE)?;
    window.start(&Group::empty(), NONE)?;
    window.complete()?;
    job.check(window.test()?, "an exposure to nobody to be over");
    // An access epoch without operations must still end the exposure.
    window.ring_epoch(Mode::PostStart, || Ok(()))?;
    window.free()
}

fn test_polls_for_the_end(job: &Job) -> Outcome {
    let window = job.window(8)?;
    if job.rank == job.last() {
        window.post_ranks(&[0], NONE)?;
        job.check(!window.test()?, "the exposure to last until the origin completes");
    }
    job.team.barrier()?;
    if job.rank == 0 {
        window.start_ranks(&[job.last()], NONE)?;
        window.put(window.buffer(&[9_u64]), at(job.last(), 0))?;
        window.complete()?;
    } else if job.rank == job.last() {
        while !window.test()? {
            yield_now();
        }
        job.check_eq("the value put", window.local().load(0), 9_u64);
    }
    window.free()
}

fn everyone_adds_to_one_double(job: &Job) -> Outcome {
    let window = job.window(8)?;
    let mine = window.buffer(&[job.rank as f64 + 1.0]);
    let add = || window.accumulate(mine, at(0, 0), Op::Sum, Element::F64);
    let total = (job.size * (job.size + 1) / 2) as f64;
    window.fence(NONE)?;
    add()?;
    window.fence(NONE)?;
    if job.rank == 0 {
        job.check_eq("the sum after a fence", window.local().load(0), total);
    }
    window.passive(|| Ok(add().map(drop)?))?;
    if job.rank == 0 {
        job.check_eq("the sum after an unlock", window.local().load(0), 2.0 * total);
    }
    window.free()
}

fn windows_keep_separate_epochs(job: &Job) -> Outcome {
    let windows = [job.window(8)?, job.window(8)?, job.window(8)?];
    let put = |index: usize| -> Outcome {
        windows[index].put(windows[index].buffer(&[index + 1]), at(job.right(), 0))?;
        Ok(())
    };
    windows[0].ring_epoch(Mode::Fence, || {
        put(0)?;
        windows[1].ring_epoch(Mode::PostStart, || {
            put(1)?;
            windows[2].passive(|| put(2))
        })
    })?;
    for (index, window) in windows.into_iter().enumerate() {
        job.check_eq("the value put", window.local().load(0), index + 1);
        window.free()?;
    }
    Ok(())
}
