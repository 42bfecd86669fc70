//! The rdma protocol on a node: the kernel copies between two processes.

use rma_shm::Neighbour;

use super::Lane;
use crate::dispatch::Protocol;
use crate::error::Result;
use crate::protocol::Operation;

impl Lane<'_> {
    /// Carries out a put or get whose target shape counts from `address`. Returns false if the system
    /// forbids that, in which case any part of it may have been done.
    ///
    /// # Safety
    /// The local buffer is valid, and the neighbour has exposed the target's bytes.
    pub unsafe fn cross_memory(
        &self,
        neighbour: &Neighbour,
        operation: &Operation,
        address: usize,
    ) -> Result<bool> {
        if !neighbour.allows_cross_memory() {
            return Ok(false);
        }
        self.clear_for_rdma(false)?;
        let copied = operation.for_each_block(|local, offset, len| {
            let address = address.wrapping_add_signed(offset);
            // SAFETY: the caller vouches for each block.
            let copied = unsafe {
                match operation.action.fetches() {
                    true => {
                        neighbour.read(operation.sink.base.wrapping_offset(local), address, len)
                    }
                    false => {
                        neighbour.write(operation.source.base.wrapping_offset(local), address, len)
                    }
                }
            };
            copied.then_some(()).ok_or(())
        });
        Ok(copied
            .inspect(|()| {
                self.engine.lock().stats.count(Protocol::Rdma, operation.target.shape.size())
            })
            .is_ok())
    }
}
