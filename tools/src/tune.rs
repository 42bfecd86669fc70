//! `rma tune`: measures this machine or cluster and writes a tuning file.

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use rma_benches::tune;
use rma_core::Settings;
use rma_core::settings::check_writable;

use crate::bench::in_job_with;

const TUNING_VARIABLE: &str = "RMA_TUNING";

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
    // Tuning is the remedy for a file of another version or fabric, so neither may prevent it.
    let (file, mut variables): (Vec<_>, Vec<_>) =
        env::vars_os().partition(|(name, _)| name == TUNING_VARIABLE);
    let earlier = match Settings::from_variables(file.clone()) {
        Err(error) if error.is_other_version() => None,
        earlier => {
            variables.extend(file);
            Some(earlier?)
        }
    };
    let settings = Settings { tuned_for: None, ..Settings::from_variables(variables)? };
    in_job_with(settings, |job, _| {
        job.on_first(|| Ok(check_writable(&output)?))?;
        let mut progress: Box<dyn Write> =
            if job.is_first() { Box::new(io::stderr()) } else { Box::new(io::sink()) };
        if earlier.is_none() {
            let reason = "names a file of another format version";
            writeln!(progress, "{TUNING_VARIABLE} {reason}, so its settings are left out.")?;
        }
        let tuning = tune::run(job, &earlier.unwrap_or_default(), quick, &mut progress)?;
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
