//! The one list of settings, from which parsing, printing and suggestions all follow.

use std::time::Duration;

use rma_fabric::Backend;

use super::value::{Choice, Count, Kind, Name, Optional, Size, Switch, Time};
use super::{Allgather, PREFIX, Settings};

pub(super) struct Setting {
    pub key: &'static str,
    pub meaning: &'static str,
    /// Whether all ranks must agree on it.
    pub shared: bool,
    pub parse: fn(&mut Settings, &str) -> Result<(), String>,
    pub show: fn(&Settings) -> String,
}

impl Setting {
    pub fn variable(&self) -> String {
        format!("{PREFIX}{}", self.key.to_uppercase().replace('.', "_"))
    }
}

const SHARED: bool = true;
const LOCAL: bool = false;

macro_rules! catalog {
    ($($field:ident $(.$inner:ident)?: $kind:expr, $shared:expr, $meaning:literal;)*) => {
        &[$(Setting {
            key: concat!(stringify!($field) $(, ".", stringify!($inner))?),
            meaning: $meaning,
            shared: $shared,
            parse: |settings, text| $kind.parse(text).map(|value| settings.$field$(.$inner)? = value),
            show: |settings| $kind.show(&settings.$field$(.$inner)?),
        }),*]
    };
}

const BACKEND: Choice<Backend> =
    Choice(&[("auto", Backend::Auto), ("ofi", Backend::Ofi), ("verbs", Backend::Verbs)]);
const ALLGATHER: Choice<Allgather> =
    Choice(&[("doubling", Allgather::Doubling), ("tree", Allgather::Tree)]);
pub(super) const LEAST_TIMEOUT: Duration = Duration::from_millis(100);
const LIMIT: Optional<Size> = auto(Size { min: 0 });

const fn auto<K>(kind: K) -> Optional<K> {
    Optional("auto", kind)
}

/// Keys outside a table come first, as TOML requires.
pub(super) static CATALOG: &[Setting] = catalog! {
    tuned_for: Optional("any", Name), LOCAL,
        "The fabric on which the tuning was measured";
    fabric: BACKEND, SHARED,
        "The back end between nodes; TCP is a provider of ofi";
    ranks_per_node: auto(Count(1, u32::MAX as usize)), SHARED,
        "Treat each so many consecutive ranks as a node";
    stats: Switch, LOCAL,
        "Print counts for each protocol at exit";
    device: auto(Name), LOCAL,
        "Use only this device, domain or interface";
    port: auto(Count(1, u8::MAX)), LOCAL,
        "Use only this port of the device";
    gid_index: auto(Count(0, u8::MAX)), LOCAL,
        "The GID to use, instead of the best routable one";
    service_level: auto(Count(0, 15_u8)), LOCAL,
        "The InfiniBand service level";
    traffic_class: auto(Count(0, u8::MAX)), LOCAL,
        "The traffic class";
    partition_key: auto(Count(1, u16::MAX)), LOCAL,
        "The partition key";
    peer_timeout: Time { min: LEAST_TIMEOUT }, LOCAL,
        "How long a peer on another node may be unreachable before it is lost";
    connect_timeout: Time { min: LEAST_TIMEOUT }, LOCAL,
        "How long to wait for a spawned job to start, or for a port's team to accept";
    stall_warning: Time { min: Duration::ZERO }, LOCAL,
        "Report a wait that lasts this long; 0 never does";
    cross_memory: Switch, SHARED,
        "Use cross-memory attach where it is allowed";
    fabric_atomics: auto(Switch), SHARED,
        "Use the fabric's atomics; auto does if the adapter executes them";
    max_pending: Count(1, 1_usize << 24), LOCAL,
        "The cap on unfinished operations for each window and target";
    eager_memory: Size { min: 64 << 10 }, SHARED,
        "The cap on a rank's message buffers";
    barrier_radix: Count(2, 8_usize), SHARED,
        "How many ranks each round of a barrier joins";
    allgather: ALLGATHER, SHARED,
        "The allgather algorithm";
    node.eager_limit: LIMIT, SHARED,
        "On a node, larger message operations go by rendezvous";
    node.rdma_threshold: LIMIT, SHARED,
        "On a node, contiguous puts and gets from this size go by cross-memory attach";
    node.block_threshold: LIMIT, SHARED,
        "On a node, non-contiguous ones do if their mean block reaches this size";
    net.eager_limit: LIMIT, SHARED,
        "Between nodes, larger message operations go by rendezvous";
    net.rdma_threshold: LIMIT, SHARED,
        "Between nodes, contiguous puts and gets from this size go by rdma";
    net.block_threshold: LIMIT, SHARED,
        "Between nodes, non-contiguous ones do if their mean block reaches this size";
    net.bounce_limit: LIMIT, SHARED,
        "Larger rdma operations are zero-copy instead of using a bounce buffer";
};
