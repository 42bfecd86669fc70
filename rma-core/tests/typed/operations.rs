//! Operations and requests in every epoch.

use std::thread;

use rma_core::{Access, Buffer, Disp, Layout, Op, Request, Result, Team, Window};

use crate::{LARGE, everywhere, pattern, ring};

/// A window whose parts hold their ranks' patterns.
fn filled(team: &Team, len: usize) -> Result<Window<u64>> {
    let window = Window::allocate(team, len)?;
    window.local().copy_from_slice(&pattern(team.rank(), len));
    team.barrier().map(|()| window)
}

#[test]
fn every_epoch_delivers_a_put_whose_source_is_reused_at_once() {
    everywhere(|team| {
        let ((left, right), mut window) = (ring(team), Window::<u64>::allocate(team, LARGE)?);
        for (round, len) in [1, LARGE].repeat(4).into_iter().enumerate() {
            let mut source = pattern(team.rank() + round, len);
            let mut put =
                |epoch: &Access<u64>| epoch.put((right, Disp(0)), &source).map(|()| source.fill(0));
            match round / 2 {
                0 => window.fence().and_then(|epoch| put(&epoch).and(epoch.close()))?,
                1 => window.lock_all().and_then(|epoch| put(&epoch).and(epoch.unlock()))?,
                2 => {
                    let (exposure, epoch) = (window.post(&[left])?, window.start(&[right])?);
                    put(&epoch).and(epoch.complete()).and(exposure.wait())?;
                }
                _ => window.lock_exclusive(right)?.put(Disp(0), source)?,
            }
            team.barrier()?;
            assert!(window.local().slice(..len).iter().eq(pattern(left + round, len)));
            team.barrier()?;
        }
        window.free()
    });
}

#[test]
fn a_fence_advances_and_an_exposure_can_be_polled() {
    everywhere(|team| {
        let ((left, right), mut window) = (ring(team), Window::<usize>::allocate(team, 2)?);
        let mut epoch = window.fence()?;
        for step in 0..5 {
            epoch.put((right, Disp(step % 2)), &(step + team.rank()))?;
            epoch.advance()?;
            assert_eq!(epoch.local().get(step % 2), step + left);
        }
        epoch.close()?;

        let mut exposure = window.post(&[left])?;
        assert!(team.size() > 1 || !exposure.test()?);
        window.start(&[right])?.put((right, Disp(1)), &77)?;
        while !exposure.test()? {
            thread::yield_now();
        }
        exposure.wait()?;
        assert_eq!(window.local().get(1), 77);
        window.free()
    });
}

#[test]
fn layouts_apply_on_every_side() {
    everywhere(|team| {
        let ((_, right), window) = (ring(team), filled(team, 12)?);
        let every = |stride| Layout::of::<u64>().vector(3, 1, stride);
        let (second, third, fourth) = (every(2)?, every(3)?, every(4)?);
        let (old, epoch) = (pattern(right, 12), window.lock_exclusive(right)?);

        let mut fetched = [0; 7];
        epoch.get_accumulate(
            (Disp(1), &fourth),
            (&[10, 0, 20, 0, 30], &second),
            (&mut fetched, &third),
            Op::Sum,
        )?;
        assert_eq!(fetched, [old[1], 0, 0, old[5], 0, 0, old[9]]);
        epoch.get_accumulate((Disp(1), &fourth), &[], &mut fetched[..3], Op::NoOp)?;
        assert_eq!(fetched[..3], [old[1] + 10, old[5] + 20, old[9] + 30]);

        epoch.put((Disp(0), &second), (&[7, 0, 0, 8, 0, 0, 9], &third))?;
        epoch.order()?;
        epoch.accumulate((Disp(0), &second), &[2, 3, 4], Op::Prod)?;
        epoch.flush()?;
        let request = epoch.start_get((Disp(0), &every(2)?), (vec![0; 9], &every(4)?))?;
        assert_eq!(request.wait()?, [14, 0, 0, 0, 24, 0, 0, 0, 36]);
        epoch.unlock()?;
        window.free()
    });
}

#[test]
fn accumulates_through_unlike_layouts_lose_no_update() {
    const ROUNDS: u64 = 20;
    // Few blocks under one lock, many small ones under all, and one long stride.
    let squares = |count: usize| (0..count).map(|index| index * index % 7 + 8 * index).collect();
    let choices: [Vec<usize>; 3] =
        [squares(40), squares(LARGE / 8), (0..LARGE).step_by(8).collect()];
    everywhere(|team| {
        let epoch = Window::<u64>::allocate(team, LARGE)?.into_passive()?;
        let mut expected = vec![0; LARGE];
        for indices in choices.iter().cycle().skip(team.rank()).take(choices.len()) {
            let layout =
                Layout::of::<u64>().indexed(indices.iter().map(|&it| (8 * it as isize, 1)))?;
            let operands = pattern(0, indices.len());
            (0..ROUNDS)
                .try_for_each(|_| epoch.accumulate((0, Disp(0), &layout), &operands, Op::Sum))?;
            for (&index, operand) in indices.iter().zip(operands) {
                expected[index] += operand * ROUNDS * team.size() as u64;
            }
        }
        epoch.flush(0).and(team.barrier())?;
        assert!(team.rank() > 0 || epoch.local().iter().eq(expected));
        epoch.free()
    });
}

