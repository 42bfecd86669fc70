//! The event queue, where efa reports the failure of work that it started itself. It aborts the
//! process if there is none.

use std::ptr::null_mut;

use libc::{ECANCELED, ECONNABORTED, EHOSTUNREACH, EIO, ENOTCONN, EREMOTEIO};

use super::library::Library;
use super::sys::*;
use crate::Result;

/// What a packet for a dead peer fails with. Older versions give `EIO` for every such cause.
const PEER_IS_GONE: [i32; 6] = [ECANCELED, ECONNABORTED, EHOSTUNREACH, EIO, ENOTCONN, EREMOTEIO];

/// Reading the queue takes a lock, so few polls do.
const POLLS_PER_LOOK: u32 = 256;

pub struct Mishaps {
    pub queue: Owned<fid_eq>,
    polls: u32,
}

impl Mishaps {
    /// Returns libfabric's code if it fails.
    pub fn open(fabric: &Owned<fid_fabric>) -> std::result::Result<Self, i32> {
        let mut attributes = fi_eq_attr { wait_obj: FI_WAIT_NONE, ..Default::default() };
        // SAFETY: the fabric is open, and the call stores a new queue if it succeeds.
        let queue = unsafe {
            Owned::open(|new| call!(fabric.get(), ops => eq_open(&mut attributes, new, null_mut())))
        }?;
        Ok(Self { queue, polls: 0 })
    }

    /// Empties the queue now and then. An entry names no peer, so losses are left to the probes.
    /// Any other entry may mean that a message was dropped, and is an error.
    #[inline]
    pub fn look(&mut self, library: &Library) -> Result<()> {
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(POLLS_PER_LOOK) { self.drain(library) } else { Ok(()) }
    }

    #[cold]
    fn drain(&mut self, library: &Library) -> Result<()> {
        loop {
            let mut entry = fi_eq_err_entry::default();
            // SAFETY: `err_data_size` is 0, so the provider keeps the details in its own buffer.
            if unsafe { call!(self.queue.get(), ops => readerr(&mut entry, 0)) } <= 0 {
                return Ok(());
            } else if !PEER_IS_GONE.contains(&entry.err.abs()) {
                let action = format!("the provider's own work failed with {}", entry.prov_errno);
                return Err(library.error(&action, entry.err));
            }
        }
    }
}
