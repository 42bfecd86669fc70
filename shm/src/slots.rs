//! Rings in shared memory.

use std::io;
use std::ptr::slice_from_raw_parts_mut;
use std::sync::atomic::AtomicU64;

use crate::ring::{Consumer, HEADER, LINE, Producer, Slots};
use crate::segment::Segment;

/// The receipt and the questions come first, each clear of the adjacent-line prefetcher.
const QUESTION: usize = 2 * LINE;
const PREFIX: usize = QUESTION + 2 * LINE;

/// Up to this length a message's lines are all asked for at once. A reader that steps from record
/// to record would wait for each in turn.
const FETCHED_AHEAD: usize = 12 << 10;

/// Room for what a receiver says on a question's own cache line.
pub type Answer = [u8; LINE - HEADER];

/// Asks for a line without waiting for it.
#[inline(always)]
fn prefetch(byte: *const u8) {
    // SAFETY: a prefetch has no effect that a program can see, whatever its address.
    unsafe {
        cfg_select! {
            target_arch = "x86_64" => { std::arch::asm!("prefetcht0 [{}]", in(reg) byte, options(nostack, readonly, preserves_flags)) }
            target_arch = "aarch64" => { std::arch::asm!("prfm pldl1keep, [{}]", in(reg) byte, options(nostack, readonly, preserves_flags)) }
            _ => { _ = byte }
        }
    }
}

struct Shared {
    segment: Segment,
    lines: u32,
}

/// The size of the segment for a ring of `capacity` bytes.
pub(crate) fn segment_size(capacity: usize) -> usize {
    PREFIX + capacity
}

impl Shared {
    fn new(segment: Segment, capacity: usize) -> io::Result<Self> {
        let usable = capacity.is_power_of_two() && (4 * LINE..=1 << 30).contains(&capacity);
        if !usable || segment.size() < segment_size(capacity) {
            return Err(io::Error::other(format!("no ring can hold {capacity} bytes")));
        }
        Ok(Self { segment, lines: (capacity / LINE) as u32 })
    }

    #[inline]
    fn line(&self, line: u32) -> *mut u8 {
        let offset = PREFIX + (line & (self.lines - 1)) as usize * LINE;
        self.segment.base().as_ptr().wrapping_add(offset)
    }

    /// The body of a question or its answer.
    #[inline]
    fn question_body(&self) -> *mut Answer {
        self.segment.base().as_ptr().wrapping_add(QUESTION + HEADER).cast()
    }

    /// The body of a message, cut to the ring's end in case a neighbour has gone wrong.
    #[inline]
    fn body(&self, line: u32, len: usize) -> *mut [u8] {
        let room = (self.lines - line) as usize * LINE - HEADER;
        slice_from_raw_parts_mut(self.line(line).wrapping_add(HEADER), len.min(room))
    }
}

impl Slots for Shared {
    #[inline]
    fn lines(&self) -> u32 {
        self.lines
    }

    #[inline]
    fn header(&self, line: u32) -> &AtomicU64 {
        // SAFETY: every line is aligned and inside the segment. While its first word serves as a
        // header, both ends access it atomically.
        unsafe { AtomicU64::from_ptr(self.line(line).cast()) }
    }

    #[inline]
    fn question(&self) -> &AtomicU64 {
        // SAFETY: the word is aligned, inside the segment, and only accessed atomically.
        unsafe { AtomicU64::from_ptr(self.segment.base().as_ptr().add(QUESTION).cast()) }
    }

    #[inline]
    fn receipt(&self) -> &AtomicU64 {
        // SAFETY: the segment starts with this word, which is only accessed atomically.
        unsafe { AtomicU64::from_ptr(self.segment.base().as_ptr().cast()) }
    }
}

/// The writing end of a ring in a neighbour's memory.
pub struct Sender {
    shared: Shared,
    producer: Producer,
}

