//! How back ends describe the networks that this machine has.

use std::fs;
use std::path::Path;

use crate::Result;

/// One way to reach one port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    /// The back end and provider, as in [`Limits::name`](crate::Limits::name).
    pub transport: String,
    /// The name that [`Options::device`](crate::Options::device) takes.
    pub name: String,
    /// The port, where the back end tells ports apart.
    pub port: Option<u8>,
    /// The kind of link, or its address.
    pub link: String,
    /// Whether it can carry traffic now.
    pub active: bool,
    /// The port's state in words.
    pub state: String,
    /// The NUMA node that the adapter is attached to.
    pub numa_node: Option<u32>,
}

/// What one back end found.
#[derive(Clone, Debug)]
pub struct Survey {
    /// The library, with its version if it tells.
    pub library: String,
    /// Its devices, or why it cannot be used.
    pub devices: Result<Vec<Device>>,
}

/// The NUMA node of the device with this sysfs directory.
pub(crate) fn numa_node(device: &Path) -> Option<u32> {
    fs::read_to_string(device.join("numa_node")).ok()?.trim().parse().ok()
}
