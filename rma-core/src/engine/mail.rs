//! Sending and awaiting letters, and the posts that they announce.

use super::{Engine, Wait};
use crate::error::Result;
use crate::protocol::record::{HEADER, Header, Kind};
use crate::transport::Switchboard;

/// When a letter leaves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Haste {
    Now,
    /// At the latest when the engine is next driven, if peers need that to reach this rank anyway.
    WithNextMessage,
}

impl Engine {
    /// Sends a letter behind whatever has been batched for that process.
    pub fn send_letter(
        &self,
        wait: &Wait,
        (process, topic): (u32, u64),
        letter: &[u8],
        haste: Haste,
    ) -> Result<()> {
        let header = Header { at: topic, ticket: letter.len() as u64, ..Header::new(Kind::Letter) };
        let mut rest = letter;
        self.wait_for(wait, |state| {
            let board = &mut state.board;
            let channel = match board.channel_to(process) {
                Ok(channel) => channel,
                Err(error) => return Some(Err(error)),
            };
            let is_held = haste == Haste::WithNextMessage
                && board.network.as_ref().is_some_and(|network| !network.limits().offloads_rma);
            loop {
                let (part, later) =
                    rest.split_at(rest.len().min(board.channel(channel).chunk_size));
                if !board.is_ready(channel, HEADER + part.len(), false) {
                    board.urge(channel);
                    return None;
                }
                let send = |board: &mut Switchboard| _ = header.send_with(board, channel, part);
                // The addressee polls when it wants the letter.
                if is_held {
                    send(board)
                } else {
                    board.send_quietly(channel, send)
                }
                rest = later;
                if rest.is_empty() {
                    self.keep_ticking(state);
                    return Some(Ok(()));
                }
            }
        })?
    }

    /// Opens exposure epoch number `epoch` of a window to a process, and serves what has waited.
    #[inline]
    pub fn expose_to(&self, process: u32, slot: u32, epoch: u64) -> Result<()> {
        let state = &mut *self.lock();
        let origin = state.board.channel_to(process)?;
        if state.protocols.exposures.post(&mut state.board, origin, slot, epoch) {
            self.keep_ticking(state);
        }
        Ok(())
    }

    /// Waits for the next letter from a process on a topic.
    pub fn receive_letter(&self, wait: &Wait, process: u32, topic: u64) -> Result<Vec<u8>> {
        let mut known = None;
        self.wait_for(wait, |state| {
            let channel = match known.map_or_else(|| state.board.channel_to(process), Ok) {
                Ok(channel) => *known.insert(channel),
                Err(error) => return Some(Err(error)),
            };
            state.protocols.letters.take(channel, topic).map(Ok)
        })?
    }

    /// Takes the next letter from a process on a topic, if it is here.
    pub fn try_receive_letter(&self, process: u32, topic: u64) -> Result<Option<Vec<u8>>> {
        let state = &mut *self.lock();
        Ok(state.protocols.letters.take(state.board.channel_to(process)?, topic))
    }
}
