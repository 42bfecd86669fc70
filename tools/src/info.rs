//! `rma info`: what the engine finds on this machine, what it makes of that, and what is wrong.

mod machine;
mod network;
mod report;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use rma_core::Settings;
use rma_core::dispatch::Table;

use report::Report;

/// The arguments of `rma info`.
#[derive(clap::Args)]
#[command(after_help = "\
The exit status is 1 if the report lists an error, which would keep a job from starting.
Under a launcher each rank reports on its own host:

  srun --mpi=pmix --ntasks-per-node=1 rma info --cluster --problems")]
pub struct Args {
    /// Open the fabric as a job on several hosts would, and count its absence as an error
    #[arg(long)]
    cluster: bool,
    /// Print only what is wrong
    #[arg(long)]
    problems: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut report = Report::default();
    let settings = Settings::load().unwrap_or_else(|error| {
        report.error(error, "Correct or unset it. This report shows the defaults instead.");
        Settings::default()
    });
    machine::describe(&mut report, &settings);
    let fabric = network::describe(&mut report, &settings, args.cluster);
    machine::describe_limits(&mut report, fabric.as_ref());

    report.section("Settings");
    report.table(settings.entries().into_iter().map(|entry| {
        let origin = entry.origin.to_string();
        [entry.key.to_owned(), entry.variable, entry.value, origin]
    }));

    report.section("Dispatch, by kind of peer");
    report.text(Table::MAPPED);
    report.text(Table::node(&settings));
    match &fabric {
        Some(limits) => report.text(Table::network(&settings, limits)),
        None => report.text("on another node\n  cannot be reached without a fabric"),
    }

    // One write, so that the reports of several ranks do not mix.
    match io::stdout().write_all(report.render(args.problems).as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(if report.has_errors() { ExitCode::FAILURE } else { ExitCode::SUCCESS }),
    }
}
