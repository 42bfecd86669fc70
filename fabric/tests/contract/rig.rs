//! A few endpoints driven from one thread, with every event accounted for.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use rma_fabric::sim::{Network, Profile};
use rma_fabric::*;
use rustix::process::{Pid, WaitOptions, waitpid};

pub type Open<'a> = &'a dyn Fn(&Options) -> Result<Box<dyn Fabric>>;

pub const PATIENCE: Duration = Duration::from_secs(60);

/// Registered memory that lives as long as its rig.
#[derive(Clone, Copy)]
pub struct Memory {
    pub local: Local,
    pub remote: Remote,
}

impl Memory {
    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset + len <= self.local.len);
        Self {
            local: Local { base: self.local.base.wrapping_add(offset), len, ..self.local },
            remote: Remote { address: self.remote.address + offset as u64, ..self.remote },
        }
    }

    pub fn payload(self) -> Payload<'static> {
        Payload::Buffer(self.local)
    }

    pub fn set(self, bytes: &[u8]) -> Self {
        assert_eq!(bytes.len(), self.local.len);
        // SAFETY: the rig keeps the memory. Only tests of the simulator change any that work is
        // using, and it touches memory only inside this thread's calls.
        unsafe { self.local.base.copy_from(bytes.as_ptr(), bytes.len()) };
        self
    }

    pub fn bytes(self) -> Vec<u8> {
        // SAFETY: the rig keeps the memory.
        unsafe { std::slice::from_raw_parts(self.local.base, self.local.len) }.to_vec()
    }

    pub fn word(self) -> u64 {
        u64::from_ne_bytes(self.part(0, 8).bytes().try_into().unwrap())
    }
}

/// Bytes that differ by position and by seed, and are never 0.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| ((at + at / 251 + seed * 37) % 255 + 1) as u8).collect()
}

pub struct Node {
    pub fabric: Box<dyn Fabric>,
    /// The messages received, in order of arrival.
    pub inbox: Vec<Vec<u8>>,
    pub lost: Vec<Peer>,
    pub has_served: bool,
    receives: HashMap<u64, Memory>,
}

pub struct Rig {
    /// `None` once closed. Before `memory`, which endpoints use until they drop.
    nodes: Vec<Option<Node>>,
    addresses: Vec<Vec<u8>>,
    memory: Vec<Vec<u64>>,
    outstanding: HashSet<u64>,
    pub failed: HashMap<u64, Error>,
    pub limits: Limits,
    counter: u64,
}

impl Rig {
    pub fn new(open: Open<'_>, count: usize) -> Self {
        let options = Options { peers: count, job_key: [7; 16], ..Options::default() };
        let nodes: Vec<_> = (0..count)
            .map(|_| open(&options).unwrap_or_else(|error| panic!("cannot open: {error}")))
            .map(|fabric| Node {
                fabric,
                inbox: vec![],
                lost: vec![],
                has_served: false,
                receives: HashMap::new(),
            })
            .collect();
        Self {
            limits: nodes[0].fabric.limits().clone(),
            addresses: nodes.iter().map(|node| node.fabric.address().to_vec()).collect(),
            nodes: nodes.into_iter().map(Some).collect(),
            memory: Vec::new(),
            outstanding: HashSet::new(),
            failed: HashMap::new(),
            counter: 0,
        }
    }

    pub fn simulated(profile: Profile, seed: u64, count: usize) -> (Network, Self) {
        let network = Network::new(profile, seed);
        let rig = Self::new(&|options| network.open(options), count);
        (network, rig)
    }

    pub fn node(&mut self, index: usize) -> &mut Node {
        self.nodes[index].as_mut().unwrap()
    }

    pub fn close(&mut self, index: usize) {
        self.nodes[index] = None;
    }

    pub fn peer(&mut self, from: usize, to: usize) -> Peer {
        let address = self.addresses[to].clone();
        self.node(from).fabric.connect(&address).unwrap()
    }

