//! Finding out, through the loopback connection, how an adapter's atomics treat byte order.

use std::time::{Duration, Instant};

use super::pinned::Pinned;
use crate::{Atomic, Error, Event, Fabric, Local, Posted, Remote, Result, Work};

/// No two bytes are equal, and adding `STEP` carries from the lowest to the next.
const START: u64 = 0x0102_0304_0506_07f8;
const STEP: u64 = 0x19;
const END: u64 = 0x1122_3344_5566_7788;

/// How atomics return the old value.
pub enum AtomicResults {
    HostOrder,
    Reversed,
    /// The word itself is not treated as a host integer, so atomics are of no use.
    Wrong,
}

/// Adds to a word and then swaps it. Leaves this endpoint named as a peer. `memory`, which is
/// open to peers, is for the word and then a result buffer for each atomic.
pub fn run(
    endpoint: &mut impl Fabric,
    memory: Pinned<[[u64; 4]; 3]>,
    timeout: Duration,
) -> Result<AtomicResults> {
    let buffers = memory.as_ptr().cast::<[u64; 4]>();
    // SAFETY: the adapter has not been told of the memory yet.
    unsafe { (*buffers)[0] = START };
    let word = Remote { address: buffers as u64, key: memory.registration.remote_key.into() };
    let descriptor = Some(memory.registration.local_key as usize);

    let own = endpoint.address().to_vec();
    let own = endpoint.connect(&own)?;
    let swap = Atomic::CompareSwap { expected: START + STEP, new: END };
    for (index, atomic) in [(1, Atomic::Add(STEP)), (2, swap)] {
        let result = Local { base: buffers.wrapping_add(index).cast(), len: 32, descriptor };
        // SAFETY: `memory` outlives the wait, or else is deregistered before it is freed.
        let posted = unsafe { endpoint.post(own, Work::Atomic(atomic, result, word), 0, false) }?;
        assert_eq!(posted, Posted::Accepted, "the loopback connection is idle");
        wait(endpoint, timeout).map_err(|cause| {
            let port = &endpoint.limits().device;
            Error::Transport(format!("{port} cannot reach itself: {cause}"))
        })?;
    }

    // SAFETY: both atomics have completed.
    let [word, added, swapped] = unsafe { memory.as_ptr().read_volatile() }.map(|buffer| buffer[0]);
    let expected = (END, [START, START + STEP]);
    Ok(if (word, [added, swapped]) == expected {
        AtomicResults::HostOrder
    } else if (word, [added, swapped].map(u64::swap_bytes)) == expected {
        AtomicResults::Reversed
    } else {
        AtomicResults::Wrong
    })
}

fn wait(endpoint: &mut impl Fabric, timeout: Duration) -> Result<()> {
    let (start, mut events) = (Instant::now(), Vec::new());
    loop {
        let late = start.elapsed() > timeout;
        endpoint.poll(&mut events)?;
        match events.pop() {
            Some(Event::Failed(_, error) | Event::Lost(_, error)) => return Err(error),
            Some(_) => return Ok(()),
            None if late => return Err(Error::Transport(format!("no answer in {timeout:?}"))),
            None => std::thread::yield_now(),
        }
    }
}
