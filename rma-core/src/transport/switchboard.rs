//! All of an engine's channels: opening them, and sending on them.

use std::sync::Arc;

use bytemuck::bytes_of;
use foldhash::HashMap;
use rma_fabric::Peer;

use super::wire::{NetWire, RING_CHUNK, RingWire, Wire, chunk_size};
use super::{Channel, ChannelId, Mark, Network};
use crate::directory::{Card, Directory, ProcessId};
use crate::error::{Error, Result};

/// The sending side.
pub(crate) struct Switchboard {
    pub card: Card,
    pub directory: Arc<Directory>,
    pub network: Option<Network>,
    ring_capacity: usize,
    pub(super) channels: Vec<Channel>,
    by_id: HashMap<ProcessId, ChannelId>,
    by_process: HashMap<u32, ChannelId>,
    pub(super) by_peer: HashMap<Peer, ChannelId>,
    /// Channels with something to send.
    due: Vec<ChannelId>,
    /// Rings with messages that their reader may not have seen.
    unconfirmed: Vec<ChannelId>,
    /// Rings that may be waiting for an answer.
    pub(super) asking: Vec<ChannelId>,
}

impl Switchboard {
    pub fn new(card: Card, directory: Arc<Directory>, ring_capacity: usize) -> Self {
        Self {
            card,
            directory,
            network: None,
            ring_capacity,
            channels: Vec::new(),
            by_id: HashMap::default(),
            by_process: HashMap::default(),
            by_peer: HashMap::default(),
            due: Vec::new(),
            unconfirmed: Vec::new(),
            asking: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn channel(&mut self, id: ChannelId) -> &mut Channel {
        &mut self.channels[id.0 as usize]
    }

    pub fn channels(&self) -> impl ExactSizeIterator<Item = ChannelId> + use<> {
        (0..self.channels.len() as u32).map(ChannelId)
    }

    pub fn messages(&self) -> u64 {
        self.channels.iter().map(Channel::messages).sum()
    }

    /// The channel to a process, opened on first use.
    #[inline]
    pub fn channel_to(&mut self, process: u32) -> Result<ChannelId> {
        match self.by_process.get(&process) {
            Some(&channel) => Ok(channel),
            None => self.dial(process),
        }
    }

    #[cold]
    fn dial(&mut self, process: u32) -> Result<ChannelId> {
        let channel = self.open(&self.directory.card(process)?);
        self.by_process.insert(process, channel);
        Ok(channel)
    }

    /// The channel to the engine that `card` describes. If it cannot be reached, that is lost.
    pub(super) fn open(&mut self, card: &Card) -> ChannelId {
        if card.node != self.card.node {
            let id = self.net_channel(card.id);
            if let Err(error) = self.connect(id, card) {
                self.channel(id).lose(error);
            }
            return id;
        }
        if let Some(&id) = self.by_id.get(&card.id) {
            return id;
        }
        let chunks = self.ring_capacity / RING_CHUNK - 2;
        match self.open_ring(card) {
            Ok(ring) => self.add(card.id, Wire::Ring(ring), RING_CHUNK, chunks),
            Err(error) => {
                let id = self.add(card.id, Wire::Cut, RING_CHUNK, chunks);
                self.channel(id).lose(error.reason());
                id
            }
        }
    }

    fn open_ring(&self, card: &Card) -> Result<RingWire> {
        let neighbour = self.directory.neighbour(card)?;
        let waiting = self.directory.first_contact(card);
        let sender = neighbour.open_ring(self.ring_capacity, bytes_of(&self.card), waiting);
        let sender = sender.map_err(|cause| Error::system("open a ring to it", cause))?;
        Ok(RingWire { sender, neighbour, polls_seen: 0, asks: false })
    }

    fn add(
        &mut self,
        process: ProcessId,
        wire: Wire,
        chunk_size: usize,
        chunks: usize,
    ) -> ChannelId {
        let id = ChannelId(self.channels.len() as u32);
        self.channels.push(Channel::new(id, process, wire, chunk_size, chunks));
        self.by_id.insert(process, id);
        id
    }

    /// The channel to an engine on another node. Its first message introduces this one.
    pub(super) fn net_channel(&mut self, process: ProcessId) -> ChannelId {
        if let Some(&id) = self.by_id.get(&process) {
            return id;
        }
        let sizes = |network: &Network| (chunk_size(network.limits()), network.credits as usize);
        let (chunk_size, chunks) = self.network.as_ref().map_or((RING_CHUNK, 1), sizes);
        let id = self.add(process, Wire::Net(NetWire::new(self.card.id)), chunk_size, chunks);
        let card = self.card;
        self.send(id, size_of::<Card>(), true, |body| body.copy_from_slice(bytes_of(&card)));
        id
    }

    fn connect(&mut self, id: ChannelId, card: &Card) -> Result<()> {
        let peer = self.fabric_peer(card)?;
        self.by_peer.insert(peer, id);
        if let Wire::Net(net) = &mut self.channel(id).wire {
            net.address = Some((peer, card.token));
        }
        Ok(())
    }

    /// The fabric's name for an engine, which may be on this node.
    pub fn fabric_peer(&mut self, card: &Card) -> Result<Peer> {
        let network = self.network.as_ref().ok_or_else(|| card.id.lost("no network is open"))?;
        Ok(network.endpoint.fabric().connect(card.fabric_address())?)
    }

    /// Whether [`send`](Self::send) can take a record now without building a backlog.
    #[inline(always)]
    pub fn is_ready(&mut self, id: ChannelId, len: usize, alone: bool) -> bool {
        self.channels[id.0 as usize].is_ready(self.network.as_mut(), len, alone)
    }

    /// Adds the `len` bytes that `fill` writes to the batch, or sends them `alone`.
    #[inline(always)]
    pub fn send(
        &mut self,
        id: ChannelId,
        len: usize,
        alone: bool,
        fill: impl FnOnce(&mut [u8]),
    ) -> Mark {
        let channel = &mut self.channels[id.0 as usize];
        if alone {
            channel.send_alone(self.network.as_mut(), len, fill);
        } else {
            fill(channel.append(self.network.as_mut(), len));
            if channel.batch_is_ripe() {
                channel.pump(None);
            }
        }
        if !channel.listed_due && channel.is_due() {
            self.list_due(id);
        }
        self.urge(id)
    }

    /// Sends what `add` batches at once. If it can leave, no neighbour is woken for its sake.
    #[inline]
    pub fn send_quietly(&mut self, id: ChannelId, add: impl FnOnce(&mut Self)) {
        let urgent = self.channel(id).urgent;
        add(self);
        self.pump(id);
        if !self.channel(id).has_unsent() {
            self.channel(id).urgent = urgent;
        }
    }

    #[inline]
    pub(super) fn list_due(&mut self, id: ChannelId) {
        if !std::mem::replace(&mut self.channel(id).listed_due, true) {
            self.due.push(id);
        }
    }

    /// Has a neighbour woken for all that it has not read, which ends at the mark returned.
    #[inline(always)]
    pub fn urge(&mut self, id: ChannelId) -> Mark {
        let channel = &mut self.channels[id.0 as usize];
        channel.urgent = channel.mark();
        if channel.is_on_node() && !std::mem::replace(&mut channel.listed_unconfirmed, true) {
            self.unconfirmed.push(id);
        }
        channel.urgent
    }

    /// Has the peer say when it has applied everything up to `mark`, as a ring always does.
    #[inline]
    pub fn request_acknowledgement(&mut self, id: ChannelId, mark: Mark) {
        let channel = self.channel(id);
        if let Wire::Net(net) = &mut channel.wire {
            net.awaited = net.awaited.max(mark);
            self.list_due(id);
        }
    }

    /// Has a neighbour answer the next message in the fastest way, which costs it a little.
    #[inline]
    pub fn expect_wait(&mut self, id: ChannelId) {
        let channel = &mut self.channels[id.0 as usize];
        if let Wire::Ring(ring) = &mut channel.wire {
            ring.asks = true;
            if !std::mem::replace(&mut channel.listed_asking, true) {
                self.asking.push(id);
            }
        }
    }

    /// Sends what one channel has gathered.
    #[inline]
    pub fn pump(&mut self, id: ChannelId) {
        self.channels[id.0 as usize].pump(self.network.as_mut());
    }

    /// Sends what every channel has gathered.
    #[inline]
    pub fn pump_all(&mut self) {
        if !self.due.is_empty() {
            self.pump_due();
        }
    }

    fn pump_due(&mut self) {
        self.due.retain(|id| {
            let channel = &mut self.channels[id.0 as usize];
            channel.pump(self.network.as_mut());
            channel.listed_due = channel.is_due();
            channel.listed_due
        });
    }

    /// Wakes the helper of each neighbour that has unread messages and has not polled since the
    /// last call.
    pub fn nudge(&mut self) {
        self.unconfirmed.retain(|id| {
            let channel = &mut self.channels[id.0 as usize];
            channel.listed_unconfirmed =
                channel.lost.is_none() && !channel.has_applied(channel.urgent);
            if let (true, Wire::Ring(ring)) = (channel.listed_unconfirmed, &mut channel.wire) {
                let presence = ring.neighbour.presence();
                if !presence.has_polled(&mut ring.polls_seen) {
                    presence.ring_doorbell();
                }
            }
            channel.listed_unconfirmed
        });
    }

    /// Starts finding out whether the peer still exists; if not, the channel will be lost.
    pub fn probe(&mut self, id: ChannelId) {
        let channel = &mut self.channels[id.0 as usize];
        match (&channel.wire, &self.network) {
            _ if channel.lost.is_some() => {}
            (Wire::Ring(ring), _) if ring.neighbour.has_ended() => {
                channel.lose(crate::directory::ENDED)
            }
            (Wire::Net(NetWire { address: Some((peer, _)), .. }), Some(network)) => {
                network.endpoint.fabric().probe(*peer);
            }
            _ => {}
        }
    }

    /// Whether the peer will have all that was sent even if this process ends now. If that needs
    /// its word, asks for it.
    pub fn is_settled(&mut self, id: ChannelId) -> bool {
        let mark = self.channel(id).mark();
        self.request_acknowledgement(id, mark);
        let channel = self.channel(id);
        channel.lost.is_some()
            || (!channel.is_due() && (channel.is_on_node() || channel.has_applied(mark)))
    }

    /// Whether anything has yet to leave.
    pub fn has_unsent(&self) -> bool {
        !self.due.is_empty() || self.network.as_ref().is_some_and(Network::is_busy)
    }

    /// Whether a neighbour may have to be woken for messages that have left.
    pub fn has_unconfirmed(&self) -> bool {
        !self.unconfirmed.is_empty()
    }
}
