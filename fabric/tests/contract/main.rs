//! The promises of [`rma_fabric::Fabric`], checked on every back end.
//!
//! The `real` tests use the back end that `RMA_FABRIC` names (libfabric by default), and so
//! follow `FI_PROVIDER` too. The `simulated` tests use every profile with several seeds.

mod cases;
mod hostility;
mod intruders;
mod mlx5;
mod providers;
mod rig;

use rma_fabric::sim::{Network, Profile};
use rma_fabric::{Atomics, Backend, Options};

const SEEDS: u64 = 8;

fn on_real_fabric(case: fn(rig::Open<'_>)) {
    let backend = match std::env::var("RMA_FABRIC").as_deref() {
        Ok("auto") => Backend::Auto,
        Ok("verbs") => Backend::Verbs,
        Ok("ofi") | Err(_) => Backend::Ofi,
        Ok(other) => panic!("RMA_FABRIC={other}: expected auto, ofi or verbs"),
    };
    case(&|options| rma_fabric::open(&Options { backend, ..options.clone() }));
}

/// `breaches` is how many rules of the fabric the case breaks on purpose.
fn on_every_profile(case: fn(rig::Open<'_>), breaches: usize) {
    for (&profile, seed) in Profile::ALL.iter().flat_map(|it| (0..SEEDS).map(move |n| (it, n))) {
        println!("{profile}, seed {seed}");
        let network = Network::new(profile, seed);
        case(&|options| network.open(options));
        let violations = network.violations();
        assert_eq!(violations.len(), breaches, "{violations:#?}");
    }
}

/// Otherwise the case for atomics would have nothing to test.
#[test]
fn every_profile_but_tcp_has_atomics_with_some_seed() {
    let options = Options { software_atomics: true, ..Options::default() };
    for &profile in Profile::ALL {
        let atomics = |seed| Network::new(profile, seed).open(&options).unwrap().limits().atomics;
        let has_atomics = (0..SEEDS).any(|seed| atomics(seed) != Atomics::Absent);
        assert_eq!(has_atomics, profile != Profile::Tcp, "{profile}");
    }
}

macro_rules! suite {
    ($($case:ident $((breaches: $breaches:literal))?),* $(,)?) => {
        mod real {
            $(#[test] fn $case() { crate::on_real_fabric(crate::cases::$case) })*
        }
        mod simulated {
            $(#[test] fn $case() {
                crate::on_every_profile(crate::cases::$case, 0 $(+ $breaches)?)
            })*
        }
    };
}

suite!(
    limits_are_coherent,
    peers_are_numbered_densely,
    malformed_addresses_are_refused,
    messages_of_every_size_arrive,
    messages_wait_for_receives,
    the_whole_receive_depth_is_accepted,
    a_flood_between_all_pairs_arrives_once,
    flushed_writes_are_visible,
    reads_fetch_exactly_their_bytes,
    long_chains_complete,
    writes_keep_the_order_they_promise,
    atomics_count_every_origin,
    an_atomic_with_a_short_buffer_is_refused,
    regions_come_and_go,
    a_closed_region_cannot_be_read(breaches: 1),
    a_sleeper_rests_and_is_woken,
    a_target_that_must_serve_is_woken_or_told,
    a_silent_peer_is_not_lost_but_a_closed_one_is,
    dropping_cancels_outstanding_work,
);
