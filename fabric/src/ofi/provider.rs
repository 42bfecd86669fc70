//! What each provider needs and really delivers, where its attributes do not tell.

use std::ffi::CStr;

use super::sys::*;
use crate::{Atomics, Flush, Options};

/// Writes take effect before later writes and messages.
pub const WRITE_ORDER: u64 = FI_ORDER_WAW | FI_ORDER_SAW;
/// Atomics take effect in order.
pub const ATOMIC_ORDER: u64 =
    FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
/// Every read and write, atomic or not, takes effect in order.
pub const ACCESS_ORDER: u64 = FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW;

/// `OFI_MR_NOCACHE`, which rxm itself passes to verbs. The public headers leave it out.
pub const MR_NOCACHE: u64 = 1 << 60;

/// The kind of network under a provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// One that only libfabric drives well.
    Native,
    /// InfiniBand or RoCE.
    Verbs,
    /// Kernel sockets.
    Tcp,
    /// Used only if `FI_PROVIDER` asks for it.
    OnRequest,
}

/// One way of using a provider.
#[derive(Clone, Copy)]
pub struct Provider {
    /// As `fi_getinfo` reports it; empty for any provider.
    pub name: &'static CStr,
    pub class: Class,
    /// The ordering to ask for.
    pub order: u64,
    pub flush: Flush,
    pub atomics: Atomics,
    /// Whether it is used only under [`Options::software_atomics`].
    pub costly_atomics: bool,
    pub offloads_rma: bool,
    pub pins_memory: bool,
    /// The largest message that it sends without a rendezvous of its own.
    pub message_size: usize,
    /// Whether its wait descriptor fires for everything that needs a poll, a peer's RMA included.
    pub wakes: bool,
    pub registration_flags: u64,
    /// Whether it takes the job's key as the endpoint's authorisation key.
    pub takes_job_key: bool,
    /// Whether work for a dead peer may never fail.
    pub retries_for_ever: bool,
    /// Whether the first work for a peer waits until it connects, and aborts the process if not.
    pub aborts_connecting: bool,
    /// Whether it aborts the process over an error that it has no event queue for.
    pub needs_event_queue: bool,
}

/// What the manual pages promise of any provider.
const PORTABLE: Provider = Provider {
    name: c"",
    class: Class::OnRequest,
    order: 0,
    flush: Flush::Completion,
    atomics: Atomics::Software,
    costly_atomics: false,
    offloads_rma: false,
    pins_memory: false,
    message_size: 16 << 10,
    wakes: false,
    registration_flags: 0,
    takes_job_key: false,
    retries_for_ever: true,
    aborts_connecting: false,
    needs_event_queue: false,
};

const NATIVE: Provider = Provider { class: Class::Native, ..PORTABLE };

const PSM2: Provider = Provider {
    name: c"psm2",
    order: ACCESS_ORDER,
    takes_job_key: true,
    aborts_connecting: true,
    ..NATIVE
};

/// rxm accepts delivery completion but reports verbs' plain one. A read on the same queue pair
/// cannot pass a write.
const VERBS: Provider = Provider {
    name: c"verbs;ofi_rxm",
    class: Class::Verbs,
    order: WRITE_ORDER | FI_ORDER_RAW,
    flush: Flush::ReadBack,
    atomics: Atomics::Absent,
    offloads_rma: true,
    pins_memory: true,
    wakes: true,
    registration_flags: MR_NOCACHE,
    ..PORTABLE
};

/// Delivery completion would cost a reply for every write, and the stream is ordered anyway.
const TCP: Provider = Provider {
    name: c"tcp",
    class: Class::Tcp,
    order: WRITE_ORDER,
    flush: Flush::Message,
    atomics: Atomics::Absent,
    // Each message costs system calls at both ends. With headers this fills four loopback packets.
    message_size: 255 << 10,
    wakes: true,
    ..PORTABLE
};

const TCP_RXM: Provider = Provider { name: c"tcp;ofi_rxm", message_size: 64 << 10, ..TCP };

