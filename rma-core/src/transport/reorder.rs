//! Putting messages back in order, which not every fabric keeps.

use std::collections::BTreeMap;

/// No sender has more credits than this, so a message further ahead is not genuine.
const HORIZON: u64 = 1024;

/// The receiving side of one peer's numbered messages.
#[derive(Default)]
pub(super) struct Reorder {
    /// Messages 1 to this have been applied.
    pub applied: u64,
    early: BTreeMap<u64, Vec<u8>>,
}

impl Reorder {
    /// Whether message `sequence` is next. One that is early is kept, and a repeat is dropped.
    #[inline]
    pub fn admit(&mut self, sequence: u64, body: &[u8]) -> bool {
        if (self.applied + 2..self.applied + HORIZON).contains(&sequence) {
            self.early.entry(sequence).or_insert_with(|| body.to_vec());
        }
        sequence == self.applied + 1
    }

    /// Counts the next message as applied, and returns its successor if that came early.
    #[inline]
    pub fn advance(&mut self) -> Option<Vec<u8>> {
        self.applied += 1;
        self.early.remove(&(self.applied + 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn early_messages_wait_and_repeats_are_dropped() {
        let mut order = Reorder::default();
        assert!(!order.admit(2, b"two") && !order.admit(u64::MAX, b"bogus"));
        assert!(order.admit(1, b"one"));
        assert_eq!(order.advance().as_deref(), Some(&b"two"[..]));
        assert_eq!(order.advance(), None);
        assert!(!order.admit(2, b"two") && order.admit(3, b"three"));
        assert!(order.early.is_empty());
    }
}
