//! Times one MPI program on several MPI libraries and on the engine, preloaded in front of one.
//!
//! A workload's speed-up is the best peer's time over the engine's.

mod contenders;
mod hosts;
mod race;
mod samples;

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::contenders::Role;
use self::hosts::Host;
use self::race::{Heat, Race};
use crate::job::Path;
use crate::plot::{self, SpeedUp, SpeedUps};
use crate::table::{Table, digits, duration, name, verdict};
use crate::timing::geometric_mean;
use crate::workloads::{self, Memory};

/// No workload should be slower than this, relative to the best peer.
const WORST_ALLOWED: f64 = 0.9;

/// Speed-ups count as at most this in the mean, so that one outlier cannot carry it.
const CAP: f64 = 20.0;

/// What to compare.
#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The MPI library in front of which the engine is preloaded
    #[arg(long, default_value = "openmpi")]
    host: Host,
    /// A librma_mpi.so built for that host [default: build it from this checkout]
    #[arg(long, value_name = "FILE")]
    library: Option<PathBuf>,
    /// How the two ranks reach each other; the network is TCP on loopback
    #[arg(long, num_args = 1.., value_delimiter = ',', default_values = ["node", "net"])]
    path: Vec<Path>,
    /// How the window gets its memory
    #[arg(long, num_args = 1.., value_delimiter = ',')]
    #[arg(default_values = ["allocate", "create", "dynamic"])]
    flavor: Vec<Memory>,
    /// 0 gives round sizes, and any other number nearby odd ones
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Run only the workloads whose name contains this
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    only: String,
    /// Launches of each contender
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The time allowed for one launch
    #[arg(long, value_name = "SECONDS", default_value_t = 40)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Where the MPI libraries are installed on first use [default: ~/.cache/rma-peers]
    #[arg(long, value_name = "FOLDER", env = "RMA_PEERS")]
    peers: Option<PathBuf>,
}

fn title(path: Path) -> &'static str {
    if path == Path::Node { "On a node" } else { "Over TCP on loopback" }
}

/// The mean speed-up to reach.
fn goal(path: Path, memory: Memory) -> f64 {
    match (path, memory) {
        (Path::Node, Memory::Create) => 3.0,
        (Path::Node, Memory::Dynamic) => 10.0,
        _ => 2.0,
    }
}

/// What [`run`] found.
pub struct Comparison {
    /// Whether every mean reached its goal, with no workload below 0.9x.
    pub goals_met: bool,
    workloads: Vec<&'static str>,
    panels: Vec<SpeedUps>,
}

impl Comparison {
    /// Every workload's speed-up, as SVG.
    pub fn plot(&self) -> Result<String> {
        plot::speed_ups(&self.workloads, &self.panels)
    }
}

/// Installs and builds what is missing, runs the comparison, and writes Markdown to `out`.
///
/// `native` starts two ranks that call [`workloads::run`] with the arguments appended to it.
pub fn run(options: &Options, native: &Command, out: &mut dyn Write) -> Result<Comparison> {
    let names = workloads::all(0).map(|workload| workload.name);
    let (only, listed) = (&options.only, names.join(", "));
    let chosen: Vec<_> = names.into_iter().filter(|name| name.contains(only)).collect();
    ensure!(!chosen.is_empty(), "no workload's name contains {only:?}; they are {listed}");

    let race = Race::prepare(options, native)?;
    writeln!(out, "{}\n", race.conditions())?;
    let heading = format!("Speed-up over the best peer, with {} as host", name(options.host));
    let columns = ["Path", "Window", "Mean", "Goal", "Worst", "On", "Verdict"];
    let mut summary = Table::new(heading, columns);
    let mut comparison =
        Comparison { goals_met: true, workloads: chosen.clone(), panels: Vec::new() };
    for &path in &options.path {
        let mut sets = Vec::new();
        for &memory in &options.flavor {
            let heading = format!("{}, {}", title(path), name(memory));
            let (table, mut speed_ups) = tabulate(&heading, &race.heat(path, memory)?, &chosen);
            write!(out, "{table}")?;
            let (mean, (workload, worst)) = mean_and_worst(&speed_ups)?;
            let met = mean >= goal(path, memory) && worst >= WORST_ALLOWED;
            comparison.goals_met &= met;
            let [mean, goal, worst] = [mean, goal(path, memory), worst].map(times);
            summary.push([
                title(path),
                &name(memory),
                &mean,
                &goal,
                &worst,
                workload,
                verdict(met),
            ]);
            speed_ups.retain(|speed_up| speed_up.1 > 0.0);
            sets.push((name(memory), speed_ups));
        }
        comparison.panels.push(SpeedUps { title: title(path), sets });
    }
    write!(out, "{summary}")?;
    Ok(comparison)
}

