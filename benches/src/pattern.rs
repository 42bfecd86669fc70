//! What two ranks do in one step, whether through the engine or on the bare machine.

use rma_core::Element;

/// A one-sided operation. The accumulating ones add.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Put,
    Get,
    Accumulate,
    GetAccumulate,
    FetchAndOp,
    CompareAndSwap,
}

/// Who issues operations, and who takes part in completing them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turns {
    /// Rank 0 issues, and rank 1 does nothing.
    Passive,
    /// Rank 0 issues, and rank 1 joins in the synchronisation.
    Active,
    /// Rank 0 issues, then rank 1 does.
    Alternating,
    /// Both issue at once.
    Both,
}

impl Turns {
    pub fn issues(self, rank: usize) -> bool {
        rank == 0 || matches!(self, Self::Alternating | Self::Both)
    }

    /// How many ranks issue in a step.
    pub fn origins(self) -> usize {
        1 + usize::from(self.issues(1))
    }
}

/// `burst` operations on consecutive blocks of `size` bytes, then their completion.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    pub operation: Operation,
    pub element: Element,
    pub size: usize,
    pub burst: usize,
    pub turns: Turns,
}

impl Pattern {
    /// One operation of rank 0 on a passive target, on doubles where that is defined.
    pub fn lone(operation: Operation, size: usize) -> Self {
        let element = match operation {
            Operation::FetchAndOp | Operation::CompareAndSwap => Element::I64,
            _ => Element::F64,
        };
        Self { operation, element, size, burst: 1, turns: Turns::Passive }
    }

    /// The bytes that a burst covers.
    pub fn span(self) -> usize {
        self.size * self.burst
    }
}
