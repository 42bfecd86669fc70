//! Teams and their collectives.

use std::thread::sleep;

use rma_core::{Op, Team};

use crate::harness::{Case, Issue, Job, Mode, Outcome, PAUSE, at, case, noise};

pub(super) const CASES: &[Case] = &[
    case!(collectives_of_every_size).once(),
    case!(every_algorithm).once(),
    case!(a_barrier_waits_for_the_last_rank).once(),
    case!(solo_and_duplicate).once(),
    case!(split_orders_by_key).once(),
    case!(a_team_from_a_group).once(),
    case!(nodes_and_leaders).once(),
    case!(a_team_from_an_allgather).once(),
];

fn collectives(job: &Job, lengths: &[usize]) -> Outcome {
    for (turn, &len) in lengths.iter().enumerate() {
        let root = (turn + job.last()) % job.size;
        let mut data = noise(job.rank, len);
        job.team.broadcast(&mut data, root)?;
        job.check_all("the broadcast", &data, &noise(root, len));

        let all = job.team.allgather(&noise(job.rank, len))?;
        let expected: Vec<_> = (0..job.size).flat_map(|rank| noise(rank, len)).collect();
        job.check_all("the allgather", &all, &expected);

        let mut sums: Vec<_> = (0..len / 8).map(|index| (index + job.rank) as f64).collect();
        job.team.allreduce(&mut sums, Op::Sum)?;
        let sum = |index| (index * job.size + job.size * job.last() / 2) as f64;
        job.check_all("the allreduce", &sums, &Vec::from_iter((0..len / 8).map(sum)));
        job.team.barrier()?;
    }
    Ok(())
}

/// Runs collectives and a window on `team`, whose members must be these ranks of `job`.
fn exercise(job: &Job, team: Team, members: &[usize]) -> Outcome {
    job.check_all("the members", &team.allgather(&[job.rank])?, members);
    job.check_eq("this rank's member", members.get(team.rank()), Some(&job.rank));
    let job = job.on(team);
    collectives(&job, &[24])?;
    let window = job.window(8)?;
    for mode in Mode::ALL {
        window.ring_epoch(mode, || {
            window.put(window.buffer(&[job.rank + 1]), at(job.right(), 0))?;
            Ok(())
        })?;
        job.check_eq("the value put", window.local().load(0), job.left() + 1);
        window.local().fill(0);
    }
    window.free()
}

fn collectives_of_every_size(job: &Job) -> Outcome {
    collectives(job, &[0, 1, 8, 24, 1000, 4097, 70_000, job.rounds(2_000_000)])?;
    // Every rank must get the same bits, although rounding depends on the order.
    let mut sum = [0.1 * (job.rank + 1) as f64];
    job.team.allreduce(&mut sum, Op::Sum)?;
    job.check_all("the sums", &job.team.allgather(&sum)?, &sum.repeat(job.size));
    Ok(())
}

fn every_algorithm(job: &Job) -> Outcome {
    use rma_core::settings::Allgather::{Doubling, Tree};
    for (radix, allgather) in [(3, Tree), (8, Doubling)] {
        let choose = |settings: &mut rma_core::Settings| {
            (settings.barrier_radix, settings.allgather) = (radix, allgather);
        };
        job.restart(choose, |job| {
            collectives(job, &[1, 5000])?;
            a_barrier_waits_for_the_last_rank(job)
        })?;
    }
    Ok(())
}

fn a_barrier_waits_for_the_last_rank(job: &Job) -> Outcome {
    let window = job.window(8)?;
    window.passive(|| {
        for late in [0, job.size / 2, job.last()] {
            if job.rank == late {
                sleep(PAUSE);
            }
            let before = window.fetch(Op::Sum, 1_u64, at(0, 0))?;
            job.team.barrier()?;
            let everyone = (before + 1).next_multiple_of(job.size as u64);
            let arrived = window.fetch(Op::NoOp, 0_u64, at(0, 0))?;
            job.check(arrived >= everyone, format_args!("{everyone} arrivals, not {arrived}"));
        }
        Ok(())
    })?;
    window.free()
}

fn solo_and_duplicate(job: &Job) -> Outcome {
    exercise(job, job.runtime().solo(), &[job.rank])?;
    exercise(job, job.team.duplicate()?, &Vec::from_iter(0..job.size))
}

/// Rank 2 stays out; the rest are split by parity, in reverse, and then again with equal keys.
fn split_orders_by_key(job: &Job) -> Outcome {
    let color = |rank: usize| (rank != 2).then_some(rank as u32 % 2);
    let team = job.team.split(color(job.rank), -(job.rank as i64))?;
    job.check_eq("having a team", team.is_some(), job.rank != 2);
    let Some(team) = team else { return Ok(()) };
    let alike = |&rank: &usize| color(rank) == color(job.rank);
    let members: Vec<_> = (0..job.size).rev().filter(alike).collect();
    let again = team.split(Some(7), 0)?.expect("a team for every colour");
    exercise(job, team, &members)?;
    exercise(job, again, &members)
}

fn a_team_from_a_group(job: &Job) -> Outcome {
    let members: Vec<_> = (0..job.size).rev().step_by(2).collect();
    let team = job.team.from_group(&job.team.group().include(&members)?)?;
    job.check_eq("having a team", team.is_some(), members.contains(&job.rank));
    team.map_or(Ok(()), |team| exercise(job, team, &members))
}

fn nodes_and_leaders(job: &Job) -> Outcome {
    let node_of = |rank| job.team.node_of(rank);
    if let Some(per_node) = job.runtime().settings().ranks_per_node {
        for rank in 1..job.size {
            let apart = node_of(rank) != node_of(rank - 1);
            job.check(apart || rank % per_node != 0, "a node to end where it was told to");
        }
    }
    let neighbours = |of| (0..job.size).filter(move |&rank| node_of(rank) == node_of(of));
    let leads = |&rank: &usize| neighbours(rank).next() == Some(rank);
    let leaders: Vec<_> = (0..job.size).filter(leads).collect();
    job.check_eq("the number of nodes", job.team.node_count(), leaders.len());
    job.check_eq("leading", job.team.is_leader(), leads(&job.rank));
    exercise(job, job.team.split_by_node()?, &Vec::from_iter(neighbours(job.rank)))?;
    let team = job.team.leaders()?;
    job.check_eq("having a team", team.is_some(), leads(&job.rank));
    team.map_or(Ok(()), |team| exercise(job, team, &leaders))
}

/// The way a host runtime embeds the engine, here with the ranks reversed.
fn a_team_from_an_allgather(job: &Job) -> Outcome {
    let host = job.team.split(Some(0), -(job.rank as i64))?;
    let host = host.expect("a team for every colour");
    let team = Team::from_allgather(job.runtime(), host.rank(), host.size(), |own, all| {
        all.copy_from_slice(&host.allgather(own).map_err(|error| error.to_string())?);
        Ok(())
    })?;
    exercise(job, team, &Vec::from_iter((0..job.size).rev()))
}
