//! One test for each promise of [`Fabric`].

use std::os::fd::BorrowedFd;
use std::time::Instant;

use rma_fabric::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::rig::{Open, PATIENCE, Rig, pattern};

/// Sizes around everything at which a back end may change its method, up to `largest`.
fn sizes(limits: &Limits, largest: usize) -> Vec<usize> {
    let edges = [8, limits.inline_size, 4096, 16 << 10, limits.message_size, largest];
    let around = edges.into_iter().flat_map(|edge| [edge.saturating_sub(1), edge, edge + 1]);
    around.chain([1]).filter(|size| (1..=largest).contains(size)).collect()
}

pub fn limits_are_coherent(open: Open<'_>) {
    let mut rig = Rig::new(open, 2);
    let limits = rig.limits.clone();
    assert!(!limits.name.is_empty() && !limits.device.is_empty());
    assert!(limits.message_size >= 4096 && limits.transfer_size >= limits.message_size);
    assert!(limits.inline_size <= limits.message_size && limits.receive_depth >= 4);
    assert!(limits.atomics != Atomics::Absent || !limits.orders_atomics);
    let first = rig.node(0).fabric.address().to_vec();
    assert!(first.len() <= MAX_ADDRESS && first != rig.node(1).fabric.address());
}

pub fn peers_are_numbered_densely(open: Open<'_>) {
    let mut rig = Rig::new(open, 3);
    assert_eq!([2, 0, 2, 1, 0].map(|to| rig.peer(0, to).0), [0, 1, 0, 2, 1]);
}

pub fn malformed_addresses_are_refused(open: Open<'_>) {
    let mut rig = Rig::new(open, 2);
    for address in [&[][..], &[1, 2, 3], &[0xff; MAX_ADDRESS + 1]] {
        assert!(rig.node(0).fabric.connect(address).is_err());
    }
    assert_eq!(rig.peer(0, 1), Peer(0));
}

pub fn messages_of_every_size_arrive(open: Open<'_>) {
    let mut rig = Rig::new(open, 2);
    rig.listen(1, 2);
    for size in sizes(&rig.limits, rig.limits.message_size) {
        let mut bytes = pattern(size, size);
        let source = rig.memory(0, size, Access::Source).set(&bytes);
        rig.post(0, 1, Work::Send(source.payload()));
        let mut expected = vec![bytes.clone()];
        if size <= rig.limits.inline_size {
            rig.post(0, 1, Work::Send(Payload::Inline(&bytes)));
            expected.push(bytes.clone());
            bytes.fill(0);
        }
        rig.until("message", |rig| rig.node(1).inbox.len() == expected.len());
        assert!(std::mem::take(&mut rig.node(1).inbox) == expected, "{size} bytes");
        rig.settle();
    }
}

pub fn messages_wait_for_receives(open: Open<'_>) {
    let mut rig = Rig::new(open, 2);
    let source = rig.memory(0, 300, Access::Source).set(&pattern(0, 300));
    for len in [100, 200, 300] {
        rig.post(0, 1, Work::Send(source.part(0, len).payload()));
    }
    (0..400).for_each(|turn| rig.poll(turn % 2));
    rig.listen(1, 1);
    rig.until("message", |rig| rig.node(1).inbox.len() == 3);
    rig.node(1).inbox.sort();
    assert_eq!(rig.node(1).inbox, [100, 200, 300].map(|len| pattern(0, len)));
    rig.settle();
}

pub fn the_whole_receive_depth_is_accepted(open: Open<'_>) {
    let mut rig = Rig::new(open, 2);
    rig.listen(1, rig.limits.receive_depth);
    rig.signal(0, 1);
}

