//! One-sided communication: MPI's windows, epochs and accumulates over shared memory, libfabric and ibverbs.

pub mod bootstrap;
pub mod settings;

pub use bootstrap::{Bootstrap, BootstrapError};
pub use settings::{Allgather, PathLimits, Settings, SettingsError};

mod group;
pub use group::{Group, GroupError, GroupStorage, RankRange, Similarity};
