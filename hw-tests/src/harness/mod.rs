//! What every case stands on: its job, its windows and its memory.

mod bootstrap;
mod case;
mod failure;
mod fixture;
mod issue;
mod job;
mod memory;
pub(crate) mod process;
mod watchdog;

pub(crate) use case::{Case, case};
pub use failure::{Failure, Outcome};
pub use fixture::Flavor;
pub(crate) use fixture::{Fixture, Mode};
pub(crate) use issue::{Issue, at};
pub use job::{Effort, Job};
pub(crate) use memory::{Block, View, noise};
pub use process::{CountingAllocator, allocations_during};
pub(crate) use watchdog::{Watchdog, abandon};
