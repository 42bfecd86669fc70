//! The engine's counters show that each protocol carries data, and that the data arrives.

use rma_core::raw::Hints;
use rma_core::{Element, Op, Protocol, Settings};

use crate::harness::process::{can_read, forbid_cross_memory, own_probe};
use crate::harness::{Case, Flavor, Issue, Job, Outcome, at, case, noise, word_atomics};

pub(super) const CASES: &[Case] = &[
    case!(each_protocol_carries_data).once().ranks(2),
    case!(cross_memory_attach_is_forbidden).on(&[Flavor::Create, Flavor::Dynamic]).ranks(2),
];

const LARGE: usize = 256 << 10;

/// Collective. Runs `body` in a second job that counts every operation.
fn counted(job: &Job, body: impl FnOnce(&Job) -> Outcome) -> Outcome {
    let settings = Settings {
        stats: true,
        cross_memory: true,
        fabric_atomics: Some(true),
        node: Default::default(),
        net: Default::default(),
        ..job.runtime().settings().clone()
    };
    let runtime = job.start_beside(settings)?;
    body(&job.on(runtime.world()))?;
    // Finalising would print the counts.
    Ok(job.team.barrier()?)
}

/// Rank 0 sends `len` bytes to a new window of `target`. Returns the protocols that counted them.
fn carrier(
    job: &Job,
    target: usize,
    len: usize,
    op: Option<Op>,
    hints: Hints,
) -> Outcome<Vec<Protocol>> {
    let window = job.window_with(len, hints)?;
    let (data, before) = (noise(len, len), job.runtime().stats());
    window.passive(|| {
        if job.rank == 0 {
            // Small operations travel with a lock request that is still on its way.
            window.put(window.zeroed(0), at(target, 0))?;
            window.flush(target)?;
            match op {
                Some(op) => {
                    window.accumulate(window.buffer(&data), at(target, 0), op, Element::U64)
                }
                None => window.put(window.buffer(&data), at(target, 0)),
            }?;
        }
        Ok(())
    })?;
    if job.rank == target {
        job.check_all("the window", &window.local().read(), &data);
    }
    window.free()?;
    let after = job.runtime().stats();
    let carried =
        |protocol: &Protocol| after.bytes(*protocol) == before.bytes(*protocol) + len as u64;
    Ok(Protocol::ALL.into_iter().filter(carried).collect())
}

fn each_protocol_carries_data(job: &Job) -> Outcome {
    counted(job, |job| {
        let (mapped, heap) = (job.with_flavor(Flavor::Allocate), job.with_flavor(Flavor::Create));
        let (far, plain, sum) = (job.last(), Hints::default(), Some(Op::Sum));
        let is_networked = job.team.node_of(far) != 0;
        let fabric = job.runtime().fabric().filter(|_| is_networked);
        let has_atomics = fabric.is_some_and(|it| it.atomics != rma_fabric::Atomics::Absent);
        let probes = job.team.allgather(&[own_probe()])?;
        let rdma = match is_networked || can_read(probes[far]) {
            true => Protocol::Rdma,
            false => Protocol::Rendezvous,
        };
        for (job, target, len, op, hints, expected) in [
            (&mapped, 0, 8, None, plain, Protocol::Direct),
            (&heap, far, LARGE, None, plain, rdma),
            (&heap, far, 8, sum, plain, Protocol::Eager),
            (&heap, far, LARGE, sum, plain, Protocol::Rendezvous),
            (&mapped, if has_atomics { far } else { 0 }, 8, sum, word_atomics(), Protocol::Atomic),
        ] {
            let found = carrier(job, target, len, op, hints)?;
            if job.rank == 0 {
                job.check_eq(format_args!("the carrier of {len} bytes"), found, vec![expected]);
            }
        }
        Ok(())
    })
}

/// As in a container. The filter binds one thread, and the helpers that it starts.
fn cross_memory_attach_is_forbidden(job: &Job) -> Outcome {
    job.threads(1, |_| {
        forbid_cross_memory()?;
        counted(job, |job| {
            let found = carrier(job, 1, LARGE, None, Hints::default())?;
            if job.rank == 0 && job.team.node_of(1) == 0 {
                job.check_eq("the carrier", found, vec![Protocol::Rendezvous]);
            }
            Ok(())
        })
    });
    Ok(())
}
