//! Memory that the engine, a peer or an adapter may be using, and so is never borrowed.

use std::alloc::Layout as Allocation;
use std::marker::PhantomData;
use std::ptr::NonNull;

use anyhow::{Context, Result};
use rma_core::Runtime;

pub const PAGE: usize = 4096;

/// Page-aligned memory, every page of it touched and zero.
pub struct Buffer {
    base: NonNull<u8>,
    allocation: Allocation,
    /// The runtime whose allocator it came from, if not from malloc.
    lender: Option<Runtime>,
}

impl Buffer {
    pub fn new(len: usize, lender: Option<&Runtime>) -> Result<Self> {
        let refusal = || format!("cannot allocate a buffer of {len} bytes");
        let allocation = Allocation::from_size_align(len.max(1), PAGE).with_context(refusal)?;
        let base = match lender {
            Some(runtime) => runtime.allocator().allocate(allocation.size(), PAGE)?,
            // SAFETY: the size is not zero.
            None => NonNull::new(unsafe { std::alloc::alloc(allocation) }).with_context(refusal)?,
        };
        let buffer = Self { base, allocation, lender: lender.cloned() };
        buffer.bytes().clear();
        Ok(buffer)
    }

    pub fn bytes(&self) -> Bytes<'_> {
        Bytes { base: self.base.as_ptr(), len: self.allocation.size(), owner: PhantomData }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: `new` got this block from the same allocator, and `Bytes` cannot outlive it.
        unsafe {
            match &self.lender {
                Some(runtime) => drop(runtime.allocator().free(self.base)),
                None => std::alloc::dealloc(self.base.as_ptr(), self.allocation),
            }
        }
    }
}

/// Live memory that the engine or a peer may also be using.
#[derive(Clone, Copy)]
pub struct Bytes<'a> {
    base: *mut u8,
    len: usize,
    owner: PhantomData<&'a ()>,
}

// SAFETY: the memory is plain bytes that are only ever copied through raw pointers.
unsafe impl Send for Bytes<'_> {}
// SAFETY: as above.
unsafe impl Sync for Bytes<'_> {}

impl Bytes<'_> {
    /// As many bytes, somewhere else.
    ///
    /// # Safety
    /// They stay mapped for as long as these do.
    #[inline(always)]
    pub unsafe fn at(self, base: *mut u8) -> Self {
        Self { base, ..self }
    }

    #[inline(always)]
    pub fn base(self) -> *mut u8 {
        self.base
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    /// The `len` bytes from `offset` on.
    #[inline(always)]
    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset, "outside the buffer");
        Self { base: self.base.wrapping_add(offset), len, ..self }
    }

    /// Writes every page, since untouched ones would all read from one cached page of zeros.
    pub fn clear(self) {
        // SAFETY: in bounds. `black_box` keeps this from merging with the allocation.
        unsafe { std::hint::black_box(self.base).write_bytes(0, self.len) }
    }

    #[inline(always)]
    pub fn write(self, offset: usize, data: &[u8]) {
        // SAFETY: `part` checks the bounds, and no reference points into this memory.
        unsafe { self.part(offset, data.len()).base.copy_from(data.as_ptr(), data.len()) }
    }

    /// Copies `count > 0` words that lie `from_stride` apart in `from` to places `stride` apart.
    #[inline(always)]
    pub fn copy_words(self, stride: usize, from: Self, from_stride: usize, count: usize) {
        let reach = |bytes: Self, stride| bytes.part(0, (count - 1) * stride + 8).base;
        let (to, from) = (reach(self, stride), reach(from, from_stride));
        for index in 0..count {
            // SAFETY: `reach` checked the last word on both sides.
            unsafe { to.add(index * stride).copy_from(from.add(index * from_stride), 8) }
        }
    }

    #[inline(always)]
    pub fn read(self, offset: usize, data: &mut [u8]) {
        // SAFETY: as in `write`.
        unsafe { self.part(offset, data.len()).base.copy_to(data.as_mut_ptr(), data.len()) }
    }
}

/// This machine's memory in bytes.
pub fn physical_memory() -> usize {
    let machine = rustix::system::sysinfo();
    machine.totalram as usize * machine.mem_unit as usize
}
