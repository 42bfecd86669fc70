//! Selects cases, runs them and reports.

use std::fmt;
use std::io::Write;
use std::time::{Duration, Instant};

use rma_core::Op;

use crate::cases::GROUPS;
use crate::harness::{Case, Effort, Failure, Flavor, Job, Outcome, Watchdog, abandon};

/// Which cases to run, and how. Every rank must be given the same.
#[derive(Clone, Debug, clap::Args)]
pub struct Suite {
    /// Run only the cases whose names contain one of these
    #[arg(value_name = "FILTER")]
    pub filters: Vec<String>,

    /// Leave out the cases whose names contain this
    #[arg(long, value_name = "FILTER")]
    pub skip: Vec<String>,

    /// How hard the cases work
    #[arg(long, value_enum, default_value_t)]
    pub effort: Effort,

    /// End the job if a case or program takes longer than this
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    pub timeout: u64,

    /// Print only failures and the summary
    #[arg(short, long)]
    pub quiet: bool,

    /// Print the names of the cases instead of running them
    #[arg(long)]
    pub list: bool,
}

/// How the cases ended. The same on every rank.
#[derive(Debug, Default)]
pub struct Summary {
    /// How many passed.
    pub passed: usize,
    /// The names of those that failed.
    pub failed: Vec<String>,
    /// How many need something that the job lacks, such as more ranks.
    pub not_applicable: usize,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (passed, failed, other) = (self.passed, self.failed.len(), self.not_applicable);
        write!(f, "{passed} passed, {failed} failed, {other} not applicable")
    }
}

impl Suite {
    /// Collective. Runs the selected cases; rank 0 reports on standard output.
    ///
    /// Wrong data fails one case. An unexpected error or a timeout ends the process with a message
    /// that names the case, because the ranks are then out of step.
    pub fn run(&self, job: &Job) -> Outcome<Summary> {
        let selected = self.select()?;
        let mut summary = Summary::default();
        let say = |line: fmt::Arguments<'_>| {
            if job.rank == 0 {
                // A reader that has seen enough, such as `head`, is no failure.
                let _ = writeln!(std::io::stdout(), "{line}");
            }
        };
        if self.list {
            for (name, ..) in &selected {
                say(format_args!("{name}"));
            }
            return Ok(summary);
        }

        let watchdog = Watchdog::start(job.rank, Duration::from_secs(self.timeout));
        let began = Instant::now();
        for (name, case, flavor) in selected {
            watchdog.watch(&name);
            let began = Instant::now();
            let mut member = job.with_flavor(flavor);
            member.effort = self.effort;
            let lack = case.lacks(&member);
            let verdict = Self::run_case(job, &member, case, lack.is_none());
            let (ran, findings) = verdict.unwrap_or_else(|error| abandon(job.rank, &name, error));
            if !findings.is_empty() {
                say(format_args!("FAILED  {name}\n  {}", findings.join("\n  ")));
                summary.failed.push(name);
            } else if ran {
                summary.passed += 1;
                if !self.quiet {
                    say(format_args!("ok      {name} ({:.0?})", began.elapsed()));
                }
            } else {
                summary.not_applicable += 1;
                if !self.quiet {
                    say(format_args!("n/a     {name} (needs {})", lack.unwrap_or_default()));
                }
            }
        }
        say(format_args!("{summary} ({:.1?})", began.elapsed()));
        Ok(summary)
    }

    /// Returns whether any rank ran the case, and what they found.
    fn run_case(job: &Job, member: &Job, case: Case, able: bool) -> Outcome<(bool, Vec<String>)> {
        if able {
            (case.body)(member)?;
        }
        let mut ran = [u8::from(able)];
        job.team.allreduce(&mut ran, Op::Max)?;
        Ok((ran == [1], job.take_findings()?))
    }

    fn select(&self) -> Outcome<Vec<(String, Case, Flavor)>> {
        let mut all = Vec::new();
        for (group, cases) in GROUPS {
            for case in *cases {
                for &flavor in case.flavors {
                    let name = match case.flavors.len() {
                        1 => format!("{group}/{}", case.name),
                        _ => format!("{group}/{}/{}", case.name, flavor.name()),
                    };
                    all.push((name, *case, flavor));
                }
            }
        }
        for filter in self.filters.iter().chain(&self.skip) {
            if !all.iter().any(|(name, ..)| name.contains(filter)) {
                let cause = format!("no case's name contains `{filter}`; --list prints them");
                return Err(Failure::new(cause));
            }
        }
        let matches = |filters: &[String], name: &str| filters.iter().any(|f| name.contains(f));
        all.retain(|(name, ..)| {
            (self.filters.is_empty() || matches(&self.filters, name)) && !matches(&self.skip, name)
        });
        if all.is_empty() {
            return Err(Failure::new("--skip leaves no case to run"));
        }
        Ok(all)
    }
}
