//! The host, its topology, and the limits that the system sets.

use std::fs;

use rma_core::settings::format_size;
use rma_core::{Settings, bootstrap};
use rma_fabric::Limits;
use rma_shm::topology::{Topology, cpu_list};
use rustix::process::{Resource, getrlimit};
use rustix::system::uname;

use super::report::{Report, host_name};

/// Under these, jobs of an ordinary size run into the limit.
const AMPLE_LOCKED_MEMORY: u64 = 1 << 30;
const AMPLE_FILES: u64 = 1024;

pub fn describe(report: &mut Report, settings: &Settings) {
    let launcher = match bootstrap::launcher() {
        Ok(Some(launcher)) => launcher.to_string(),
        Ok(None) => "none: a program is a job of one rank".to_owned(),
        Err(error) => {
            report.error(error, "Programs that are started in this way refuse to run.");
            "unusable".to_owned()
        }
    };
    let system = uname();
    let (release, machine) =
        (system.release().to_string_lossy(), system.machine().to_string_lossy());
    let facts = [
        ("host", format!("{}, Linux {release} on {machine}", host_name())),
        ("launcher", launcher),
        ("huge pages", huge_pages(report)),
        ("cross-memory attach", cross_memory(report, settings)),
    ];
    report.section(concat!("rma ", env!("CARGO_PKG_VERSION")));
    report.facts(facts);

    report.section(&format!("Topology within this process's CPUs, from {}", Topology::SOURCE));
    match Topology::discover() {
        Ok(topology) => report.table(topology.numa_nodes().map(|cores| {
            let node = format!("NUMA node {}", cores[0].numa_node);
            [node, format!("cores: {}", cores.len()), format!("CPUs: {}", cpu_list(cores))]
        })),
        Err(error) => {
            report.text("unknown");
            report.warn(error, "Mount /sys, or start ranks with `rma run --bind none`.");
        }
    }
}

fn huge_pages(report: &mut Report) -> String {
    if rma_shm::gives_huge_pages() {
        return "used for windows of 2 MiB and more".to_owned();
    }
    report.warn(
        "shared memory gets no huge pages, so large windows are slow to create and first touch",
        "As root: echo advise >/sys/kernel/mm/transparent_hugepage/shmem_enabled",
    );
    "not available".to_owned()
}

fn cross_memory(report: &mut Report, settings: &Settings) -> String {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match scope.trim() {
        _ if !settings.cross_memory => "switched off".to_owned(),
        "" | "0" => "not restricted by Yama".to_owned(),
        scope => {
            report.warn(
                "Yama forbids cross-memory attach, so large transfers to a neighbour's own memory \
                 are copied twice",
                "Use allocated windows, or as root: sysctl kernel.yama.ptrace_scope=0",
            );
            format!("restricted: Yama's ptrace_scope is {scope}")
        }
    }
}

pub fn describe_limits(report: &mut Report, fabric: Option<&Limits>) {
    let [locked, files, file_size, addresses] =
        [Resource::Memlock, Resource::Nofile, Resource::Fsize, Resource::As]
            .map(|resource| getrlimit(resource).current);
    let size = |limit: Option<u64>| format_size(limit.map_or(usize::MAX, |bytes| bytes as usize));
    report.section("Limits of this process");
    report.facts([
        ("locked memory", size(locked)),
        ("open files", files.map_or(size(None), |count| count.to_string())),
        ("file size", size(file_size)),
        ("address space", size(addresses)),
    ]);

    if locked.is_some_and(|bytes| bytes < AMPLE_LOCKED_MEMORY) {
        let effect = match fabric.filter(|limits| limits.pins_memory) {
            Some(limits) => format!("{} must fit every window and buffer within it", limits.name),
            None => "that is too low for an RDMA adapter, though none is in use here".to_owned(),
        };
        report.warn(
            format!("the locked-memory limit is {}: {effect}", size(locked)),
            &format!("Raise it with {}.", rma_fabric::MEMLOCK_REMEDY),
        );
    }
    if let Some(files) = files.filter(|&count| count < AMPLE_FILES) {
        report.warn(
            format!("only {files} files may be open, and each peer that a rank talks to takes two"),
            "Raise the limit with `ulimit -n`.",
        );
    }
    if file_size.is_some() {
        report.warn(
            format!("the file size limit of {} caps a rank's shared memory", size(file_size)),
            "Raise it with `ulimit -f unlimited`.",
        );
    }
}
