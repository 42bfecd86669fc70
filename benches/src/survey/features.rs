//! Epochs, windows, requests, notification and teams, each at a small and a large size.

use anyhow::Result;
use rma_core::dispatch::{Class, Table};
use rma_core::{Axis, Hints, Op, Placement};

use super::{SIZES, Survey, signals, windows};
use crate::job::shares_node;
use crate::osu::{SyncMode, step};
use crate::pattern::{Operation, Pattern, Turns};
use crate::rig::{Flavor, Rig};
use crate::table::size;
use crate::timing::{on_origin, repeat};

pub fn measure(survey: &mut Survey<'_>) -> Result<()> {
    let pair = survey.team;
    Rig::with(pair, Flavor::Allocate, SIZES[1], |rig| {
        operations(survey, rig)?;
        for flavor in [Flavor::Create, Flavor::Dynamic, Flavor::DynamicMapped] {
            windows::beside_allocated(survey, rig, flavor, None)?;
        }
        for (count, bytes) in [(1, 8), (1024, 8), (1, SIZES[1])] {
            requests(survey, rig, count, bytes)?;
        }
        SIZES.into_iter().try_for_each(|bytes| {
            signals::notified_put(survey, rig, bytes, None)?;
            signals::notified_sum(survey, rig, bytes)?;
            signals::ordered_puts(survey, rig, bytes)
        })
    })?;
    word_atomics(survey)?;
    Rig::with(pair, Flavor::Create, SIZES[1], |rig| thresholds(survey, rig))?;
    Rig::with(pair, Flavor::Dynamic, SIZES[1], |rig| {
        SIZES.into_iter().try_for_each(|bytes| {
            let trial = on_origin(pair, repeat(move || rig.attach_and_detach(bytes)));
            survey.alone(&format!("Attach + detach, {}", size(bytes)), trial, None)
        })
    })?;
    teams(survey)
}

fn operations(survey: &mut Survey<'_>, rig: &Rig) -> Result<()> {
    use Operation::*;
    use SyncMode::*;
    for (what, operation, sync, turns) in [
        ("Get + flush", Get, Flush, Turns::Passive),
        ("Sum + flush", Accumulate, Flush, Turns::Passive),
        ("Get-and-sum + flush", GetAccumulate, Flush, Turns::Passive),
        ("Put + local flush", Put, FlushLocal, Turns::Passive),
        ("Lock + put + unlock", Put, Lock, Turns::Passive),
        ("Lock-all + put + unlock-all", Put, LockAll, Turns::Passive),
        ("Put between two fences", Put, Fence, Turns::Both),
        ("Put in post/start/complete/wait", Put, Pscw, Turns::Both),
    ] {
        for bytes in SIZES {
            let pattern = Pattern { turns, ..Pattern::lone(operation, bytes) };
            survey.pattern(rig, what, (pattern, sync), None)?;
        }
    }
    atomics(survey, rig, "")
}

fn atomics(survey: &mut Survey<'_>, rig: &Rig, remark: &str) -> Result<()> {
    let atomics =
        [("Fetch-and-add", Operation::FetchAndOp), ("Compare-and-swap", Operation::CompareAndSwap)];
    atomics.into_iter().try_for_each(|(name, operation)| {
        let what = format!("{name} + flush{remark}");
        survey.pattern(rig, &what, (Pattern::lone(operation, 8), SyncMode::Flush), None)
    })
}

fn word_atomics(survey: &mut Survey<'_>) -> Result<()> {
    let hints = Hints { word_atomics: true, ..Hints::default() };
    let rig = Rig::open(survey.team, Flavor::Allocate, 8, hints)?;
    atomics(survey, &rig, " with `word_atomics`")?;
    rig.close()
}

/// Times operations just below and just above each size at which their protocol changes.
fn thresholds(survey: &mut Survey<'_>, rig: &Rig) -> Result<()> {
    let runtime = survey.team.runtime();
    let table = match runtime.fabric().filter(|_| !shares_node(survey.team)) {
        Some(limits) => Table::network(runtime.settings(), &limits),
        None => Table::node(runtime.settings()),
    };
    let lasts = [table.eager_limit, table.rdma_threshold.saturating_sub(1)];
    for below in lasts.map(|last| last / 8 * 8).into_iter().filter(|it| (8..SIZES[1]).contains(it))
    {
        for (verb, operation, class) in [
            ("Put", Operation::Put, Class::Put),
            ("Get", Operation::Get, Class::Get),
            ("Sum", Operation::Accumulate, Class::Accumulate),
        ] {
            let [small, large] = [below, below + 8].map(|bytes| table.select(class, bytes, 1));
            let trial = |bytes| step::trial(rig, Pattern::lone(operation, bytes), SyncMode::Flush);
            if small != large {
                let what =
                    format!("{verb} + flush at the threshold of {large}, {}", size(below + 8));
                let baseline = (&*format!("8 B less, {small}"), trial(below));
                survey.beside((&what, trial(below + 8)), baseline, None)?;
            }
        }
    }
    Ok(())
}

fn requests(survey: &mut Survey<'_>, rig: &Rig, count: usize, bytes: usize) -> Result<()> {
    let (team, first) = (rig.team(), rig.contiguous(bytes));
    let mut requests = Vec::with_capacity(count);
    let waited = repeat(move || {
        requests.clear();
        first.burst(count, bytes, |next| next.get().inspect(|&request| requests.push(request)))?;
        rig.window.wait_all(&requests)
    });
    let flushed = first.flushed(move |first| {
        first.burst(
            count,
            bytes,
            #[inline(always)]
            |next| next.get(),
        )
    });
    let what = format!("Request-based get x {count} + wait-all, {}", size(bytes));
    let baseline = ("the same + flush", on_origin(team, flushed));
    rig.locked(|| survey.beside((&what, on_origin(team, waited)), baseline, None))
}

fn teams(survey: &mut Survey<'_>) -> Result<()> {
    let team = survey.team;
    survey.alone("Barrier", repeat(|| team.barrier()), None)?;
    for bytes in SIZES {
        let what = |name| format!("{name}, {}", size(bytes));
        let mut data = vec![0f64; bytes / 8];
        let broadcast = repeat(|| team.broadcast(&mut data, 0).and_then(|()| team.barrier()));
        survey.alone(&what("Broadcast + barrier"), broadcast, None)?;
        survey.alone(&what("Allgather"), repeat(|| team.allgather(&data)), None)?;
        survey.alone(&what("Allreduce"), repeat(|| team.allreduce(&mut data, Op::Sum)), None)?;
    }
    survey.alone("Duplicate a team", repeat(|| team.duplicate()), None)?;
    let grid = repeat(|| team.cartesian(&[Axis::periodic(0); 3], Placement::ByNode));
    survey.alone("Make a Cartesian team", grid, None)?;
    survey.alone("Split a team", repeat(|| team.split(Some(0), 0)), None)
}
