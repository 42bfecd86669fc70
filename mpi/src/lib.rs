//! `librma_mpi.so`: MPI's one-sided chapter on the RMA engine.
//!
//! Preloaded or linked ahead of a host MPI, the library takes over windows, epochs, RMA operations
//! and `MPI_Alloc_mem`, and translates them to [`rma_core::raw`]. Messages, collectives and
//! launching stay with the host. `docs/mpi.md` is the manual.
//!
//! The crate has no Rust interface. Its entry points are C functions, whose safety contract is the
//! MPI standard: handles are live, and buffers are as large and as long-lived as the call says.

// Each has a `cfg` of its own, since rustfmt does not find modules inside a macro.
#[cfg(has_host)]
#[macro_use]
mod export;

#[cfg(has_host)]
mod datatype;
#[cfg(has_host)]
mod epochs;
#[cfg(has_host)]
mod error;
#[cfg(has_host)]
mod error_string;
#[cfg(has_host)]
mod groups;
#[cfg(has_host)]
mod guarded;
#[cfg(has_host)]
mod handle_map;
#[cfg(has_host)]
mod host;
#[cfg(has_host)]
mod host_requests;
#[cfg(has_host)]
mod memory;
#[cfg(not(any(has_host, test)))]
mod no_host;
#[cfg(has_host)]
mod operations;
#[cfg(has_host)]
mod process;
#[cfg(has_host)]
mod progress;
#[cfg(has_host)]
mod requests;
#[cfg(has_host)]
mod runtime;
#[cfg(all(has_host, not(any(abi = "open_mpi", async_hook))))]
mod waiting;
#[cfg(has_host)]
mod window;
#[cfg(has_host)]
mod window_handles;
