//! Notified operations, and ordering without a round trip.

use std::thread::yield_now;

use rma_core::raw::Hints;
use rma_core::{Element, Layout, Op};

use crate::harness::{Case, Issue, Job, Outcome, at, case};

pub(super) const CASES: &[Case] = &[
    case!(data_arrives_before_its_notification),
    case!(counters_count_separately),
    case!(ordered_puts_land_in_order),
];

const WORDS: usize = 8192;
const SIZES: [usize; 4] = [1, 60, 1000, WORDS];

/// Nobody flushes: the left neighbour's notification is the only sign that its data is here.
fn data_arrives_before_its_notification(job: &Job) -> Outcome {
    let window = job.window(8 * WORDS)?;
    let (data, nothing) = (window.zeroed(8 * WORDS), window.zeroed(0));
    window.passive(|| {
        for round in 1..=job.rounds(600).max(12) as u64 {
            let words = SIZES[round as usize % SIZES.len()];
            let backwards = Layout::contiguous(8).strided(words, 1, -8)?;
            let (from, to) = (data.bytes(0..8 * words), at(job.right(), 0));
            from.write(&vec![round; words]);
            let request = match round % 3 {
                0 => window.put_notify(from, to, 0),
                1 => window.accumulate_notify(from, to, Op::Max, Element::U64, 0),
                _ => window.put_notify(from, at(job.right(), 8 * words - 8).through(&backwards), 0),
            }?;
            job.check_eq("the counter", window.wait_notifications(0, round)?, round);
            let seen = window.local().bytes(0..8 * words).read();
            job.check_all("the window", &seen, &vec![round; words]);
            window.put_notify(nothing, at(job.left(), 0), 1)?;
            window.wait_notifications(1, round)?;
            window.wait_request(request)?;
        }
        Ok(())
    })?;
    window.free()
}

fn counters_count_separately(job: &Job) -> Outcome {
    const COUNTERS: usize = 20;
    let hints = Hints { notifications: COUNTERS, ..Hints::default() };
    let window = job.window_with(8 * COUNTERS, hints)?;
    let one = window.buffer(&[1_u64]);
    window.passive(|| {
        for counter in 0..COUNTERS {
            for _ in 0..counter {
                window.accumulate_notify(
                    one,
                    at(0, 8 * counter),
                    Op::Sum,
                    Element::U64,
                    counter,
                )?;
            }
        }
        for counter in (0..COUNTERS).filter(|_| job.rank == 0) {
            let expected = (counter * job.size) as u64;
            while window.notifications(counter)? < expected {
                yield_now();
            }
            job.check_eq("the sum", window.local().load(counter), expected);
        }
        Ok(())
    })?;
    for counter in 0..COUNTERS {
        let expected = if job.rank == 0 { counter * job.size } else { 0 };
        job.check_eq("the counter", window.notifications(counter)?, expected as u64);
    }
    window.free()
}

/// The target polls a one-byte flag in its own memory, which must not overtake the data.
fn ordered_puts_land_in_order(job: &Job) -> Outcome {
    let window = job.window(8 + 8 * WORDS)?;
    let (data, right) = (window.zeroed(8 * WORDS), job.right());
    let await_flag = |flag: usize, round: usize| {
        while window.local().load::<u8>(flag) != round as u8 {
            job.runtime().progress();
            yield_now();
        }
    };
    window.passive(|| {
        for round in 1..=job.rounds(600).max(SIZES.len()) {
            let words = SIZES[round % SIZES.len()];
            data.write(&vec![round; words]);
            let request = window.put(data.bytes(0..8 * words), at(right, 8))?;
            window.order(right)?;
            window.write(&[round as u8], at(right, 0))?;
            await_flag(0, round);
            let seen = window.local().bytes(8..8 + 8 * words).read();
            job.check_all("the window", &seen, &vec![round; words]);
            window.write(&[round as u8], at(job.left(), 1))?;
            await_flag(1, round);
            window.wait_request(request)?;
            window.order(right)?;
        }
        Ok(())
    })?;
    window.free()
}
