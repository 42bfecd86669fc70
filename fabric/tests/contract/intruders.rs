//! Strangers at a real TCP endpoint's own loopback ports neither harm it nor reach its memory.

use std::io::Write;
use std::net::{Ipv4Addr, TcpStream};

use rma_fabric::*;

use crate::rig::{Rig, pattern};

const MEMBER: usize = 0;
const VICTIM: usize = 1;
/// The first of several, since the victim drops the connection of one that misbehaves.
const STRANGER: usize = 2;
const NODES: usize = 5;

fn rig() -> Rig {
    let mut rig =
        Rig::new(&|options| open(&Options { backend: Backend::Ofi, ..options.clone() }), NODES);
    assert_eq!(rig.limits.device, "lo", "these tests are for TCP on loopback");
    rig.listen(VICTIM, 2);
    rig.signal(MEMBER, VICTIM);
    rig.settle();
    rig
}

/// The provider's port, from the socket address that starts an address, and the watch's.
fn ports(address: &[u8]) -> [u16; 2] {
    let watch = &address[address.len() - 18..];
    [u16::from_be_bytes([address[2], address[3]]), u16::from_le_bytes([watch[0], watch[1]])]
}

#[test]
fn garbage_and_silent_connections_disturb_nothing() {
    let (mut rig, mut dice) = (rig(), fastrand::Rng::with_seed(1));
    let mut lingering = Vec::new();
    for port in ports(rig.node(VICTIM).fabric.address()) {
        for (round, len) in [0, 1, 7, 23, 24, 25, 64, 300, 5000].repeat(6).into_iter().enumerate() {
            let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
            stream.write_all(&Vec::from_iter((0..len).map(|_| dice.u8(..)))).unwrap();
            lingering.extend((round % 2 == 0).then_some(stream));
            (0..20).for_each(|_| rig.poll(VICTIM));
            rig.signal(MEMBER, VICTIM);
        }
    }
    // A peer that connects only now is still let in.
    rig.signal(STRANGER, VICTIM);
    rig.settle();
    assert!(rig.node(VICTIM).inbox.iter().all(|message| message == &[0]));
}

#[test]
fn wrong_keys_and_ranges_reach_nothing() {
    let mut rig = rig();
    let secret = pattern(0, 64);
    let window = rig.memory(VICTIM, 64, Access::Remote).set(&secret);
    let (source, sink) =
        (rig.memory(STRANGER, 64, Access::Source), rig.memory(STRANGER, 64, Access::Local));
    let Remote { address, key } = window.remote;
    let wrong_keys =
        [0, key ^ 1, key ^ 1 << 63, key as u32 as u64].map(|key| Remote { address, key });
    let wrong_ranges =
        [1, 64, u64::MAX].map(|by| Remote { address: address.wrapping_add(by), key });
    for remote in wrong_keys.into_iter().chain(wrong_ranges) {
        let write = rig.post(STRANGER, VICTIM, Work::Write(source.payload(), remote));
        rig.until("end of the write", |rig| rig.is_finished(write));
        (0..200).for_each(|turn| rig.poll(turn % NODES));
        let read = rig.post(STRANGER, VICTIM, Work::Read(sink.local, remote));
        rig.until("end of the read", |rig| rig.is_finished(read));
        assert!(rig.failed.contains_key(&read), "{remote:x?}");
        rig.signal(MEMBER, VICTIM);
    }
    assert!(window.bytes() == secret && sink.bytes() == [0; 64]);
}

#[test]
fn a_message_too_long_for_any_receive_costs_only_itself() {
    let mut rig = rig();
    for stranger in STRANGER..NODES {
        let long = rig.memory(stranger, 4 * rig.limits.message_size, Access::Source);
        let before = rig.node(VICTIM).inbox.len();
        rig.post(stranger, VICTIM, Work::Send(long.payload()));
        rig.until("failed receive", |rig| rig.node(VICTIM).inbox.len() > before);
        assert!(rig.node(VICTIM).inbox[before].len() <= rig.limits.message_size);
        rig.signal(MEMBER, VICTIM);
    }
}
