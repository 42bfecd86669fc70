//! The simulated network punishes each mistake that real hardware does.

use std::ptr::null_mut;

use rma_fabric::sim::{Network, Profile};
use rma_fabric::*;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::rig::{Rig, pattern};

/// Asserts that, with some seed, `is_punished` finds the damage that it provokes.
#[track_caller]
fn punishes(profile: Profile, is_punished: impl Fn(&Network, &mut Rig) -> bool) {
    let found = (0..64).any(|seed| {
        let (network, mut rig) = Rig::simulated(profile, seed, 2);
        rig.listen(1, 2);
        rig.signal(0, 1);
        rig.settle();
        is_punished(&network, &mut rig)
    });
    assert!(found, "{profile} forgives it");
}

fn complains(network: &Network, about: &str) -> bool {
    network.violations().iter().any(|violation| violation.contains(about))
}

#[test]
fn a_write_completes_before_it_is_visible() {
    for profile in [Profile::VerbsRxm, Profile::Tcp, Profile::TcpRxm, Profile::Mlx5] {
        punishes(profile, |_, rig| {
            let window = rig.memory(1, 8, Access::Remote);
            let ones = rig.memory(0, 8, Access::Source).set(&[1; 8]);
            rig.post(0, 1, Work::Write(ones.payload(), window.remote));
            rig.settle();
            window.word() == 0
        });
    }
}

#[test]
fn a_message_overtakes_a_write() {
    for profile in [Profile::Opx, Profile::Psm2, Profile::Efa, Profile::Cxi] {
        punishes(profile, |_, rig| {
            let window = rig.memory(1, 8, Access::Remote);
            rig.post(0, 1, Work::Write(Payload::Inline(&[1; 8]), window.remote));
            rig.signal(0, 1);
            window.word() == 0
        });
    }
}

#[test]
fn a_write_overtakes_a_read() {
    for profile in [Profile::VerbsRxm, Profile::Tcp, Profile::Cxi, Profile::Mlx5] {
        punishes(profile, |_, rig| {
            let (window, sink) =
                (rig.memory(1, 8, Access::Remote), rig.memory(0, 8, Access::Local));
            let ones = rig.memory(0, 8, Access::Source).set(&[1; 8]);
            rig.post(0, 1, Work::Read(sink.local, window.remote));
            rig.post(0, 1, Work::Write(ones.payload(), window.remote));
            rig.flush(0, 1, window);
            rig.settle();
            sink.word() != 0
        });
    }
}

#[test]
fn sources_are_read_late_and_results_are_poisoned() {
    for &profile in Profile::ALL {
        punishes(profile, |_, rig| {
            let window = rig.memory(1, 2000, Access::Remote);
            let (source, sink) =
                (rig.memory(0, 1000, Access::Source), rig.memory(0, 1000, Access::Local));
            rig.post(0, 1, Work::Read(sink.local, window.part(1000, 1000).remote));
            let is_poisoned = sink.word() != 0;
            rig.post(0, 1, Work::Write(source.payload(), window.remote));
            source.set(&pattern(0, 1000));
            rig.flush(0, 1, window);
            is_poisoned && window.word() != 0
        });
    }
}

#[test]
fn only_an_adapter_serves_a_target_that_does_not_poll() {
    for &profile in Profile::ALL {
        let (_, mut rig) = Rig::simulated(profile, 0, 2);
        let (window, sink) = (rig.memory(1, 8, Access::Remote), rig.memory(0, 8, Access::Local));
        rig.post(0, 1, Work::Read(sink.local, window.remote));
        rig.settle();
        let mut token = None;
        for _ in 0..1000 {
            token =
                token.or_else(|| rig.try_post(0, 1, Work::Read(sink.local, window.remote), false));
            rig.poll(0);
        }
        assert_eq!(rig.is_finished(token.unwrap()), rig.limits.offloads_rma, "{profile}");
    }
}

#[test]
fn an_atomic_loses_what_the_cpu_does_meanwhile() {
    for profile in [Profile::Cxi, Profile::Opx, Profile::Mlx5] {
        punishes(profile, |_, rig| {
            if rig.limits.atomics == Atomics::Absent {
                return false;
            }
            let (word, result) =
                (rig.memory(1, 8, Access::Remote), rig.memory(0, 32, Access::Local));
            let token = rig.post(0, 1, Work::Atomic(Atomic::Add(1), result.local, word.remote));
            let mut total = 1;
            rig.until("atomic", |rig| {
                word.set(&(word.word() + 1).to_ne_bytes());
                total += 1;
                rig.is_finished(token)
            });
            word.word() < total
        });
    }
}

#[test]
fn descriptors_rights_and_bounds_are_checked() {
    let read = |complaint, spoil: fn(&mut Rig, &mut Local, &mut Remote)| {
        punishes(Profile::VerbsRxm, |network, rig| {
            let mut local = rig.memory(0, 64, Access::Local).local;
            let mut remote = rig.memory(1, 64, Access::Remote).remote;
            spoil(rig, &mut local, &mut remote);
            let token = rig.post(0, 1, Work::Read(local, remote));
            rig.until("failure", |rig| rig.is_finished(token));
            rig.failed.contains_key(&token) && complains(network, complaint)
        });
    };
    read("no descriptor", |_, local, _| local.descriptor = None);
    read("is not in", |_, local, _| local.base = local.base.wrapping_add(1));
    read("lacks the rights", |rig, local, _| *local = rig.memory(0, 64, Access::Source).local);
    read("lacks the rights", |rig, _, remote| *remote = rig.memory(1, 64, Access::Local).remote);
    read("are not among", |_, _, remote| remote.address += 1);
    read("no region has the key", |_, _, remote| remote.key ^= 1);
}

