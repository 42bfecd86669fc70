//! Seeded, hostile frames from a simulated network. The windows lie between inaccessible pages, so
//! a read or write out of bounds ends the test.

use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{bytes_of, cast_slice};
use fastrand::Rng;
use rma_data::{Element, Run};
use rma_fabric::sim::{Network, Profile};
use rma_fabric::{Event, Fabric, Local, Options, Payload, Peer, Posted, Work};
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};
use rustix::param::page_size;

use super::wire::Frame;
use crate::directory::{Card, ProcessId};
use crate::protocol::Pending;
use crate::protocol::record::{Header, Kind};
use crate::raw::{Hints, Window};
use crate::{Runtime, Settings, bootstrap};

/// Pages 1, 3 and 5 of these seven are accessible.
struct Pages(*mut u8);

impl Pages {
    fn new() -> Self {
        let (len, open) = (7 * page_size(), MprotectFlags::READ | MprotectFlags::WRITE);
        // SAFETY: the kernel chooses the address, and only that mapping is changed.
        unsafe {
            let base = mmap_anonymous(null_mut(), len, ProtFlags::empty(), MapFlags::PRIVATE);
            let pages = Self(base.unwrap().cast());
            for page in [1, 3, 5] {
                mprotect(pages.at(page).cast(), page_size(), open).unwrap();
            }
            pages
        }
    }

    fn at(&self, page: usize) -> *mut u8 {
        self.0.wrapping_add(page * page_size())
    }

    fn bytes(&self, page: usize) -> Vec<u8> {
        // SAFETY: the callers name accessible pages, and have seen every frame applied.
        unsafe { std::slice::from_raw_parts(self.at(page), page_size()) }.to_vec()
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and the runtime has gone.
        unsafe { munmap(self.0.cast(), 7 * page_size()) }.unwrap();
    }
}

/// A rank with a sized window in slot 0 and a dynamic one in slot 1, and a stranger's endpoint.
struct Siege {
    _windows: [Window; 2],
    runtime: Runtime,
    pages: Pages,
    stranger: Box<dyn Fabric>,
    victim: Peer,
    /// The last sequence number of each process that the stranger poses as.
    sent: [u64; 3],
}

impl Siege {
    fn new(seed: u64) -> Self {
        let (network, pages) = (Network::new(Profile::Tcp, seed), Pages::new());
        let mut stranger = network.open(&Options::default()).unwrap();
        let settings = Settings { peer_timeout: Duration::ZERO, ..Settings::default() };
        let open = Arc::new(move |options: &Options| network.open(options));
        let runtime =
            Runtime::start_on(settings, bootstrap::in_process(1).remove(0), open).unwrap();
        runtime.engines().open_network(true, 4).unwrap();
        let (team, hints, page) = (runtime.world(), Hints::default(), page_size());
        // SAFETY: the pages are dropped after the windows.
        let _windows = unsafe {
            let sized = Window::create(&team, pages.at(1), page, 1, hints).unwrap();
            let dynamic = Window::dynamic(&team, hints).unwrap();
            [1, 3].into_iter().for_each(|index| dynamic.attach(pages.at(index), page).unwrap());
            [sized, dynamic]
        };
        let victim = stranger.connect(runtime.engine().card().fabric_address()).unwrap();
        Self { _windows, runtime, pages, stranger, victim, sent: [0; 3] }
    }

    /// The next frame of a process that knows the token.
    fn frame(&mut self, rank: usize) -> Frame {
        self.sent[rank] += 1;
        let (token, sequence) = (self.runtime.engine().card().token, self.sent[rank]);
        let source = ProcessId { job: 1, rank: rank as u32, lane: 0 };
        Frame { token, source, sequence, applied: 0, wanted: 0 }
    }

    /// The first frame of a process. Its address is noise, so that answers go nowhere.
    fn introduction(&mut self, rank: usize, rng: &mut Rng) -> Vec<u8> {
        let (frame, own) = (self.frame(rank), self.runtime.engine().card());
        let mut card = Card::new(frame.source, 0, !own.node, own.mailbox);
        card.set_fabric_address(&noise(rng, 200));
        [bytes_of(&frame), bytes_of(&card)].concat()
    }