impl Sender {
    pub(crate) fn new(segment: Segment, capacity: usize) -> io::Result<Self> {
        Ok(Self { shared: Shared::new(segment, capacity)?, producer: Producer::default() })
    }

    /// Whether a message of `len` bytes, at most a third of the capacity, fits now.
    #[inline]
    pub fn has_room(&mut self, len: usize) -> bool {
        self.producer.reserve(&self.shared, len).is_some()
    }

    /// Sends the `len` bytes that `fill` writes. A sender that is about to wait `asks`, and then
    /// calls [`take_answer`](Self::take_answer) while it [`is_asking`](Self::is_asking).
    ///
    /// # Panics
    /// Unless [`has_room`](Self::has_room).
    #[inline]
    pub fn send(&mut self, len: usize, asks: bool, fill: impl FnOnce(&mut [u8])) {
        if asks && len <= size_of::<Answer>() && !self.is_asking() {
            // SAFETY: the consumer has answered the last question, and looks again only after `ask`.
            fill(unsafe { &mut (&mut *self.shared.question_body())[..len] });
            return self.producer.ask(&self.shared, len);
        }
        let line = self.producer.reserve(&self.shared, len).expect("the ring has room");
        // SAFETY: the consumer has freed these lines, and looks again only after `publish`.
        fill(unsafe { &mut *self.shared.body(line, len) });
        self.producer.publish(&self.shared, line, len);
    }

    /// Whether an answer has yet to be taken. Nothing after its question counts as handled till then.
    #[inline]
    pub fn is_asking(&self) -> bool {
        self.producer.is_asking()
    }

    /// Copies the answer if it has come, and returns its length.
    #[inline]
    pub fn take_answer(&mut self, answer: &mut Answer) -> Option<usize> {
        let len = self.producer.take_answer(&self.shared)?;
        // SAFETY: the consumer has finished with the line.
        *answer = unsafe { self.shared.question_body().read() };
        Some(len.min(answer.len()))
    }

    /// Whether the receiver has handled `count` messages. Their effects are then visible.
    #[inline]
    pub fn has_handled(&mut self, count: u64) -> bool {
        self.producer.has_finished(&self.shared, count)
    }
}

/// The reading end of a ring in this process's memory.
pub struct Receiver {
    shared: Shared,
    consumer: Consumer,
}

impl Receiver {
    pub(crate) fn new(segment: Segment, capacity: usize) -> io::Result<Self> {
        Ok(Self { shared: Shared::new(segment, capacity)?, consumer: Consumer::default() })
    }

    /// Returns the pages to the system. The sender can no longer tell what was handled.
    pub fn discard(self) {
        self.shared.segment.discard();
    }

    /// Passes the next message to `handle`, then acknowledges it. Returns whether there was one.
    ///
    /// If it is a question, `handle` also gets room for an answer, and returns how much it used.
    #[inline]
    pub fn receive(&mut self, handle: impl FnOnce(&[u8], Option<&mut Answer>) -> usize) -> bool {
        let Some(message) = self.consumer.peek(&self.shared) else { return false };
        let mut answer = [0; _];
        let body = match message.line {
            Some(line) => self.shared.body(line, message.len),
            None => slice_from_raw_parts_mut(
                self.shared.question_body().cast(),
                message.len.min(answer.len()),
            ),
        };
        // SAFETY: the producer leaves published lines alone until `finish`.
        let bytes = unsafe { &*body };
        for line in 1..(HEADER + bytes.len().min(FETCHED_AHEAD)).div_ceil(LINE) {
            prefetch(bytes.as_ptr().wrapping_add(line * LINE - HEADER));
        }
        let len = handle(bytes, message.line.is_none().then_some(&mut answer));
        if message.line.is_none() && len > 0 {
            // SAFETY: as above.
            unsafe { self.shared.question_body().write(answer) };
        }
        self.consumer.finish(&self.shared, message, len);
        true
    }
}
