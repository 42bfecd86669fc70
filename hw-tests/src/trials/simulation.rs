//! Jobs whose ranks are threads and whose network is simulated.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rma_core::Settings;
use rma_fabric::sim::{Network, Profile};

use crate::harness::{abandon, pick};
use crate::{Campaign, Failure, Job, Outcome, Suite};

/// Ranks, and ranks on each node.
const LAYOUTS: [(usize, usize); 5] = [(2, 1), (2, 1), (3, 1), (3, 2), (4, 2)];

/// The arguments of `rma-trials sim`.
#[derive(clap::Args)]
pub struct Simulation {
    /// The hardware to imitate [default: all]
    #[arg(long, value_parser = parse_profile)]
    profile: Vec<Profile>,
    #[command(flatten)]
    suite: Suite,
    #[command(flatten)]
    campaign: Campaign,
}

pub(super) fn parse_profile(name: &str) -> Result<Profile, String> {
    let names: Vec<_> = Profile::ALL.iter().map(|profile| profile.name()).collect();
    Profile::named(name).ok_or_else(|| format!("choose one of {}", names.join(", ")))
}

impl Simulation {
    pub(super) fn run(&self) -> Outcome {
        let profiles = if self.profile.is_empty() { Profile::ALL } else { &self.profile };
        let (began, seed) = (Instant::now(), self.campaign.seed);
        let timeout = Duration::from_secs(self.suite.timeout);
        if self.campaign.programs.is_none() {
            return profiles.iter().try_for_each(|&profile| {
                simulate(profile, seed, (3, 2), |job| match self.campaign.soak {
                    Some(_) => self.campaign.run(job, timeout).map(drop),
                    None => self.run_cases(job, profile),
                })
            });
        }
        let mut programs = 0;
        for (batch, seeds) in self.campaign.batches() {
            let profile = profiles[(batch % profiles.len() as u64) as usize];
            let layout = pick(&mut Rng::with_seed(!batch), &LAYOUTS);
            programs += seeds.end - seeds.start;
            simulate(profile, batch, layout, |job| {
                Campaign::run_batch(job, seeds.clone(), timeout)
            })?;
        }
        let (profiles, time) = (profiles.len(), began.elapsed());
        println!("{programs} programs from seed {seed} passed on {profiles} profiles ({time:.1?})");
        Ok(())
    }

    fn run_cases(&self, job: &Job, profile: Profile) -> Outcome {
        if job.rank == 0 {
            println!("profile {profile}");
        }
        match self.suite.run(job)?.failed.len() {
            0 => Ok(()),
            failed => Err(Failure::new(format!("{failed} cases failed"))),
        }
    }
}

/// Runs `body` at every rank. It fails too if the engine breaks a rule of the fabric.
pub(super) fn simulate(
    profile: Profile,
    seed: u64,
    (ranks, per_node): (usize, usize),
    body: impl Fn(&Job) -> Outcome + Sync,
) -> Outcome {
    let settings = Settings { ranks_per_node: Some(per_node), ..Settings::load()? };
    let network = Network::new(profile, seed);
    let name = format!("{profile} with seed {seed}, {ranks} ranks, {per_node} on a node");
    let (finished, running) = mpsc::channel::<()>();
    let (watched, step) = (network.clone(), name.clone());
    // A broken rule often ends in a hang, so it is reported without waiting for the end.
    let referee = std::thread::spawn(move || {
        let mut is_over = false;
        while !is_over {
            let timeout = running.recv_timeout(Duration::from_millis(100));
            is_over = timeout != Err(mpsc::RecvTimeoutError::Timeout);
            if let Some(violation) = watched.violations().first() {
                abandon(0, &step, violation);
            }
        }
    });
    let open = Arc::new(move |options: &_| network.open(options));
    Job::in_threads(ranks, &settings, Some(open), |job| {
        body(job).map_err(|failure| failure.within(&name))
    });
    drop(finished);
    referee.join().map_err(|_| Failure::new("the referee panicked"))
}
