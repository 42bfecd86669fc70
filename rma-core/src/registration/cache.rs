//! Registrations of the engine's own segments.

use std::sync::Arc;

use foldhash::HashMap;
use rma_fabric::{Access, Result};
use rma_shm::Arena;

use super::{Endpoint, Registration};

/// Registers memory, and keeps the result if the memory is the engine's own.
pub(crate) struct Cache {
    endpoint: Arc<Endpoint>,
    arena: Arc<Arena>,
    /// By the segment's offset in the arena's file, which unlike an address is never reused.
    segments: HashMap<u64, Arc<Registration>>,
}

impl Cache {
    pub fn new(endpoint: Arc<Endpoint>, arena: Arc<Arena>) -> Self {
        Self { endpoint, arena, segments: HashMap::default() }
    }

    /// A registration that covers `len > 0` bytes at `base`.
    ///
    /// # Safety
    /// The memory stays mapped until the result is dropped.
    pub unsafe fn register(
        &mut self,
        base: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<Arc<Registration>> {
        if let Some(block) = self.arena.find(base, len) {
            let name = block.segment.extent().offset;
            if let Some(registration) = self.segments.get(&name) {
                return Ok(registration.clone());
            }
            // If the whole segment is too much to pin, the part in question may not be.
            if let Ok(registration) = self.endpoint.register_segment(&block.segment) {
                return Ok(self.segments.entry(name).or_insert(Arc::new(registration)).clone());
            }
            self.segments.retain(|_, registration| Arc::strong_count(registration) > 1);
        }
        // SAFETY: the caller's obligation is passed on.
        Ok(Arc::new(unsafe { self.endpoint.register(base, len, access)? }))
    }

    /// Lets go of the segments that have been freed.
    pub fn sweep(&mut self) {
        self.segments.retain(|_, registration| !registration.is_obsolete());
    }
}
