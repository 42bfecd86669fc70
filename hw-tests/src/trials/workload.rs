//! Activities in which every rank depends on every other, for faults to interrupt.
//!
//! Each round adds one to a counter of the right neighbour, who checks it. So an operation that is
//! lost or applied twice shows, as well as a wait that never ends.

use std::process::Command;
use std::thread;
use std::time::Duration;

use rma_core::raw::LockMode;
use rma_core::{Element, Op, Runtime};
use rustix::process::{Signal, getpid, kill_process};

use crate::harness::{Fixture, Flavor, Issue, Mode, NONE, View, at};
use crate::{Failure, Job, Outcome};

/// What the ranks are doing when the fault strikes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Activity {
    /// Operations between fences.
    Fence,
    /// Operations between start and complete.
    PostStart,
    /// The same, with targets that poll for the end of their exposure.
    Test,
    /// Large transfers under lock-all.
    Transfer,
    /// The victim holds a lock that all others wait for.
    Lock,
    /// Notified operations.
    Notify,
    /// Threads with contexts of their own.
    Context,
    /// A team's collectives.
    Collective,
    /// Creating and freeing windows.
    Window,
}

/// The arguments of `rma-trials workload`.
#[derive(clap::Args)]
pub struct Workload {
    #[arg(value_enum)]
    activity: Activity,
    /// The flavour of the window
    #[arg(long, value_enum, default_value = "create-heap")]
    flavor: Flavor,
    /// How many rounds to run
    #[arg(long, default_value_t = u64::MAX)]
    rounds: u64,
    /// The rank that comes to harm
    #[arg(long, default_value_t = 0)]
    victim: usize,
    /// A shell command that the victim runs in the middle of a round
    #[arg(long, value_name = "COMMAND")]
    harm: Option<String>,
    /// In which round it does so; 0 is before its first contact with another rank
    #[arg(long, default_value_t = 2)]
    round: u64,
    /// Kill this process so long after its start
    #[arg(long, value_name = "MICROSECONDS")]
    die_after: Option<u64>,
}

impl Workload {
    pub(super) fn run(&self) -> Outcome {
        if let Some(delay) = self.die_after {
            thread::spawn(move || {
                thread::sleep(Duration::from_micros(delay));
                kill_process(getpid(), Signal::KILL)
            });
        }
        let runtime = Runtime::init()?;
        let outcome = self.repeat(&Job::new(&runtime)?.with_flavor(self.flavor));
        let finalized = runtime.finalize();
        outcome?;
        Ok(finalized?)
    }

    fn repeat(&self, job: &Job) -> Outcome {
        const LARGE: usize = 300 << 10;
        self.suffer(job, 0)?;
        let window = job.window(8 + LARGE)?;
        let (one, large) = (window.buffer(&[1_u64]), window.zeroed(LARGE));
        for number in 1..=self.rounds {
            Round { workload: self, job, window: &window, number, one, large }.run()?;
            job.team.barrier()?;
            let count: u64 = window.local().load(0);
            if count != number {
                return Err(Failure::new(format!("{number} additions came to {count}")));
            }
            job.team.barrier()?;
        }
        window.free()
    }

    fn suffer(&self, job: &Job, round: u64) -> Outcome {
        let is_due = job.rank == self.victim && round == self.round;
        let Some(harm) = self.harm.as_ref().filter(|_| is_due) else { return Ok(()) };
        match Command::new("sh").args(["-c", harm]).status()?.success() {
            true => Ok(()),
            false => Err(Failure::new(format!("`{harm}` failed"))),
        }
    }
}

struct Round<'a> {
    workload: &'a Workload,
    job: &'a Job,
    window: &'a Fixture,
    number: u64,
    one: View<'a>,
    large: View<'a>,
}

impl Round<'_> {
    fn run(&self) -> Outcome {
        let Self { job, window, one, large, .. } = *self;
        let (team, right) = (&job.team, job.right());
        let add_and_suffer = || self.add(window).and_then(|()| self.suffer());
        match self.workload.activity {
            Activity::Fence => window.ring_epoch(Mode::Fence, add_and_suffer),
            Activity::PostStart => window.ring_epoch(Mode::PostStart, add_and_suffer),
            Activity::Test => {
                window.post_ranks(&[job.left()], NONE)?;
                window.start_ranks(&[right], NONE)?;
                add_and_suffer()?;
                window.complete()?;
                while !window.test()? {}
                Ok(())
            }
            Activity::Transfer => window.passive(|| {
                window.put(large, at(right, 8))?;
                add_and_suffer()?;
                window.flush(right)?;
                let request = window.get(large, at(right, 8))?;
                while !window.test_request(request)? {}
                window.accumulate(large, at(right, 8), Op::Sum, Element::U64)?;
                Ok(())
            }),
            Activity::Lock => self.contend().and_then(|()| window.passive(|| self.add(window))),
            Activity::Notify => window.passive(|| {
                self.suffer()?;
                window.accumulate_notify(one, at(right, 0), Op::Sum, Element::U64, 0)?;
                Ok(window.wait_notifications(0, self.number).map(drop)?)
            }),
            Activity::Context => window.passive(|| {
                let context = window.context()?;
                self.add(&context)?;
                self.suffer()?;
                context.read::<u64>(at(job.left(), 8))?;
                Ok(context.close()?)
            }),
            Activity::Collective => {
                self.suffer()?;
                team.allreduce(&mut [1.0; 5000], Op::Sum)?;
                team.broadcast(&mut [0_u8; 100], self.workload.victim)?;
                team.split(Some(job.rank as u32 % 2), 0)?;
                window.passive(|| self.add(window))
            }
            Activity::Window => {
                let other = job.window(8)?;
                other.passive(|| Ok(other.write(&[1_u64], at(right, 0))?))?;
                self.suffer()?;
                other.free()?;
                window.passive(|| self.add(window))
            }
        }
    }

    fn add(&self, issuer: &impl Issue) -> Outcome {
        issuer.accumulate(self.one, at(self.job.right(), 0), Op::Sum, Element::U64)?;
        Ok(())
    }

    /// The lock is not the victim's own, so its waiters have no dealings with the victim.
    fn contend(&self) -> Outcome {
        let Self { job, window, .. } = *self;
        let (victim, owner) = (self.workload.victim, (self.workload.victim + 1) % job.size);
        let lock = || {
            window.lock(owner, LockMode::Exclusive, NONE)?;
            window.read::<u64>(at(owner, 8))
        };
        if job.rank == victim {
            lock()?;
        }
        job.team.barrier()?;
        if job.rank != victim {
            lock()?;
        }
        self.suffer()?;
        Ok(window.unlock(owner)?)
    }

    fn suffer(&self) -> Outcome {
        self.workload.suffer(self.job, self.number)
    }
}
