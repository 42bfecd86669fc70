//! The safe API, beside the untyped one that it forwards to.

use std::hint::black_box;

use anyhow::Result;
use rma_core::{Address, Buffer, Disp, Op, Window};

use super::{SIZES, Survey};
use crate::osu::{SyncMode, step};
use crate::pattern::Operation::{Accumulate, CompareAndSwap, FetchAndOp, Get, Put};
use crate::pattern::Pattern;
use crate::rig::{Flavor, Rig};
use crate::table::size;
use crate::timing::{Trial, on_origin, repeat};

/// How many regions a crowded dynamic window has.
const REGIONS: usize = 2048;

pub fn measure(survey: &mut Survey<'_>) -> Result<()> {
    let mut window = Window::<f64>::allocate(survey.team, SIZES[1] / 8)?;
    Rig::with(survey.team, Flavor::Allocate, SIZES[1], |rig| {
        SIZES.into_iter().try_for_each(|bytes| transfers(survey, &mut window, rig, bytes))?;
        atomics(survey, rig)
    })?;
    window.free()?;
    regions(survey)
}

/// Times `typed` on the origin beside `pattern` on the untyped window of `rig`.
fn beside_untyped<'t>(
    survey: &mut Survey<'_>,
    (what, typed): (&str, Trial<'t>),
    rig: &'t Rig,
    (pattern, sync): (Pattern, SyncMode),
) -> Result<()> {
    let (what, untyped) =
        (format!("{what}, {}", size(pattern.size)), step::trial(rig, pattern, sync));
    survey.beside((&what, on_origin(rig.team(), typed)), ("untyped", untyped), None)
}

fn transfers(
    survey: &mut Survey<'_>,
    window: &mut Window<f64>,
    rig: &Rig,
    bytes: usize,
) -> Result<()> {
    let (peer, mut data) = (rig.peer, vec![1.0; bytes / 8]);
    let (start, flushed) =
        ((peer, Disp(0)), |operation| (Pattern::lone(operation, bytes), SyncMode::Flush));
    let locked = repeat(|| {
        let epoch = window.lock_shared(peer)?;
        epoch.put(Disp(0), &data)?;
        epoch.unlock()
    });
    let untyped = (Pattern::lone(Put, bytes), SyncMode::Lock);
    beside_untyped(survey, ("Lock + put + unlock", locked), rig, untyped)?;

    let epoch = window.lock_all()?;
    let put = repeat(|| epoch.put(start, &data).and_then(|()| epoch.flush(peer)));
    beside_untyped(survey, ("Put + flush", put), rig, flushed(Put))?;
    let sum = repeat(|| epoch.accumulate(start, &data, Op::Sum).and_then(|()| epoch.flush(peer)));
    beside_untyped(survey, ("Sum + flush", sum), rig, flushed(Accumulate))?;
    let get = repeat(|| epoch.get(start, black_box(&mut data)).and_then(|()| epoch.flush(peer)));
    beside_untyped(survey, ("Get + flush", get), rig, flushed(Get))?;
    Ok(epoch.unlock()?)
}

fn atomics(survey: &mut Survey<'_>, rig: &Rig) -> Result<()> {
    let (window, peer) = (Window::<i64>::allocate(survey.team, 1)?.into_passive()?, rig.peer);
    let (word, flushed) =
        ((peer, Disp(0)), |operation| (Pattern::lone(operation, 8), SyncMode::Flush));
    let swap = repeat(|| window.compare_and_swap(word, 0, 0).and_then(|_| window.flush(peer)));
    beside_untyped(survey, ("Compare-and-swap + flush", swap), rig, flushed(CompareAndSwap))?;
    let add = repeat(|| window.fetch_and_op(word, 1, Op::Sum).and_then(|_| window.flush(peer)));
    beside_untyped(survey, ("Fetch-and-add + flush", add), rig, flushed(FetchAndOp))?;
    Ok(window.free()?)
}

/// Times puts that go round all regions of a dynamic window, beside puts that stay in one.
fn regions(survey: &mut Survey<'_>) -> Result<()> {
    let team = survey.team;
    let count = if survey.sheet.options.quick { 16 } else { REGIONS };
    let what = format!("Put + flush to each of {count} attached regions in turn, 8 B");
    if !survey.sheet.wants(&what) {
        return Ok(());
    }
    let mut window = Window::<f64>::dynamic(team)?;
    let attach = |_| window.attach(Buffer::zeroed(team.runtime(), 8)?);
    let attached = (0..count).map(attach).collect::<rma_core::Result<Vec<_>>>()?;
    let addresses = team.allgather(&attached.iter().map(|it| it.address()).collect::<Vec<_>>())?;
    let (epoch, remote) = (window.lock_all()?, &addresses[count..]);
    let put = |address: &Address<f64>| epoch.put(*address, &[1.0]).and_then(|()| epoch.flush(1));
    // Each region is learned once, before the clock starts.
    remote.iter().filter(|_| team.rank() == 0).try_for_each(put)?;
    let [many, one] = [remote, &remote[..1]].map(|remote| {
        let mut turns = remote.iter().cycle();
        on_origin(team, repeat(move || turns.next().map_or(Ok(()), put)))
    });
    survey.beside((&what, many), ("one region", one), None)?;
    epoch.unlock()?;
    Ok(window.free()?)
}
