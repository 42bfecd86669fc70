//! Receiving from rings and from the network.

use bytemuck::{pod_read_unaligned, try_pod_read_unaligned};
use rma_fabric::Event;
use rma_shm::{Answer, Mailbox, Receiver};

use super::wire::{Frame, NetWire, Wire};
use super::{ChannelId, Switchboard, Token};
use crate::registration::Slot;

/// The most messages taken from one ring in one poll, so that the other rings get their turn.
const RING_BURST: usize = 8;

/// Whoever handles what arrives.
pub(crate) trait Recipient {
    /// A peer has made contact.
    fn on_contact(&mut self, board: &mut Switchboard, channel: ChannelId);
    /// The next message from a peer. It is acknowledged when this returns.
    fn on_message(&mut self, board: &mut Switchboard, from: ChannelId, message: &[u8]);
    /// The work posted with [`Token::Transfer`] is over.
    fn on_transfer(
        &mut self,
        board: &mut Switchboard,
        ticket: u64,
        outcome: rma_fabric::Result<()>,
    );
}

/// The receiving side. It is apart so that a recipient can send while it reads a message in place.
#[derive(Default)]
pub(crate) struct Inbox {
    rings: Vec<(ChannelId, Receiver)>,
    events: Vec<Event>,
}

impl Inbox {
    /// Hands `recipient` whatever has arrived, and returns whether there was anything.
    #[inline]
    pub fn poll(
        &mut self,
        mailbox: &Mailbox,
        board: &mut Switchboard,
        recipient: &mut impl Recipient,
    ) -> bool {
        if mailbox.has_arrivals() {
            self.welcome(mailbox, board, recipient);
        }
        let mut worked = board.take_answers(recipient);
        for (from, ring) in &mut self.rings {
            for _ in 0..RING_BURST {
                if !ring.receive(|message, answer| {
                    board.receive_from_ring((*from, message), answer, recipient)
                }) {
                    break;
                }
                board.pump(*from);
                board.channel(*from).neighbour().inspect(|origin| origin.presence().wake());
                worked = true;
            }
        }
        worked | (board.network.is_some() && self.poll_network(board, recipient))
    }

    #[cold]
    fn welcome(
        &mut self,
        mailbox: &Mailbox,
        board: &mut Switchboard,
        recipient: &mut impl Recipient,
    ) {
        for arrival in mailbox.take_arrivals() {
            if let Ok(card) = try_pod_read_unaligned(&arrival.introduction) {
                let channel = board.open(&card);
                self.rings.push((channel, arrival.receiver));
                recipient.on_contact(board, channel);
            }
        }
    }

    /// Closes the rings to and from each process of another job that has ended.
    pub fn release_departed(&mut self, board: &mut Switchboard, recipient: &mut impl Recipient) {
        for (from, mut ring) in std::mem::take(&mut self.rings) {
            let is_foreign = board.channel(from).process.job != board.card.id.job;
            is_foreign.then(|| board.probe(from));
            if !is_foreign || board.channel(from).lost.is_none() {
                self.rings.push((from, ring));
                continue;
            }
            while ring
                .receive(|message, _| board.receive_from_ring((from, message), None, recipient))
            {
            }
            ring.discard();
            board.channel(from).wire = Wire::Cut;
        }
    }

    fn poll_network(&mut self, board: &mut Switchboard, recipient: &mut impl Recipient) -> bool {
        let Some(network) = &board.network else { return false };
        let mut outcome = network.endpoint.fabric().poll(&mut self.events);
        let worked = !self.events.is_empty();
        for event in self.events.drain(..) {
            outcome = outcome.and(board.handle(event, recipient));
        }
        outcome.unwrap_or_else(|error| board.lose_network(&error));
        worked
    }
}

impl Switchboard {
    /// Hands `recipient` the answers that have come, and returns whether there were any.
    #[inline]
    fn take_answers(&mut self, recipient: &mut impl Recipient) -> bool {
        let (mut answer, mut worked) = ([0; _], false);
        for index in (0..self.asking.len()).rev() {
            let id = self.asking[index];
            let channel = &mut self.channels[id.0 as usize];
            let (len, is_open) = match &mut channel.wire {
                Wire::Ring(ring) => {
                    (ring.sender.take_answer(&mut answer), ring.asks || ring.sender.is_asking())
                }
                _ => (None, false),
            };
            if !is_open {
                channel.listed_asking = false;
                self.asking.swap_remove(index);
            }
            if let Some(len) = len {
                recipient.on_message(self, id, &answer[..len]);
                worked = true;
            }
        }
        worked
    }

