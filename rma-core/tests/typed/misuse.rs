//! Bad arguments, leaks, panics and lost peers, after each of which memory must still be safe.

use std::mem::forget;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use rma_core::{Disp, ErrorKind, Layout, Op, Runtime, Settings, Window, bootstrap};
use rma_fabric::sim::{Network, Profile};

use crate::{LARGE, assert_fails, everywhere, job, pattern, ring};

#[test]
fn a_refused_call_names_its_cause_and_writes_nothing() {
    everywhere(|team| {
        let (right, window) = (ring(team).1, Window::<f64>::allocate(team, 4)?);
        let (epoch, mut local) = (window.lock_shared(right)?, [1.0; 3]);
        let (wide, backward) =
            (Layout::of::<f64>().vector(2, 1, 3)?, Layout::of::<f64>().vector(2, 1, -1)?);
        assert_fails(epoch.put(Disp(2), &local), "bytes 16..40 are out of range");
        assert_fails(epoch.put(Disp(usize::MAX / 2), &local), "out of range");
        assert_fails(
            epoch.put(Disp(0), (&local, &wide)),
            "bytes 0..32 of a local buffer that has 24",
        );
        assert_fails(epoch.get(Disp(0), (&mut local, &backward)), "bytes -8..8 of a local buffer");
        assert_fails(
            epoch.get((Disp(0), &wide), &mut local),
            "24 bytes at the origin, 16 bytes at the target",
        );
        assert_fails(epoch.get_accumulate(Disp(0), &1.0, &mut local, Op::Sum), "sizes differ");
        assert_fails(epoch.start_fetch_and_op(Disp(0), 1.0, vec![], Op::Sum), "sizes differ");
        assert_fails(epoch.accumulate(Disp(0), &local, Op::BitOr), "bor is not defined for f64");
        assert_fails(epoch.compare_and_swap(Disp(0), 0.0, 1.0), "only integers");
        assert_fails(epoch.put_notify(Disp(0), &local, 4), "no notification counter 4");
        assert_fails(window.lock_shared(right), "cannot lock rank");
        assert_fails(window.lock_shared(team.size()), "there is no rank");
        assert_fails(window.attach(vec![0.0]), "only a dynamic window");
        assert_fails(window.attach(vec![]), "empty buffer");
        epoch.unlock()?;
        team.barrier()?;
        assert_eq!((local, window.local().to_vec()), ([1.0; 3], vec![0.0; 4]));

        let len = if team.rank() == 0 { usize::MAX } else { 1 };
        assert_fails(Window::<f64>::allocate(team, len), "out of memory");
        window.free()
    });
}

#[test]
fn a_lock_cannot_borrow_the_epoch_of_another() {
    job(2, 1, Profile::Tcp, |team| {
        let window = Window::<u64>::dynamic(team)?;
        let addresses = team.allgather(&[window.attach(vec![5])?.address()])?;
        let locks = [window.lock_shared(0)?, window.lock_shared(1)?];
        assert_fails(locks[0].get_one(addresses[1]), "a lock on rank 0 gives no access to rank 1");
        assert_eq!(locks[1].get_one(addresses[1])?, 5);
        drop(locks);
        window.free()
    });
}

#[test]
fn a_view_checks_its_bounds() {
    job(1, 1, Profile::Tcp, |team| {
        let window = Window::create(team, pattern(0, 4))?;
        let view = window.local().slice(1..3);
        let misuses: [&dyn Fn(); 5] = [
            &|| _ = view.get(2),
            &|| view.set(2, 0),
            &|| _ = view.slice(1..=2),
            &|| view.copy_from_slice(&[0; 3]),
            &|| view.copy_to_slice(&mut [0; 3]),
        ];
        assert!(misuses.iter().all(|misuse| catch_unwind(AssertUnwindSafe(misuse)).is_err()));
        assert_eq!(*window.into_buffer()?, pattern(0, 4));
        Ok(())
    });
}

