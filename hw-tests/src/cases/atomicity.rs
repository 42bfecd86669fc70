//! Accumulates that race each other.

use std::fmt::Debug;

use rma_core::raw::Hints;
use rma_core::{Element, Op, Scalar};

use crate::harness::{Case, Flavor, Issue, Job, Outcome, at, case, word_atomics};

pub(super) const CASES: &[Case] = &[
    case!(vector_adds_race_single_adds),
    case!(the_owner_races_remote_words).ranks(2),
    case!(word_atomics_keep_their_order).on(Flavor::SIZED),
    case!(wide_elements_are_never_torn).ranks(2),
    case!(compare_and_swap_at_every_width),
    case!(tickets_are_unique),
    case!(straddling_elements_stay_atomic),
];

fn vector_adds_race_single_adds(job: &Job) -> Outcome {
    let window = job.window(4 * 1024)?;
    let (ones, old) = (window.buffer(&[1_i32; 1024]), window.zeroed(4));
    let rounds = job.rounds(1000);
    window.passive(|| {
        for _ in 0..rounds {
            window.accumulate(ones, at(job.left(), 0), Op::Sum, Element::I32)?;
            window.fetch_and_op(ones, old, at(job.right(), 0), Op::Sum, Element::I32)?;
            window.flush_all()?;
        }
        Ok(())
    })?;
    let mut expected = [rounds as i32; 1024];
    expected[0] *= 2;
    job.check_all("the window", &window.local().read(), &expected);
    window.free()
}

fn the_owner_races_remote_words(job: &Job) -> Outcome {
    let hardware = |settings: &mut rma_core::Settings| settings.fabric_atomics = Some(true);
    job.restart(hardware, |job| {
        for hints in [word_atomics(), Hints::default()] {
            let window = job.window_with(16, hints)?;
            let rounds = job.rounds(1000) as i64;
            window.passive(|| {
                if job.rank == job.last() {
                    for _ in 0..rounds {
                        window.fetch(Op::Sum, 1_i64, at(0, 0))?;
                    }
                    window.fetch(Op::Replace, 1_i64, at(0, 8))?;
                } else if job.rank == 0 {
                    while window.fetch(Op::NoOp, 0_i64, at(0, 8))? == 0 {
                        window.fetch(Op::Sum, -5_i64, at(0, 0))?;
                        window.fetch(Op::Sum, 5_i64, at(0, 0))?;
                        std::thread::yield_now();
                    }
                }
                Ok(())
            })?;
            if job.rank == 0 {
                job.check_eq("the count", window.local().load(0), rounds);
            }
            window.free()?;
        }
        Ok(())
    })
}

/// With no flush between them, many are with the fabric at once.
fn word_atomics_keep_their_order(job: &Job) -> Outcome {
    const ADDS: usize = 64;
    let hardware = |settings: &mut rma_core::Settings| settings.fabric_atomics = Some(true);
    job.restart(hardware, |job| {
        let window = job.window_with(8, word_atomics())?;
        let (one, olds) = (window.buffer(&[1_u64]), window.zeroed(8 * ADDS));
        window.passive(|| {
            for old in (0..ADDS).map(|index| olds.cell::<u64>(index)) {
                window.fetch_and_op(one, old, at(job.right(), 0), Op::Sum, Element::U64)?;
            }
            Ok(())
        })?;
        job.check_all("the old values", &olds.read(), &Vec::from_iter(0..ADDS));
        window.free()
    })
}

fn wide_elements_are_never_torn(job: &Job) -> Outcome {
    // The element lies across a cache line.
    let cell = at(0, 56);
    let window = job.window(128)?;
    window.passive(|| {
        for round in 0..job.rounds(4000) {
            if job.rank == job.last() {
                let new = [u128::MAX, 0][round % 2];
                job.check_eq("the old value", window.fetch(Op::Replace, new, cell)?, !new);
            } else if job.rank < 2 {
                let seen = window.fetch(Op::NoOp, 0_u128, cell)?;
                job.check(seen == 0 || seen == u128::MAX, format_args!("no {seen:#x}"));
            }
        }
        Ok(())
    })?;
    window.free()
}

fn compare_and_swap_at_every_width(job: &Job) -> Outcome {
    fn at_width<T: Scalar + From<u8> + PartialEq + Debug>(job: &Job) -> Outcome {
        let window = job.window(5 * size_of::<T>())?;
        let [first, wrong, new] = [0x5a, 0x5b, 0xc3].map(T::from);
        window.local().write(&[first; 5]);
        window.passive(|| {
            for (target, cell) in [(job.rank, 1), (job.right(), 3)] {
                let cell = at(target, cell * size_of::<T>());
                job.check_eq("the old value", window.swap(wrong, wrong, cell)?, first);
                job.check_eq("the old value", window.swap(first, new, cell)?, first);
                job.check_eq("the old value", window.swap(first, wrong, cell)?, new);
            }
            Ok(())
        })?;
        let expected = [first, new, first, new, first];
        job.check_all("the window", &window.local().read(), &expected);
        window.free()
    }
    at_width::<u8>(job)?;
    at_width::<u16>(job)?;
    at_width::<u32>(job)?;
    at_width::<u64>(job)?;
    at_width::<u128>(job)
}

/// Fetch-and-add and compare-and-swap loops draw from one counter.
fn tickets_are_unique(job: &Job) -> Outcome {
    for hints in [Hints::default(), word_atomics()] {
        let window = job.window_with(8, hints)?;
        let (counter, mut tickets) = (at(job.last(), 0), Vec::new());
        window.passive(|| {
            for _ in 0..job.rounds(400) {
                let mut guess = window.fetch(Op::Sum, 1_u64, counter)?;
                tickets.push(guess);
                loop {
                    match window.swap(guess, guess + 1, counter)? {
                        seen if seen == guess => break tickets.push(guess),
                        seen => guess = seen,
                    }
                }
            }
            Ok(())
        })?;
        let mut all = job.team.allgather(&tickets)?;
        all.sort_unstable();
        job.check_all("the tickets", &all, &Vec::from_iter(0..all.len() as u64));
        window.free()?;
    }
    Ok(())
}

/// Unaligned elements cross every boundary between locks. Each rank starts its vector at a
/// different one, and every sum carries from one half of an element into the other.
fn straddling_elements_stay_atomic(job: &Job) -> Outcome {
    const CELLS: usize = 2100;
    const STEP: u64 = 0xffff_ffff;
    let window = job.window(4 + 8 * CELLS)?;
    let steps = window.buffer(&[STEP; CELLS]);
    let rounds = job.rounds(400);
    window.passive(|| {
        for round in 0..rounds {
            let cut = 8 * ((512 * (job.rank + round) + 511) % CELLS);
            for part in [cut..8 * CELLS, 0..cut] {
                let to = at(0, 4 + part.start);
                window.accumulate(steps.bytes(part), to, Op::Sum, Element::U64)?;
            }
        }
        Ok(())
    })?;
    if job.rank == 0 {
        let sums = window.local().bytes(4..4 + 8 * CELLS).read();
        job.check_all("the sums", &sums, &[STEP * (rounds * job.size) as u64; CELLS]);
    }
    window.free()
}
