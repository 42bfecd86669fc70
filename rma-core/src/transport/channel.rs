//! The outgoing messages for one peer.
//!
//! Small records gather in a batch. Whatever cannot leave yet waits in a backlog, so that replying
//! never blocks; callers that can wait keep the backlog empty by asking [`Channel::is_ready`] first.

use std::collections::VecDeque;

use rma_fabric::{Posted, Result};
use rma_shm::{Answer, Neighbour};

use super::Network;
use super::wire::{HEADROOM, RING_BATCH, RING_EAGER, Wire, net_eager};
use crate::directory::ProcessId;

/// The number of a channel in its engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ChannelId(pub u32);

/// A point in a channel's stream: the number of messages up to it.
pub(crate) type Mark = u64;

pub(crate) struct Channel {
    id: ChannelId,
    pub process: ProcessId,
    pub(super) wire: Wire,
    /// The most data in one message.
    pub chunk_size: usize,
    /// How many bytes of replies the peer can have under way to us without building a backlog.
    pub reply_window: usize,
    /// The open batch is the first `batched` bytes.
    batch: Vec<u8>,
    batched: usize,
    backlog: VecDeque<Vec<u8>>,
    /// Messages sent or in the backlog.
    closed: Mark,
    /// The last message that a neighbour has to be woken for.
    pub(super) urgent: Mark,
    /// The last message that no answer on the line for questions may overtake.
    pub precedes_answers: Mark,
    /// Why nothing more can be sent.
    pub lost: Option<String>,
    /// Which of the switchboard's lists have this channel.
    pub(super) listed_due: bool,
    pub(super) listed_unconfirmed: bool,
    pub(super) listed_asking: bool,
}

impl Channel {
    pub(super) fn new(
        id: ChannelId,
        process: ProcessId,
        wire: Wire,
        chunk_size: usize,
        chunks: usize,
    ) -> Self {
        Self {
            id,
            process,
            wire,
            chunk_size,
            reply_window: chunks * chunk_size,
            batch: Vec::new(),
            batched: 0,
            backlog: VecDeque::new(),
            closed: 0,
            urgent: 0,
            precedes_answers: 0,
            lost: None,
            listed_due: false,
            listed_unconfirmed: false,
            listed_asking: false,
        }
    }

    /// The point just after everything appended so far.
    #[inline(always)]
    pub fn mark(&self) -> Mark {
        self.closed + u64::from(self.batched > 0)
    }

    pub(super) fn messages(&self) -> u64 {
        self.closed
    }

    /// Whether the peer has applied everything up to `mark`.
    #[inline]
    pub fn has_applied(&mut self, mark: Mark) -> bool {
        match &mut self.wire {
            Wire::Ring(ring) => ring.sender.has_handled(mark),
            Wire::Net(net) => net.acknowledged >= mark,
            Wire::Cut => mark == 0,
        }
    }

    /// The peer, if it is on this node.
    #[inline]
    pub fn neighbour(&self) -> Option<&Neighbour> {
        if let Wire::Ring(ring) = &self.wire { Some(&ring.neighbour) } else { None }
    }

    #[inline(always)]
    pub fn is_on_node(&self) -> bool {
        matches!(self.wire, Wire::Ring(_))
    }

    /// The most data that is better copied through the batch than sent alone.
    #[inline]
    pub fn largest_batched(&self) -> usize {
        if self.is_on_node() { RING_EAGER } else { net_eager(self.chunk_size) }
    }

    #[inline(always)]
    fn fits_batch(&self, len: usize) -> bool {
        self.batched + len <= self.chunk_size + HEADROOM
    }

    /// Whether a record of `len` bytes can be added, to the batch or `alone`, without a backlog.
    #[inline(always)]
    pub(super) fn is_ready(
        &mut self,
        network: Option<&mut Network>,
        len: usize,
        alone: bool,
    ) -> bool {
        if !alone && self.fits_batch(len) && self.backlog.is_empty() {
            return self.lost.is_none();
        }
        self.clears(network, len, alone)
    }

    #[inline(never)]
    fn clears(&mut self, mut network: Option<&mut Network>, len: usize, alone: bool) -> bool {
        self.pump(network.as_deref_mut());
        self.lost.is_none() && !self.has_unsent() && (!alone || self.wire.has_room(network, len))
    }

