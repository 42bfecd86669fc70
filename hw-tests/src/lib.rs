//! The RMA engine's test suite, for any launcher, layout and transport.
//!
//! A [`Job`] wraps a running rank. On it, a [`Suite`] runs the hand-written cases, and a
//! [`Campaign`] runs generated programs against a sequential model. `rma selftest` is the command
//! for both.

#![deny(unsafe_code)]

mod cases;
mod harness;
mod programs;
mod suite;
#[cfg(feature = "trials")]
pub mod trials;

pub use harness::{CountingAllocator, Effort, Failure, Job, Outcome, allocations_during};
pub use programs::Campaign;
pub use suite::{Suite, Summary};
