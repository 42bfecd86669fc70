//! Dispatch tables: which protocol carries an operation to a kind of peer.

use std::fmt::{self, Display};

use rma_fabric::{Atomics, Limits};

use crate::settings::{PathLimits, Settings};
use crate::transport::{RING_CHUNK, RING_EAGER, chunk_size, net_eager};

/// A way to carry an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    /// Loads and stores through a mapping.
    Direct,
    /// A write or read by the network, or cross-memory attach on a node.
    Rdma,
    /// Appended to a batch that the target applies.
    Eager,
    /// A pipeline of chunks that the target applies as they come, paced by its credits.
    Rendezvous,
    /// One CPU or adapter atomic per element, with no lock.
    Atomic,
}

impl Protocol {
    /// Every protocol.
    pub const ALL: [Self; 5] =
        [Self::Direct, Self::Rdma, Self::Eager, Self::Rendezvous, Self::Atomic];
}

impl Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Direct => "direct",
            Self::Rdma => "rdma",
            Self::Eager => "eager",
            Self::Rendezvous => "rendezvous",
            Self::Atomic => "atomic",
        })
    }
}

/// The kinds of operation that a table tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// A put.
    Put,
    /// A get.
    Get,
    /// A put that should share a message with its notification.
    AccompaniedPut,
    /// Any accumulate, fetching or not, and compare-and-swap.
    Accumulate,
    /// An accumulate on 64-bit words, in a window with the `word_atomics` hint.
    WordAtomic,
}

/// The kinds of peer that have a table each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerKind {
    /// On this node, with memory that the engine allocated.
    Mapped,
    /// On this node, with memory that cannot be mapped.
    Node,
    /// On another node.
    Network,
}

/// The choice of protocol for one kind of peer.
#[derive(Clone, Copy, Debug)]
pub struct Table {
    /// The peers that it serves.
    pub kind: PeerKind,
    /// Messages with more data than this go by rendezvous.
    pub eager_limit: usize,
    /// Puts and gets of at least this many bytes go by rdma, if contiguous.
    pub rdma_threshold: usize,
    /// Others do so if their blocks are at least this long on average.
    pub block_threshold: usize,
    /// Where local memory must be registered, rdma up to this size is copied through the pool.
    pub bounce_limit: usize,
    /// Contiguous puts up to this size all go by rdma, with their data inside the request.
    pub(crate) inline_size: usize,
    /// The most data in one message.
    pub chunk_size: usize,
    /// Whether word atomics are left to the fabric rather than to the target's CPU.
    pub fabric_atomics: bool,
    rdma_reason: &'static str,
}

const NEVER: usize = usize::MAX;

impl Table {
    /// The table for [`PeerKind::Mapped`].
    pub const MAPPED: Self = Self {
        kind: PeerKind::Mapped,
        eager_limit: 0,
        rdma_threshold: NEVER,
        block_threshold: NEVER,
        bounce_limit: 0,
        inline_size: 0,
        chunk_size: 0,
        fabric_atomics: false,
        rdma_reason: "",
    };

    /// The table for [`PeerKind::Node`].
    pub fn node(settings: &Settings) -> Self {
        let defaults = Self {
            kind: PeerKind::Node,
            eager_limit: RING_EAGER,
            rdma_threshold: 256 << 10,
            block_threshold: 256 << 10,
            chunk_size: RING_CHUNK,
            rdma_reason: "one copy by cross-memory attach repays its system call",
            ..Self::MAPPED
        };
        let table = defaults.tuned(&settings.node);
        if settings.cross_memory { table } else { Self { rdma_threshold: NEVER, ..table } }
    }

