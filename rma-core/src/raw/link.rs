//! What an origin knows of one target, resolved when it is first needed.

use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use rma_data::Vectors;
use rma_fabric::Peer;
use rma_shm::{Block, Counter, Holder, Neighbour, Presence, SeatHint, Stripes};

use super::dynamic::Regions;
use super::early::Posts;
use super::part::{Part, Traits};
use super::{Access, Flavor};
use crate::dispatch::Table;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::origin::Lane;
use crate::protocol::record::Kind;
use crate::protocol::{Control, Description, Memory, RouteId, Signals, Site};
use crate::registration::Endpoint;

/// One target. An operation on mapped memory reads only the first cache line.
#[repr(C, align(64))]
pub(super) struct Link {
    /// The stamp of the epoch in which the target may be accessed.
    pub open: AtomicU64,
    /// How many bytes inlined code may access: 0 unless that is all there is to do.
    pub inline_size: usize,
    /// The displacement unit for those bytes. Times their number, it is an `isize`.
    pub inline_unit: usize,
    base: *mut u8,
    stripes: NonNull<Stripes>,
    seat: SeatHint,
    pid: u32,
    vectors: Vectors,
    /// Whether accumulates on words take atomic instructions.
    pub word_atomics: bool,
    busy: AtomicBool,
    /// How this rank holds the target's lock, from the start of `lock` to the end of `unlock`.
    pub hold: AtomicU8,
    /// Whether the target is an origin of this rank's exposure epoch.
    pub is_origin: AtomicBool,
    /// Whether loads and stores are all there is to an operation on mapped memory.
    pub is_plain: bool,
    /// See [`Lane::inject_size`].
    pub inject_size: AtomicUsize,
    pub rank: usize,
    /// The address of `base` in the target.
    owner: usize,
    /// The exposure and access epochs that this rank has opened with the target.
    pub posts: AtomicU64,
    pub starts: AtomicU64,
    pub awaited: Posts,
    /// `None` if the target is on another node.
    pub near: Option<Near>,
    way: OnceLock<Way>,
    pub regions: Regions,
}

// SAFETY: the pointers lead into mappings that the link or its window keeps, and that belong to the
// process. All else is atomics or has its own lock.
unsafe impl Send for Link {}
// SAFETY: as above.
unsafe impl Sync for Link {}

/// A target on this node, which may be this rank.
pub(super) struct Near {
    pub description: Description,
    /// Its position among the window's neighbours.
    pub position: usize,
    pub control: Control,
    pub presence: Arc<Presence>,
    /// `None` if it is this rank.
    pub neighbour: Option<Arc<Neighbour>>,
    /// Its memory in this process.
    pub mapped: Option<*mut u8>,
    _mapping: Option<Block>,
}

/// The way to a target by messages and over the fabric.
pub(super) struct Way {
    pub engine: Arc<Engine>,
    pub route: RouteId,
    /// The endpoint and its name for the target, if the fabric leads there.
    pub fabric: Option<(Arc<Endpoint>, Peer)>,
    pub table: Table,
    pub description: Description,
    /// How many regions a target on another node has revoked.
    pub generation: Arc<Counter>,
}

impl Drop for Way {
    fn drop(&mut self) {
        self.engine.lock().protocols.routes.close(self.route);
    }
}

impl Near {
    fn new(part: &Part, rank: usize, position: usize) -> Result<Self> {
        let description = part.descriptions[position];
        let (directory, memory) = (part.team.runtime().directory(), description.memory);
        let (neighbour, presence, control) = if position == part.position {
            (None, part.engine().presence().clone(), part.control.clone())
        } else {
            let neighbour = directory.neighbour(&directory.card(part.team.process(rank)?)?)?;
            let counts = part.flavor.counts(&part.neighbours, description.notifications as usize);
            let block = neighbour.map(description.control, counts.layout().size());
            let control = Control::new(block.map_err(cannot_map)?, counts);
            (Some(neighbour.clone()), neighbour.presence().clone(), control)
        };
        let mut near = Self {
            description,
            position,
            control,
            presence,
            neighbour,
            mapped: None,
            _mapping: None,
        };
        (near.mapped, near._mapping) = match &part.common {
            Some(common) => (
                common
                    .segment
                    .range(memory.place.offset as usize, memory.size)
                    .map(NonNull::as_ptr),
                None,
            ),
            None if part.flavor == Flavor::Dynamic => (None, None),
            None => near.map(&memory)?,
        };
        Ok(near)
    }

