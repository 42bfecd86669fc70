//! The bounce pool: registered buffers of one size.

use rma_fabric::{Access, Local, Result};

use super::Endpoint;

/// Buffers are allocated and registered this many at a time.
const SLAB: usize = 8;

/// The number of a buffer in its pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot(pub u32);

/// Grows with demand, up to a limit. The endpoint owns the memory.
pub(crate) struct Pool {
    buffers: Vec<Local>,
    /// A stack, so that the buffer taken is the one most likely to be in the cache.
    free: Vec<Slot>,
    limit: usize,
}

// SAFETY: the pointers lead to the endpoint's buffers, which any thread may use.
unsafe impl Send for Pool {}

impl Pool {
    /// A pool of `initial` message-sized buffers that may grow to `limit`.
    pub fn new(endpoint: &Endpoint, initial: usize, limit: usize) -> Result<Self> {
        let mut pool = Self { buffers: Vec::new(), free: Vec::new(), limit };
        pool.grow(endpoint, initial.min(limit))?;
        Ok(pool)
    }

    #[cold]
    fn grow(&mut self, endpoint: &Endpoint, count: usize) -> Result<()> {
        let len = endpoint.limits.message_size;
        let stride = len.next_multiple_of(64);
        let (slab, _) = endpoint.buffer(count * stride, Access::Local)?;
        for index in 0..count {
            self.free.push(Slot(self.buffers.len() as u32));
            self.buffers.push(Local { base: slab.base.wrapping_add(index * stride), len, ..slab });
        }
        Ok(())
    }

    /// Whether [`take`](Self::take) would succeed.
    #[inline]
    pub fn has_free(&mut self, endpoint: &Endpoint) -> bool {
        let room = self.limit - self.buffers.len();
        if self.free.is_empty() && room > 0 && self.grow(endpoint, room.min(SLAB)).is_err() {
            // No more memory can be pinned, so callers wait for the buffers that exist.
            self.limit = self.buffers.len();
        }
        !self.free.is_empty()
    }

    #[inline]
    pub fn take(&mut self, endpoint: &Endpoint) -> Option<Slot> {
        if self.has_free(endpoint) { self.free.pop() } else { None }
    }

    #[inline]
    pub fn give_back(&mut self, slot: Slot) {
        self.free.push(slot);
    }

    /// The first `len` bytes of a buffer, or all of it if it is shorter.
    #[inline]
    pub fn buffer(&self, slot: Slot, len: usize) -> Local {
        let whole = self.buffers[slot.0 as usize];
        Local { len: len.min(whole.len), ..whole }
    }
}
