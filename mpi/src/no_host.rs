//! All that is built when there is no MPI to build for.

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = refuse;

/// Were the library merely empty, programs would run on their host MPI and nobody would know.
extern "C" fn refuse() {
    eprintln!("rma: librma_mpi.so was built without an MPI; rebuild it with MPICC set");
    std::process::exit(1);
}
