//! Finding the machine's RDMA ports, and choosing one with its GID and partition.

use std::io;
use std::net::Ipv6Addr;
use std::path::Path;
use std::rc::Rc;

use super::sys::{self, Library, Owned};
use crate::text::text;
use crate::{Error, Options, Result, survey};

/// Vendors whose verbs run on the host's CPU: Soft-RoCE (two codes) and Omni-Path.
const SOFTWARE_VENDORS: [u32; 3] = [0, 0xff_ffff, 0x1175];

/// The most entries that fit the 16-bit length of the kernel's GID table query.
const MAX_GIDS: usize = u16::MAX as usize / size_of::<sys::ibv_gid_entry>();

/// The membership bit of a partition key.
const FULL_MEMBER: u16 = 0x8000;

/// An open RDMA device.
pub struct Adapter {
    pub library: &'static Library,
    pub context: Owned<sys::ibv_context>,
    pub name: String,
    pub attributes: sys::ibv_device_attr,
    pub numa_node: Option<u32>,
    gids: Vec<sys::ibv_gid_entry>,
}

/// One port of an adapter.
pub struct Port {
    pub adapter: Rc<Adapter>,
    pub number: u8,
    pub attributes: sys::ibv_port_attr,
}

/// An entry of a port's GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gid {
    pub index: u8,
    pub value: Ipv6Addr,
    pub kind: sys::ibv_gid_type,
}

/// How an endpoint appears on a port.
#[derive(Clone, Copy)]
pub struct Identity {
    pub gid: Gid,
    pub partition_index: u16,
}

/// Every device that the library lists: its name, and its ports or why it cannot be used.
pub fn list(library: &'static Library) -> Vec<(String, io::Result<Vec<Port>>)> {
    let mut count = 0;
    // SAFETY: `count` is writable.
    let devices = unsafe { (library.ibv_get_device_list)(&mut count) };
    if devices.is_null() {
        // The kernel has no RDMA support loaded.
        return Vec::new();
    }
    let found = (0..count as usize).map(|index| {
        // SAFETY: the list holds `count` devices until it is freed, each with a terminated name.
        unsafe {
            let device = *devices.add(index);
            let name = text((*device).name.as_ptr());
            (name.clone(), Adapter::open(library, device, name).and_then(Adapter::ports))
        }
    });
    let found = found.collect();
    // SAFETY: the list came from this library, and devices that were opened outlive it.
    unsafe { (library.ibv_free_device_list)(devices) };
    found
}

/// The best port that `options` allow. A device that fails to open, or one that works but lacks
/// the port, GID or partition that was asked for, is a mistake to put right and no reason to settle
/// for a slower fabric.
pub fn choose(library: &'static Library, options: &Options) -> Result<(Port, Identity)> {
    let (mut usable, mut refused, mut is_mistake) = (Vec::new(), Vec::new(), false);
    let lenient = Options { port: None, gid_index: None, partition_key: None, ..options.clone() };
    for (name, ports) in list(library) {
        match ports {
            // Only a device of another kind is refused without an error number.
            Err(error)
                if error.raw_os_error().is_some()
                    && options.device.as_ref().is_none_or(|it| *it == name) =>
            {
                is_mistake = true;
                refused.push(format!(
                    "{name} cannot be opened: {error}, check the rights to /dev/infiniband \
                     or set RMA_FABRIC=ofi"
                ));
            }
            Err(error) => refused.push(format!("{name}: {error}")),
            Ok(ports) => {
                for port in ports {
                    match port.identity(options) {
                        Ok(identity) => usable.push((port, identity)),
                        Err(reason) => {
                            is_mistake |= port.identity(&lenient).is_ok();
                            refused.push(format!("{}: {reason}", port.name()));
                        }
                    }
                }
            }
        }
    }
    let merit = |(port, identity): &(Port, Identity)| {
        let near = options.numa_node.is_some() && port.adapter.numa_node == options.numa_node;
        (port.is_hardware(), !port.is_ethernet(), identity.gid.reach(), port.megabits(), near)
    };
    // Reversed, so that the first of equals wins.
    usable.into_iter().rev().max_by_key(merit).ok_or_else(|| {
        let error = if is_mistake { Error::Transport } else { Error::Unavailable };
        error(if refused.is_empty() {
            "ibverbs finds no RDMA device; are its kernel driver and its provider \
             (Debian: ibverbs-providers) installed?"
                .into()
        } else {
            format!("ibverbs finds no usable port ({})", refused.join("; "))
        })
    })
}

