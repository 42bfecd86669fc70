//! One-sided communication: MPI's windows, epochs and accumulates over shared memory, libfabric and ibverbs.
