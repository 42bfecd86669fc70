//! A fabric endpoint, shared by the regions that are registered with it.

use std::ptr::NonNull;
use std::sync::Arc;

use rma_fabric::{Access, Closed, Error, Fabric, Limits, Local, Peer, Region, Remote, Result};
use rma_shm::{Segment, SpinGuard, SpinLock};

use super::KeyAllocator;

/// An endpoint with its keys. Each registration keeps it open.
pub(crate) struct Endpoint {
    fabric: SpinLock<Box<dyn Fabric>>,
    pub limits: Limits,
    books: SpinLock<Books>,
}

#[derive(Default)]
struct Books {
    keys: KeyAllocator,
    registrations: u64,
    /// Buffers that the fabric may use until it closes, which is before this field is dropped.
    buffers: Vec<Buffer>,
}

#[repr(align(4096))]
#[derive(Clone, Copy)]
struct Page(#[expect(dead_code, reason = "accessed through raw pointers")] [u8; 4096]);

struct Buffer(NonNull<[std::mem::MaybeUninit<Page>]>);

// SAFETY: a buffer owns its pages, like the `Box` that it came from.
unsafe impl Send for Buffer {}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box, and the fabric has closed.
        drop(unsafe { Box::from_non_null(self.0) });
    }
}

impl Endpoint {
    pub fn new(fabric: Box<dyn Fabric>) -> Arc<Self> {
        let limits = fabric.limits().clone();
        Arc::new(Self { fabric: SpinLock::new(fabric), limits, books: SpinLock::default() })
    }

    #[inline]
    pub fn fabric(&self) -> SpinGuard<'_, Box<dyn Fabric>> {
        self.fabric.lock()
    }

    /// Ends all work at once. Every later call fails with `cause`.
    pub fn close(&self, cause: String) {
        let (limits, cause) = (self.limits.clone(), Error::Transport(cause));
        *self.fabric() = Box::new(Closed { limits, cause });
    }

    pub fn is_open(&self) -> bool {
        !self.fabric().address().is_empty()
    }

    /// [`Fabric::inject`], unless another thread is using the fabric.
    #[inline(always)]
    pub fn inject(&self, peer: Peer, bytes: &[u8], to: Remote) -> bool {
        let Some(mut fabric) = self.fabric.try_lock() else { return false };
        fabric.inject(peer, bytes, to)
    }

    /// How many regions have been registered so far.
    pub fn registrations(&self) -> u64 {
        self.books.lock().registrations
    }

    /// Registers `len > 0` bytes until the result is dropped.
    ///
    /// # Safety
    /// The memory stays mapped that long.
    pub unsafe fn register(
        self: &Arc<Self>,
        base: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<Registration> {
        // SAFETY: the caller's obligation is passed on.
        let (region, index) = unsafe { self.add_region(base, len, access)? };
        let (endpoint, start) = (self.clone(), base.addr());
        Ok(Registration { endpoint, region: Some(region), index, start, segment: None })
    }

    /// Registers a whole segment for peers to access, and keeps it mapped meanwhile.
    pub fn register_segment(self: &Arc<Self>, segment: &Arc<Segment>) -> Result<Registration> {
        // SAFETY: the registration holds the segment.
        let mut registration =
            unsafe { self.register(segment.base().as_ptr(), segment.size(), Access::Remote)? };
        registration.segment = Some(segment.clone());
        Ok(registration)
    }

    /// Allocates `len` zero bytes that stay valid and registered as long as the endpoint.
    pub fn buffer(&self, len: usize, access: Access) -> Result<(Local, Remote)> {
        let pages = Box::new_zeroed_slice(len.div_ceil(size_of::<Page>()));
        let buffer = Buffer(Box::into_non_null(pages));
        let base = buffer.0.as_ptr().cast();
        // SAFETY: the buffer is kept until the fabric has closed.
        let (region, _) = unsafe { self.add_region(base, len, access)? };
        self.books.lock().buffers.push(buffer);
        Ok((Local { base, len, descriptor: Some(region.descriptor) }, region.remote))
    }

    /// # Safety
    /// The memory stays mapped until the region is deregistered or the fabric closes.
    unsafe fn add_region(
        &self,
        base: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<(Region, usize)> {
        let mut books = self.books.lock();
        let index = books.keys.allocate();
        let region = self.key(index).and_then(|key| {
            // SAFETY: the caller keeps the memory mapped.
            unsafe { self.fabric().register(base, len, access, key) }
        });
        match region {
            Ok(_) => books.registrations += 1,
            Err(_) => books.keys.free(index),
        }
        Ok((region?, index))
    }

    /// The index makes a key unique. The rest is random, so that a stale or guessed key fails.
    fn key(&self, index: usize) -> Result<u64> {
        let Some(key_bits) = self.limits.key_bits else { return Ok(index as u64) };
        let index_bits = (key_bits / 2).min(24);
        if index >> index_bits != 0 {
            return Err(Error::Transport(format!("all {index} registration keys are in use")));
        }
        Ok((rma_shm::random::<u64>() << index_bits | index as u64) & (u64::MAX >> (64 - key_bits)))
    }
}

/// A registered region, which lives as long as this handle.
pub(crate) struct Registration {
    endpoint: Arc<Endpoint>,
    /// `None` only while dropping.
    region: Option<Region>,
    index: usize,
    start: usize,
    segment: Option<Arc<Segment>>,
}

impl Registration {
    pub fn descriptor(&self) -> Option<usize> {
        self.region.as_ref().map(|region| region.descriptor)
    }

    /// How peers name the byte at `address`.
    pub fn remote(&self, address: usize) -> Remote {
        let first = self.region.as_ref().map_or_default(|region| region.remote);
        Remote { address: first.address + (address - self.start) as u64, ..first }
    }

    /// Whether it covers a segment that has been freed.
    pub fn is_obsolete(&self) -> bool {
        self.segment.as_ref().is_some_and(|segment| segment.is_discarded())
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(region) = self.region.take() {
            // SAFETY: the region is this fabric's, or else that is `Closed` and ignores it.
            // Whoever posts work with its descriptor keeps the registration until the work ends.
            unsafe { self.endpoint.fabric().deregister(region) };
        }
        self.endpoint.books.lock().keys.free(self.index);
    }
}