    /// Returns once the victim has dealt with the message.
    fn send(&mut self, message: &[u8]) {
        let message = &message[..message.len().min(self.stranger.limits().message_size)];
        let base = message.as_ptr().cast_mut();
        let work =
            Work::Send(Payload::Buffer(Local { base, len: message.len(), descriptor: None }));
        // SAFETY: the message is borrowed until its event has come.
        let post = |it: &mut Self| unsafe { it.stranger.post(it.victim, work, 0, false) }.unwrap();
        let (mut events, mut is_posted) = (Vec::new(), false);
        while events.is_empty() {
            is_posted = is_posted || post(self) == Posted::Accepted;
            self.stranger.poll(&mut events).unwrap();
            self.runtime.progress();
        }
        std::assert_matches!(events[..], [Event::Done(0)]);
    }

    /// Waits until all that was sent has been applied, by sending a put behind it.
    fn settle(&mut self, rank: usize) {
        let (frame, last) = (self.frame(rank), page_size() - 8);
        let mark = fastrand::u64(1..).to_ne_bytes();
        let put = Header { at: last as u64, size: 8, body_len: 8, ..Header::new(Kind::Put) };
        self.send(&[bytes_of(&frame), bytes_of(&put), &mark].concat());
        loop {
            self.runtime.progress();
            let _still = self.runtime.engine().lock();
            if self.pages.bytes(1)[last..] == mark {
                return;
            }
        }
    }

    /// Has the victim await `len` bytes from rank 0, at the very end of a page.
    fn expect_reply(&self, len: usize) -> u64 {
        let state = &mut *self.runtime.engine().lock();
        let channel = state.board.channels().next().unwrap();
        let route = state.protocols.routes.open(channel, None);
        let route = &mut state.protocols.routes[route];
        let (ticket, base) = (route.next_ticket(), self.pages.at(6).wrapping_sub(len));
        route.push(Pending::reply(base, len), true);
        ticket
    }
}

fn noise(rng: &mut Rng, longest: usize) -> Vec<u8> {
    let len = rng.usize(1..=longest);
    std::iter::repeat_with(|| rng.u8(..)).take(len).collect()
}

/// Mostly small, and otherwise at or next to the edge of a page or of an integer's range.
fn number(rng: &mut Rng) -> usize {
    let edges = [0, page_size(), 2 * page_size(), 3 * page_size(), 1 << 31, 1 << 32, 1 << 63];
    match rng.u8(..8) {
        0 => rng.usize(..),
        1..=3 => rng.choice(edges).unwrap().wrapping_add_signed(rng.isize(-4..=4) << rng.u8(..5)),
        _ => rng.usize(..8) << rng.u8(..5),
    }
}

/// A record whose lengths mostly agree, so that it gets as far as the checks of its bounds.
fn record(rng: &mut Rng, pages: &Pages, ticket: u64) -> Vec<u8> {
    let kind = if rng.bool() { rng.u8(..=Kind::Accumulates as u8) } else { rng.u8(..28) };
    let run = |_| {
        let [offset, stride, len, count] = [(); 4].map(|()| number(rng));
        let count = if rng.bool() { 1 + count % 3 } else { count };
        Run { offset: offset as isize, stride: stride as isize, len, count }
    };
    let runs: Vec<_> =
        (0..kind % 2 * 2).chain(0..u8::from(ticket.is_multiple_of(3))).map(run).collect();
    let runs = &runs[..rng.usize(..=runs.len())];
    let described = runs.iter().map(|run| run.len.wrapping_mul(run.count));
    let size = described.reduce(usize::wrapping_add).unwrap_or_else(|| number(rng));
    let operands = match kind {
        _ if rng.u8(..8) == 0 => rng.usize(..3),
        _ if kind == Kind::Get as u8 || kind == Kind::Gets as u8 => 0,
        _ => 1 + usize::from(kind == Kind::CompareSwap as u8),
    };
    let operand = vec![0xa5; size.wrapping_mul(operands) % 5000];
    let slot = if rng.u8(..16) == 0 { number(rng) as u32 } else { rng.u32(..2) };
    let base = if slot == 1 { pages.at(1).addr() } else { 0 };
    let body = match (Kind::Puts as u8..=Kind::Accumulates as u8).contains(&kind) {
        true => (0..rng.u8(..4))
            .flat_map(|_| [&base.wrapping_add(number(rng)).to_ne_bytes(), &operand[..]].concat())
            .collect(),
        false => [cast_slice(runs), &operand].concat(),
    };
    let header = Header {
        op: rng.u8(..16),
        element: rng.u8(..=Element::ALL.len() as u8),
        flag: rng.u8(..4) == 0,
        slot,
        size: size as u32,
        body_len: body.len() as u32,
        at: base.wrapping_add(number(rng)) as u64,
        ticket: if rng.bool() { ticket } else { number(rng) as u64 },
        ..Header::new(Kind::Put)
    };
    [&[kind], &bytes_of(&header)[1..], &body].concat()
}

