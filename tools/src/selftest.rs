//! `rma selftest`: runs the test suite on the user's hardware, and prints a report for a bug.

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use rma_core::settings::Origin;
use rma_core::{Runtime, Settings, bootstrap};
use rma_fabric::Backend;
use rma_hw_tests::{Campaign, Job, Outcome, Suite};

/// The arguments of `rma selftest`.
#[derive(clap::Args)]
#[command(after_help = "\
The exit status is 0 only if no case fails. Attach the report to a bug.

Examples:
  rma selftest --effort quick                      # this machine, shared memory
  RMA_RANKS_PER_NODE=2 rma selftest                # as two nodes of two ranks
  srun -N 2 -n 4 rma selftest --transport verbs    # a cluster")]
pub struct Args {
    /// How many ranks to start, unless a launcher has started them
    #[arg(short = 'n', long, value_name = "N", default_value = "4")]
    ranks: NonZeroUsize,
    /// Fail unless the job runs on this: `shm`, or the start of a fabric's name, such as `ofi`,
    /// `ofi/tcp` or `verbs`
    #[arg(long, value_name = "NAME")]
    transport: Option<String>,
    #[command(flatten)]
    suite: Suite,
    #[command(flatten)]
    campaign: Campaign,
}

/// Runs the tests as one rank, or starts the ranks.
pub fn run(args: Args) -> Result<ExitCode> {
    let settings = Settings::load()?;
    let names_fabric = settings.fabric != Backend::Auto;
    let ranks = args.ranks.get();
    if bootstrap::launcher()?.is_none() && ranks > 1 && !args.suite.list {
        // One machine uses a network only if it poses as several nodes.
        let wants_network = args.transport.as_ref().map_or(names_fabric, |name| name != "shm");
        let per_node = settings.ranks_per_node.or(wants_network.then_some(ranks.div_ceil(2)));
        let per_node = per_node.map_or_default(|count| count.to_string());
        return crate::run::relaunch(ranks, &[("RMA_RANKS_PER_NODE", &per_node)]);
    }

    let runtime = Runtime::start(settings, bootstrap::detect()?)?;
    let transport = runtime.fabric().map_or("shm".into(), |limits| limits.name);
    if runtime.rank() == 0 && !args.suite.list {
        describe(&runtime, &transport);
    }
    match &args.transport {
        Some(wanted) => ensure!(
            transport.starts_with(wanted),
            "{wanted} was asked for, but the job runs on {transport}"
        ),
        None => ensure!(
            !names_fabric || transport != "shm" || args.suite.list,
            "RMA_FABRIC names a network, but the job has one node; set RMA_RANKS_PER_NODE"
        ),
    }
    let outcome = test(&args, &runtime);
    let is_reporter = runtime.rank() == 0;
    runtime.finalize()?;
    match outcome {
        Ok(true) => Ok(ExitCode::SUCCESS),
        Err(failure) if is_reporter => Err(anyhow!("{failure}")),
        _ => Ok(ExitCode::FAILURE),
    }
}

/// Returns whether everything passed.
fn test(Args { suite, campaign, .. }: &Args, runtime: &Runtime) -> Outcome<bool> {
    let (job, began) = (Job::new(runtime)?, Instant::now());
    if !campaign.is_wanted() {
        return Ok(suite.run(&job)?.failed.is_empty());
    }
    let programs = campaign.run(&job, Duration::from_secs(suite.timeout))?;
    if runtime.rank() == 0 {
        println!(
            "{programs} programs from seed {} passed ({:.1?})",
            campaign.seed,
            began.elapsed()
        );
    }
    Ok(true)
}

/// Prints what it takes to reproduce a failure.
fn describe(runtime: &Runtime, transport: &str) {
    let system = rustix::system::uname();
    let [kernel, machine] = [system.release(), system.machine()].map(|it| it.to_string_lossy());
    println!("rma {} on Linux {kernel}, {machine}", env!("CARGO_PKG_VERSION"));
    let (ranks, nodes) = (runtime.size(), runtime.world().node_count());
    let device = runtime.fabric().map(|limits| format!(" on {}", limits.device));
    println!(
        "ranks: {ranks}, nodes: {nodes}, transport: {transport}{}",
        device.unwrap_or_default()
    );
    for entry in runtime.settings().entries() {
        if entry.origin != Origin::Default {
            println!("{} = {} ({})", entry.key, entry.value, entry.origin);
        }
    }
    for (name, value) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"FI_") {
            println!("{}={}", name.display(), value.display());
        }
    }
    println!();
}