    fn fresh(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    /// Registers `len` zeroed bytes, aligned to 32.
    pub fn region(&mut self, node: usize, len: usize, access: Access) -> (Memory, Region) {
        self.memory.push(vec![0; len.div_ceil(8) + 4]);
        let start = self.memory.last_mut().unwrap().as_mut_ptr().cast::<u8>();
        let base = start.wrapping_add(start.align_offset(32));
        let key = 0xfeed_f00d_0bad_0000 + self.fresh();
        // SAFETY: the memory outlives the endpoint.
        let region = unsafe { self.node(node).fabric.register(base, len, access, key) }.unwrap();
        let local = Local { base, len, descriptor: Some(region.descriptor) };
        (Memory { local, remote: region.remote }, region)
    }

    pub fn memory(&mut self, node: usize, len: usize, access: Access) -> Memory {
        self.region(node, len, access).0
    }

    /// Offers `count` buffers, each of which is offered again whenever it has been filled.
    pub fn listen(&mut self, node: usize, count: usize) {
        let size = self.limits.message_size;
        let pool = self.memory(node, count * size, Access::Local);
        for index in 0..count {
            let (token, buffer) = (self.fresh(), pool.part(index * size, size));
            self.node(node).receives.insert(token, buffer);
            // SAFETY: the buffer is left alone until it comes back.
            unsafe { self.node(node).fabric.post_receive(buffer.local, token) }.unwrap();
        }
    }

    pub fn try_post(&mut self, from: usize, to: usize, work: Work<'_>, more: bool) -> Option<u64> {
        let (peer, token) = (self.peer(from, to), self.fresh());
        // SAFETY: the rig keeps the memory, and tests on a real fabric leave it alone meanwhile.
        let posted = unsafe { self.node(from).fabric.post(peer, work, token, more) }.unwrap();
        let accepted = (posted == Posted::Accepted).then_some(token);
        self.outstanding.extend(accepted);
        accepted
    }

    pub fn post_with(&mut self, from: usize, to: usize, work: Work<'_>, more: bool) -> u64 {
        let mut token = None;
        self.until("room to post", |rig| {
            token = rig.try_post(from, to, work, more);
            token.is_some()
        });
        token.unwrap()
    }

    pub fn post(&mut self, from: usize, to: usize, work: Work<'_>) -> u64 {
        self.post_with(from, to, work, false)
    }

    pub fn poll(&mut self, index: usize) {
        let Some(node) = &mut self.nodes[index] else { return };
        let mut events = Vec::new();
        node.fabric.poll(&mut events).unwrap();
        for event in events {
            match event {
                Event::Done(token) => assert!(self.outstanding.remove(&token), "stray {token}"),
                Event::Failed(token, error) => {
                    assert!(self.outstanding.remove(&token), "stray {token}: {error}");
                    self.failed.insert(token, error);
                }
                Event::Received { token, len } => {
                    let buffer = node.receives[&token];
                    node.inbox.push(buffer.part(0, len).bytes());
                    // SAFETY: the buffer is ours again.
                    unsafe { node.fabric.post_receive(buffer.local, token) }.unwrap();
                }
                Event::Lost(peer, _) => node.lost.push(peer),
                Event::Serving => node.has_served = true,
            }
        }
    }

    /// Polls the nodes in turn, and stops at the very poll that makes `done` true.
    pub fn until(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        for turn in 0.. {
            if done(self) {
                return;
            }
            assert!(
                start.elapsed() < PATIENCE,
                "{}: no {what}; {:?}",
                self.limits.name,
                self.failed
            );
            self.poll(turn % self.nodes.len());
            if turn % 1024 == 1023 {
                std::thread::yield_now();
            }
        }
    }

    pub fn is_finished(&self, token: u64) -> bool {
        !self.outstanding.contains(&token)
    }

    /// Waits for all work, none of which may fail.
    pub fn settle(&mut self) {
        self.until("completion", |rig| rig.outstanding.is_empty());
        assert!(self.failed.is_empty(), "{:?}", self.failed);
    }

    /// Does just what [`Limits::flush`] asks to make the writes from `from` visible in `window`.
    /// The target must be listening.
    pub fn flush(&mut self, from: usize, to: usize, window: Memory) {
        match self.limits.flush {
            Flush::Completion => self.settle(),
            Flush::ReadBack => {
                let sink = self.memory(from, 1, Access::Local);
                let token = self.post(from, to, Work::Read(sink.local, window.remote));
                self.until("read", |rig| rig.is_finished(token));
            }
            Flush::Message => self.signal(from, to),
        }
    }

    /// Sends `sources[n]` from every node `n` to every node, with all pairs trying at once.
    pub fn send_between_all_pairs(&mut self, sources: &[Memory]) {
        let nodes = self.nodes.len();
        let mut left: Vec<_> =
            (0..nodes * nodes).map(|pair| (pair / nodes, pair % nodes)).collect();
        self.until("room to post", |rig| {
            left.retain(|&(from, to)| {
                rig.try_post(from, to, Work::Send(sources[from].payload()), false).is_none()
            });
            left.is_empty()
        });
    }

    /// Sends a message and waits for its receipt.
    pub fn signal(&mut self, from: usize, to: usize) {
        let (note, before) = (self.memory(from, 1, Access::Source), self.node(to).inbox.len());
        self.post(from, to, Work::Send(note.payload()));
        self.until("message", |rig| rig.node(to).inbox.len() > before);
    }

    /// Checks that two nodes still work after a forked child has dropped its copies of them.
    #[allow(dead_code, reason = "only tests that run alone may fork")]
    pub fn outlive_a_forked_child(mut self) {
        self.listen(1, 1);
        self.signal(0, 1);
        let (window, source) =
            (self.memory(1, 9000, Access::Remote), self.memory(0, 9000, Access::Source));
        // SAFETY: the child only frees memory, which the C library allows after a fork.
        let child = unsafe { libc::fork() };
        if child == 0 {
            drop(self);
            // SAFETY: ends the child without returning to the test harness.
            unsafe { libc::_exit(0) };
        }
        // Written while the child may still share the pages.
        window.set(&pattern(1, 9000));
        source.set(&pattern(2, 9000));
        let (_, status) = waitpid(Pid::from_raw(child), WaitOptions::empty()).unwrap().unwrap();
        assert_eq!(status.exit_status(), Some(0));
        self.post(0, 1, Work::Write(source.payload(), window.remote));
        self.flush(0, 1, window);
        assert!(window.bytes() == pattern(2, 9000));
    }
}
