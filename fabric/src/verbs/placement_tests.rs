//! The choice of port on a synthetic machine with several adapters.

use std::ffi::{c_char, c_int};
use std::sync::LazyLock;
use std::{fs, ptr};

use tempfile::TempDir;

use super::port::choose;
use super::sys::*;
use crate::{Error, Options};

/// Each adapter's NUMA node, and whether its port is active.
const ADAPTERS: [(u32, bool); 4] = [(0, true), (1, false), (1, true), (2, false)];

thread_local! {
    static SYSFS: TempDir = tempfile::tempdir().unwrap();
}

static LIBRARY: LazyLock<Library> = LazyLock::new(|| Library {
    __library: libloading::os::unix::Library::this().into(),
    ibv_get_device_list: list,
    ibv_free_device_list: keep_list,
    ibv_open_device: open,
    ibv_close_device: keep_context,
    ibv_query_device: query_device,
    ibv_query_port: query_port,
    _ibv_query_gid_table: query_gids,
    ..*crate::sim::verbs::library::LIBRARY
});

fn device(index: usize) -> *mut ibv_device {
    let name = format!("mlx5_{index}");
    let path = SYSFS.with(|root| root.path().join(&name));
    fs::create_dir_all(path.join("device")).unwrap();
    fs::write(path.join("device/numa_node"), format!("{}\n", ADAPTERS[index].0)).unwrap();
    let fill = |to: &mut [c_char], text: &str| {
        to.iter_mut().zip(text.bytes()).for_each(|(to, byte)| *to = byte as c_char);
    };
    let mut device = ibv_device { transport_type: IBV_TRANSPORT_IB, ..Default::default() };
    fill(&mut device.name, &name);
    fill(&mut device.ibdev_path, path.to_str().unwrap());
    Box::leak(Box::new(device))
}

unsafe extern "C" fn list(count: *mut c_int) -> *mut *mut ibv_device {
    // SAFETY: the count is writable.
    unsafe { *count = ADAPTERS.len() as c_int };
    (0..ADAPTERS.len()).map(device).chain([ptr::null_mut()]).collect::<Vec<_>>().leak().as_mut_ptr()
}

extern "C" fn keep_list(_: *mut *mut ibv_device) {}

extern "C" fn open(device: *mut ibv_device) -> *mut ibv_context {
    Box::leak(Box::new(ibv_context { device, ..Default::default() }))
}

extern "C" fn keep_context(_: *mut ibv_context) -> c_int {
    0
}

unsafe extern "C" fn query_device(_: *mut ibv_context, out: *mut ibv_device_attr) -> c_int {
    // SAFETY: the output is writable.
    let out = unsafe { &mut *out };
    (out.vendor_id, out.phys_port_cnt, out.max_srq) = (0x02c9, 1, 1);
    0
}

unsafe extern "C" fn query_port(
    context: *mut ibv_context,
    _: u8,
    out: *mut _compat_ibv_port_attr,
) -> c_int {
    // SAFETY: the context came from `open`, and the back end passes whole attributes.
    let (name, out) = unsafe { (&(*(*context).device).name, &mut *out.cast::<ibv_port_attr>()) };
    let (_, is_active) = ADAPTERS[usize::from(name["mlx5_".len()] as u8 - b'0')];
    out.state = if is_active { IBV_PORT_ACTIVE } else { IBV_PORT_DOWN };
    0
}

unsafe extern "C" fn query_gids(
    _: *mut ibv_context,
    out: *mut ibv_gid_entry,
    _: usize,
    _: u32,
    _: usize,
) -> isize {
    let gid = ibv_gid { raw: [1; 16] };
    // SAFETY: the table has room for one entry at least.
    unsafe { out.write(ibv_gid_entry { gid, port_num: 1, ..Default::default() }) };
    1
}

#[test]
fn a_rank_takes_the_nearest_active_port_unless_told_otherwise() {
    let chosen = |numa_node, device: Option<&str>| {
        let options = Options { numa_node, device: device.map(Into::into), ..Options::default() };
        choose(&LIBRARY, &options).map(|(port, _)| port.name()).map_err(|error| error.to_string())
    };
    for (node, port) in [(None, 0), (Some(0), 0), (Some(1), 2), (Some(2), 0)] {
        assert_eq!(chosen(node, None), Ok(format!("mlx5_{port}:1")), "from node {node:?}");
    }
    assert_eq!(chosen(Some(0), Some("mlx5_2")).unwrap(), "mlx5_2:1");
    assert!(chosen(Some(1), Some("mlx5_1")).unwrap_err().contains("mlx5_1:1: the port is down"));
}

#[test]
fn only_a_fabric_that_is_absent_gives_way_to_a_slower_one() {
    extern "C" fn deny(_: *mut ibv_device) -> *mut ibv_context {
        // SAFETY: every thread has an `errno`.
        unsafe { *libc::__errno_location() = libc::EACCES };
        ptr::null_mut()
    }
    static DENIED: LazyLock<Library> = LazyLock::new(|| Library {
        __library: libloading::os::unix::Library::this().into(),
        ibv_open_device: deny,
        ..*LIBRARY
    });
    let gives_way = |library, device: Option<&str>, port| {
        let options = Options { device: device.map(Into::into), port, ..Options::default() };
        matches!(choose(library, &options).err().unwrap(), Error::Unavailable(_))
    };
    assert!(!gives_way(&DENIED, None, None));
    assert!(!gives_way(&LIBRARY, None, Some(2)));
    assert!(gives_way(&DENIED, Some("eth0"), None));
    assert!(gives_way(&LIBRARY, Some("mlx5_1"), None), "its port is down");
}
