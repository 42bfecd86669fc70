//! Counts of what a rank has done.

use std::fmt::{self, Display};
use std::ops::AddAssign;
use std::time::Duration;

use crate::dispatch::Protocol;

/// What one rank has done since it started.
///
/// Operations on mapped memory are counted only if [`Settings::stats`](crate::Settings::stats) is
/// set, because counting would take longer than they do.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    operations: [u64; Protocol::ALL.len()],
    bytes: [u64; Protocol::ALL.len()],
    /// Regions registered with the network.
    pub registrations: u64,
    /// Times that an operation had to wait for credits, buffers or the cap on pending operations.
    pub credit_stalls: u64,
    /// Time spent in waits that outlasted their first spin.
    pub waiting: Duration,
    /// Messages sent, each of which may hold many operations.
    pub messages: u64,
    /// Peers with which messages have been exchanged.
    pub connections: u64,
}

impl Stats {
    /// The operations that this rank issued by `protocol`.
    pub fn operations(&self, protocol: Protocol) -> u64 {
        self.operations[protocol as usize]
    }

    /// The bytes that those operations touched at their targets.
    pub fn bytes(&self, protocol: Protocol) -> u64 {
        self.bytes[protocol as usize]
    }

    #[inline]
    pub(crate) fn count(&mut self, protocol: Protocol, bytes: usize) {
        self.count_many(protocol, 1, bytes);
    }

    #[inline]
    pub(crate) fn count_many(&mut self, protocol: Protocol, operations: usize, bytes: usize) {
        self.operations[protocol as usize] += operations as u64;
        self.bytes[protocol as usize] += bytes as u64;
    }
}

impl AddAssign for Stats {
    fn add_assign(&mut self, other: Self) {
        for protocol in Protocol::ALL {
            self.operations[protocol as usize] += other.operations(protocol);
            self.bytes[protocol as usize] += other.bytes(protocol);
        }
        self.registrations += other.registrations;
        self.credit_stalls += other.credit_stalls;
        self.waiting += other.waiting;
        self.messages += other.messages;
        self.connections += other.connections;
    }
}

impl Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for protocol in Protocol::ALL {
            let (operations, bytes) = (self.operations(protocol), self.bytes(protocol));
            writeln!(f, "{protocol:<10} {operations:>12} operations {bytes:>15} bytes")?;
        }
        let Self { messages, connections, registrations, credit_stalls, waiting, .. } = self;
        write!(
            f,
            "{messages} messages, {connections} connections, {registrations} registrations, "
        )?;
        write!(f, "{credit_stalls} credit stalls, {:.3} s waiting", waiting.as_secs_f64())
    }
}
