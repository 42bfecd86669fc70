//! A small partitioned global address space, written on the safe API of `rma-core`.
//!
//! Each structure keeps a [`PassiveWindow`](rma_core::PassiveWindow), so any rank can reach any
//! part of it at any time, whatever the owner is doing.

mod array;
mod counter;
mod heap;

pub use array::{GlobalArray, Patch};
pub use counter::TaskCounter;
pub use heap::{GlobalPtr, Heap};

// The manual's code is tested here, since a published crate cannot reach outside its folder.
#[cfg(doctest)]
#[doc = include_str!("../../docs/guide.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/mpi-to-rust.md")]
struct MpiToRust;
