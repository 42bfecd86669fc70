//! Memory that the engine and peers may write, reached through raw pointers only.

use std::alloc;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{Ordering, fence};

use bytemuck::Pod;
use rma_core::raw::{Sink, Source};
use rma_core::{Layout, Runtime, Shape};

use super::{Failure, Outcome};

/// Zeroed, 16-byte aligned memory from the heap or from the engine's allocator.
pub(crate) struct Block {
    base: NonNull<u8>,
    len: usize,
    allocator: Option<Runtime>,
}

// SAFETY: a block owns its bytes and lends them only as views, which never make references.
unsafe impl Send for Block {}
// SAFETY: as for `Send`.
unsafe impl Sync for Block {}

impl Block {
    pub fn on_heap(len: usize) -> Outcome<Self> {
        // SAFETY: the layout is not empty.
        let base = NonNull::new(unsafe { alloc::alloc_zeroed(Self::layout(len)) });
        Ok(Self {
            base: base.ok_or_else(|| Failure::new(format!("no memory for {len} bytes")))?,
            len,
            allocator: None,
        })
    }

    pub fn from_allocator(runtime: &Runtime, len: usize) -> Outcome<Self> {
        let base = runtime.allocator().allocate(len.max(1), 16)?;
        // SAFETY: the allocation holds `len` bytes.
        unsafe { base.write_bytes(0, len) };
        Ok(Self { base, len, allocator: Some(runtime.clone()) })
    }

    fn layout(len: usize) -> alloc::Layout {
        alloc::Layout::from_size_align(len.max(1), 16).expect("a size below isize::MAX")
    }

    pub fn view(&self) -> View<'_> {
        // SAFETY: the bytes live as long as `self`.
        unsafe { View::new(self.base.as_ptr(), self.len) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        match &self.allocator {
            // SAFETY: the block came from this allocator, and no view outlives it.
            Some(runtime) => unsafe { runtime.allocator().free(self.base) }.expect("a live block"),
            // SAFETY: the block came from the heap with this layout, and no view outlives it.
            None => unsafe { alloc::dealloc(self.base.as_ptr(), Self::layout(self.len)) },
        }
    }
}

/// Bounds-checked access to a buffer or to a window's local memory. Keeping it apart from
/// conflicting transfers is the case's job, by the rules of RMA.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    base: *mut u8,
    len: usize,
    /// The bytes that an operation uses, and the offset from which they are counted.
    selected: Option<(usize, &'a Layout)>,
}

// SAFETY: a view makes no references to its bytes, and cases synchronise their threads.
unsafe impl Send for View<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for View<'_> {}

impl<'a> View<'a> {
    /// # Safety
    /// `len` bytes at `base` stay valid for `'a`.
    pub unsafe fn new(base: *mut u8, len: usize) -> Self {
        Self { base, len, selected: None }
    }

    /// No bytes, at the null address.
    pub fn null() -> Self {
        // SAFETY: there are no bytes.
        unsafe { Self::new(std::ptr::null_mut(), 0) }
    }

    pub fn base(self) -> *mut u8 {
        self.base
    }

    pub fn len(self) -> usize {
        self.len
    }

    pub fn bytes(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range lies within this view.
        unsafe { Self::new(self.base.wrapping_add(range.start), range.len()) }
    }

    /// The bytes of element `index`.
    pub fn cell<T>(self, index: usize) -> Self {
        self.bytes(index * size_of::<T>()..(index + 1) * size_of::<T>())
    }

    /// Makes operations use `layout`, counted from byte `start`.
    pub fn through<'b>(self, start: usize, layout: &'b Layout) -> View<'b>
    where
        'a: 'b,
    {
        let span = layout.span();
        assert!(span.start + start as isize >= 0 && span.end + start as isize <= self.len as isize);
        View { selected: Some((start, layout)), ..self }
    }

    pub fn read<T: Pod>(self) -> Vec<T> {
        let mut values = bytemuck::zeroed_vec::<T>(self.len / size_of::<T>());
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
        // SAFETY: both sides hold that many bytes.
        unsafe { self.base.copy_to(bytes.as_mut_ptr(), bytes.len()) };
        values
    }

    /// Overwrites the start of the view.
    pub fn write<T: Pod>(self, values: &[T]) {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        let start = self.bytes(0..bytes.len()).base;
        // SAFETY: both sides hold that many bytes.
        unsafe { start.copy_from(bytes.as_ptr(), bytes.len()) };
    }

    pub fn fill(self, byte: u8) {
        // SAFETY: the view holds `len` bytes.
        unsafe { self.base.write_bytes(byte, self.len) };
    }

    /// Reads element `index` afresh, so it can poll.
    pub fn load<T: Pod>(self, index: usize) -> T {
        let cell = self.cell::<T>(index).base.cast::<T>();
        assert!(cell.is_aligned());
        // SAFETY: the cell is in bounds and aligned.
        let value = unsafe { cell.read_volatile() };
        // Pairs with the flush or `order` that a writer puts between its data and its flag.
        fence(Ordering::Acquire);
        value
    }

    pub fn store<T: Pod>(self, index: usize, value: T) {
        self.cell::<T>(index).write(&[value]);
    }

    pub fn sink(self) -> Sink<'a> {
        match self.selected {
            Some((start, layout)) => Sink::layout(self.base.wrapping_add(start), layout),
            None => Sink::bytes(self.base, self.len),
        }
    }

    pub fn source(self) -> Source<'a> {
        let Sink { base, shape } = self.sink();
        Source { base: base.cast_const(), shape }
    }

    pub fn shape(self) -> Shape<'a> {
        self.sink().shape
    }
}
