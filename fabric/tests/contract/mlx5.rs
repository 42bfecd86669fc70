//! What the ibverbs back end does beyond the contract, on the simulated adapter.

use std::time::{Duration, Instant};

use rma_fabric::sim::{Network, Profile};
use rma_fabric::*;

use crate::rig::{Rig, pattern};

/// Runs `case`, which may break no rule, on networks both with and without inline sends.
fn on_many_networks(seeds: u64, nodes: usize, case: impl Fn(&Network, &mut Rig)) {
    let mut inlining = 0;
    for seed in 0..seeds {
        println!("seed {seed}");
        let (network, mut rig) = Rig::simulated(Profile::Mlx5, seed, nodes);
        inlining += u64::from(rig.limits.inline_size > 0);
        case(&network, &mut rig);
        drop(rig);
        assert_eq!(network.violations(), [""; 0]);
    }
    assert!((1..seeds).contains(&inlining), "{inlining} of {seeds} networks send inline");
}

/// Each network has its own link layer, limits, lost greetings and address timeouts.
#[test]
fn all_pairs_connect_on_every_kind_of_network() {
    const NODES: usize = 4;
    on_many_networks(48, NODES, |_, rig| {
        let notes = [0, 1, 2, 3].map(|node| rig.memory(node, 1, Access::Source));
        (0..NODES).for_each(|node| rig.listen(node, 1));
        rig.send_between_all_pairs(&notes);
        rig.settle();
        rig.until("message", |rig| (0..NODES).all(|node| rig.node(node).inbox.len() == NODES));
    });
}

/// Inline writes are signalled only now and then, and the last ones by a marker.
#[test]
fn unsignalled_writes_overflow_no_queue_and_all_complete() {
    on_many_networks(16, 3, |network, rig| {
        let bytes = pattern(3, 1000);
        let source = rig.memory(0, bytes.len(), Access::Source).set(&bytes);
        let windows = [1, 2].map(|node| (node, rig.memory(node, bytes.len(), Access::Remote)));
        for at in 0..bytes.len() {
            let payload = match rig.limits.inline_size {
                0 => source.part(at, 1).payload(),
                _ => Payload::Inline(&bytes[at..=at]),
            };
            for (node, window) in windows {
                rig.post(0, node, Work::Write(payload, window.part(at, 1).remote));
            }
        }
        rig.settle();
        let counts = network.counts();
        assert!(
            rig.limits.inline_size == 0 || counts.completions < counts.writes / 4,
            "{counts:?}"
        );
        for (node, window) in windows {
            rig.flush(0, node, window);
            assert!(window.bytes() == bytes);
        }
    });
}

#[test]
fn injected_writes_yield_no_event_keep_their_order_and_are_flushed_by_a_read() {
    on_many_networks(16, 2, |_, rig| {
        let (window, peer) = (rig.memory(1, 8, Access::Remote), rig.peer(0, 1));
        assert!(!rig.node(0).fabric.inject(peer, &[1], window.remote), "not yet connected");
        rig.flush(0, 1, window);
        let too_long = vec![1; rig.limits.inline_size + 1];
        assert!(!rig.node(0).fabric.inject(peer, &too_long, window.remote));
        let count = if rig.limits.inline_size == 0 { 0 } else { 1000_u64 };
        for value in 1..=count {
            let bytes = value.to_ne_bytes();
            rig.until("room", |rig| rig.node(0).fabric.inject(peer, &bytes, window.remote));
        }
        rig.flush(0, 1, window);
        assert_eq!(window.word(), count);
    });
}

/// A failure completes every request, signalled or not, which the completion queue must hold.
#[test]
fn full_queues_to_dead_peers_fail_without_an_overrun() {
    on_many_networks(16, 4, |network, rig| {
        let source = rig.memory(0, 8, Access::Source);
        let windows = [1, 2, 3].map(|node| (node, rig.memory(node, 8, Access::Remote)));
        windows.iter().for_each(|&(node, window)| rig.flush(0, node, window));
        let mut tokens = Vec::new();
        for (node, window) in windows {
            network.kill(rig.node(node).fabric.address());
            let write = Work::Write(source.payload(), window.remote);
            tokens.extend(std::iter::from_fn(|| rig.try_post(0, node, write, true)));
        }
        let _ = rig.node(0).fabric.arm();
        rig.until("failure", |rig| tokens.iter().all(|token| rig.failed.contains_key(token)));
    });
}

#[test]
fn a_peer_that_never_answers_a_greeting_is_lost_in_time() {
    let network = Network::new(Profile::Mlx5, 0);
    let peer_timeout = Duration::from_millis(200);
    let mut rig =
        Rig::new(&|options| network.open(&Options { peer_timeout, ..options.clone() }), 2);
    let peer = rig.peer(0, 1);
    rig.close(1);
    rig.node(0).fabric.probe(peer);
    rig.until("loss", |rig| rig.node(0).lost == [peer]);
}

#[test]
fn a_queue_pair_that_cannot_be_made_costs_only_its_connection() {
    let (network, mut rig) = Rig::simulated(Profile::Mlx5, 0, 3);
    rig.listen(0, 1);
    rig.signal(1, 0);
    let (address, peer) = (rig.node(0).fabric.address().to_vec(), rig.peer(2, 0));
    network.exhaust(&address, true);
    let start = Instant::now();
    rig.node(2).fabric.probe(peer);
    rig.until("time", |_| start.elapsed() > Duration::from_millis(100));
    rig.signal(1, 0);
    network.exhaust(&address, false);
    rig.signal(2, 0);
}

/// Probes `dead` peers until all are lost. Returns the last cause, and how many polls that took.
fn lose_dead_peers(network: &Network, dead: usize, is_exhausted: bool) -> (String, usize) {
    let options = Options { peer_timeout: Duration::from_millis(1500), ..Options::default() };
    let (mut fabric, mut events) = (network.open(&options).unwrap(), Vec::new());
    network.exhaust(fabric.address(), is_exhausted);
    let addresses: Vec<_> =
        (0..dead).map(|_| network.open(&options).unwrap().address().to_vec()).collect();
    for address in addresses {
        network.kill(&address);
        let peer = fabric.connect(&address).unwrap();
        fabric.probe(peer);
    }
    let polls = (0..).find(|_| {
        fabric.poll(&mut events).unwrap();
        std::thread::sleep(Duration::from_millis(1));
        events.len() == dead
    });
    let Some(Event::Lost(_, cause)) = events.pop() else { panic!("not lost") };
    (cause.to_string(), polls.unwrap())
}

#[test]
fn a_probe_that_cannot_make_a_queue_pair_times_out_with_the_cause() {
    let (cause, _) = lose_dead_peers(&Network::new(Profile::Mlx5, 0), 1, true);
    assert!(cause.contains("Cannot allocate memory"), "{cause}");
}

#[test]
fn looking_for_unreachable_hosts_leaves_most_polls_alone() {
    let on_roce = (0..16).find_map(|seed| {
        let network = Network::new(Profile::Mlx5, seed);
        network.set_resolution_timeout(Duration::from_millis(300));
        let (cause, polls) = lose_dead_peers(&network, 3, false);
        cause.contains("cannot find a route").then_some(polls)
    });
    assert!(on_roce.unwrap() > 10, "{on_roce:?} polls");
}
