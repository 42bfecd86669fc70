//! Checks. One that fails is recorded and the case goes on, so the ranks stay in step.

use std::fmt::{Debug, Display};

use rma_core::{Error, ErrorKind};

use super::gather::gather_bytes;
use super::{Failure, Job, Outcome};

/// Checks that a call failed with one of some kinds, and that its message has certain words.
macro_rules! refused {
    ($job:expr, $result:expr, $($kind:ident)|+ $(, $word:expr)*) => {
        $job.check_refusal(
            $result.err(),
            |kind| matches!(kind, $(rma_core::ErrorKind::$kind { .. })|+),
            &[$(&$word),*],
        )
    };
}
pub(crate) use refused;

impl Job {
    #[track_caller]
    pub(crate) fn fail(&self, what: impl Display) {
        self.findings.lock().unwrap().push(Failure::new(what));
    }

    #[track_caller]
    pub(crate) fn check(&self, holds: bool, what: impl Display) {
        if !holds {
            self.fail(format_args!("expected {what}"));
        }
    }

    #[track_caller]
    pub(crate) fn check_eq<T: PartialEq + Debug>(&self, what: impl Display, found: T, expected: T) {
        if found != expected {
            self.fail(format_args!("{what} is {found:?}, not {expected:?}"));
        }
    }

    /// Like `check_eq`, but reports only the first difference.
    #[track_caller]
    pub(crate) fn check_all<T: PartialEq + Debug>(
        &self,
        what: impl Display,
        found: &[T],
        expected: &[T],
    ) {
        if found == expected {
            return;
        }
        self.check_eq(format_args!("the length of {what}"), found.len(), expected.len());
        let pairs = found.iter().zip(expected).enumerate();
        let mut wrong = pairs.filter(|(_, (found, expected))| found != expected);
        if let Some((index, (found, expected))) = wrong.next() {
            let more = wrong.count();
            self.fail(format_args!(
                "{what}[{index}] is {found:?}, not {expected:?}, and {more} more differ"
            ));
        }
    }

    /// The function behind [`refused`].
    #[track_caller]
    pub(crate) fn check_refusal(
        &self,
        error: Option<Error>,
        is_right: fn(&ErrorKind) -> bool,
        words: &[&dyn Display],
    ) {
        let Some(error) = error else {
            return self.fail("the call was accepted");
        };
        if !is_right(error.kind()) {
            self.fail(format_args!("the wrong kind of error: {:?}", error.kind()));
        }
        for word in words {
            let named = names(&error.to_string(), &word.to_string());
            self.check(named, format_args!("`{word}` in `{error}`"));
        }
    }

    /// Collective. Takes the first failed checks of each rank since the last call.
    pub(crate) fn take_findings(&self) -> Outcome<Vec<String>> {
        let own = std::mem::take(&mut *self.findings.lock().unwrap());
        let rank = self.runtime().rank();
        let lines = own.iter().take(3).map(|own| format!("rank {rank}: {own}\0"));
        let all = gather_bytes(&self.team, lines.collect::<String>().as_bytes())?.concat();
        let all = String::from_utf8_lossy(&all);
        Ok(all.split_terminator('\0').map(String::from).collect())
    }
}

/// A number counts only as a whole, or any message about 1000 bytes would name ranks 0 and 1.
fn names(message: &str, word: &str) -> bool {
    match word.bytes().all(|byte| byte.is_ascii_digit()) {
        true => message.split(|c: char| !c.is_ascii_digit()).any(|number| number == word),
        false => message.contains(word),
    }
}

#[cfg(test)]
mod tests {
    use super::names;

    #[test]
    fn a_digit_of_a_longer_number_names_nothing() {
        let message = "the window of rank 2 has 1000 bytes";
        assert!(["2", "1000", "window"].iter().all(|word| names(message, word)));
        assert!(!["0", "1", "100", "epoch"].iter().any(|word| names(message, word)));
    }
}
