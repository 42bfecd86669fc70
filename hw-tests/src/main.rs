//! `rma-trials`: the tests that are for the engine's developers alone.

use std::process::ExitCode;

use clap::Parser;
use rma_hw_tests::trials::Trial;

fn main() -> ExitCode {
    let Err(failure) = Trial::parse().run() else { return ExitCode::SUCCESS };
    // One write, so that the ranks' lines do not mix.
    let line = format!("FAILED  {failure}\n");
    eprint!("{line}");
    ExitCode::FAILURE
}
