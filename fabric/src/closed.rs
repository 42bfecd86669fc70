//! What stands in for an endpoint that had to be closed early.

use crate::*;

/// An endpoint that has no address and fails every call. Putting it in the place of a live one
/// closes that, which is the only way to take back the buffers of work that does not end.
pub struct Closed {
    /// Those of the endpoint that it replaces.
    pub limits: Limits,
    /// Why that was closed.
    pub cause: Error,
}

impl Fabric for Closed {
    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn address(&self) -> &[u8] {
        &[]
    }

    fn connect(&mut self, _: &[u8]) -> Result<Peer> {
        Err(self.cause.clone())
    }

    unsafe fn register(&mut self, _: *mut u8, _: usize, _: Access, _: u64) -> Result<Region> {
        Err(self.cause.clone())
    }

    unsafe fn deregister(&mut self, _: Region) {}

    unsafe fn post(&mut self, _: Peer, _: Work<'_>, _: u64, _: bool) -> Result<Posted> {
        Err(self.cause.clone())
    }

    unsafe fn post_receive(&mut self, _: Local, _: u64) -> Result<()> {
        Err(self.cause.clone())
    }

    fn poll(&mut self, _: &mut Vec<Event>) -> Result<()> {
        Err(self.cause.clone())
    }

    fn arm(&mut self) -> Sleep {
        Sleep::Briefly
    }

    fn probe(&mut self, _: Peer) {}
}
