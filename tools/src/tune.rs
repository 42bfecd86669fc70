//! `rma tune`: measures this machine or cluster and writes a tuning file.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use rma_benches::tune;
use rma_core::settings::check_writable;

use crate::bench::in_job;

/// The arguments of `rma tune`.
#[derive(clap::Args)]
#[command(after_help = "\
Takes up to about a minute, and needs otherwise idle cores. Without a launcher it tunes this machine,
and the network over loopback. Two nodes of two ranks cover both kinds of peer:

  srun -N 2 -n 4 rma tune -o site.toml
  export RMA_TUNING=$PWD/site.toml")]
pub struct Args {
    /// The tuning file to write; RMA_TUNING=FILE then applies it
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Run every step, but too briefly for the result to be trusted
    #[arg(long, hide = true)]
    quick: bool,
}

/// Tunes, on two ranks of its own unless a launcher started this process.
pub fn run(Args { output, quick }: Args) -> Result<ExitCode> {
    in_job(|job, _| {
        job.on_first(|| Ok(check_writable(&output)?))?;
        let mut progress: Box<dyn Write> =
            if job.is_first() { Box::new(io::stderr()) } else { Box::new(io::sink()) };
        let tuning = tune::run(job, quick, &mut progress)?;
        job.on_first(|| {
            let output = std::path::absolute(&output)?;
            ensure!(
                quick || !tuning.was_crowded || !output.exists(),
                "{} is left as it was, since these measurements cannot be trusted",
                output.display()
            );
            if let Some(kept) = tuning.settings.write_tuning(&output, &tuning.notes())? {
                writeln!(progress, "The earlier file is kept as {}.", kept.display())?;
            }
            Ok(writeln!(progress, "Wrote {0}. To use it, set RMA_TUNING={0}.", output.display())?)
        })?;
        Ok(())
    })
}