#[test]
fn no_frame_panics_or_reaches_beyond_a_window() {
    let seeds = std::env::var("FUZZ_SEEDS").map_or(100, |seeds| seeds.parse().unwrap());
    let mut written = [0; 3];
    for seed in 0..seeds {
        println!("seed {seed}");
        let (rng, mut siege) = (&mut Rng::with_seed(seed), Siege::new(seed));
        for rank in 0..3 {
            let introduction = siege.introduction(rank, rng);
            siege.send(&introduction);
        }
        siege.settle(2);
        for _ in 0..1000 {
            let (mut frame, ticket) = (siege.frame(rng.usize(..2)), siege.expect_reply(8));
            [frame.applied, frame.wanted] = [(); 2].map(|()| number(rng) as u64);
            let records = (0..rng.u8(1..=2)).flat_map(|_| record(rng, &siege.pages, ticket));
            let mut message: Vec<_> = bytes_of(&frame).iter().copied().chain(records).collect();
            if rng.u8(..8) == 0 {
                // A spoilt copy goes first, so that the sequence has no gap.
                let mut spoilt = message[..rng.usize(1..=message.len())].to_vec();
                let index = rng.usize(..spoilt.len().min(160));
                spoilt[index] ^= 1 << rng.u8(..8);
                siege.send(&spoilt);
            } else if rng.u8(..16) == 0 {
                message.splice(size_of::<Frame>().., noise(rng, 100));
            }
            siege.send(&message);
        }
        let _still = siege.runtime.engine().lock();
        for (count, page) in written.iter_mut().zip([1, 3, 5]) {
            *count += u64::from(siege.pages.bytes(page).contains(&0xa5));
        }
    }
    assert!(written.iter().all(|&count| count > seeds / 10), "too few got through: {written:?}");
}

#[test]
fn a_guessed_token_does_nothing_and_a_replay_is_not_applied_again() {
    let (rng, mut siege) = (&mut Rng::with_seed(0), Siege::new(0));
    let add = Header {
        op: rma_data::Op::Sum as u8,
        element: Element::U8 as u8,
        size: 1,
        body_len: 1,
        ..Header::new(Kind::Accumulate)
    };
    let addition = |frame: Frame| [bytes_of(&frame), bytes_of(&add), &[1]].concat();
    for bit in 0..64 {
        siege.sent[0] = 0;
        for mut message in [siege.introduction(0, rng), addition(siege.frame(0))] {
            message[bit / 8] ^= 1 << (bit % 8);
            siege.send(&message);
        }
    }
    let (introduction, genuine) = (siege.introduction(1, rng), addition(siege.frame(1)));
    for message in [&introduction, &genuine, &genuine, &introduction, &genuine] {
        siege.send(message);
    }
    siege.settle(1);
    assert_eq!(siege.pages.bytes(1)[0], 1);
    assert_eq!(siege.runtime.stats().connections, 1);
}
