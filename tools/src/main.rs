//! The `rma` command.

mod bench;
mod info;
mod run;
mod selftest;
mod tune;

use std::process::ExitCode;

use clap::Parser;
use rma_hw_tests::CountingAllocator;

/// The self-test and the survey both count allocations.
#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// Launch, benchmark, inspect and tune the RMA engine.
#[derive(Parser)]
#[command(name = "rma", version)]
enum Command {
    /// Start ranks on this machine
    Run(run::Args),
    /// Show the devices, limits, settings and dispatch tables, and what is wrong with the machine
    Info(info::Args),
    /// Measure latency and bandwidth
    Bench(Box<bench::Args>),
    /// Find the best protocol limits, and write them to a tuning file
    Tune(tune::Args),
    /// Check the engine on this machine, or under a launcher on a cluster
    Selftest(selftest::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(args) => run::run(args),
        Command::Info(args) => info::run(args),
        Command::Bench(args) => bench::run(*args),
        Command::Tune(args) => tune::run(args),
        Command::Selftest(args) => selftest::run(args),
    };
    outcome.unwrap_or_else(|error| {
        run::say(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}
