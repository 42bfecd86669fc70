//! What a program consists of. Any of its epochs or operations can be dropped and it stays valid.

use std::fmt;

use rma_core::{Element, Op};

use super::Form;
use crate::harness::Mode;

/// A run of epochs on one window of the job's flavour.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Program {
    pub element: Element,
    /// Whether the window is declared to take single-word atomics only.
    pub word_atomics: bool,
    /// Bytes by which the window's elements and the buffers are out of alignment.
    pub skew: usize,
    pub epochs: Vec<Epoch>,
}

/// One epoch of every rank.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Epoch {
    /// How each rank synchronises. Only passive modes may be mixed.
    pub modes: Vec<Mode>,
    /// Whether threads issue through contexts of their own, under lock-all.
    pub contexts: bool,
    /// Whether the ranks then check and store to their own memory, or go straight on.
    pub inspected: bool,
    pub operations: Vec<Operation>,
}

/// What an operation does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Put,
    PutNotify,
    Get,
    Accumulate(Op),
    AccumulateNotify(Op),
    GetAccumulate(Op),
    FetchAndOp(Op),
    CompareAndSwap { matches: bool },
}

/// What the origin does right after issuing. Only passive epochs allow more than `Later`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finish {
    Later,
    Wait,
    Test,
    FlushLocal,
    FlushLocalAll,
    Flush,
    FlushAll,
}

/// One operation.
///
/// A target's window is divided into areas, anew for each epoch. An area is either only read, or
/// only updated with one commutative reduction, or used by a single thread. In the last case the
/// model adds the flushes that conflicts need; an active epoch must not need any.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Operation {
    pub kind: Kind,
    pub origin: usize,
    pub thread: usize,
    pub target: usize,
    pub area: usize,
    /// Elements from the start of the area.
    pub offset: usize,
    pub count: usize,
    /// At the origin, the target and the result.
    pub forms: [Form; 3],
    pub finish: Finish,
    /// Decides the data, the layouts' details and where the buffers lie.
    pub seed: u64,
}

impl Kind {
    /// The operation's effect on each element.
    pub fn op(self) -> Op {
        match self {
            Self::Put | Self::PutNotify | Self::CompareAndSwap { matches: true } => Op::Replace,
            Self::Get | Self::CompareAndSwap { matches: false } => Op::NoOp,
            Self::Accumulate(op)
            | Self::AccumulateNotify(op)
            | Self::GetAccumulate(op)
            | Self::FetchAndOp(op) => op,
        }
    }

    pub fn is_atomic(self) -> bool {
        !matches!(self, Self::Put | Self::PutNotify | Self::Get)
    }

    pub fn is_single(self) -> bool {
        matches!(self, Self::FetchAndOp(_) | Self::CompareAndSwap { .. })
    }

    pub fn fetches(self) -> bool {
        self.is_single() || matches!(self, Self::Get | Self::GetAccumulate(_))
    }

    pub fn notifies(self) -> bool {
        matches!(self, Self::PutNotify | Self::AccumulateNotify(_))
    }
}

impl Finish {
    pub const ALL: [Self; 7] = [
        Self::Later,
        Self::Wait,
        Self::Test,
        Self::FlushLocal,
        Self::FlushLocalAll,
        Self::Flush,
        Self::FlushAll,
    ];
}

impl Program {
    pub fn new(element: Element, epochs: Vec<Epoch>) -> Self {
        Self { element, word_atomics: false, skew: 0, epochs }
    }
}

impl Epoch {
    /// An epoch in which every rank does `operations` to its right neighbour.
    pub fn ring(ranks: usize, mode: Mode, operations: &[Operation]) -> Self {
        let of_rank = |origin: usize| {
            operations.iter().zip(0..).map(move |(operation, index)| Operation {
                origin,
                target: (origin + 1) % ranks,
                seed: index << 16 | origin as u64,
                ..operation.clone()
            })
        };
        Self {
            modes: vec![mode; ranks],
            contexts: false,
            inspected: true,
            operations: (0..ranks).flat_map(of_rank).collect(),
        }
    }
}

impl Operation {
    /// A contiguous operation, from and to rank 0.
    pub fn new(kind: Kind, area: usize, count: usize) -> Self {
        Self {
            kind,
            origin: 0,
            thread: 0,
            target: 0,
            area,
            offset: 0,
            count: if kind.is_single() { 1 } else { count },
            forms: [Form::Bytes; 3],
            finish: Finish::Later,
            seed: 0,
        }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (element, skew, atomics) = (self.element, self.skew, self.word_atomics);
        write!(f, "{element}, skew {skew}, word atomics {atomics}")?;
        for epoch in &self.epochs {
            let (modes, contexts, inspected) = (&epoch.modes, epoch.contexts, epoch.inspected);
            write!(f, "\n    {modes:?}, contexts {contexts}, inspected {inspected}")?;
            for operation in &epoch.operations {
                write!(f, "\n      {operation}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} thread {}: ", self.origin, self.thread)?;
        write!(f, "{:?} x{} {:?} ", self.kind, self.count, self.forms)?;
        write!(f, "on rank {} area {}", self.target, self.area)?;
        write!(f, "+{}, {:?}", self.offset, self.finish)
    }
}
