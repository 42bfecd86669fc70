//! Placement on synthetic machines.

use std::fs;

use rma_shm::topology::{Binding, Core, Topology, cpu_list, current_numa_node};

/// Two NUMA nodes of four cores with two threads each, numbered as on x86, and a node of memory.
fn two_sockets() -> Topology {
    let system = tempfile::tempdir().unwrap();
    let write = |name: &str, list: &str| {
        let path = system.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{list}\n")).unwrap();
    };
    write("cpu/online", "0-15");
    write("node/online", "0-1,4");
    write("node/node0/cpulist", "0-3,8-11");
    write("node/node1/cpulist", "4-7,12-15");
    write("node/node4/cpulist", "");
    for cpu in 0..16 {
        let siblings = format!("{},{}", cpu % 8, cpu % 8 + 8);
        write(&format!("cpu/cpu{cpu}/topology/thread_siblings_list"), &siblings);
    }
    Topology::from_sysfs(system.path()).unwrap()
}

fn places(machine: &Topology, binding: Binding, ranks: usize) -> String {
    machine.place(binding, ranks).into_iter().map(cpu_list).collect::<Vec<_>>().join(" ")
}

#[test]
fn ranks_get_cores_shares_or_nodes() {
    let machine = two_sockets();
    for (binding, ranks, expected) in [
        (Binding::Core, 3, "0,8 1,9 2,10"),
        (Binding::Numa, 3, "0-3,8-11 0-3,8-11 4-7,12-15"),
        (Binding::Share, 1, "0-15"),
        (Binding::Share, 2, "0-3,8-11 4-7,12-15"),
        (Binding::Share, 3, "0-1,8-9 2-3,10-11 4-7,12-15"),
    ] {
        assert_eq!(places(&machine, binding, ranks), expected);
    }
}

#[test]
fn placement_stays_within_the_given_cpus() {
    let machine = two_sockets().within(|cpu| [3, 4, 5, 13].contains(&cpu)).unwrap();
    assert_eq!(places(&machine, Binding::Core, 4), "3 4 5,13 3");
    assert_eq!(places(&machine, Binding::Share, 4), "3 3 4-5,13 4-5,13");
    assert!(machine.within(|_| false).is_err());
}

#[test]
fn shares_never_overlap_while_there_are_cores_enough() {
    for sizes in (0..125).map(|n| [n % 5 + 1, n / 5 % 5, n / 25]) {
        let nodes = (0..3).flat_map(|node| std::iter::repeat_n(node, sizes[node as usize]));
        let cores = nodes.zip(0..).map(|(numa_node, cpu)| Core { numa_node, cpus: vec![cpu] });
        let machine = Topology::new(cores).unwrap();
        for ranks in 1..=machine.cores().len() {
            let shares = machine.place(Binding::Share, ranks);
            assert_eq!(shares.iter().filter(|share| !share.is_empty()).count(), ranks);
            assert!(shares.concat().is_sorted_by(|a, b| a < b), "{ranks} ranks on {sizes:?}");
        }
    }
}

#[test]
fn this_thread_runs_on_a_node_of_this_machine() {
    let (machine, node) = (Topology::discover().unwrap(), current_numa_node().unwrap());
    assert!(machine.cores().iter().any(|core| core.numa_node == node));
}

#[cfg(feature = "hwloc")]
#[test]
fn hwloc_describes_machines_as_the_kernel_does() {
    const NAME: &str = "hwloc_describes_machines_as_the_kernel_does";
    const SYNTHETIC: &str =
        "package:2 [numa] core:4 pu:2(indexes=0,8,1,9,2,10,3,11,4,12,5,13,6,14,7,15)";
    if std::env::var_os("HWLOC_SYNTHETIC").is_some() {
        return assert_eq!(Topology::from_hwloc().unwrap(), two_sockets());
    }
    let seen = Topology::from_hwloc().unwrap();
    let kernel = Topology::from_sysfs("/sys/devices/system".as_ref()).unwrap();
    let is_seen = |cpu| seen.cores().iter().any(|core| core.cpus.contains(&cpu));
    assert_eq!(kernel.within(is_seen).unwrap(), seen);
    // hwloc takes a synthetic machine from the environment, so that needs a process of its own.
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    let output = again.args(["--exact", NAME]).env("HWLOC_SYNTHETIC", SYNTHETIC).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
}
