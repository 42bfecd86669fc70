//! What every case stands on: its job, its windows and its memory.

#[expect(unsafe_code, reason = "it is a global allocator")]
mod allocations;
mod bootstrap;
mod case;
mod checks;
mod failure;
#[expect(unsafe_code, reason = "it gives memory to windows")]
mod fixture;
mod gather;
#[expect(unsafe_code, reason = "it vouches for the buffers of operations")]
mod issue;
mod job;
#[expect(unsafe_code, reason = "it loads and stores memory that peers may write")]
mod memory;
#[expect(unsafe_code, reason = "it calls the C library")]
pub(crate) mod process;
mod random;
mod watchdog;

pub use allocations::{CountingAllocator, allocations_during};
pub(crate) use case::{Case, PAUSE, case};
pub(crate) use checks::refused;
pub use failure::{Failure, Outcome};
pub(crate) use fixture::{Fixture, Flavor, Mode, NONE, word_atomics};
pub(crate) use issue::{At, Issue, at};
pub use job::{Effort, Job};
pub(crate) use memory::{Block, View};
pub(crate) use random::{noise, pick};
pub(crate) use watchdog::{Watchdog, abandon};
