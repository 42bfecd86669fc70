//! What the ibverbs back end promises beyond the contract, on a real or Soft-RoCE adapter.
//!
//! These need a device, and root, so they run only when named: `cargo test --test adapter`.

#[allow(dead_code)]
#[path = "contract/rig.rs"]
mod rig;

use std::{ptr, thread};

use rig::Rig;
use rma_fabric::*;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use rustix::process::{Resource, Rlimit, Uid, getrlimit, setrlimit};

fn verbs(options: &Options) -> Result<Box<dyn Fabric>> {
    open(&Options { backend: Backend::Verbs, ..options.clone() })
}

#[test]
fn the_survey_lists_the_port_that_is_opened() {
    let opened = verbs(&Options::default()).unwrap().limits().device.clone();
    let found = survey().into_iter().find(|found| found.library == "libibverbs").unwrap();
    let name = |device: &Device| format!("{}:{}", device.name, device.port.unwrap_or(0));
    assert!(found.devices.unwrap().iter().any(|device| device.active && name(device) == opened));
}

#[test]
fn impossible_choices_are_named() {
    let default = Options::default;
    for (options, reason) in [
        (Options { device: Some("nonesuch0".into()), ..default() }, "device nonesuch0"),
        (Options { port: Some(9), ..default() }, "port 9"),
        (Options { gid_index: Some(200), ..default() }, "GID 200 is not set"),
        (Options { partition_key: Some(0x1234), ..default() }, "not in partition 0x1234"),
        (Options { service_level: Some(16), ..default() }, "service level 16"),
    ] {
        let Err(refusal) = verbs(&options) else { panic!("{options:?}") };
        assert!(refusal.to_string().contains(reason), "{refusal}");
        // Another back end may have the device, but a working port's settings must be put right.
        let is_elsewhere = options.device.is_some();
        assert_eq!(matches!(refusal, Error::Unavailable(_)), is_elsewhere, "{refusal}");
    }
}

#[test]
fn a_locked_memory_limit_is_explained_and_survived() {
    let limit = |bytes| {
        let maximum = getrlimit(Resource::Memlock).maximum;
        setrlimit(Resource::Memlock, Rlimit { current: Some(bytes), maximum }).unwrap();
    };
    // Only this thread gives up root, and with it the exemption from the limit.
    let unprivileged = thread::spawn(move || {
        rustix::thread::set_thread_uid(Uid::from_raw(65534)).unwrap();
        limit(0);
        let Err(Error::LockedMemory(refusal)) = verbs(&Options::default()) else { panic!() };
        assert!(refusal.contains("limit is 0 KiB") && refusal.contains("ulimit -l"), "{refusal}");

        limit(8 << 20);
        let mut memory = vec![0; 16 << 20];
        let mut fabric = verbs(&Options::default()).unwrap();
        // SAFETY: the memory outlives the endpoint.
        let mut register =
            |len| unsafe { fabric.register(memory.as_mut_ptr(), len, Access::Remote, 0) };
        let Err(Error::LockedMemory(refusal)) = register(16 << 20) else { panic!() };
        assert!(refusal.contains("16384 KiB more") && refusal.contains("8192 KiB"), "{refusal}");
        register(4096).unwrap();
    });
    unprivileged.join().unwrap();
}

#[test]
fn read_only_memory_can_only_be_a_source() {
    let mut fabric = verbs(&Options::default()).unwrap();
    // SAFETY: the page is new, and never unmapped.
    unsafe {
        let page = mmap_anonymous(ptr::null_mut(), 4096, ProtFlags::READ, MapFlags::PRIVATE);
        let page = page.unwrap().cast();
        let refusal = fabric.register(page, 4096, Access::Remote, 0).unwrap_err().to_string();
        assert!(refusal.contains("writable"), "{refusal}");
        fabric.register(page, 4096, Access::Source, 0).unwrap();
    }
}

#[test]
fn a_forked_child_leaves_its_parents_endpoints_working() {
    Rig::new(&verbs, 2).outlive_a_forked_child();
}

#[test]
fn a_failure_ends_all_later_work_on_that_connection_alone() {
    let mut rig = Rig::new(&verbs, 3);
    let window = rig.memory(1, 64, Access::Remote);
    let outside = Remote { address: window.remote.address + 64, ..window.remote };
    let write = |remote| Work::Write(Payload::Inline(&[7]), remote);
    let targets = [window.remote, outside, window.part(1, 1).remote, window.part(2, 1).remote];
    let tokens = targets.map(|remote| rig.post_with(0, 1, write(remote), true));
    rig.until("failure", |rig| tokens.iter().all(|&token| rig.is_finished(token)));
    assert_eq!(tokens.map(|token| rig.failed.contains_key(&token)), [false, true, true, true]);
    assert!(rig.failed.values().all(|error| error.to_string().contains("outside its region")));
    assert_eq!(rig.node(0).lost, [Peer(0)]);
    assert_eq!(window.part(0, 3).bytes(), [7, 0, 0]);
    rig.listen(2, 1);
    rig.signal(0, 2);
}
