//! `librma_mpi.so`: MPI's one-sided chapter on the RMA engine.
//!
//! Preloaded or linked ahead of a host MPI, the library takes over windows, epochs, RMA operations
//! and `MPI_Alloc_mem`, and translates them to [`rma_core::raw`]. Messages, collectives and
//! launching stay with the host. `docs/mpi.md` is the manual.
//!
//! The crate has no Rust interface. Its entry points are C functions, whose safety contract is the
//! MPI standard: handles are live, and buffers are as large and as long-lived as the call says.

cfg_select! {
    has_host => {
        #[macro_use]
        mod export;

        mod datatype;
        mod epochs;
        mod error;
        mod groups;
        mod guarded;
        mod handle_map;
        mod host;
        mod memory;
        mod operations;
        mod progress;
        mod requests;
        mod runtime;
        #[cfg(not(any(abi = "open_mpi", async_hook)))]
        mod waiting;
        mod window;
    }
    _ => {
        #[cfg(not(test))]
        mod no_host;
    }
}