impl Adapter {
    /// # Safety
    /// `device` is an entry of a live device list.
    unsafe fn open(
        library: &'static Library,
        device: *mut sys::ibv_device,
        name: String,
    ) -> io::Result<Self> {
        // SAFETY: promised by the caller.
        let (transport, path) =
            unsafe { ((*device).transport_type, text((*device).ibdev_path.as_ptr())) };
        if transport != sys::IBV_TRANSPORT_IB {
            return Err(io::Error::other("it speaks neither InfiniBand nor RoCE"));
        }
        let mut attributes = sys::ibv_device_attr::default();
        let mut gids = vec![sys::ibv_gid_entry::default(); MAX_GIDS];
        // SAFETY: the device is live, and each output has the size stated or implied.
        let (context, count) = unsafe {
            let context = Owned::new((library.ibv_open_device)(device), library.ibv_close_device)?;
            sys::check((library.ibv_query_device)(context.as_ptr(), &mut attributes))?;
            let (table, size) = (gids.as_mut_ptr(), size_of::<sys::ibv_gid_entry>());
            let count = (library._ibv_query_gid_table)(context.as_ptr(), table, MAX_GIDS, 0, size);
            (context, count)
        };
        sys::check(count.min(0) as i32)?;
        gids.truncate(count as usize);
        gids.shrink_to_fit();
        let numa_node = survey::numa_node(&Path::new(&path).join("device"));
        Ok(Self { library, context, name, attributes, numa_node, gids })
    }

    fn ports(self) -> io::Result<Vec<Port>> {
        let adapter = Rc::new(self);
        let query = |number| {
            let mut attributes = sys::ibv_port_attr::default();
            let (context, output) = (adapter.context.as_ptr(), (&raw mut attributes).cast());
            // SAFETY: the exported function fills a prefix of `ibv_port_attr`.
            sys::check(unsafe { (adapter.library.ibv_query_port)(context, number, output) })?;
            Ok(Port { adapter: Rc::clone(&adapter), number, attributes })
        };
        (1..=adapter.attributes.phys_port_cnt).map(query).collect()
    }
}

impl Port {
    /// Such as `mlx5_0:1`.
    pub fn name(&self) -> String {
        format!("{}:{}", self.adapter.name, self.number)
    }

    pub fn is_hardware(&self) -> bool {
        !SOFTWARE_VENDORS.contains(&self.adapter.attributes.vendor_id)
    }

    pub fn is_ethernet(&self) -> bool {
        u32::from(self.attributes.link_layer) == sys::IBV_LINK_LAYER_ETHERNET
    }

    /// The link's nominal rate in Mbit/s.
    pub fn megabits(&self) -> u32 {
        let lanes = match self.attributes.active_width {
            2 => 4,
            4 => 8,
            8 => 12,
            16 => 2,
            _ => 1,
        };
        let lane = match self.attributes.active_speed {
            1 => 2_500,
            2 => 5_000,
            4 | 8 => 10_000,
            16 => 14_000,
            32 => 25_000,
            64 => 50_000,
            _ => 100_000,
        };
        lanes * lane
    }

    /// The GID and partition to use here, or why `options` cannot be met.
    pub fn identity(&self, options: &Options) -> std::result::Result<Identity, String> {
        if let Some(device) = options.device.as_ref().filter(|&name| *name != self.adapter.name) {
            return Err(format!("device {device} was asked for"));
        }
        if let Some(number) = options.port.filter(|&number| number != self.number) {
            return Err(format!("port {number} was asked for"));
        }
        match self.attributes.state {
            sys::IBV_PORT_ACTIVE | sys::IBV_PORT_ACTIVE_DEFER => {}
            sys::IBV_PORT_INIT | sys::IBV_PORT_ARMED => {
                return Err("the link is up, but no subnet manager has activated it".into());
            }
            _ => return Err("the port is down, check its cable and interface".into()),
        }
        if self.adapter.attributes.max_srq <= 0 {
            return Err("the adapter has no shared receive queues".into());
        }
        let gid = match options.gid_index {
            Some(index) => self.gids().find(|gid| gid.index == index).ok_or_else(|| {
                let valid: Vec<_> = self.gids().map(|gid| gid.index).collect();
                format!("GID {index} is not set, the port has {valid:?}")
            })?,
            None => best_gid(self.gids()).ok_or("the port has no GID, give it an IP address")?,
        };
        let partition_index = match options.partition_key {
            Some(key) => self.partition(key)?,
            // Managed fabrics often leave a limited membership of the default partition first.
            None => self.partitions().find(|(key, _)| key & FULL_MEMBER != 0).map_or(0, |it| it.1),
        };
        Ok(Identity { gid, partition_index })
    }

