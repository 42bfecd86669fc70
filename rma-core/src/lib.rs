//! One-sided communication: MPI's windows, epochs and accumulates over shared memory, libfabric and
//! ibverbs.
//!
//! ```
//! use rma_core::{Disp, Op, Result, Runtime, Window};
//!
//! fn main() -> Result<()> {
//!     let runtime = Runtime::init()?;
//!     let (rank, ranks) = (runtime.rank(), runtime.size());
//!     let mut window = Window::<u64>::allocate(&runtime.world(), 2)?;
//!
//!     let epoch = window.fence()?;
//!     epoch.put(((rank + 1) % ranks, Disp(0)), &(rank as u64))?;
//!     epoch.accumulate((0, Disp(1)), &1, Op::Sum)?;
//!     epoch.close()?;
//!
//!     println!("rank {rank} holds {:?}", window.local());
//!     window.free()?;
//!     runtime.finalize()
//! }
//! ```
//!
//! Start it with `rma run -n 4 PROGRAM`, or with a cluster's launcher. Alone it is a job of one rank.
//!
//! A [`Runtime`] joins a process to its job, whose ranks form a [`Team`]. A team creates a
//! [`Window`]: an array at each rank that every other can reach. They do so in an *epoch*, a guard
//! that borrows the window and has the operations of [`Access`].
//!
//! | Epoch | Who takes part | Suits |
//! |---|---|---|
//! | [`Fence`] | The whole team | Steps that all ranks take together |
//! | [`Start`], with an [`Exposure`] at each target | The ranks named | Halo exchanges |
//! | [`Lock`] | The origin | Updates that must exclude others |
//! | [`LockAll`], [`PassiveWindow`], a [`Context`] for each thread | The origin | Global address spaces |
//!
//! All of that is safe: an operation outside an epoch, or a read of a buffer that a get is still
//! filling, does not compile. Under it lies [`raw`], whose untyped windows check their epochs at run
//! time, for authors of runtimes.

#![deny(unsafe_code)]

pub mod bootstrap;
pub mod dispatch;
// Public only so that the `rma` command writes its plots as tuning files are written.
#[doc(hidden)]
pub mod draft;
pub mod raw;
// Public only so that the benchmarks can time its data structures.
#[doc(hidden)]
pub mod registration;
pub mod settings;

#[expect(unsafe_code, reason = "it hands out shared memory")]
mod allocator;
mod cartesian;
mod directory;
mod engine;
mod error;
mod group;
mod lifetime;
mod members;
mod origin;
mod protocol;
mod runtime;
mod spawn;
mod stats;
mod team;
mod transport;
#[expect(unsafe_code, reason = "it vouches for buffers by their borrows")]
mod typed;
mod verdict;

pub use allocator::Allocator;
pub use bootstrap::{Bootstrap, BootstrapError, Program};
/// To derive it, add `bytemuck` to your own dependencies.
pub use bytemuck::{Pod, Zeroable};
pub use cartesian::{Axis, Cartesian, Placement};
pub use dispatch::Protocol;
pub use error::{Error, ErrorKind, Result};
pub use group::{Group, GroupError, GroupStorage, RankRange, Similarity};
pub use raw::{Flavor, Hints};
pub use rma_data::{
    Complex, DoubleDouble, DoubleInt, Element, F128, FloatFloat, FloatInt, IntInt, Layout,
    LayoutError, LongDouble, LongDoubleInt, LongInt, Op, Order, Scalar, Shape, ShortInt,
};
pub use runtime::{OpenFabric, Runtime};
pub use settings::{Allgather, PathLimits, Settings, SettingsError};
pub use spawn::{Connection, Port, Reach};
pub use stats::Stats;
pub use team::Team;
pub use typed::{
    Access, Address, AnyRank, Buffer, Context, Disp, Exposure, Fence, Lock, LockAll, OneRank,
    PassiveWindow, Position, Region, Request, Sink, Source, Start, Target, View, Window,
};
