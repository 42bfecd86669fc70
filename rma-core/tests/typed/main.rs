//! The safe API, with each rank a thread, on one node and across simulated networks.

#![forbid(unsafe_code)]

mod aftermath;
mod cartesian;
mod flavors;
mod misuse;
mod operations;

use std::sync::Arc;
use std::thread;

use rma_core::{Result, Runtime, Settings, Team, bootstrap};
use rma_fabric::sim::{Network, Profile};

/// Elements of 8 bytes that are too many for a bounce buffer or for one message.
const LARGE: usize = 40_000;

/// Runs `body` at each rank of a job.
fn job(ranks: usize, per_node: usize, profile: Profile, body: impl Fn(&Team) -> Result<()> + Sync) {
    let network = Network::new(profile, 1);
    thread::scope(|scope| {
        for bootstrap in bootstrap::in_process(ranks) {
            let (body, network) = (&body, network.clone());
            scope.spawn(move || {
                let settings = Settings { ranks_per_node: Some(per_node), ..Settings::default() };
                let open = Arc::new(move |options: &_| network.open(options));
                let runtime = Runtime::start_on(settings, bootstrap, open).unwrap();
                body(&runtime.world()).unwrap();
                runtime.finalize().unwrap();
            });
        }
    });
    assert_eq!(network.violations(), [""; 0]);
}

/// Runs `body` alone, on one node, on two, and on a node for each rank.
fn everywhere(body: impl Fn(&Team) -> Result<()> + Sync) {
    job(1, 1, Profile::Tcp, &body);
    job(3, 3, Profile::Tcp, &body);
    job(4, 2, Profile::Tcp, &body);
    job(2, 1, Profile::VerbsRxm, &body);
}

/// The ranks before and after this one in a ring.
fn ring(team: &Team) -> (usize, usize) {
    ((team.rank() + team.size() - 1) % team.size(), (team.rank() + 1) % team.size())
}

/// Values that tell ranks and indices apart.
fn pattern(rank: usize, len: usize) -> Vec<u64> {
    (0..len).map(|index| (rank * 1_000_000 + index + 1) as u64).collect()
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, words: &str) {
    let message = outcome.err().expect("the call should fail").to_string();
    assert!(message.contains(words), "{message}");
}
