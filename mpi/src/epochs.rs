//! Synchronisation calls.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use rma_core::ErrorKind;
use rma_core::raw::{self, Assert, LockMode};

use crate::error::{Result, fail};
use crate::host::*;
use crate::host_requests::{poll_host, poll_host_every, put_off_polling};
use crate::window::{Window, glance_at, on_window, target_rank};

/// How many flushes and unlocks give the host one turn.
const COMPLETIONS: u16 = 4096;

export! {
    fn MPI_Win_fence(modes: c_int, win: Win) {
        on_window(CALL, win, |window| Ok(window.engine.fence(assertions(modes)?)?))
    }

    fn MPI_Win_post(group: Group, modes: c_int, win: Win) {
        on_window(CALL, win, |window| {
            window.origins.with(group, window.group, |ranks| Ok(window.engine.post_ranks(ranks, assertions(modes)?)?))
        })
    }

    fn MPI_Win_start(group: Group, modes: c_int, win: Win) {
        on_window(CALL, win, |window| {
            window.targets.with(group, window.group, |ranks| Ok(window.engine.start_ranks(ranks, assertions(modes)?)?))
        })
    }

    fn MPI_Win_complete(win: Win) {
        on_window(CALL, win, |window| Ok(window.engine.complete()?))
    }

    fn MPI_Win_wait(win: Win) {
        on_window(CALL, win, |window| Ok(window.engine.wait()?))
    }

    fn MPI_Win_test(win: Win, done: Out<c_int>) {
        on_window(CALL, win, |window| {
            done.check()?;
            let ended = window.engine.test()?;
            if !ended {
                // The origin may be waiting for one of the host's messages from us.
                poll_host();
            }
            done.set(ended.into())
        })
    }

    fn MPI_Win_lock(lock_type: c_int, rank: c_int, modes: c_int, win: Win) {
        on_window(CALL, win, |window| match target_rank(rank)? {
            Some(rank) => Ok(window.engine.lock(rank, lock_mode(lock_type)?, assertions(modes)?)?),
            None => Ok(_ = window.null_locks.fetch_add(1, Relaxed)),
        })
    }

    fn MPI_Win_unlock(rank: c_int, win: Win) {
        completing(CALL, win, |window| match target_rank(rank)? {
            Some(rank) => Ok(window.engine.unlock(rank)?),
            None => Ok(_ = window.null_locks.try_update(Relaxed, Relaxed, |locks| locks.checked_sub(1))),
        })
    }

    fn MPI_Win_lock_all(modes: c_int, win: Win) {
        on_window(CALL, win, |window| Ok(window.engine.lock_all(assertions(modes)?)?))
    }

    fn MPI_Win_unlock_all(win: Win) {
        completing(CALL, win, |window| Ok(window.engine.unlock_all()?))
    }

    fn MPI_Win_flush(rank: c_int, win: Win) {
        with_shortcut!(
            (rank: c_int, win: Win)
            put_off_polling::<COMPLETIONS>()
                .and_then(|()| glance_at(win)?.engine.try_flush(rank as u32 as usize).then_some(())),
            on_target(CALL, win, rank, |engine, rank| Ok(engine.flush(rank)?))
        )
    }

    fn MPI_Win_flush_all(win: Win) {
        on_all_targets(CALL, win, |engine| engine.flush_all())
    }

    fn MPI_Win_flush_local(rank: c_int, win: Win) {
        on_target(CALL, win, rank, |engine, rank| Ok(engine.flush_local(rank)?))
    }

    fn MPI_Win_flush_local_all(win: Win) {
        on_all_targets(CALL, win, |engine| engine.flush_local_all())
    }

    fn MPI_Win_sync(win: Win) {
        on_window(CALL, win, |window| {
            // Programs wait for a peer's store by calling this in a loop.
            poll_host_every::<256>();
            Ok(window.engine.sync()?)
        })
    }
}

/// Runs a call that completes operations, as a program does in a loop that polls a window.
#[inline(always)]
fn completing(call: &str, win: Win, body: impl FnOnce(&Window) -> Result<()>) -> Code {
    on_window(call, win, |window| {
        // Behind the body's fence, the count would hold up the next one.
        poll_host_every::<COMPLETIONS>();
        body(window)
    })
}

/// Flushes every target, in an epoch that may have none but `MPI_PROC_NULL`.
#[inline(always)]
fn on_all_targets(
    call: &str,
    win: Win,
    flush: impl FnOnce(&raw::Window) -> rma_core::Result<()>,
) -> Code {
    completing(call, win, |window| match flush(&window.engine) {
        Err(error)
            if matches!(error.kind(), ErrorKind::Epoch(_))
                && window.null_locks.load(Relaxed) > 0 =>
        {
            Ok(())
        }
        flushed => Ok(flushed?),
    })
}

/// Flushes one target, unless that is `MPI_PROC_NULL`.
#[inline(always)]
fn on_target(
    call: &str,
    win: Win,
    rank: c_int,
    body: impl FnOnce(&raw::Window, usize) -> Result<()>,
) -> Code {
    completing(call, win, |window| {
        target_rank(rank)?.map_or(Ok(()), |rank| body(&window.engine, rank))
    })
}

#[inline]
fn lock_mode(lock_type: c_int) -> Result<LockMode> {
    match lock_type {
        MPI_LOCK_EXCLUSIVE => Ok(LockMode::Exclusive),
        MPI_LOCK_SHARED => Ok(LockMode::Shared),
        _ => fail!(
            MPI_ERR_LOCKTYPE,
            "lock type {lock_type} is neither MPI_LOCK_EXCLUSIVE nor MPI_LOCK_SHARED"
        ),
    }
}

#[inline]
fn assertions(modes: c_int) -> Result<Assert> {
    const MODES: [(c_int, Assert); 5] = [
        (MPI_MODE_NOCHECK, Assert::NO_CHECK),
        (MPI_MODE_NOSTORE, Assert::NO_STORE),
        (MPI_MODE_NOPUT, Assert::NO_PUT),
        (MPI_MODE_NOPRECEDE, Assert::NO_PRECEDE),
        (MPI_MODE_NOSUCCEED, Assert::NO_SUCCEED),
    ];
    let (mut asserted, mut unknown) = (Assert::empty(), modes);
    for (mode, assertion) in MODES {
        asserted.set(assertion, modes & mode != 0);
        unknown &= !mode;
    }
    if unknown != 0 {
        fail!(MPI_ERR_ASSERT, "the bits {unknown:#x} are no assertion");
    }
    Ok(asserted)
}
