//! Where the pages of windows lie.

use std::thread;

use rma_core::raw::{Hints, Window};
use rma_core::{Runtime, Settings, Team, bootstrap};
use rma_shm::topology::{Topology, current_numa_node};
use rustix::param::page_size;
use rustix::thread::{CpuSet, sched_setaffinity};

/// Runs two ranks, bound to the first and the last NUMA node.
fn on_two_ranks(body: impl Fn(&Team) + Sync) {
    let machine = Topology::discover().unwrap();
    let cores = [machine.cores().first(), machine.cores().last()].map(Option::unwrap);
    thread::scope(|scope| {
        for (bootstrap, core) in bootstrap::in_process(2).into_iter().zip(cores) {
            let body = &body;
            scope.spawn(move || {
                let mut cpus = CpuSet::new();
                cpus.set(core.cpus[0]);
                sched_setaffinity(None, &cpus).unwrap();
                let runtime = Runtime::start(Settings::default(), bootstrap).unwrap();
                body(&runtime.world());
                runtime.finalize().unwrap();
            });
        }
    });
}

/// The NUMA nodes of the whole pages in a range.
fn nodes(base: *mut u8, size: usize) -> Vec<u32> {
    const MPOL_F_NODE_AND_ADDR: usize = 3;
    let pages = base.addr().div_ceil(page_size())..(base.addr() + size) / page_size();
    let node = |page: usize| {
        let (mut node, address) = (0_u32, page * page_size());
        // SAFETY: the kernel writes one integer, and no mask is asked for.
        let status = unsafe {
            let (call, none) = (libc::SYS_get_mempolicy, 0_usize);
            libc::syscall(call, &raw mut node, none, none, address, MPOL_F_NODE_AND_ADDR)
        };
        assert_eq!(status, 0, "{}", std::io::Error::last_os_error());
        node
    };
    pages.map(node).collect()
}

/// The other rank touches every page first.
fn assert_at_home(team: &Team, window: Window) {
    let other = window.shared_query(1 - team.rank()).unwrap().unwrap();
    for offset in (0..other.size).step_by(page_size()) {
        // SAFETY: the byte is mapped here, and nobody else accesses it now.
        unsafe { other.base.add(offset).write_volatile(1) };
    }
    team.barrier().unwrap();
    let (here, mut found) = (current_numa_node().unwrap(), nodes(window.base(), window.size()));
    found.dedup();
    assert_eq!(found, [here], "{:?} of {} bytes", window.flavor(), window.size());
    window.free().map_err(|(_, error)| error).unwrap();
}

#[test]
fn memory_lies_on_its_owners_node_whoever_touches_it_first() {
    on_two_ranks(|team| {
        let hints = Hints::default();
        for size in [16 << 10, 600 << 10, 5 << 20] {
            assert_at_home(team, Window::allocate(team, size, 1, hints).unwrap());
            let base = team.runtime().allocator().allocate(size, 8).unwrap().as_ptr();
            // SAFETY: the block lives as long as the runtime.
            assert_at_home(team, unsafe { Window::create(team, base, size, 1, hints) }.unwrap());
        }
        let size = [5 << 20, 64 << 10][team.rank()];
        assert_at_home(team, Window::allocate_shared(team, size, 1, hints).unwrap());
    });
}

/// How many KiB of the mapping that starts at `base` are mapped as huge pages.
fn huge_kib(base: *mut u8) -> usize {
    let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
    let (_, entry) = maps.split_once(&format!("\n{:x}-", base.addr())).unwrap();
    let (_, field) = entry.split_once("ShmemPmdMapped:").unwrap();
    field.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn large_windows_get_huge_pages_where_the_machine_gives_them() {
    let expected = if rma_shm::gives_huge_pages() { 4 << 10 } else { 0 };
    on_two_ranks(|team| {
        let window = Window::allocate(team, 4 << 20, 1, Hints::default()).unwrap();
        let other = window.shared_query(1 - team.rank()).unwrap().unwrap();
        // SAFETY: both bytes are mapped here, and nobody else accesses them.
        [0, 2 << 20].into_iter().for_each(|at| unsafe { other.base.add(at).write_volatile(1) });
        assert_eq!(huge_kib(other.base), expected);
        window.free().map_err(|(_, error)| error).unwrap();
    });
}
