//! Both ends of version 1 of the PMI wire protocol, which needs no library.

#[expect(unsafe_code, reason = "it adopts an inherited descriptor")]
mod client;
mod server;
#[cfg(test)]
mod tests;
mod wire;

pub(super) use client::Client;
pub use server::{Host, Seat};