    fn gids(&self) -> impl Iterator<Item = Gid> {
        let own = self.adapter.gids.iter().filter(|entry| entry.port_num == self.number.into());
        own.filter_map(|entry| {
            // SAFETY: every bit pattern is a byte array.
            let value = unsafe { entry.gid.raw }.into();
            Some(Gid { index: entry.gid_index.try_into().ok()?, value, kind: entry.gid_type })
        })
    }

    /// The port's partition keys, each with its index.
    fn partitions(&self) -> impl Iterator<Item = (u16, u16)> {
        let Adapter { library, context, .. } = &*self.adapter;
        (0..self.attributes.pkey_tbl_len).filter_map(|index| {
            let mut entry = 0;
            // SAFETY: the context is open and `entry` is writable.
            let status = unsafe {
                (library.ibv_query_pkey)(context.as_ptr(), self.number, index.into(), &mut entry)
            };
            let entry = u16::from_be(entry);
            (status == 0 && entry & !FULL_MEMBER != 0).then_some((entry, index))
        })
    }

    /// The index of a partition, as a full member if possible: limited members cannot meet.
    fn partition(&self, key: u16) -> std::result::Result<u16, String> {
        let table: Vec<_> = self.partitions().collect();
        let matching = table.iter().filter(|(entry, _)| (entry ^ key) & !FULL_MEMBER == 0);
        matching.max().map(|&(_, index)| index).ok_or_else(|| {
            let keys: Vec<_> = table.iter().map(|(entry, _)| format!("{entry:#06x}")).collect();
            format!("the port is not in partition {key:#06x}, only in [{}]", keys.join(", "))
        })
    }
}

/// How far packets from a GID can travel, worst first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    RoceV1,
    LinkLocal,
    Ipv6,
    Ipv4,
    InfiniBand,
}

impl Gid {
    fn reach(&self) -> Reach {
        match (self.kind, self.value.to_ipv4_mapped()) {
            (sys::IBV_GID_TYPE_IB, _) => Reach::InfiniBand,
            (sys::IBV_GID_TYPE_ROCE_V1, _) => Reach::RoceV1,
            (_, Some(address)) if address.is_link_local() => Reach::LinkLocal,
            (_, Some(_)) => Reach::Ipv4,
            (_, None) if self.value.is_unicast_link_local() => Reach::LinkLocal,
            (_, None) => Reach::Ipv6,
        }
    }
}

fn best_gid(gids: impl Iterator<Item = Gid>) -> Option<Gid> {
    gids.max_by_key(|gid| (gid.reach(), std::cmp::Reverse(gid.index)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gids_are_preferred_by_how_far_they_reach() {
        let (v1, v2) = (sys::IBV_GID_TYPE_ROCE_V1, sys::IBV_GID_TYPE_ROCE_V2);
        let table = [
            (v1, "fe80::1"),
            (v2, "fe80::1"),
            (v1, "::ffff:192.0.2.1"),
            (v2, "::ffff:169.254.0.1"),
            (v2, "2001:db8::1"),
            (v2, "::ffff:192.0.2.1"),
            (v2, "::ffff:192.0.2.2"),
        ];
        let mut gids: Vec<_> = (0..)
            .zip(table)
            .map(|(index, (kind, value))| Gid { index, value: value.parse().unwrap(), kind })
            .collect();
        let mut order = Vec::new();
        while let Some(best) = best_gid(gids.iter().copied()) {
            order.push(best.index);
            gids.retain(|gid| *gid != best);
        }
        assert_eq!(order, [5, 6, 4, 1, 3, 0, 2]);
    }
}
