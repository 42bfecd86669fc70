//! Native ibverbs: one reliable connection per peer, on InfiniBand or RoCE.
//!
//! `port` chooses where to open a `device`. The `endpoint` posts work through a `chain` and
//! accounts for it in a `send_queue` per peer; `connection` makes those on first use, by way of
//! the `mailbox`.

mod address;
mod alarm;
mod chain;
mod connection;
mod device;
mod endpoint;
mod mailbox;
mod pinned;
#[cfg(test)]
mod placement_tests;
mod port;
mod request;
mod self_test;
mod send_queue;
pub(crate) mod sys;

use self::endpoint::Endpoint;
use self::port::Port;
use self::sys::Library;
use crate::{Device, Fabric, Options, Result, Survey};

/// [`Limits::name`](crate::Limits::name).
const NAME: &str = "verbs";

/// Opens an endpoint on the best active port that `options` allow.
pub(crate) fn open(options: &Options) -> Result<Box<dyn Fabric>> {
    open_with(sys::system()?, options)
}

pub(crate) fn open_with(library: &'static Library, options: &Options) -> Result<Box<dyn Fabric>> {
    let (port, identity) = port::choose(library, options)?;
    let device = device::Device::open(port, identity, options)?;
    Ok(Box::new(Endpoint::open(device, options)?))
}

/// Lists every port, and every device that cannot be opened.
pub(crate) fn survey() -> Survey {
    Survey { library: "libibverbs".into(), devices: sys::system().map(devices) }
}

fn devices(library: &'static Library) -> Vec<Device> {
    let mut devices = Vec::new();
    for (name, ports) in port::list(library) {
        match ports {
            Ok(ports) => devices.extend(ports.iter().map(describe)),
            Err(error) => devices.push(Device {
                transport: NAME.into(),
                name,
                port: None,
                link: "unknown".into(),
                active: false,
                state: error.to_string(),
                numa_node: None,
            }),
        }
    }
    devices
}

fn describe(port: &Port) -> Device {
    let identity = port.identity(&Options::default());
    let kind = if port.is_ethernet() { "RoCE" } else { "InfiniBand" };
    Device {
        transport: NAME.into(),
        name: port.adapter.name.clone(),
        port: Some(port.number),
        link: match &identity {
            Ok(identity) => {
                let (rate, gid) = (f64::from(port.megabits()) / 1e3, identity.gid);
                format!("{kind}, {rate} Gbit/s, GID {} ({})", gid.index, gid.value.to_canonical())
            }
            Err(_) => kind.into(),
        },
        active: identity.is_ok(),
        state: identity.err().unwrap_or_else(|| "active".into()),
        numa_node: port.adapter.numa_node,
    }
}
