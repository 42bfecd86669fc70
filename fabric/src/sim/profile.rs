//! The fabrics that can be imitated.

use std::fmt;

/// Which hardware and software a [`Network`](super::Network) imitates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Profile {
    /// libfabric on InfiniBand or RoCE.
    VerbsRxm,
    /// libfabric on Omni-Path.
    Opx,
    /// libfabric on Omni-Path, through PSM2.
    Psm2,
    /// libfabric's PSM3.
    Psm3,
    /// libfabric on Amazon's Elastic Fabric Adapter.
    Efa,
    /// libfabric on Slingshot.
    Cxi,
    /// libfabric's TCP provider, from 1.18.
    Tcp,
    /// libfabric's rxm over its TCP provider.
    TcpRxm,
    /// libfabric's shared-memory provider.
    Shm,
    /// libfabric's old sockets provider.
    Sockets,
    /// Native ibverbs on an mlx5 adapter. The seed picks InfiniBand or RoCE, and the limits.
    /// Its back end repeats lost greetings by the clock, so runs may differ after one is lost.
    Mlx5,
}

impl Profile {
    /// Every profile.
    pub const ALL: &[Self] = &[
        Self::VerbsRxm,
        Self::Opx,
        Self::Psm2,
        Self::Psm3,
        Self::Efa,
        Self::Cxi,
        Self::Tcp,
        Self::TcpRxm,
        Self::Shm,
        Self::Sockets,
        Self::Mlx5,
    ];

    /// A name fit for a command line or a test.
    pub const fn name(self) -> &'static str {
        match self {
            Self::VerbsRxm => "verbs_rxm",
            Self::Opx => "opx",
            Self::Psm2 => "psm2",
            Self::Psm3 => "psm3",
            Self::Efa => "efa",
            Self::Cxi => "cxi",
            Self::Tcp => "tcp",
            Self::TcpRxm => "tcp_rxm",
            Self::Shm => "shm",
            Self::Sockets => "sockets",
            Self::Mlx5 => "mlx5",
        }
    }

    /// The profile with this [`name`](Self::name).
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|profile| profile.name() == name)
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}