    /// Adds `len` bytes to the batch, for the caller to fill.
    #[inline(always)]
    pub(super) fn append(&mut self, network: Option<&mut Network>, len: usize) -> &mut [u8] {
        if self.batched + len > self.batch.len() {
            self.make_room(network, len);
        }
        self.batched += len;
        &mut self.batch[self.batched - len..self.batched]
    }

    #[cold]
    fn make_room(&mut self, network: Option<&mut Network>, len: usize) {
        if !self.fits_batch(len) {
            self.close_batch(network);
        }
        let needed = (self.batched + len).max(size_of::<Answer>());
        let capacity = needed.next_power_of_two().min(self.chunk_size + HEADROOM).max(needed);
        self.batch.resize(capacity.max(self.batch.len()), 0);
    }

    /// Whether the batch should leave now, so that the peer works on it while the next is filled.
    /// That pays on a ring, where a message costs next to nothing.
    #[inline(always)]
    pub(super) fn batch_is_ripe(&self) -> bool {
        self.batched >= RING_BATCH && self.is_on_node()
    }

    /// Sends `len` bytes as a message of their own, written in place if there is room.
    #[inline]
    pub(super) fn send_alone(
        &mut self,
        mut network: Option<&mut Network>,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) {
        if self.batched > 0 {
            self.close_batch(network.as_deref_mut());
        }
        self.closed += 1;
        if self.backlog.is_empty() && self.wire.has_room(network.as_deref_mut(), len) {
            let keep = |body: &[u8]| self.backlog.push_back(body.to_vec());
            let posted = self.wire.send((network, self.id), len, fill, keep);
            self.went(posted);
        } else {
            let mut body = vec![0; len];
            fill(&mut body);
            self.backlog.push_back(body);
        }
    }

    /// Moves the batch, which holds nothing but replies, into `answer` if it fits. Returns its length.
    #[inline]
    pub(super) fn answer_with_batch(&mut self, answer: &mut Answer) -> usize {
        match self.batch.first_chunk() {
            Some(start) if self.batched <= answer.len() && self.backlog.is_empty() => {
                *answer = *start;
                // No message will ever reach the batch's mark, for which the peer would be woken.
                self.urgent = self.urgent.min(self.closed);
                std::mem::take(&mut self.batched)
            }
            _ => 0,
        }
    }

    fn close_batch(&mut self, network: Option<&mut Network>) {
        self.pump(network);
        if self.batched > 0 {
            self.backlog.push_back(self.batch[..self.batched].to_vec());
            (self.closed, self.batched) = (self.closed + 1, 0);
        }
    }

    /// Sends as much as there is room for.
    #[inline]
    pub(super) fn pump(&mut self, network: Option<&mut Network>) {
        if self.is_due() {
            self.send_due(network);
        }
    }

    fn send_due(&mut self, mut network: Option<&mut Network>) {
        if self.lost.is_some() {
            (self.closed, self.batched) = (self.mark(), 0);
            return self.backlog.clear();
        }
        while self.has_unsent() {
            let body = self.backlog.front().map_or(&self.batch[..self.batched], Vec::as_slice);
            if !self.wire.has_room(network.as_deref_mut(), body.len()) {
                break;
            }
            let fill = |bytes: &mut [u8]| bytes.copy_from_slice(body);
            let posted =
                self.wire.send((network.as_deref_mut(), self.id), body.len(), fill, |_| ());
            if !self.went(posted) {
                return;
            }
            if self.backlog.pop_front().is_none() {
                (self.closed, self.batched) = (self.closed + 1, 0);
            }
        }
        if let (Wire::Net(net), Some(network)) = (&mut self.wire, network)
            && net.owes_frame()
            && net.can_send(network)
        {
            let posted = net.send((network, self.id), 0, |_| (), |_| ());
            self.went(posted);
        }
    }

    #[inline]
    fn went(&mut self, posted: Result<Posted>) -> bool {
        posted.map_err(|error| self.lose(error)) == Ok(Posted::Accepted)
    }

    #[cold]
    pub fn lose(&mut self, reason: impl ToString) {
        self.lost.get_or_insert_with(|| reason.to_string());
    }

    #[inline(always)]
    pub fn has_unsent(&self) -> bool {
        self.batched > 0 || !self.backlog.is_empty()
    }

    /// Whether [`pump`](Self::pump) has work left.
    #[inline(always)]
    pub(super) fn is_due(&self) -> bool {
        let owes_frame = matches!(&self.wire, Wire::Net(net) if net.owes_frame());
        self.has_unsent() || (owes_frame && self.lost.is_none())
    }
}
