//! How ranks learn their number and each other's addresses from whatever started them.

mod detect;
mod exchange;
mod pmi;
#[expect(unsafe_code, reason = "it calls libpmix")]
mod pmix;

use std::path::PathBuf;

pub use detect::{Launcher, detect, is_launcher_variable, launched, launcher};
pub use exchange::{Exchange, in_process};
pub use pmi::{Host, Seat};

/// The key under which a spawned job finds its parent's port.
const PARENT_KEY: &str = "rma-parent";

/// A launcher whose store has this key starts every job on its own machine.
pub const ONE_MACHINE_KEY: &str = "rma-one-machine";

/// One rank's line to its launcher: a key-value store with a barrier.
pub trait Bootstrap: Send {
    /// This process's rank in its job.
    fn rank(&self) -> usize;

    /// The number of ranks in the job.
    fn size(&self) -> usize;

    /// Publishes a value of any length under one of this rank's keys. A key is put once, and is
    /// up to 32 ASCII letters, digits and characters of `._-/:`.
    fn put(&mut self, key: &str, value: &[u8]) -> Result<()>;

    /// Waits for every rank, and makes what they have put visible.
    fn fence(&mut self) -> Result<()>;

    /// What `rank` put under `key` before an earlier fence.
    fn get(&mut self, rank: usize, key: &str) -> Result<Vec<u8>>;

    /// Tells the launcher that this rank ends in good order. No other call may follow.
    fn finalize(&mut self) -> Result<()>;

    /// Starts `programs` as one new job, whose [`parent_port`](Self::parent_port) is `port`.
    fn spawn(&mut self, _programs: &[Program], _port: &str) -> Result<()> {
        Err(BootstrapError::Spawn(
            "only a launcher can spawn; start this program with `rma run -n 1`".to_owned(),
        ))
    }

    /// Whether [`spawn`](Self::spawn) is sure to start nothing on another machine.
    fn spawns_here(&mut self) -> Result<bool> {
        Ok(true)
    }

    /// The port of the job that spawned this one, if any did.
    fn parent_port(&mut self) -> Result<Option<String>> {
        Ok(None)
    }
}

/// A program to spawn, and how many ranks run it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    /// A path, or a name that the launcher looks up in `PATH`.
    pub command: String,
    /// The arguments after the program's name.
    pub args: Vec<String>,
    /// The number of ranks.
    pub ranks: usize,
    /// The working directory. `None` leaves the choice to the launcher.
    pub directory: Option<PathBuf>,
}

impl Program {
    /// `ranks` copies of `command`, without arguments.
    pub fn new(command: impl Into<String>, ranks: usize) -> Self {
        Self { command: command.into(), args: Vec::new(), ranks, directory: None }
    }

    /// Adds arguments.
    #[must_use]
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }
}

/// Why a bootstrap call failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BootstrapError {
    /// A launcher evidently started this process, but offers no way to reach the other ranks.
    #[error("{0}")]
    Unusable(String),
    /// The launcher is gone, refused a request or answered nonsense.
    #[error("{0}")]
    Launcher(String),
    /// A rank ended without entering a fence.
    #[error("rank {0} ended while the other ranks waited for it")]
    RankEnded(usize),
    /// No such value was put before the last fence.
    #[error("rank {rank} has published nothing under {key:?}")]
    Missing {
        /// The rank that was asked for.
        rank: usize,
        /// The key that was asked for.
        key: String,
    },
    /// The key is malformed.
    #[error("{0:?} is no bootstrap key: use 1 to 32 letters, digits and characters of ._-/:")]
    Key(String),
    /// New processes could not be started.
    #[error("cannot spawn: {0}")]
    Spawn(String),
}

/// The result of a bootstrap call.
pub type Result<T> = std::result::Result<T, BootstrapError>;

/// The job-wide name of a rank's key, in characters and a length that every launcher takes.
fn qualify(rank: usize, key: &str) -> Result<String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:".contains(c);
    if !(1..=32).contains(&key.len()) || !key.chars().all(allowed) {
        return Err(BootstrapError::Key(key.to_owned()));
    }
    Ok(format!("rma-{rank}-{key}"))
}

fn missing(rank: usize, key: &str) -> BootstrapError {
    BootstrapError::Missing { rank, key: key.to_owned() }
}
