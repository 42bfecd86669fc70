//! This host's IP interfaces.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};

/// The IPv4 address at which other hosts most likely reach this one.
pub fn guess_ip() -> Option<IpAddr> {
    let interfaces = if_addrs::get_if_addrs().ok()?;
    let running = interfaces.iter().filter(|it| it.is_oper_up() && it.ip().is_ipv4());
    running.min_by_key(|it| (it.is_loopback(), is_bridge(&it.name))).map(|it| it.ip())
}

/// # Safety
/// `address` is null or a whole socket address.
pub unsafe fn ip_of(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: the caller's promise.
    unsafe {
        match i32::from(address.as_ref()?.sa_family) {
            libc::AF_INET => {
                let bits = (*address.cast::<libc::sockaddr_in>()).sin_addr.s_addr;
                Some(Ipv4Addr::from(bits.to_ne_bytes()).into())
            }
            libc::AF_INET6 => {
                let octets = (*address.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr;
                Some(Ipv6Addr::from(octets).into())
            }
            _ => None,
        }
    }
}

/// Bridges mostly lead to containers, and have the same address on every host.
pub fn is_bridge(name: &str) -> bool {
    interface(name).join("bridge").exists()
}

/// An interface's directory in sysfs.
pub fn interface(name: &str) -> PathBuf {
    Path::new("/sys/class/net").join(name)
}
