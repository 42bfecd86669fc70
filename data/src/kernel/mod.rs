//! The loops that copy and combine data.
//!
//! Kernels take raw pointers of any alignment and never form a reference to the data, since peers
//! may be writing nearby bytes of a window at the same time.

mod combine;
mod copy;
mod reduction;
mod vector;
mod wide;
mod zip;

pub use copy::{copy, copy_bytes, copy_run, fetch_bytes, fetch_run, gather, scatter};
pub use reduction::Reduction;
pub use vector::Vectors;
