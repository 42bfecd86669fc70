//! Ordered, acknowledged, flow-controlled messages between engines, over rings or the network.

mod channel;
#[cfg(test)]
#[expect(unsafe_code, reason = "it sets guard pages")]
mod fuzz;
#[expect(unsafe_code, reason = "it reads buffers that the fabric has filled")]
mod inbox;
#[expect(unsafe_code, reason = "it posts buffers to the fabric")]
mod network;
mod reorder;
mod switchboard;
mod wire;

pub(crate) use channel::{Channel, ChannelId, Mark};
pub(crate) use inbox::{Inbox, Recipient};
pub(crate) use network::{Network, Token};
pub(crate) use switchboard::Switchboard;
pub(crate) use wire::{RING_CHUNK, RING_EAGER, chunk_size, net_eager};
