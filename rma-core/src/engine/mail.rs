//! Sending and awaiting letters.

use super::{Engine, Wait};
use crate::error::Result;
use crate::protocol::record::{HEADER, Header, Kind};

impl Engine {
    /// Sends a letter now, behind whatever has been batched for that process.
    pub fn send_letter(&self, wait: &Wait, process: u32, topic: u64, letter: &[u8]) -> Result<()> {
        let header = Header { at: topic, ticket: letter.len() as u64, ..Header::new(Kind::Letter) };
        let mut rest = letter;
        self.wait_for(wait, |state| {
            let board = &mut state.board;
            let channel = match board.channel_to(process) {
                Ok(channel) => channel,
                Err(error) => return Some(Err(error)),
            };
            loop {
                let (part, later) =
                    rest.split_at(rest.len().min(board.channel(channel).chunk_size));
                if !board.is_ready(channel, HEADER + part.len(), false) {
                    board.urge(channel);
                    return None;
                }
                let urgent = board.channel(channel).urgent;
                header.send_with(board, channel, part);
                board.pump(channel);
                // The addressee polls when it wants the letter, so one that has left wakes nobody.
                if !board.channel(channel).has_unsent() {
                    board.channel(channel).urgent = urgent;
                }
                rest = later;
                if rest.is_empty() {
                    self.keep_ticking(state);
                    return Some(Ok(()));
                }
            }
        })?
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