    /// The table for [`PeerKind::Network`], on a fabric with these limits.
    pub fn network(settings: &Settings, limits: &Limits) -> Self {
        let chunk_size = chunk_size(limits);
        let (rdma_threshold, block_threshold, rdma_reason) = if limits.offloads_rma {
            (0, 2 << 10, "the adapter needs no help from the target's CPU")
        } else {
            (128 << 10, 128 << 10, "the provider saves two copies, but cannot batch")
        };
        let wanted = settings.fabric_atomics.unwrap_or(limits.atomics == Atomics::Adapter);
        let defaults = Self {
            kind: PeerKind::Network,
            eager_limit: net_eager(chunk_size),
            rdma_threshold,
            block_threshold,
            bounce_limit: 64 << 10,
            inline_size: limits.inline_size,
            chunk_size,
            fabric_atomics: wanted && limits.atomics != Atomics::Absent,
            rdma_reason,
        };
        let table = defaults.tuned(&settings.net);
        if table.rdma_threshold <= 1 { table } else { Self { inline_size: 0, ..table } }
    }

    fn tuned(self, limits: &PathLimits) -> Self {
        Self {
            eager_limit: limits.eager_limit.unwrap_or(self.eager_limit).min(self.chunk_size),
            rdma_threshold: limits.rdma_threshold.unwrap_or(self.rdma_threshold),
            block_threshold: limits.block_threshold.unwrap_or(self.block_threshold),
            bounce_limit: limits.bounce_limit.unwrap_or(self.bounce_limit),
            rdma_reason: limits.rdma_threshold.map_or(self.rdma_reason, |_| "the settings say so"),
            ..self
        }
    }

    /// The protocol for `bytes` of data in `blocks` contiguous pieces.
    #[inline]
    pub fn select(&self, class: Class, bytes: usize, blocks: usize) -> Protocol {
        let suits_rdma =
            bytes >= self.rdma_threshold && (blocks <= 1 || bytes / blocks >= self.block_threshold);
        match class {
            Class::WordAtomic if self.fabric_atomics || self.kind == PeerKind::Mapped => {
                Protocol::Atomic
            }
            _ if self.kind == PeerKind::Mapped => Protocol::Direct,
            Class::Put | Class::Get if suits_rdma => Protocol::Rdma,
            Class::AccompaniedPut if suits_rdma && bytes > self.eager_limit => Protocol::Rdma,
            _ => self.by_message(bytes),
        }
    }

    /// The protocol for `bytes` of data that the target's CPU has to apply.
    #[inline]
    pub(crate) fn by_message(&self, bytes: usize) -> Protocol {
        if bytes <= self.eager_limit { Protocol::Eager } else { Protocol::Rendezvous }
    }

    fn reason(&self, protocol: Protocol) -> &'static str {
        match protocol {
            Protocol::Direct => "the memory is mapped here",
            Protocol::Rdma => self.rdma_reason,
            Protocol::Eager => "operations share a message with each other and with their flush",
            Protocol::Rendezvous => "the target applies one chunk while the next travels",
            Protocol::Atomic => "the window takes only single-word atomics",
        }
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self.kind {
            PeerKind::Mapped => "on this node, memory from the engine",
            PeerKind::Node => "on this node, other memory",
            PeerKind::Network => "on another node",
        })?;
        let mut steps = vec![0, self.eager_limit + 1, self.rdma_threshold];
        steps.retain(|&bytes| bytes != NEVER);
        steps.sort_unstable();
        for (name, class) in [
            ("put, get", Class::Put),
            ("accumulate", Class::Accumulate),
            ("word atomic", Class::WordAtomic),
        ] {
            let mut steps = steps.clone();
            steps.dedup_by_key(|bytes| self.select(class, *bytes, 1));
            for bytes in steps {
                let protocol = self.select(class, bytes, 1);
                let from = format!("from {bytes} B");
                write!(f, "\n  {name:<12} {from:<15} {protocol:<11} {}", self.reason(protocol))?;
            }
        }
        if self.rdma_threshold != NEVER {
            write!(
                f,
                "\n  layouts whose blocks average under {} B are packed",
                self.block_threshold
            )?;
        }
        Ok(())
    }
}
