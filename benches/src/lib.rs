//! The measurements behind `rma bench` and `rma tune`, on the engine's public API.
//!
//! - [`osu`] has the nine one-sided benchmarks of the OSU suite, and [`plot`] draws them.
//! - [`survey`] measures every feature beside a floor, a baseline or a goal.
//! - [`compare`] times one MPI program on several MPI libraries and on the engine.
//! - [`workloads`] does that program's work through the Rust API.
//! - [`tune`] finds a machine's protocol limits.

mod buffer;
pub mod compare;
mod floor;
mod job;
pub mod osu;
mod pattern;
pub mod plot;
mod rig;
pub mod survey;
mod table;
mod timing;
pub mod tune;
pub mod workloads;

pub use job::{Dismissed, Job, Path};
