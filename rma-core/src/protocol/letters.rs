//! Letters: the messages that collectives and active-target epochs exchange.
//!
//! A letter is matched by sender and topic, in the order sent. Most are empty.

use std::collections::VecDeque;

use crate::transport::ChannelId;

struct Letter {
    topic: u64,
    len: usize,
    bytes: Vec<u8>,
}

impl Letter {
    fn is_whole(&self) -> bool {
        self.bytes.len() >= self.len
    }
}

/// The letters that have arrived, by channel.
#[derive(Default)]
pub(crate) struct Letters(Vec<VecDeque<Letter>>);

impl Letters {
    /// Takes in the next part of a letter of `len` bytes.
    pub(super) fn deliver(&mut self, from: ChannelId, topic: u64, len: usize, part: &[u8]) {
        let from = from.0 as usize;
        if self.0.len() <= from {
            self.0.resize_with(from + 1, VecDeque::new);
        }
        let letters = &mut self.0[from];
        let last =
            (part.len() < len).then(|| letters.iter_mut().rfind(|letter| letter.topic == topic));
        match last.flatten().filter(|letter| !letter.is_whole()) {
            Some(letter) => letter.bytes.extend_from_slice(part),
            None => letters.push_back(Letter { topic, len, bytes: part.to_vec() }),
        }
    }

    /// The oldest letter on a topic, once all of it is here.
    #[inline]
    pub fn take(&mut self, from: ChannelId, topic: u64) -> Option<Vec<u8>> {
        let letters = self.0.get_mut(from.0 as usize)?;
        let index = letters.iter().position(|letter| letter.topic == topic)?;
        letters[index].is_whole().then(|| letters.remove(index))?.map(|letter| letter.bytes)
    }
}
