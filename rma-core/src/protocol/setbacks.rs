//! What has gone wrong on a route, and which calls have to hear of it.

use std::collections::BTreeSet;

use crate::directory::ProcessId;
use crate::error::{Error, ErrorKind, Result};

#[derive(Default)]
pub(crate) struct Setbacks {
    /// Whether the next flush fails.
    has_news: bool,
    /// Whether the next local completion does, because a buffer will stay unfilled.
    has_local_news: bool,
    /// A loss is for good: some buffers will never be filled, and the lock's state is unknown.
    loss: Option<(ProcessId, String)>,
    /// The target, once it has refused anything.
    refuser: usize,
    /// The entries whose operations have not got all their data. A request may ask at any time.
    refused: BTreeSet<u64>,
}

impl Setbacks {
    #[inline(always)]
    pub fn has_news(&self) -> bool {
        self.has_news
    }

    pub fn note_loss(&mut self, process: ProcessId, reason: impl ToString) {
        self.loss.get_or_insert_with(|| (process, reason.to_string()));
        self.has_news = true;
    }

    /// `entry` is that of the refused operation, if it fetches.
    pub fn note_refusal(&mut self, rank: usize, entry: Option<u64>) {
        (self.has_news, self.refuser) = (true, rank);
        self.has_local_news |= entry.is_some();
        self.refused.extend(entry);
    }

    /// An operation is known by its last entry, so each chunk inherits the fate of the `previous`.
    #[inline]
    pub fn note_chunk(&mut self, previous: u64, entry: u64) {
        if self.refused.contains(&previous) {
            self.refused.insert(entry);
        }
    }

    /// How all that has been completed went. A refusal is reported once.
    #[inline(always)]
    pub fn report(&mut self) -> Result<()> {
        if self.has_news {
            std::hint::cold_path();
            self.check_not_lost()?;
            (self.has_news, self.has_local_news) = (false, false);
            return Err(self.refusal());
        }
        Ok(())
    }

    /// Whether the caller's buffers are filled. A refusal is left for the next flush too.
    #[inline(always)]
    pub fn report_locally(&mut self) -> Result<()> {
        self.check_not_lost()?;
        if std::mem::take(&mut self.has_local_news) { Err(self.refusal()) } else { Ok(()) }
    }

    /// How the operation that ends in `entry` went.
    #[inline(always)]
    pub fn check_entry(&self, entry: u64) -> Result<()> {
        self.check_not_lost()?;
        if self.refused.contains(&entry) { Err(self.refusal()) } else { Ok(()) }
    }

    #[inline(always)]
    pub fn check_not_lost(&self) -> Result<()> {
        self.loss.as_ref().map_or(Ok(()), |(process, reason)| Err(process.lost(reason)))
    }

    #[cold]
    fn refusal(&self) -> Error {
        let message = "an access was not within attached memory when it arrived".into();
        ErrorKind::Remote { rank: self.refuser, message }.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_chunk_fails_its_operation_and_no_other() {
        // Entries 1, 3 and 5 are the chunks of one get, and 2 and 4 those of another.
        let mut setbacks = Setbacks::default();
        setbacks.note_refusal(1, Some(1));
        (3..=5).for_each(|entry| setbacks.note_chunk(entry - 2, entry));
        assert_eq!([4, 5].map(|last| setbacks.check_entry(last).is_ok()), [true, false]);
        assert_eq!([(); 2].map(|()| setbacks.report().is_ok()), [false, true]);
    }
}
