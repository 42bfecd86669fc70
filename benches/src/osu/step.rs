//! The timed loops: one for each operation and kind of synchronisation.

use rma_core::Op;
use rma_core::raw::{Assert, LockMode};

use super::SyncMode;
use crate::pattern::{Operation, Pattern, Turns};
use crate::rig::Rig;
use crate::timing::{Trial, on_origin, repeat, time};

const PLAIN: Assert = Assert::empty();

/// Does the work of `pattern` through the engine.
pub fn trial(rig: &Rig, pattern: Pattern, sync: SyncMode) -> Trial<'_> {
    let trial = looped(rig, pattern, sync);
    match sync {
        SyncMode::Fence | SyncMode::Pscw => trial,
        SyncMode::Lock | SyncMode::LockAll => on_origin(rig.team(), trial),
        SyncMode::Flush | SyncMode::FlushLocal => on_origin(rig.team(), under_lock(rig, trial)),
    }
}

/// The origin's work in `pattern`, with a flush for each step, in an epoch of the caller's.
pub fn flushed(rig: &Rig, pattern: Pattern) -> Trial<'_> {
    looped(rig, pattern, SyncMode::Flush)
}

fn looped(rig: &Rig, pattern: Pattern, sync: SyncMode) -> Trial<'_> {
    let Pattern { element, size, burst, .. } = pattern;
    let first = rig.contiguous(size);
    // Every arm compiles loops of its own, with the operation inlined.
    macro_rules! issuing {
        (each.$($call:tt)*) => {
            issuing!(first.burst(burst, size, #[inline(always)] |next| next.$($call)*))
        };
        ($issue:expr) => {
            synchronised(
                rig,
                pattern,
                sync,
                #[inline(always)]
                move || $issue.map(drop),
            )
        };
    }
    match pattern.operation {
        Operation::Put if burst > 1 => issuing!(each.put()),
        Operation::Get if burst > 1 => issuing!(each.get()),
        Operation::Accumulate if burst > 1 => issuing!(each.accumulate(Op::Sum, element)),
        Operation::Put => issuing!(first.put()),
        Operation::Get => issuing!(first.get()),
        Operation::Accumulate => issuing!(first.accumulate(Op::Sum, element)),
        Operation::GetAccumulate => issuing!(first.get_accumulate(Op::Sum, element)),
        Operation::FetchAndOp => issuing!(first.fetch_and_op(Op::Sum, element)),
        Operation::CompareAndSwap => issuing!(first.compare_and_swap(element)),
    }
}

fn synchronised<'a>(
    rig: &'a Rig,
    pattern: Pattern,
    sync: SyncMode,
    issue: impl Fn() -> rma_core::Result<()> + Copy + 'a,
) -> Trial<'a> {
    let (window, peer) = (&rig.window, rig.peer);
    let mode = match pattern.operation {
        Operation::Put | Operation::Get | Operation::Accumulate => LockMode::Shared,
        _ => LockMode::Exclusive,
    };
    match sync {
        SyncMode::Fence => fenced(rig, pattern.turns, issue),
        SyncMode::Pscw => posted(rig, pattern.turns, issue),
        SyncMode::Lock => repeat(move || {
            window.lock(peer, mode, PLAIN)?;
            issue()?;
            window.unlock(peer)
        }),
        SyncMode::LockAll => repeat(move || {
            window.lock_all(PLAIN)?;
            issue()?;
            window.unlock_all()
        }),
        SyncMode::Flush => repeat(move || issue().and_then(|()| window.flush(peer))),
        SyncMode::FlushLocal => repeat(move || issue().and_then(|()| window.flush_local(peer))),
    }
}

/// Holds a shared lock on the peer, untimed, around `trial`.
pub fn under_lock<'a>(rig: &'a Rig, mut trial: Trial<'a>) -> Trial<'a> {
    Box::new(move |steps| {
        rig.window.lock(rig.peer, LockMode::Shared, PLAIN)?;
        // A lock may be taken lazily, which would charge it to the first step.
        rig.contiguous(1).shifted(rig.spare(), 0).get()?;
        rig.window.flush(rig.peer)?;
        let elapsed = trial(steps)?;
        rig.window.unlock(rig.peer)?;
        Ok(elapsed)
    })
}

fn fenced<'a>(
    rig: &'a Rig,
    turns: Turns,
    issue: impl Fn() -> rma_core::Result<()> + 'a,
) -> Trial<'a> {
    let (window, rank) = (&rig.window, rig.team().rank());
    let issues_first = rank == 0 || turns == Turns::Both;
    Box::new(move |steps| {
        let elapsed = time(steps, || -> rma_core::Result<()> {
            window.fence(PLAIN)?;
            if issues_first {
                issue()?;
            }
            window.fence(PLAIN)?;
            if turns == Turns::Alternating {
                if !issues_first {
                    issue()?;
                }
                window.fence(PLAIN)?;
            }
            Ok(())
        })?;
        window.fence(Assert::NO_SUCCEED)?;
        Ok(elapsed)
    })
}

fn posted<'a>(
    rig: &'a Rig,
    turns: Turns,
    issue: impl Fn() -> rma_core::Result<()> + Copy + 'a,
) -> Trial<'a> {
    let (window, peer) = (&rig.window, rig.peer);
    let access = move || {
        window.start_ranks(&[peer], PLAIN)?;
        issue()?;
        window.complete()
    };
    let expose = move || window.post_ranks(&[peer], PLAIN).and_then(|()| window.wait());
    match (turns, rig.team().rank()) {
        (Turns::Both, _) => repeat(move || exchanged(rig, issue)),
        (Turns::Alternating, 0) => repeat(move || access().and_then(|()| expose())),
        (Turns::Alternating, _) => repeat(move || expose().and_then(|()| access())),
        (_, 0) => repeat(access),
        _ => repeat(expose),
    }
}

/// Runs `issue` while this rank and its peer both access and expose.
#[inline(always)]
pub fn exchanged(rig: &Rig, issue: impl Fn() -> rma_core::Result<()>) -> rma_core::Result<()> {
    rig.window.post_ranks(&[rig.peer], PLAIN)?;
    rig.window.start_ranks(&[rig.peer], PLAIN)?;
    issue()?;
    rig.window.complete()?;
    rig.window.wait()
}
