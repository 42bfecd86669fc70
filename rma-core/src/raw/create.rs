//! Creating windows.
//!
//! Each rank exposes its part, and then all agree that this went well. Only neighbours exchange
//! descriptions. A rank on another node asks for one when it first needs it.

use std::ptr::null_mut;
use std::sync::atomic::Ordering;

use bytemuck::{bytes_of, pod_read_unaligned};
use rma_fabric::Access as Rights;
use rma_shm::{Block, Place};

use super::part::{Holdings, Part, Traits};
use super::{Flavor, Hints, Window};
use crate::allocator::reserve;
use crate::dispatch::Table;
use crate::error::{Error, ErrorKind, Result};
use crate::group::Group;
use crate::protocol::{Control, Description, Exposure, Memory};
use crate::team::Team;

const CREATION: &str = "the creation of a window";
/// Keeps the parts of different windows on cache lines of their own, which are fetched in pairs.
const PART_ALIGNMENT: usize = 128;
/// Blocks up to this size are zeroed by hand, which gives them their pages.
const ZEROED_BY_HAND: usize = 256 << 10;

impl Window {
    /// Allocates a window in which this rank has `size` zero bytes. Collective.
    ///
    /// Origins address them in units of `disp_unit` bytes.
    pub fn allocate(team: &Team, size: usize, disp_unit: usize, hints: Hints) -> Result<Self> {
        let mut blueprint = Blueprint::new(team, Flavor::Allocate, disp_unit, hints);
        let memory = blueprint.check().and_then(|()| blueprint.allocate(size));
        blueprint.finish(memory)
    }

    /// As [`allocate`](Self::allocate), for a team on one machine, whose ranks can all load and
    /// store each other's parts: see [`shared_query`](Self::shared_query). The parts follow each
    /// other in the order of the ranks, unless [`Hints::noncontiguous`].
    pub fn allocate_shared(
        team: &Team,
        size: usize,
        disp_unit: usize,
        hints: Hints,
    ) -> Result<Self> {
        let mut blueprint = Blueprint::new(team, Flavor::Shared, disp_unit, hints);
        let own = [[size, hints.noncontiguous.into()]];
        let all = team.collective(CREATION).allgather(blueprint.check().map(|()| &own[..]))?;
        let memory = match all.iter().all(|[_, noncontiguous]| *noncontiguous != 0) {
            true => blueprint.allocate(size),
            false => {
                blueprint.allocate_together(&all.iter().map(|[size, _]| *size).collect::<Vec<_>>())
            }
        };
        blueprint.finish(memory)
    }

    /// Creates a window over the `size` bytes at `base`. Collective.
    ///
    /// # Safety
    /// The memory stays valid for reads and writes by any rank until [`free`](Self::free) has
    /// succeeded; [`keep`](Self::keep) can see to that.
    pub unsafe fn create(
        team: &Team,
        base: *mut u8,
        size: usize,
        disp_unit: usize,
        hints: Hints,
    ) -> Result<Self> {
        // SAFETY: the caller's obligation is passed on.
        unsafe { Self::create_keeping(team, (base, size), disp_unit, hints, ()) }
    }

    /// As [`create`](Self::create), and [keeps](Self::keep) `owner` even if the call fails halfway.
    ///
    /// # Safety
    /// As [`create`](Self::create).
    pub(crate) unsafe fn create_keeping(
        team: &Team,
        (base, size): (*mut u8, usize),
        disp_unit: usize,
        hints: Hints,
        owner: impl Send + 'static,
    ) -> Result<Self> {
        let blueprint = Blueprint::new(team, Flavor::Create, disp_unit, hints);
        blueprint.holdings.keep(owner);
        let memory = blueprint.check().and_then(|()| describe(team, base, size));
        blueprint.finish(memory)
    }

    /// Creates a window to which each rank can [`attach`](Self::attach) memory. Collective.
    pub fn dynamic(team: &Team, hints: Hints) -> Result<Self> {
        let blueprint = Blueprint::new(team, Flavor::Dynamic, 1, hints);
        let memory = blueprint.check().map(|()| Memory::new(null_mut(), 0, None));
        blueprint.finish(memory)
    }

    /// Stands in for any of the calls that create a window, and makes it fail at the other ranks.
    pub fn decline(team: &Team, reason: &str) {
        team.next_topic();
        let _ = team.collective(CREATION).agree::<()>(Err(Error::argument(reason)));
    }
}

/// Describes the caller's memory, which neighbours can map if it came from the allocator.
pub(super) fn describe(team: &Team, base: *mut u8, size: usize) -> Result<Memory> {
    if size > 0 && (base.is_null() || base.addr().checked_add(size).is_none()) {
        return Err(Error::argument(format!("there are no {size} bytes at {base:p}")));
    }
    Ok(Memory::new(
        base,
        size,
        team.engine().commons.arena.find(base, size).map(|block| block.place()),
    ))
}

/// A window that this rank is preparing.
struct Blueprint<'a> {
    team: &'a Team,
    name: u64,
    flavor: Flavor,
    disp_unit: usize,
    hints: Hints,
    common: Option<Block>,
    holdings: Holdings,
}

impl<'a> Blueprint<'a> {
    fn new(team: &'a Team, flavor: Flavor, disp_unit: usize, hints: Hints) -> Self {
        let (name, holdings) = (team.next_topic(), Holdings::new(team.runtime()));
        Self { team, name, flavor, disp_unit, hints, common: None, holdings }
    }

    fn check(&self) -> Result<()> {
        if self.disp_unit == 0 {
            return Err(Error::argument("the displacement unit is 0"));
        } else if self.flavor == Flavor::Shared && !self.team.nodes().one_host {
            let nodes = self.team.node_count();
            return Err(Error::argument(format!("ranks on {nodes} nodes cannot share memory")));
        }
        self.hints.check()
    }

