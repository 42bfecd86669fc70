//! Why a call failed.

use std::fmt::{self, Display};
use std::io;

use rma_data::{Element, LayoutError, Op};

use crate::bootstrap::BootstrapError;
use crate::group::GroupError;
use crate::settings::SettingsError;

/// The result of an engine call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed call. It is one pointer wide, so that results travel in registers.
pub struct Error(Box<ErrorKind>);

/// What went wrong.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A rank is outside its team.
    #[error("there is no rank {rank} in a team of {size}")]
    Rank {
        /// The rank given.
        rank: usize,
        /// The size of the team.
        size: usize,
    },
    /// An access does not lie within the target's window.
    #[error("bytes {start}..{end} are out of range: the window of rank {rank} has {size} bytes")]
    Range {
        /// The target.
        rank: usize,
        /// The first byte touched.
        start: i128,
        /// One past the last byte touched.
        end: i128,
        /// The size of the target's window.
        size: usize,
    },
    /// An access to a dynamic window touches memory that is not attached.
    #[error("addresses {start:#x}..{end:#x} are out of range: not attached at rank {rank}")]
    Detached {
        /// The target.
        rank: usize,
        /// The first address touched.
        start: usize,
        /// One past the last address touched.
        end: usize,
    },
    /// The call is not allowed in the window's present epoch.
    #[error("{0}")]
    Epoch(String),
    /// The operation is not defined for the element type.
    #[error("{op} is not defined for {element}")]
    Unsupported {
        /// The reduction.
        op: Op,
        /// The element type.
        element: Element,
    },
    /// A local buffer and the target describe different amounts of data.
    #[error("the sizes differ: {origin} bytes at the origin, {target} bytes at the target")]
    SizeMismatch {
        /// The bytes in the source or result.
        origin: usize,
        /// The bytes at the target.
        target: usize,
    },
    /// Memory cannot be attached or detached.
    #[error("{0}")]
    Attach(String),
    /// The call needs a window of another flavour.
    #[error("{0}")]
    Flavor(String),
    /// Some other argument is invalid.
    #[error("{0}")]
    Argument(String),
    /// Memory could not be had.
    #[error("out of memory: {0}")]
    OutOfMemory(String),
    /// A process that the call depends on has ended or cannot be reached.
    #[error("rank {rank} is lost: {reason}")]
    PeerLost {
        /// Its rank in its job.
        rank: usize,
        /// How that showed.
        reason: String,
    },
    /// The call failed at another rank.
    #[error("failed at rank {rank}: {message}")]
    Remote {
        /// That rank.
        rank: usize,
        /// Its error.
        message: String,
    },
    /// A port is malformed, wrong or closed, or nobody came to it in time.
    #[error("{0}")]
    Port(String),
    /// The network refused.
    #[error(transparent)]
    Fabric(#[from] rma_fabric::Error),
    /// A layout is invalid.
    #[error(transparent)]
    Layout(#[from] LayoutError),
    /// A group is invalid.
    #[error(transparent)]
    Group(#[from] GroupError),
    /// A setting is invalid.
    #[error(transparent)]
    Settings(#[from] SettingsError),
    /// The launcher could not be used.
    #[error(transparent)]
    Bootstrap(#[from] BootstrapError),
    /// The operating system refused.
    #[error("cannot {action}: {cause}")]
    System {
        /// What was tried.
        action: &'static str,
        /// The system's answer.
        cause: io::Error,
    },
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> &ErrorKind {
        &self.0
    }

    /// The message, less the name of the peer if one is lost.
    pub(crate) fn reason(&self) -> String {
        match self.kind() {
            ErrorKind::PeerLost { reason, .. } => reason.clone(),
            other => other.to_string(),
        }
    }

    #[cold]
    pub(crate) fn epoch(message: impl Display) -> Self {
        ErrorKind::Epoch(message.to_string()).into()
    }

    #[cold]
    pub(crate) fn argument(message: impl Display) -> Self {
        ErrorKind::Argument(message.to_string()).into()
    }

    #[cold]
    pub(crate) fn system(action: &'static str, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::OutOfMemory | io::ErrorKind::StorageFull => {
                ErrorKind::OutOfMemory(format!("cannot {action}: {cause}")).into()
            }
            _ => ErrorKind::System { action, cause }.into(),
        }
    }
}

impl<Cause: Into<ErrorKind>> From<Cause> for Error {
    #[cold]
    fn from(cause: Cause) -> Self {
        Self(Box::new(cause.into()))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Display::fmt(&self.0, f)
    }
}

/// The same as `Display`, since this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Display::fmt(&self.0, f)
    }
}

impl std::error::Error for Error {}