/// Also covers naming oneself, and connecting from both sides at once.
pub fn a_flood_between_all_pairs_arrives_once(open: Open<'_>) {
    const NODES: usize = 3;
    const EACH: usize = 200;
    let mut rig = Rig::new(open, NODES);
    let text = |from: usize, number: usize| pattern(number, 8 + from);
    let pools = [0, 1, 2].map(|node| rig.memory(node, EACH * 16, Access::Source));
    (0..NODES).for_each(|node| rig.listen(node, 4));
    for number in 0..EACH {
        let sources = [0, 1, 2].map(|n| pools[n].part(number * 16, 8 + n).set(&text(n, number)));
        rig.send_between_all_pairs(&sources);
    }
    let mut expected: Vec<_> = (0..NODES * EACH).map(|n| text(n % NODES, n / NODES)).collect();
    expected.sort();
    for node in 0..NODES {
        rig.until("message", |rig| rig.node(node).inbox.len() >= expected.len());
        rig.node(node).inbox.sort();
        assert!(rig.node(node).inbox == expected);
    }
    rig.settle();
}

pub fn flushed_writes_are_visible(open: Open<'_>) {
    let mut rig = Rig::new(open, 2);
    rig.listen(1, 2);
    let largest = rig.limits.transfer_size.min(1 << 20);
    let (window, pool) =
        (rig.memory(1, largest + 6, Access::Remote), rig.memory(0, largest, Access::Source));
    for (round, size) in sizes(&rig.limits, largest).into_iter().enumerate() {
        let target = window.part(0, size + 6).set(&vec![0; size + 6]);
        let bytes = pattern(round, size);
        let inline = size <= rig.limits.inline_size && round % 2 == 0;
        let payload =
            if inline { Payload::Inline(&bytes) } else { pool.part(0, size).set(&bytes).payload() };
        rig.post(0, 1, Work::Write(payload, target.part(3, size).remote));
        rig.flush(0, 1, window.part(largest + 5, 1));
        assert!(target.bytes() == [&[0; 3], &bytes[..], &[0; 3]].concat(), "{size} bytes");
        rig.settle();
    }
}

pub fn reads_fetch_exactly_their_bytes(open: Open<'_>) {
    let mut rig = Rig::new(open, 2);
    let largest = rig.limits.transfer_size.min(1 << 20);
    let bytes = pattern(1, largest + 5);
    let window = rig.memory(1, largest + 5, Access::Remote).set(&bytes);
    let pool = rig.memory(0, largest + 1, Access::Local);
    for size in sizes(&rig.limits, largest) {
        let sink = pool.part(0, size + 1).set(&vec![0; size + 1]);
        rig.post(0, 1, Work::Read(sink.part(0, size).local, window.part(5, size).remote));
        rig.settle();
        assert!(sink.bytes() == [&bytes[5..5 + size], &[0]].concat(), "{size} bytes");
    }
}

/// More writes than any queue holds, chained, of which the last waits for a mere poll.
pub fn long_chains_complete(open: Open<'_>) {
    let mut rig = Rig::new(open, 2);
    rig.listen(1, 2);
    let bytes = pattern(2, 1500 * 8);
    let window = rig.memory(1, bytes.len(), Access::Remote);
    let source = rig.memory(0, bytes.len(), Access::Source).set(&bytes);
    for at in (0..bytes.len()).step_by(8) {
        let write = Work::Write(source.part(at, 8).payload(), window.part(at, 8).remote);
        rig.post_with(0, 1, write, true);
    }
    rig.settle();
    rig.flush(0, 1, window);
    assert!(window.bytes() == bytes);
}

pub fn writes_keep_the_order_they_promise(open: Open<'_>) {
    let mut rig = Rig::new(open, 2);
    rig.listen(1, 2);
    let size = rig.limits.transfer_size.min(100_000);
    let window = rig.memory(1, size, Access::Remote);
    let mut expected = vec![0; size];
    for (round, len) in [size, size / 2, 5000, 64, 8].into_iter().enumerate() {
        expected[..len].copy_from_slice(&pattern(round, len));
        let source = rig.memory(0, len, Access::Source).set(&expected[..len]);
        rig.post(0, 1, Work::Write(source.payload(), window.remote));
        if !rig.limits.orders_writes {
            rig.flush(0, 1, window);
        }
    }
    rig.signal(0, 1);
    assert!(window.bytes() == expected);
}

