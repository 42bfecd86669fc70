//! The speeds that the engine promises. Each goal applies on a node, across a network, or both.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rma_core::raw::{Assert, LockMode};
use rma_core::{Element, Op, Team};
use rustix::time::{ClockId, clock_gettime};

use super::layouts::{column, halo_by_hand, halo_by_layout};
use super::sheet::Goal::{Speed, Time};
use super::{Counter, SPAN, Survey, signals, threads, windows};
use crate::job::shares_node;
use crate::osu::SyncMode::Flush;
use crate::osu::step;
use crate::pattern::Operation::{Accumulate, CompareAndSwap, FetchAndOp, Get, Put};
use crate::pattern::Pattern;
use crate::rig::{Flavor, Rig};
use crate::table::{duration, size};
use crate::timing::{batch, slowest};

pub fn measure(survey: &mut Survey<'_>) -> Result<()> {
    let (pair, quick) = (survey.team, survey.sheet.options.quick);
    Rig::with(pair, Flavor::Allocate, SPAN, |rig| {
        operations(survey, rig)?;
        halos(survey, rig)?;
        signals::notified_put(survey, rig, 8, (!shares_node(pair)).then_some(Time(0.6)))?;
        windows::beside_allocated(survey, rig, Flavor::CreateMapped, Some(Speed(0.95)))?;

        let what = "Heap allocations by the origin of small operations of five kinds";
        let count = || allocation_count(rig, survey.allocations, if quick { 2 } else { 1000 });
        survey.sheet.bounded(what, Some(0.0), |count| count.to_string(), count)?;

        let what = "Share of a core that an idle rank uses";
        let share = || idle(pair, Duration::from_millis(if quick { 10 } else { 1000 }));
        survey.sheet.bounded(what, Some(1.0), |percent| format!("{percent:.2}%"), share)
    })?;
    threads::two_contexts(survey, shares_node(pair).then_some(Speed(1.8)))?;
    let what = "Lock, get, sum, strided put and unlock on a computing target";
    let epoch = || Rig::with(pair, Flavor::Create, 1 << 16, busy_target);
    survey.sheet.bounded(what, Some(50e6), duration, epoch)?;
    windows::lifetimes(survey)
}

fn operations(survey: &mut Survey<'_>, rig: &Rig) -> Result<()> {
    let on_node = shares_node(survey.team);
    let (node, net) = (|goal| on_node.then_some(goal), |goal| (!on_node).then_some(goal));
    for (what, operation, size, goal) in [
        ("Put + flush", Put, 8, node(Time(1.5))),
        ("Put + flush", Put, 1 << 20, node(Speed(0.95))),
        ("Get + flush", Get, 8, net(Time(1.15))),
        ("Get + flush", Get, 1 << 20, None),
        ("Sum of f64 + flush", Accumulate, 4 << 10, node(Speed(0.9))),
        ("Sum of f64 + flush", Accumulate, 1 << 20, node(Speed(0.9))),
    ] {
        survey.pattern(rig, what, (Pattern::lone(operation, size), Flush), goal)?;
    }

    let puts = |burst| step::trial(rig, Pattern { burst, ..Pattern::lone(Put, 8) }, Flush);
    let (many, one) = (("64 puts + flush, 8 B", puts(64)), ("one put + flush", puts(1)));
    survey.beside(many, one, net(Time(2.0)))?;

    for (burst, size) in [(200, 64), (600, 64), (400, 1024), (200, 9000), (600, 9000)] {
        let pattern = Pattern { burst, ..Pattern::lone(Get, size) };
        survey.pattern(rig, &format!("{burst} gets + flush"), (pattern, Flush), net(Speed(1.0)))?;
    }
    Ok(())
}

fn halos(survey: &mut Survey<'_>, rig: &Rig) -> Result<()> {
    for rows in [64, 4096] {
        let (column, what) =
            (column(rows)?, format!("Halo exchange of a column, {}", size(8 * rows)));
        let by_hand = ("packed by hand", halo_by_hand(rig, rows));
        survey.beside((&what, halo_by_layout(rig, &column)), by_hand, Some(Speed(1.0)))?;
    }
    Ok(())
}

fn allocation_count(rig: &Rig, allocations: Counter, steps: u64) -> Result<f64> {
    let sees_one = allocations(&mut || drop(black_box(Box::new(0)))) > 0;
    ensure!(sees_one, "the global allocator does not count");
    let mut count = [0];
    for operation in [Put, Get, Accumulate, FetchAndOp, CompareAndSwap] {
        let mut trial = step::trial(rig, Pattern::lone(operation, 8), Flush);
        batch(rig.team(), &mut trial, steps)?;
        let mut outcome = Ok(Duration::ZERO);
        count[0] += allocations(&mut || outcome = trial(steps));
        outcome?;
    }
    rig.team().broadcast(&mut count, 0)?;
    Ok(count[0] as f64)
}

/// The percentage of a core that the busiest rank uses while its program sleeps.
fn idle(team: &Team, pause: Duration) -> Result<f64> {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
    team.barrier()?;
    let before = cpu_time()?;
    std::thread::sleep(pause);
    Ok(100.0 * slowest(team, cpu_time()? - before)? / pause.as_nanos() as f64)
}

/// The nanoseconds for a whole epoch on a target that makes no call for 200 ms.
fn busy_target(rig: &Rig) -> Result<f64> {
    let (window, column) = (&rig.window, column(32)?);
    let elapsed = if rig.team().rank() == 0 {
        // The target must have left the barrier that opened the rig.
        std::thread::sleep(Duration::from_millis(10));
        let start = Instant::now();
        window.lock(rig.peer, LockMode::Exclusive, Assert::empty())?;
        rig.contiguous(8).shifted(0, 8).get()?;
        rig.contiguous(8).shifted(0, 16).accumulate(Op::Sum, Element::F64)?;
        rig.transfer(column.size(), &column).put()?;
        window.unlock(rig.peer)?;
        start.elapsed()
    } else {
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(200) {}
        Duration::ZERO
    };
    slowest(rig.team(), elapsed)
}
