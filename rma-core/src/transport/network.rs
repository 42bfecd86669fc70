//! An engine's end of the network: its endpoint, buffers and credits.

use std::sync::Arc;

use rma_fabric::{Access, Fabric, Limits, Payload, Peer, Posted, Remote, Result, Work};
use rma_shm::Arena;

use super::ChannelId;
use crate::registration::{Cache, Endpoint, Pool, Slot};

/// The most buffers that each pool has where memory is pinned, which is often limited to 8 MiB.
const PINNED_BUFFERS: usize = 64;

/// Receive buffers are used in turn, so more than this would only pass through the cache.
const RECEIVE_MEMORY: usize = 2 << 20;

/// What a piece of posted work belongs to.
#[derive(Clone, Copy)]
pub(crate) enum Token {
    /// A message, and the buffer to free unless it went inline.
    Message(ChannelId, Option<Slot>),
    /// A pending operation of a route, as the protocols name it. Bit 63 is clear.
    Transfer(u64),
}

impl Token {
    const MESSAGE: u64 = 1 << 63;

    #[inline]
    pub fn encode(self) -> u64 {
        match self {
            Self::Message(channel, slot) => {
                let slot = slot.map_or(0, |slot| slot.0 + 1);
                Self::MESSAGE | u64::from(channel.0) << 32 | u64::from(slot)
            }
            Self::Transfer(ticket) => ticket,
        }
    }

    #[inline]
    pub fn decode(token: u64) -> Self {
        if token & Self::MESSAGE == 0 {
            return Self::Transfer(token);
        }
        let channel = ChannelId(((token & !Self::MESSAGE) >> 32) as u32);
        Self::Message(channel, (token as u32).checked_sub(1).map(Slot))
    }
}

pub(crate) struct Network {
    pub endpoint: Arc<Endpoint>,
    pub cache: Cache,
    /// For outgoing messages, and for small writes, reads and atomics.
    pub bounce: Pool,
    pub(super) receives: Pool,
    /// A byte that peers can read as long as the endpoint lasts, to flush their writes.
    pub anchor: Remote,
    /// How many messages may be unacknowledged at one peer.
    pub credits: u64,
    /// Posted work that has not completed.
    pub(super) in_flight: usize,
}

impl Network {
    /// Sets up buffers of at most `memory` bytes in all, for a job of `peers`.
    pub fn new(
        fabric: Box<dyn Fabric>,
        arena: Arc<Arena>,
        memory: usize,
        peers: usize,
    ) -> Result<Self> {
        let endpoint = Endpoint::new(fabric);
        let limits = &endpoint.limits;
        let affordable = (memory / 2 / limits.message_size).max(4);
        let buffers = if limits.pins_memory { affordable.min(PINNED_BUFFERS) } else { affordable };
        let depth = buffers.min(limits.receive_depth).min(64);
        let receives = depth.min((RECEIVE_MEMORY / limits.message_size).max(4));
        let mut network = Self {
            cache: Cache::new(endpoint.clone(), arena),
            bounce: Pool::new(&endpoint, 8, buffers)?,
            receives: Pool::new(&endpoint, receives, receives)?,
            anchor: endpoint.buffer(1, Access::Remote)?.1,
            credits: (affordable / peers.max(1)).min(depth / 4).max(2) as u64,
            in_flight: 0,
            endpoint,
        };
        while let Some(slot) = network.receives.take(&network.endpoint) {
            network.post_receive(slot)?;
        }
        Ok(network)
    }

    #[inline]
    pub fn limits(&self) -> &Limits {
        &self.endpoint.limits
    }

    pub(super) fn post_receive(&self, slot: Slot) -> Result<()> {
        let buffer = self.receives.buffer(slot, usize::MAX);
        // SAFETY: the endpoint owns the buffer, and it is read only after its event.
        unsafe { self.endpoint.fabric().post_receive(buffer, slot.0.into()) }
    }

    /// Posts work.
    ///
    /// # Safety
    /// As [`Fabric::post`].
    #[inline]
    pub unsafe fn post(
        &mut self,
        peer: Peer,
        work: Work,
        token: Token,
        more: bool,
    ) -> Result<Posted> {
        // SAFETY: the caller's obligation is passed on.
        let posted = unsafe { self.endpoint.fabric().post(peer, work, token.encode(), more)? };
        self.in_flight += usize::from(posted == Posted::Accepted);
        Ok(posted)
    }

    /// Sends the `len` bytes that `fill` writes into a bounce buffer, of which one must be free.
    /// If the fabric does not take them now, they are passed to `keep`.
    #[inline]
    pub(super) fn send(
        &mut self,
        (channel, peer): (ChannelId, Peer),
        len: usize,
        fill: impl FnOnce(&mut [u8]),
        keep: impl FnOnce(&[u8]),
    ) -> Result<Posted> {
        let slot = self.bounce.take(&self.endpoint).expect("a bounce buffer is free");
        let buffer = self.bounce.buffer(slot, len);
        // SAFETY: the slot is ours until it is posted or given back.
        fill(unsafe { std::slice::from_raw_parts_mut(buffer.base, buffer.len) });
        // SAFETY: as above; the fabric only reads it.
        let bytes = unsafe { std::slice::from_raw_parts(buffer.base, buffer.len) };
        let (payload, lent) = match len <= self.limits().inline_size {
            true => (Payload::Inline(bytes), None),
            false => (Payload::Buffer(buffer), Some(slot)),
        };
        // SAFETY: a lent slot is given back only by its completion.
        let posted =
            unsafe { self.post(peer, Work::Send(payload), Token::Message(channel, lent), false) };
        if matches!(posted, Ok(Posted::Again)) {
            keep(bytes);
        }
        if lent.is_none() || !matches!(posted, Ok(Posted::Accepted)) {
            self.bounce.give_back(slot);
        }
        posted
    }

    /// Whether posted work has yet to complete.
    pub fn is_busy(&self) -> bool {
        self.in_flight > 0
    }
}
