//! This rank's part of a window: its memory, and what it knows of its neighbours' parts.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use rma_shm::Block;

use super::{Flavor, Hints};
use crate::engine::{Engine, Wait};
use crate::error::Result;
use crate::group::Group;
use crate::protocol::{Control, Counts, Description};
use crate::registration::Registration;
use crate::runtime::Runtime;
use crate::team::Team;

bitflags::bitflags! {
    /// What holds at every rank of a window.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub(super) struct Traits: u8 {
        /// Neighbours can map the memory.
        const MAPPABLE = 1;
        const WORD_ATOMICS = 2;
        /// Word atomics are left to the fabric, for all origins.
        const FABRIC_ATOMICS = 4;
    }
}

impl Flavor {
    /// What the control block of such a window holds.
    pub(super) fn counts(self, neighbours: &Group, notifications: usize) -> Counts {
        Counts { neighbours: neighbours.len(), notifications, is_dynamic: self == Self::Dynamic }
    }
}

/// What a window and its contexts share. Only its counts and holdings change after creation.
pub(super) struct Part {
    pub team: Team,
    /// The same at every rank. Topics of letters count from it.
    pub name: u64,
    /// What messages to the user call the window.
    pub number: u64,
    pub flavor: Flavor,
    pub hints: Hints,
    pub traits: Traits,
    pub description: Description,
    pub control: Control,
    /// The ranks that share memory with this one, its position among them, and their descriptions.
    pub neighbours: Group,
    pub position: usize,
    pub descriptions: Vec<Description>,
    /// The memory of all ranks, if the window is shared and contiguous.
    pub common: Option<Block>,
    /// How many of the regions attached here cannot be mapped by neighbours.
    pub unmapped_regions: AtomicUsize,
    pub registration: Option<Arc<Registration>>,
    pub holdings: Holdings,
}

impl Part {
    #[inline]
    pub fn engine(&self) -> &Arc<Engine> {
        self.team.engine()
    }

    /// Waits for a neighbour's store. That may have to wait for this rank to serve an operation.
    #[inline]
    pub fn await_word(&self, wait: &Wait, done: impl FnMut() -> bool) -> Result<()> {
        if self.traits.contains(Traits::MAPPABLE)
            && self.unmapped_regions.load(Ordering::Relaxed) == 0
        {
            self.engine().wait_for_word(wait, done)
        } else {
            self.engine().wait_until(wait, done)
        }
    }

    /// Whether operations may arrive that this process has to apply.
    #[inline]
    pub fn needs_polling(&self) -> bool {
        let is_mapped = self.traits.contains(Traits::MAPPABLE) && self.flavor != Flavor::Dynamic;
        !is_mapped || self.neighbours.len() < self.team.size()
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        let exposures = &mut self.team.engine().lock().protocols.exposures;
        if self.holdings.in_reach.load(Ordering::Relaxed) {
            // Peers still use its slot and key, which must not pass to another window.
            let blocks = (std::mem::take(&mut self.holdings.blocks), self.common.take());
            exposures.get(self.description.slot).remains =
                Some(Box::new((self.registration.take(), blocks)));
        } else {
            exposures.close(self.description.slot);
        }
    }
}

/// The memory that peers may reach until the window has been freed by all.
pub(super) struct Holdings {
    runtime: Runtime,
    blocks: Vec<Block>,
    owners: Mutex<Vec<Box<dyn Send>>>,
    /// If it is still set on drop, the memory is leaked.
    pub in_reach: AtomicBool,
}

impl Holdings {
    pub fn new(runtime: &Runtime) -> Self {
        Self {
            runtime: runtime.clone(),
            blocks: Vec::new(),
            owners: Mutex::default(),
            in_reach: AtomicBool::new(false),
        }
    }

    pub fn keep(&self, owner: impl Send + 'static) {
        self.owners.lock().unwrap_or_else(PoisonError::into_inner).push(Box::new(owner));
    }

    /// Allocates `size` zeroed bytes for the window's lifetime.
    pub fn allocate(&mut self, size: usize, alignment: usize) -> Result<Block> {
        let block = self.runtime.allocator().allocate_zeroed(size, alignment)?;
        self.blocks.push(block.clone());
        Ok(block)
    }
}

impl Drop for Holdings {
    fn drop(&mut self) {
        if self.in_reach.load(Ordering::Relaxed) {
            return std::mem::forget(std::mem::take(&mut self.owners));
        }
        for base in self.blocks.drain(..).filter_map(|block| NonNull::new(block.base())) {
            // SAFETY: no peer reaches the block any more, and this rank's window is gone.
            let _ = unsafe { self.runtime.allocator().free(base) };
        }
    }
}
