//! Memory that neighbours can map and whose registration is cached.

use std::alloc::{AllocError, Layout};
use std::mem::DropGuard;
use std::ptr::NonNull;

use rma_shm::{Arena, Block, check_available};
use rustix::param::page_size;

use crate::error::{Error, ErrorKind, Result};
use crate::runtime::Runtime;

/// The least alignment of any block: that of `malloc`.
pub(crate) const MIN_ALIGNMENT: usize = 16;

/// Larger blocks are often scratch space that is hardly touched: NWChem frees 40 MiB again and again.
const TAKEN_AT_ONCE: usize = 16 << 20;

/// The allocator for user buffers, from [`Runtime::allocator`].
///
/// A window created over its memory is as fast as an allocated one, and transfers from and to it
/// need no registration. Blocks live until they are freed, or as long as the runtime.
///
/// It also serves the standard collections. A `Vec` in it becomes a [`Buffer`](crate::Buffer)
/// with no copy:
///
/// ```
/// # use rma_core::{Runtime, Window};
/// # let runtime = Runtime::init()?;
/// let mut cells = Vec::new_in(runtime.allocator());
/// cells.extend([1.0, 2.0, 3.0]);
/// let window = Window::<f64>::create(&runtime.world(), cells)?;
/// # window.free()?;
/// # Ok::<(), rma_core::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Allocator<'a>(pub(crate) &'a Runtime);

impl Runtime {
    /// The allocator for user buffers.
    pub fn allocator(&self) -> Allocator<'_> {
        Allocator(self)
    }
}

impl Allocator<'_> {
    fn arena(&self) -> &Arena {
        &self.0.engine().commons.arena
    }

    /// Allocates `size` bytes, whose contents are unspecified. Up to 16 MiB, their pages are taken
    /// now, from the caller's NUMA node. Those of larger blocks come with the first touch.
    pub fn allocate(&self, size: usize, alignment: usize) -> Result<NonNull<u8>> {
        let base = self.allocate_addresses(size, alignment)?;
        if !Arena::is_dedicated(layout(size, alignment)?) {
            for offset in (0..size).step_by(page_size()).chain(size.checked_sub(1)) {
                // SAFETY: the block is new and has this size.
                unsafe { base.add(offset).write_volatile(0) };
            }
        } else if size <= TAKEN_AT_ONCE
            && let Err(error) = reserve(&self.block(base, size), size)
        {
            // SAFETY: nobody has seen the block.
            return unsafe { self.free(base) }.and(Err(error));
        }
        Ok(base)
    }

    fn block(&self, base: NonNull<u8>, size: usize) -> Block {
        self.arena().find(base.as_ptr(), size).expect("a block lies in a segment")
    }

    fn allocate_addresses(&self, size: usize, alignment: usize) -> Result<NonNull<u8>> {
        let layout = layout(size, alignment)?;
        let base = check_available(size).and_then(|()| self.arena().allocate(layout));
        base.map_err(|cause| Error::system("allocate shared memory", cause))
    }

    /// Allocates `size` zero bytes. Their pages may have yet to be reserved.
    pub(crate) fn allocate_zeroed(&self, size: usize, alignment: usize) -> Result<Block> {
        let base = self.allocate_addresses(size, alignment)?;
        if !Arena::is_dedicated(layout(size, alignment)?) {
            // SAFETY: the block is new and has this size.
            unsafe { base.write_bytes(0, size) };
        }
        Ok(self.block(base, size))
    }

    /// Frees a block. An address that is not the start of a live block is an error.
    ///
    /// # Safety
    /// No rank accesses the block afterwards.
    pub unsafe fn free(&self, base: NonNull<u8>) -> Result<()> {
        // SAFETY: the caller's obligation is passed on.
        match unsafe { self.arena().free(base) } {
            Some(false) => {}
            Some(true) => self.0.for_each_engine(|engine| {
                engine.lock().board.network.iter_mut().for_each(|network| network.cache.sweep());
            }),
            None => return Err(Error::argument(format!("{base:p} is not an allocated block"))),
        }
        Ok(())
    }
}

// SAFETY: a block is disjoint from all others, and stays mapped until it is freed or the borrowed
// runtime ends. Neither method unwinds.
unsafe impl std::alloc::Allocator for Allocator<'_> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let base = without_unwinding(|| self.allocate(layout.size(), layout.align()).ok());
        Ok(NonNull::slice_from_raw_parts(base.ok_or(AllocError)?, layout.size()))
    }

    unsafe fn deallocate(&self, base: NonNull<u8>, _: Layout) {
        // SAFETY: the caller gives up the block.
        without_unwinding(|| unsafe { self.free(base) }.expect("the block is live"));
    }
}

fn without_unwinding<T>(body: impl FnOnce() -> T) -> T {
    let guard = DropGuard::new((), |()| std::process::abort());
    let value = body();
    DropGuard::dismiss(guard);
    value
}

/// Gives the first `size` bytes of a block their pages.
pub(crate) fn reserve(block: &Block, size: usize) -> Result<()> {
    block
        .segment
        .reserve(block.offset, size)
        .map_err(|cause| Error::system("reserve memory", cause))
}

pub(crate) fn check_alignment(alignment: usize) -> Result<()> {
    match alignment.is_power_of_two() {
        true => Ok(()),
        false => Err(Error::argument(format!("the alignment {alignment} is not a power of two"))),
    }
}

fn layout(size: usize, alignment: usize) -> Result<Layout> {
    check_alignment(alignment)?;
    let layout = Layout::from_size_align(size, alignment.max(MIN_ALIGNMENT));
    layout.map_err(|_| {
        ErrorKind::OutOfMemory(format!("{size} bytes exceed the address space")).into()
    })
}
