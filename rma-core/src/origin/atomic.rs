//! The atomic protocol over a fabric, whose adapters can add and compare-and-swap 64-bit words.

use rma_fabric::{Atomic, Remote, Work};

use super::Lane;
use crate::error::Result;
use crate::protocol::{Action, Operation, Pending, Stream, runs, words};
use crate::transport::Network;

/// The result and the back end's scratch space.
const BUFFER: usize = 32;

impl Lane<'_> {
    /// Issues an accumulate on aligned words whose target shape counts from `remote`. Returns the
    /// number of the last pending entry that uses the caller's memory, or 0.
    pub fn update_words(&self, operation: &Operation, remote: Remote) -> Result<u64> {
        let Operation { action, source, sink, target, .. } = *operation;
        self.await_clearance()?;
        let runs = runs(target.shape, usize::MAX);
        let (source, sink) =
            (Stream::new(source.base, source.shape), Stream::new(sink.base, sink.shape));
        let mut entry = 0;
        for (offset, operand, result) in words(runs, source, sink) {
            let word =
                Remote { address: remote.address.wrapping_add_signed(offset as i64), ..remote };
            // SAFETY: the operand holds what the action reads, and the caller vouches for `result`.
            entry = unsafe {
                if let Action::CompareSwap(_) = action {
                    let [new, expected] = operand.cast::<[u64; 2]>().read_unaligned();
                    self.post_atomic(Atomic::CompareSwap { expected, new }, word, result)?
                } else if let Some(addend) = action.addend(operand) {
                    self.post_atomic(Atomic::Add(addend), word, result)?
                } else {
                    self.swap_until_done(action, word, operand, result)?
                }
            };
        }
        Ok(if action.fetches() { entry } else { 0 })
    }

    /// Builds any other reduction from compare-and-swap.
    ///
    /// # Safety
    /// `operand` and `result` are valid for what the action reads and fetches of one word.
    unsafe fn swap_until_done(
        &self,
        action: Action,
        word: Remote,
        operand: *const u8,
        result: *mut u8,
    ) -> Result<u64> {
        let (mut expected, mut found) = (0, 0u64);
        loop {
            // SAFETY: the caller vouches for operand and result, and `found` outlives its entry.
            unsafe {
                let swap =
                    Atomic::CompareSwap { expected, new: action.next_word(expected, operand) };
                self.await_entry(self.post_atomic(swap, word, (&raw mut found).cast())?)?;
                if found == expected {
                    if action.fetches() {
                        result.cast::<u64>().write_unaligned(found);
                    }
                    return Ok(0);
                }
            }
            expected = found;
        }
    }

    /// # Safety
    /// `result` is null, or valid until the entry whose number is returned has retired.
    unsafe fn post_atomic(&self, atomic: Atomic, word: Remote, result: *mut u8) -> Result<u64> {
        self.start(|state| {
            let (route, board) = (&mut state.protocols.routes[self.route], &mut state.board);
            // Accumulates from one origin take effect in order.
            if route.fetching_transfers > 0 && !board.network.as_ref()?.limits().orders_atomics {
                return None;
            }
            let prepare = |network: &Network, bounce: Option<_>| {
                let buffer = network.bounce.buffer(bounce.expect("a buffer was asked for"), BUFFER);
                let entry = Pending::bounced(bounce, result, 8);
                (Work::Atomic(atomic, buffer, word), entry, !result.is_null())
            };
            // SAFETY: the work uses the bounce buffer alone.
            unsafe { route.post(board, (true, route.may_chain()), prepare) }
        })
    }
}
