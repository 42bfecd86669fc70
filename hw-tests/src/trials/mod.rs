//! Tests that a user's cluster cannot run: on a simulated fabric, with faults, and at scale.

mod intruders;
mod kills;
mod scale;
mod simulation;
mod workload;

use crate::Outcome;

/// Tests the RMA engine on a simulated fabric, with faults, and at scale.
#[derive(clap::Parser)]
#[command(name = "rma-trials")]
pub enum Trial {
    /// Run the cases or generated programs on the simulated fabric
    Sim(simulation::Simulation),
    /// As one rank of a job, repeat an activity while a victim comes to harm
    Workload(workload::Workload),
    /// Start jobs, kill a process of each, and check how they end
    Kills(kills::Kills),
    /// Approach this process as another user and as another job; needs root
    Intruders,
    /// Measure memory, connections and messages for each rank
    Scale(scale::Scale),
}

impl Trial {
    /// Runs the trial, which reports on standard output.
    pub fn run(self) -> Outcome {
        match self {
            Self::Sim(simulation) => simulation.run(),
            Self::Workload(workload) => workload.run(),
            Self::Kills(kills) => kills.run(),
            Self::Intruders => intruders::run(),
            Self::Scale(scale) => scale.run(),
        }
    }
}
