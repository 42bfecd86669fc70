//! Floors: what the bare machine or the bare transport needs for the same work.

mod memory;
mod wire;

use anyhow::Result;
use rma_core::Team;

pub use self::memory::block_loops;
use crate::job::{Job, shares_node};
use crate::pattern::{Operation, Pattern, Turns};
use crate::rig::Rig;
use crate::timing::{Effort, Trial, measure};

/// The bare path between the two ranks of a team.
pub enum Floor {
    Memory(Box<memory::Memory>),
    Wire(wire::Wire),
}

impl Floor {
    /// Prepares for bursts of up to `span` bytes. Collective.
    pub fn open(job: &Job, pair: &Team, span: usize) -> Result<Self> {
        if shares_node(pair) {
            memory::Memory::open(pair).map(Box::new).map(Self::Memory)
        } else {
            wire::Wire::open(job.fabric_options()?, pair, span).map(Self::Wire)
        }
    }

    /// What [`trial`](Self::trial) does, in a few words.
    pub fn describe(&self, pattern: Pattern) -> String {
        match self {
            Self::Memory(_) => memory::describe(pattern),
            Self::Wire(_) => wire::describe(pattern).into(),
        }
    }

    /// Does the work of `pattern` without the engine, on a node in the memory of `rig`.
    pub fn trial<'a>(&'a self, rig: &'a Rig, pattern: Pattern) -> Result<Trial<'a>> {
        match self {
            Self::Memory(memory) => memory.trial(rig, pattern),
            Self::Wire(wire) => Ok(wire.trial(pattern)),
        }
    }

    /// Collective.
    pub fn close(self, pair: &Team) -> Result<()> {
        match self {
            Self::Memory(memory) => memory.close(),
            // Neither endpoint may go while the other still has work for it.
            Self::Wire(_) => Ok(pair.barrier()?),
        }
    }
}

/// Measures how far apart the cores of two ranks on one host are.
pub struct Distance(memory::Memory);

impl Distance {
    /// Collective.
    pub fn open(pair: &Team) -> Result<Self> {
        memory::Memory::open(pair).map(Self)
    }

    /// A cache line's round trip between them just now. Collective.
    pub fn nanos(&self) -> Result<f64> {
        let nothing =
            Pattern { burst: 0, turns: Turns::Active, ..Pattern::lone(Operation::Put, 8) };
        let trial = self.0.paced(nothing, |_| ())?;
        Ok(measure(self.0.team(), Effort::batches(20, 5), &mut [trial])?[0].nanos)
    }

    /// Collective.
    pub fn close(self) -> Result<()> {
        self.0.close()
    }
}
