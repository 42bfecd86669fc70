//! `rma bench`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use rma_benches::{Job, osu};
use rma_core::{Settings, bootstrap};

use crate::run::relaunch;

/// The arguments of `rma bench`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: osu::Options,
    /// Print the results as JSON instead of text
    #[arg(long)]
    json: bool,
}

/// Runs the benchmarks, on two ranks of its own unless a launcher started this process.
pub fn run(args: Args) -> Result<ExitCode> {
    // Refuse bad options once, and not on each rank.
    args.options.plans()?;
    let settings = Settings::load()?;
    if !bootstrap::launched() {
        return relaunch(2, &[]);
    }
    let job = Job::start(settings)?;
    let reports = job.is_first();
    let mut text: Box<dyn Write> =
        if reports && !args.json { Box::new(io::stdout()) } else { Box::new(io::sink()) };
    let report = osu::run(&job, &args.options, &mut text)?;
    if reports && args.json {
        writeln!(io::stdout(), "{}", report.to_json()?)?;
    }
    job.finish()?;
    Ok(if report.is_valid() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
