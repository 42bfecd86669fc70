//! How the libfabric back end copes with the faults of particular providers, in simulation.

use std::time::{Duration, Instant};

use rma_fabric::sim::{Network, Profile};
use rma_fabric::*;

use crate::rig::Rig;

const NOTE: Work<'_> = Work::Send(Payload::Inline(&[1]));

#[test]
fn efa_survives_its_own_packets_to_a_dead_peer_but_reports_dropped_work() {
    let (network, mut rig) = Rig::simulated(Profile::Efa, 0, 3);
    let peer = rig.peer(0, 1);
    rig.close(1);
    rig.until("loss", |rig| {
        rig.node(0).fabric.probe(peer);
        rig.node(0).lost == [peer]
    });
    (0..1000).for_each(|_| rig.poll(0));
    assert_eq!(network.violations(), [""; 0]);

    rig.post(2, 0, NOTE);
    let fabric = &mut rig.node(0).fabric;
    network.exhaust(fabric.address(), true);
    let error = (0..1000).find_map(|_| fabric.poll(&mut Vec::new()).err()).unwrap();
    assert!(error.to_string().contains("No buffer space"), "{error}");
}

/// Node 1 stops polling and then closes while node 0 probes it. Returns how many reads that took.
fn probe_until_lost(profile: Profile, has_talked: bool) -> u64 {
    let (network, peer_timeout) = (Network::new(profile, 0), Duration::from_millis(200));
    network.hide_deaths();
    let mut rig =
        Rig::new(&|options| network.open(&Options { peer_timeout, ..options.clone() }), 2);
    if has_talked {
        rig.listen(1, 1);
        rig.signal(0, 1);
    }
    let (peer, start) = (rig.peer(0, 1), Instant::now());
    for turn in 0.. {
        if turn > 100 && start.elapsed() > 2 * peer_timeout {
            break;
        }
        rig.node(0).fabric.probe(peer);
        rig.poll(0);
        std::thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(rig.node(0).lost, [], "{profile}");
    rig.close(1);
    rig.until("loss", |rig| {
        rig.node(0).fabric.probe(peer);
        rig.node(0).lost == [peer]
    });
    network.counts().reads
}

#[test]
fn a_peer_that_dies_under_a_probe_is_lost() {
    for profile in [Profile::Efa, Profile::Opx, Profile::Psm2, Profile::Psm3] {
        assert_eq!(probe_until_lost(profile, true), 1, "{profile}");
    }
}

/// Connecting to a peer that is dead or stopped would abort the process.
#[test]
fn a_probe_never_makes_psm_connect() {
    for profile in [Profile::Psm2, Profile::Psm3] {
        assert_eq!(probe_until_lost(profile, false), 0, "{profile}");
    }
}

#[test]
fn stopped_peers_leave_requests_for_the_others() {
    const HEALTHY: usize = 16;
    let fill = |rig: &mut Rig, node| {
        let (window, sink) = (rig.memory(node, 1, Access::Remote), rig.memory(0, 1, Access::Local));
        let accepted = (0..600).filter(|_| {
            rig.poll(0);
            rig.try_post(0, node, Work::Read(sink.local, window.remote), false).is_some()
        });
        accepted.count()
    };
    // The provider's own queue is shared too, and some seeds make it tiny.
    let mut rigs = (0..16).map(|seed| Rig::simulated(Profile::Opx, seed, HEALTHY + 1).1);
    // One of a lone peer's 256 requests is a knock.
    let mut rig = rigs.find_map(|mut rig| (fill(&mut rig, 1) == 255).then_some(rig)).unwrap();
    assert!((2..HEALTHY).all(|node| fill(&mut rig, node) > 0));
    rig.listen(HEALTHY, 1);
    for _ in 0..1000 {
        rig.try_post(0, HEALTHY, NOTE, false);
        rig.poll(0);
        rig.poll(HEALTHY);
    }
    assert!(rig.node(HEALTHY).inbox.len() > 10);
}
