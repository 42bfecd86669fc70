//! A case, and what it needs of the job.

use std::time::Duration;

use super::{Effort, Flavor, Job, Outcome, allocations};

/// Long enough for an operation that was let through too early to land.
pub(crate) const PAUSE: Duration = Duration::from_millis(10);

/// A function that every rank runs, once or for each of some window flavours.
#[derive(Clone, Copy)]
pub(crate) struct Case {
    pub name: &'static str,
    pub body: fn(&Job) -> Outcome,
    pub flavors: &'static [Flavor],
    ranks: usize,
    effort: Effort,
    needs_neighbours: bool,
    owns_process: bool,
    counts_allocations: bool,
}

/// The case that runs a function on every flavour, under the function's name.
macro_rules! case {
    ($body:ident) => {
        $crate::harness::Case::new(stringify!($body), $body)
    };
}
pub(crate) use case;

impl Case {
    pub const fn new(name: &'static str, body: fn(&Job) -> Outcome) -> Self {
        Self {
            name,
            body,
            flavors: Flavor::ALL,
            ranks: 1,
            effort: Effort::Quick,
            needs_neighbours: false,
            owns_process: false,
            counts_allocations: false,
        }
    }

    pub const fn on(self, flavors: &'static [Flavor]) -> Self {
        Self { flavors, ..self }
    }

    /// For a case that makes no window, or chooses its own flavours.
    pub const fn once(self) -> Self {
        self.on(&[Flavor::Allocate])
    }

    pub const fn ranks(self, ranks: usize) -> Self {
        Self { ranks, ..self }
    }

    /// For a case about ranks 0 and 1 on one node.
    pub const fn among_neighbours(self) -> Self {
        Self { needs_neighbours: true, ..self.ranks(2) }
    }

    pub const fn effort(self, effort: Effort) -> Self {
        Self { effort, ..self }
    }

    /// For a case that inspects or restricts the whole process, so no other rank may share it.
    pub const fn owns_process(mut self) -> Self {
        self.owns_process = true;
        self
    }

    pub const fn counts_allocations(mut self) -> Self {
        self.counts_allocations = true;
        self.owns_process()
    }

    /// What the case needs that `job` lacks.
    pub fn lacks(&self, job: &Job) -> Option<String> {
        if job.effort < self.effort {
            Some(format!("--effort {:?}", self.effort).to_lowercase())
        } else if self.owns_process && !job.owns_process {
            Some("a process for each rank".into())
        } else if self.counts_allocations && !allocations::are_counted() {
            Some("the counting allocator of rma-hw-tests".into())
        } else if job.size < self.ranks && job.flavor == Flavor::Shared {
            Some(format!("{} ranks on a node", self.ranks))
        } else if job.size < self.ranks {
            Some(format!("{} ranks", self.ranks))
        } else if self.needs_neighbours && job.team.node_of(0) != job.team.node_of(1) {
            Some("ranks 0 and 1 on one node".into())
        } else {
            None
        }
    }
}
