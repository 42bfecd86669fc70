//! What has gone wrong on a route, and which calls have to hear of it.

use std::ops::Range;

use crate::directory::ProcessId;
use crate::error::{ErrorKind, Result};

/// The end of a range of entries whose refusal nobody has been told of.
const UNTOLD: u64 = u64::MAX;

#[derive(Default)]
pub(crate) struct Setbacks {
    /// Whether the next flush fails.
    has_news: bool,
    /// A loss is for good: some buffers will never be filled, and the lock's state is unknown.
    loss: Option<(ProcessId, String)>,
    /// The target, once it has refused anything.
    refuser: usize,
    has_refused_update: bool,
    /// An operation may have many entries, and is known by its last. So those that were under way
    /// with a refused one fail with it, whoever asks and however often.
    spoilt: Range<u64>,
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
        match entry {
            Some(entry) if self.spoilt.is_empty() => self.spoilt = entry..UNTOLD,
            Some(entry) => self.spoilt = self.spoilt.start.min(entry)..UNTOLD,
            None => self.has_refused_update = true,
        }
    }

    /// How all that has been completed went, on a route that has `issued` so many entries.
    #[inline(always)]
    pub fn report_all(&mut self, issued: u64) -> Result<()> {
        if self.has_news {
            self.has_refused_update = false;
            return self.report(issued);
        }
        Ok(())
    }

    /// How the operation that ends in `entry` went.
    #[inline(always)]
    pub fn report_entry(&mut self, entry: u64, issued: u64) -> Result<()> {
        if self.spoilt.contains(&entry) { self.report(issued) } else { self.check_not_lost() }
    }

    #[inline(always)]
    pub fn check_not_lost(&self) -> Result<()> {
        self.loss.as_ref().map_or(Ok(()), |(process, reason)| Err(process.lost(reason)))
    }

    #[cold]
    fn report(&mut self, issued: u64) -> Result<()> {
        self.check_not_lost()?;
        if self.spoilt.end == UNTOLD {
            self.spoilt.end = issued + 1;
        }
        self.has_news = self.has_refused_update;
        let message = "an access was not within attached memory when it arrived".into();
        Err(ErrorKind::Remote { rank: self.refuser, message }.into())
    }
}
