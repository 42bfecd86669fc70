//! The networks that the machine has, and the one that a job would use.

use rma_core::Settings;
use rma_core::settings::format_size;
use rma_fabric::{Atomics, Backend, Device, Flush, Limits, Options, Survey};
use rma_shm::topology::current_numa_node;

use super::Report;

/// Returns the limits of the fabric that a job would open, on several hosts if `cluster`.
pub fn describe(report: &mut Report, settings: &Settings, cluster: bool) -> Option<Limits> {
    let options = Options {
        one_machine: !cluster,
        numa_node: current_numa_node(),
        ..settings.fabric_options()
    };
    // Before the survey, since libfabric reads some of the options only as it is first used.
    let opened = rma_fabric::open(&options).map(|fabric| fabric.limits().clone());
    rma_fabric::survey().iter().for_each(|survey| list_devices(report, survey));

    report.section(match cluster {
        true => "Fabric for a job on several hosts",
        false => "Fabric for nodes on this machine (--cluster: for several hosts)",
    });
    let limits = match opened {
        Ok(limits) => limits,
        Err(error) => {
            report.text("none");
            let what = format!("no fabric can be opened: {error}");
            let fix = "Jobs on one node need none. For others, install libfabric or rdma-core, and \
                       check RMA_FABRIC, RMA_DEVICE and FI_PROVIDER against the devices listed.";
            match cluster || settings.fabric != Backend::Auto || settings.device.is_some() {
                true => report.error(what, fix),
                false => report.warn(what, fix),
            }
            return None;
        }
    };
    if let Err(error) = settings.check_fabric(&limits.name) {
        report.error(error, "Until then, jobs on several nodes refuse to start.");
    }
    if cluster && limits.device == "lo" {
        let asks_for_it = |name: &&str| std::env::var_os(name).is_some_and(|value| value == "lo");
        let fix = match ["RMA_DEVICE", "FI_TCP_IFACE"].into_iter().find(asks_for_it) {
            Some(name) => format!("{name} is set to lo. Unset it, or name another interface."),
            None => "Bring up an interface that leads to them.".to_owned(),
        };
        report.error("the only network to be had is loopback, which no other host can reach", &fix);
    }
    list_limits(report, &limits);
    Some(limits)
}

fn list_devices(report: &mut Report, Survey { library, devices }: &Survey) {
    report.section(&format!("Providers and devices of {library}"));
    let devices = match devices {
        Ok(devices) if devices.is_empty() => return report.text("none"),
        Ok(devices) => devices,
        Err(error) => return report.text(format_args!("unavailable: {error}")),
    };
    let name = |device: &Device| match device.port {
        Some(port) => format!("{} port {port}", device.name),
        None => device.name.clone(),
    };
    report.table(devices.iter().map(|device| {
        let node = device.numa_node.map_or_default(|node| format!("NUMA node {node}"));
        [device.transport.clone(), name(device), device.link.clone(), device.state.clone(), node]
    }));
    for device in devices.iter().filter(|device| !device.active) {
        report.warn(
            format!("{} cannot use {}: {}", device.transport, name(device), device.state),
            "Jobs pass it over. If it should work, check its cable, its interface (`ip link`, \
             `rdma link`) and, on InfiniBand and Omni-Path, the subnet manager.",
        );
    }
}

fn list_limits(report: &mut Report, limits: &Limits) {
    let server = if limits.offloads_rma { "the adapter" } else { "the target's CPU" };
    let atomics = match limits.atomics {
        Atomics::Absent => "none: the engine sends messages",
        Atomics::Software => "emulated by the provider",
        Atomics::Adapter => "executed by the adapter",
    };
    let flush = match limits.flush {
        Flush::Completion => "each write's completion",
        Flush::ReadBack => "a read behind the writes",
        Flush::Message => "a message behind the writes",
    };
    report.facts([
        ("chosen", format!("{} on {}", limits.name, limits.device)),
        ("reads and writes", format!("served by {server}")),
        ("atomics", atomics.to_owned()),
        ("flush", flush.to_owned()),
        ("registered memory", if limits.pins_memory { "pinned" } else { "not pinned" }.to_owned()),
        ("largest inline", format_size(limits.inline_size)),
        ("largest message", format_size(limits.message_size)),
        ("largest transfer", format_size(limits.transfer_size)),
        ("receive depth", limits.receive_depth.to_string()),
    ]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_is_down_is_a_problem_with_a_remedy() {
        let port = |number, state: &str| Device {
            transport: "verbs".into(),
            name: "mlx5_0".into(),
            port: Some(number),
            link: "InfiniBand".into(),
            active: state == "active",
            state: state.into(),
            numa_node: Some(1),
        };
        let devices = Ok(vec![port(1, "active"), port(2, "down")]);
        let mut report = Report::default();
        list_devices(&mut report, &Survey { library: "libibverbs".into(), devices });
        assert!(report.render(false).contains("mlx5_0 port 1  InfiniBand  active  NUMA node 1"));
        let problems = report.render(true);
        assert!(problems.contains("cannot use mlx5_0 port 2: down") && problems.contains("cable"));
        assert!(!problems.contains("port 1") && !report.has_errors());
    }
}
