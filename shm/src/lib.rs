//! One node: shared segments, rings, locks, waking and cross-memory copies.
//!
//! Each process keeps all the memory it shares in one anonymous file, carved up by an [`Arena`].
//! Its [`Mailbox`] hands that file to each [`Neighbour`] that knows its [`Address`].

mod arena;
mod available;
mod bias;
mod biased_lock;
mod door;
mod fences;
mod identity;
mod mailbox;
mod neighbour;
mod ring;
mod segment;
mod slots;
mod spin;
mod stripes;
mod thread;
pub mod topology;
mod words;

/// The atomics that the model checker replaces.
mod sync {
    pub use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering};

    pub(crate) use crate::fences::light_fence;
}

pub use arena::{Arena, Block, Place, gives_huge_pages};
pub use available::check_available;
pub use biased_lock::BiasedLock;
pub use door::Address;
pub use fences::prepare_fences;
pub use identity::{host_key, random};
pub use mailbox::{Arrival, Mailbox, Presence};
pub use neighbour::Neighbour;
pub use segment::{Extent, Segment};
pub use slots::{Answer, Receiver, Sender};
pub use spin::{SpinGuard, SpinLock, pause_polling};
pub use stripes::{Gate, Held, Holder, Locks, SeatHint, StripeSet, Stripes};
pub use thread::spawn_service;
pub use words::{Counter, EpochLock, LockMode, Occupied, Turn};