#[test]
fn a_region_must_outlast_its_work() {
    punishes(Profile::VerbsRxm, |network, rig| {
        let (sink, region) = rig.region(0, 8, Access::Local);
        let window = rig.memory(1, 8, Access::Remote);
        rig.post(0, 1, Work::Read(sink.local, window.remote));
        // SAFETY: this is the breach under test, and the simulator only looks descriptors up.
        unsafe { rig.node(0).fabric.deregister(region) };
        rig.settle();
        complains(network, "before its work completed")
    });
}

#[test]
fn pinning_needs_writable_mapped_memory_within_the_limit() {
    const LEN: usize = 1 << 20;
    let (network, mut rig) = Rig::simulated(Profile::VerbsRxm, 0, 1);
    let fabric = &mut rig.node(0).fabric;
    // SAFETY: the mappings are this test's own. Unmapping too soon is the breach under test, and
    // no work uses the page.
    unsafe {
        let map = |rights| mmap_anonymous(null_mut(), LEN, rights, MapFlags::PRIVATE).unwrap();
        assert!(fabric.register(map(ProtFlags::READ).cast(), LEN, Access::Remote, 1).is_err());
        let base = map(ProtFlags::READ | ProtFlags::WRITE);
        network.limit_pinned_memory(2 * LEN - 1);
        let region = fabric.register(base.cast(), LEN, Access::Remote, 2).unwrap();
        let again = fabric.register(base.cast(), LEN, Access::Remote, 3);
        std::assert_matches!(again, Err(Error::LockedMemory(_)));
        // One page, since a larger hole would soon be filled by another thread.
        munmap(base, 1).unwrap();
        fabric.deregister(region);
    }
    assert!(complains(&network, "unmapped while registered"));
}

/// Landing them later would crash the program, or spoil whatever is mapped there next.
#[test]
fn writes_that_linger_for_an_unmapped_region_never_land() {
    const LEN: usize = 1 << 18;
    for profile in [Profile::VerbsRxm, Profile::Mlx5] {
        punishes(profile, |network, rig| {
            let ones = rig.memory(0, 8, Access::Source).set(&[1; 8]);
            let other = rig.memory(1, 8, Access::Remote);
            let rights = ProtFlags::READ | ProtFlags::WRITE;
            // SAFETY: the mapping is this test's own. Unmapping too soon is the breach under
            // test, and only the last word, which stays mapped, is ever touched.
            unsafe {
                let base = mmap_anonymous(null_mut(), LEN, rights, MapFlags::PRIVATE).unwrap();
                let fabric = &mut rig.node(1).fabric;
                let region = fabric.register(base.cast(), LEN, Access::Remote, 1).unwrap();
                let address = region.remote.address + LEN as u64 - 8;
                rig.post(0, 1, Work::Write(ones.payload(), Remote { address, ..region.remote }));
                rig.settle();
                munmap(base, 1).unwrap();
                rig.node(1).fabric.deregister(region);
                rig.flush(0, 1, other);
                let word = base.byte_add(LEN - 8).cast::<u64>().read();
                // A write that had not yet arrived would be refused, with a second complaint.
                let had_arrived = network.violations().len() == 1;
                had_arrived && complains(network, "unmapped while registered") && word == 0
            }
        });
    }
}

#[test]
fn killed_and_cut_peers_are_lost_and_others_are_not() {
    for &profile in Profile::ALL {
        let (network, mut rig) = Rig::simulated(profile, 1, 4);
        (0..4).for_each(|node| rig.listen(node, 2));
        (1..4).for_each(|node| rig.signal(0, node));
        rig.settle();
        let addresses = [0, 1, 2].map(|node| rig.node(node).fabric.address().to_vec());
        let peers = [1, 2, 3].map(|node| rig.peer(0, node));
        network.kill(&addresses[1]);
        network.cut(&addresses[0], &addresses[2]);
        rig.until("loss", |rig| {
            peers.iter().for_each(|&peer| rig.node(0).fabric.probe(peer));
            rig.node(0).lost.len() == 2
        });
        assert!(!rig.node(0).lost.contains(&peers[2]), "{profile}");
        rig.signal(3, 2);
        rig.signal(0, 3);
    }
}

#[test]
fn a_seed_repeats_its_run() {
    let arrivals = |seed| {
        let (_, mut rig) = Rig::simulated(Profile::Opx, seed, 2);
        rig.listen(1, 4);
        for number in 0..100 {
            rig.post(0, 1, Work::Send(Payload::Inline(&[number])));
        }
        rig.until("message", |rig| rig.node(1).inbox.len() == 100);
        rig.node(1).inbox.concat()
    };
    assert!(arrivals(1) == arrivals(1) && arrivals(1) != arrivals(2) && !arrivals(1).is_sorted());
}

#[test]
fn thousands_of_endpoints_count_only_the_peers_they_touch() {
    const COUNT: usize = 4096;
    let (network, mut rig) = Rig::simulated(Profile::Cxi, 0, COUNT);
    for from in 0..COUNT {
        let send = Work::Send(Payload::Inline(&[1]));
        while rig.try_post(from, (from + 1) % COUNT, send, false).is_none() {
            rig.poll(from);
        }
    }
    let counts = network.counts();
    assert_eq!((counts.connections, counts.messages), (COUNT as u64, COUNT as u64));
    assert_eq!(network.counts_of(rig.node(7).fabric.address()).connections, 1);
}
