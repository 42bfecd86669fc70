//! Kills a process of a running job. All others must end, name it, and leave nothing behind.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use clap::ValueEnum;
use fastrand::Rng;
use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};

use super::workload::Activity;
use crate::harness::process::tie_to_parent;
use crate::harness::{Flavor, Watchdog, pick};
use crate::{Failure, Outcome};

const RANKS: usize = 4;
const HANG: Duration = Duration::from_secs(60);

/// The arguments of `rma-trials kills`.
#[derive(clap::Args)]
pub struct Kills {
    /// How many jobs to start. Every 27 go through all activities, on one, two and four nodes
    #[arg(long, default_value_t = 200)]
    count: u64,
    /// The first job's seed
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Kill in the middle of an epoch, lock or collective, instead of at a random moment
    #[arg(long)]
    midway: bool,
}

#[derive(Debug)]
struct Kill {
    activity: Activity,
    flavor: Flavor,
    per_node: usize,
    victim: usize,
    moment: Moment,
}

#[derive(Clone, Copy, Debug)]
enum Moment {
    Midway,
    After(Duration),
    /// It is `rma run` that dies.
    LauncherAfter(Duration),
}

impl Kills {
    pub(super) fn run(&self) -> Outcome {
        // Whatever a job leaves running becomes a child of this process.
        set_child_subreaper(Some(getpid()))?;
        let (watchdog, mut slowest) = (Watchdog::start(0, HANG), [Duration::ZERO; 2]);
        for seed in self.seed..self.seed + self.count {
            let kill = self.choose(seed);
            let name = format!("seed {seed}, {kill:?}");
            watchdog.watch(&name);
            let delay = kill.run().map_err(|failure| failure.within(&name))?;
            let slowest = &mut slowest[usize::from(kill.per_node < RANKS)];
            *slowest = delay.max(*slowest);
        }
        let [node, network] = slowest;
        println!(
            "{} kills, no hang and no leftovers; the last survivor ended after at most \
             {node:.2?} on one node and {network:.2?} on several",
            self.count
        );
        Ok(())
    }

    fn choose(&self, seed: u64) -> Kill {
        let (rng, activities) = (&mut Rng::with_seed(seed), Activity::value_variants());
        let (turn, activity) = (seed as usize / activities.len(), seed as usize % activities.len());
        let per_node = [RANKS, 2, 1][turn % 3];
        let flavors = [Flavor::Allocate, Flavor::Create, Flavor::Dynamic];
        // Some fall within the start-up, which takes longer with a network.
        let longest = pick(rng, &[1, 5, 5]) * if per_node == RANKS { 20_000 } else { 200_000 };
        let delay = Duration::from_micros(rng.u64(..longest));
        let moment = match rng.u8(..10) {
            _ if self.midway => Moment::Midway,
            0 => Moment::LauncherAfter(delay),
            _ => Moment::After(delay),
        };
        let (flavor, victim) = (pick(rng, &flavors), rng.usize(..RANKS));
        Kill { activity: activities[activity], flavor, per_node, victim, moment }
    }
}

impl Kill {
    fn command(&self) -> Outcome<Command> {
        let trials = std::env::current_exe()?;
        let rma = trials.with_file_name("rma");
        if !rma.exists() {
            return Err(Failure::new(format!("{} is missing: build rma-tools", rma.display())));
        }
        let mut command = Command::new(rma);
        // A job that hangs must not outlive the watchdog's verdict.
        tie_to_parent(&mut command);
        command.env("RMA_RANKS_PER_NODE", self.per_node.to_string()).args(["run", "--grace=1h"]);
        let activity = self.activity.to_possible_value().expect("every activity has a name");
        for rank in 0..RANKS {
            command.args((rank > 0).then_some(":")).args(["-n", "1"]).arg(&trials);
            command.args(["workload", activity.get_name(), "--flavor", &self.flavor.name()]);
            command.arg(format!("--victim={}", self.victim));
            match self.moment {
                Moment::Midway => command.arg("--harm=kill -KILL $PPID"),
                Moment::After(delay) if rank == self.victim => {
                    command.arg(format!("--die-after={}", delay.as_micros()))
                }
                _ => continue,
            };
        }
        Ok(command)
    }

    /// Returns how long the job lasted after its launcher saw the first death.
    fn run(&self) -> Outcome<Duration> {
        let scratch = tempfile::tempdir()?;
        let mut job =
            self.command()?.env("TMPDIR", scratch.path()).stderr(Stdio::piped()).spawn()?;
        let mut death = None;
        if let Moment::LauncherAfter(delay) = self.moment {
            std::thread::sleep(delay);
            job.kill()?;
            death = Some(Instant::now());
        }
        let mut said = Vec::new();
        for line in BufReader::new(job.stderr.take().expect("a pipe")).lines() {
            death.get_or_insert_with(Instant::now);
            said.push(line?);
        }
        let status = job.wait()?;
        let delay = death.map_or(Duration::ZERO, |death| death.elapsed());
        let fail = |what| Err(Failure::new(format!("{what}:\n{}\n", said.join("\n"))));

        let mut orphans = 0;
        while wait(WaitOptions::empty()).is_ok() {
            orphans += 1;
        }
        if status.success() || scratch.path().read_dir()?.next().is_some() {
            return fail("the job succeeded, or left a file");
        } else if let Moment::LauncherAfter(_) = self.moment {
            return Ok(delay);
        }
        let names = ["is lost", "ended while"].map(|verb| format!("rank {} {verb}", self.victim));
        let names_victim = |line: &&String| names.iter().any(|name| line.contains(name));
        let errors = said.iter().filter(|line| line.starts_with("FAILED"));
        if errors.filter(names_victim).count() != RANKS - 1 {
            return fail("not every survivor named the victim");
        }
        // The shell that killed the victim may outlive it, but `rma run` must reap that too.
        if orphans > 0 { fail("the job left a process") } else { Ok(delay) }
    }
}