    /// The signals from this rank to the target, and those back.
    #[inline]
    pub fn signals<'a>(&'a self, part: &'a Part) -> (&'a Signals, &'a Signals) {
        if self.position < part.position {
            let [back, out] = &self.control.seat(part.position).signals;
            return (out, back);
        }
        let [out, back] = &part.control.seat(self.position).signals;
        (out, if self.position == part.position { out } else { back })
    }

    /// Where some of the target's memory is in this process, and what keeps it there.
    pub fn map(&self, memory: &Memory) -> Result<(Option<*mut u8>, Option<Block>)> {
        match &self.neighbour {
            None => Ok((Some(memory.base()), None)),
            Some(neighbour) if memory.place.is_shared() => {
                let block = neighbour.map(memory.place, memory.size).map_err(cannot_map)?;
                Ok((Some(block.base()), Some(block)))
            }
            Some(_) => Ok(((memory.size == 0).then(null_mut), None)),
        }
    }
}

fn cannot_map(cause: std::io::Error) -> Error {
    Error::system("map a neighbour's memory", cause)
}

impl Link {
    fn new(part: &Part, rank: usize) -> Result<Self> {
        part.team.process(rank)?;
        let near = part
            .neighbours
            .rank_of(rank as u32)
            .map(|position| Near::new(part, rank, position))
            .transpose()?;
        let Description { memory, disp_unit, .. } =
            near.as_ref().map_or_default(|near| near.description);
        let mapped = near.as_ref().and_then(|near| near.mapped);
        let is_plain =
            !part.engine().settings().stats && !part.traits.contains(Traits::FABRIC_ATOMICS);
        let is_inline = mapped.is_some()
            && is_plain
            && isize::try_from(memory.size.saturating_mul(disp_unit)).is_ok();
        let presence = near.as_ref().map_or(part.engine().presence(), |near| &near.presence);
        Ok(Self {
            open: AtomicU64::new(0),
            inline_size: if is_inline { memory.size } else { 0 },
            inline_unit: disp_unit,
            base: mapped.unwrap_or_default(),
            owner: memory.address,
            seat: SeatHint::default(),
            stripes: presence.stripes().into(),
            pid: part.engine().pid,
            vectors: Vectors::widest(),
            word_atomics: part.traits.contains(Traits::WORD_ATOMICS),
            busy: AtomicBool::new(false),
            hold: AtomicU8::new(0),
            is_origin: AtomicBool::new(false),
            is_plain,
            inject_size: AtomicUsize::new(0),
            rank,
            posts: AtomicU64::new(0),
            starts: AtomicU64::new(0),
            awaited: Posts::default(),
            near,
            way: OnceLock::new(),
            regions: Regions::default(),
        })
    }

    /// The way to the target, if one has been opened.
    #[inline(always)]
    pub fn used_way(&self) -> Option<&Way> {
        self.way.get()
    }

    /// Whether a flush has anything to wait for.
    #[inline(always)]
    pub fn is_busy(&self) -> bool {
        self.busy.load(Ordering::Acquire)
    }

