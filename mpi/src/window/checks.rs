//! Checking the memory that the program offers or asks for.

use crate::error::{Result, fail};

/// A size in bytes from the program.
pub fn checked_size(size: isize) -> Result<usize> {
    if size < 0 {
        fail!(MPI_ERR_SIZE, "the size {size} is negative");
    }
    Ok(size as usize)
}

/// Refuses memory that the engine's loads and stores would fault on, such as a GPU's.
///
/// GPU runtimes give device memory addresses that are unmapped, inaccessible or backed by the
/// device. The kernel refuses to read all three for us, so no vendor's library is needed.
pub fn require_host_memory(base: *mut u8, size: usize) -> Result<()> {
    if size == 0 {
        return Ok(());
    }
    let mut byte = 0u8;
    let [into, from] =
        [&raw mut byte, base].map(|at| libc::iovec { iov_base: at.cast(), iov_len: 1 });
    // SAFETY: the kernel checks the address that it reads, and writes only `byte`.
    let read = unsafe { libc::process_vm_readv(libc::getpid(), &into, 1, &from, 1, 0) };
    // Any other failure means that a sandbox forbids the call, and says nothing about the memory.
    if read < 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT) {
        fail!(
            MPI_ERR_BUFFER,
            "the memory at {base:p} is not host memory; windows over GPU memory are not supported"
        );
    }
    Ok(())
}