#[test]
fn a_scope_waits_however_it_ends() {
    everywhere(|team| {
        let (right, window) = (ring(team).1, Window::create(team, pattern(team.rank(), LARGE))?);
        let epoch = window.lock_shared(right)?;
        for (ending, len) in (0..3).flat_map(|ending| [(ending, 1), (ending, LARGE)]) {
            let mut buffer = vec![0; len];
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                epoch.scope(|epoch| {
                    forget(epoch.start_get(Disp(0), &mut buffer)?);
                    match ending {
                        0 => Ok(()),
                        1 => epoch.put(Disp(LARGE), &0),
                        _ => resume_unwind(Box::new(())),
                    }
                })
            }));
            assert_eq!(outcome.map(|it| it.is_ok()).ok(), [Some(true), Some(false), None][ending]);
            assert_eq!(buffer, pattern(right, len));
        }
        epoch.unlock()?;
        window.free()
    });
}

#[test]
fn an_unwanted_request_keeps_its_buffer_until_it_is_done() {
    everywhere(|team| {
        let (right, window) = (ring(team).1, Window::create(team, pattern(team.rank(), 100))?);
        let epoch = window.lock_shared(right)?;
        forget(epoch.start_get(Disp(0), vec![0; 100])?);
        drop(epoch.start_get(Disp(0), vec![0; 100])?);
        // These would take the place of freed memory.
        let successors = [vec![7_u64; 100], vec![7; 100]];
        epoch.unlock()?;
        assert_eq!(successors, [[7; 100]; 2]);
        window.free()
    });
}

#[test]
fn a_leaked_epoch_keeps_the_memory_in_place() {
    everywhere(|team| {
        let (right, mut window) = (ring(team).1, Window::create(team, pattern(team.rank(), 8))?);
        forget(window.lock_shared(right)?);
        assert_fails(window.fence(), "in a lock epoch");
        assert_fails(window.lock_all(), "in a lock epoch");
        team.barrier()?;
        assert_fails(window.into_buffer(), "cannot free the window");
        Ok(())
    });
}

#[test]
fn a_dropped_window_serves_those_who_still_have_it() {
    everywhere(|team| {
        let window = Window::create(team, pattern(team.rank(), 8))?;
        let window = (team.rank() > 0).then_some(window);
        let _successor = pattern(9, 8);
        team.barrier()?;
        if let Some(window) = window {
            assert_eq!(window.lock_shared(0)?.get_one(Disp(7))?, 8);
            window.free()?;
        }
        Ok(())
    });
}

#[test]
fn a_get_from_a_lost_peer_fails_and_lets_go_of_its_buffer() {
    for profile in [Profile::Tcp, Profile::VerbsRxm, Profile::Mlx5] {
        let (network, addresses) = (Network::new(profile, 1), Arc::new(Mutex::new(Vec::new())));
        let over = Barrier::new(2);
        let rank = |bootstrap| {
            let (opener, opened) = (network.clone(), addresses.clone());
            let open = Arc::new(move |options: &_| {
                opener
                    .open(options)
                    .inspect(|it| opened.lock().unwrap().push(it.address().to_vec()))
            });
            let settings = Settings { ranks_per_node: Some(1), ..Settings::default() };
            let runtime = Runtime::start_on(settings, bootstrap, open).unwrap();
            let window = Window::create(&runtime.world(), pattern(1, LARGE)).unwrap();
            if runtime.rank() == 0 {
                let (epoch, mut buffer) = (window.lock_shared(1).unwrap(), vec![0; LARGE]);
                epoch.flush().unwrap();
                let outcome = epoch.scope(|epoch| {
                    epoch.start_get(Disp(0), &mut buffer)?;
                    let addresses = addresses.lock().unwrap();
                    network.cut(&addresses[0], &addresses[1]);
                    epoch.get_one(Disp(0))
                });
                std::assert_matches!(
                    outcome.unwrap_err().kind(),
                    ErrorKind::PeerLost { rank: 1, .. }
                );
                buffer.fill(7);
                (0..1000).for_each(|_| _ = runtime.progress());
                assert!(buffer.iter().all(|&value| value == 7));
            }
            over.wait();
        };
        thread::scope(|scope| {
            bootstrap::in_process(2).into_iter().for_each(|it| drop(scope.spawn(|| rank(it))));
        });
    }
}

#[test]
fn a_reduction_that_meets_a_barrier_says_so() {
    job(2, 2, Profile::Tcp, |team| {
        if team.rank() == 1 {
            return team.barrier();
        }
        assert_fails(team.allreduce(&mut [7_u64], Op::Sum), "different collective calls");
        Ok(())
    });
}
