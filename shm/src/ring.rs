//! The protocol of a single-producer, single-consumer ring of cache lines.
//!
//! A message starts on a line, with a header word that holds its length. The consumer polls that
//! word, so a short message and its flag cross between cores as one line. It reports how many
//! messages it has *finished with*, which serves the producer as both credit and acknowledgement.
//!
//! One short message at a time may be a *question*. It takes its turn in the stream, but lies on a
//! line of its own, where the consumer answers it. A round trip on one line that stays in the caches
//! takes a third less time than one on two.

use crate::sync::{AtomicU64, Ordering};

pub(crate) const LINE: usize = 64;
pub(crate) const HEADER: usize = 8;

const EMPTY: u64 = 0;
/// The next message did not fit before the end, and starts at line 0.
const WRAP: u64 = u64::MAX;
/// One of these stands above the length in any other header. A question's is followed by the number
/// of messages before it.
const STATEMENT: u64 = 1 << 32;
const QUESTION: u64 = 2 << 32;
const ANSWER: u64 = 4 << 32;

#[inline]
fn question_after(messages: u32) -> u64 {
    QUESTION | u64::from(messages) << 35
}

/// The memory of a ring, initially zero.
pub(crate) trait Slots {
    /// The number of lines: a power of two.
    fn lines(&self) -> u32;
    /// The first word of a line.
    fn header(&self, line: u32) -> &AtomicU64;
    /// The first word of the line for questions.
    fn question(&self) -> &AtomicU64;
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

/// The writing end.
#[derive(Default)]
pub(crate) struct Producer {
    written: Position,
    /// It does not pass a question before the answer has been read.
    finished: Position,
    /// Where the open question stands.
    question: Option<Position>,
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

    /// Shows the consumer the `len` bytes written at the `line` just reserved.
    #[inline]
    pub(crate) fn publish(&mut self, slots: &impl Slots, line: u32, len: usize) {
        let (mask, before) = (slots.lines() - 1, self.written);
        let at = before.lines & mask;
        // Old payload must not pass for the next header.
        slots.header((line + lines_for(len)) & mask).store(EMPTY, Ordering::Relaxed);
        // Both stores pair with the Acquire in `Consumer::peek`.
        slots.header(line).store(STATEMENT | len as u64, Ordering::Release);
        let mut taken = lines_for(len);
        if line != at {
            slots.header(at).store(WRAP, Ordering::Release);
            taken += slots.lines() - at;
        }
        self.written =
            Position { messages: before.messages + 1, lines: before.lines.wrapping_add(taken) };
    }

    /// Shows the consumer the `len` bytes written on the line for questions, of which none is open.
    #[inline]
    pub(crate) fn ask(&mut self, slots: &impl Slots, len: usize) {
        // Pairs with the Acquire in `Consumer::peek`.
        let header = question_after(self.written.messages as u32) | len as u64;
        slots.question().store(header, Ordering::Release);
        self.question = Some(self.written);
        self.written.messages += 1;
    }

    #[inline]
    pub(crate) fn is_asking(&self) -> bool {
        self.question.is_some()
    }

    /// The length of the answer, if it has come. It stays on its line until the next question.
    #[inline]
    pub(crate) fn take_answer(&mut self, slots: &impl Slots) -> Option<usize> {
        let header = slots.question().load(Ordering::Acquire);
        let before = self.question.take_if(|_| header & ANSWER != 0)?;
        self.finished = Position { messages: before.messages + 1, ..before };
        Some(header as u32 as usize)
    }

    /// Whether the consumer has finished with `count` messages, and any answer has been taken.
    #[inline]
    pub(crate) fn has_finished(&mut self, slots: &impl Slots, count: u64) -> bool {
        // Looking at the receipt in vain would take its line away from the consumer.
        let could = self.question.as_ref().is_none_or(|open| count <= open.messages);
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
            self.finished = match self.question {
                Some(open) if messages > open.messages => open,
                _ => Position { messages, lines: receipt as u32 },
            };
        }
    }
}

/// The oldest unfinished message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Message {
    /// `None` for a question.
    pub line: Option<u32>,
    pub len: usize,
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
        let statement = loop {
            let line = self.read & (slots.lines() - 1);
            match slots.header(line).load(Ordering::Acquire) {
                EMPTY => break None,
                WRAP if line != 0 => self.read = self.read.wrapping_add(slots.lines() - line),
                header => break Some(Message { line: Some(line), len: header as u32 as usize }),
            }
        };
        // It is read second, so that a question is seen if any message after it is.
        let header = slots.question().load(Ordering::Acquire);
        let is_due = header >> 32 == question_after(self.finished) >> 32;
        is_due.then_some(Message { line: None, len: header as u32 as usize }).or(statement)
    }

    /// Frees the message that `peek` returned. A question's line now holds `answer` bytes.
    #[inline]
    pub(crate) fn finish(&mut self, slots: &impl Slots, message: Message, answer: usize) {
        self.finished = self.finished.wrapping_add(1);
        // These pair with the Acquire loads in `Producer::take_answer` and `read_receipt`: the
        // message's effects are visible, and its lines are no longer read.
        match message.line {
            Some(_) => self.read = self.read.wrapping_add(lines_for(message.len)),
            None => slots.question().store(ANSWER | answer as u64, Ordering::Release),
        }
        let receipt = u64::from(self.finished) << 32 | u64::from(self.read);
        slots.receipt().store(receipt, Ordering::Release);
    }
}
