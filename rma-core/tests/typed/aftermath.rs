//! What is left after a refusal, a leaked epoch or a race: the window is still right.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use rma_core::{Address, Disp, Lock, Region, Request, Result, Team, Window};
use rma_fabric::sim::Profile;

use crate::{assert_fails, job};

/// Long enough for an operation that nothing holds back to land.
const PAUSE: Duration = Duration::from_millis(50);
const REFUSAL: &str = "not within attached memory";

/// Rank 0 issues `work` on two regions of rank 1, which detaches the first while that waits for
/// its lock. Then `afterwards` runs at both, with the second region.
fn with_a_region_detached_under_way(
    work: impl Fn(Lock<'_, u64>, [Address<u64>; 2], &dyn Fn()) -> Result<()> + Sync,
    afterwards: impl Fn(&Team, &Window<u64>, &Region<u64>, Address<u64>) -> Result<()> + Sync,
) {
    for profile in [Profile::Tcp, Profile::VerbsRxm, Profile::Mlx5] {
        let step = Barrier::new(2);
        job(2, 1, profile, |team| {
            let window = Window::<u64>::dynamic(team)?;
            let [gone, kept] = [window.attach(vec![1; 4])?, window.attach(vec![2; 4])?];
            let [.., first, second] = team.allgather(&[gone.address(), kept.address()])?[..] else {
                unreachable!()
            };
            if team.rank() == 0 {
                let lock = window.lock_shared(1)?;
                assert_eq!([lock.get_one(first)?, lock.get_one(second)?], [1, 2]);
                lock.unlock()?;
                (0..2).for_each(|_| _ = step.wait());
                work(window.lock_exclusive(1)?, [first, second], &|| _ = step.wait())?;
            } else {
                step.wait();
                let lock = window.lock_exclusive(1)?;
                (0..2).for_each(|_| _ = step.wait());
                assert_eq!(*window.detach(gone)?, [1; 4]);
                lock.unlock()?;
            }
            team.barrier()?;
            afterwards(team, &window, &kept, second)?;
            window.free()
        });
    }
}

#[test]
fn a_refusal_spoils_neither_other_puts_nor_the_next_lock() {
    with_a_region_detached_under_way(
        |lock, [gone, kept], issued| {
            for address in [kept, kept.offset(1), gone, kept.offset(2)] {
                lock.put(address, &7)?;
            }
            issued();
            assert_fails(lock.unlock(), REFUSAL);
            Ok(())
        },
        |team, window, region, address| {
            let own = (team.rank() == 1).then(|| window.lock_exclusive(1)).transpose()?;
            team.barrier()?;
            let Some(own) = own else {
                let lock = window.lock_exclusive(1)?;
                assert_eq!(lock.get_one(address)?, 9, "the lock did not wait for its holder");
                return lock.unlock();
            };
            assert_eq!(format!("{:?}", region.local()), "[7, 7, 7, 2]");
            thread::sleep(PAUSE);
            region.local().fill(9);
            own.unlock()
        },
    );
}

#[test]
fn a_refused_get_fails_alone_whichever_call_comes_first() {
    for flushes_first in [true, false] {
        with_a_region_detached_under_way(
            |lock, [gone, kept], issued| {
                let before = lock.start_get(kept, vec![0; 3])?;
                let refused = lock.start_get(gone, vec![0; 1])?;
                let after = lock.start_get(kept, vec![0; 2])?;
                issued();
                assert_eq!(after.wait()?, [2; 2]);
                // The revocation makes this look its region up again.
                assert_eq!(lock.get_one(kept)?, 2);
                if flushes_first {
                    assert_fails(lock.flush_all(), REFUSAL);
                }
                assert_fails(refused.wait(), REFUSAL);
                assert_eq!(before.wait()?, [2; 3]);
                assert_eq!(lock.unlock().is_ok(), flushes_first);
                Ok(())
            },
            |_, _, _, _| Ok(()),
        );
    }
}

#[test]
fn local_completions_get_past_a_refusal_and_leave_it_to_the_unlock() {
    with_a_region_detached_under_way(
        |lock, [gone, kept], issued| {
            lock.put(gone, &7)?;
            let mut gets = vec![lock.start_get(gone, vec![0])?, lock.start_get(kept, vec![0; 2])?];
            issued();
            assert_fails(Request::wait_any(&mut gets), REFUSAL);
            assert_eq!(Request::wait_any(&mut gets)?, Some((0, vec![2; 2])));
            drop(gets);
            assert_fails(lock.scope(|_| Ok(())), REFUSAL);
            lock.scope(|_| Ok(()))?;
            assert_fails(lock.unlock(), REFUSAL);
            Ok(())
        },
        |_, _, _, _| Ok(()),
    );
}

#[test]
fn a_flush_on_a_node_reports_the_put_that_it_covers() {
    for _ in 0..200 {
        let step = Barrier::new(2);
        job(2, 2, Profile::Tcp, |team| {
            let window = Window::<u64>::dynamic(team)?;
            let region = window.attach(vec![0; 8])?;
            let address = team.allgather(&[region.address()])?[1];
            if team.rank() == 0 {
                let lock = window.lock_shared(1)?;
                lock.put(address, &[1; 8])?;
                (0..2).for_each(|_| _ = step.wait());
                let landed = u64::from(lock.unlock().is_ok());
                assert_eq!(team.allgather(&[landed])?, [landed; 2]);
            } else {
                step.wait();
                let memory = window.detach(region)?;
                step.wait();
                team.allgather(&[memory[0]])?;
            }
            window.free()
        });
    }
}

#[test]
fn a_dropped_window_is_freed_though_its_last_put_was_refused() {
    let step = Barrier::new(2);
    job(2, 1, Profile::Tcp, |team| {
        let mut window = Window::<u64>::dynamic(team)?;
        let region = window.attach(vec![0])?;
        let address = team.allgather(&[region.address()])?[1];
        let epoch = window.fence()?;
        epoch.get_one(address)?;
        epoch.close()?;
        if team.rank() == 0 {
            let epoch = window.start(&[1])?;
            epoch.put(address, &1)?;
            epoch.complete()?;
            step.wait();
            drop(window);
        } else {
            step.wait();
            window.detach(region)?;
            window.post(&[0])?.wait()?;
            let marker = Arc::new(());
            window.as_raw().keep(marker.clone());
            drop(window);
            let began = Instant::now();
            while Arc::strong_count(&marker) > 1 {
                assert!(began.elapsed() < Duration::from_secs(60), "the window was never freed");
                thread::sleep(PAUSE);
            }
        }
        team.barrier()
    });
}

#[test]
fn a_flush_inside_a_start_epoch_does_not_let_the_next_one_run_ahead() {
    for per_node in [1, 2] {
        job(2, per_node, Profile::Tcp, |team| {
            let window = Window::create(team, vec![0_u64])?;
            for round in 1..=4 {
                if team.rank() == 0 {
                    let epoch = window.start(&[1])?;
                    if round == 2 {
                        epoch.flush_all()?;
                    }
                    epoch.put((1, Disp(0)), &round)?;
                    epoch.complete()?;
                } else {
                    thread::sleep(PAUSE);
                    assert_eq!(format!("{:?}", window.local()), format!("[{}]", round - 1));
                    window.post(&[0])?.wait()?;
                }
            }
            window.free()
        });
    }
}

#[test]
fn a_window_dropped_in_an_epoch_passes_nothing_on_to_the_next() {
    for profile in [Profile::Tcp, Profile::VerbsRxm, Profile::Mlx5] {
        job(2, 1, profile, |team| {
            let old = Window::<u64>::allocate(team, 1)?;
            old.lock_shared(1)?.put(Disp(0), &1)?;
            team.barrier()?;
            if team.rank() == 1 {
                std::mem::forget(old.lock_shared(1)?);
            }
            let old = (team.rank() == 0).then_some(old);
            let new = Window::<u64>::allocate(team, 1)?;
            if let Some(old) = old {
                let lock = old.lock_shared(1)?;
                lock.put(Disp(0), &2)?;
                lock.flush_all()?;
                assert_eq!(lock.get_one(Disp(0))?, 2);
                std::mem::forget(lock);
            }
            team.barrier()?;
            assert_eq!(format!("{:?}", new.local()), "[0]");
            new.free()
        });
    }
}

#[test]
fn of_two_threads_that_lock_one_rank_one_is_refused() {
    job(2, 2, Profile::Tcp, |team| {
        let window = Window::<u64>::allocate(team, 1)?;
        if team.rank() == 1 {
            let held = window.lock_exclusive(1)?;
            team.barrier()?;
            thread::sleep(PAUSE);
            held.unlock()?;
        } else {
            team.barrier()?;
            let (both, granted) = (Barrier::new(2), AtomicUsize::new(0));
            let contend = || {
                let lock = window.lock_shared(1).inspect(|_| _ = granted.fetch_add(1, SeqCst));
                both.wait();
                drop(lock);
            };
            thread::scope(|scope| _ = [scope.spawn(contend), scope.spawn(contend)]);
            assert_eq!(granted.into_inner(), 1);
            window.lock_exclusive(1)?.unlock()?;
        }
        window.free()
    });
}