#[test]
fn atomics_hand_out_each_ticket_once() {
    everywhere(|team| {
        let epoch = Window::<u32>::allocate(team, 2)?.into_passive()?;
        let mut tickets = [0; 10];
        let (first, others) = tickets.split_first_mut().unwrap();
        *first = epoch.fetch_and_op((0, Disp(0)), 1, Op::Sum)?;
        epoch.scope(|epoch| {
            others
                .iter_mut()
                .try_for_each(|it| epoch.start_fetch_and_op((0, Disp(0)), 1, it, Op::Sum).map(drop))
        })?;
        let mut all = team.allgather(&tickets)?;
        all.sort_unstable();
        assert!(all.into_iter().eq(0..10 * team.size() as u32));

        let own = team.rank() as u32 + 1;
        let found = epoch.compare_and_swap((0, Disp(1)), 0, own)?;
        let winner = epoch.start_compare_and_swap((0, Disp(1)), 0, own, vec![0])?.wait()?[0];
        assert_eq!(found, if winner == own { 0 } else { winner });
        assert!(team.allgather(&[winner])?.iter().all(|&it| it == winner));
        epoch.free()
    });
}

#[test]
fn requests_give_their_buffers_back() {
    everywhere(|team| {
        let ((_, right), epoch) = (ring(team), filled(team, LARGE)?.into_passive()?);
        let (expected, context) = (pattern(right, LARGE), epoch.context()?);
        let lengths = [LARGE, 1, 300, 0];
        let starts = lengths.map(|len| epoch.start_get((right, Disp(0)), vec![0; len]).unwrap());
        assert_eq!(Request::wait_all(starts)?, lengths.map(|len| &expected[..len]));

        for accesses in [[&**epoch, &**epoch], [&**epoch, &*context]] {
            let mut left = lengths.to_vec();
            let start = |(index, &len): (usize, _)| {
                accesses[index % 2]
                    .start_get((right, Disp(0)), Buffer::zeroed(team.runtime(), len)?)
            };
            let mut requests = lengths.iter().enumerate().map(start).collect::<Result<_>>()?;
            while let Some((index, buffer)) = Request::wait_any(&mut requests)? {
                assert_eq!(*buffer, expected[..left.remove(index)]);
            }
            assert!(left.is_empty());
        }

        let mut borrowed = vec![0; LARGE];
        epoch.scope(|epoch| {
            let request = epoch.start_get((right, Disp(0)), &mut borrowed)?;
            while !request.test()? {
                thread::yield_now();
            }
            request.wait().map(|borrowed| assert_eq!(*borrowed, expected))
        })?;
        context.close()?;
        epoch.free()
    });
}

#[test]
fn views_are_sources_and_sinks() {
    everywhere(|team| {
        let ((left, right), from) = (ring(team), filled(team, LARGE)?);
        let (to, epoch) = (Window::<u64>::allocate(team, LARGE + 2)?, from.lock_shared(left)?);
        to.lock_shared(right)?.put(Disp(0), from.local().slice(3..=4))?;
        epoch.scope(|epoch| epoch.start_get(Disp(0), to.local().slice(2..)).map(drop))?;
        epoch.unlock()?;
        team.barrier()?;
        let expected = pattern(left, LARGE);
        assert_eq!(to.local().to_vec(), [&expected[3..5], &expected].concat());
        from.free().and(to.free())
    });
}

#[test]
fn a_notification_follows_its_data() {
    everywhere(|team| {
        let ((left, right), epoch) =
            (ring(team), Window::<u64>::allocate(team, LARGE + 1)?.into_passive()?);
        epoch.put_notify((right, Disp(1)), pattern(team.rank(), LARGE), 2)?;
        epoch.accumulate_notify((0, Disp(0)), &5, Op::Sum, 1)?;
        assert_eq!(epoch.window().wait_notifications(2, 1)?, 1);
        assert_eq!(epoch.local().slice(1..).to_vec(), pattern(left, LARGE));
        if team.rank() == 0 {
            epoch.window().wait_notifications(1, team.size() as u64)?;
            assert_eq!(epoch.local().get(0), 5 * team.size() as u64);
        }
        epoch.notify(left, 3)?;
        assert_eq!(epoch.window().wait_notifications(3, 1)?, 1);
        assert_eq!(epoch.window().notifications(0)?, 0);
        epoch.free()
    });
}

#[test]
fn threads_share_an_epoch_or_have_contexts() {
    everywhere(|team| {
        let epoch = Window::<i64>::allocate(team, 1)?.into_passive()?;
        let count = |epoch: &Access<i64>| {
            for rank in (0..team.size()).cycle().take(20 * team.size()) {
                epoch.fetch_and_op((rank, Disp(0)), 1, Op::Sum).unwrap();
            }
        };
        thread::scope(|threads| {
            for _ in 0..2 {
                threads.spawn(|| count(&epoch));
                threads.spawn(|| count(&epoch.context().unwrap()));
            }
        });
        let window = epoch.unlock()?;
        team.barrier()?;
        assert_eq!(window.local().get(0), 80 * team.size() as i64);
        window.free()
    });
}
