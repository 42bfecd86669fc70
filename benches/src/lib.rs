//! The measurements behind `rma bench` and `rma tune`, on the engine's public API.
//!
//! - [`osu`] has the nine one-sided benchmarks of the OSU suite.

#![allow(dead_code, unused_imports)]

mod buffer;
mod floor;
mod job;
pub mod osu;
mod pattern;
mod rig;
mod timing;

pub use job::Job;
