//! Who the other processes are, and where.
//!
//! Groups hold *process indices*, which are local to a runtime: the ranks of its own job come
//! first, and processes of other jobs follow in the order met.

use std::fmt::Display;
use std::hash::{Hash, Hasher};
use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use foldhash::HashMap;
use rma_shm::{Address, Neighbour, SpinLock};

use crate::bootstrap::Bootstrap;
use crate::error::{Error, ErrorKind, Result};

/// The bootstrap key under which each rank leaves its card.
pub(crate) const CARD_KEY: &str = "card";

/// A hash that is the same in every process, however it was built: SipHash-1-3 with a zero key.
pub(crate) fn digest(value: impl Hash) -> u64 {
    let mut hasher = siphasher::sip::SipHasher13::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// `Hash` does not promise which bytes it feeds a hasher, so a change must fail here.
#[test]
fn digests_never_change() {
    assert_eq!(digest((7_u64, "world", [1_u8, 2], Some(true))), 0xef1d_3fac_7aa4_0b52);
}

/// The name of one engine, the same everywhere.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub(crate) struct ProcessId {
    pub job: u64,
    pub rank: u32,
    /// 0 for the process's main engine; the others serve its contexts.
    pub lane: u32,
}

impl ProcessId {
    #[cold]
    pub fn lost(&self, reason: impl ToString) -> Error {
        ErrorKind::PeerLost { rank: self.rank as usize, reason: reason.to_string() }.into()
    }
}

/// All that it takes to reach an engine. Whoever has it is trusted.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Card {
    pub id: ProcessId,
    pub host: u64,
    /// Engines with the same node talk through shared memory.
    pub node: u64,
    /// Every message over the network must show this.
    pub token: u64,
    pub mailbox: Address,
    fabric_len: u64,
    fabric: [u8; rma_fabric::MAX_ADDRESS],
}

impl Card {
    pub fn new(id: ProcessId, host: u64, node: u64, mailbox: Address) -> Self {
        Self { id, host, node, token: rma_shm::random(), mailbox, ..Self::zeroed() }
    }

    pub fn fabric_address(&self) -> &[u8] {
        self.fabric.get(..self.fabric_len as usize).unwrap_or_default()
    }

    pub fn set_fabric_address(&mut self, address: &[u8]) {
        self.fabric[..address.len()].copy_from_slice(address);
        self.fabric_len = address.len() as u64;
    }
}

/// Consecutive ranks of the job that share a host.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct HostRun {
    /// One past the last rank.
    pub end: u64,
    pub host: u64,
}

/// The shape of this process's job.
pub(crate) struct Job {
    pub key: u64,
    pub hosts: Vec<HostRun>,
    /// The number by which users know rank 0: not 0 if the engine is embedded in another runtime.
    pub first_rank: u32,
    pub ranks_per_node: Option<usize>,
}

impl Job {
    pub fn size(&self) -> u32 {
        self.hosts.last().map_or(0, |run| run.end as u32)
    }

    pub fn id(&self, rank: u32) -> ProcessId {
        ProcessId { job: self.key, rank: self.first_rank + rank, lane: 0 }
    }

    pub fn site(&self, rank: u32) -> Site {
        let host = self.hosts[self.hosts.partition_point(|run| run.end <= rank.into())].host;
        let part = self.ranks_per_node.map_or(0, |k| (self.first_rank + rank) as usize / k);
        Site { host, node: host.wrapping_add(part as u64) }
    }
}

/// Where a process runs.
#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub host: u64,
    pub node: u64,
}

/// Resolves process indices, each when it is first needed.
pub(crate) struct Directory {
    pub job: Job,
    /// This process's index.
    pub me: u32,
    stall_warning: Duration,
    bootstrap: Mutex<Box<dyn Bootstrap>>,
    known: SpinLock<Known>,
}

#[derive(Default)]
struct Known {
    cards: HashMap<u32, Box<Card>>,
    foreigners: HashMap<ProcessId, u32>,
    neighbours: HashMap<ProcessId, Arc<Neighbour>>,
}