    /// Passes on a message from a ring. Short replies to a question become its `answer`.
    #[inline]
    fn receive_from_ring(
        &mut self,
        (from, message): (ChannelId, &[u8]),
        answer: Option<&mut Answer>,
        recipient: &mut impl Recipient,
    ) -> usize {
        // What was batched before has to keep its place in the stream.
        let channel = self.channel(from);
        let answer = answer
            .filter(|_| !channel.has_unsent() && channel.has_applied(channel.precedes_answers));
        recipient.on_message(self, from, message);
        answer.map_or(0, |answer| self.channel(from).answer_with_batch(answer))
    }

    fn net(&mut self, id: ChannelId) -> Option<&mut NetWire> {
        if let Wire::Net(net) = &mut self.channel(id).wire { Some(net) } else { None }
    }

    /// Checks a frame from the network and passes on the messages that it makes due.
    fn receive_frame(&mut self, bytes: &[u8], recipient: &mut impl Recipient) -> Option<()> {
        let (frame, body) = bytes.split_at_checked(size_of::<Frame>())?;
        let frame: Frame = pod_read_unaligned(frame);
        if frame.token != self.card.token {
            return None;
        }
        let id = self.net_channel(frame.source);
        self.list_due(id);
        let net = self.net(id)?;
        net.absorb(&frame);
        if !net.inbound.admit(frame.sequence, body) {
            return None;
        }
        if frame.sequence == 1 {
            self.open(&try_pod_read_unaligned(body).ok()?);
            recipient.on_contact(self, id);
        } else {
            recipient.on_message(self, id, body);
        }
        while let Some(early) = self.net(id)?.inbound.advance() {
            recipient.on_message(self, id, &early);
        }
        Some(())
    }

    fn handle(&mut self, event: Event, recipient: &mut impl Recipient) -> rma_fabric::Result<()> {
        let Some(network) = &mut self.network else { return Ok(()) };
        let (token, outcome) = match event {
            Event::Done(token) => (token, Ok(())),
            Event::Failed(token, error) => (token, Err(error)),
            Event::Serving => return Ok(()),
            Event::Lost(peer, error) => {
                if let Some(&id) = self.by_peer.get(&peer) {
                    self.channel(id).lose(error);
                }
                return Ok(());
            }
            Event::Received { token, len } => {
                let slot = Slot(token as u32);
                let buffer = network.receives.buffer(slot, len);
                // SAFETY: the buffer is ours until it is posted again, below.
                self.receive_frame(
                    unsafe { std::slice::from_raw_parts(buffer.base, buffer.len) },
                    recipient,
                );
                // The answer is more urgent than the buffer.
                self.pump_all();
                return self.network.as_ref().map_or(Ok(()), |network| network.post_receive(slot));
            }
        };
        network.in_flight -= 1;
        match Token::decode(token) {
            Token::Transfer(ticket) => recipient.on_transfer(self, ticket, outcome),
            Token::Message(id, slot) => {
                slot.into_iter().for_each(|slot| network.bounce.give_back(slot));
                outcome.unwrap_or_else(|error| self.channel(id).lose(error));
            }
        }
        Ok(())
    }

    /// The endpoint itself has failed, and with it every channel that uses it.
    #[cold]
    fn lose_network(&mut self, error: &rma_fabric::Error) {
        self.channels
            .iter_mut()
            .filter(|channel| !channel.is_on_node())
            .for_each(|channel| channel.lose(error));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use crate::{Disp, Result, Runtime, Settings, Window, bootstrap};

    #[test]
    fn an_answered_question_leaves_nobody_to_wake() {
        let answered = Barrier::new(2);
        let run = |bootstrap| -> Result<bool> {
            let runtime = Runtime::start(Settings::default(), bootstrap)?;
            let window = Window::create(&runtime.world(), vec![5_u64])?;
            if runtime.rank() == 0 {
                assert_eq!(window.lock_shared(1)?.get_one(Disp(0))?, 5);
            }
            answered.wait();
            let keeps_waking = {
                let board = &mut runtime.engine().lock().board;
                board.nudge();
                runtime.rank() == 1 && board.has_unconfirmed()
            };
            answered.wait();
            window.free().and(runtime.finalize()).map(|()| keeps_waking)
        };
        std::thread::scope(|scope| {
            for bootstrap in bootstrap::in_process(2) {
                scope.spawn(|| assert!(!run(bootstrap).unwrap()));
            }
        });
    }
}