pub fn atomics_count_every_origin(open: Open<'_>) {
    let mut rig =
        Rig::new(&|options| open(&Options { software_atomics: true, ..options.clone() }), 3);
    if rig.limits.atomics == Atomics::Absent {
        return println!("{} has no atomics to test", rig.limits.name);
    }
    let word = rig.memory(0, 16, Access::Remote).part(8, 8);
    let pools = [0, 1, 2].map(|node| rig.memory(node, 20 * 32, Access::Local));
    let results: Vec<_> = (0..60).map(|n| pools[n % 3].part(n / 3 * 32, 32)).collect();
    for (n, result) in results.iter().enumerate() {
        rig.post(n % 3, 0, Work::Atomic(Atomic::Add(3), result.local, word.remote));
    }
    rig.settle();
    let mut tickets: Vec<_> = results.iter().map(|result| result.word()).collect();
    assert!(!rig.limits.orders_atomics || tickets.iter().skip(1).step_by(3).is_sorted());
    tickets.sort();
    assert!(tickets.into_iter().eq((0..180).step_by(3)));

    let big = 0x0102_0304_0506_0708;
    for (atomic, old) in [
        (Atomic::CompareSwap { expected: 179, new: 1 }, 180),
        (Atomic::CompareSwap { expected: 180, new: big }, 180),
        (Atomic::Add(u64::MAX), big),
        (Atomic::Add(0), big - 1),
    ] {
        rig.post(1, 0, Work::Atomic(atomic, results[1].local, word.remote));
        rig.settle();
        assert_eq!(results[1].word(), old, "{atomic:?}");
    }
    assert_eq!(word.word(), big - 1);
}

pub fn an_atomic_with_a_short_buffer_is_refused(open: Open<'_>) {
    let mut rig =
        Rig::new(&|options| open(&Options { software_atomics: true, ..options.clone() }), 2);
    let (word, buffer) = (rig.memory(1, 8, Access::Remote), rig.memory(0, 32, Access::Local));
    let work = Work::Atomic(Atomic::Add(1), buffer.part(0, 8).local, word.remote);
    let (peer, mut events) = (rig.peer(0, 1), Vec::new());
    let fabric = &mut rig.node(0).fabric;
    // SAFETY: the rig keeps all 32 bytes.
    if unsafe { fabric.post(peer, work, 1, false) }.is_ok() {
        fabric.poll(&mut events).unwrap();
        std::assert_matches!(events[..], [Event::Failed(1, _)]);
    }
    assert_eq!(buffer.bytes(), [0; 32]);
}

pub fn regions_come_and_go(open: Open<'_>) {
    let mut rig = Rig::new(open, 2);
    let sink = rig.memory(0, 64, Access::Local);
    for round in 0..50 {
        let (window, region) = rig.region(1, 64, Access::Remote);
        rig.post(0, 1, Work::Read(sink.local, window.set(&pattern(round, 64)).remote));
        rig.settle();
        assert_eq!(sink.bytes(), pattern(round, 64));
        // SAFETY: the region is that node's, which has posted nothing.
        unsafe { rig.node(1).fabric.deregister(region) };
    }
}

pub fn a_closed_region_cannot_be_read(open: Open<'_>) {
    let mut rig = Rig::new(open, 2);
    let (window, region) = rig.region(1, 64, Access::Remote);
    window.set(&pattern(0, 64));
    // SAFETY: the region is that node's, which has posted nothing.
    unsafe { rig.node(1).fabric.deregister(region) };
    let sink = rig.memory(0, 64, Access::Local);
    let token = rig.post(0, 1, Work::Read(sink.local, window.remote));
    rig.until("failure", |rig| rig.is_finished(token));
    assert!(rig.failed.contains_key(&token) && sink.bytes() != pattern(0, 64));
}

