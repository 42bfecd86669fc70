//! The protocol of a single-producer, single-consumer ring of cache lines.
//!
//! A message starts on a line, with a header word that holds its length. The consumer polls that
//! word, so a short message and its flag cross between cores as one line. It reports how many
//! messages it has *finished with*, which serves the producer as both credit and acknowledgement.
//!
//! One message at a time may be a *question* of one line, which the consumer answers on that line.
//! Such a round trip takes a third less time than one on two lines. For a longer message it would
//! take a third more, since the producer's polling takes the line back before the answer is ready.

use crate::sync::{AtomicU64, Ordering};

pub(crate) const LINE: usize = 64;
pub(crate) const HEADER: usize = 8;

const EMPTY: u64 = 0;
/// The next message did not fit before the end, and starts at line 0.
const WRAP: u64 = u64::MAX;
/// One of these stands above the length in any other header.
const STATEMENT: u64 = 1 << 32;
const QUESTION: u64 = 2 << 32;
const ANSWER: u64 = 4 << 32;

/// The memory of a ring, initially zero.
pub(crate) trait Slots {
    /// The number of lines: a power of two.
    fn lines(&self) -> u32;
    /// The first word of a line.
    fn header(&self, line: u32) -> &AtomicU64;
    /// Messages finished (high half) and lines freed (low half), both wrapping.
    fn receipt(&self) -> &AtomicU64;
}

#[inline]
fn lines_for(len: usize) -> u32 {
    (HEADER + len).div_ceil(LINE) as u32
}

/// A point in the stream, as counts of messages and of lines.
#[derive(Clone, Copy, Default)]
struct Position {
    messages: u64,
    lines: u32,
}

struct Question {
    line: u32,
    before: Position,
    after: Position,
}

/// The writing end.
#[derive(Default)]
pub(crate) struct Producer {
    written: Position,
    /// It does not pass a question before the answer has been read.
    finished: Position,
    question: Option<Question>,
}

impl Producer {
    /// The line after the last message, and how many from there on are known to be free.
    #[inline]
    fn free_lines(&self, slots: &impl Slots) -> (u32, u32) {
        let used = self.written.lines.wrapping_sub(self.finished.lines);
        (self.written.lines & (slots.lines() - 1), slots.lines().saturating_sub(used))
    }

    /// The line at which `len` bytes, at most a third of the ring, can be written now.
    #[inline]
    pub(crate) fn reserve(&mut self, slots: &impl Slots, len: usize) -> Option<u32> {
        let (at, free) = self.free_lines(slots);
        let (need, left) = (lines_for(len), slots.lines() - at);
        let (line, taken) = if need <= left { (at, need) } else { (0, left + need) };
        // One more line must be free, for the header that `publish` clears.
        if taken >= free {
            self.read_receipt(slots);
        }
        (taken < self.free_lines(slots).1).then_some(line)
    }

    /// Shows the consumer the `len` bytes written at the `line` just reserved. They become a
    /// question if the caller `asks`, they fit one line and no other is open.
    #[inline]
    pub(crate) fn publish(&mut self, slots: &impl Slots, line: u32, len: usize, asks: bool) {
        let (mask, before) = (slots.lines() - 1, self.written);
        let (at, asks) = (before.lines & mask, asks && lines_for(len) == 1 && self.question.is_none());
        // Old payload must not pass for the next header.
        slots.header((line + lines_for(len)) & mask).store(EMPTY, Ordering::Relaxed);
        // Both stores pair with the Acquire in `Consumer::peek`.
        let kind = if asks { QUESTION } else { STATEMENT };
        slots.header(line).store(kind | len as u64, Ordering::Release);
        let mut taken = lines_for(len);
        if line != at {
            slots.header(at).store(WRAP, Ordering::Release);
            taken += slots.lines() - at;
        }
        self.written =
            Position { messages: before.messages + 1, lines: before.lines.wrapping_add(taken) };
        if asks {
            self.question = Some(Question { line, before, after: self.written });
        }
    }

    #[inline]
    pub(crate) fn is_asking(&self) -> bool {
        self.question.is_some()
    }

    /// The line and length of the answer, if it has come. It stays there until the next `reserve`.
    #[inline]
    pub(crate) fn take_answer(&mut self, slots: &impl Slots) -> Option<(u32, usize)> {
        let header = slots.header(self.question.as_ref()?.line).load(Ordering::Acquire);
        let question = self.question.take_if(|_| header & ANSWER != 0)?;
        self.finished = question.after;
        Some((question.line, header as u32 as usize))
    }

    /// Whether the consumer has finished with `count` messages, and any answer has been taken.
    #[inline]
    pub(crate) fn has_finished(&mut self, slots: &impl Slots, count: u64) -> bool {
        // Looking at the receipt in vain would take its line away from the consumer.
        let could = self.question.as_ref().is_none_or(|open| count <= open.before.messages);
        if could && self.finished.messages < count {
            self.read_receipt(slots);
        }
        self.finished.messages >= count
    }

    #[inline]
    fn read_receipt(&mut self, slots: &impl Slots) {
        let receipt = slots.receipt().load(Ordering::Acquire);
        // The receipt may lag behind an answer.
        let ahead = ((receipt >> 32) as u32).wrapping_sub(self.finished.messages as u32) as i32;
        if ahead > 0 {
            let messages = self.finished.messages + ahead as u64;
            self.finished = match &self.question {
                Some(open) if messages > open.before.messages => open.before,
                _ => Position { messages, lines: receipt as u32 },
            };
        }
    }
}

/// The oldest unfinished message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Message {
    pub line: u32,
    pub len: usize,
    pub is_question: bool,
}

/// The reading end.
#[derive(Default)]
pub(crate) struct Consumer {
    read: u32,
    finished: u32,
}

impl Consumer {
    #[inline]
    pub(crate) fn peek(&mut self, slots: &impl Slots) -> Option<Message> {
        loop {
            let line = self.read & (slots.lines() - 1);
            match slots.header(line).load(Ordering::Acquire) {
                EMPTY => return None,
                WRAP if line != 0 => self.read = self.read.wrapping_add(slots.lines() - line),
                header => {
                    let (len, is_question) = (header as u32 as usize, header & QUESTION != 0);
                    return Some(Message { line, len, is_question });
                }
            }
        }
    }

    /// Frees the message that `peek` returned. A question's line now holds `answer` bytes.
    #[inline]
    pub(crate) fn finish(&mut self, slots: &impl Slots, message: Message, answer: usize) {
        self.read = self.read.wrapping_add(lines_for(message.len));
        self.finished = self.finished.wrapping_add(1);
        // These pair with the Acquire loads in `Producer::take_answer` and `read_receipt`: the
        // message's effects are visible, and its lines are no longer read.
        if message.is_question {
            slots.header(message.line).store(ANSWER | answer as u64, Ordering::Release);
        }
        let receipt = u64::from(self.finished) << 32 | u64::from(self.read);
        slots.receipt().store(receipt, Ordering::Release);
    }
}
