//! The error that ends a case.

use std::fmt;
use std::panic::Location;

/// The result of a step that the rest of a case cannot do without.
pub type Outcome<T = ()> = Result<T, Failure>;

/// An unexpected error, with the line that met it.
pub struct Failure(String);

impl Failure {
    /// A failure at the caller's line.
    #[track_caller]
    pub fn new(cause: impl fmt::Display) -> Self {
        Self(format!("{cause} ({})", Location::caller()))
    }

    /// The same failure, with the name of what was running.
    #[must_use]
    pub fn within(self, step: impl fmt::Display) -> Self {
        Self(format!("{step}: {self}"))
    }
}

impl<E: std::error::Error> From<E> for Failure {
    #[track_caller]
    fn from(error: E) -> Self {
        Self::new(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
