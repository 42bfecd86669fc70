//! Reaching the memory that targets have attached to a dynamic window.
//!
//! An origin looks a region up once, and keeps the answer until the target's *generation* changes,
//! which each detach makes it do. On a node the generation is a shared word, and an origin holds a
//! *gate* from reading it to the end of its access; detaching passes through every gate. Across
//! nodes, detaching revokes the region at those who have looked it up.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::OnceLock;

use rma_shm::{Block, Counter, Gate, Held, Holder};

use super::Access;
use super::direct::longest_direct;
use super::issue::Spot;
use super::link::Link;
use crate::error::{ErrorKind, Result};
use crate::protocol::record::Kind;
use crate::protocol::{Action, Memory, Operation, blocks, runs};
use crate::registration::RegionTable;

#[derive(Clone, Copy, Default)]
struct Region {
    memory: Memory,
    mapped: Option<*mut u8>,
}

impl Region {
    #[inline]
    fn holds(&self, start: usize, len: usize) -> bool {
        self.memory
            .size
            .checked_sub(start.wrapping_sub(self.memory.address))
            .is_some_and(|room| len <= room)
    }
}

#[derive(Default)]
struct Cache {
    generation: u64,
    recent: Region,
    known: RegionTable<(Region, Option<Block>)>,
}

/// The regions of one target that this origin has looked up.
#[derive(Default)]
pub(super) struct Regions {
    cache: UnsafeCell<Cache>,
    /// Stands in for the shared gate if the target is on another node.
    gate: OnceLock<Box<Gate>>,
}

/// A held gate, behind which the cache is up to date.
struct Entered<'a> {
    _held: Held<'a, 1>,
    cache: &'a mut Cache,
}

impl Access {
    /// Carries out an action on plain bytes of the region last used, if that is mapped and nothing
    /// has to be locked or awaited. Gives `None` if it has done nothing.
    ///
    /// # Safety
    /// The buffers are valid for what the action reads and writes, and `len` is whole elements.
    #[inline(always)]
    pub(super) unsafe fn try_recent_region(
        &self,
        link: &Link,
        action: Action,
        (from, to): (*const u8, *mut u8),
        (at, len): (usize, usize),
    ) -> Option<()> {
        let control = &link.near.as_ref()?.control;
        let _inside = control.gates().get(self.part.position)?.enter(Holder::thread(self.pid))?;
        // SAFETY: this gate is held by whoever touches this link's cache.
        let Cache { generation, recent, .. } = unsafe { &*link.regions.cache.get() };
        let is_ready = *generation == control.generation().get()
            && recent.holds(at, len)
            && link.is_plain
            && !link.is_busy()
            && len <= longest_direct(action);
        let base = recent.mapped.filter(|_| is_ready)?.wrapping_add(at - recent.memory.address);
        let site = link.site(base, at, link.is_by_words(action));
        // SAFETY: the region holds the bytes, and stays attached while the gate is held.
        unsafe { site.try_bytes(action, from, to, len) }.then_some(())
    }

    #[inline(always)]
    pub(super) fn issue_dynamic(
        &self,
        link: &Link,
        operation: &Operation,
        notifies: bool,
    ) -> Result<u64> {
        let (at, span) = (operation.target.disp, operation.target.shape.span());
        let (start, len) = (at.wrapping_add_signed(span.start), span.len());
        let mut is_settled = false;
        loop {
            let Some(gate) = self.find(link, start)? else {
                return Err(detached(link, start..start.wrapping_add(len)));
            };
            let Cache { recent: region, generation, .. } = *gate.cache;
            if !region.holds(start, len) {
                drop(gate);
                return self.issue_across_regions(link, &operation.spilled());
            } else if region.mapped.is_some() && link.is_busy() && !is_settled {
                // Accumulates keep their order, even if earlier ones went by message.
                drop(gate);
                self.settle(link)?;
                is_settled = true;
                continue;
            }
            let _held = link.near.is_some().then_some(gate);
            let offset = at.wrapping_sub(region.memory.address);
            let spot = Spot {
                memory: &region.memory,
                mapped: region.mapped,
                offset,
                at,
                generation: Some(generation),
            };
            // SAFETY: the region holds the target's bytes, and stays attached while the gate is held.
            return unsafe { self.carry(link, operation, spot, notifies) };
        }
    }

