//! What a peer must know to greet an endpoint and to route packets to it.

use std::fmt;
use std::net::Ipv6Addr;

use bytemuck::{Pod, Zeroable};

use super::sys;
use crate::{Error, Result};

/// Marks addresses of this back end, and the version of its handshake.
pub const FORMAT: [u8; 2] = *b"v1";

/// An endpoint's address, as exchanged through the bootstrap.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    pub format: [u8; 2],
    pub lid: u16,
    /// The number and key of the datagram queue pair that takes greetings.
    pub mailbox: u32,
    pub mailbox_key: u32,
    /// An `ibv_gid_type`, which also tells InfiniBand from RoCE.
    pub gid_kind: u8,
    /// Whether the port needs a global route header even inside its subnet.
    pub needs_global_route: u8,
    /// An `ibv_mtu`.
    pub mtu: u8,
    /// How many reads and atomics each of its queue pairs serves at once.
    pub read_depth: u8,
    pub gid: [u8; 16],
    /// Greetings must quote this, so only those who were given the address can connect.
    pub secret: [u8; 16],
}

impl Address {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let address = bytemuck::try_pod_read_unaligned::<Self>(bytes).ok();
        address.filter(Self::is_well_formed).ok_or_else(|| {
            Error::Transport(format!(
                "these {} bytes are not an ibverbs address of this version, which has {}",
                bytes.len(),
                size_of::<Self>()
            ))
        })
    }

    pub fn is_well_formed(&self) -> bool {
        self.format == FORMAT
            && (sys::IBV_MTU_256..=sys::IBV_MTU_4096).contains(&self.mtu.into())
            && self.read_depth > 0
    }

    /// Fails if packets cannot pass between the two ports.
    pub fn check_reaches(&self, peer: &Self) -> Result<()> {
        if self.network() == peer.network() {
            return Ok(());
        }
        Err(Error::Transport(format!(
            "{self} cannot reach {peer}; choose a device and GID index of one kind on every node"
        )))
    }

    /// Whether packets to `peer` are routed by GID, and not by LID alone.
    pub fn routes_globally(&self, peer: &Self) -> bool {
        !self.is_infiniband()
            || self.needs_global_route | peer.needs_global_route != 0
            || self.gid[..8] != peer.gid[..8]
    }

    fn is_infiniband(&self) -> bool {
        u32::from(self.gid_kind) == sys::IBV_GID_TYPE_IB
    }

    fn network(&self) -> &'static str {
        match self.gid_kind.into() {
            sys::IBV_GID_TYPE_IB => "InfiniBand",
            sys::IBV_GID_TYPE_ROCE_V1 => "RoCE v1",
            _ if Ipv6Addr::from(self.gid).to_ipv4_mapped().is_some() => "RoCE v2 over IPv4",
            _ => "RoCE v2 over IPv6",
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_infiniband() {
            write!(f, "LID {} (InfiniBand)", self.lid)
        } else {
            write!(f, "{} ({})", Ipv6Addr::from(self.gid).to_canonical(), self.network())
        }
    }
}
