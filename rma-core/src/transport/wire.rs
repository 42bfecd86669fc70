//! The two ways in which a channel's messages travel.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable, bytes_of};
use rma_fabric::{Limits, Peer, Posted, Result};
use rma_shm::{Neighbour, Sender};

use super::reorder::Reorder;
use super::{ChannelId, Mark, Network};
use crate::directory::ProcessId;

/// Room in every message for the header and first run of a record, beyond a chunk of data.
pub(super) const HEADROOM: usize = 64;

/// The most data in one message on a ring: small enough to stay in the first-level cache.
pub(crate) const RING_CHUNK: usize = 16 << 10;

/// The most data that is better copied through a ring's batch than sent alone.
pub(crate) const RING_EAGER: usize = 512;

/// The size at which a batch for a ring is sent without waiting for more.
pub(super) const RING_BATCH: usize = 1536;

/// The most data in one message over a fabric: a multiple of every element's size.
pub(crate) fn chunk_size(limits: &Limits) -> usize {
    (limits.message_size - size_of::<Frame>() - HEADROOM) & !63
}

/// The most data that is better copied through a fabric's batch than sent alone.
#[inline]
pub(crate) fn net_eager(chunk_size: usize) -> usize {
    (chunk_size / 2).min(32 << 10)
}

/// What precedes a message on the network.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Frame {
    /// From the receiver's card.
    pub token: u64,
    pub source: ProcessId,
    /// The message's number, from 1. Number 0 has no body and needs no credit.
    pub sequence: u64,
    /// How many of the receiver's messages the sender has applied.
    pub applied: u64,
    /// The receiver is to answer once it has applied this many.
    pub wanted: u64,
}

pub(super) struct RingWire {
    pub sender: Sender,
    pub neighbour: Arc<Neighbour>,
    /// The neighbour's count of polls when last looked at.
    pub polls_seen: u64,
    /// Whether somebody is about to wait for the next message.
    pub asks: bool,
}

/// One peer across the network: sequence numbers, acknowledgements and credits.
pub(super) struct NetWire {
    /// Unknown until the peer's card arrives.
    pub address: Option<(Peer, u64)>,
    pub source: ProcessId,
    pub inbound: Reorder,
    posted: Mark,
    pub acknowledged: Mark,
    /// The last mark whose acknowledgement was asked for.
    asked: Mark,
    /// The last mark whose acknowledgement somebody here waits for.
    pub awaited: Mark,
    /// The mark that the peer has asked about, and the last one that it was told.
    peer_wants: Mark,
    reported: Mark,
}

impl NetWire {
    pub fn new(source: ProcessId) -> Self {
        let inbound = Reorder::default();
        Self {
            address: None,
            source,
            inbound,
            posted: 0,
            acknowledged: 0,
            asked: 0,
            awaited: 0,
            peer_wants: 0,
            reported: 0,
        }
    }

    #[inline]
    pub fn has_room(&self, network: &mut Network) -> bool {
        self.posted - self.acknowledged < network.credits && self.can_send(network)
    }

    #[inline]
    pub fn can_send(&self, network: &mut Network) -> bool {
        self.address.is_some() && network.bounce.has_free(&network.endpoint)
    }

    /// Takes in the acknowledgement and the request that every frame carries.
    #[inline]
    pub fn absorb(&mut self, frame: &Frame) {
        self.acknowledged = self.acknowledged.max(frame.applied.min(self.posted));
        self.peer_wants = self.peer_wants.max(frame.wanted);
    }

    /// Whether a frame must go even if there is no message, to acknowledge or to ask.
    #[inline]
    pub fn owes_frame(&self) -> bool {
        let unanswered = self.reported < self.peer_wants && self.peer_wants <= self.inbound.applied;
        unanswered
            || (self.asked.max(self.acknowledged) < self.awaited && self.awaited <= self.posted)
    }

    /// Sends a frame with a body of `len` bytes; an empty one takes no number. If the fabric does
    /// not take it now, the body is passed to `keep`.
    #[inline]
    pub fn send(
        &mut self,
        (network, channel): (&mut Network, ChannelId),
        len: usize,
        fill: impl FnOnce(&mut [u8]),
        keep: impl FnOnce(&[u8]),
    ) -> Result<Posted> {
        let (peer, token) = self.address.expect("the caller has checked `can_send`");
        let posted = self.posted + u64::from(len > 0);
        let settled = self.asked.max(self.acknowledged);
        // Asking at half the credits has them back before the other half is spent.
        let asks = posted - settled >= network.credits / 2 + network.credits % 2 && len > 0
            || (settled < self.awaited && self.awaited <= posted);
        let frame = Frame {
            token,
            source: self.source,
            sequence: if len > 0 { posted } else { 0 },
            applied: self.inbound.applied,
            wanted: if asks { posted } else { self.asked },
        };
        let write = |bytes: &mut [u8]| {
            let (head, body) = bytes.split_at_mut(size_of::<Frame>());
            head.copy_from_slice(bytes_of(&frame));
            fill(body);
        };
        let keep = |bytes: &[u8]| keep(&bytes[size_of::<Frame>()..]);
        let outcome = network.send((channel, peer), size_of::<Frame>() + len, write, keep)?;
        if outcome == Posted::Accepted {
            (self.posted, self.asked, self.reported) = (posted, frame.wanted, frame.applied);
        }
        Ok(outcome)
    }
}

pub(super) enum Wire {
    Ring(RingWire),
    Net(NetWire),
    /// The peer could not be reached at all, or has left.
    Cut,
}

impl Wire {
    /// Whether a message of `len` bytes can go now.
    #[inline]
    pub fn has_room(&mut self, network: Option<&mut Network>, len: usize) -> bool {
        match (self, network) {
            (Self::Ring(ring), _) => ring.sender.has_room(len),
            (Self::Net(net), Some(network)) => net.has_room(network),
            _ => false,
        }
    }

    /// Sends a message for which there is room. If it does not go after all, `keep` gets it.
    #[inline]
    pub fn send(
        &mut self,
        (network, channel): (Option<&mut Network>, ChannelId),
        len: usize,
        fill: impl FnOnce(&mut [u8]),
        keep: impl FnOnce(&[u8]),
    ) -> Result<Posted> {
        match (self, network) {
            (Self::Ring(ring), _) => {
                ring.sender.send(len, std::mem::take(&mut ring.asks), fill);
                ring.neighbour.presence().wake();
                Ok(Posted::Accepted)
            }
            (Self::Net(net), Some(network)) => net.send((network, channel), len, fill, keep),
            _ => unreachable!("this wire never has room"),
        }
    }
}
