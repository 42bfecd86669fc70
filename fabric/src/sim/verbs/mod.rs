//! A libibverbs with the manners of an mlx5 adapter.
//!
//! The seed picks a `model` of network. `library` and `queues` hold the C entry points, a `pair`
//! checks what it is told and given, and the `wire` carries requests out, as late and as much out
//! of order as InfiniBand allows.

pub mod library;
mod model;
mod objects;
mod pair;
mod queues;
mod wire;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use self::model::{Model, Port};
use self::pair::Pair;
use super::Counts;
use super::bell::Bell;
use super::bus::Span;
use super::regions::Rights;
use super::site::{Site, StationId};
use super::world::Handle;
use crate::verbs::sys;
use crate::{Fabric, Options, Result};

/// A right that only verbs tell apart from writing.
const REMOTE_ATOMIC: Rights = 16;

/// Turns a local key into the remote one and back, so that neither passes for the other.
const REMOTE_KEY: u32 = 0x5a5a_5a5a;

/// Opens the ibverbs back end on the station that this thread is opening.
pub fn open(options: &Options) -> Result<Box<dyn Fabric>> {
    let handle = Handle::opening();
    handle.enter(|world, station| world.verbs.plug_in(&mut world.site, station));
    let fabric = crate::verbs::open_with(&library::LIBRARY, options)?;
    // The back end's test of the adapter is not the caller's work.
    handle.enter(|world, station| {
        let counts = &mut world.site[station].counts;
        *counts = Counts { registered_bytes: counts.registered_bytes, ..Counts::default() };
    });
    Ok(fabric)
}

/// All the adapters of a network.
#[derive(Default)]
pub struct Adapters {
    model: Option<Model>,
    adapters: BTreeMap<StationId, Adapter>,
    /// By number, which is unique in the network and never used again.
    pairs: BTreeMap<u32, Pair>,
    last_number: u32,
}

/// One station's adapter, with the one completion queue and shared receive queue that it has.
struct Adapter {
    port: Port,
    ties: objects::Ties,
    completions: VecDeque<Completion>,
    completion_depth: usize,
    /// The address of the `ibv_cq`.
    completion_queue: usize,
    receives: VecDeque<Receive>,
    /// How many more receives fit. A slot returns when its completion is polled.
    receive_room: usize,
    /// Stations with a message that found no receive here.
    starved: BTreeSet<StationId>,
    /// The queue pairs that have unfinished requests.
    busy: BTreeSet<u32>,
    /// Asynchronous events, each with the address of its object, and their descriptor.
    events: VecDeque<(sys::ibv_event_type, usize)>,
    event_bell: Bell,
    /// Completion and asynchronous events that were taken and not acknowledged.
    unacknowledged: u32,
}

#[derive(Clone, Copy)]
struct Buffer {
    span: Span,
    key: u32,
}

#[derive(Clone, Copy)]
struct Receive {
    id: u64,
    buffer: Buffer,
}

#[derive(Clone, Copy)]
struct Completion {
    id: u64,
    pair: u32,
    status: sys::ibv_wc_status,
    of: Finished,
}

#[derive(Clone, Copy)]
enum Finished {
    /// Polling it frees the send queue up to this many requests from the first.
    Request(u64),
    Message(usize),
    Datagram(usize),
}

impl Adapters {
    fn plug_in(&mut self, site: &mut Site, station: StationId) {
        self.model.get_or_insert_with(|| Model::draw(&mut site.dice));
        let adapter = Adapter {
            port: Port::draw(&mut site.dice),
            ties: Default::default(),
            completions: VecDeque::new(),
            completion_depth: 0,
            completion_queue: 0,
            receives: VecDeque::new(),
            receive_room: 0,
            starved: BTreeSet::new(),
            busy: BTreeSet::new(),
            events: VecDeque::new(),
            event_bell: Bell::default(),
            unacknowledged: 0,
        };
        self.adapters.insert(station, adapter);
    }

    fn model(&self) -> Model {
        self.model.expect("the first adapter has drawn the model")
    }

    fn adapter(&mut self, station: StationId) -> &mut Adapter {
        self.adapters.get_mut(&station).expect("the station has an adapter")
    }

    fn pair(&mut self, number: u32) -> &mut Pair {
        self.pairs.get_mut(&number).expect("the queue pair has not been destroyed")
    }

    fn complete(&mut self, site: &mut Site, station: StationId, completion: Completion) {
        let adapter = self.adapter(station);
        if adapter.completions.len() == adapter.completion_depth {
            site.violation(station, "the completion queue has overrun");
            return adapter.raise(sys::IBV_EVENT_CQ_ERR, adapter.completion_queue);
        }
        adapter.completions.push_back(completion);
        site[station].bell.ring();
    }
}

impl Adapter {
    fn raise(&mut self, event: sys::ibv_event_type, object: usize) {
        self.events.push_back((event, object));
        self.event_bell.arm();
        self.event_bell.ring();
    }

    /// Work moves only inside calls, so senders that are asleep must come and try again.
    fn wake_starved(&mut self, site: &mut Site) {
        std::mem::take(&mut self.starved).into_iter().for_each(|sender| site[sender].bell.ring());
    }
}
