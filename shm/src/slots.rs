//! Rings in shared memory.

use std::io;
use std::sync::atomic::AtomicU64;

use crate::ring::{Consumer, HEADER, LINE, Producer, Slots};
use crate::segment::Segment;

/// The receipt has the first bytes to itself, clear of the adjacent-line prefetcher.
const PREFIX: usize = 128;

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

    /// The body of a message, cut to the ring's end in case a neighbour has gone wrong.
    #[inline]
    fn body(&self, line: u32, len: usize) -> *mut [u8] {
        let room = (self.lines - line) as usize * LINE - HEADER;
        std::ptr::slice_from_raw_parts_mut(self.line(line).wrapping_add(HEADER), len.min(room))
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

    /// Sends the `len` bytes that `fill` writes.
    ///
    /// # Panics
    /// Unless [`has_room`](Self::has_room).
    #[inline]
    pub fn send(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        let line = self.producer.reserve(&self.shared, len).expect("the ring has room");
        // SAFETY: the consumer has freed these lines, and looks again only after `publish`.
        fill(unsafe { &mut *self.shared.body(line, len) });
        self.producer.publish(&self.shared, line, len);
    }

    /// How many messages the receiver has handled. Their effects are visible.
    #[inline]
    pub fn handled(&mut self) -> u64 {
        self.producer.finished(&self.shared)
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
    #[inline]
    pub fn receive(&mut self, handle: impl FnOnce(&[u8])) -> bool {
        let Some((line, len)) = self.consumer.peek(&self.shared) else { return false };
        // SAFETY: the producer leaves published lines alone until `finish`.
        let message = unsafe { &*self.shared.body(line, len) };
        handle(message);
        self.consumer.finish(&self.shared, message.len());
        true
    }
}
