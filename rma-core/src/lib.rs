//! One-sided communication: MPI's windows, epochs and accumulates over shared memory, libfabric and
//! ibverbs.
//!
//! A [`Runtime`] joins a process to its job, whose ranks form a [`Team`]. A team creates windows:
//! memory that every member can put to, get from and accumulate into, within an epoch. The module
//! [`raw`] has untyped windows whose epochs are checked at run time, for authors of runtimes.

pub mod bootstrap;
pub mod dispatch;
pub mod raw;
pub mod registration;
pub mod settings;

mod allocator;
mod directory;
mod engine;
mod error;
mod group;
mod origin;
mod protocol;
mod runtime;
mod spawn;
mod stats;
mod team;
mod transport;
mod verdict;

pub use allocator::Allocator;
pub use bootstrap::{Bootstrap, BootstrapError, Program};
pub use dispatch::Protocol;
pub use error::{Error, ErrorKind, Result};
pub use group::{Group, GroupError, GroupStorage, RankRange, Similarity};
pub use rma_data::{
    Complex, DoubleDouble, DoubleInt, Element, F128, FloatFloat, FloatInt, IntInt, Layout,
    LayoutError, LongDouble, LongDoubleInt, LongInt, Op, Order, Scalar, Shape, ShortInt,
};
pub use runtime::{OpenFabric, Runtime};
pub use settings::{Allgather, PathLimits, Settings, SettingsError};
pub use spawn::{Connection, Port, Reach};
pub use stats::Stats;
pub use team::Team;