impl Directory {
    pub fn new(job: Job, bootstrap: Box<dyn Bootstrap>, stall_warning: Duration) -> Self {
        let me = bootstrap.rank() as u32;
        Self {
            job,
            me,
            stall_warning,
            bootstrap: Mutex::new(bootstrap),
            known: SpinLock::default(),
        }
    }

    pub fn bootstrap(&self) -> MutexGuard<'_, Box<dyn Bootstrap>> {
        self.bootstrap.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Files a card, replacing any older one, and returns its process's index.
    pub fn learn(&self, card: &Card) -> u32 {
        let known = self.index_of(card.id);
        let mut directory = self.known.lock();
        let next = self.job.size() + directory.foreigners.len() as u32;
        let index = known.unwrap_or_else(|| *directory.foreigners.entry(card.id).or_insert(next));
        directory.cards.insert(index, Box::new(*card));
        index
    }

    pub fn index_of(&self, id: ProcessId) -> Option<u32> {
        if id.job == self.job.key {
            return id.rank.checked_sub(self.job.first_rank);
        }
        self.known.lock().foreigners.get(&ProcessId { lane: 0, ..id }).copied()
    }

    pub fn site(&self, process: u32) -> Site {
        if process < self.job.size() {
            return self.job.site(process);
        }
        let Card { host, node, .. } = *self.known.lock().cards[&process];
        Site { host, node }
    }

    pub fn card(&self, process: u32) -> Result<Card> {
        if let Some(card) = self.known.lock().cards.get(&process) {
            return Ok(**card);
        }
        let bytes = self.bootstrap().get(process as usize, CARD_KEY)?;
        let card = bytemuck::try_pod_read_unaligned(&bytes)
            .map_err(|_| self.job.id(process).lost(OTHER_VERSION))?;
        Ok(**self.known.lock().cards.entry(process).or_insert(Box::new(card)))
    }

    /// Lets go of the files and mappings of other jobs' processes that have ended.
    pub fn forget_departed(&self) {
        let stays =
            |id: &ProcessId, it: &mut Arc<Neighbour>| id.job == self.job.key || !it.has_ended();
        self.known.lock().neighbours.retain(stays);
    }

    /// Says what this rank waits for, if that has lasted suspiciously long. Returns whether it has.
    pub fn report_stall(&self, waited: Duration, what: impl Display) -> bool {
        let is_long = !self.stall_warning.is_zero() && waited >= self.stall_warning;
        if is_long {
            let (me, seconds) = (self.job.id(self.me).rank, waited.as_secs_f64());
            let line = format!("rma: rank {me} has waited {seconds:.1} s for {what}\n");
            // A closed stream must not make a wait unwind.
            let _ = io::stderr().write_all(line.as_bytes());
        }
        is_long
    }

    /// Reports, once, a neighbour that does not come to its door.
    pub fn first_contact(&self, card: &Card) -> impl FnMut(Duration) {
        let (rank, mut warned) = (card.id.rank, false);
        move |waited| {
            let what = format_args!("a first answer from rank {rank} on this node");
            warned = warned || self.report_stall(waited, what);
        }
    }

    /// The process on this host that `card` describes.
    pub fn neighbour(&self, card: &Card) -> Result<Arc<Neighbour>> {
        if let Some(neighbour) = self.known.lock().neighbours.get(&card.id) {
            return Ok(neighbour.clone());
        }
        let neighbour = Neighbour::visit(card.mailbox, self.first_contact(card)).map_err(
            |cause| match cause.kind() {
                io::ErrorKind::ConnectionRefused => card.id.lost(ENDED),
                _ => Error::system("reach a rank on this node", cause),
            },
        )?;
        Ok(self.known.lock().neighbours.entry(card.id).or_insert(Arc::new(neighbour)).clone())
    }
}

/// Why what a rank has published cannot be read.
pub(crate) const OTHER_VERSION: &str = "a rank runs another version of the engine";

/// Why a process on this host is lost.
pub(crate) const ENDED: &str = "its process has ended";
