//! What tells hosts and processes apart: a host's key, and random names and secrets.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;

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
    let mut hasher = DefaultHasher::new();
    std::fs::read("/proc/sys/kernel/random/boot_id")?.hash(&mut hasher);
    std::fs::read_link("/proc/self/ns/net")?.hash(&mut hasher);
    std::fs::read_link("/proc/self/ns/pid")?.hash(&mut hasher);
    Ok(hasher.finish())
}