fn times(ratio: f64) -> String {
    format!("{}x", digits(ratio))
}

fn mean_and_worst(speed_ups: &[SpeedUp]) -> Result<(f64, SpeedUp)> {
    let worst = speed_ups.iter().min_by(|a, b| a.1.total_cmp(&b.1));
    let worst = *worst.context("no peer finished any workload")?;
    let capped: Vec<_> = speed_ups.iter().map(|speed_up| speed_up.1.min(CAP)).collect();
    Ok((geometric_mean(&capped), worst))
}

/// The table of one heat, and the speed-up on each workload that some peer got right.
fn tabulate(heading: &str, heat: &Heat, workloads: &[&'static str]) -> (Table, Vec<SpeedUp>) {
    let Heat { entries, distance } = heat;
    let settled = entries.iter().all(|(_, samples)| samples::is_settled(samples, *distance));
    let caveat = if settled { "" } else { "; they kept moving, so run it again" };
    let heading = format!("{heading} (cores {distance:.0} ns apart{caveat})");
    let names = entries.iter().map(|(contender, _)| contender.name);
    let mut table = Table::new(
        heading,
        ["Workload"].into_iter().chain(names).chain(["Speed-up", "Rust over MPI"]),
    );

    let mut speed_ups = Vec::new();
    for &workload in workloads {
        let (mut cells, mut best, mut engine) = (vec![workload.to_owned()], None, f64::INFINITY);
        let mut native = f64::INFINITY;
        for (contender, samples) in entries {
            let time = samples::summarise(samples, workload, *distance);
            cells.push(match time {
                None => "-".into(),
                Some(time) if time.is_infinite() => "WRONG".into(),
                Some(time) => duration(time),
            });
            match (contender.role, time.filter(|time| time.is_finite())) {
                (Role::Peer(_), Some(time)) => best = Some(time.min(best.unwrap_or(time))),
                (Role::Preloaded(_), Some(time)) => engine = time,
                (Role::Native, Some(time)) => native = time,
                (_, None) => {}
            }
        }
        let speed_up = best.map(|best| best / engine);
        let ratios = [speed_up, Some(engine / native).filter(|ratio| ratio.is_normal())];
        table.push(cells.into_iter().chain(ratios.map(|ratio| ratio.map_or_default(times))));
        speed_ups.extend(speed_up.map(|speed_up| (workload, speed_up)));
    }
    (table, speed_ups)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_engine_is_judged_against_the_best_peer_that_was_right() {
        let outputs = [
            "a 40 100\nb 9000 100\nc 5 100",
            "a WRONG 100\nb 5000 100",
            "a 80 100",
            "",
            "a 8 100\nb 10 100\nc WRONG 100\nd 1 100",
            "a 1 100",
        ];
        let contenders = contenders::on(Path::Node, Host::Mpich).into_iter();
        let heat = Heat {
            entries: contenders.zip(outputs.map(samples::parse)).collect(),
            distance: 100.0,
        };
        let (table, speed_ups) = tabulate("", &heat, &["a", "b", "c", "d"]);
        assert_eq!(speed_ups, [("a", 5.0), ("b", 500.0), ("c", 0.0)]);
        assert_eq!(table.to_string().matches("WRONG").count(), 2);
        assert!(table.to_string().contains("5.00x |         8.00x |"), "{table}");

        let (mean, worst) = mean_and_worst(&speed_ups[..2]).unwrap();
        assert_eq!((digits(mean), worst), ("10.0".into(), ("a", 5.0)));
        assert_eq!(mean_and_worst(&speed_ups).unwrap(), (0.0, ("c", 0.0)));
    }
}