pub fn a_sleeper_rests_and_is_woken(open: Open<'_>) {
    let mut rig = Rig::new(open, 2);
    rig.listen(1, 2);
    let (window, sink) = (rig.memory(1, 8, Access::Remote), rig.memory(0, 8, Access::Local));
    for work in [Work::Send(sink.payload()), Work::Read(sink.local, window.remote)].repeat(2) {
        rig.signal(0, 1);
        rig.settle();
        rig.until("rest", |rig| {
            let sleep = rig.node(1).fabric.arm();
            sleep == Sleep::Briefly || !is_awake(sleep)
        });
        // The target polls only when its last `arm` tells it to.
        let expected = rig.node(1).inbox.len() + usize::from(matches!(work, Work::Send(_)));
        let mut armed = rig.node(1).fabric.arm();
        let (start, mut token) = (Instant::now(), None);
        while token.is_none_or(|token| !rig.is_finished(token))
            || rig.node(1).inbox.len() < expected
        {
            assert!(start.elapsed() < PATIENCE, "not woken for {work:?}");
            token = token.or_else(|| rig.try_post(0, 1, work, false));
            rig.poll(0);
            if is_awake(armed) {
                rig.poll(1);
                armed = rig.node(1).fabric.arm();
            }
        }
    }
}

/// Otherwise it would nap between packets.
pub fn a_target_that_must_serve_is_woken_or_told(open: Open<'_>) {
    let mut rig = Rig::new(open, 2);
    let (window, sink) = (rig.memory(1, 8, Access::Remote), rig.memory(0, 8, Access::Local));
    rig.poll(1);
    assert!(!rig.node(1).has_served);
    let is_told = !rig.limits.offloads_rma && rig.node(1).fabric.arm() == Sleep::Briefly;
    rig.until("word of the reads", |rig| {
        rig.post(0, 1, Work::Read(sink.local, window.remote));
        rig.settle();
        rig.node(1).has_served == is_told
    });
    rig.until("rest", |rig| !std::mem::take(&mut rig.node(1).has_served));
}

fn is_awake(sleep: Sleep) -> bool {
    let Sleep::Until(fd) = sleep else { return true };
    // SAFETY: the descriptor lives as long as the endpoint.
    let fd = unsafe { BorrowedFd::borrow_raw(fd) };
    poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
}

pub fn a_silent_peer_is_not_lost_but_a_closed_one_is(open: Open<'_>) {
    let mut rig = Rig::new(open, 2);
    rig.listen(1, 1);
    rig.signal(0, 1);
    rig.settle();
    let peer = rig.peer(0, 1);
    for _ in 0..20 {
        rig.node(0).fabric.probe(peer);
        (0..50).for_each(|_| rig.poll(0));
    }
    assert_eq!(rig.node(0).lost, []);
    rig.close(1);
    rig.until("loss", |rig| {
        rig.node(0).fabric.probe(peer);
        !rig.node(0).lost.is_empty()
    });
    assert_eq!(rig.node(0).lost, [peer]);
}

pub fn dropping_cancels_outstanding_work(open: Open<'_>) {
    let mut rig = Rig::new(open, 3);
    (0..3).for_each(|node| rig.listen(node, 2));
    rig.signal(0, 1);
    let size = rig.limits.transfer_size.min(1 << 20);
    let (window, buffer) =
        (rig.memory(1, size, Access::Remote), rig.memory(0, size, Access::Local));
    let write = Work::Write(buffer.payload(), window.remote);
    let token = rig.post(0, 1, write);
    for _ in 0..8 {
        rig.try_post(0, 1, write, false);
        rig.try_post(0, 2, Work::Send(buffer.part(0, 8).payload()), false);
    }
    assert!(!rig.is_finished(token));
    rig.close(0);
    (0..200).for_each(|turn| rig.poll(turn % 3));
    rig.signal(2, 1);
}
