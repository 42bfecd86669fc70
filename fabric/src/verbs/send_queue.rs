//! The account of one queue pair's send queue.
//!
//! Requests finish in order, so one completion also reports every unsignalled request before it.
//! Adapters free a slot only when such a completion has been polled.

/// Requests outstanding to one peer. A power of two, so that positions may wrap.
pub const DEPTH: u32 = 128;

/// The longest run of unsignalled requests after which a chain may end unsignalled.
const SIGNAL_INTERVAL: u32 = 32;

/// What to do when a request has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// Nothing: the request was injected, or the back end's own.
    Silent,
    /// Report this token.
    Work(u64),
    /// Reverse the bytes of this atomic's result, then report the token.
    Reversed(u64, *mut u64),
}

/// Positions count requests from the first, wrapping. `finished <= signalled <= posted`.
pub struct SendQueue {
    posted: u32,
    /// The position after the last request whose end will be seen without further help.
    signalled: u32,
    finished: u32,
    slots: [Slot; DEPTH as usize],
}

impl SendQueue {
    pub fn new() -> Self {
        Self { posted: 0, signalled: 0, finished: 0, slots: [Slot::Silent; DEPTH as usize] }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.posted.wrapping_sub(self.finished) == DEPTH
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.posted == self.finished
    }

    #[inline]
    pub fn next_position(&self) -> u32 {
        self.posted
    }

    /// Records a request, for which there must be room, and returns its position.
    #[inline]
    pub fn push(&mut self, slot: Slot) -> u32 {
        let position = self.posted;
        self.slots[(position % DEPTH) as usize] = slot;
        self.posted = position.wrapping_add(1);
        position
    }

    /// Decides whether the newest request is signalled: if it is `awaited`, if the run has
    /// grown long, or if no slot would be left for a marker.
    #[inline]
    pub fn signal(&mut self, awaited: bool) -> bool {
        let run = self.posted.wrapping_sub(self.signalled);
        let signal = awaited || run >= SIGNAL_INTERVAL || self.is_full();
        if signal {
            self.signalled = self.posted;
        }
        signal
    }

    /// Whether the newest requests would finish unseen.
    pub fn ends_unsignalled(&self) -> bool {
        self.signalled != self.posted
    }

    /// Whether a completion is certain to come.
    pub fn expects_completion(&self) -> bool {
        self.signalled != self.finished
    }

    /// Removes the oldest request, and says whether it is the one at `position`.
    #[inline]
    pub fn pop(&mut self, position: u32) -> Option<(Slot, bool)> {
        let oldest = self.finished;
        if position.wrapping_sub(oldest) >= self.posted.wrapping_sub(oldest) {
            return None;
        }
        self.finished = oldest.wrapping_add(1);
        if self.signalled == oldest {
            // A failure completes even an unsignalled request.
            self.signalled = self.finished;
        }
        Some((self.slots[(oldest % DEPTH) as usize], oldest == position))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finish(queue: &mut SendQueue, position: u32) -> Vec<(Slot, bool)> {
        std::iter::from_fn(|| queue.pop(position)).collect()
    }

    #[test]
    fn one_completion_reports_the_requests_before_it_across_the_wrap() {
        let start = u32::MAX - 1;
        let mut queue =
            SendQueue { posted: start, signalled: start, finished: start, ..SendQueue::new() };
        let positions = [1, 2, 3, 4].map(|token| queue.push(Slot::Work(token)));
        let first = [(Slot::Work(1), false), (Slot::Work(2), false), (Slot::Work(3), true)];
        assert_eq!(finish(&mut queue, positions[2]), first);
        assert_eq!(finish(&mut queue, positions[2]), []);
        assert!(queue.ends_unsignalled() && !queue.expects_completion());
        assert_eq!(finish(&mut queue, positions[3]), [(Slot::Work(4), true)]);
        assert!(queue.is_empty() && !queue.ends_unsignalled());
    }

    #[test]
    fn the_last_slot_is_always_signalled() {
        let mut queue = SendQueue::new();
        let signalled = (0..DEPTH).filter(|&position| {
            queue.push(Slot::Silent);
            queue.signal(position == 9)
        });
        assert_eq!(signalled.collect::<Vec<_>>(), [9, 41, 73, 105, 127]);
    }
}
