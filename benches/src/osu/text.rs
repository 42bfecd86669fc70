//! Results as text: OSU's columns for one benchmark, and a compact table for the tour.

use super::{Benchmark, Datatype, Options, Plan, Point, SyncMode};
use crate::rig::Flavor;
use crate::table::name;

/// The lines before a benchmark's figures. `first` is true for the first benchmark of a run.
pub fn heading(options: &Options, plan: &Plan, transport: &str, first: bool) -> String {
    let mut text = if !options.is_tour() {
        osu_heading(plan)
    } else if first {
        format!(
            "# rma {}, two ranks over {transport}, window: {}\n{:<16}{:<12}{:<11}{:>8}{:>17}  {:<10}",
            env!("CARGO_PKG_VERSION"),
            name(plan.window),
            "# Benchmark",
            "Sync",
            "Type",
            "Size",
            "Figure",
            "Protocol"
        )
    } else {
        return String::new();
    };
    if options.validate {
        text += &column(options, "Validation");
    }
    let kind = if plan.benchmark.is_bandwidth() { "BW(MB/s)" } else { "Lat(us)" };
    for percent in percentiles(options) {
        let kind = if options.is_tour() { "" } else { kind };
        text += &column(options, format!("P{percent} Tail {kind}").trim_end());
    }
    if options.floor {
        text += &format!("{}{:>8}  Floor is", column(options, "Floor"), "Ratio");
    }
    format!("{}\n", text.trim_end())
}

fn percentiles(options: &Options) -> std::collections::BTreeSet<u8> {
    options.percentiles.iter().copied().collect()
}

fn column(options: &Options, text: &str) -> String {
    format!("{text:>0$}", if options.is_tour() { 12 } else { 18 })
}

fn osu_heading(plan: &Plan) -> String {
    let title = match plan.benchmark {
        Benchmark::PutLatency => "Put Latency",
        Benchmark::GetLatency => "Get latency",
        Benchmark::PutBw => "Put Bandwidth",
        Benchmark::GetBw => "Get Bandwidth",
        Benchmark::PutBibw => "Put Bi-directional Bandwidth",
        Benchmark::AccLatency => "Accumulate latency",
        Benchmark::GetAccLatency => "Get_accumulate latency",
        Benchmark::FopLatency => "Fetch_and_op latency",
        Benchmark::CasLatency => "Compare_and_swap latency",
    };
    let creation = match plan.window {
        Flavor::Allocate => "allocate",
        Flavor::Create => "create",
        Flavor::Dynamic => "create_dynamic",
        Flavor::Shared => "allocate_shared",
        Flavor::CreateMapped => "create over MPI_Alloc_mem",
        Flavor::DynamicMapped => "create_dynamic over MPI_Alloc_mem",
    };
    let sync = match plan.sync {
        SyncMode::Pscw => "post/start/complete/wait",
        SyncMode::Fence => "fence",
        SyncMode::Lock => "lock/unlock",
        SyncMode::Flush => "flush",
        SyncMode::FlushLocal => "flush_local",
        SyncMode::LockAll => "lock_all/unlock_all",
    };
    let datatype = match (plan.benchmark, plan.datatype) {
        // OSU prints one line fewer here, and scripts count lines.
        (Benchmark::GetAccLatency, Datatype::MpiChar) => String::new(),
        (_, datatype) => format!("# Datatype: {}.\n", name(datatype).to_uppercase()),
    };
    format!(
        "# OSU MPI_{title} Test v7.5 (rma {})\n# Window creation: MPI_Win_{creation}\n\
         # Synchronization: MPI_Win_{sync}\n{datatype}{:<10}{:>18}",
        env!("CARGO_PKG_VERSION"),
        "# Size",
        plan.benchmark.quantity()
    )
}

/// The line for one size.
pub fn row(options: &Options, plan: &Plan, point: &Point) -> String {
    // OSU's two decimals cannot tell 6 ns from 14 ns, so they stay only where scripts expect them.
    let is_ours = options.is_tour() || options.floor;
    let decimals = if is_ours && !plan.benchmark.is_bandwidth() { 4 } else { 2 };
    let figure = |value: f64| format!("{value:.decimals$}");
    let mut text = if options.is_tour() {
        format!(
            "{:<16}{:<12}{:<11}{:>8}{:>12} {:<4}  {:<10}",
            name(plan.benchmark),
            name(plan.sync),
            name(plan.datatype),
            point.size,
            figure(point.value),
            plan.benchmark.unit(),
            point.protocol
        )
    } else {
        format!("{:<10}{:>18}", point.size, figure(point.value))
    };
    if let Some(valid) = point.valid {
        text += &column(options, if valid { "passed" } else { "failed" });
    }
    for &value in point.percentiles.values() {
        text += &column(options, &figure(value));
    }
    if let Some(floor) = &point.floor {
        let (value, ratio) = (column(options, &figure(floor.value)), point.value / floor.value);
        text += &format!("{value}{ratio:>8.2}  {}", floor.name);
    }
    format!("{}\n", text.trim_end())
}
