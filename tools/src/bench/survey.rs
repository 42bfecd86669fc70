//! `rma bench survey`: the jobs that make up a survey of this machine.

use std::io::{self, Write};
use std::process::{ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use rma_benches::{Path, survey};
use rma_core::{Settings, bootstrap};
use rma_hw_tests::allocations_during;

use super::in_job;
use crate::run::own_ranks;

/// The arguments of `rma bench survey`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: survey::Options,
    /// How the ranks reach each other, unless a launcher has placed them
    #[arg(long, value_delimiter = ',', default_values = ["node", "net"])]
    path: Vec<Path>,
}

pub fn run(Args { options, path }: &Args) -> Result<ExitCode> {
    if bootstrap::launched() {
        return in_job(|job, out| survey::run(job, options, allocations_during, out));
    }
    Settings::load()?;
    let own_arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let mut printed = 0;
    for &path in path {
        let launch = |ranks, arguments: &[_], out: Stdio| {
            let mut job = own_ranks(ranks, arguments)?;
            job.env("RMA_RANKS_PER_NODE", if path == Path::Net { "1" } else { "auto" });
            job.stdout(out).spawn().context("cannot start the ranks")
        };
        let finish = |mut job: std::process::Child| {
            let status = job.wait()?;
            let hint = if path == Path::Net { "; `--path node` needs no network" } else { "" };
            ensure!(status.success(), "the survey's job failed ({status}){hint}");
            Ok(())
        };
        for ranks in [2, 4, 8] {
            let mut job = launch(ranks, &own_arguments, Stdio::piped())?;
            printed += io::copy(&mut job.stdout.take().expect("a pipe"), &mut io::stdout())?;
            finish(job)?;
        }
        let (empty, mut table) = (["bench".into(), "empty".into()], Vec::new());
        survey::start_up(options, path, || finish(launch(2, &empty, Stdio::null())?), &mut table)?;
        io::stdout().write_all(&table)?;
        printed += table.len() as u64;
    }
    ensure!(printed > 0, "no row of the survey has the words {:?}", options.words);
    Ok(ExitCode::SUCCESS)
}
