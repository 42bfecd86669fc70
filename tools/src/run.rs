//! `rma run`: starts ranks on this machine and sees them to their end.
//!
//! The command is two processes. The [`guard`] is the one that the user started, and receives the
//! signals. Its child, the [`supervisor`], starts the ranks and serves them. Whichever of the two
//! outlives the other kills all that is left, so that not even `SIGKILL` strands a process.

mod bind;
mod guard;
mod output;
mod rank;
mod supervisor;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rma_core::settings::parse_duration;

use bind::Bind;
use output::Output;
pub use output::say;
use rank::Group;

/// The arguments of `rma run`.
#[derive(clap::Args)]
#[command(
    override_usage = "rma run [OPTIONS] -n N PROGRAM [ARGS]... [: -n M PROGRAM [ARGS]...]...",
    after_help = "\
Options come before the first program. Ranks inherit the environment, so RMA_* settings reach them
all; rank 0 alone reads the input. Signals are passed on. The exit status is that of the first rank
to fail, whose failure ends the others. Across hosts, use srun, mpirun or mpiexec instead.

Examples:
  rma run -n 4 ./halo 256
  rma run --output tagged -n 1 ./manager : -n 7 ./worker --quiet
  RMA_RANKS_PER_NODE=2 rma run -n 4 ./halo    # two nodes, over loopback"
)]
pub struct Args {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    first: GroupArgs,
}

#[derive(clap::Args)]
struct Options {
    /// What each rank is bound to, within the CPUs that this command may use
    #[arg(long, value_enum, default_value_t, alias = "bind-to")]
    bind: Bind,
    /// How the ranks' output is passed on
    #[arg(long, value_enum, default_value_t)]
    output: Output,
    /// How long ranks may go on after one has failed or a signal has asked them to end
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = parse_duration)]
    grace: Duration,
}

#[derive(Parser)]
#[command(name = "rma run ... :", no_binary_name = true)]
struct GroupArgs {
    /// The number of ranks that run the program
    #[arg(short = 'n', long, alias = "np", value_name = "N")]
    ranks: NonZeroUsize,
    /// The program and its arguments; a lone `:` starts the next group of ranks
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Runs the job. The process must still have only one thread.
pub fn run(Args { options, first }: Args) -> Result<ExitCode> {
    let mut parts = first.command.split(|word| word == ":");
    let command = parts.next().unwrap_or_default().to_vec();
    ensure!(!command.is_empty(), "a program must come before `:`");
    let groups = [GroupArgs { command, ..first }].into_iter();
    let groups: Vec<_> = groups
        .chain(parts.map(GroupArgs::parse_from))
        .map(|it| Group { ranks: it.ranks.get(), command: it.command, directory: None })
        .collect();
    guard::protect(|signals| supervisor::supervise(options, &groups, signals))
}

/// The command that runs this executable with `args` on `ranks` ranks of this machine. Add
/// variables or capture its output as with any other.
pub fn own_ranks(
    ranks: usize,
    args: impl IntoIterator<Item = impl Into<OsString>>,
) -> Result<Command> {
    let rma = std::env::current_exe().context("cannot find the rma executable")?;
    let mut command = Command::new(&rma);
    command.args(["run", "--output=direct", "-n", &ranks.to_string()]);
    command.arg(rma).args(args.into_iter().map(Into::into));
    guard::die_with_parent(&mut command);
    Ok(command)
}

/// Runs this very command line on `ranks` ranks with further variables, and returns its status.
pub fn relaunch(ranks: usize, variables: &[(&str, &str)]) -> Result<ExitCode> {
    let mut command = own_ranks(ranks, std::env::args_os().skip(1))?;
    let status = command.envs(variables.iter().copied()).status();
    Ok(guard::exit_code(status.context("cannot start the ranks")?).into())
}