    /// Leaves to the target an operation whose blocks lie in several regions.
    #[cold]
    fn issue_across_regions(&self, link: &Link, operation: &Operation) -> Result<u64> {
        self.admit(link.rank)?;
        let at = operation.target.disp;
        for (offset, len) in blocks(runs(operation.target.shape, usize::MAX)) {
            let (start, mut covered) = (at.wrapping_add_signed(offset), 0);
            while covered < len {
                let missing = || detached(link, start..start.wrapping_add(len));
                let memory =
                    self.find(link, start + covered)?.ok_or_else(missing)?.cache.recent.memory;
                covered = memory.address + memory.size - start;
            }
        }
        let (way, words) = (self.way(link)?, link.check_words(operation, at)?);
        self.lane(link, way).send(&way.table, operation, at, words)
    }

    #[inline(always)]
    fn enter<'a>(&'a self, link: &'a Link) -> Result<Entered<'a>> {
        let (gate, generation): (&Gate, &Counter) = match &link.near {
            Some(near) => (&near.control.gates()[self.part.position], near.control.generation()),
            None => (link.regions.gate.get_or_init(Box::default), &self.way(link)?.generation),
        };
        let held = gate.close(Holder::thread(self.pid));
        // SAFETY: this gate is held by whoever touches this link's cache.
        let cache = unsafe { &mut *link.regions.cache.get() };
        let generation = generation.get();
        if cache.generation != generation {
            std::hint::cold_path();
            *cache = Cache { generation, ..Cache::default() };
        }
        Ok(Entered { _held: held, cache })
    }

    /// Enters the gate with the region around `address` as the recent one, if there is such a region.
    #[inline(always)]
    fn find<'a>(&'a self, link: &'a Link, address: usize) -> Result<Option<Entered<'a>>> {
        let gate = self.enter(link)?;
        if gate.cache.recent.holds(address, 1) {
            Ok(Some(gate))
        } else {
            self.search(link, gate, address)
        }
    }

    #[inline(never)]
    fn search<'a>(
        &'a self,
        link: &'a Link,
        mut gate: Entered<'a>,
        address: usize,
    ) -> Result<Option<Entered<'a>>> {
        loop {
            if let Some((_, (region, _))) = gate.cache.known.find(address) {
                gate.cache.recent = *region;
                return Ok(Some(gate));
            }
            let generation = gate.cache.generation;
            drop(gate);
            let Some(memory) = self.look_up(link, address)? else { return Ok(None) };
            let (mapped, mapping) =
                link.near.as_ref().map_or(Ok((None, None)), |near| near.map(&memory))?;
            gate = self.enter(link)?;
            if gate.cache.generation == generation {
                // An overlap means that another thread was first, or that a detach is under way.
                let range = memory.address..memory.address + memory.size;
                let _ = gate.cache.known.insert(range, (Region { memory, mapped }, mapping));
            }
        }
    }

    fn look_up(&self, link: &Link, address: usize) -> Result<Option<Memory>> {
        // The target may attach it just before it posts.
        self.admit(link.rank)?;
        if link.rank == self.team().rank() {
            let exposures = &mut self.part.engine().lock().protocols.exposures;
            let regions = exposures.get(self.part.description.slot).regions.as_mut();
            return Ok(regions
                .and_then(|regions| regions.find(address))
                .map(|(_, region)| region.memory));
        }
        let way = self.way(link)?;
        let lane = self.lane(link, way);
        let ask = || {
            let memory: Memory =
                lane.ask(Kind::LookUp, address as u64, way.table.rdma_threshold)?;
            Ok((memory.size > 0).then_some(memory))
        };
        match ask()? {
            // The target may attach it before it lets go of the lock that we are waiting for.
            None if link.is_busy() => lane.settle().and_then(|()| ask()),
            found => Ok(found),
        }
    }
}

#[cold]
fn detached(link: &Link, addresses: Range<usize>) -> crate::Error {
    ErrorKind::Detached { rank: link.rank, start: addresses.start, end: addresses.end }.into()
}
