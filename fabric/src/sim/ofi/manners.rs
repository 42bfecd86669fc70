//! What each real provider demands and delivers, by its source rather than by its claims.
//!
//! This is kept apart from the back end's own table, so that each checks the other.

use std::ffi::CStr;

use crate::Atomics;
use crate::ofi::library::version;
use crate::ofi::sys::*;
use crate::sim::profile::Profile;

pub const ATOMIC_ORDER: u64 =
    FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
pub const ACCESS_ORDER: u64 = FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW;
/// The order of a queue pair or a socket: anything may pass a read.
const STREAM_ORDER: u64 = FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAW | FI_ORDER_SAW | FI_ORDER_SAS;
const BASIC_MR: i32 = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY | FI_MR_ALLOCATED;
const ANY: usize = usize::MAX;

#[derive(Clone, Copy)]
pub struct Manners {
    pub name: &'static CStr,
    pub version: u32,
    /// Whether the back end takes it only if `FI_PROVIDER` asks.
    pub on_request: bool,
    /// Whether endpoints' names are C strings of unequal length.
    pub has_text_names: bool,
    pub mode: u64,
    pub mr_mode: i32,
    /// Bits that it may or may not take if they are offered.
    pub optional_mr_mode: i32,
    pub key_size: usize,
    pub pins_memory: bool,
    /// Whether an adapter moves messages, reads and writes without the target's CPU.
    pub offloads: bool,
    pub atomics: Atomics,
    /// The most that it can promise. It keeps only what is asked for.
    pub order: u64,
    /// The largest ordered operations: read after write, write after read, write after write.
    pub order_sizes: [usize; 3],
    /// The order that its connections have anyway, whatever bytes the operations touch.
    pub wire_order: u64,
    /// Whether it talks over connections. The target must poll to accept one, a message without
    /// a receive holds up everything behind it, and one error fails all the rest.
    pub connects: bool,
    pub honours_delivery: bool,
    /// Whether it may refuse a receive for which it has room.
    pub defers_receives: bool,
    /// Whether its wait descriptor fires whenever a poll is needed.
    pub wakes: bool,
    /// Whether it sends packets of its own, and aborts if one fails with no event queue bound.
    pub reports_events: bool,
}

const SOFTWARE: Manners = Manners {
    name: c"",
    version: version(2, 6),
    on_request: false,
    has_text_names: false,
    mode: 0,
    mr_mode: 0,
    optional_mr_mode: 0,
    key_size: 8,
    pins_memory: false,
    offloads: false,
    atomics: Atomics::Software,
    order: 0,
    order_sizes: [ANY; 3],
    wire_order: 0,
    connects: false,
    honours_delivery: true,
    defers_receives: false,
    wakes: false,
    reports_events: false,
};

const PSM2: Manners = Manners {
    name: c"psm2",
    mode: FI_CONTEXT,
    order: ACCESS_ORDER | FI_ORDER_SAS,
    order_sizes: [4096; 3],
    ..SOFTWARE
};

const TCP: Manners = Manners {
    name: c"tcp",
    atomics: Atomics::Absent,
    order: STREAM_ORDER,
    order_sizes: [ANY, 0, ANY],
    connects: true,
    wakes: true,
    ..SOFTWARE
};

/// `None` for a profile that is not libfabric's.
pub fn of(profile: Profile) -> Option<Manners> {
    Some(match profile {
        Profile::VerbsRxm => Manners {
            name: c"verbs;ofi_rxm",
            mr_mode: BASIC_MR,
            optional_mr_mode: FI_MR_LOCAL,
            key_size: 4,
            pins_memory: true,
            offloads: true,
            atomics: Atomics::Software,
            wire_order: FI_ORDER_RAW | FI_ORDER_WAW | FI_ORDER_SAW,
            honours_delivery: false,
            ..TCP
        },
        Profile::Opx => Manners {
            name: c"opx",
            version: version(1, 22),
            mode: FI_CONTEXT2 | FI_ASYNC_IOV,
            order: ATOMIC_ORDER,
            ..SOFTWARE
        },
        Profile::Psm2 => PSM2,
        Profile::Psm3 => Manners { name: c"psm3", on_request: true, ..PSM2 },
        Profile::Efa => Manners {
            name: c"efa",
            mr_mode: BASIC_MR,
            optional_mr_mode: FI_MR_LOCAL,
            key_size: 4,
            pins_memory: true,
            reports_events: true,
            order: ATOMIC_ORDER | FI_ORDER_SAS,
            order_sizes: [0; 3],
            ..SOFTWARE
        },
        Profile::Cxi => Manners {
            name: c"cxi",
            mr_mode: FI_MR_ENDPOINT | FI_MR_ALLOCATED,
            optional_mr_mode: FI_MR_PROV_KEY,
            key_size: 4,
            pins_memory: true,
            offloads: true,
            atomics: Atomics::Adapter,
            defers_receives: true,
            order: ATOMIC_ORDER | FI_ORDER_SAS | FI_ORDER_WAW,
            order_sizes: [0, 0, ANY],
            ..SOFTWARE
        },
        Profile::Tcp => TCP,
        Profile::TcpRxm => Manners {
            name: c"tcp;ofi_rxm",
            version: version(1, 17),
            optional_mr_mode: BASIC_MR | FI_MR_LOCAL,
            atomics: Atomics::Software,
            ..TCP
        },
        Profile::Shm => Manners {
            name: c"shm",
            has_text_names: true,
            on_request: true,
            optional_mr_mode: FI_MR_VIRT_ADDR,
            order: FI_ORDER_SAS,
            order_sizes: [0; 3],
            ..SOFTWARE
        },
        Profile::Sockets => Manners {
            name: c"sockets",
            on_request: true,
            order: ACCESS_ORDER | ATOMIC_ORDER | STREAM_ORDER,
            ..SOFTWARE
        },
        Profile::Mlx5 => return None,
    })
}

impl Manners {
    pub fn keeps(&self, order: u64) -> bool {
        (self.order | self.wire_order) & order == order
    }

    /// As they are for an endpoint with these capabilities.
    pub fn with(mut self, capabilities: u64) -> Self {
        if capabilities & FI_ATOMIC == 0 {
            self.atomics = Atomics::Absent;
        } else if self.name.to_bytes().ends_with(b";ofi_rxm") {
            // rxm's atomics are messages, which the core provider's RMA can overtake.
            (self.order, self.order_sizes) = (FI_ORDER_SAS, [0; 3]);
        }
        self
    }
}