    /// The byte at `base` here, which is at `owner` in the target.
    #[inline(always)]
    pub fn site(&self, base: *mut u8, owner: usize, words: bool) -> Site<'_> {
        // SAFETY: the presence is kept by `near`, or by the engine that the window keeps.
        let stripes = unsafe { self.stripes.as_ref() };
        let (holder, vectors) = (Holder::thread(self.pid), self.vectors);
        Site {
            base,
            owner,
            stripes,
            holder,
            seat: Some(&self.seat),
            vectors,
            words,
            replies: false,
        }
    }

    /// Byte `at` of the first [`inline_size`](Self::inline_size).
    #[inline(always)]
    pub fn inline_site(&self, at: usize, words: bool) -> Site<'_> {
        self.site(self.base.wrapping_add(at), self.owner.wrapping_add(at), words)
    }
}

impl Access {
    #[inline(always)]
    pub(super) fn link(&self, rank: usize) -> Result<&Link> {
        match self.links.get(rank) {
            Some(link) => Ok(link),
            None => self.add_link(rank),
        }
    }

    #[cold]
    fn add_link(&self, rank: usize) -> Result<&Link> {
        Ok(self.links.add(Link::new(&self.part, rank)?))
    }

    #[inline]
    pub(super) fn description<'a>(&self, link: &'a Link) -> Result<&'a Description> {
        match &link.near {
            Some(near) => Ok(&near.description),
            None => Ok(&self.way(link)?.description),
        }
    }

    #[inline]
    pub(super) fn way<'a>(&self, link: &'a Link) -> Result<&'a Way> {
        match link.way.get() {
            Some(way) => Ok(way),
            None => self.open_way(link),
        }
    }

    #[inline]
    pub(super) fn lane<'a>(&'a self, link: &'a Link, way: &'a Way) -> Lane<'a> {
        Lane {
            engine: &way.engine,
            route: way.route,
            window: self,
            target: link.rank,
            busy: &link.busy,
            inject_size: &link.inject_size,
        }
    }

    /// The lane to a target, if one has been opened.
    #[inline]
    pub(super) fn used_lane<'a>(&'a self, link: &'a Link) -> Option<Lane<'a>> {
        link.way.get().map(|way| self.lane(link, way))
    }

    /// The lane to a target, if a flush has anything to wait for there.
    #[inline]
    pub(super) fn busy_lane<'a>(&'a self, link: &'a Link) -> Option<Lane<'a>> {
        if link.is_busy() { self.used_lane(link) } else { None }
    }

    #[cold]
    fn open_way<'a>(&self, link: &'a Link) -> Result<&'a Way> {
        let (engine, process) = (self.engine()?, self.team().process(link.rank)?);
        let fabric_atomics = self.part.traits.contains(Traits::FABRIC_ATOMICS);
        let card = engine.commons.directory.card(process)?;
        let mut way = {
            let state = &mut *engine.lock();
            let channel = state.board.channel_to(process)?;
            let peer = (link.near.is_none() || fabric_atomics)
                .then(|| state.board.fabric_peer(&card))
                .transpose()?;
            let mut table = match &state.board.network {
                Some(network) if link.near.is_none() => {
                    Table::network(engine.settings(), network.limits())
                }
                _ => Table::node(engine.settings()),
            };
            table.fabric_atomics = fabric_atomics;
            let route = state.protocols.routes.open(channel, peer);
            let generation = state.protocols.routes[route].generation.clone();
            Way {
                engine: engine.clone(),
                route,
                fabric: state.board.network.as_ref().map(|it| it.endpoint.clone()).zip(peer),
                table,
                description: Description::default(),
                generation,
            }
        };
        way.description = match &link.near {
            Some(near) => near.description,
            None => self.lane(link, &way).ask(Kind::Describe, self.part.name, 0)?,
        };
        let first = way.description.memory.remote(0);
        let mut state = engine.lock();
        let route = &mut state.protocols.routes[way.route];
        (route.slot, route.read_back) = (way.description.slot, first.unwrap_or_default());
        route.echoed = (self.part.flavor == Flavor::Dynamic).then_some(0);
        drop(state);
        Ok(link.way.get_or_init(|| way))
    }
}
