//! `rma bench`: the OSU-style benchmarks, the survey and the comparison with MPI libraries.

mod picture;
mod survey;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use rma_benches::osu::{self, Plan, Report};
use rma_benches::{Dismissed, Job, compare, plot, workloads};
use rma_core::{Settings, bootstrap};

use self::picture::Picture;
use crate::run::{own_ranks, relaunch, say};

/// The arguments of `rma bench`.
#[derive(clap::Args)]
#[command(version, disable_version_flag = true)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
#[command(after_help = "\
Starts two ranks on this machine, unless a launcher has started them.

Examples:
  rma bench --floor                        # all nine, beside what the machine can do
  RMA_RANKS_PER_NODE=1 rma bench get_bw    # through the network, over loopback
  srun -N 2 -n 2 rma bench put_latency     # between two nodes")]
pub struct Args {
    #[command(subcommand)]
    other: Option<Other>,
    #[command(flatten)]
    options: osu::Options,
    /// Print the results as JSON instead of text
    #[arg(long)]
    json: bool,
    /// Draw the results by size, with the changes of protocol
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Also draw results that --json printed earlier; may be repeated
    #[arg(long, value_name = "FILE.json", requires = "plot")]
    overlay: Vec<PathBuf>,
    /// Print the version
    #[arg(short = 'v', long, action = clap::ArgAction::Version)]
    version: (),
}

#[derive(clap::Subcommand)]
enum Other {
    /// Measure every feature beside a floor, a baseline or a goal
    Survey(survey::Args),
    /// Time one MPI program on Open MPI, MPICH, Intel MPI and the engine
    Compare {
        #[command(flatten)]
        options: compare::Options,
        /// Draw the speed-ups
        #[arg(long, value_name = "FILE.svg")]
        plot: Option<PathBuf>,
    },
    /// Do the work of that program through the Rust API
    #[command(hide = true)]
    Workloads(workloads::Options),
    /// Join a job and leave it
    #[command(hide = true)]
    Empty,
}

/// Runs the benchmarks, on ranks of its own unless a launcher started this process.
pub fn run(mut args: Args) -> Result<ExitCode> {
    match args.other.take() {
        None => benchmarks(&args),
        Some(Other::Survey(args)) => survey::run(&args),
        Some(Other::Compare { options, plot }) => {
            ensure!(!bootstrap::launched(), "start `rma bench compare` without a launcher");
            let picture = plot.as_deref().map(Picture::prepare).transpose()?;
            let native = own_ranks(2, ["bench", "workloads"])?;
            let comparison = compare::run(&options, &native, &mut io::stdout())?;
            picture.map(|picture| picture.save(&comparison.plot()?)).transpose()?;
            Ok(ExitCode::from(u8::from(!comparison.goals_met)))
        }
        Some(Other::Workloads(options)) => in_job(|job, out| workloads::run(job, &options, out)),
        Some(Other::Empty) => in_job(|_, _| Ok(())),
    }
}

/// Runs `body` on every rank of the launcher's job, or else of a new one of two ranks. Rank 0's
/// writer leads to standard output.
pub fn in_job(body: impl FnOnce(&Job, &mut dyn Write) -> Result<()>) -> Result<ExitCode> {
    // Bad settings are refused once, and not on each rank.
    in_job_with(Settings::load()?, body)
}

/// As [`in_job`], with other settings than the environment's.
pub fn in_job_with(
    settings: Settings,
    body: impl FnOnce(&Job, &mut dyn Write) -> Result<()>,
) -> Result<ExitCode> {
    if !bootstrap::launched() {
        return relaunch(2, &[]);
    }
    let job = Job::start(settings)?;
    let outcome = match job.is_first() {
        true => body(&job, &mut io::stdout()),
        false => body(&job, &mut io::sink()),
    };
    match outcome {
        // A second failure could make the launcher kill rank 0 before it has said why.
        Err(error) if error.is::<Dismissed>() => {}
        outcome => outcome.and_then(|()| job.finish())?,
    }
    Ok(ExitCode::SUCCESS)
}

fn benchmarks(args: &Args) -> Result<ExitCode> {
    let plans = args.options.plans()?;
    in_job(|job, out| {
        // Only rank 0 need see the files.
        let files = job.on_first(|| {
            let earlier = args
                .overlay
                .iter()
                .map(|path| overlay(path, &plans))
                .collect::<Result<Vec<_>>>()?;
            Ok((args.plot.as_deref().map(Picture::prepare).transpose()?, earlier))
        })?;
        let report = match args.json {
            true => osu::run(job, &args.options, &mut io::sink())?,
            false => osu::run(job, &args.options, out)?,
        };
        job.on_first(|| {
            if args.json {
                writeln!(out, "{}", report.to_json()?)?;
            }
            if let Some((Some(picture), earlier)) = files {
                picture.save(&plot::by_size(&report, &earlier)?)?;
            }
            if let Some(warning) = job.crowding() {
                say(format_args!("{warning}"));
            }
            ensure!(report.is_valid(), "the validation failed");
            Ok(())
        })?;
        Ok(())
    })
}

/// Earlier results that have something to add to a plot of `plans`, with their name.
fn overlay(path: &Path, plans: &[Plan]) -> Result<(String, Report)> {
    let (name, report) = (path.display().to_string(), Report::read(path)?);
    let is_run = |held: &Plan| plans.iter().any(|plan| plan.benchmark == held.benchmark);
    ensure!(report.series.iter().any(|it| is_run(&it.plan)), "{name} has no benchmark of this run");
    Ok((name, report))
}
