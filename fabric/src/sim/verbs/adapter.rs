//! One adapter: its receives, completions and events.

use std::collections::{BTreeSet, VecDeque};

use super::model::Port;
use super::ties::Ties;
use crate::sim::bell::Bell;
use crate::sim::site::{Site, StationId};
use crate::sim::span::Span;
use crate::verbs::sys;

/// Turns a local key into the remote one and back, so that neither passes for the other.
pub const REMOTE_KEY: u32 = 0x5a5a_5a5a;

/// One station's adapter, with the one completion queue and shared receive queue that it has.
pub struct Adapter {
    station: StationId,
    pub port: Port,
    pub ties: Ties,
    pub completions: VecDeque<Completion>,
    pub completion_depth: usize,
    /// The address of the `ibv_cq`.
    pub completion_queue: usize,
    pub receives: VecDeque<Receive>,
    /// How many more receives fit. A slot returns when its completion is polled.
    pub receive_room: usize,
    /// Stations with a message that found no receive here.
    pub starved: BTreeSet<StationId>,
    /// The queue pairs that have unfinished requests.
    pub busy: BTreeSet<u32>,
    /// Asynchronous events, each with the address of its object, and their descriptor.
    pub events: VecDeque<(sys::ibv_event_type, usize)>,
    pub event_bell: Bell,
    /// Completion and asynchronous events that were taken and not acknowledged.
    pub unacknowledged: u32,
}

#[derive(Clone, Copy)]
pub struct Buffer {
    pub span: Span,
    pub key: u32,
}

#[derive(Clone, Copy)]
pub struct Receive {
    pub id: u64,
    pub buffer: Buffer,
}

#[derive(Clone, Copy)]
pub struct Completion {
    pub id: u64,
    pub pair: u32,
    pub status: sys::ibv_wc_status,
    pub of: Finished,
}

#[derive(Clone, Copy)]
pub enum Finished {
    /// Polling it frees the send queue up to this many requests from the first.
    Request(u64),
    Message(usize),
    Datagram(usize),
}

impl Adapter {
    pub fn new(station: StationId, port: Port) -> Self {
        Self {
            station,
            port,
            ties: Ties::default(),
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
        }
    }

    pub fn complete(&mut self, site: &mut Site, completion: Completion) {
        if self.completions.len() == self.completion_depth {
            site.violation(self.station, "the completion queue has overrun");
            return self.raise(sys::IBV_EVENT_CQ_ERR, self.completion_queue);
        }
        self.completions.push_back(completion);
        site[self.station].bell.ring();
    }

    pub fn raise(&mut self, event: sys::ibv_event_type, object: usize) {
        self.events.push_back((event, object));
        self.event_bell.arm();
        self.event_bell.ring();
    }

    /// Work moves only inside calls, so senders that are asleep must come and try again.
    pub fn wake_starved(&mut self, site: &mut Site) {
        std::mem::take(&mut self.starved).into_iter().for_each(|sender| site[sender].bell.ring());
    }
}
