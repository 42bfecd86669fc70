//! How the libfabric back end copes with the faults of particular providers, in simulation.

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
