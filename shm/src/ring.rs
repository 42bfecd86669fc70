//! The protocol of a single-producer, single-consumer ring of cache lines.
//!
//! A message starts on a line, with a header word that holds its length. The consumer polls that
//! word, so a short message and its flag cross between cores as one line. It reports how many
//! messages it has *finished with*, which serves the producer as both credit and acknowledgement.

use crate::sync::{AtomicU64, Ordering};

pub(crate) const LINE: usize = 64;
pub(crate) const HEADER: usize = 8;

const EMPTY: u64 = 0;
/// The next message did not fit before the end, and starts at line 0.
const WRAP: u64 = u64::MAX;

/// The memory of a ring, initially zero.
pub(crate) trait Slots {
    /// The number of lines: a power of two.
    fn lines(&self) -> u32;
    /// The first word of a line.
    fn header(&self, line: u32) -> &AtomicU64;
    /// Messages finished (high half) and lines freed (low half), both wrapping.
    fn receipt(&self) -> &AtomicU64;
}

fn lines_for(len: usize) -> u32 {
    (HEADER + len).div_ceil(LINE) as u32
}

/// The writing end.
#[derive(Default)]
pub(crate) struct Producer {
    written: u32,
    freed: u32,
    finished: u64,
}

impl Producer {
    /// The line at which `len` bytes, at most a third of the ring, can be written now.
    #[inline]
    pub(crate) fn reserve(&mut self, slots: &impl Slots, len: usize) -> Option<u32> {
        let at = self.written & (slots.lines() - 1);
        let (need, left) = (lines_for(len), slots.lines() - at);
        let (line, taken) = if need <= left { (at, need) } else { (0, left + need) };
        // One more line must be free, for the header that `publish` clears.
        let fits = |ring: &Self| ring.written.wrapping_sub(ring.freed) + taken < slots.lines();
        if !fits(self) {
            self.finished(slots);
        }
        fits(self).then_some(line)
    }

    /// Shows the consumer the `len` bytes written at the `line` just reserved.
    #[inline]
    pub(crate) fn publish(&mut self, slots: &impl Slots, line: u32, len: usize) {
        let mask = slots.lines() - 1;
        let at = self.written & mask;
        // Old payload must not pass for the next header.
        slots.header((line + lines_for(len)) & mask).store(EMPTY, Ordering::Relaxed);
        // Both stores pair with the Acquire in `Consumer::peek`.
        slots.header(line).store(len as u64 + 1, Ordering::Release);
        if line != at {
            slots.header(at).store(WRAP, Ordering::Release);
            self.written = self.written.wrapping_add(slots.lines() - at);
        }
        self.written = self.written.wrapping_add(lines_for(len));
    }

    /// How many messages the consumer has finished with.
    #[inline]
    pub(crate) fn finished(&mut self, slots: &impl Slots) -> u64 {
        let receipt = slots.receipt().load(Ordering::Acquire);
        self.freed = receipt as u32;
        self.finished += u64::from(((receipt >> 32) as u32).wrapping_sub(self.finished as u32));
        self.finished
    }
}

/// The reading end.
#[derive(Default)]
pub(crate) struct Consumer {
    read: u32,
    finished: u32,
}

impl Consumer {
    /// The line and length of the oldest unfinished message.
    #[inline]
    pub(crate) fn peek(&mut self, slots: &impl Slots) -> Option<(u32, usize)> {
        loop {
            let line = self.read & (slots.lines() - 1);
            match slots.header(line).load(Ordering::Acquire) {
                EMPTY => return None,
                WRAP if line != 0 => self.read = self.read.wrapping_add(slots.lines() - line),
                header => return Some((line, (header - 1) as usize)),
            }
        }
    }

    /// Frees the message of `len` bytes that `peek` returned.
    #[inline]
    pub(crate) fn finish(&mut self, slots: &impl Slots, len: usize) {
        self.read = self.read.wrapping_add(lines_for(len));
        self.finished = self.finished.wrapping_add(1);
        let receipt = u64::from(self.finished) << 32 | u64::from(self.read);
        // Pairs with the Acquire in `Producer::finished`: the message's effects are visible, and
        // its lines are no longer read.
        slots.receipt().store(receipt, Ordering::Release);
    }
}
