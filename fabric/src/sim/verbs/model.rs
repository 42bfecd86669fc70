//! What kind of network a seed gives, and how its ports are addressed.

use std::net::{Ipv4Addr, Ipv6Addr};

use crate::sim::dice::Dice;
use crate::sim::site::StationId;
use crate::verbs::sys;

/// The only port with a cable.
pub const PORT: u8 = 2;

/// A limited membership, whose holders cannot reach each other, comes before a full one.
pub const PARTITIONS: [u16; 3] = [0x7fff, 0, 0x8012];

pub const FULL_MEMBER: u16 = 0x8000;

const LINK_LOCAL: u128 = 0xfe80 << 112;
const FIRST_HOST: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Link {
    InfiniBand,
    /// As on virtual functions, whose packets need a global route header.
    VirtualInfiniBand,
    Roce,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AtomicResults {
    Absent,
    HostOrder,
    Reversed,
}

/// What all adapters of a network have in common.
#[derive(Clone, Copy)]
pub struct Model {
    pub link: Link,
    pub atomics: AtomicResults,
    pub inline_size: u32,
    pub transfer_size: u32,
    pub completion_depth: i32,
    pub receive_depth: i32,
}

/// What differs between the ends of a connection.
#[derive(Clone, Copy)]
pub struct Port {
    pub mtu: sys::ibv_mtu,
    pub initiator_depth: u8,
    pub responder_depth: u8,
    /// On RoCE, the index of the only GID that switches forward.
    routable_gid: u8,
}

impl Port {
    pub fn draw(dice: &mut Dice) -> Self {
        Self {
            mtu: dice.u32(sys::IBV_MTU_256..=sys::IBV_MTU_4096),
            initiator_depth: dice.pick([1, 4, 16]),
            responder_depth: dice.pick([1, 4, 16]),
            routable_gid: dice.pick([3, 5, 7]),
        }
    }

    pub fn mtu_bytes(self) -> usize {
        128 << self.mtu
    }
}

impl Model {
    pub fn draw(dice: &mut Dice) -> Self {
        use AtomicResults::{Absent, HostOrder, Reversed};
        let (completion_depth, receive_depth) = dice.pick([(1 << 22, 1 << 15), (191, 16)]);
        Self {
            link: dice.pick([Link::InfiniBand, Link::VirtualInfiniBand, Link::Roce, Link::Roce]),
            atomics: dice.pick([HostOrder, HostOrder, HostOrder, Reversed, Reversed, Absent]),
            inline_size: dice.pick([828, 828, 828, 60, 0]),
            transfer_size: dice.pick([1 << 30, 24 << 10]),
            completion_depth,
            receive_depth,
        }
    }

    pub fn device_attributes(self, port: Port) -> sys::ibv_device_attr {
        let has_atomics = self.atomics != AtomicResults::Absent;
        sys::ibv_device_attr {
            vendor_id: 0x02c9,
            phys_port_cnt: PORT,
            max_qp_wr: 1 << 15,
            max_cqe: self.completion_depth,
            max_srq: 1 << 23,
            max_srq_wr: self.receive_depth,
            max_qp_rd_atom: port.responder_depth.into(),
            max_qp_init_rd_atom: port.initiator_depth.into(),
            atomic_cap: if has_atomics { sys::IBV_ATOMIC_HCA } else { sys::IBV_ATOMIC_NONE },
            ..Default::default()
        }
    }

    pub fn port_attributes(self, station: StationId, port: Port, number: u8) -> sys::ibv_port_attr {
        let (link_layer, lid) = match self.link {
            Link::Roce => (sys::IBV_LINK_LAYER_ETHERNET, 0),
            _ => (sys::IBV_LINK_LAYER_INFINIBAND, station as u16 + 1),
        };
        let global =
            if self.link == Link::InfiniBand { 0 } else { sys::IB_UVERBS_QPF_GRH_REQUIRED };
        sys::ibv_port_attr {
            state: if number == PORT { sys::IBV_PORT_ACTIVE } else { sys::IBV_PORT_DOWN },
            max_mtu: sys::IBV_MTU_4096,
            active_mtu: port.mtu,
            max_msg_sz: self.transfer_size,
            pkey_tbl_len: PARTITIONS.len() as u16,
            lid,
            link_layer: link_layer as u8,
            flags: global as u8,
            ..Default::default()
        }
    }

    /// The GID table: index, type and value. The last entry is the one that works.
    pub fn gids(self, station: StationId, port: Port) -> Vec<(u8, sys::ibv_gid_type, Ipv6Addr)> {
        let local = Ipv6Addr::from_bits(LINK_LOCAL + station as u128 + 1);
        let routable = Ipv4Addr::from_bits(FIRST_HOST + station as u32).to_ipv6_mapped();
        match self.link {
            Link::Roce => vec![
                (0, sys::IBV_GID_TYPE_ROCE_V1, local),
                (1, sys::IBV_GID_TYPE_ROCE_V2, local),
                (port.routable_gid - 1, sys::IBV_GID_TYPE_ROCE_V1, routable),
                (port.routable_gid, sys::IBV_GID_TYPE_ROCE_V2, routable),
            ],
            _ => vec![(0, sys::IBV_GID_TYPE_IB, local)],
        }
    }

    /// The station to which `route` leads from `port`, if it leads anywhere.
    pub fn follow(self, port: Port, route: &sys::ibv_ah_attr) -> Option<StationId> {
        // SAFETY: every bit pattern is a byte array.
        let gid = Ipv6Addr::from(unsafe { route.grh.dgid.raw });
        let (is_global, source) = (route.is_global != 0, route.grh.sgid_index);
        let by_lid = usize::from(route.dlid).checked_sub(1);
        match self.link {
            _ if route.port_num != PORT => None,
            Link::InfiniBand if !is_global => by_lid,
            _ if !is_global => None,
            Link::Roce => gid
                .to_ipv4_mapped()
                .filter(|_| source == port.routable_gid && route.grh.hop_limit > 1)
                .and_then(|host| Some(host.to_bits().checked_sub(FIRST_HOST)? as usize)),
            _ => by_lid.filter(|&to| source == 0 && gid.to_bits() == LINK_LOCAL + to as u128 + 1),
        }
    }
}