/// rxm withdraws its promises of order from an endpoint that has atomics.
const fn with_atomics(provider: Provider, flush: Flush) -> Provider {
    Provider { order: 0, flush, atomics: Atomics::Software, costly_atomics: true, ..provider }
}

/// In order of preference.
pub const PROVIDERS: &[Provider] = &[
    Provider {
        name: c"cxi",
        atomics: Atomics::Adapter,
        offloads_rma: true,
        pins_memory: true,
        retries_for_ever: false,
        ..NATIVE
    },
    // Whether efa's adapter or its software serves RMA depends on both ends' hardware. In
    // software, a read whose request has arrived waits for ever for the answer.
    Provider {
        name: c"efa",
        pins_memory: true,
        message_size: 8 << 10,
        needs_event_queue: true,
        ..NATIVE
    },
    Provider { name: c"opx", order: ATOMIC_ORDER, message_size: 8 << 10, ..NATIVE },
    PSM2,
    with_atomics(VERBS, Flush::ReadBack),
    VERBS,
    with_atomics(TCP_RXM, Flush::Completion),
    TCP,
    // What became `tcp` in 1.18.
    Provider { name: c"net", ..TCP },
    TCP_RXM,
    // psm3 also claims plain Ethernet cards, and listens on all of them.
    Provider { name: c"psm3", class: Class::OnRequest, ..PSM2 },
    PORTABLE,
    Provider { atomics: Atomics::Absent, ..PORTABLE },
];

/// The settings that providers take only from the environment, and read as an endpoint opens.
pub fn endpoint_variables(options: &Options) -> Vec<(&'static str, String)> {
    let key = format!("{:032x}", u128::from_be_bytes(options.job_key));
    let uuid = [&key[..8], &key[8..12], &key[12..16], &key[16..20], &key[20..]].join("-");
    let numbers = [
        ("FI_OPX_PORT", options.port.map(u16::from)),
        ("FI_OPX_SL", options.service_level.map(u16::from)),
        ("FI_OPX_PKEY", options.partition_key),
        ("HFI_PORT", options.port.map(u16::from)),
        ("HFI_SL", options.service_level.map(u16::from)),
        ("PSM2_PKEY", options.partition_key),
    ];
    let numbers = numbers.into_iter().filter_map(|(name, value)| Some((name, value?.to_string())));
    // Only rxm over the old TCP provider reads this; beyond it each message takes a rendezvous.
    let eager = ("FI_OFI_RXM_EAGER_LIMIT", TCP_RXM.message_size.to_string());
    numbers.chain([("FI_OPX_UUID", uuid), eager]).collect()
}

/// The settings that libfabric reads once for the whole process.
pub fn library_variables(options: &Options) -> Vec<(&'static str, String)> {
    let mut variables = vec![
        // Without the cache no registration can go stale, and nothing patches libc to watch it.
        ("FI_MR_CACHE_MAX_COUNT", "0".into()),
        // rxm sizes its internal completion queue by this, at 256 entries a peer. The floor leaves
        // room for spawned jobs, and is within the 32,767 entries that Soft-RoCE grants.
        ("FI_UNIVERSE_SIZE", options.peers.max(64).to_string()),
        // These abort the process if a peer takes longer to accept a connection.
        ("FI_PSM2_CONN_TIMEOUT", options.peer_timeout.as_secs().clamp(5, 86_400).to_string()),
        ("FI_PSM3_CONN_TIMEOUT", options.peer_timeout.as_secs().clamp(30, 86_400).to_string()),
    ];
    variables.extend(options.gid_index.map(|index| ("FI_VERBS_GID_IDX", index.to_string())));
    // `net` has variables of its own, but stands in for `tcp`.
    for (name, model) in [
        ("FI_NET_PORT_LOW_RANGE", "FI_TCP_PORT_LOW_RANGE"),
        ("FI_NET_PORT_HIGH_RANGE", "FI_TCP_PORT_HIGH_RANGE"),
    ] {
        variables.extend(std::env::var(model).map(|value| (name, value)));
    }
    variables
}
