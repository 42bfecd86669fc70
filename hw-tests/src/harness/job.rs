//! One rank's part in a case.

use std::sync::{Arc, Mutex};
use std::thread;

use rma_core::raw::Hints;
use rma_core::{OpenFabric, Runtime, Settings, Team};

use super::bootstrap::OverTeam;
use super::{Failure, Fixture, Flavor, Outcome, abandon};

/// How hard the cases work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Effort {
    /// Few rounds, for emulators and valgrind.
    Quick,
    /// A twentieth of the full rounds.
    #[default]
    Normal,
    /// All rounds, and the cases that need 10 GiB of memory.
    Full,
}

/// A rank's view of the job under test.
#[derive(Clone)]
pub struct Job {
    pub(crate) team: Team,
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) flavor: Flavor,
    pub(crate) effort: Effort,
    /// Whether the process holds this rank alone, so that its resources are the rank's.
    pub(crate) owns_process: bool,
    node: Team,
    fabric: Option<OpenFabric>,
    /// The checks that have failed.
    pub(super) findings: Arc<Mutex<Vec<Failure>>>,
}

impl Job {
    /// Collective. For a rank that is a process of its own.
    pub fn new(runtime: &Runtime) -> Outcome<Self> {
        let team = runtime.world();
        Ok(Self {
            rank: team.rank(),
            size: team.size(),
            flavor: Flavor::Allocate,
            effort: Effort::default(),
            owns_process: true,
            node: team.split_by_node()?,
            fabric: None,
            findings: Arc::default(),
            team,
        })
    }

    /// Runs `body` on `ranks` ranks that are threads of this process, and returns their results.
    /// An error ends the process, since the other ranks would wait for ever.
    #[cfg(feature = "trials")]
    pub(crate) fn in_threads<T: Send>(
        ranks: usize,
        settings: &Settings,
        fabric: Option<OpenFabric>,
        body: impl Fn(&Job) -> Outcome<T> + Sync,
    ) -> Vec<T> {
        let run = |bootstrap| {
            let runtime = start(settings.clone(), bootstrap, &fabric)?;
            let result = body(&Self {
                owns_process: false,
                fabric: fabric.clone(),
                ..Self::new(&runtime)?
            })?;
            runtime.finalize()?;
            Ok(result)
        };
        let bootstraps = rma_core::bootstrap::in_process(ranks).into_iter();
        side_by_side(bootstraps.map(|bootstrap| {
            let (run, rank) = (&run, bootstrap.rank());
            move || run(bootstrap).unwrap_or_else(|error: Failure| abandon(rank, "job", error))
        }))
    }

    /// Collective. Runs `body` in a second job of the same ranks and flavour, with other settings.
    pub(crate) fn restart<T>(
        &self,
        change: impl FnOnce(&mut Settings),
        body: impl FnOnce(&Job) -> Outcome<T>,
    ) -> Outcome<T> {
        let mut settings = self.runtime().settings().clone();
        change(&mut settings);
        let runtime = self.start_beside(settings)?;
        let team = runtime.world();
        let node = team.split_by_node()?;
        let result = body(&Self { team, node, ..self.clone() })?;
        runtime.finalize()?;
        Ok(result)
    }

    /// Collective. Starts a second job of the same ranks.
    pub(crate) fn start_beside(&self, settings: Settings) -> rma_core::Result<Runtime> {
        let bootstrap = Box::new(OverTeam::new(self.team.clone()));
        // The first job has checked its tuning file. Other settings may pick another provider.
        start(Settings { tuned_for: None, ..settings }, bootstrap, &self.fabric)
    }

    /// The same job, making windows of `flavor`. Shared windows narrow it to this rank's node.
    pub(crate) fn with_flavor(&self, flavor: Flavor) -> Self {
        let team = match flavor {
            Flavor::Shared => &self.node,
            _ => &self.team,
        };
        Self { flavor, ..self.on(team.clone()) }
    }

    /// The same job, narrowed to `team`.
    pub(crate) fn on(&self, team: Team) -> Self {
        Self { rank: team.rank(), size: team.size(), team, ..self.clone() }
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        self.team.runtime()
    }

    pub(crate) fn left(&self) -> usize {
        (self.rank + self.size - 1) % self.size
    }

    pub(crate) fn right(&self) -> usize {
        (self.rank + 1) % self.size
    }

    /// The rank least likely to share a node with rank 0.
    pub(crate) fn last(&self) -> usize {
        self.size - 1
    }

    /// How many of `full` rounds to run.
    pub(crate) fn rounds(&self, full: usize) -> usize {
        match self.effort {
            Effort::Quick => full.div_ceil(500).max(3),
            Effort::Normal => full.div_ceil(20).max(3),
            Effort::Full => full,
        }
    }

    pub(crate) fn window(&self, len: usize) -> Outcome<Fixture> {
        self.window_with(len, Hints::default())
    }

    pub(crate) fn window_with(&self, len: usize, hints: Hints) -> Outcome<Fixture> {
        Fixture::new(&self.team, self.flavor, len, 1, hints)
    }

    /// Runs `body(0)` to `body(count - 1)`, each in a thread of its own.
    pub(crate) fn threads(&self, count: usize, body: impl Fn(usize) -> Outcome + Sync) {
        let body = &body;
        side_by_side((0..count).map(|index| {
            move || body(index).unwrap_or_else(|error| abandon(self.rank, "thread", error))
        }));
    }
}

fn start(
    settings: Settings,
    bootstrap: Box<dyn rma_core::bootstrap::Bootstrap>,
    fabric: &Option<OpenFabric>,
) -> rma_core::Result<Runtime> {
    match fabric {
        Some(open) => Runtime::start_on(settings, bootstrap, Arc::clone(open)),
        None => Runtime::start(settings, bootstrap),
    }
}

fn side_by_side<T: Send>(tasks: impl Iterator<Item = impl FnOnce() -> T + Send>) -> Vec<T> {
    thread::scope(|scope| {
        let threads: Vec<_> = tasks.map(|task| scope.spawn(task)).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results.map(|result| result.expect("no panic")).collect()
    })
}
