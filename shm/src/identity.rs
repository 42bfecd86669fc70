//! What tells hosts and processes apart: a host's key, and random names and secrets.

use std::os::unix::ffi::OsStringExt;
use std::{fs, io};

use bytemuck::{Pod, bytes_of_mut};

/// A value from the kernel's random source.
pub fn random<T: Pod>() -> T {
    let mut value = T::zeroed();
    getrandom::fill(bytes_of_mut(&mut value)).expect("the kernel supplies random bytes");
    value
}

/// Equal for processes that can reach each other's mailboxes and know each other's ids: one
/// kernel, and the same network and pid namespaces.
pub fn host_key() -> io::Result<u64> {
    let mut names = fs::read("/proc/sys/kernel/random/boot_id")?;
    for namespace in ["/proc/self/ns/net", "/proc/self/ns/pid"] {
        names.extend(fs::read_link(namespace)?.into_os_string().into_vec());
    }
    // The standard library's hashes may differ between programs that different compilers built.
    Ok(siphasher::sip::SipHasher13::new().hash(&names))
}
