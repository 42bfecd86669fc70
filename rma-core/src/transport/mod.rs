//! Ordered, acknowledged, flow-controlled messages between engines, over rings or the network.

mod channel;
mod network;
mod reorder;
mod switchboard;
mod wire;

pub(crate) use channel::{Channel, ChannelId, Mark};
pub(crate) use network::{Network, Token};
pub(crate) use switchboard::{Inbox, Recipient, Switchboard};
pub(crate) use wire::{RING_BATCH, RING_CHUNK, chunk_size};