    fn allocate(&mut self, size: usize) -> Result<Memory> {
        let alignment = self.hints.alignment.max(if size > 0 { PART_ALIGNMENT } else { 0 });
        let block = self.holdings.allocate(size, alignment)?;
        if size > ZEROED_BY_HAND {
            reserve(&block, size)?;
        }
        Ok(describe_block(&block, size))
    }

    /// Rank 0 allocates for all, and each rank takes the pages of its own part.
    fn allocate_together(&mut self, sizes: &[usize]) -> Result<Memory> {
        let (team, rank) = (self.team, self.team.rank());
        let total = sizes.iter().fold(0, |total: usize, &size| total.saturating_add(size));
        let made = (rank == 0)
            .then(|| self.holdings.allocate(total, self.hints.alignment.max(PART_ALIGNMENT)))
            .transpose();
        let place =
            made.as_ref().ok().and_then(|made| made.as_ref().map(Block::place)).unwrap_or_default();
        let place: Place =
            pod_read_unaligned(&team.collective(CREATION).broadcast(bytes_of(&place).to_vec(), 0)?);
        let whole = match made? {
            Some(whole) => whole,
            None if !place.is_shared() => {
                return Err(ErrorKind::OutOfMemory(format!(
                    "rank 0 could not allocate {total} bytes"
                ))
                .into());
            }
            None => {
                let directory = team.runtime().directory();
                let owner = directory.neighbour(&directory.card(team.process(0)?)?)?;
                owner
                    .map(place, total)
                    .map_err(|cause| Error::system("map shared memory", cause))?
            }
        };
        let own =
            Block { offset: whole.offset + sizes[..rank].iter().sum::<usize>(), ..whole.clone() };
        self.common = Some(whole);
        reserve(&own, sizes[rank]).map(|()| describe_block(&own, sizes[rank]))
    }

    fn finish(self, memory: Result<Memory>) -> Result<Window> {
        let (call, flavor) = (self.team.collective(CREATION), self.flavor as u8);
        let (name, mut part) = ([self.name, !self.name], None);
        // A bit survives only if every rank sets it: the traits of all, and a common flavour. The
        // name goes with its complement, so that every rank loses a bit if any name differs.
        let vote = memory
            .and_then(|memory| self.expose(memory))
            .map(|own| [&[part.insert(own).traits.bits(), 1 << flavor], bytes_of(&name)].concat());
        let votes = call.allreduce(vote, |all, more| {
            all.iter_mut().zip(more).for_each(|(all, more)| *all &= more)
        })?;
        let mut part = part.expect("this rank's failure would have been returned");
        if votes[2..] != *bytes_of(&name) {
            return Err(Error::argument(
                "the ranks have made different numbers of teams and windows from this team: a \
                 collective call such as `duplicate` was left out at some of them",
            ));
        } else if votes[1] == 0 {
            return Err(ErrorKind::Flavor(
                "the ranks asked for windows of different flavours".into(),
            )
            .into());
        }
        part.traits = Traits::from_bits_retain(votes[0]);
        part.holdings.in_reach.store(true, Ordering::Relaxed);
        part.descriptions = call.allgather_among(&part.neighbours, &[part.description])?;
        Ok(Window::new(part))
    }

    /// Starts serving the memory.
    fn expose(self, mut memory: Memory) -> Result<Part> {
        let Self { team, name, flavor, disp_unit, hints, common, mut holdings } = self;
        let neighbours = match flavor {
            Flavor::Shared => Group::range(0..team.size() as u32),
            _ => team.nodes().local.clone(),
        };
        let position = neighbours.rank_of(team.rank() as u32).expect("a rank is its own neighbour");
        let counts = flavor.counts(&neighbours, hints.notifications);
        let layout = counts.layout();
        let block = holdings.allocate(layout.size(), layout.align())?;
        let (place, control) = (block.place(), Control::new(block, counts));
        let processes =
            neighbours.members().filter_map(|rank| team.group().member(rank as usize)).collect();

        let mut traits = Traits::empty();
        traits.set(Traits::MAPPABLE, memory.is_mappable());
        traits.set(Traits::WORD_ATOMICS, hints.word_atomics);
        let mut registration = None;
        let state = &mut *team.engine().lock();
        if let Some(network) =
            state.board.network.as_mut().filter(|_| neighbours.len() < team.size())
        {
            let has_atomics =
                Table::network(team.runtime().settings(), network.limits()).fabric_atomics;
            traits.set(
                Traits::FABRIC_ATOMICS,
                hints.word_atomics && has_atomics && flavor != Flavor::Dynamic,
            );
            if memory.size > 0 {
                // SAFETY: the memory outlives the part, which holds the registration.
                let made =
                    unsafe { network.cache.register(memory.base(), memory.size, Rights::Remote)? };
                memory = memory.registered(registration.insert(made));
            } else if flavor == Flavor::Dynamic {
                memory = memory.known_as(network.anchor);
            }
        }
        let notifications = hints.notifications as u32;
        let description = Description { memory, control: place, disp_unit, slot: 0, notifications };
        let exposure =
            Exposure::new(name, description, control.clone(), flavor == Flavor::Dynamic, processes);
        Ok(Part {
            team: team.clone(),
            name,
            number: team.runtime().next_window_number(),
            flavor,
            hints,
            traits,
            description: state.protocols.exposures.open(exposure),
            control,
            neighbours,
            position,
            descriptions: Vec::new(),
            common,
            unmapped_regions: 0.into(),
            registration,
            holdings,
        })
    }
}

/// Describes the first `size` bytes of a block.
fn describe_block(block: &Block, size: usize) -> Memory {
    Memory::new(block.base(), size, Some(block.place()))
}
